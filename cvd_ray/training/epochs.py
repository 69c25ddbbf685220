"""The training loop that every network and the autoencoder go through."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from cvd_core.errors import InputError
from cvd_ray.networks.definition import assign, values_of
from cvd_ray.training.checkpoints import State
from cvd_ray.training.feed import Feed
from cvd_ray.training.learner import Learner

_CALIBRATION_ROWS = 1024


@dataclass(frozen=True)
class Hooks:
    """How the loop reaches the world outside it."""

    stepped: Callable[[int], None] = lambda rows_done: None
    save: Callable[[State], None] = lambda state: None
    agree: Callable[[float], float] = lambda value: value
    """Gives every worker the first one's value, so that rounding cannot part their ways."""


def run_epochs(
    learner: Learner, training: Feed, validation: Feed | None, state: State, hooks: Hooks
) -> list[dict[str, float]]:
    """Train on from `state`, leave the final weights in place, and return the learning curves."""
    settings, weights = learner.settings, learner.objective.variables
    if state.curves:
        assign(learner.state(), state.variables)
    clock = time.perf_counter()
    while len(state.curves) < settings.epochs and not _has_stalled(state, settings.patience):
        point = _epoch(learner, training, len(state.curves) + 1, hooks)
        # Each epoch's time includes the validation and checkpoint that came before it.
        point["seconds"], clock = round(time.perf_counter() - clock, 3), time.perf_counter()
        state.curves.append(point)
        if validation:
            learner.calibrate(training.plain(_CALIBRATION_ROWS))
            loss = learner.total_loss(validation.plain()) / len(validation.examples)
            point["validation_loss"] = _finite(hooks.agree(loss), point["epoch"])
            if best_epoch(state.curves) == point["epoch"]:
                state.best = values_of(weights)
        state.variables = values_of(learner.state())
        hooks.save(state)
    if validation:
        assign(weights, state.best)
    else:
        learner.calibrate(training.plain(_CALIBRATION_ROWS))
    # No loss has yet shown what the very last step did.
    _finite(sum(float(np.abs(w).max()) for w in values_of(weights).values()), len(state.curves))
    return state.curves


def best_epoch(curves: list[dict[str, float]]) -> int:
    """The epoch whose weights are kept: that of the lowest validation loss, or else the last."""
    return int(min(curves, key=lambda p: p.get("validation_loss", -p["epoch"]))["epoch"])


def _has_stalled(state: State, patience: int | None) -> bool:
    return bool(
        patience and state.curves and len(state.curves) - best_epoch(state.curves) >= patience
    )


def _epoch(learner: Learner, feed: Feed, epoch: int, hooks: Hooks) -> dict[str, float]:
    rows, total = len(feed.examples), 0.0
    rate = learner.begin_epoch(epoch)
    for step, batch in enumerate(feed.training(epoch), start=1):
        total += _finite(learner.step(batch), epoch)
        hooks.stepped((epoch - 1) * rows + min(step * feed.step_size, rows))
    return {"epoch": epoch, "learning_rate": rate, "loss": total / rows}


def _finite(value: float, epoch: float) -> float:
    if not math.isfinite(value):
        raise InputError(
            f"the loss was not finite in epoch {epoch}. Lower training.learning_rate, "
            "and check the weights that training.init names."
        )
    return value
