"""What the user asks of a table of scores, checked before the table is opened."""

from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    Field,
    ValidationError,
    model_validator,
)

from cvd_core.errors import InputError
from cvd_core.results import UNNAMED_OUTCOME
from cvd_core.settings.analysis import AnalysisSettings
from cvd_core.settings.base import as_list, without_repeats

Names = Annotated[
    list[Annotated[str, Field(min_length=1)]],
    BeforeValidator(lambda given: list(as_list(given))),
    AfterValidator(without_repeats),
]
_IN_ANALYSIS = {
    "adjust": "adjust_for",
    "subgroups": "subgroups",
    "risk_thresholds": "risk_thresholds",
    "resamples": "resamples",
}
"""The options that a study file has too, with their keys in its [analysis] section."""


class Request(BaseModel, extra="forbid"):
    columns: Names = []
    ranking: Names = []
    baseline: str | None = None
    horizon: Annotated[float, Field(gt=0, le=100)] | None = None
    outcome: Names = []
    column_names: dict[str, str] | None = None
    event_codes: list[int | str] | None = None
    control_fraction: float | None = None
    seed: int = 0
    analysis: AnalysisSettings

    @property
    def models(self) -> list[str]:
        """Every score column: to name one as a ranking or as the baseline is to name it."""
        return without_repeats([*self.columns, *self.ranking, *filter(None, [self.baseline])])

    @property
    def outcomes(self) -> list[str]:
        return self.outcome or [UNNAMED_OUTCOME]

    @property
    def codes(self) -> list[str] | None:
        return [str(code).strip() for code in self.event_codes] if self.event_codes else None

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        codes, fraction = self.codes, self.control_fraction
        has_thresholds = "risk_thresholds" in self.analysis.model_fields_set
        for is_wrong, problem in (
            (not self.columns and not self.ranking, "Name at least one score column."),
            (self.models == [self.baseline], "Name a score besides the baseline."),
            (self.seed < 0, "The seed must be 0 or more."),
            (
                fraction is not None and not 0 < fraction <= 1,
                "The control fraction must be above 0 and at most 1.",
            ),
            (
                fraction is not None and self.horizon,
                "A control fraction corrects probabilities of prevalent disease, but a horizon "
                "says that the scores are risks of incident disease. Give one of the two.",
            ),
            (has_thresholds and not self.horizon, "A risk threshold needs a horizon."),
            (
                codes and not 2 <= len(set(codes)) == len(codes) <= 3,
                "The event codes are those for censored, the event and any competing event: "
                "two or three, all different.",
            ),
        ):
            if is_wrong:
                raise ValueError(problem)
        return self

    @classmethod
    def of(cls, **options: Any) -> Self:
        """The request, from the options of `cvd.analyze_scores`. Raises InputError."""
        given = {name: value for name, value in options.items() if value is not None}
        analysis = {key: given.pop(name) for name, key in _IN_ANALYSIS.items() if name in given}
        try:
            return cls.model_validate(given | {"analysis": analysis | {"unit": "photograph"}})
        except ValidationError as error:
            raise InputError("\n".join(map(_describe, error.errors()))) from None


def _describe(problem: Any) -> str:
    message = problem["msg"].removeprefix("Value error, ")
    names = [part for part in problem["loc"] if part != "analysis"]
    return f"{names[0]}: {message}" if names else message
