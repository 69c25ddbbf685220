"""What the analysis publishes: its tables, their columns, and how to load them.

Every table is aggregate, but its counts are exact; the report rounds and hides them. Counts are of
analysed rows, which are people unless the unit is the photograph. `fewest_people` is the smallest
non-zero number of distinct people in any cell behind an estimate (cases, controls, a group's
events), so that disclosure control need not know each statistic. Notes and methods hold no counts.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import pandas as pd
import pyarrow as pa

from cvd_core import storage, tables
from cvd_core.errors import InputError
from cvd_core.layout import Layout
from cvd_core.outputs.analysis_facts import AnalysisFacts
from cvd_core.outputs.statistic_names import statistic_of
from cvd_core.provenance import Provenance
from cvd_core.risk_equations import PCE_CATEGORIES

ALL = "all"
CONFIDENT = "confident"
LANDMARK = "landmark"
SHARP = "sharp"
"""The subset without the least sharp fifth of the photographs."""

CROSS_VALIDATION = "cross_validation"
NO_OUTCOME = ""
"""The `outcome` of estimates that need none: a numeric target's errors, agreement between eyes."""
UNNAMED_OUTCOME = "outcome"
"""The `outcome` of a table of scores, unless the user names it."""
NO_LABEL = -1
"""In the `baseline` table, the `label` of people who have none."""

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

KEY = ("cohort", "split", "model", "subset", "outcome")


def _schema(*, text: str = "", counts: str = "", numbers: str = "") -> pa.Schema:
    return pa.schema(
        [(name, pa.string()) for name in (*KEY[:-1], *text.split())]
        + [(name, pa.int64()) for name in counts.split()]
        + [(name, pa.float64()) for name in numbers.split()]
        + [("outcome", pa.string())]
    )


ESTIMATES = pa.schema(
    {
        **dict.fromkeys((*KEY[:-1], "statistic", "term"), pa.string()),
        **dict.fromkeys(("estimate", "ci_low", "ci_high", "p_value"), pa.float64()),
        "n": pa.int64(),
        "method": pa.string(),
        "note": pa.string(),
        "se": pa.float64(),  # of the logarithm, for ratios
        "events": pa.int64(),  # cases, events in all follow-up, or events by the horizon
        "fewest_people": pa.int64(),
        "outcome": pa.string(),
        "q_value": pa.float64(),
        "estimator": pa.string(),  # see cvd_core.outputs.statistic_names
        "reason": pa.string(),  # why it is empty, as a key; `note` has the words
        "covariates": pa.string(),  # the columns that the fit kept, with ";" between them
        "clustered": pa.int64(),  # 1 if the interval or test allows for a person's several rows
    }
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
        + [("outcome", pa.string())]
    ),
    # Of a risk, by decile. `events` and `competing` are by the horizon; `observed` is
    # Aalen-Johansen's, and the interval is its own.
    "calibration": _schema(
        counts="decile n events competing fewest_people",
        numbers="mean_risk observed ci_low ci_high",
    ),
    # The decision curve at the horizon. `observed` is the incidence among all n rows and
    # `observed_positive` that among the `positives`, whose risk is at or above the threshold.
    "net_benefit": _schema(
        counts="n events positives positive_events fewest_people",
        numbers="threshold observed observed_positive net_benefit net_benefit_all",
    ),
    # Every pair of risk categories, empty ones included. A category is the number of
    # `risk_thresholds` at or below the risk: `old` under `baseline`, and `new` under `model`.
    "reclassification": _schema(
        text="baseline", counts="old new n events fewest_people", numbers="observed"
    ),
    # A numeric target, in tenths of the true value.
    "predicted": _schema(
        counts="bin n fewest_people", numbers="mean_true mean_predicted sd_predicted"
    ),
    # The same, in tenths of the mean of the two. A difference is predicted minus true.
    "bland_altman": _schema(
        counts="bin n fewest_people", numbers="mean_value mean_difference sd_difference"
    ),
}
_ADDED_IN_VERSION_2 = (
    "calibration",
    "net_benefit",
    "reclassification",
    "predicted",
    "bland_altman",
)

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
    calibration: pd.DataFrame
    net_benefit: pd.DataFrame
    reclassification: pd.DataFrame
    predicted: pd.DataFrame
    bland_altman: pd.DataFrame

    @cached_property
    def facts(self) -> AnalysisFacts:
        return AnalysisFacts.of(self.provenance)


