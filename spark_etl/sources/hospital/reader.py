"""A hospital's own extract, read through the study file's column mapping."""

from collections.abc import Iterator
from functools import partial
from typing import ClassVar

import pyarrow as pa

from cvd_core.clinical.variables import Variable
from cvd_core.errors import InputError
from cvd_core.inputs.cells import as_category, parse_sex
from cvd_core.inputs.delimited import header_key
from cvd_core.settings.cohorts import CohortSettings
from cvd_core.settings.columns import MeasurementsMapping
from spark_etl.sources import events, measurements
from spark_etl.sources.batches import Batch
from spark_etl.sources.files import Export, require_any
from spark_etl.sources.input_tables import InputTable
from spark_etl.sources.photographs import photograph_table, read_photographs
from spark_etl.sources.quality import Quality, Seen
from spark_etl.sources.reader import Reader
from spark_etl.sources.schemas import BOUNDARIES, PEOPLE, Boundary
from spark_etl.sources.selection import Selection

_BIRTH = (["birth_date"], ["birth_year"], ["anchor_age", "anchor_year"])
_PEOPLE_DATES = ("birth_date", "death_date", "start_date", "end_date")
_PEOPLE = (
    *("person_id", "sex", "ethnicity", "death_cause", *_PEOPLE_DATES),
    *("birth_year", "birth_month", "birth_day", "anchor_age", "anchor_year"),
)
_CODED = ("person_id", "code", "icd_version", "date", "admission_id", "position")


def _dates(columns: dict[str, str], *names: str) -> tuple[str, ...]:
    return tuple(name for name in names if name in columns)


def _usual_names(name: str, variable: Variable) -> list[str]:
    in_units = [unit.column for unit in variable.units]
    spellings = (name, variable.short_name, variable.title, *variable.other_names, *in_units)
    return list({header_key(each): each for each in spellings if each}.values())


def _implied_unit(spelling: str, variable: Variable) -> str | None:
    """The unit with which a name such as `cholesterol_mg_dl` ends, if not the variable's own."""
    key = header_key(spelling)
    others = variable.units[1:]
    return next(
        (u.name for u in others if key == u.column or key.endswith(f"_{header_key(u.name)}")), None
    )


