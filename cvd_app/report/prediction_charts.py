"""Calibration and decision curves, alike for a probability of prevalent disease and a risk."""

import numpy as np
import pandas as pd

from cvd_app.report.charts import Panel, Series, diagonal, level

OWN_ROWS = "Each model is judged on the rows that it scored, and “everyone” on the first model's."


def calibration_panel(title: str, series: list[Series], of: str) -> Panel:
    """`of` is what is predicted: "prevalence" or "risk"."""
    reach = [np.nanmax([s.x, s.y, s.y if s.high is None else s.high]) for s in series]
    limits = (0, min(1.06 * max(reach, default=1), 1))
    axes = {"xlabel": f"Predicted {of}", "ylabel": f"Observed {of}", "xlim": limits, "ylim": limits}
    return Panel(title, [diagonal(), *series], axes)


def decision_panel(
    title: str,
    curves: dict[str, pd.DataFrame],
    verb: str,
    furthest: float = 1,
    labels: dict[str, str] | None = None,
) -> Panel:
    """From each model's `threshold`, `net_benefit` and `net_benefit_all`, up to `furthest`."""
    curves = {model: rows for model, rows in curves.items() if rows["net_benefit"].count() > 1}
    if not curves:
        return Panel(title, [])
    first, every = next(iter(curves.values())), pd.concat(curves.values())
    top = 1.1 * max(every["net_benefit"].max(), first["net_benefit_all"].max(), 0.001)
    useful = every.loc[every["net_benefit"] > -0.2 * top, "threshold"].to_numpy().max(initial=0.05)
    across = (0, min(useful + 0.05, furthest))
    series = [
        Series(labels[model] if labels else model, of["threshold"], of["net_benefit"], model=model)
        for model, of in curves.items()
    ]
    series += [
        Series(f"{verb} everyone", first["threshold"], first["net_benefit_all"], look="reference"),
        level(0, across, f"{verb} nobody"),
    ]
    axes = {"xlabel": "Threshold probability", "ylabel": "Net benefit"}
    return Panel(title, series, axes | {"xlim": across, "ylim": (-0.2 * top, top)})
