"""What a model is asked to predict, from what and how; and the models that are built in."""

from dataclasses import dataclass
from typing import Literal

from cvd_core.clinical.equations import EQUATIONS
from cvd_core.splits import DEVELOPMENT, INTERNAL
from cvd_core.targets import target_of
from cvd_core.targets.target import ScoreKind

PHOTOGRAPH = "photograph"
PREVALENT, INCIDENT = "prevalent", "incident"
RISK_FACTORS = (
    "sex",
    "age",
    "sbp_mmhg",
    "cholesterol_mmol_l",
    "hdl_mmol_l",
    "diabetes",
    "hypertension",
)
"""The paper's seven."""
RECALIBRATED = "_recalibrated"
"""Follows an equation's name, for its risks after the analysis has recalibrated them."""

Method = Literal["network", "logistic", "cox", "ensemble", "equation", "column"]


@dataclass(frozen=True)
class ModelSpec:
    name: str
    method: Method = "network"
    inputs: tuple[str, ...] = ()
    target: str = PREVALENT
    """A target's kind, such as `prevalent` or `incident`, or the name of a numeric column."""
    outcome: str = "cvd"
    baseline: str | None = None
    """The model that this one's added value is measured against."""
    twin_of: str | None = None
    """Set on a twin that cvd added, which learns from the same rows as that model."""
    impute: bool = False
    trained_on: tuple[str, ...] = (DEVELOPMENT,)
    members: tuple[str, ...] = ()
    """The models that an ensemble averages."""
    column: str | None = None
    paper_number: int | None = None

    @property
    def is_trained(self) -> bool:
        """Whether it is fitted to the development rows, and so has a model folder."""
        return self.method in ("network", "logistic", "cox")

    @property
    def uses_photograph(self) -> bool:
        return PHOTOGRAPH in self.inputs

    @property
    def covariates(self) -> tuple[str, ...]:
        """The inputs that are columns of the cohort."""
        return tuple(name for name in self.inputs if name != PHOTOGRAPH)

    @property
    def score_kind(self) -> ScoreKind:
        return target_of(self.target).score_kind


_ALL_INPUTS = (PHOTOGRAPH, *RISK_FACTORS)
_NONINVASIVE = (PHOTOGRAPH, "sex", "age", "sbp_mmhg", "diabetes", "hypertension")
_EVERYONE = (DEVELOPMENT, INTERNAL)

BUILT_IN_MODELS = {
    spec.name: spec
    for spec in (
        ModelSpec("logistic", "logistic", RISK_FACTORS, paper_number=1),
        ModelSpec("image", inputs=(PHOTOGRAPH,), paper_number=2),
        ModelSpec("clinical", inputs=RISK_FACTORS, paper_number=3),
        ModelSpec(
            "ensemble",
            "ensemble",
            _ALL_INPUTS,
            baseline="logistic",
            members=("logistic", "image"),
            paper_number=4,
        ),
        ModelSpec("multimodal", inputs=_ALL_INPUTS, paper_number=5),
        ModelSpec("clinical_all", inputs=RISK_FACTORS, trained_on=_EVERYONE, paper_number=7),
        ModelSpec("multimodal_all", inputs=_ALL_INPUTS, trained_on=_EVERYONE, paper_number=8),
        ModelSpec("noninvasive_all", inputs=_NONINVASIVE, trained_on=_EVERYONE, paper_number=9),
        *(
            ModelSpec(name, "equation", target=INCIDENT, trained_on=(), paper_number=e.paper_number)
            for name, e in EQUATIONS.items()
        ),
    )
}
DEFAULT_MODELS = [
    name for name in BUILT_IN_MODELS if name not in EQUATIONS or EQUATIONS[name].by_default
]
"""Those of a study that names none."""
CONFIDENT_SUBSETS = {"multimodal_all": 10, "noninvasive_all": 11}
"""The paper numbers the confident subsets of two models as models of their own."""
