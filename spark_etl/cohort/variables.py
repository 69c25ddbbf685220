"""The study rules for variables: what was known of a person at each visit."""

from __future__ import annotations

from typing import TYPE_CHECKING

from cvd_core.settings.definitions import Definitions
from spark_etl.cohort.rules import IS_DIAGNOSIS, OLDEST, is_among, named, summarise, visits_of
from spark_etl.sources.schemas import Evidence

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

    from spark_etl.sources.reader import Reader, Records

MEASUREMENT_MONTHS = 6
_RANKS = 128
_DAY = ("visit", "precedence")


def variables_at_visits(records: Records, reader: Reader, definitions: Definitions) -> DataFrame:
    """One row a visit. Each variable is in the column `value_N`, where N is its number."""
    selection = reader.selection
    numbers = {name: selection.numbers[name] for name in selection.variables}
    histories = [numbers[name] for name in selection.histories]
    # An answer that was withheld is NaN until the end, so that it outranks a no.
    means = {f"mean_{n}": f"avg(if(variable = {n}, value, NULL))" for n in numbers.values()}
    days = summarise(_candidates(records, reader, definitions, histories), _DAY, means)
    nearest = {
        f"nearest_{n}": f"nanvl(min_by(mean_{n}, if(mean_{n} IS NULL, NULL, precedence)), NULL)"
        for n in numbers.values()
    }
    undated = {f"undated_{n}": f"bool_or(mean_{n} = 1 AND precedence IS NULL)" for n in histories}
    found = summarise(days, ["visit"], nearest | undated)

    def value(name: str) -> str:
        number = numbers[name]
        read = f"nearest_{number}"
        if name in (*reader.coded, *reader.prescribed):
            read = f"coalesce({read}, if(photo_date IS NULL, NULL, 0))"
        if number in histories:
            read = f"if(undated_{number} AND (nearest_{number} = 1) IS NOT TRUE, NULL, {read})"
        if selection.variables[name].kind == "binary":
            read = f"tinyint({read} >= 0.5)"
        return f"if(known, {read}, NULL)"

    columns = {f"value_{number}": value(name) for name, number in numbers.items()}
    columns["age"] = f"if(age BETWEEN 0 AND {OLDEST}, age, NULL)"
    visits = visits_of(records).join(found.hint("shuffle_hash"), "visit", "left")
    return visits.selectExpr("visit", "photo_date", "sex", "ethnicity", *named(columns))


def _candidates(
    records: Records, reader: Reader, definitions: Definitions, histories: list[int]
) -> DataFrame:
    """The values that may stand for a visit. The mean of those of the lowest `precedence` does.

    A history that is recorded with no date has none.
    """
    after = MEASUREMENT_MONTHS if definitions.measurement == "nearest" else 0
    window = f"add_months(photo_date, -{MEASUREMENT_MONTHS}) AND add_months(photo_date, {after})"
    is_history = is_among("variable", histories)
    # Of two readings equally far from the photograph, the earlier is the nearer.
    distance = f"""CASE
        WHEN until IS NOT NULL THEN if(photo_date BETWEEN date AND until, 0, NULL)
        WHEN {is_history} THEN if(date = photo_date OR (value = 1 AND date < photo_date), 0, NULL)
        WHEN date BETWEEN {window}
            THEN 2 * abs(datediff(date, photo_date)) + if(date > photo_date, 1, 0)
    END"""
    values = records.measurements.unionByName(_recorded(records, reader))
    rows = values.join(records.photographs.hint("broadcast"), "person").selectExpr(
        "visit",
        "variable",
        "coalesce(value, double('NaN')) AS value",
        "date",
        f"({distance}) * {_RANKS} + rank AS precedence",
    )
    return rows.where(f"precedence IS NOT NULL OR ({is_history} AND date IS NULL)")


def _recorded(records: Records, reader: Reader) -> DataFrame:
    """A measurement of 1 for each event of a variable that comes from codes."""
    coded = is_among("definition", (reader.selection.numbers[name] for name in reader.coded))
    reports_count = "self_report" in reader.settings.case_sources
    is_record = f"({IS_DIAGNOSIS} OR ({reports_count} AND evidence = {Evidence.REPORT}))"
    return records.events.where(f"{coded} AND {is_record}").selectExpr(
        "person",
        "definition AS variable",
        "1D AS value",
        "0Y AS rank",
        "date",
        "date(NULL) AS until",
    )
