"""Which of UK Biobank's fields a study reads, and how to export them."""

from functools import cached_property
from textwrap import wrap

from cvd_core.clinical.definitions import VASCULAR_ANSWERS, Definition
from cvd_core.settings.cohorts import CensorDates, CohortSettings
from cvd_core.study import Study
from spark_etl.sources.selection import Selection
from spark_etl.sources.ukb import fields
from spark_etl.sources.ukb.first_occurrences import FIRST_OCCURRENCES


def first_occurrence_fields(definition: Definition) -> list[int]:
    """The fields of the three-character codes that lie wholly within a definition."""
    codes = definition.codes
    return [field for field, code in FIRST_OCCURRENCES.items() if codes.matches("icd10", code)]


class Wanted:
    def __init__(self, settings: CohortSettings, selection: Selection) -> None:
        self.settings, self.selection = settings, selection
        self.summaries = [
            each
            for each in fields.SUMMARIES
            if (selection.primary_only or not each.is_main)
            and (selection.has_procedures or each.vocabulary != "opcs4")
        ]

    @cached_property
    def needed(self) -> set[int]:
        """The fields that the study's results depend on."""
        selection, case_sources = self.selection, self.settings.case_sources
        needed = {fields.SEX, fields.BIRTH_YEAR, fields.BIRTH_MONTH, fields.VISIT_DATE}
        needed |= {fields.ETHNICITY, fields.LOST, fields.DEATH_DATE, fields.UNDERLYING_CAUSE}
        needed |= {field for each in self.summaries for field in (each.codes, each.dates)}
        reported = {code for each in selection.asked.values() for code in each.codes.self_report}
        if_used = {
            fields.CENTRE: isinstance(self.settings.censor_date, CensorDates),
            fields.OTHER_CAUSES: not selection.primary_only,
            fields.VASCULAR: reported & set(VASCULAR_ANSWERS.values()),
            fields.ILLNESS: reported,
            fields.ILLNESS_YEAR: reported and "self_report" in case_sources,
        }
        needed |= {field for field, is_used in if_used.items() if is_used}
        if "first_occurrence" in case_sources:
            needed = needed.union(*map(first_occurrence_fields, selection.asked.values()))
        return needed | self._fields_of(selection.needed)

    @cached_property
    def read(self) -> set[int]:
        """Those, and the other built-in variables' fields, which are read if they are there."""
        return self.needed | self._fields_of(set(self.selection.variables))

    def _fields_of(self, names: set[str]) -> set[int]:
        variables = (each for name, each in self.selection.variables.items() if name in names)
        return {field.number for variable in variables for field in fields.fields_of(variable)}


def column_pattern(numbers: set[int]) -> str:
    """For `grep -E`: the lines of `dx extract_dataset --list-fields` that name these fields."""
    return rf"^participant\.(eid|p({'|'.join(map(str, sorted(numbers)))}))(_i[0-9]+)?(_a[0-9]+)?\b"


def export_advice(study: Study | None = None) -> list[str]:
    """Lines that tell which fields a study needs; without one, a study that keeps the defaults."""
    if study is None:
        cohort = {"role": "development", "format": "ukb", "path": ".", "images": "."}
        study = Study.model_validate({"cohorts": {"ukb": cohort}})
    selection = Selection.of(study)
    cohorts = (each for each in study.cohorts.values() if each.format == "ukb")
    # The assessment centre is small, and is needed as soon as follow-up ends by country.
    needed = {fields.CENTRE}.union(*(Wanted(each, selection).needed for each in cohorts))
    return [
        "Export eid and these fields, with every instance and slot:",
        *wrap(" ".join(map(str, sorted(needed))), 96),
        "On the Research Analysis Platform, this lists their columns as your project names them:",
        f"dx extract_dataset DATASET --list-fields | cut -f1 | grep -E '{column_pattern(needed)}'",
    ]
