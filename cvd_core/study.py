"""The study file."""

import os
import re
from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self, get_args, get_origin

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    ValidationError,
    field_validator,
    model_validator,
)
from pydantic_core import ErrorDetails

from cvd_core import storage
from cvd_core.clinical.variables import variables_of
from cvd_core.errors import InputError
from cvd_core.layout import Layout
from cvd_core.leakage import Leakage
from cvd_core.model_specs import completed, named_specs
from cvd_core.models import DEFAULT_MODELS, ModelSpec
from cvd_core.settings import analysis, definitions, training
from cvd_core.settings.analysis import AnalysisSettings
from cvd_core.settings.base import (
    Location,
    Locations,
    Section,
    as_list,
    without_repeats,
)
from cvd_core.settings.cohorts import CohortSettings
from cvd_core.settings.definitions import Definitions
from cvd_core.settings.explanations import ExplanationSettings
from cvd_core.settings.models import ModelSettings
from cvd_core.settings.report import ReportSettings
from cvd_core.settings.scoring import ScoringSettings
from cvd_core.settings.toml_file import read_toml
from cvd_core.settings.training import TrainingSettings
from cvd_core.settings.variables import COLUMN_NAME, Variables

_PAPER = {"definitions": definitions.PAPER, "training": training.PAPER, "analysis": analysis.PAPER}
_FOLDER_NAME = re.compile(r"\w[\w .-]*")


class Study(Section):
    output: Location = Field(
        "out", validate_default=True, description="The folder that results are written to."
    )
    seed: int = Field(
        0, ge=0, lt=2**31, description="Fixes the split, training, dropout masks and resampling."
    )
    outcomes: Annotated[list[str], BeforeValidator(as_list), AfterValidator(without_repeats)] = (
        Field(["cvd"], min_length=1, description="The outcomes; the first is the primary one.")
    )
    horizon_years: float = Field(
        10, gt=0, le=100, description="Absolute risks are of an event within this many years."
    )
    models: dict[str, ModelSettings] | None = Field(
        None, description="The models to train and score. Default: all that the data allow."
    )
    shared_ids: bool | None = Field(
        None, description="Whether one person_id means one person in every cohort."
    )
    trained_models: Locations = Field(
        [], description="Model folders from elsewhere; with these no development cohort is needed."
    )
    preset: Literal["recommended", "paper"] = Field(
        "recommended", description="'paper' restores the paper's choices where cvd departs."
    )
    synthetic: bool = Field(False, description="Marks every result as from synthetic data.")
    cohorts: dict[str, CohortSettings] = Field(min_length=1)
    definitions: Definitions = Field(default_factory=Definitions)
    variables: Variables = {}
    training: TrainingSettings = Field(default_factory=TrainingSettings)
    scoring: ScoringSettings = Field(default_factory=ScoringSettings)
    analysis: AnalysisSettings = Field(default_factory=AnalysisSettings)
    explanations: ExplanationSettings = Field(default_factory=ExplanationSettings)
    report: ReportSettings = Field(default_factory=ReportSettings)

    @property
    def layout(self) -> Layout:
        return Layout(self.output)

    @property
    def development_cohorts(self) -> list[str]:
        return [name for name, cohort in self.cohorts.items() if cohort.role == "development"]

    @property
    def primary_outcome(self) -> str:
        return self.outcomes[0]

    @property
    def brought_models(self) -> dict[str, str]:
        """The folders in `trained_models`, by the names that their models go by."""
        return {storage.name(folder): folder for folder in self.trained_models}

    @property
    def names_models(self) -> bool:
        """If so, a model that the data do not allow is an error, and is not skipped."""
        return self.models is not None

    @property
    def model_specs(self) -> dict[str, ModelSpec]:
        """Every model that the study asks for, with the members, baselines and twins they need."""
        if self.models is not None:
            return completed(named_specs(self.models, self.outcomes), self.brought_models)
        defaults = named_specs(dict.fromkeys(DEFAULT_MODELS, ModelSettings()), self.outcomes)
        fair = {name: self._leakage.removed_from(spec) for name, spec in defaults.items()}
        return completed(fair, self.brought_models)

    @property
    def _leakage(self) -> Leakage:
        formats = {self.cohorts[name].format for name in self.development_cohorts}
        return Leakage(self.outcomes, self.definitions, coded=bool(formats & {"tables", "omop"}))

    @property
    def input_columns(self) -> list[str]:
        """The cohort columns that the study's own models read, numeric targets included."""
        columns = []
        for spec in self.model_specs.values():
            columns += [*spec.covariates, spec.column]
            columns += [spec.target] if spec.score_kind == "value" else []
        return without_repeats([column for column in columns if column])

    @property
    def input_definitions(self) -> list[str]:
        """The definitions that models take as inputs. The cohort gives each a column."""
        variables, defined = variables_of(self.variables), self.definitions.names
        return [name for name in self.input_columns if name in defined and name not in variables]

    @model_validator(mode="before")
    @classmethod
    def _apply_preset(cls, given: Any) -> Any:
        if not isinstance(given, dict) or given.get("preset") != "paper":
            return given
        return given | {
            section: values | given.get(section, {})
            for section, values in _PAPER.items()
            if isinstance(given.get(section, {}), dict)
        }

    @field_validator("models", mode="before")
    @classmethod
    def _names_or_tables(cls, given: Any) -> Any:
        names = as_list(given)
        is_list = isinstance(names, list) and all(isinstance(name, str) for name in names)
        return {name: {} for name in names} if is_list else given

    @field_validator("cohorts", "models")
    @classmethod
    def _names_suit_folders(cls, tables: dict[str, Any] | None) -> dict[str, Any] | None:
        for name in tables or {}:
            if not _FOLDER_NAME.fullmatch(name):
                raise ValueError(f"'{name}' names a folder: use letters, digits, '_', '-' and '.'.")
        if tables and len({name.casefold() for name in tables}) < len(tables):
            raise ValueError("Two names differ only in letter case.")
        return tables

    @model_validator(mode="after")
    def _outcomes_are_defined(self) -> Self:
        reads_records = any(cohort.format != "manifest" for cohort in self.cohorts.values())
        for name in self.outcomes:
            if not COLUMN_NAME.fullmatch(name):
                raise ValueError(f"outcomes: write '{name}' in lower-case letters, digits and '_'.")
        self.definitions.check_uses(
            self.outcomes, self.input_definitions, reads_records=reads_records
        )
        return self

    @model_validator(mode="after")
    def _no_input_leaks(self) -> Self:
        for spec in self.model_specs.values():
            self._leakage.check(spec)
        return self

    @model_validator(mode="after")
    def _brought_models_are_distinct(self) -> Self:
        if len(self.brought_models) < len(self.trained_models):
            raise ValueError("trained_models are known by their folders' names, and two are alike.")
        clashes = sorted(self.brought_models.keys() & self.model_specs)
        if clashes and self.development_cohorts:
            raise ValueError(
                f"'{clashes[0]}' is in trained_models and would also be trained here. "
                "Rename its folder, or leave it out of models."
            )
        return self


