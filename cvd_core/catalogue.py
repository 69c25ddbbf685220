"""The models that a study can name, and what each is made from."""

from dataclasses import dataclass
from typing import Literal

RISK_FACTORS = (
    "sex",
    "age",
    "sbp_mmhg",
    "cholesterol_mmol_l",
    "hdl_mmol_l",
    "diabetes",
    "hypertension",
)
NONINVASIVE_FACTORS = ("sex", "age", "sbp_mmhg", "diabetes", "hypertension")
THRESHOLD = 0.5
"""A score at or above this predicts disease."""

_DEVELOPMENT = ("development",)
_EVERYONE = ("development", "internal")


@dataclass(frozen=True)
class ModelKind:
    name: str
    paper_number: int | None
    family: Literal["logistic", "network", "ensemble", "equation"]
    uses_photograph: bool = False
    risk_factors: tuple[str, ...] = ()
    trained_on: tuple[str, ...] = ()
    members: tuple[str, ...] = ()

    @property
    def has_folder(self) -> bool:
        return self.family in ("logistic", "network")


MODELS = {
    kind.name: kind
    for kind in (
        ModelKind("logistic", 1, "logistic", False, RISK_FACTORS, _DEVELOPMENT),
        ModelKind("image", 2, "network", True, (), _DEVELOPMENT),
        ModelKind("clinical", 3, "network", False, RISK_FACTORS, _DEVELOPMENT),
        ModelKind("ensemble", 4, "ensemble", True, RISK_FACTORS, members=("logistic", "image")),
        ModelKind("multimodal", 5, "network", True, RISK_FACTORS, _DEVELOPMENT),
        ModelKind("pce", 6, "equation"),
        ModelKind("clinical_all", 7, "network", False, RISK_FACTORS, _EVERYONE),
        ModelKind("multimodal_all", 8, "network", True, RISK_FACTORS, _EVERYONE),
        ModelKind("noninvasive_all", 9, "network", True, NONINVASIVE_FACTORS, _EVERYONE),
        ModelKind("score2", None, "equation"),
        ModelKind("framingham", None, "equation"),
    )
}
CONFIDENT_SUBSETS = {"multimodal_all": 10, "noninvasive_all": 11}
"""The paper numbers the confident subsets of two models as models of their own."""
