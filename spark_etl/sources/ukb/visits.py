"""What UK Biobank measured and asked at an assessment visit."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from enum import IntEnum
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cvd_core.clinical.variables import UkbQuestion, Variable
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

VISITS = Rows("visits", {"instance": pa.int8(), "visit_date": pa.date32()})
READINGS = Rows(
    "readings",
    {
        "instance": pa.int8(),
        "variable": pa.int16(),
        "rank": pa.int8(),
        "slot": pa.int16(),
        "value": pa.float64(),
    },
)
"""Measurements that their visit has yet to date."""


class Answer(IntEnum):
    """In order of rank: a yes to one question outweighs a refusal of another, and that a no."""

    YES = 0
    UNSAID = 1
    NO = 2
    NONE = 3


_VALUES = np.array([1, np.nan, 0])
_UNSAID_NUMBERS = (-1, -3)
_BEFORE_RECRUITMENT = "2006-01-01"


def visits(people: Participants) -> Iterator[pa.Table]:
    for column in people.columns(fields.VISIT_DATE):
        dates = people.batch.event_dates(str(column))
        came = ~np.isnat(dates)
        yield VISITS(people.person[came], instance=column.instance, visit_date=dates[came])


def readings(
    people: Participants, selection: Selection, exported: Collection[Column]
) -> Iterator[pa.Table]:
    """READINGS of every variable. `exported` are the columns of all of the export's files."""
    instances = {(column.field, column.instance) for column in exported}
    for name, variable in selection.variables.items():
        number = selection.numbers[name]
        yield from _numbers(people, name, variable, number)
        for instance in {column.instance for column in people.exported}:
            questions = variable.ukb_questions
            if questions and (questions[0].field.number, instance) not in instances:
                questions = variable.ukb_fallback or questions
            answers = _answers(people, name, questions, instance)
            given = answers != Answer.NONE
            values = {"rank": answers[given], "value": _VALUES[answers[given]], "slot": 0}
            yield READINGS(people.person[given], instance=instance, variable=number, **values)


def _numbers(
    people: Participants, name: str, variable: Variable, number: int
) -> Iterator[pa.Table]:
    for rank, field in enumerate(variable.ukb_fields):
        for column in people.columns(field.number):
            batch = people.batch.about(name)
            # A built-in variable's fields are measured. A user's may be a question.
            if not field.title:
                batch = batch.keep(~_is_unsaid(batch.text(str(column))))
            values = values_of(batch, str(column), variable)
            given = ~np.isnan(values)
            place = {"instance": column.instance, "slot": column.slot, "rank": rank}
            yield READINGS(batch.person[given], variable=number, value=values[given], **place)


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
    """Rows that have an `instance`, with its `visit_date`.

    Answers given at an undated baseline visit still came before every later visit.
    """
    from pyspark.sql.functions import expr

    date = f"coalesce(visit_date, if(instance = 0, DATE '{_BEFORE_RECRUITMENT}', NULL))"
    joined = rows.join(visits.hint("broadcast"), ["person", "instance"], "left")
    return joined.withColumn("visit_date", expr(date))
