"""The cohort stage. It is safe to run unattended, repeatedly and twice at once."""

import hashlib
from collections.abc import Sequence

import pandas as pd
import pyarrow as pa
from pydantic import BaseModel

from cvd_core import progress, storage, tables
from cvd_core.errors import PublishConflict
from cvd_core.inputs.withdrawals import loosely, read_withdrawals
from cvd_core.outputs.cohort_facts import CohortFacts, Refresh
from cvd_core.outputs.freshness import cohort_provenance, photograph_files
from cvd_core.provenance import Provenance
from cvd_core.study import Study
from spark_etl.cohort import accounts
from spark_etl.cohort.assembly import Cohort, assemble


def build_cohorts(study: Study) -> None:
    """Publish each cohort whose inputs or settings have changed."""
    for name in study.cohorts:
        build_cohort(study, name)


def build_cohort(study: Study, name: str) -> None:
    settings, location = study.cohorts[name], study.layout.cohort(name)
    # These are taken before any reading, so that a change during the run outdates its result.
    replacing = storage.version(location)
    files = photograph_files(settings)
    wanted = cohort_provenance(study, name, files)
    earlier = tables.read_provenance(location)
    if not settings.database and _is_up_to_date(study, name, earlier, wanted):
        return
    cohort = assemble(study, name, files)
    if settings.database:
        # A catalog does not say when its tables changed, so the rows that came of them must tell.
        upstream = wanted.upstream | {"catalog": _digest(cohort.rows)}
        wanted = wanted.model_copy(update={"upstream": upstream})
        if _is_up_to_date(study, name, earlier, wanted):
            return

    before = tables.read_table(location, accounts.COMPARED_COLUMNS) if earlier else None
    withdrawals, known = read_withdrawals(settings.withdrawals), earlier.facts if earlier else {}
    change = accounts.changes(before, cohort.rows, withdrawals, known.get("purged_people", 0))
    history = [*map(Refresh.model_validate, known.get("changes", [])), change]
    facts = cohort.facts.model_copy(update={"changes": history})
    provenance = wanted.with_facts(**facts.model_dump(mode="json"))
    try:
        tables.publish_table(location, cohort.rows, provenance, replacing=replacing)
    except PublishConflict:
        progress.say(f"Cohort {name}: another run published it first, so this run's is discarded.")
        return
    _write_accounts(study, name, facts)
    _summarise(name, cohort, withdrawals, change if earlier else None)


def _is_up_to_date(study: Study, name: str, earlier: Provenance | None, wanted: Provenance) -> bool:
    """If so, it says so, and mends the accounts of a run that died before it wrote them."""
    facts = earlier and earlier.fingerprint == wanted.fingerprint and CohortFacts.of(earlier)
    if facts:
        _write_accounts(study, name, facts)
        progress.say(f"Cohort {name} is up to date: its inputs and settings are unchanged.")
    return bool(facts)


def _digest(rows: pa.Table) -> str:
    cells = pd.util.hash_pandas_object(rows.to_pandas(), index=False).to_numpy()
    return hashlib.sha256(repr(rows.column_names).encode() + cells.tobytes()).hexdigest()[:32]


def _write_accounts(study: Study, name: str, facts: CohortFacts) -> None:
    """Copy the counts out of the cohort's footer."""
    folder, (_, *others) = study.layout.cohort_folder(name), facts.outcomes
    files: dict[str, Sequence[BaseModel]] = {
        "attrition": facts.primary.attrition,
        "changes": facts.changes,
    }
    files |= {f"attrition-{each}": facts.outcomes[each].attrition for each in others}
    for file, rows in files.items():
        location = storage.join(folder, f"{file}.csv")
        counts = pd.DataFrame([row.model_dump() for row in rows])
        if not (storage.exists(location) and tables.read_csv(location).equals(counts)):
            tables.write_csv(location, counts)
    for location in storage.list_locations(folder):
        file = storage.name(location).removesuffix(".csv")
        if file.startswith("attrition-") and file not in files:
            storage.delete(location)


def _summarise(name: str, cohort: Cohort, withdrawals: pa.Array, change: Refresh | None) -> None:
    facts = cohort.facts
    listed, withdrawn, left = (facts.primary.attrition[step] for step in (0, 1, -1))
    progress.say(
        f"Cohort {name}: {left.photographs:,} of {listed.photographs:,} photographs are "
        f"eligible, from {left.people:,} people."
    )
    lines = [f"{where}: {count:,} unusable cell(s)." for where, count in facts.bad_cells.items()]
    lines += cohort.notes
    if len(withdrawals):
        lines.append(
            f"Withdrawals: {len(loosely(withdrawals).unique()):,} id(s) listed, matching "
            f"{withdrawn.people_removed:,} of the photographed people."
        )
    if change:
        lines.append(
            f"Since the last run: {change.new_photographs:,} new photographs, "
            f"{change.new_cases:,} new cases, {change.withdrawals:,} withdrawals."
        )
    for line in lines:
        progress.say(f"  {line}")
