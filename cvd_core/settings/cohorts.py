"""The [cohorts.NAME] sections."""

import re
from datetime import date
from itertools import takewhile
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    TypeAdapter,
    ValidationError,
    ValidatorFunctionWrapHandler,
    field_validator,
    model_validator,
)

from cvd_core import storage
from cvd_core.settings.base import Location, Locations, Section, as_list
from cvd_core.settings.columns import (
    AdmissionsMapping,
    DiagnosesMapping,
    MeasurementsMapping,
    PeopleMapping,
    PhotographsMapping,
    ProceduresMapping,
    Texts,
)

CATALOG = "catalog:"
Ethnicity = Literal["white", "black", "asian", "chinese", "mixed", "other"]
_FORMATS_OF_KEY = {
    "columns": ("manifest",),
    "event_codes": ("manifest",),
    "censor_date": ("tables", "ukb", "omop"),
    "date_order": ("tables", "ukb", "omop"),
    "people": ("tables",),
    "diagnoses": ("tables",),
    "procedures": ("tables",),
    "admissions": ("tables",),
    "measurements": ("tables",),
    "photographs": ("tables", "omop"),
    "case_sources": ("ukb",),
    "source_vocabulary": ("omop",),
    "exact_concepts": ("omop",),
    "measurement_concepts": ("omop",),
    "race_concepts": ("omop",),
}
_one_or_more_tables = BeforeValidator(lambda given: [given] if isinstance(given, dict) else given)


class CensorDates(Section):
    england: date
    scotland: date
    wales: date


class ExtraColumns(Section):
    file: Location = Field(description="A table with one row a person, or one a photograph.")
    by: Literal["person", "image"] = Field("person", description="What a row describes.")
    key: str | None = Field(None, description="The column to join on. Default: person_id or image.")
    columns: list[str] | None = Field(None, description="The columns to add. Default: all.")


class Filter(Section):
    column: str = Field(description="A column of the cohort table, or an extra one.")
    keep: Texts | None = Field(None, description="Keep only these values.")
    drop: Texts | None = Field(None, description="Exclude these values.")
    min: float | date | None = Field(None, description="Keep values from this one up.")
    max: float | date | None = Field(None, description="Keep values up to this one.")

    @field_validator("min", "max", mode="wrap")
    @classmethod
    def _number_or_date(cls, given: Any, validate: ValidatorFunctionWrapHandler) -> Any:
        try:
            return validate(given)
        except ValidationError:
            raise ValueError("write a number, or a date as 2022-10-31") from None

    @model_validator(mode="after")
    def _has_a_condition(self) -> Self:
        if all(condition is None for condition in (self.keep, self.drop, self.min, self.max)):
            raise ValueError("A filter needs keep, drop, min or max.")
        return self


