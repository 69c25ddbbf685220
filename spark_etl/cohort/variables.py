"""The study rules for variables: what was known of a person at each visit."""

from __future__ import annotations

from typing import TYPE_CHECKING

from cvd_core.settings.definitions import Definitions
from spark_etl.cohort.rules import IS_DIAGNOSIS, OLDEST, is_among, named, summarise, with_people
from spark_etl.sources.measurements import widened
from spark_etl.sources.schemas import Evidence

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

    from spark_etl.sources.reader import Reader, Records

MEASUREMENT_MONTHS = 6
# Between 0 and 1, so that of a history's records a yes outweighs a doubt, and a doubt a no.
_IN_DOUBT = "0.5D"
_VISIT = ("person", "visit", "photo_date")


def variables_at_visits(records: Records, reader: Reader, definitions: Definitions) -> DataFrame:
    """One row a visit, with each variable in its column of `Selection.columns`."""
    selection = reader.selection
    by_day, by_visit = {}, {}
    for name, column in selection.columns.items():
        if name in selection.histories:
            by_day[column], by_visit[column] = f"max({_history(column)})", f"max({column})"
        else:
            by_day[column] = f"avg({column})"
            by_visit[column] = f"min_by({column}, if({column} IS NULL, NULL, distance))"
    days = summarise(_distances(records, reader, definitions), [*_VISIT, "distance"], by_day)
    visits = with_people(summarise(days, _VISIT, by_visit), records)
    values = {column: _value(name, reader) for name, column in selection.columns.items()}
    values["age"] = f"if(age BETWEEN 0 AND {OLDEST}, age, NULL)"
    return visits.selectExpr("visit", "photo_date", "sex", "ethnicity", *named(values))


def _history(column: str) -> str:
    """What one record tells of whether the person had had something by the photograph's day."""
    return f"""CASE
        WHEN {column} = 1 AND date IS NULL THEN {_IN_DOUBT}
        WHEN date = photo_date OR ({column} = 1 AND date < photo_date)
            THEN nanvl({column}, {_IN_DOUBT})
    END"""


def _value(name: str, reader: Reader) -> str:
    selection = reader.selection
    value = f"nanvl({selection.columns[name]}, NULL)"
    if name in (*reader.coded, *reader.prescribed):
        value = f"coalesce({value}, if(photo_date IS NULL, NULL, 0))"
    if name in selection.histories:
        value = f"nullif({value}, {_IN_DOUBT})"
    if selection.variables[name].kind == "binary":
        value = f"tinyint({value} >= 0.5)"
    return f"if(known, {value}, NULL)"


def _distances(records: Records, reader: Reader, definitions: Definitions) -> DataFrame:
    """Each visit with the measurements that may count for it, and their `distance` from it."""
    from pyspark.sql.functions import expr

    after = MEASUREMENT_MONTHS if definitions.measurement == "nearest" else 0
    window = f"add_months(photo_date, -{MEASUREMENT_MONTHS}) AND add_months(photo_date, {after})"
    # Of two readings equally far from the photograph, the earlier is the nearer.
    distance = f"""CASE
        WHEN until IS NOT NULL THEN if(photo_date BETWEEN date AND until, 0, NULL)
        WHEN date BETWEEN {window}
            THEN 2 * abs(datediff(date, photo_date)) + if(date > photo_date, 1, 0)
    END"""
    values = records.measurements
    if reader.coded:
        values = values.unionByName(_recorded(records, reader))
    histories = (reader.selection.columns[name] for name in reader.selection.histories)
    may_count = " OR ".join(f"{each} IS NOT NULL" for each in (*histories, distance))
    visits, values = records.photographs, values.withColumnRenamed("person", "measured")
    joined = visits.hint("shuffle_hash").join(
        values, expr(f"person = measured AND ({may_count})"), "left"
    )
    return joined.selectExpr("*", f"{distance} AS distance")


def _recorded(records: Records, reader: Reader) -> DataFrame:
    """A measurement of 1 for each event of a variable that comes from codes."""
    coded = is_among("definition", (reader.selection.numbers[name] for name in reader.coded))
    reports_count = "self_report" in reader.settings.case_sources
    is_record = f"({IS_DIAGNOSIS} OR ({reports_count} AND evidence = {Evidence.REPORT}))"
    events = records.events.where(f"{coded} AND {is_record}")
    ones = ("definition AS variable", "1D AS value", "date", "date(NULL) AS until")
    return widened(events.selectExpr("person", *ones), reader.selection)
