"""The column mapping of the `tables` format: [cohorts.NAME.people], [cohorts.NAME.diagnoses], ...

A column key that is left out stands for the column of the same name.
"""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from cvd_core.settings.base import Section

Column = Annotated[str, Field(min_length=1)] | None


def _as_texts(given: Any) -> Any:
    values = given if isinstance(given, list) else [given]
    return [str(value) if isinstance(value, int | float) else value for value in values]


Texts = Annotated[list[str], BeforeValidator(_as_texts)]
"""One value or several, with numbers taken as text."""


class TableMapping(Section):
    file: str | None = Field(
        None, description="A file, folder or pattern below path. Default: named like the section."
    )
    person_id: Column = Field(None, description="The person's identifier.")


class PeopleMapping(TableMapping):
    sex: Column = Field(None, description="F or M, female or male.")
    sex_codes: dict[str, Literal["F", "M"]] = Field(
        {}, description="What other values of sex mean, such as { 1 = 'M', 2 = 'F' }."
    )
    birth_date: Column = Field(None, description="Date of birth.")
    birth_year: Column = Field(None, description="Year of birth, in place of birth_date.")
    birth_month: Column = Field(None, description="Month of birth, 1 to 12.")
    birth_day: Column = Field(None, description="Day of birth, 1 to 31.")
    anchor_age: Column = Field(None, description="Age in anchor_year, in place of birth_date.")
    anchor_year: Column = Field(None, description="The year in which the age was anchor_age.")
    ethnicity: Column = Field(None, description="Ethnic group.")
    death_date: Column = Field(None, description="Date of death.")
    death_cause: Column = Field(None, description="ICD causes of death, the underlying one first.")
    death_cause_version: Literal[9, 10] = Field(10, description="The ICD version of death_cause.")
    start_date: Column = Field(None, description="The first day that the records cover.")
    end_date: Column = Field(None, description="The last day that the records cover.")


class DiagnosesMapping(TableMapping):
    code: Column = Field(None, description="The ICD code, with or without its dot.")
    icd_version: Column = Field(None, description="9 or 10.")
    version: Literal[9, 10] | None = Field(
        None, description="The ICD version of every row, in place of icd_version."
    )
    date: Column = Field(None, description="Date of the diagnosis.")
    admission_id: Column = Field(None, description="The admission that dates the diagnosis.")
    position: Column = Field(None, description="1 or 'primary' for a primary diagnosis.")


class ProceduresMapping(TableMapping):
    code: Column = Field(None, description="The OPCS-4 code, with or without its dot.")
    date: Column = Field(None, description="Date of the procedure.")
    admission_id: Column = Field(None, description="The admission that dates the procedure.")
    position: Column = Field(None, description="1 or 'primary' for a main procedure.")


class AdmissionsMapping(TableMapping):
    admission_id: Column = Field(None, description="The admission's identifier.")
    date: Column = Field(None, description="The date given to the admission's diagnoses.")


class MeasurementsMapping(TableMapping):
    date: Column = Field(None, description="Date of the measurement.")
    name: Column = Field(None, description="What was measured, in a table of one reading a row.")
    value: Column = Field(None, description="The reading; of 120/80 the first number is taken.")
    unit: Column = Field(None, description="The reading's unit.")
    names: dict[str, Texts] = Field(
        {}, description="What the name column calls each variable. Default: its own name."
    )
    columns: dict[str, Texts] = Field(
        {}, description="The columns of each variable, in a table of one column a variable."
    )
    units: dict[str, str] = Field(
        {}, description="The unit of a variable's readings that state none. Default: its own."
    )


class PhotographsMapping(TableMapping):
    image: Column = Field(None, description="The photograph's path below images.")
    photo_date: Column = Field(None, description="The day it was taken.")
    eye: Column = Field(None, description="Left or right.")
