"""The `tables` format: a hospital's own extract, read through the study file's column mapping."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa

from cvd_core.errors import InputError
from cvd_core.inputs.cells import parse_sex
from cvd_core.settings.cohorts import CohortSettings
from cvd_core.settings.columns import MeasurementsMapping
from cvd_core.settings.definitions import Definitions
from spark_etl.sources import diagnoses, listed_photographs, measurements, tidy
from spark_etl.sources.feeds import UNKNOWN_UNTIL, Feed, Sheet
from spark_etl.sources.files import Export, open_mapped, require_any
from spark_etl.sources.icd import CodeBook
from spark_etl.sources.ledger import Ledger
from spark_etl.sources.source import Bucket, Source
from spark_etl.sources.tidy import Days, Finding, Tidy
from spark_etl.sources.verdict import NAMED_READINGS

_BIRTH = (["birth_date"], ["birth_year"], ["anchor_age", "anchor_year"])
_PEOPLE_DATES = ("birth_date", "death_date", "start_date", "end_date")
_PEOPLE = (
    *("person_id", "sex", "ethnicity", "death_cause", *_PEOPLE_DATES),
    *("birth_year", "birth_month", "birth_day", "anchor_age", "anchor_year"),
)
_USUAL_NAMES = {
    "sbp": ["sbp", "sbp_mmhg", "systolic", "systolic_bp", "systolic_blood_pressure"],
    "cholesterol": ["cholesterol", "total_cholesterol", "cholesterol_mmol_l", "cholesterol_mg_dl"],
    "hdl": ["hdl", "hdl_cholesterol", "hdl_mmol_l", "hdl_mg_dl"],
    "smoker": ["smoker", "smoking", "smoking_status"],
    "bp_treated": ["bp_treated"],
}


def _dates(columns: dict[str, str], *names: str) -> tuple[str, ...]:
    return tuple(name for name in names if name in columns)


def birth_date(sheet: Sheet) -> Days:
    """The date of birth, from the most exact of the columns that a row fills."""
    anchored = sheet.whole_numbers("anchor_year", 1800, 2300) - sheet.whole_numbers(
        "anchor_age", 0, 120
    )
    year = sheet.whole_numbers("birth_year", 1800, 2300)
    pieced = tidy.birth_dates(
        np.where(np.isnan(year), anchored, year),
        sheet.whole_numbers("birth_month", 1, 12),
        sheet.whole_numbers("birth_day", 1, 31),
    )
    exact = sheet.dates("birth_date")
    exact = sheet.without("birth_date", exact, exact <= UNKNOWN_UNTIL)
    return np.where(np.isnat(exact), pieced, exact)


class HospitalTables(Source):
    def __init__(self, settings: CohortSettings, definitions: Definitions) -> None:
        super().__init__(settings)
        self.book = CodeBook(definitions)
        export = Export(settings.path)
        self.listing = listed_photographs.photograph_feed(export, settings)
        self.feeds += map(self._people, export.find("people", settings.people.file, required=True))
        admissions = export.find("admissions", settings.admissions.file)
        for location in export.find("diagnoses", settings.diagnoses.file, required=True):
            self.feeds.append(self._diagnoses(location, bool(admissions)))
        if self.has("diagnoses", "admission_id"):
            self.feeds += map(self._admissions, admissions)
        for mapping in settings.measurements:
            for location in export.find("measurements", mapping.file):
                self.feeds.append(self._measurements(location, mapping))

        if not (settings.censor_date or self.has("people", "end_date")):
            self.why_no_follow_up = (
                "The records have no known end: set censor_date or people.end_date."
            )
        elif not self.has("people", "death_date"):
            self.notes.append("There is no death_date column, so follow-up ignores deaths.")
        elif not self.has("people", "death_cause"):
            self.notes.append("There is no death_cause column, so no death counts as CVD.")

    def _people(self, location: str) -> Feed:
        table, columns = open_mapped(location, _PEOPLE, self.settings.people.model_dump())
        for choices in ([["person_id"]], [["sex"]], _BIRTH):
            require_any(table, columns, "people", *choices)
        return Feed(
            "people", table, columns, _dates(columns, *_PEOPLE_DATES), one_row_a_person=True
        )

    def _diagnoses(self, location: str, has_admissions: bool) -> Feed:
        mapping = self.settings.diagnoses
        keys = ["person_id", "code", "icd_version", "date", "admission_id", "position"]
        table, columns = open_mapped(location, keys, mapping.model_dump())
        needs = [[["person_id"]], [["code"]], [["date"], ["admission_id"]]]
        for choices in needs + [[["position"]]] * self.book.primary_only:
            require_any(table, columns, "diagnoses", *choices)
        if "icd_version" not in columns and not mapping.version:
            raise InputError(
                f"{location}: there is no column 'icd_version'. Name it as diagnoses.icd_version, "
                "or set diagnoses.version to 9 or 10 for all rows"
            )
        if "date" not in columns and not has_admissions:
            raise InputError(
                f"{location}: there is no column 'date', and no table of admissions to date the "
                "diagnoses. Set diagnoses.date or admissions.file"
            )
        if not has_admissions:
            columns.pop("admission_id", None)
        if not self.book.primary_only:
            columns.pop("position", None)
        self.codes_where = table.where(columns["code"])
        return Feed("diagnoses", table, columns, _dates(columns, "date"))

    def _admissions(self, location: str) -> Feed:
        keys = ("person_id", "admission_id", "date")
        table, columns = open_mapped(location, keys, self.settings.admissions.model_dump())
        for key in keys:
            require_any(table, columns, "admissions", [key])
        return Feed("admissions", table, columns, ("date",))

    def _measurements(self, location: str, mapping: MeasurementsMapping) -> Feed:
        keys = ["person_id", "date"] + ([] if mapping.columns else ["name", "value", "unit"])
        named = [column for columns in mapping.columns.values() for column in columns]
        table, columns = open_mapped(location, keys, mapping.model_dump(), named)
        table.require(named)
        if "name" not in columns:
            columns |= {
                f"{measure}:{column}": column
                for measure, names in (mapping.columns or _USUAL_NAMES).items()
                for column in names
                if table.has(column)
            }
        wide = any(":" in key for key in columns)
        for key in keys[: 2 if wide else 4]:
            require_any(table, columns, "measurements", [key])
        return Feed("measurements", table, columns, ("date",), options=mapping)

    def photographs(self, files: list[str], ledger: Ledger) -> pa.Table:
        return listed_photographs.read_photographs(self.listing, self.settings, ledger)

    def narrow(self, sheet: Sheet) -> Sheet:
        if sheet.feed.role == "diagnoses":
            version = self.settings.diagnoses.version
            if version and not sheet.has("icd_version"):
                findings = diagnoses.read_column(sheet, "code", version, self.book)
            else:
                findings = diagnoses.read_with_version_column(sheet, self.book, version)
            findings |= diagnoses.lost_codes(sheet, "code")
            return diagnoses.relevant(sheet, findings, self.book.primary_only)
        if sheet.feed.role == "measurements" and sheet.has("name"):
            names = sheet.feed.options.names
            kept = measurements.named_readings(sheet, _USUAL_NAMES | names)
            if not names:
                sheet.ledger.counts[NAMED_READINGS, sheet.feed.where("name")] += len(kept)
            return kept
        return sheet

    def tidy(self, bucket: Bucket) -> Tidy:
        sex = partial(parse_sex, codes=self.settings.people.sex_codes)
        people = [
            tidy.people(
                sheet.person,
                birth_date=birth_date(sheet),
                sex=sheet.parse("sex", sex),
                ethnicity=sheet.text("ethnicity"),
                censor_date=self.censor_date,
            )
            for sheet in bucket.sheets("people")
        ]
        photo_dates = listed_photographs.photo_dates(bucket.visit_key)
        # Where conditions are known from codes, having no code is having no condition.
        unless_coded = Finding.NO_DIABETES | Finding.NO_HYPERTENSION
        records = [tidy.records(bucket.visit_person, photo_dates, unless_coded)]
        return Tidy(people, [*records, *self._records(bucket)], photo_dates)

    def _records(self, bucket: Bucket) -> Iterator[pa.Table]:
        for sheet in bucket.sheets("people"):
            yield sheet.events("start_date", Finding.OBSERVATION_START)
            yield sheet.ends("end_date", Finding.OBSERVATION_END)
            yield sheet.ends("death_date", Finding.DEATH)
            version = self.settings.people.death_cause_version
            causes = diagnoses.read_column(sheet, "death_cause", version, self.book)
            yield diagnoses.cause_records(sheet.person, causes)
        for sheet in bucket.sheets("diagnoses"):
            yield diagnoses.diagnosis_records(sheet, bucket.sheets("admissions"))
        for sheet in bucket.sheets("measurements"):
            units = sheet.feed.options.units
            if sheet.has("name"):
                yield from measurements.long_records(sheet, sheet.text("unit"), units)
            for key in sheet.feed.columns:
                measure, wide, column = key.partition(":")
                if wide:
                    unit = "mg/dL" if column.endswith("_mg_dl") else units.get(measure)
                    yield measurements.reading_records(sheet, key, measure, unit)