class CohortSettings(Section):
    role: Literal["development", "external"] = Field(
        description="A development cohort is split by person into development and internal."
    )
    format: Literal["manifest", "tables", "ukb", "omop"] = Field(
        description="How the records are laid out."
    )
    path: Location = Field(
        description="The manifest, the file or folder of records, or for omop catalog:DATABASE."
    )
    images: Location | Annotated[list[Location], Field(min_length=1)] | None = Field(
        None, description="The folder of photographs; for ukb also a list of folders."
    )
    withdrawals: Locations = Field(
        [], description="Files or patterns that list withdrawn people, one id a line."
    )
    censor_date: date | CensorDates | None = Field(
        None, description="The last day of complete records; for ukb also a table by country."
    )
    date_order: Literal["day_first", "month_first"] | None = Field(
        None, description="How to read 03/04/2010 where a table's own dates do not tell."
    )
    extras: Annotated[list[ExtraColumns], _one_or_more_tables] = Field(
        [], description="Your own tables of further columns."
    )
    filters: Annotated[list[Filter], _one_or_more_tables] = Field(
        [], description="Conditions that a photograph must meet, after the study rules."
    )

    columns: dict[str, str] = Field(
        {}, description="manifest: your name for a column, such as { person_id = 'ID' }."
    )
    event_codes: Texts | None = Field(
        None, description="manifest: the codes for censored, event and any competing event."
    )

    people: PeopleMapping = Field(default_factory=PeopleMapping)
    diagnoses: DiagnosesMapping = Field(default_factory=DiagnosesMapping)
    procedures: ProceduresMapping = Field(default_factory=ProceduresMapping)
    admissions: AdmissionsMapping = Field(default_factory=AdmissionsMapping)
    measurements: Annotated[list[MeasurementsMapping], _one_or_more_tables] = Field(
        default_factory=lambda: [MeasurementsMapping()]
    )
    photographs: PhotographsMapping = Field(default_factory=PhotographsMapping)

    case_sources: Annotated[
        list[Literal["self_report", "first_occurrence"]], BeforeValidator(as_list)
    ] = Field([], description="ukb: sources of cases besides hospital records.")
    source_vocabulary: Literal["ICD9", "ICD10"] | None = Field(
        None, description="omop: the vocabulary of source values that no concept table explains."
    )
    exact_concepts: bool = Field(
        False, description="omop: match the definitions' concepts without their descendants."
    )
    measurement_concepts: dict[str, list[int]] = Field(
        {}, description="omop: the concept ids of a variable, in place of the usual ones."
    )
    race_concepts: dict[Ethnicity, list[int]] = Field(
        {}, description="omop: further race concept ids, such as { black = [2000000001] }."
    )

    @field_validator("event_codes")
    @classmethod
    def _two_or_three_codes(cls, codes: list[str] | None) -> list[str] | None:
        if codes is not None and (len(codes) not in (2, 3) or len(set(codes)) < len(codes)):
            raise ValueError("list two or three different codes: censored, event, competing event")
        return codes

    @field_validator("path", mode="wrap")
    @classmethod
    def _location_or_database(cls, given: Any, validate: ValidatorFunctionWrapHandler) -> Any:
        if not (isinstance(given, str) and given.startswith(CATALOG)):
            return validate(given)
        if not re.fullmatch(r"\w+(\.\w+)?", given.removeprefix(CATALOG)):
            raise ValueError("write catalog:DATABASE or catalog:CATALOG.DATABASE")
        return given

    @field_validator("censor_date", mode="before")
    @classmethod
    def _one_date_or_several(cls, given: Any) -> Any:
        """Left to itself, pydantic reports a mistake once for each form that the key may take."""
        form = CensorDates if isinstance(given, dict | CensorDates) else date
        return None if given is None else TypeAdapter(form).validate_python(given)

    @model_validator(mode="after")
    def _keys_suit_the_format(self) -> Self:
        for key, formats in _FORMATS_OF_KEY.items():
            default = type(self).model_fields[key].get_default(call_default_factory=True)
            if self.format not in formats and getattr(self, key) != default:
                raise ValueError(f"{key} applies only to the formats {', '.join(formats)}.")
        if isinstance(self.censor_date, CensorDates) and self.format != "ukb":
            raise ValueError("Only the ukb format takes a censor_date by country.")
        if self.format == "ukb" and self.images is None:
            raise ValueError("The ukb format needs images, the folder of photographs.")
        if isinstance(self.images, list) and self.format != "ukb":
            raise ValueError("Only the ukb format takes a list of folders as images.")
        if self.database and self.format != "omop":
            raise ValueError("Only the omop format can be read from a catalog.")
        if self.database and self.images is None:
            raise ValueError("Records in a catalog need images, the folder of photographs.")
        return self

    @property
    def database(self) -> str | None:
        """The Spark database that holds the records; None if they are files."""
        return self.path.removeprefix(CATALOG) if self.path.startswith(CATALOG) else None

    @property
    def image_folders(self) -> list[str]:
        """The folders that `images` names."""
        return as_list(self.images or [])

    @property
    def image_folder(self) -> str:
        """The folder that each photograph's `image_id` starts from."""
        if self.images is None:
            return storage.parent(self.path) if self.format == "manifest" else self.path
        levels = zip(*(folder.split("/") for folder in self.image_folders), strict=False)
        shared = takewhile(lambda names: len(set(names)) == 1, levels)
        return "/".join(names[0] for names in shared) or "/"

    def table_location(self, file: str) -> str:
        """Where a table's `file` is. Beside a catalog, that is below `images`."""
        return storage.resolve(file, self.image_folder if self.database else self.path)

    def record_locations(self) -> list[str]:
        """The files whose change makes the cohort outdated. A catalog's tables are not files."""
        mappings = [self.people, self.diagnoses, self.procedures, self.admissions, self.photographs]
        files = [mapping.file for mapping in (*mappings, *self.measurements) if mapping.file]
        named = [*map(self.table_location, files), *(extra.file for extra in self.extras)]
        return named if self.database else [self.path, *named]
