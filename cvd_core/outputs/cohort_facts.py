"""What the cohort stage did, as it is stored in the footer of a cohort's table."""

from datetime import date
from typing import Any, Literal, Self

from pydantic import BaseModel

from cvd_core.provenance import Provenance

SourceName = Literal[
    "diagnoses",
    "procedures",
    "deaths",
    "causes_of_death",
    "self_report",
    "first_occurrences",
    "loss_to_follow_up",
    "observation_periods",
    "measurements",
    "observations",
    "drugs",
]
"""`self_report` is UK Biobank's interview (20002) or questionnaire (6150)."""

NoFollowUp = Literal["not_in_manifest", "no_end_of_records", "no_control_followed"]


class AttritionStep(BaseModel):
    """What is left after a step. A person is removed with their last photograph."""

    step: str
    """`listed`, `withdrawn`, or a value of the `exclusion` column."""
    people: int
    photographs: int
    people_removed: int
    photographs_removed: int


class Refresh(BaseModel):
    """How a cohort differs from the one that it replaced. Cases and events count people."""

    refreshed: str
    photographs: int
    new_photographs: int
    removed_photographs: int
    new_people: int
    new_cases: int
    new_events: int
    withdrawals: int


class Rules(BaseModel):
    """The choices under which records were read. A manifest brings its labels, and has none."""

    latent_months: int
    position: Literal["any", "primary"]
    measurement: Literal["before", "nearest"]
    measurement_months: int
    censor_dates: dict[str, date]
    """Under `all`, or by country. Empty if only people's own records end follow-up."""


class OutcomeFacts(BaseModel):
    attrition: list[AttritionStep]
    """A step for each exclusion that could apply to this outcome, in order."""
    has_labels: bool
    """False for an outcome such as death, of which nobody can be a prevalent case."""
    no_follow_up: NoFollowUp | None = None
    controls_not_followed: int = 0
    sources: list[SourceName] = []
    """Those that could make a case or an event of this outcome."""
    excludes_reported: bool = False
    """Whether would-be controls who had reported the outcome were looked for and excluded."""
    old_event_censors: bool = False
    """Whether the outcome has codes for an older event, and a first such code censored."""
    followed_to: str | None = None
    """The definition whose diagnoses were the event, if it was not the outcome's own."""


class Split(BaseModel):
    method: Literal["external", "hash", "manifest", "manifest_and_hash"]
    internal_fraction: float | None = None
    seed: int | None = None


class CohortFacts(BaseModel):
    format: Literal["manifest", "tables", "ukb", "omop"]
    role: Literal["development", "external"]
    outcomes: dict[str, OutcomeFacts]
    """The primary one first."""
    split: Split
    has_withdrawal_list: bool
    filters: list[str] = []
    """The columns that the user's filters tested."""
    rules: Rules | None = None
    sources: dict[SourceName, bool] = {}
    """Each source that the format can have, and whether it was found and read."""
    definitions: dict[str, dict[str, Any]] = {}
    """Every definition that was matched against the records, with its title and codes."""
    unmatched_codes: dict[str, dict[str, list[str]]] = {}
    """By definition and vocabulary, the listed codes that no record in the export has."""
    variables: list[str] = []
    """Those of which some photograph has a value."""
    unknown_without_concepts: list[str] = []
    """omop: conditions that are missing for everyone, since they have no concept ids."""
    unknown_race_ids: int = 0
    """omop: people whose race concept belongs to no ethnic group that cvd knows."""
    instances: list[int] = []
    """ukb: the visits at which the photographs were taken. From 2 on, the camera is another."""
    bad_cells: dict[str, int] = {}
    """Unusable cells, by file and column."""
    changes: list[Refresh] = []

    @property
    def primary(self) -> OutcomeFacts:
        return next(iter(self.outcomes.values()))

    @classmethod
    def of(cls, cohort: Provenance) -> Self | None:
        """The facts of a stored cohort; None if cvd 0.2.0 made it, which recorded few of them."""
        return cls.model_validate(cohort.facts) if "outcomes" in cohort.facts else None
