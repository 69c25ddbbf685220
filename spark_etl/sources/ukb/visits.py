"""What UK Biobank measured and asked at an assessment visit."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from enum import IntEnum
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cvd_core.clinical.variables import UkbField, UkbQuestion, Variable
from cvd_core.inputs.cells import parse_choices
from spark_etl.sources.identifiers import to_numpy
from spark_etl.sources.measurements import values_of
from spark_etl.sources.schemas import Integers, Mask, Rows
from spark_etl.sources.selection import Selection
from spark_etl.sources.ukb import codings, fields
from spark_etl.sources.ukb.fields import Column
from spark_etl.sources.ukb.participants import Participants

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


class Answer(IntEnum):
    """In order of rank: a yes to one question outweighs a refusal of another, and that a no."""

    YES = 0
    UNSAID = 1
    NO = 2
    NONE = 3


_UNSAID_NUMBERS = (-1, -3)
_BEFORE_RECRUITMENT = "2006-01-01"
VISIT_DATE = f"coalesce(visit_date, if(instance = 0, DATE '{_BEFORE_RECRUITMENT}', NULL))"
"""In SQL. Answers given at an undated baseline visit still came before every later visit."""


class Visits:
    """One row a person, instance and file, with a column for each slot and each answer."""

    def __init__(self, selection: Selection, exported: Collection[Column]) -> None:
        """`exported` are the columns of all of the export's files."""
        self.selection = selection
        self.instances = {(column.field, column.instance) for column in exported}
        self.slots = {
            name: [
                sorted({self._slot(name, each) for each in exported if each.field == field.number})
                for field in variable.ukb_fields
            ]
            for name, variable in selection.variables.items()
        }
        """For each variable, the slots of each of its fields."""
        self.numbers = [slot for each in self.slots.values() for slots in each for slot in slots]
        self.answers = {
            name: f"answer_{selection.numbers[name]}"
            for name, variable in selection.variables.items()
            if variable.ukb_questions
        }
        columns = {"instance": pa.int8(), "visit_date": pa.date32()}
        columns |= dict.fromkeys(self.numbers, pa.float64())
        self.rows = Rows("visits", columns | dict.fromkeys(self.answers.values(), pa.int8()))

    def _slot(self, name: str, column: Column) -> str:
        return f"slot_{self.selection.numbers[name]}_{column.field}_{column.slot}"

    def parse(self, people: Participants, *, is_only_file: bool) -> Iterator[pa.Table]:
        for instance in {column.instance for column in people.exported}:
            dates = people.batch.event_dates(str(Column(fields.VISIT_DATE, instance, 0)))
            values = dict(self._values(people, instance))
            rows = self.rows(people.person, instance=instance, visit_date=dates, **values)
            # Most people came only once. Another file could hold the date that this one lacks.
            yield rows.filter(~np.isnat(dates)) if instance and is_only_file else rows

    def _values(self, people: Participants, instance: int) -> Iterator[tuple[str, pa.Array]]:
        for name, variable in self.selection.variables.items():
            for field in variable.ukb_fields:
                for column in people.columns(field.number, instance):
                    yield self._slot(name, column), _numbers(people, name, variable, field, column)
            if questions := variable.ukb_questions:
                if (questions[0].field.number, instance) not in self.instances:
                    questions = variable.ukb_fallback or questions
                answers = _answers(people, name, questions, instance)
                yield self.answers[name], pa.array(answers, mask=answers == Answer.NONE)

    def merged(self, visits: DataFrame) -> DataFrame:
        """One row a person and instance, from those of several files."""
        from pyspark.sql.functions import expr

        columns = ["visit_date", *self.numbers, *self.answers.values()]
        lowest = (expr(f"min({column}) AS {column}") for column in columns)
        return visits.groupBy("person", "instance").agg(*lowest)

    def measurements(self, visits: DataFrame) -> DataFrame:
        """The visits as `Records.measurements`."""
        values = (f"{self._value(name)} AS {each}" for name, each in self.selection.columns.items())
        rows = visits.selectExpr("person", f"{VISIT_DATE} AS date", "date(NULL) AS until", *values)
        return rows.where("date IS NOT NULL")

    def _value(self, name: str) -> str:
        """In SQL: a variable's answer, or the mean of the first of its fields that is filled."""
        if name in self.answers:
            return f"""CASE {self.answers[name]}
                WHEN {Answer.YES} THEN 1D WHEN {Answer.UNSAID} THEN double('NaN')
                WHEN {Answer.NO} THEN 0D
            END"""
        means = [_mean(slots) for slots in self.slots[name] if slots]
        return f"coalesce({', '.join(means or ['double(NULL)'])})"


def _mean(columns: Sequence[str]) -> str:
    if len(columns) == 1:
        return columns[0]
    total = " + ".join(f"coalesce({column}, 0D)" for column in columns)
    count = " + ".join(f"int({column} IS NOT NULL)" for column in columns)
    return f"try_divide({total}, {count})"


def _numbers(
    people: Participants, name: str, variable: Variable, field: UkbField, column: Column
) -> pa.Array:
    batch = people.batch.about(name)
    # A built-in variable's fields are measured. A user's may be a question.
    said = np.ones(len(batch), bool) if field.title else ~_is_unsaid(batch.text(str(column)))
    values = np.full(len(batch), np.nan)
    values[said] = values_of(batch.keep(said), str(column), variable)
    return pa.array(values, from_pandas=True)


def _is_unsaid(cells: pa.Array) -> Mask:
    spellings = [*map(str, codings.UNSAID), *(f"{number}.0" for number in _UNSAID_NUMBERS)]
    return to_numpy(pc.is_in(cells, pa.array(spellings)))


def _answers(
    people: Participants, name: str, questions: Sequence[UkbQuestion], instance: int
) -> Integers:
    """Each person's foremost `Answer` to these questions, as far as this file holds them."""
    best = np.full(len(people), Answer.NONE, np.int8)
    batch = people.batch.about(name)
    for question in questions:
        field, no = question.field.number, Answer.NO if question.no_settles else Answer.NONE
        is_open = question.no is None
        if is_open and any(each[:2] == (field, instance) for each in people.exported):
            best = np.minimum(best, np.int8(no))
        choices = _spelt(question.yes, Answer.YES) | _spelt(question.no or {}, no)
        choices |= dict.fromkeys(map(str, codings.UNSAID), Answer.UNSAID)
        for items in people.items(field, instance):
            column, expected = str(items.column), f"an answer of field {field}"
            chosen = parse_choices(items.text, column, choices, pa.int8(), expected)
            np.minimum.at(best, items.rows, to_numpy(chosen.values.fill_null(Answer.NONE)))
            if not is_open:
                bad = np.zeros(len(people), bool)
                bad[items.rows[to_numpy(chosen.bad)]] = True
                batch.tally(column, expected, chosen.count.filled, bad)
    return best


def _spelt(labels: Mapping[int, str], answer: Answer) -> dict[str, int]:
    return {str(spelling): answer for pair in labels.items() for spelling in pair}


def with_visit_dates(rows: DataFrame, visits: DataFrame) -> DataFrame:
    """Rows that have an `instance`, with its `visit_date`."""
    dates = visits.select("person", "instance", "visit_date").hint("broadcast")
    return rows.join(dates, ["person", "instance"], "left")
