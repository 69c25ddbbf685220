"""Removes withdrawn people from everything below a study's output folder.

Every stage does this before and after its work. It needs no engine, so the scheduled cohort job
purges what Ray made. A cohort's table goes last: if the purge is killed, that table is what shows
the next one that there is something left to do.
"""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from cvd_core import progress, storage, tables
from cvd_core.errors import PublishConflict
from cvd_core.inputs.withdrawals import has_withdrawn, read_withdrawals
from cvd_core.layout import Layout
from cvd_core.outputs.feature_store import forget_photographs, forget_pretraining
from cvd_core.outputs.freshness import has_new_withdrawals
from cvd_core.provenance import Provenance
from cvd_core.study import Study


class Purger:
    """Purges a study's folder when first asked, and then whenever a withdrawal list has changed."""

    def __init__(self, study: Study) -> None:
        self._study = study
        self._applied: list[list[storage.FileInfo]] | None = None

    def purge(self) -> None:
        # Looked up before they are read, so that a list that changes meanwhile is read again.
        cohorts = self._study.cohorts.values()
        lists = [storage.glob(pattern) for cohort in cohorts for pattern in cohort.withdrawals]
        if lists != self._applied:
            _purge_withdrawn(self._study)
            self._applied = lists


def _purge_withdrawn(study: Study) -> None:
    for cohort, withdrawals in _withdrawals_by_cohort(study):
        if len(withdrawals):
            _purge_cohort(study.layout, cohort, withdrawals)
    # Someone may be in the pretraining manifest and in no cohort.
    if any(has_new_withdrawals(study, cohort) for cohort in study.cohorts):
        forget_pretraining(study.layout)


def _withdrawals_by_cohort(study: Study) -> Iterator[tuple[str, pa.Array]]:
    """A cohort that was renamed or removed has no list of its own, so every list applies to it."""
    lists = {name: read_withdrawals(each.withdrawals) for name, each in study.cohorts.items()}
    yield from lists.items()
    for former in set(study.layout.stored_cohorts()) - lists.keys():
        yield former, pa.concat_arrays(list(lists.values()))


def _purge_cohort(layout: Layout, cohort: str, withdrawals: pa.Array) -> None:
    found = {
        location: rows
        for location in filter(storage.exists, layout.person_tables(cohort))
        if len(rows := _withdrawn_rows(location, withdrawals))
    }
    _purge_explanations(layout, cohort, withdrawals)
    if not found:
        return
    withdrawn = pa.concat_tables(found.values())
    storage.discard_unfinished(layout.root)
    for leftover in ("frozen", "folds"):
        storage.delete_folder(layout.work("training", leftover))
    forget_photographs(layout, cohort, withdrawn["image_id"].unique())
    for location, rows in found.items():
        _remove_people(location, rows["person_id"].unique())
    people = len(withdrawn["person_id"].unique())
    progress.say(f"Purged {people:,} withdrawn people of {cohort} from the output folder.")


def _withdrawn_rows(location: str, withdrawals: pa.Array) -> pa.Table:
    """Their `person_id` and `image_id`. Usually there are none, so one column is tried first."""
    with tables.open_published(location) as table:
        batches = table.iter_batches(columns=["person_id"])
        people = pa.chunked_array([batch["person_id"].unique() for batch in batches], pa.string())
        listed = people.filter(has_withdrawn(people, withdrawals))
        if not len(listed):
            return pa.table({})
        rows = table.read(["person_id", "image_id"])
    return rows.filter(pc.is_in(rows["person_id"], listed))


def _remove_people(location: str, people: pa.Array) -> None:
    version, made = storage.version(location), tables.read_provenance(location)
    if made is None:
        return
    try:
        with tables.open_published(location) as table:
            schema, after = table.schema_arrow, _after_purge(made, len(people))
            with tables.publishing_table(location, schema, after, replacing=version) as writer:
                for batch in table.iter_batches():
                    writer.write(batch.filter(pc.invert(pc.is_in(batch["person_id"], people))))
    except PublishConflict:
        pass  # Another run has replaced the table, and purges what it published.


def _after_purge(made: Provenance, people: int) -> Provenance:
    """A cohort counts who left, for `changes.csv`, and is built again whatever its lists say."""
    if made.kind != "cohort":
        return made
    counted = made.with_facts(purged_people=made.facts.get("purged_people", 0) + people)
    return counted.model_copy(update={"upstream": {}})


def _purge_explanations(layout: Layout, cohort: str, withdrawals: pa.Array) -> None:
    """They go whole, since each person's values helped to explain the others'."""
    if not storage.exists(layout.explanations):
        return
    rows = tables.read_table(layout.explanations, ["cohort", "person_id"])
    people = rows["person_id"].filter(pc.equal(rows["cohort"], cohort))
    if pc.any(has_withdrawn(people, withdrawals)).as_py():
        for location in (layout.explanations_page, layout.importance, layout.explanations):
            storage.delete(location)
