"""Deciles, pooled with their neighbours until each band is large enough to show."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from cvd_app.report.disclosure.counts import Z, rounding_factor, shown, wilson
from cvd_core.disclosure import SMALLEST_COUNT

_FEWEST_PEOPLE = 5


def _bands(deciles: pd.DataFrame, cells: np.ndarray, clustered: bool) -> list[pd.DataFrame]:
    """`cells` has each decile's rows with and without the outcome. A remainder joins the top."""
    # Many photographs may be of few people, unless one decile alone shows otherwise.
    vouched = (cells.min(axis=1) > 0) & (deciles["fewest_people"].to_numpy() >= _FEWEST_PEOPLE)
    ends = [0]
    for end in range(1, len(deciles) + 1):
        band = slice(ends[-1], end)
        is_large = cells[band].sum(axis=0).min() >= SMALLEST_COUNT
        if is_large and (vouched[band].any() or not clustered):
            ends.append(end)
    starts = ends[:-1]
    return [deciles.iloc[a:b] for a, b in zip(starts, [*starts[1:], len(deciles)], strict=False)]


def _mean(values: pd.Series, sizes: pd.Series) -> float:
    """To two digits, since the mean of a score with few values is a ratio of counts."""
    return float(f"{np.average(values, weights=sizes):.2g}")


def _span(band: pd.DataFrame) -> dict[str, int]:
    return {"lowest": band["decile"].min(), "highest": band["decile"].max()}


def prevalent_bands(deciles: pd.DataFrame, clustered: bool) -> Iterator[dict[str, Any]]:
    for band in _bands(deciles, deciles[["cases", "controls"]].to_numpy(), clustered):
        sizes = band["cases"] + band["controls"]
        yield (
            _span(band)
            | {side: shown(band[side].sum()) for side in ("cases", "controls")}
            | {mean: _mean(band[mean], sizes) for mean in ("mean_score", "mean_corrected")}
        )


def risk_bands(deciles: pd.DataFrame, clustered: bool) -> Iterator[dict[str, Any]]:
    """Without censoring an observed risk is `events / n`, so it is scaled as that would be."""
    cells = np.column_stack([deciles["events"], deciles["n"] - deciles["events"]])
    for band in _bands(deciles, cells, clustered):
        n, events, weights = band["n"].sum(), band["events"].sum(), band["n"] / band["n"].sum()
        risk = (band["observed"] * weights).sum(skipna=False)
        errors = (band["ci_high"] - band["ci_low"]).fillna(0) / (2 * Z)
        variance = ((errors * weights) ** 2).sum()
        if not (variance > 0 and 0 < risk < 1):
            continue
        # What censoring and clustering leave of the rows, to one digit so that it counts nobody.
        efficiency = float(f"{risk * (1 - risk) / variance / n:.1g}")
        scaled = min(risk * rounding_factor(events, n), 1)
        observed, low, high = wilson(scaled, efficiency * shown(n))
        yield _span(band) | {
            "n": shown(n),
            "events": shown(events),
            "mean_risk": _mean(band["mean_risk"], band["n"]),
            "observed": observed,
            "ci_low": low,
            "ci_high": high,
        }