class HospitalReader(Reader):
    how_to_add: ClassVar = {
        "procedures": "a table named procedures",
        "deaths": "the column people.death_date",
        "causes_of_death": "the columns people.death_date and people.death_cause",
    }
    how_to_end = "set censor_date or people.end_date"

    def __init__(self, settings: CohortSettings, selection: Selection) -> None:
        super().__init__(settings, selection)
        export = Export(settings)
        self.listed = photograph_table(export, settings)
        self.tables += self._people(export)
        has_admissions = bool(export.open("admissions", _CODED, settings.admissions.file))
        self.tables += self._coded(export, "diagnoses", has_admissions)
        self.codes_where = self.tables[-1].where("code")
        if selection.has_procedures:
            self.tables += self._coded(export, "procedures", has_admissions)
        if any("admission_id" in table.columns for table in self.tables):
            self.tables += self._admissions(export)
        for mapping in settings.measurements:
            self.tables += self._measurements(export, mapping)
        has_deaths = self.has("people", "death_date")
        self.sources = {
            "diagnoses": True,
            "procedures": self.has("procedures"),
            "deaths": has_deaths,
            "causes_of_death": has_deaths and self.has("people", "death_cause"),
            "measurements": self.has("measurements"),
        }
        self.require_sources()

    @property
    def has_known_end(self) -> bool:
        return super().has_known_end or self.has("people", "end_date")

    def _people(self, export: Export) -> Iterator[InputTable]:
        mapping = self.settings.people
        for table, columns in export.open_mapped("people", _PEOPLE, mapping, required=True):
            for choices in ([["person_id"]], [["sex"]], _BIRTH):
                require_any(table, columns, "people", *choices)
            dates = _dates(columns, *_PEOPLE_DATES)
            yield InputTable("people", table, columns, dates, one_row_a_person=True)

    def _coded(self, export: Export, role: str, has_admissions: bool) -> Iterator[InputTable]:
        mapping, primary_only = getattr(self.settings, role), self.selection.primary_only
        is_icd = role == "diagnoses"
        for table, columns in export.open_mapped(role, _CODED, mapping, required=is_icd):
            needs = [[["person_id"]], [["code"]], [["date"], ["admission_id"]]]
            for choices in needs + [[["position"]]] * primary_only:
                require_any(table, columns, role, *choices)
            if is_icd and "icd_version" not in columns and not mapping.version:
                raise InputError(
                    f"{table.location}: there is no column 'icd_version'. Name it as "
                    "diagnoses.icd_version, or set diagnoses.version to 9 or 10 for all rows"
                )
            if "date" not in columns and not has_admissions:
                raise InputError(
                    f"{table.location}: there is no column 'date', and no table of admissions to "
                    f"date the {role}. Set {role}.date or admissions.file"
                )
            is_used = {"admission_id": has_admissions, "position": primary_only}
            columns = {key: name for key, name in columns.items() if is_used.get(key, True)}
            yield InputTable(role, table, columns, _dates(columns, "date"))

    def _admissions(self, export: Export) -> Iterator[InputTable]:
        keys = ("person_id", "admission_id", "date")
        for table, columns in export.open_mapped("admissions", keys, self.settings.admissions):
            for key in keys:
                require_any(table, columns, "admissions", [key])
            yield InputTable("admissions", table, columns, ("date",))

    def _measurements(self, export: Export, mapping: MeasurementsMapping) -> Iterator[InputTable]:
        keys = ["person_id", "date"] + ([] if mapping.columns else ["name", "value", "unit"])
        named = [column for columns in mapping.columns.values() for column in columns]
        names = self._names(mapping)
        for table, columns in export.open_mapped("measurements", keys, mapping, named):
            table.require(named)
            wide = {
                f"{name}:{column}": column
                for name, spellings in names.items()
                for column in spellings
                if "name" not in columns and table.has(column)
            }
            for key in keys[: 2 if wide else 4]:
                require_any(table, columns, "measurements", [key])
            options = (names, bool(mapping.names))
            yield InputTable("measurements", table, columns | wide, ("date",), options=options)

    def _names(self, mapping: MeasurementsMapping) -> measurements.Names:
        variables, by_variable = self.selection.readings, self.selection.by_variable
        usual = {name: _usual_names(name, variable) for name, variable in variables.items()}
        spellings = by_variable(mapping.columns, "measurements.columns") or (
            usual | by_variable(mapping.names, "measurements.names")
        )
        units = by_variable(mapping.units, "measurements.units")
        return {
            name: {each: _implied_unit(each, variables[name]) or units.get(name) for each in listed}
            for name, listed in spellings.items()
        }

    def photographs(self, files: list[str], quality: Quality) -> pa.Table:
        return read_photographs(self.listed, self.settings, quality)

    def parse(self, batch: Batch) -> Iterator[pa.Table]:
        match batch.table.role:
            case "people":
                yield from self._parse_people(batch.photographed())
            case "admissions":
                yield events.admissions(batch)
            case "measurements":
                yield from self._parse_measurements(batch)
            case _:
                yield from self._parse_codes(batch)

    def _parse_people(self, batch: Batch) -> Iterator[pa.Table]:
        mapping = self.settings.people
        yield PEOPLE(
            batch.person,
            birth_date=batch.birth_dates(),
            sex=batch.parse("sex", partial(parse_sex, codes=mapping.sex_codes)),
            ethnicity=as_category(batch.text("ethnicity"), "ethnicity"),
            censor_date=self.censor_date,
        )
        starts = batch.keep(batch.filled("start_date"))
        yield BOUNDARIES(
            starts.person, boundary=Boundary.START, date=starts.event_dates("start_date")
        )
        yield batch.ends("end_date", Boundary.END)
        yield batch.ends("death_date", Boundary.DEATH)
        causes = events.read_codes(
            batch, "death_cause", f"icd{mapping.death_cause_version}", self.book
        )
        yield events.events_of(self.book, batch.person, causes, is_cause=True)

    def _parse_codes(self, batch: Batch) -> list[pa.Table]:
        version, is_icd = self.settings.diagnoses.version, batch.table.role == "diagnoses"
        vocabulary = f"icd{version or 10}" if is_icd else "opcs4"
        if is_icd and batch.has("icd_version"):
            meanings = events.read_with_version_column(batch, self.book, version)
        else:
            meanings = events.read_codes(batch, "code", vocabulary, self.book)
        lost = events.lost_codes(batch, vocabulary, self.book, "code")
        return events.coded_events(batch, self.book, meanings + lost)

    def _parse_measurements(self, batch: Batch) -> Iterator[pa.Table]:
        names, are_the_users = batch.table.options
        if batch.has("name"):
            batch = measurements.named_rows(batch, names)
            if not are_the_users:
                batch.see(Seen.NAMED_READING, "name", len(batch))
            batch = batch.photographed()
            yield from measurements.named_readings(batch, names, batch.text("unit"), self.selection)
            return
        batch = batch.photographed()
        for key in batch.table.columns:
            name, is_variable, column = key.partition(":")
            if is_variable:
                unit = names[name][column]
                yield measurements.column_readings(batch, key, name, unit, self.selection)
