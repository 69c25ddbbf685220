"""The study file."""

import os
import re
import tomllib
from collections.abc import Iterator
from typing import Any, Literal, Self, get_args, get_origin

from pydantic import Field, ValidationError, field_validator, model_validator
from pydantic_core import ErrorDetails

from cvd_core import storage
from cvd_core.catalogue import MODELS
from cvd_core.errors import InputError
from cvd_core.outputs.layout import Layout
from cvd_core.settings import analysis, definitions
from cvd_core.settings.analysis import AnalysisSettings
from cvd_core.settings.base import Location, Locations, Section, suggestion
from cvd_core.settings.cohorts import CohortSettings
from cvd_core.settings.definitions import Definitions
from cvd_core.settings.explanations import ExplanationSettings
from cvd_core.settings.scoring import ScoringSettings
from cvd_core.settings.training import TrainingSettings

_PAPER = {"definitions": definitions.PAPER, "analysis": analysis.PAPER}
_FOLDER_NAME = re.compile(r"\w[\w .-]*")
_TABLE_NAME = re.compile(r"\.(csv|tsv|tab|parquet|pq|xlsx?)(\.gz)?$", re.IGNORECASE)


class Study(Section):
    output: Location = Field(
        "out", validate_default=True, description="The folder that results are written to."
    )
    seed: int = Field(
        0, ge=0, lt=2**31, description="Fixes the split, training, dropout masks and resampling."
    )
    models: list[str] | None = Field(
        None, description="The models to train and score. Default: all that the data allow."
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
    training: TrainingSettings = Field(default_factory=TrainingSettings)
    scoring: ScoringSettings = Field(default_factory=ScoringSettings)
    analysis: AnalysisSettings = Field(default_factory=AnalysisSettings)
    explanations: ExplanationSettings = Field(default_factory=ExplanationSettings)

    @property
    def layout(self) -> Layout:
        return Layout(self.output)

    @property
    def development_cohorts(self) -> list[str]:
        return [name for name, cohort in self.cohorts.items() if cohort.role == "development"]

    @property
    def wanted_models(self) -> list[str]:
        """The named models with an ensemble's members, or else all, in the paper's order."""
        named = list(MODELS) if self.models is None else self.models
        members = [member for name in named for member in MODELS[name].members]
        return [name for name in MODELS if name in named or name in members]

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

    @field_validator("models")
    @classmethod
    def _known_models(cls, names: list[str] | None) -> list[str] | None:
        for name in names or []:
            if name not in MODELS:
                raise ValueError(f"Unknown model '{name}'. {suggestion(name, list(MODELS))}")
        return names

    @field_validator("cohorts")
    @classmethod
    def _cohorts_name_folders(cls, cohorts: dict[str, CohortSettings]) -> dict[str, CohortSettings]:
        for name in cohorts:
            if not _FOLDER_NAME.fullmatch(name):
                raise ValueError(f"'{name}' names a folder: use letters, digits, '_', '-' and '.'.")
        if len({name.casefold() for name in cohorts}) < len(cohorts):
            raise ValueError("Two cohorts' names differ only in letter case.")
        return cohorts

    @model_validator(mode="after")
    def _brought_models_are_distinct(self) -> Self:
        names = [storage.name(folder) for folder in self.trained_models]
        if len(set(names)) < len(names):
            raise ValueError("trained_models are known by their folders' names, and two are alike.")
        trained_here = self.wanted_models if self.development_cohorts else []
        if clashes := sorted(set(names) & set(trained_here)):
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
    try:
        given = tomllib.loads(storage.read_bytes(location).decode("utf-8-sig"))
        context = {"folder": storage.parent(location), "homes": _homes_of_keys()}
        return Study.model_validate(given, context=context)
    except FileNotFoundError:
        raise InputError(f"There is no study file at {location}. `cvd init` writes one.") from None
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        if _TABLE_NAME.search(location):
            raise InputError(
                f"{location} is a table, not a study file. Give a table of scores to "
                "`cvd analyze --scores`, and a manifest to `cvd score --manifest`."
            ) from None
        raise InputError(f"{location} is not valid UTF-8 TOML: {error}") from None
    except ValidationError as error:
        problems = "".join(f"\n  {_describe(problem)}" for problem in error.errors())
        raise InputError(f"{location} has problems:{problems}") from None
