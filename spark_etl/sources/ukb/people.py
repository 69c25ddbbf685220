"""Who a participant is, from however many files hold a part of that."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cvd_core.settings.cohorts import CensorDates, CohortSettings
from spark_etl.sources.schemas import Boundary, Rows
from spark_etl.sources.ukb import codings, fields
from spark_etl.sources.ukb.fields import Column
from spark_etl.sources.ukb.participants import Participants

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

DETAILS = Rows(
    "details",
    {
        "sex": pa.string(),
        "birth_year": pa.int16(),
        "birth_month": pa.int8(),
        "country": pa.string(),
        "ethnicity": pa.string(),
        "ethnicity_instance": pa.int8(),
        "has_birth": pa.bool_(),
        "has_diagnoses": pa.bool_(),
        "has_procedures": pa.bool_(),
    },
)
"""One row a person and file. The last three say whether that file has these fields."""


def details(people: Participants, has_diagnoses: bool, has_procedures: bool) -> pa.Table:
    def baseline(field: int, choices: dict[str, Any], target: pa.DataType, what: str) -> pa.Array:
        return people.coded(Column(field, 0, 0), choices, target, what)

    ethnicity, instance = pa.nulls(len(people), pa.string()), pa.nulls(len(people), pa.int8())
    for column in people.columns(fields.ETHNICITY):
        answer = people.coded(column, codings.ETHNICITY, pa.string(), "an ethnic background")
        ethnicity = pc.coalesce(ethnicity, answer)
        instance = pc.coalesce(
            instance, pc.if_else(answer.is_valid(), np.int8(column.instance), None)
        )
    return DETAILS(
        people.person,
        sex=baseline(fields.SEX, codings.SEX, pa.string(), "0 or 1, Female or Male"),
        birth_year=people.batch.whole_numbers(str(Column(fields.BIRTH_YEAR, 0, 0)), 1900, 2100),
        birth_month=baseline(fields.BIRTH_MONTH, codings.MONTH, pa.int8(), "a month"),
        country=baseline(fields.CENTRE, codings.COUNTRY, pa.string(), "an assessment centre"),
        ethnicity=ethnicity,
        ethnicity_instance=instance,
        has_birth=people.has(fields.BIRTH_YEAR),
        has_diagnoses=has_diagnoses,
        has_procedures=has_procedures,
    )


def ends(people: Participants) -> Iterator[pa.Table]:
    for field, boundary in ((fields.LOST, Boundary.LOSS), (fields.DEATH_DATE, Boundary.DEATH)):
        for column in people.columns(field):
            yield people.batch.ends(str(column), boundary)


def join_people(details: DataFrame, settings: CohortSettings, files: int) -> DataFrame:
    """PEOPLE. Someone who is missing from the file of diagnoses is not known to have had none."""
    from pyspark.sql.functions import expr

    if files > 1:
        merged = [f"max({name}) AS {name}" for name in DETAILS.columns if "ethnicity" not in name]
        first_answer = "min_by(ethnicity, ethnicity_instance) AS ethnicity"
        details = details.groupBy("person").agg(*map(expr, [*merged, first_answer]))
    return details.where("has_birth AND has_diagnoses").selectExpr(
        "person",
        "make_date(birth_year, coalesce(birth_month, 7), 15) AS birth_date",
        "sex",
        "ethnicity",
        f"cast({_censor_date(settings)} AS date) AS censor_date",
    )


def without_procedures(details: DataFrame) -> DataFrame:
    """The people who are missing from the file of procedures."""
    return details.select("person").subtract(details.where("has_procedures").select("person"))


def _censor_date(settings: CohortSettings) -> str:
    dates = settings.censor_date
    if not isinstance(dates, CensorDates):
        return f"DATE '{dates}'" if dates else "NULL"
    by_country = " ".join(f"WHEN '{country}' THEN DATE '{date}'" for country, date in dates)
    # Until the earliest of the dates, a person's records are complete wherever they live.
    return f"CASE country {by_country} ELSE DATE '{min(dates.model_dump().values())}' END"
