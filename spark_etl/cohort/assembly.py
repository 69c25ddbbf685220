"""Putting a cohort's table together: photographs, outcomes, splits, extra columns and filters."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cvd_core import progress, splits
from cvd_core.errors import InputError
from cvd_core.inputs.cells import first_row
from cvd_core.settings.cohorts import CohortSettings
from cvd_core.study import Study
from cvd_core.tables import COHORT
from spark_etl.cohort.accounts import attrition, limits
from spark_etl.cohort.rules import EXCLUSIONS
from spark_etl.session import spark_session
from spark_etl.sources.extras import LATENT_LABELS, read_extras
from spark_etl.sources.filters import passes, require_columns
from spark_etl.sources.formats import Listing, list_photographs, open_source
from spark_etl.sources.identifiers import Roster
from spark_etl.sources.source import Source

_OUTCOMES = ("label", "time_years", "event", *LATENT_LABELS.values())
_SCHEMA = pa.schema([*COHORT, *((name, pa.int8()) for name in LATENT_LABELS.values())])


@dataclass(frozen=True)
class Cohort:
    rows: pa.Table
    facts: dict[str, Any] = field(default_factory=dict)
    """attrition, bad_cells, notes and, if there is none, why there is no_follow_up."""

    @property
    def limits(self) -> list[str]:
        return limits(self.rows, self.facts.get("no_follow_up"), self.facts["notes"])


def assemble(study: Study, name: str, files: list[str]) -> Cohort:
    """`files` are the cohort's `freshness.photograph_files`."""
    source = open_source(study, name)
    listing = list_photographs(study.cohorts[name], source, files)
    return assemble_listed(study, name, source, listing)


def assemble_listed(study: Study, name: str, source: Source | None, listing: Listing) -> Cohort:
    """A manifest, which has no `source`, needs no Spark."""
    settings = study.cohorts[name]
    rows, bad_cells = listing.photographs, listing.bad_cells
    extras = extra_columns(settings, source, listing)
    if source:
        rows, in_records = _with_outcomes(study, name, source, rows)
        bad_cells |= in_records
        steps = list(EXCLUSIONS)
    else:
        steps = sorted(rows["exclusion"].drop_null().unique().to_pylist())
        rows = _exclude(rows, rows["exclusion"])
    rows = _replace(rows, "split", _splits(study, name, rows))
    for column, values in extras.items():
        rows = rows.append_column(column, values)
    for condition, met in [(each, passes(rows, each)) for each in settings.filters]:
        steps.append(f"filter_{condition.column}")
        rows = _exclude(rows, pc.if_else(met, pa.scalar(None, pa.string()), steps[-1]))

    counts = attrition(rows, listing.withdrawn, list(dict.fromkeys(steps)))
    if emptied := next((step for step in counts if not step["photographs"]), None):
        raise InputError(
            f"The cohort {name} is empty: the rule {emptied['step']} excluded the last "
            f"{emptied['photographs_removed']:,} of {counts[0]['photographs']:,} photographs"
        )
    facts: dict[str, Any] = {
        "attrition": counts,
        "bad_cells": bad_cells,
        "notes": source.notes if source else [],
    }
    if rows["time_years"].null_count == len(rows):
        facts["no_follow_up"] = _why_no_follow_up(source)
    elif unfollowed := _unfollowed_controls(rows):
        facts["notes"].append("Controls whose records have no known end are not followed up.")
        facts["controls_not_followed"] = unfollowed
    return Cohort(rows.replace_schema_metadata().sort_by("image_id"), facts)


def extra_columns(
    settings: CohortSettings, source: Source | None, listing: Listing
) -> dict[str, pa.Array]:
    """The user's own columns. A filter on a column that the cohort will lack is refused here."""
    extras = read_extras(listing.photographs, settings)
    usual = _SCHEMA.names if source else listing.photographs.column_names
    require_columns(settings.filters, [*usual, *extras])
    return extras


def _with_outcomes(
    study: Study, name: str, source: Source, photographs: pa.Table
) -> tuple[pa.Table, dict[str, int]]:
    from spark_etl.cohort.spark_reading import read_visits

    roster, visit = Roster.of(photographs)
    spark = spark_session()
    with progress.task(f"Reading the records of {name}"):
        visits, ledger = read_visits(spark, source, roster, study.definitions)
    outcomes = visits.take(visit)
    columns = {
        "split": pa.nulls(len(photographs)),
        **{column: outcomes[column] for column in outcomes.column_names},
        **{column: photographs[column] for column in photographs.column_names},
    }
    return pa.table(columns).select(_SCHEMA.names).cast(_SCHEMA), ledger.bad_cells


def _replace(rows: pa.Table, name: str, values: pa.Array) -> pa.Table:
    return rows.set_column(rows.column_names.index(name), name, values)


def _exclude(rows: pa.Table, reasons: pa.Array) -> pa.Table:
    """Exclude the rows that have a reason, unless an earlier one has done so."""
    rows = _replace(rows, "exclusion", pc.coalesce(rows["exclusion"], reasons))
    for name in set(_OUTCOMES) & set(rows.column_names):
        rows = _replace(rows, name, pc.if_else(reasons.is_null(), rows[name], None))
    return rows


def _splits(study: Study, name: str, rows: pa.Table) -> pa.Array:
    settings = study.cohorts[name]
    if settings.role == "external":
        return pa.repeat(splits.EXTERNAL, len(rows))
    people = rows["person_id"].combine_chunks().dictionary_encode()
    person = people.indices.to_numpy()
    fraction = study.definitions.internal_fraction
    held_out = splits.is_internal(people.dictionary.to_pylist(), study.seed, fraction)

    # A manifest may bring its own split, as long as it keeps each person on one side.
    names, where = (
        pa.array([splits.DEVELOPMENT, splits.INTERNAL]),
        f"{settings.path}, column 'split'",
    )
    given = pc.index_in(pc.utf8_lower(rows["split"]), names)
    if first_row(pc.and_(given.is_null(), rows["split"].is_valid())):
        raise InputError(f"{where}: a cell is not development, internal or empty")
    stated = given.is_valid().to_numpy()
    sides = given.drop_null().to_numpy().astype(bool)
    held_out[person[stated]] = sides
    if (held_out[person[stated]] != sides).any():
        raise InputError(f"{where}: a person has photographs in both development and internal")
    return names.take(held_out[person].astype(np.int8))


def _unfollowed_controls(rows: pa.Table) -> int:
    unfollowed = pc.and_(pc.equal(rows["label"], 0), rows["time_years"].is_null())
    return pc.count_distinct(rows["person_id"].filter(unfollowed)).as_py()


def _why_no_follow_up(source: Source | None) -> str:
    if source is None:
        return "The manifest gives no time_years and event."
    return source.why_no_follow_up or "No control's records have a known end."
