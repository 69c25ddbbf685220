"""The explanations table, which the Ray side writes and the page reads."""

import pyarrow as pa
import pyarrow.compute as pc

from cvd_core import storage, tables
from cvd_core.catalogue import RISK_FACTORS
from cvd_core.study import Study
from cvd_core.tables import COHORT, SCORES

PHOTOGRAPH = "photograph"
PLAYERS = (PHOTOGRAPH, *RISK_FACTORS)
CHOSEN = "chosen"
OUTCOMES = {
    (True, 1): "true_positive",
    (True, 0): "false_positive",
    (False, 1): "false_negative",
    (False, 0): "true_negative",
    (True, None): "predicted_positive",
    (False, None): "predicted_negative",
}
"""By whether disease is predicted, and by label."""


def shapley_column(player: str) -> str:
    return f"shapley_{player}"


EXPLANATIONS = pa.schema(
    [
        ("cohort", pa.string()),
        *map(SCORES.field, ("model", "person_id", "image_id")),
        ("shown_as", pa.string()),
        ("in_sample", pa.bool_()),
        *map(COHORT.field, ("split", "label", *RISK_FACTORS)),
        *map(SCORES.field, ("score", "low", "high", "sd", "confident")),
        ("passes", pa.list_(pa.float32())),
        ("base_value", pa.float64()),
        *((shapley_column(player), pa.float64()) for player in PLAYERS),
        ("grad_cam", pa.list_(pa.list_(pa.float32()))),
        ("crop_jpeg", pa.binary()),
        ("overlay_jpeg", pa.binary()),
    ]
)
"""One row a photograph and model."""


def forget_withdrawn(study: Study) -> None:
    """Delete the explanations and their page if they hold anyone who has left the cohorts."""
    layout = study.layout
    if storage.exists(layout.explanations) and _holds_anyone_else(study):
        storage.discard_unfinished(layout.root)
        # The table goes last, as it is what tells the next run that the others must go.
        for location in (layout.explanations_page, layout.importance, layout.explanations):
            storage.delete(location)


def _holds_anyone_else(study: Study) -> bool:
    explained = tables.read_table(study.layout.explanations, ["cohort", "person_id"])
    for cohort in explained["cohort"].unique().to_pylist():
        if cohort not in study.cohorts:
            return True
        people = explained.filter(pc.field("cohort") == cohort)["person_id"]
        remaining = tables.read_table(study.layout.cohort(cohort), ["person_id"])["person_id"]
        if not pc.all(pc.is_in(people, remaining)).as_py():
            return True
    return False
