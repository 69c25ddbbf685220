"""What an analysis did, stored in `analysis.json` for the report to put into words.

Which statistics were computed, how and with which covariates is in the estimates themselves: see
their `estimator`, `covariates` and `clustered` columns.
"""

from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from cvd_core.errors import InputError
from cvd_core.provenance import Provenance

Unit = Literal["person", "photograph"]
ScoreKind = Literal["probability", "risk", "value", "ranking"]
"""A probability of prevalent disease, a risk by a horizon, a predicted value, or just an order."""


class _Facts(BaseModel):
    model_config = ConfigDict(frozen=True)


class UnitFacts(_Facts):
    """What one analysed row of a cohort is, and why."""

    unit: Unit
    reason: Literal["default", "set", "eyes_differ", "table_of_scores"]


class SampleFacts(_Facts):
    """The analysed rows of one cohort, split and outcome, before any model loses some."""

    cohort: str
    split: str
    outcome: str
    """Empty for the sample of the estimates that need no outcome."""
    rows: int
    people: int
    labelled: int
    cases: int
    followed: int
    events: int
    competing: int
    balanced: bool = False
    """Controls were undersampled to match the cases."""

    @property
    def clustered(self) -> bool:
        return self.people < self.rows


class ModelFacts(_Facts):
    """What a score is. For a trained model this comes from its own index."""

    method: str
    """network, logistic, cox, ensemble, equation, recalibrated, column, or given in a table."""
    score_kind: ScoreKind
    outcome: str | None = None
    """The outcome that it predicts. None for an equation, a numeric target or if not recorded."""
    target: str | None = None
    """The column that a `value` predicts."""
    horizon_years: float | None = None
    """Of a `risk`. It is calibrated only if this is the analysis's horizon."""
    inputs: tuple[str, ...] = ()
    """Besides the photograph; empty also where they are not known."""
    uses_photograph: bool = False
    baseline: str | None = None
    """The model that its added value is measured against."""
    baseline_is_twin: bool = False
    regression: str | None = None
    """A regression on the baseline's inputs, the gain over which stands beside the other."""
    equations: tuple[str, ...] = ()
    """The equations, as published and recalibrated, that its added value is also given against."""
    recalibrates: str | None = None
    """The equation behind a `NAME_recalibrated`."""
    brought: bool = False
    """It was trained in another study."""
    unchecked_overlap: tuple[str, ...] = ()
    """The evaluated cohorts that may hide people whom it learnt from."""

    @property
    def comparators(self) -> tuple[str, ...]:
        """The terms of its added-value estimates."""
        return tuple(dict.fromkeys(filter(None, (self.baseline, self.regression, *self.equations))))


class RecalibrationFacts(_Facts):
    """How the risks of one `NAME_recalibrated` were made for one sample."""

    cohort: str
    split: str
    outcome: str
    model: str
    fitted_on: Literal["development", "cross_fitted"]
    intercept: float | None = None
    """On the complementary log-log scale. Cross-fitting has no single intercept or slope."""
    slope: float | None = None


class AnalysisFacts(_Facts):
    source: Literal["study", "scores"]
    finished: str
    outcomes: tuple[str, ...]
    """The first is the primary one."""
    horizon_years: float | None
    risk_thresholds: tuple[float, ...]
    resamples: int
    seed: int
    landmark_years: float
    units: dict[str, UnitFacts]
    """By cohort."""
    samples: tuple[SampleFacts, ...]
    models: dict[str, ModelFacts]
    recalibrations: tuple[RecalibrationFacts, ...] = ()
    shared_people: tuple[tuple[str, str], ...] = ()
    """Pairs of cohorts whose common identifiers were taken for the same people."""
    control_fraction: float | None = None
    """As given with a table of scores."""

    @classmethod
    def of(cls, provenance: Provenance) -> Self:
        try:
            return cls.model_validate(provenance.facts)
        except ValidationError:
            raise InputError(
                f"cvd {provenance.release} made this analysis and did not record what it did. "
                "Run `cvd analyze` again."
            ) from None
