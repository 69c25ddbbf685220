"""What the analysis publishes: its tables, their columns, and how to load them.

Every table is aggregate, but its counts are exact; the report rounds and hides them. Counts are of
analysed rows, which are people unless the unit is the photograph. `fewest_people` is the smallest
non-zero number of distinct people in any cell behind a figure (cases, controls, events of a group,
...), so that disclosure control need not know each statistic. Notes and methods hold no counts.
"""

import pyarrow as pa

ALL = "all"
CONFIDENT = "confident"
LANDMARK = "landmark"

RISK_GROUPS = ("low", "intermediate", "high")
PREDICTED_CLASSES = ("negative", "positive")
PCE_CATEGORIES = ("low", "borderline", "intermediate", "high")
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
        (
            "events",
            pa.int64(),
        ),  # cases among the n rows, or events if they are followed up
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
    # What became of a split's eligible photographs, for each model. `seen_in_training` are of
    # people it learnt from and `copies` are byte-identical to a photograph it learnt from.
    # `analysed` and `people` count what is left, in the unit of analysis.
    "samples": _schema(
        counts="photographs unscored seen_in_training copies analysed people"
    ),
    "baseline": pa.schema(
        [(name, pa.string()) for name in ("cohort", "split")]
        + [("label", pa.int64()), ("variable", pa.string()), ("level", pa.string())]
        + [(name, pa.int64()) for name in ("n", "count")]
        + [(name, pa.float64()) for name in ("mean", "sd")]
    ),
}
