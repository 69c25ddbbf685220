"""What the analysis publishes: its tables, their columns, and how to load them.

Every table is aggregate, but its counts are exact; the report rounds and hides them. Counts are of
analysed rows, which are people unless the unit is the photograph. `fewest_people` is the smallest
non-zero number of distinct people in any cell behind a figure (cases, controls, events of a group,
...), so that disclosure control need not know each statistic. Notes and methods hold no counts.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd
import pyarrow as pa

from cvd_core import storage, tables
from cvd_core.errors import InputError
from cvd_core.outputs.layout import Layout
from cvd_core.outputs.provenance import Provenance
from cvd_core.risk_equations import PCE_CATEGORIES

ALL = "all"
CONFIDENT = "confident"
LANDMARK = "landmark"

RISK_GROUPS = ("low", "intermediate", "high")
PREDICTED_CLASSES = ("negative", "positive")
MERGED_PCE_CATEGORIES = ("low_borderline", "intermediate", "high")

# The groups of each way of dividing people at risk. The first is the reference.
GROUPINGS = {
    "risk_groups": RISK_GROUPS,
    "predicted_class": PREDICTED_CLASSES,
    "pce_categories": tuple(f"pce_{category}" for category in PCE_CATEGORIES),
    "pce_by_class": tuple(
        f"pce_{category}_{predicted}"
        for category in MERGED_PCE_CATEGORIES
        for predicted in PREDICTED_CLASSES
    ),
}

KEY = ("cohort", "split", "model", "subset")


def _schema(*, text: str = "", counts: str = "", numbers: str = "") -> pa.Schema:
    return pa.schema(
        [(name, pa.string()) for name in (*KEY, *text.split())]
        + [(name, pa.int64()) for name in counts.split()]
        + [(name, pa.float64()) for name in numbers.split()]
    )


ESTIMATES = pa.schema(
    [
        *_schema(text="statistic term", numbers="estimate ci_low ci_high p_value"),
        ("n", pa.int64()),
        ("method", pa.string()),
        ("note", pa.string()),
        ("se", pa.float64()),  # of the logarithm, for odds and hazard ratios
        ("events", pa.int64()),  # cases among the n rows, or events if they are followed up
        ("fewest_people", pa.int64()),
    ]
)

TABLES = {
    "estimates": ESTIMATES,
    # At a threshold of 0.5.
    "confusion": _schema(counts="tp fp fn tn fewest_people"),
    # Cumulative from the highest score down, thinned; the last row holds the totals.
    "roc": _schema(counts="true_positives false_positives"),
    # Also the calibration curve. `mean_corrected` is the mean prior-corrected probability.
    "deciles": _schema(
        counts="decile cases controls fewest_people",
        numbers="mean_score mean_corrected",
    ),
    # `scale` is `score` or `corrected`.
    "decision": _schema(
        text="scale", counts="tp fp cases controls", numbers="threshold net_benefit"
    ),
    # `rule` is `uncertainty` (distance from 0.5 in dropout SDs) or `distance` (from 0.5).
    "coverage": _schema(text="rule", counts="n cases", numbers="coverage auroc"),
    # One row for each group in GROUPINGS, empty ones included.
    "groups": _schema(
        text="grouping group",
        counts="n people events competing fewest_people",
        numbers="person_years",
    ),
    # On one time grid for a cohort and split, up to the group's last follow-up. `events` and
    # `competing` are cumulative. The interval is that of `survival`.
    "survival": _schema(
        text="grouping group",
        counts="at_risk events competing",
        numbers="years survival ci_low ci_high incidence competing_incidence",
    ),
    # What became of a split's eligible photographs, for each model. `copies` are byte-identical
    # to one that it may have learnt from; `seen_in_training` are the others of such people.
    # `analysed` and `people` count what is left, in the unit of analysis. A table of scores is
    # counted whole: `no_outcome` are its rows with neither a label nor follow-up.
    "samples": _schema(
        counts="photographs unscored seen_in_training copies analysed people no_outcome"
    ),
    "baseline": pa.schema(
        [(name, pa.string()) for name in ("cohort", "split")]
        + [("label", pa.int64()), ("variable", pa.string()), ("level", pa.string())]
        + [(name, pa.int64()) for name in ("n", "count")]
        + [(name, pa.float64()) for name in ("mean", "sd")]
    ),
}

INDEX = "analysis.json"


@dataclass(frozen=True)
class Results:
    """One DataFrame for each of TABLES. Empty text is "" and an empty number NaN."""

    provenance: Provenance
    estimates: pd.DataFrame
    confusion: pd.DataFrame
    roc: pd.DataFrame
    deciles: pd.DataFrame
    decision: pd.DataFrame
    coverage: pd.DataFrame
    groups: pd.DataFrame
    survival: pd.DataFrame
    samples: pd.DataFrame
    baseline: pd.DataFrame


def _location(folder: str, table: str) -> str:
    return storage.join(folder, "estimates.csv" if table == "estimates" else f"curves/{table}.csv")


def is_whole(folder: str) -> bool:
    return all(storage.exists(_location(folder, table)) for table in TABLES)


def load_results(out: str) -> Results:
    """From a study's output folder, or from any folder that holds an `analysis.json`."""
    out = storage.resolve(out)
    folder = out if storage.exists(storage.join(out, INDEX)) else Layout(out).analysis
    provenance = tables.read_provenance(storage.join(folder, INDEX))
    if provenance is None or not is_whole(folder):
        raise InputError(f"{out} holds no finished analysis. Run `cvd analyze` first.")
    frames = {}
    for table, schema in TABLES.items():
        text = [column.name for column in schema if column.type == pa.string()]
        frame = tables.read_csv(_location(folder, table), text)
        numbers = {c.name: c.type.to_pandas_dtype() for c in schema if c.name not in text}
        frames[table] = frame.astype({name: numbers[name] for name in frame if name in numbers})
    return Results(provenance, **frames)


def publish_results(
    folder: str, records: Mapping[str, list[dict[str, Any]]], provenance: Provenance
) -> None:
    """The index is withdrawn first and published last, so a mixture of two runs is never loaded."""
    index = storage.join(folder, INDEX)
    storage.delete(index)
    for table, schema in TABLES.items():
        frame = pd.DataFrame(records.get(table, []), columns=schema.names)
        tables.write_csv(_location(folder, table), frame)
    storage.write_bytes(index, provenance.model_dump_json(indent=2).encode())


def keep_previous(folder: str) -> None:
    """Copy a finished analysis to `previous/<when it finished>/`, before it is replaced."""
    provenance = tables.read_provenance(storage.join(folder, INDEX))
    if provenance is None or not is_whole(folder):
        return
    finished = provenance.facts["finished"].replace(":", "")
    archive = storage.join(folder, "previous", f"{finished}-{provenance.fingerprint[:8]}")
    for location in [*(_location(folder, table) for table in TABLES), storage.join(folder, INDEX)]:
        copy = storage.join(archive, storage.relative(location, folder))
        storage.write_bytes(copy, storage.read_bytes(location))
