"""OMOP's observation periods."""

from __future__ import annotations

from typing import TYPE_CHECKING

import pyarrow as pa

from spark_etl.sources.batches import Batch, is_open_ended
from spark_etl.sources.schemas import Boundary, Rows

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

PERIODS = Rows(
    "periods", {"first_day": pa.date32(), "last_day": pa.date32(), "is_open": pa.bool_()}
)
_IN_ORDER = "PARTITION BY person ORDER BY first_day NULLS LAST, last_day"


def parse_periods(batch: Batch) -> pa.Table:
    batch = batch.photographed()
    start, end = batch.dates("start"), batch.dates("end")
    return PERIODS(batch.person, first_day=start, last_day=end, is_open=is_open_ended(end))


def period_boundaries(periods: DataFrame, people: DataFrame) -> DataFrame:
    """The starts and ends of observation, with periods that overlap or touch taken as one.

    Someone who has no period is never observed.
    """
    from pyspark.sql.functions import expr

    covered = f"max(last_day) OVER ({_IN_ORDER} ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)"
    begins = f"if(datediff(first_day, {covered}) <= 1, 0, 1) AS begins"
    spell = f"sum(begins) OVER ({_IN_ORDER} RANGE UNBOUNDED PRECEDING) AS spell"
    spells = (
        periods.selectExpr("*", begins)
        .selectExpr("*", spell)
        .groupBy("person", "spell")
        .agg(
            expr("min(first_day) AS first_day"),
            expr("max(last_day) AS last_day"),
            expr("bool_or(is_open) AS is_open"),
        )
    )
    everyone = people.select("person").join(spells, "person", "left")
    start = "if(spell IS NULL, DATE '9999-01-01', first_day)"
    edges = f"stack(2, {Boundary.START}Y, {start}, {Boundary.END}Y, last_day) AS (boundary, date)"
    is_real = f"boundary = {Boundary.START} OR NOT is_open"
    return everyone.selectExpr("person", "is_open", edges).where(is_real).drop("is_open")
