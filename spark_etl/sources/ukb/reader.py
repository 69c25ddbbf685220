"""A UK Biobank export: which tables and fields it has, and how they are brought together."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, ClassVar

import pyarrow as pa

from cvd_core.clinical.definitions import VASCULAR_ANSWERS, Definition
from cvd_core.errors import InputError
from cvd_core.inputs.cells import CellCount
from cvd_core.outputs.cohort_facts import SourceName
from cvd_core.settings.cohorts import CensorDates, CohortSettings
from spark_etl.sources import events
from spark_etl.sources.batches import Batch
from spark_etl.sources.codes import ICD, CodeBook
from spark_etl.sources.files import table_files
from spark_etl.sources.input_tables import InputTable
from spark_etl.sources.measurements import widened
from spark_etl.sources.quality import Check, Quality, Tally
from spark_etl.sources.reader import Reader, Records
from spark_etl.sources.schemas import BOUNDARIES, Boundary, Evidence
from spark_etl.sources.selection import Selection
from spark_etl.sources.ukb import fields, histories, people
from spark_etl.sources.ukb.export_list import Wanted, first_occurrence_fields
from spark_etl.sources.ukb.fields import Column
from spark_etl.sources.ukb.files import find_photographs, recognise
from spark_etl.sources.ukb.first_occurrences import FIRST_OCCURRENCES
from spark_etl.sources.ukb.participants import Participants
from spark_etl.sources.ukb.visits import Visits, with_visit_dates

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


class BiobankReader(Reader):
    usual_date_order = "day_first"
    how_to_add: ClassVar = {
        "procedures": "fields 41272 and 41282 (for main procedures alone, 41200 and 41260), or "
        "the hesin_oper table",
        "deaths": "field 40000, or the death table",
        "causes_of_death": "field 40001, or the death_cause table",
    }
    how_to_end = "set censor_date"

    def __init__(
        self, settings: CohortSettings, selection: Selection, skip: Collection[str]
    ) -> None:
        super().__init__(settings, selection)
        # Hospital codes for diabetes and hypertension are mostly given during admissions for the
        # outcome, so as variables they would leak it. Those come from the questionnaire.
        self.coded = selection.inputs
        self.book = CodeBook(selection, ignored=set(selection.histories) - set(selection.asked))
        self.wanted = Wanted(settings, selection)
        locations = [each for each in table_files(settings.path, skip) if each not in skip]
        if not locations:
            raise InputError(f"path: there is no table at {settings.path}")
        self.tables += filter(None, (recognise(location, self.wanted) for location in locations))
        if unused := len(locations) - len(self.tables):
            # They are not named, since the names of bulk files hold identifiers.
            self.notes.append(f"{unused} file(s) in path have no column that this study reads.")
        self.histories = histories.Histories(self.book, self.wanted, self.tables)
        self.columns, self.fields = self.histories.columns, self.histories.fields
        self.visits = Visits(selection, self.columns)
        self.yields += [people.DETAILS, self.visits.rows, histories.REPORTS]
        self.yields += [histories.SLOT_EVENTS, histories.SLOT_DATES, histories.CODED_SLOTS]
        self.main_codes = 41202 if selection.primary_only else 41270
        self.main_procedures = 41200 if selection.primary_only else 41272
        self.codes_where = f"{settings.path}, field 41270 or column 'diag_icd10'"
        self.sources = self._sources()
        if problems := list(self._problems()):
            raise InputError(f"{settings.path}: {'; '.join(problems)}")
        self.require_sources()

    def _sources(self) -> dict[SourceName, bool]:
        summarised = any(
            each.vocabulary == "opcs4" and each.is_main == self.selection.primary_only
            for each in self.histories.summaries
        )
        readings = self.selection.readings.values()
        measured = (field for each in readings for field in fields.fields_of(each))
        return {
            "diagnoses": True,
            "procedures": self.has("procedures") or summarised,
            "deaths": self.has("deaths") or fields.DEATH_DATE in self.fields,
            "causes_of_death": self.has("causes_of_death")
            or fields.UNDERLYING_CAUSE in self.fields,
            "self_report": not self.fields.isdisjoint((fields.VASCULAR, fields.ILLNESS)),
            "first_occurrences": not self.fields.isdisjoint(FIRST_OCCURRENCES),
            "loss_to_follow_up": fields.LOST in self.fields,
            "measurements": any(field.number in self.fields for field in measured),
        }

    def _problems(self) -> Iterator[str]:
        def lack(field: int, why: str = "") -> str:
            return f"no column holds field {field} ({fields.TITLES[field]}){why}"

        for field in (fields.SEX, fields.BIRTH_YEAR, fields.VISIT_DATE):
            if field not in self.fields:
                yield lack(field)
        by_country = isinstance(self.settings.censor_date, CensorDates)
        if by_country and Column(fields.CENTRE, 0, 0) not in self.columns:
            yield lack(fields.CENTRE, " at instance 0, which censoring by country needs")
        for codes, dates, vocabulary, _ in self.wanted.summaries:
            in_records = self.has("diagnoses" if vocabulary in ICD else "procedures")
            if codes in self.fields and dates not in self.fields and not in_records:
                yield lack(dates, f", which dates field {codes}")
        if self.main_codes not in self.fields and not self.has("diagnoses", "icd10"):
            yield lack(self.main_codes, ", and there is no hesin_diag table with diag_icd10")
        for role, name in (("diagnoses", "hesin_diag"), ("procedures", "hesin_oper")):
            if self.has(role) and not self.has("admissions"):
                yield f"{name} needs dates: add the hesin table, with epistart and admidate"
        if self.sources["causes_of_death"] and not self.sources["deaths"]:
            yield lack(
                fields.DEATH_DATE, ", and there is no death table, to date the causes of death"
            )
        for name, variable in self.selection.variables.items():
            declared = {each.number for each in variable.ukb_fields if not each.title}
            for number in declared - self.fields:
                yield f"no column is named by the number of field {number}, for {name}"
        yield from self._case_source_problems()

    def _case_source_problems(self) -> Iterator[str]:
        for name, definition in self.selection.asked.items():
            offered = {
                "first_occurrence": first_occurrence_fields(definition),
                "self_report": self._report_fields(definition),
            }
            for source in self.settings.case_sources:
                if offered[source] and self.fields.isdisjoint(offered[source]):
                    example = f"a field for {name}, such as {offered[source][0]}"
                    yield f"case_sources has {source}, but no column holds {example}"

    @staticmethod
    def _report_fields(definition: Definition) -> list[int]:
        codes = set(definition.codes.self_report)
        asked = not codes.isdisjoint(VASCULAR_ANSWERS.values())
        return [fields.VASCULAR] * asked + [fields.ILLNESS] * bool(codes)

    def has_reports_of(self, definition: Definition) -> bool:
        return not self.fields.isdisjoint(self._report_fields(definition))

    def sources_of(self, definition: Definition) -> list[SourceName]:
        opted = self.settings.case_sources
        further: dict[SourceName, bool] = {
            "self_report": "self_report" in opted and self.has_reports_of(definition),
            "first_occurrences": not self.fields.isdisjoint(first_occurrence_fields(definition)),
        }
        return super().sources_of(definition) + [name for name, used in further.items() if used]

    def photographs(self, files: list[str], quality: Quality) -> pa.Table:
        return find_photographs(self.settings.image_folder, files, quality)

    def parse(self, batch: Batch) -> Iterator[pa.Table]:
        role = batch.table.role
        if role == "participants":
            yield from self._parse_participants(Participants(batch.photographed()))
        elif role == "admissions":
            yield events.admissions(batch)
        elif role == "deaths":
            batch = batch.photographed()
            yield BOUNDARIES(batch.person, boundary=Boundary.DEATH, date=batch.event_dates("date"))
        else:
            columns = filter(batch.has, ("icd10", "icd9", "opcs4"))
            meanings = [events.read_codes(batch, each, each, self.book) for each in columns]
            if role == "diagnoses":
                meanings[0] = meanings[0] + events.lost_codes(batch, "icd10", self.book, *ICD[::-1])
            is_cause = role == "causes_of_death"
            yield from events.coded_events(batch, self.book, *meanings, is_cause=is_cause)

    def _parse_participants(self, batch: Participants) -> Iterator[pa.Table]:
        yield people.details(
            batch,
            has_diagnoses=self.has("diagnoses") or batch.has(self.main_codes),
            has_procedures=self.has("procedures") or batch.has(self.main_procedures),
        )
        yield from people.ends(batch)
        yield from self.visits.parse(batch, is_only_file=len(self._participant_files) == 1)
        yield from self.histories.parse(batch)

    @property
    def _participant_files(self) -> list[InputTable]:
        return [table for table in self.tables if table.role == "participants"]

    @property
    def _sharing_columns(self) -> list[str]:
        """The files that have a column which another has too."""
        holders = Counter(column for table in self._participant_files for column in table.options)
        files = self._participant_files
        return [each.stored.location for each in files if any(holders[c] > 1 for c in each.options)]

    def compare_tables(self, frames: Mapping[str, DataFrame], quality: Quality) -> None:
        for summary in self.histories.divided:
            dated = frames["slot_dates"].where(f"field = {summary.dates}").count()
            lost = histories.dates_without_codes(frames, summary).count()
            where = f"{self.settings.path}, field {summary.dates}"
            quality.enter(
                Check(where, histories.paired_with(summary)), Tally(CellCount(dated, lost))
            )
        if (files := self._sharing_columns) and self._files_disagree(frames):
            message = f"duplicate people. Another file, such as {files[0]}, has different values"
            quality.errors.append(InputError(f"{files[-1]}: {message} for them"))

    def _files_disagree(self, frames: Mapping[str, DataFrame]) -> bool:
        details = ["sex", "birth_year", "birth_month", "country"]
        visits = ["visit_date", *self.visits.numbers]
        conflicts = (
            _conflicts(frames["details"], ["person"], details)
            .union(_conflicts(frames["visits"], ["person", "instance"], visits))
            .union(_conflicts(frames["slot_dates"], ["person", "slot"], ["slot_date"]))
        )
        return not conflicts.isEmpty()

    def join(self, frames: Mapping[str, DataFrame]) -> Records:
        files = len(self._participant_files)
        visits = self.visits.merged(frames["visits"]) if files > 1 else frames["visits"]
        photographs = frames["photographs"].withColumnRenamed("visit_key", "instance")
        photographs = with_visit_dates(photographs, visits)
        records = Records(
            photographs.selectExpr("person", "visit", "visit_date AS photo_date"),
            people.join_people(frames["details"], self.settings, files),
            frames["boundaries"],
            self.histories.join({**frames, "visits": visits}),
            self.visits.measurements(visits),
        )
        if self.selection.has_procedures and files > 1:
            return self._doubting_procedures(records, people.without_procedures(frames["details"]))
        return records

    def _doubting_procedures(self, records: Records, absent: DataFrame) -> Records:
        """The records, in which `absent` people may have had any procedure, on any day."""
        numbers = self.selection.numbers
        counting = [name for name, each in self.selection.asked.items() if each.codes.opcs4]

        def each_of(names: Collection[str]) -> str:
            listed = ", ".join(str(numbers[name]) for name in counting if name in names)
            return f"explode(cast(array({listed}) AS array<smallint>))"

        unreadable = absent.selectExpr(
            "person",
            f"{each_of(self.selection.outcomes)} AS definition",
            f"{Evidence.UNREADABLE}Y AS evidence",
            "false AS is_cause",
            "true AS is_primary",
        )
        # An input that may be 1, with no date, is missing unless a dated record settles it.
        undated = absent.selectExpr(
            "person",
            f"{each_of(self.selection.inputs)} AS variable",
            "1D AS value",
            "date(NULL) AS date",
            "date(NULL) AS until",
        )
        return replace(
            records,
            events=records.events.unionByName(unreadable, allowMissingColumns=True),
            measurements=records.measurements.unionByName(widened(undated, self.selection)),
        )


def _conflicts(rows: DataFrame, keys: list[str], values: list[str]) -> DataFrame:
    """The people who have rows with the same `keys` and different `values`."""
    from pyspark.sql.functions import expr

    differ = " OR ".join(f"min({value}) != max({value})" for value in values)
    return rows.groupBy(*keys).agg(expr(f"{differ} AS differ")).where("differ").select("person")
