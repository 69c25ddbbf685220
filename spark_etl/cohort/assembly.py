"""Putting a cohort's table together: photographs, outcomes, splits, extra columns and filters."""

from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from cvd_core.clinical.variables import BUILT_IN_VARIABLES, variables_of, with_derived
from cvd_core.errors import InputError
from cvd_core.inputs.delimited import header_key
from cvd_core.inputs.readings import parse_variable
from cvd_core.outputs.cohort_facts import CohortFacts
from cvd_core.study import Study
from cvd_core.tables import COHORT, OutcomeColumns
from spark_etl.cohort import notes
from spark_etl.cohort.extras import read_extras
from spark_etl.cohort.facts import cohort_facts, with_record_facts
from spark_etl.cohort.filters import passes, tested_column
from spark_etl.cohort.listing import Listing, list_photographs, open_reader
from spark_etl.cohort.rules import LATENT_LABELS
from spark_etl.cohort.splitting import split_people
from spark_etl.sources.reader import Reader

Columns = dict[str, pa.ChunkedArray]
_OF_THE_PRIMARY = ("label", "time_years", "event", "exclusion")


@dataclass(frozen=True)
class Cohort:
    rows: pa.Table
    facts: CohortFacts
    notes: list[str]
    """What the cohort cannot tell, for the person who runs cvd."""


def assemble(study: Study, name: str, files: list[str]) -> Cohort:
    """`files` are the cohort's `freshness.photograph_files`."""
    reader = open_reader(study, name)
    return assemble_listed(study, name, reader, list_photographs(study, name, reader, files))


def assemble_listed(study: Study, name: str, reader: Reader | None, listing: Listing) -> Cohort:
    """A manifest, which has no `reader`, needs no Spark."""
    rows, extras = listing.photographs, extra_columns(study, name, reader, listing)
    if reader:
        from spark_etl.cohort.from_records import rows_from_records

        rows, quality = rows_from_records(study, name, reader, rows)
    split, how_split = split_people(study, name, rows)
    rows = _with_extras(study, rows, extras | {"split": split})
    rows = _excluding(
        study, rows, {each: rows[OutcomeColumns(each).exclusion] for each in study.outcomes}
    )
    for condition, met in [(each, passes(rows, each)) for each in study.cohorts[name].filters]:
        reasons = pc.if_else(met, pa.scalar(None, pa.string()), f"filter_{condition.column}")
        rows = _excluding(study, rows, dict.fromkeys(study.outcomes, reasons))
        for latent in LATENT_LABELS.values() if reader else ():
            rows = pa.table(_columns(rows) | {latent: pc.if_else(met, rows[latent], None)})

    facts = cohort_facts(study, name, rows, listing, reader, how_split)
    counts = facts.primary.attrition
    if emptied := next((step for step in counts if not step.photographs), None):
        raise InputError(
            f"The cohort {name} is empty: the rule {emptied.step} excluded the last "
            f"{emptied.photographs_removed:,} of {counts[0].photographs:,} photographs"
        )
    if reader is None:
        return Cohort(rows, facts, notes.of_rows(facts, None))
    facts = with_record_facts(facts, study, reader, listing, quality)
    of_export = notes.of_export(study, reader, listing, quality, whole=True)
    return Cohort(rows, facts, notes.of_rows(facts, reader) + of_export)


def extra_columns(study: Study, name: str, reader: Reader | None, listing: Listing) -> Columns:
    """The user's own columns. A filter on a column that the cohort will lack is refused here."""
    settings, usual = study.cohorts[name], listing.photographs.column_names
    # The user's own column goes before one that cvd derives, or finds in the records unasked.
    yielding = {name for name, each in BUILT_IN_VARIABLES.items() if each.derive}
    if reader:
        of_outcomes = [each.name for name in study.outcomes for each in OutcomeColumns(name).fields]
        usual = [*usual, *COHORT.names, *LATENT_LABELS.values(), *of_outcomes]
        usual += [*variables_of(study.variables), *study.input_definitions]
        yielding = {*BUILT_IN_VARIABLES, *study.variables, "instance"} - set(COHORT.names)
    extras = read_extras(listing.photographs, settings, set(usual) - yielding)
    for condition in settings.filters:
        tested_column(condition, [*usual, *extras])
    return extras


def _with_extras(study: Study, rows: pa.Table, extras: Columns) -> pa.Table:
    """A column that is spelt like a variable is that variable. A declared one's is checked."""
    variables, columns = variables_of(study.variables), _columns(rows)
    for name, values in extras.items():
        key = header_key(name)
        if key in study.variables:
            where = f"extras, column '{name}'"
            values = parse_variable(values, where, variables[key]).checked()
        columns[key if key in variables or key in columns else name] = values
    numeric = [name for name in columns if not pa.types.is_string(columns[name].type)]
    derivable = {
        name: each
        for name, each in variables.items()
        if set(each.derived_from) <= {*numeric, *COHORT.names}
    }
    return with_derived(pa.table(columns), derivable)


def _columns(rows: pa.Table) -> Columns:
    return dict(zip(rows.column_names, rows.columns, strict=True))


def _excluding(study: Study, rows: pa.Table, reasons_of: dict[str, pa.Array]) -> pa.Table:
    """The rows, with those excluded that have a reason for an outcome and had none before."""
    columns = _columns(rows)
    for outcome, reasons in reasons_of.items():
        names = OutcomeColumns(outcome)
        columns[names.exclusion] = pc.coalesce(columns[names.exclusion], reasons)
        for name in (names.label, names.time_years, names.event):
            columns[name] = pc.if_else(reasons.is_null(), columns[name], None)
    primary = OutcomeColumns(study.primary_outcome)
    return pa.table(columns | {part: columns[getattr(primary, part)] for part in _OF_THE_PRIMARY})