def _sections(kind: Any, path: tuple[str, ...]) -> Iterator[tuple[str, type[Section]]]:
    """Each section at or below a setting of this type, under its name in the study file."""
    for inner in get_args(kind):
        yield from _sections(inner, (*path, "NAME") if get_origin(kind) is dict else path)
    if not get_args(kind) and isinstance(kind, type) and issubclass(kind, Section):
        yield ".".join(path), kind
        for key, field in kind.model_fields.items():
            yield from _sections(field.annotation, (*path, key))


def _homes_of_keys() -> dict[str, list[str]]:
    homes: dict[str, list[str]] = {}
    for name, section in _sections(Study, ()):
        home = f"under [{name}]" if name else "at the top of the file, above every section"
        for key, field in section.model_fields.items():
            homes.setdefault(field.alias or key, []).append(home)
    return homes


def _describe(problem: ErrorDetails) -> str:
    key = ".".join(map(str, problem["loc"]))
    message = "is required" if problem["type"] == "missing" else problem["msg"]
    if problem["type"].startswith("date_"):
        message = "write a date as year-month-day, such as 2022-10-31"
    message = message.removeprefix("Value error, ")
    return f"{key}: {message}" if key else message


def load_study(path: str | os.PathLike[str]) -> Study:
    """Read a study file, local or on S3. Raises InputError with all of its problems."""
    location = storage.resolve(path)
    given = read_toml(location)
    try:
        context = {"folder": storage.parent(location), "homes": _homes_of_keys()}
        return Study.model_validate(given, context=context)
    except ValidationError as error:
        problems = "".join(f"\n  {_describe(problem)}" for problem in error.errors())
        raise InputError(f"{location} has problems:{problems}") from None
