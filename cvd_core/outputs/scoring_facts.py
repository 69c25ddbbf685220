"""What the scoring stage records, in each scores table, of what it did."""

from typing import Self

from pydantic import BaseModel

from cvd_core.provenance import Provenance


class ScoringFacts(BaseModel):
    """Release 0.2.0 recorded only `counts`, `precision` and `synthetic`."""

    counts: dict[str, dict[str, int]] = {}
    """For each model in the table, how many photographs have each status."""
    imputed: dict[str, dict[str, int]] = {}
    """For each model that imputes, in how many scored rows each input was filled."""
    passes: int | None = None
    """Of MC dropout; None if no model has dropout."""
    precision: dict[str, str] = {}
    """Of the backbone, for each model that has one."""
    score2_region: str | None = None
    """None unless an equation that needs it was scored."""
    synthetic: bool = False
    """Whether a model learnt from made-up data."""

    @classmethod
    def of(cls, scores: Provenance) -> Self:
        return cls.model_validate(scores.facts)
