"""Learning curves: one point for each finished epoch."""

import pandas as pd

Curves = list[dict[str, float]]

_COLUMNS = ["phase", "epoch", "learning_rate", "loss", "validation_loss", "seconds"]


def epochs_run(curves: Curves) -> int:
    return int(curves[-1]["epoch"]) if curves else 0


def best_epoch(curves: Curves) -> int:
    """The epoch whose weights are kept: that of the lowest validation loss, or else the last."""
    best = min(curves, key=lambda p: p.get("validation_loss", -p["epoch"]), default={"epoch": 0})
    return int(best["epoch"])


def has_stalled(curves: Curves, patience: int, tolerance: float) -> bool:
    """Whether the last `patience` epochs lowered the validation loss by at most this share."""
    losses = [point["validation_loss"] for point in curves]
    if len(losses) <= patience:
        return False
    before = min(losses[:-patience])
    return before - min(losses[-patience:]) <= tolerance * abs(before)


def as_csv(phases: dict[str, Curves]) -> bytes:
    """A mean loss with all its digits could give away the number of rows that it is a mean of."""
    points = [{"phase": phase, **point} for phase, curves in phases.items() for point in curves]
    return pd.DataFrame(points, columns=_COLUMNS).to_csv(index=False, float_format="%.4g").encode()