def _location(folder: str, table: str) -> str:
    return storage.join(folder, "estimates.csv" if table == "estimates" else f"curves/{table}.csv")


def _stored_tables(provenance: Provenance) -> list[str]:
    return [t for t in TABLES if provenance.format_version > 1 or t not in _ADDED_IN_VERSION_2]


def finished_analysis(folder: str) -> Provenance | None:
    """The provenance of the analysis in this folder, if all of its tables are there."""
    provenance = tables.read_provenance(storage.join(folder, INDEX))
    if provenance and all(storage.exists(_location(folder, t)) for t in _stored_tables(provenance)):
        return provenance
    return None


def load_results(out: str) -> Results:
    """The results in a study's output folder, or in any folder that holds an `analysis.json`."""
    out = storage.resolve(out)
    folder = out if storage.exists(storage.join(out, INDEX)) else Layout(out).analysis
    provenance = finished_analysis(folder)
    if provenance is None:
        raise InputError(f"{out} holds no finished analysis. Run `cvd analyze` first.")
    frames = {table: _read(folder, table) for table in _stored_tables(provenance)}
    if provenance.format_version == 1:
        frames = _from_version_1(frames, provenance)
    return Results(provenance, **frames)


def _read(folder: str, table: str) -> pd.DataFrame:
    text = [column.name for column in TABLES[table] if column.type == pa.string()]
    frame = tables.read_csv(_location(folder, table), text)
    numbers = {c.name: c.type.to_pandas_dtype() for c in TABLES[table] if c.name not in text}
    return frame.astype({name: numbers[name] for name in frame if name in numbers})


def _from_version_1(
    frames: dict[str, pd.DataFrame], provenance: Provenance
) -> dict[str, pd.DataFrame]:
    """Today's tables and columns. Version 1 had one outcome, and covariates only in `method`."""
    outcome = UNNAMED_OUTCOME if "scores" in provenance.settings else "cvd"
    frames = {table: frame.assign(outcome=outcome) for table, frame in frames.items()}
    estimates = frames["estimates"]
    frames["estimates"] = estimates.assign(
        q_value=estimates["p_value"],
        estimator=[statistic_of(name).estimator for name in estimates["statistic"]],
        reason="",
        covariates=estimates["method"]
        .str.extract(r"adjusted for (.+?)(?:, against |; |$)", expand=False)
        .fillna("")
        .str.replace(", ", ";")
        .str.replace(r"\bmale\b", "sex", regex=True),
        clustered=estimates["method"].str.endswith("; clustered by person").astype("int64"),
    )
    return frames | {t: TABLES[t].empty_table().to_pandas() for t in _ADDED_IN_VERSION_2}


def publish_results(
    folder: str, frames: Mapping[str, pd.DataFrame], provenance: Provenance
) -> None:
    """The index is withdrawn first and published last, so a mixture of two runs is never loaded."""
    index = storage.join(folder, INDEX)
    storage.delete(index)
    for table, schema in TABLES.items():
        tables.write_csv(_location(folder, table), frames[table].reindex(columns=schema.names))
    storage.write_bytes(index, provenance.model_dump_json(indent=2).encode())


def keep_previous(folder: str) -> None:
    """Copy a finished analysis to `previous/<when it finished>/`, before it is replaced."""
    provenance = finished_analysis(folder)
    if provenance is None:
        return
    finished = provenance.facts["finished"].replace(":", "")
    archive = storage.join(folder, "previous", f"{finished}-{provenance.fingerprint[:8]}")
    stored = [_location(folder, table) for table in _stored_tables(provenance)]
    for location in [*stored, storage.join(folder, INDEX)]:
        copy = storage.join(archive, storage.relative(location, folder))
        storage.write_bytes(copy, storage.read_bytes(location))
