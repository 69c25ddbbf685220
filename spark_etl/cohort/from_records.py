"""A cohort's rows from health records: Spark applies the rules to visits, and each photograph
takes the results of its own."""

from collections.abc import Iterator
from multiprocessing.pool import ThreadPool

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cvd_core import progress
from cvd_core.study import Study
from cvd_core.tables import COHORT, OutcomeColumns
from spark_etl.cohort.rules import LATENT_LABELS, NO_EVENTS, apply_rules
from spark_etl.cohort.variables import variables_at_visits
from spark_etl.session import collect_arrow, spark_session
from spark_etl.sources.identifiers import Roster
from spark_etl.sources.quality import Quality
from spark_etl.sources.reader import Reader
from spark_etl.sources.records import read_records
from spark_etl.sources.schemas import Integers

# A mean's last digits depend on the order in which Spark added the readings.
_DECIMALS = 10


def rows_from_records(
    study: Study, name: str, reader: Reader, photographs: pa.Table
) -> tuple[pa.Table, Quality]:
    """The columns of COHORT, of each outcome and of each variable, and the data-quality counts."""
    roster, visit = Roster.of(photographs)
    spark = spark_session()
    with (
        progress.task(f"Reading the records of {name}"),
        read_records(spark, reader, roster) as (records, quality),
        ThreadPool(2) as threads,
    ):
        # Spark plans a query on one core, which leaves the others to the second query.
        variables, outcomes = threads.map(
            lambda query: collect_arrow(query(records, reader, study.definitions)),
            (variables_at_visits, apply_rules),
        )
    columns = {field.name: pa.nulls(len(photographs), field.type) for field in COHORT}
    columns |= _outcome_columns(outcomes.combine_chunks(), reader, visit)
    columns |= _variable_columns(variables.sort_by("visit").take(visit), reader, quality)
    columns |= {each: photographs[each] for each in photographs.column_names if each != "visit_key"}
    return pa.table(columns), quality


def _outcome_columns(
    results: pa.Table, reader: Reader, visit: Integers
) -> Iterator[tuple[str, pa.Array]]:
    definition, visits = results["definition"].to_numpy(), results["visit"].to_numpy()

    def rows_of(number: int, others: Integers) -> Integers:
        rows, own = others.copy(), np.flatnonzero(definition == number)
        rows[visits[own]] = own
        return rows

    without_events = rows_of(NO_EVENTS, np.zeros(visit.max() + 1, np.int64))
    for place, outcome in enumerate(reader.selection.outcomes):
        rows = rows_of(reader.selection.numbers[outcome], without_events)[visit]
        if place == 0:
            yield from ((name, results[name].take(rows)) for name in LATENT_LABELS.values())
        for part in ("label", "time_years", "event", "exclusion", "first_date"):
            values = results[part].take(rows)
            if part == "exclusion":
                values = pc.replace_substring(values, "reported", f"reported_{outcome}")
            yield getattr(OutcomeColumns(outcome), part), values


def _variable_columns(
    results: pa.Table, reader: Reader, quality: Quality
) -> Iterator[tuple[str, pa.Array]]:
    yield from ((name, results[name]) for name in ("photo_date", "age", "sex", "ethnicity"))
    selection = reader.selection
    for name, variable in selection.variables.items():
        values = results[selection.columns[name]]
        is_held = values.null_count < len(values) and name not in quality.broken_variables
        if is_held or name in selection.required:
            yield name, pc.round(values, _DECIMALS) if variable.kind == "number" else values
