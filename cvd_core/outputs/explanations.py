"""The explanations table and its facts, which the Ray side writes and the pages read."""

from collections.abc import Iterable
from typing import Literal, Self

import pyarrow as pa
from pydantic import BaseModel

from cvd_core.models import PHOTOGRAPH, RISK_FACTORS
from cvd_core.provenance import Provenance
from cvd_core.tables import COHORT, SCORES
from cvd_core.targets.prevalent import THRESHOLD
from cvd_core.targets.target import ScoreKind

CHOSEN = "chosen"
PREDICTIONS = {
    (True, 1): "true_positive",
    (True, 0): "false_positive",
    (False, 1): "false_negative",
    (False, 0): "true_negative",
    (True, None): "predicted_positive",
    (False, None): "predicted_negative",
}
"""How a probability of prevalent disease is shown, by whether it predicts disease and by label."""
HIGH, LOW = "high_score", "low_score"
"""How any other score is shown: from the highest tenth, or the lowest."""

OF_THE_OUTCOME = ("label", "time_years", "event")
INPUT = pa.struct(
    {"name": pa.string(), "number": pa.float64(), "text": pa.string(), "imputed": pa.bool_()}
)


def shapley_column(player: str) -> str:
    return f"shapley_{player}"


def explanations_schema(inputs: Iterable[str]) -> pa.Schema:
    """Return the table's columns, given the models' inputs. It has a row a photograph and model."""
    players = dict.fromkeys([PHOTOGRAPH, *RISK_FACTORS, *inputs])
    return pa.schema(
        [
            ("cohort", pa.string()),
            *map(SCORES.field, ("model", "person_id", "image_id")),
            ("shown_as", pa.string()),
            ("in_sample", pa.bool_()),
            *map(COHORT.field, ("split", *OF_THE_OUTCOME, *RISK_FACTORS)),
            ("true_value", pa.float64()),
            ("inputs", pa.list_(INPUT)),
            *map(SCORES.field, ("score", "low", "high", "sd", "confident")),
            ("gap", pa.float64()),
            ("passes", pa.list_(pa.float32())),
            ("base_value", pa.float64()),
            *((shapley_column(player), pa.float64()) for player in players),
            ("grad_cam", pa.list_(pa.list_(pa.float32()))),
            ("crop_jpeg", pa.binary()),
            ("overlay_jpeg", pa.binary()),
        ]
    )


def is_high(score: float, base_value: float, kind: ScoreKind) -> bool:
    """Return whether saliency shows what raises this score, and not what lowers it."""
    return score >= (THRESHOLD if kind == "probability" else base_value)


class ExplainedModel(BaseModel):
    score_kind: ScoreKind
    target: str
    outcome: str | None
    """None for a numeric target, and for a model that did not record it."""
    horizon_years: float | None
    inputs: tuple[str, ...]
    sampled_orders: int | None
    """Over how many orders of the inputs the Shapley values were averaged; None if over all."""
    saliency_method: str | None


class Background(BaseModel):
    people: int
    held_out: list[str]
    """The splits that the model did not learn from."""


class Unexplained(BaseModel):
    cohort: str
    model: str
    cause: Literal["too_few_scored", "nobody_held_out"]


class ExplanationFacts(BaseModel):
    models: dict[str, ExplainedModel] = {}
    backgrounds: dict[str, dict[str, Background]] = {}
    """By cohort, and then by model."""
    unexplained: list[Unexplained] = []
    absent_images: list[int] = []
    """The places, from 1, in `[explanations] images` of the names that have no score."""

    @classmethod
    def of(cls, explanations: Provenance) -> Self:
        return cls.model_validate(explanations.facts)

    def notes(self) -> list[str]:
        """Return a sentence on each thing that was asked for and is not there."""
        causes = {
            "too_few_scored": "fewer than two people have a score",
            "nobody_held_out": "nobody held out has a score",
        }
        notes = [
            f"{one.model} is not explained in {one.cohort}: {causes[one.cause]}."
            for one in self.unexplained
        ]
        if places := ", ".join(map(str, self.absent_images)):
            notes.append(
                f"Not shown from explanations.images: entry {places}. "
                "No cohort has a score for such an image_id (a photograph's path below `images`)."
            )
        return notes
