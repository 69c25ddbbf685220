"""The participant table's diagnoses, procedures, causes of death and self-reports.

A code is dated by the same slot of another field. Slots are numbered afresh in each release, so a
file's own dates are used if it has any. Otherwise Spark brings them from another file.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cvd_core.clinical.definitions import SELF_REPORT_LABELS, VASCULAR_ANSWERS
from cvd_core.errors import InputError
from cvd_core.inputs.cells import parse_numbers
from spark_etl.sources.batches import Batch
from spark_etl.sources.codes import CodeBook, CodeList
from spark_etl.sources.events import events_of, read_codes
from spark_etl.sources.identifiers import to_numpy
from spark_etl.sources.input_tables import InputTable
from spark_etl.sources.quality import Seen
from spark_etl.sources.schemas import EVENTS, NO_DATE, Days, Evidence, Integers, Mask, Rows
from spark_etl.sources.ukb import codings, fields
from spark_etl.sources.ukb.export_list import Wanted
from spark_etl.sources.ukb.fields import Column, Summary
from spark_etl.sources.ukb.first_occurrences import FIRST_OCCURRENCES
from spark_etl.sources.ukb.participants import Items, Participants
from spark_etl.sources.ukb.visits import VISIT_DATE, with_visit_dates

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

REPORTS = Rows("reports", EVENTS.columns | {"instance": pa.int8(), "slot": pa.string()})
"""Events that were told at a visit, and so are no later than it."""
SLOT_EVENTS = Rows("slot_events", EVENTS.columns | {"slot": pa.string()})
SLOT_DATES = Rows(
    "slot_dates", {"slot": pa.string(), "field": pa.int32(), "slot_date": pa.date32()}
)
CODED_SLOTS = Rows("coded_slots", {"slot": pa.string()})
"""These three serve only where codes and their dates lie in different files."""

# Nobody who could join was born before 1934, and the codes for "unknown" are negative.
_EARLIEST_YEAR = 1930
_ILLNESSES = {label: code for code, label in SELF_REPORT_LABELS.items()}
_VASCULAR = {
    str(spelling).casefold(): VASCULAR_ANSWERS[answer]
    for answer, label in codings.VASCULAR.items()
    for spelling in (answer, label)
}


def _year_as_date(batch: Batch, name: str) -> Days:
    years = to_numpy(parse_numbers(batch.rows[name], batch.table.where(name)).values)
    usable = (years >= _EARLIEST_YEAR) & (years < 2200)
    days = np.round((np.where(usable, years, 1970) - 1970) * 365.25).astype("datetime64[D]")
    return np.where(usable, days, NO_DATE)


def _slot_names(items: Items, field: int) -> pa.Array:
    """For each item, the column of `field` that has its date."""
    prefix = f"{field}-{items.column.instance}."
    return pc.binary_join_element_wise(prefix, pa.array(items.slots).cast(pa.string()), "")


class Histories:
    def __init__(self, book: CodeBook, wanted: Wanted, tables: list[InputTable]) -> None:
        self.book, self.selection, self.settings = book, book.selection, wanted.settings
        in_files = [{column.field for column in table.options or ()} for table in tables]
        self.columns: set[Column] = {each for table in tables for each in table.options or ()}
        self.fields = {column.field for column in self.columns}
        self.summaries = [each for each in wanted.summaries if self.fields >= {*each[:2]}]
        pairs = [*(each[:2] for each in self.summaries), (fields.ILLNESS, fields.ILLNESS_YEAR)]
        self.apart = {
            dates
            for codes, dates in pairs
            if dates in self.fields and any((codes in held) != (dates in held) for held in in_files)
        }
        """The fields of dates that some file has without their codes, or the reverse."""
        self.in_record_tables = {name for table in tables for name in table.columns}

    def parse(self, people: Participants) -> Iterator[pa.Table]:
        for summary in self.summaries:
            yield from self._summary(people, summary)
        for field in (fields.UNDERLYING_CAUSE, fields.OTHER_CAUSES):
            for items in people.items(field):
                meanings = self._codes(people, items, "icd10")
                yield events_of(self.book, people.person[items.rows], meanings, is_cause=True)
        yield from self._first_occurrences(people)
        yield from self._reports(people)
        for field in self.apart:
            parse = _year_as_date if field == fields.ILLNESS_YEAR else Batch.event_dates
            for name in map(str, people.columns(field)):
                batch = people.batch.keep(people.batch.filled(name))
                yield SLOT_DATES(batch.person, slot=name, field=field, slot_date=parse(batch, name))

    def _codes(self, people: Participants, items: Items, vocabulary: str) -> Integers:
        name = str(items.column)
        return read_codes(people.batch, name, vocabulary, self.book, items.text, items.rows)

    def _summary(self, people: Participants, summary: Summary) -> Iterator[pa.Table]:
        slots = 1 + max(column.slot for column in self.columns if column.field == summary.dates)
        is_coded = np.zeros((slots + 1, len(people)), bool)
        for items in people.items(summary.codes):
            meanings = self._codes(people, items, summary.vocabulary)
            is_coded[np.minimum(items.slots, slots), items.rows] = True
            if summary.dates in self.apart:
                yield CODED_SLOTS(people.person[items.rows], slot=_slot_names(items, summary.dates))
            items, meanings = items.keep(meanings != 0), meanings[meanings != 0]
            dated: dict[str, Any] = {"kind": SLOT_EVENTS, "slot": _slot_names(items, summary.dates)}
            if people.has(summary.dates):
                dated = {"date": people.paired(items, summary.dates, Batch.event_dates)}
            person = people.person[items.rows]
            yield events_of(self.book, person, meanings, is_primary=summary.is_main, **dated)
        if people.has(summary.codes) and summary.vocabulary not in self.in_record_tables:
            where = f"{self.settings.path}, fields {summary.codes} and {summary.dates}"
            people.batch.quality.seen[Seen.IN_LAST_SLOT, where] += int(is_coded[-2].sum())
            people.batch.quality.seen[Seen.PAST_LAST_SLOT, where] += int(is_coded[-1].sum())
        if summary.dates not in self.apart:
            yield from self._cut_off(people, summary, is_coded)

    def _cut_off(
        self, people: Participants, summary: Summary, is_coded: Mask
    ) -> Iterator[pa.Table]:
        """A date with no code beside it tells of a record that the export has cut off."""
        unreadable = self.book.meaning(self.book.unreadable(summary.vocabulary))
        for column in people.columns(summary.dates):
            dated = people.batch.filled(str(column))
            lost = dated & ~is_coded[column.slot]
            people.batch.tally(str(column), paired_with(summary), dated.sum(), lost)
            if lost.any():
                batch = people.batch.keep(lost)
                meanings, dates = np.full(len(batch), unreadable), batch.event_dates(str(column))
                yield events_of(
                    self.book, batch.person, meanings, is_primary=summary.is_main, date=dates
                )

    def _first_occurrences(self, people: Participants) -> Iterator[pa.Table]:
        for field in self.fields & FIRST_OCCURRENCES.keys():
            code = FIRST_OCCURRENCES[field]
            lists = self._asked_lists(lambda codes, code=code: codes.matches("icd10", code))
            meaning = self.book.meaning(self.book.matches(lists))
            for name in map(str, people.columns(field)):
                batch = people.batch.keep(people.batch.filled(name))
                meanings = np.full(len(batch), meaning)
                yield events_of(self.book, batch.person, meanings, date=batch.event_dates(name))

    def _asked_lists(self, holds: Callable[..., bool]) -> set[CodeList]:
        """The lists of the outcomes and inputs that hold something."""
        lists = self.book.code_sets.items()
        return {each for each, codes in lists if each.name in self.selection.asked and holds(codes)}

    def _reported(self, cell: str, field: int) -> set[CodeList]:
        spelling = re.sub(r"(?<=\d)\.0*$", "", cell).casefold()
        if field == fields.VASCULAR:
            code = _VASCULAR.get(spelling)
        elif spelling.lstrip("-").isdecimal():
            code = int(spelling)
        else:
            self._require_labels()
            code = _ILLNESSES.get(spelling)
        return self._asked_lists(lambda codes: code in codes.self_report)

    def _require_labels(self) -> None:
        for name, definition in self.selection.asked.items():
            for code in set(definition.codes.self_report) - SELF_REPORT_LABELS.keys():
                raise InputError(
                    f"{self.settings.path}: field {fields.ILLNESS} holds labels, and cvd does not "
                    f"know that of {name}'s self_report code {code}. Export the field's raw codes"
                )

    def _reports(self, people: Participants) -> Iterator[pa.Table]:
        for field in (fields.VASCULAR, fields.ILLNESS):
            for items in people.items(field):
                find = partial(self._reported, field=field)
                meanings = self.book.of_listed(items.text, str(field), find)
                items, meanings = items.keep(meanings != 0), meanings[meanings != 0]
                told = partial(
                    events_of, self.book, people.person[items.rows], meanings, kind=REPORTS
                )
                reports = told(instance=items.column.instance)
                reports = reports.filter(pc.equal(reports["evidence"], Evidence.NEW))
                as_report = pa.repeat(pa.scalar(Evidence.REPORT, pa.int8()), len(reports))
                yield reports.set_column(
                    reports.column_names.index("evidence"), "evidence", as_report
                )
                if field == fields.ILLNESS and fields.ILLNESS_YEAR in self.fields:
                    dated: dict[str, Any] = {"slot": _slot_names(items, fields.ILLNESS_YEAR)}
                    if people.has(fields.ILLNESS_YEAR):
                        dated = {"date": people.paired(items, fields.ILLNESS_YEAR, _year_as_date)}
                    yield told(instance=items.column.instance, **dated)

    def join(self, frames: Mapping[str, DataFrame]) -> DataFrame:
        """All events, dated."""
        from pyspark.sql.functions import expr

        events, reports = frames["events"], frames["reports"]
        if self.apart:
            reports = _with_slot_dates(reports, frames["slot_dates"])
            found = _with_slot_dates(frames["slot_events"], frames["slot_dates"])
            for each in (found, *(self._lost_events(frames, each) for each in self.divided)):
                events = events.unionByName(each.select(events.columns))
        # A year stands for its middle, which can fall after the interview itself.
        is_dated = f"evidence = {Evidence.REPORT} OR date IS NOT NULL"
        date = f"if({is_dated}, least(date, {VISIT_DATE}), NULL)"
        reports = with_visit_dates(reports, frames["visits"]).withColumn("date", expr(date))
        return events.unionByName(reports.where("date IS NOT NULL").select(events.columns))

    @property
    def divided(self) -> list[Summary]:
        """The summaries whose codes and dates lie in different files."""
        return [each for each in self.summaries if each.dates in self.apart]

    def _lost_events(self, frames: Mapping[str, DataFrame], summary: Summary) -> DataFrame:
        matches = self.book.unreadable(summary.vocabulary)
        outcomes = ", ".join({f"{each.definition}" for each in matches if not each.death_only})
        return dates_without_codes(frames, summary).selectExpr(
            "person",
            f"explode(cast(array({outcomes}) AS array<smallint>)) AS definition",
            f"{Evidence.UNREADABLE}Y AS evidence",
            "false AS is_cause",
            f"{summary.is_main or not self.selection.primary_only} AS is_primary",
            "slot_date AS date",
            "string(NULL) AS admission",
        )


def paired_with(summary: Summary) -> str:
    return f"paired with a code of field {summary.codes}"


def dates_without_codes(frames: Mapping[str, DataFrame], summary: Summary) -> DataFrame:
    dates = frames["slot_dates"].where(f"field = {summary.dates}")
    return dates.join(frames["coded_slots"], ["person", "slot"], "left_anti")


def _with_slot_dates(rows: DataFrame, slot_dates: DataFrame) -> DataFrame:
    from pyspark.sql.functions import expr

    joined = rows.join(slot_dates, ["person", "slot"], "left")
    return joined.withColumn("date", expr("coalesce(date, slot_date)"))
