"""Finding the problems of a cohort's inputs in seconds, from their headers and first rows."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice

import pyarrow as pa

from cvd_core import progress, storage
from cvd_core.catalogue import MODELS
from cvd_core.errors import AmbiguousDates, InputError
from cvd_core.inputs.manifests import has_labels
from cvd_core.inputs.withdrawals import read_withdrawals
from cvd_core.outputs.freshness import photograph_files
from cvd_core.study import Study
from spark_etl.analysis.assembly import check_columns, one_row_a_person, photograph_sample
from spark_etl.analysis.study_samples import analysed_rows, evaluated_splits
from spark_etl.cohort.accounts import limits
from spark_etl.cohort.assembly import assemble_listed, extra_columns
from spark_etl.sources import verdict
from spark_etl.sources.diagnoses import LISTED
from spark_etl.sources.formats import Listing, list_photographs, open_source
from spark_etl.sources.identifiers import Roster
from spark_etl.sources.ledger import Ledger
from spark_etl.sources.scan import Reading
from spark_etl.sources.source import Source

_BATCHES_OF_A_FILE = 2
_PHOTOGRAPHS_TRIED = 100


@contextmanager
def noting_refusal(problems: list[str]) -> Iterator[None]:
    """Add a refusal to `problems`, so that the checks after it still run."""
    try:
        yield
    except InputError as error:
        problems.append(str(error))


def check_cohort(study: Study, name: str, *, find_photographs: bool = False) -> list[str]:
    """What would stop `cvd cohort`, as far as the start of each file shows. Prints its notes.

    That stage opens no photograph, so they are looked for only on request.
    """
    settings = study.cohorts[name]
    problems: list[str] = []
    with noting_refusal(problems):
        read_withdrawals(settings)
    with noting_refusal(problems):
        source = open_source(study, name)
        listing = list_photographs(settings, source, photograph_files(settings))
        if find_photographs and not _some_exist(listing):
            problems.append(
                f"cohorts.{name}: none of a sample of the listed photographs exists. "
                "Set `images` to the folder that their paths start from."
            )
        if source:
            problems += _sampled(source, listing)
            _mention(name, limits(None, source.why_no_follow_up, source.notes))
            extras = pa.table(extra_columns(settings, source, listing))
            check_columns(extras, study.analysis, f"Cohort '{name}'")
        else:
            cohort = assemble_listed(study, name, None, listing)
            _mention(name, cohort.limits)
            check_columns(cohort.rows, study.analysis, f"Cohort '{name}'")
            _rehearse_analysis(study, name, cohort.rows)
    return list(dict.fromkeys(problems))


def check_labels(study: Study) -> list[str]:
    """Models need labels from some development cohort, and only a manifest can lack them."""
    cohorts = [study.cohorts[name] for name in study.development_cohorts]
    trains = any(MODELS[name].has_folder for name in study.wanted_models)
    if not trains or any(each.format != "manifest" or has_labels(each.path) for each in cohorts):
        return []
    return [
        f"{each.path}: no row has a 'label', so no model can be trained. "
        "Give that name to the column that is 1 for a case and 0 for a control."
        for each in cohorts
    ]


def _mention(name: str, notes: list[str]) -> None:
    for note in notes:
        progress.say(f"Cohort {name}: {note}")


def _rehearse_analysis(study: Study, name: str, rows: pa.Table) -> None:
    """A manifest can label a person's eyes differently, which the analysis would find too late."""
    if study.analysis.unit != "person":
        return
    rows = rows.sort_by([("person_id", "ascending"), ("photo_date", "ascending")])
    for split in evaluated_splits(rows):
        visits = rows.take(analysed_rows(rows, split, study.analysis, study.seed))
        one_row_a_person(photograph_sample(name, split, visits, {}, study.analysis))


def _some_exist(listing: Listing) -> bool:
    uris = listing.photographs["image_uri"].drop_null()
    sample = uris[:: max(1, len(uris) // _PHOTOGRAPHS_TRIED)]
    return any(map(storage.exists, sample.to_pylist()))


def _sampled(source: Source, listing: Listing) -> Iterator[str]:
    parts = [(place, None) for place in range(len(source.feeds))]
    reading = Reading(source, Roster.of(listing.photographs)[0], parts, buckets=1)
    ledger, parcels, whole = Ledger(), [], True
    for number in range(len(parts)):
        with ledger.catching():
            sample = list(islice(reading.scan(number, ledger), _BATCHES_OF_A_FILE))
            whole &= len(sample) < _BATCHES_OF_A_FILE
            parcels += sample
    with ledger.catching():
        reading.tidy(0, parcels, ledger)
    if not whole:
        # What would settle a date's order, or list an admission, may come later in a file.
        ledger.errors = [e for e in ledger.errors if not isinstance(e, AmbiguousDates)]
        ledger.tallies = {key: tally for key, tally in ledger.tallies.items() if key[1] != LISTED}
    yield from verdict.problems(reading, ledger, whole=whole)
