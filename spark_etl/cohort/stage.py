"""The cohort stage. It is safe to run unattended, repeatedly and twice at once."""

from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from cvd_core import progress, storage, tables
from cvd_core.errors import PublishConflict
from cvd_core.inputs.withdrawals import loosely, read_withdrawals
from cvd_core.outputs.freshness import cohort_provenance, photograph_files
from cvd_core.outputs.layout import Layout
from cvd_core.outputs.provenance import Provenance
from cvd_core.study import Study
from spark_etl.cohort import accounts
from spark_etl.cohort.assembly import Cohort, assemble


def build_cohorts(study: Study) -> None:
    """Publish each cohort whose inputs or settings have changed."""
    for name in study.cohorts:
        build_cohort(study, name)


def build_cohort(study: Study, name: str) -> None:
    location = study.layout.cohort(name)
    # These are taken before any reading, so that a change during the run outdates its result.
    replacing = storage.version(location)
    files = photograph_files(study.cohorts[name])
    wanted = cohort_provenance(study, name, files)
    earlier = tables.read_provenance(location)
    if earlier and earlier.fingerprint == wanted.fingerprint:
        _write_accounts(study, name, earlier)
        progress.say(f"Cohort {name} is up to date: its inputs and settings are unchanged.")
        return

    cohort = assemble(study, name, files)
    before = tables.read_table(location, accounts.COMPARED_COLUMNS) if earlier else None
    withdrawals = read_withdrawals(study.cohorts[name])
    change = accounts.changes(before, cohort.rows, withdrawals)
    history = earlier.facts.get("changes", []) if earlier else []
    provenance = wanted.with_facts(**cohort.facts, changes=[*history, change])
    try:
        tables.publish_table(location, cohort.rows, provenance, replacing=replacing)
    except PublishConflict:
        progress.say(f"Cohort {name}: another run published it first, so this run's is discarded.")
        return
    _write_accounts(study, name, provenance)
    _summarise(name, cohort, withdrawals, change if earlier else None)
    if before and _anyone_left(before, cohort.rows) and _has_later_results(study.layout, name):
        progress.say(
            "  People have left: `cvd run` purges them from scores, features and crops; "
            "`cvd cohort` alone does not."
        )


def _anyone_left(before: pa.Table, after: pa.Table) -> bool:
    return not pc.all(pc.is_in(before["person_id"], after["person_id"])).as_py()


def _has_later_results(layout: Layout, name: str) -> bool:
    return storage.exists(layout.scores(name)) or any(
        storage.parent(at) != layout.work("logs") for at in storage.list_locations(layout.work())
    )


def _write_accounts(study: Study, name: str, provenance: Provenance) -> None:
    """Copy the counts out of the cohort's footer. A run that died before this is repaired here."""
    for fact in ("attrition", "changes"):
        location = storage.join(study.layout.cohort_folder(name), f"{fact}.csv")
        counts = pd.DataFrame(provenance.facts[fact])
        if not (storage.exists(location) and tables.read_csv(location).equals(counts)):
            tables.write_csv(location, counts)


def _summarise(
    name: str, cohort: Cohort, withdrawals: pa.Array, change: dict[str, Any] | None
) -> None:
    facts = cohort.facts
    listed, withdrawn, left = (facts["attrition"][step] for step in (0, 1, -1))
    progress.say(
        f"Cohort {name}: {left['photographs']:,} of {listed['photographs']:,} photographs are "
        f"eligible, from {left['people']:,} people."
    )
    lines = [f"{where}: {count:,} unusable cell(s)." for where, count in facts["bad_cells"].items()]
    lines += cohort.limits
    if len(withdrawals):
        lines.append(
            f"Withdrawals: {len(loosely(withdrawals).unique()):,} id(s) listed, matching "
            f"{withdrawn['people_removed']:,} of the photographed people."
        )
    if change:
        lines.append(
            f"Since the last run: {change['new_photographs']:,} new photographs, "
            f"{change['new_cases']:,} new cases, {change['withdrawals']:,} withdrawals."
        )
    for line in lines:
        progress.say(f"  {line}")
