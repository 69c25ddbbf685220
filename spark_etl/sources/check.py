"""Finding the problems of a cohort's inputs in seconds, from their headers and first rows."""

from collections.abc import Callable, Iterator
from itertools import islice

from cvd_core import storage
from cvd_core.errors import InputError
from cvd_core.freshness import photograph_files
from cvd_core.study import Study
from cvd_core.tables import COHORT
from cvd_core.withdrawals import read_withdrawals
from spark_etl.sources import verdict
from spark_etl.sources.diagnoses import LISTED
from spark_etl.sources.extras import LATENT_LABELS, read_extras
from spark_etl.sources.filters import require_columns
from spark_etl.sources.formats import Listing, list_photographs, open_source
from spark_etl.sources.identifiers import Roster
from spark_etl.sources.ledger import Ledger
from spark_etl.sources.scan import Reading
from spark_etl.sources.source import Source

_BATCHES_OF_A_FILE = 2
_PHOTOGRAPHS_TRIED = 100


def check_cohort(study: Study, name: str, *, find_photographs: bool = False) -> list[str]:
    """What would stop `cvd cohort`, as far as the start of each file shows.

    That stage opens no photograph, so they are looked for only on request.
    """
    settings = study.cohorts[name]
    problems = _refusals(lambda: read_withdrawals(settings))
    try:
        source = open_source(study, name)
        listing = list_photographs(settings, source, photograph_files(settings))
    except InputError as error:
        return list(dict.fromkeys([*problems, str(error)]))

    def extras_and_filters() -> None:
        added = read_extras(listing.photographs, settings)
        columns = [*COHORT.names, *LATENT_LABELS.values(), *listing.photographs.column_names]
        require_columns(settings.filters, [*columns, *added])

    problems += _refusals(extras_and_filters)
    if find_photographs and not _some_exist(listing):
        problems.append(
            f"cohorts.{name}: none of a sample of the listed photographs exists. "
            "Set `images` to the folder that their paths start from."
        )
    if not source and study.analysis.unit == "person" and _eyes_disagree(listing):
        problems.append(
            f"cohorts.{name}: a person's photographs of one visit differ in label. Give photo_date "
            'to tell visits apart, or set unit = "photograph" under [analysis].'
        )
    return problems + list(_sampled(source, listing) if source else ())


def _eyes_disagree(listing: Listing) -> bool:
    """The analysis refuses this too, but only after training and scoring."""
    rows = listing.photographs.filter(listing.photographs["exclusion"].is_null())
    visits = rows.group_by(["person_id", "photo_date"]).aggregate([("label", "count_distinct")])
    return any(labels > 1 for labels in visits["label_count_distinct"].to_pylist())


def _some_exist(listing: Listing) -> bool:
    uris = listing.photographs["image_uri"].drop_null()
    sample = uris[:: max(1, len(uris) // _PHOTOGRAPHS_TRIED)]
    return any(map(storage.exists, sample.to_pylist()))


def _refusals(step: Callable[[], object]) -> list[str]:
    try:
        step()
    except InputError as error:
        return [str(error)]
    return []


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
        ledger.errors = [error for error in ledger.errors if "every one can" not in str(error)]
        ledger.tallies = {key: tally for key, tally in ledger.tallies.items() if key[1] != LISTED}
    yield from verdict.problems(reading, ledger, whole=whole)
