"""Finding the problems of a cohort's inputs in seconds, from their headers and first rows."""

from functools import partial
from itertools import islice

import numpy as np
import pyarrow as pa

from cvd_core import progress, storage
from cvd_core.errors import noting_refusal
from cvd_core.inputs.manifests import has_labels
from cvd_core.inputs.withdrawals import read_withdrawals
from cvd_core.outputs.freshness import photograph_files
from cvd_core.study import Study
from cvd_core.tables import OutcomeColumns
from spark_etl.analysis.assembly import check_columns
from spark_etl.analysis.study.preparation import check_cohort_rows
from spark_etl.cohort import notes
from spark_etl.cohort.assembly import assemble_listed, extra_columns
from spark_etl.cohort.listing import Listing, list_photographs, open_reader
from spark_etl.sources.catalog import SAMPLE_ROWS
from spark_etl.sources.identifiers import Roster
from spark_etl.sources.quality import Quality
from spark_etl.sources.reader import Reader
from spark_etl.sources.scan import Scan
from spark_etl.sources.validation import Validation

_PHOTOGRAPHS_TRIED = 200


def check_cohort(study: Study, name: str, *, find_photographs: bool = False) -> list[str]:
    """What would stop `cvd cohort`, as far as the start of each file shows. Prints its notes.

    That stage opens no photograph, so they are looked for only on request.
    """
    settings = study.cohorts[name]
    problems: list[str] = []
    with noting_refusal(problems):
        read_withdrawals(settings.withdrawals)
    with noting_refusal(problems):
        reader = open_reader(study, name, quick=True)
        listing = list_photographs(study, name, reader, photograph_files(settings))
        if find_photographs:
            problems += _absent_photographs(name, listing)
        if reader:
            problems += _sampled(study, name, reader, listing)
            extras = pa.table(extra_columns(study, name, reader, listing))
            check_columns(extras, study.analysis, f"Cohort '{name}'")
        else:
            cohort = assemble_listed(study, name, None, listing)
            _mention(name, cohort.notes)
            check_cohort_rows(study, name, cohort.rows)
    return list(dict.fromkeys(problems))


def check_labels(study: Study) -> list[str]:
    """A problem for each outcome whose models need labels that no development cohort has.

    Only a manifest can lack them.
    """
    cohorts = [study.cohorts[name] for name in study.development_cohorts]
    trained = [spec for spec in study.model_specs.values() if spec.is_trained]
    of_labels = [spec for spec in trained if spec.score_kind == "probability"]
    if any(each.format != "manifest" for each in cohorts):
        return []
    problems = []
    for outcome in dict.fromkeys(spec.outcome for spec in of_labels):
        primary = outcome == study.primary_outcome
        labelled = partial(has_labels, outcome=outcome, primary=primary)
        if not any(labelled(each.path, columns=each.columns) for each in cohorts):
            column = "label" if primary else OutcomeColumns(outcome).label
            problems += [
                f"{each.path}: no row has a '{column}', so no model of it can be trained. "
                "Give that name to the column that is 1 for a case and 0 for a control."
                for each in cohorts
            ]
    return problems


def _mention(name: str, lines: list[str]) -> None:
    for line in lines:
        progress.say(f"Cohort {name}: {line}")


def _absent_photographs(name: str, listing: Listing) -> list[str]:
    """A problem if none of a sample exists. Some being absent stops nothing, and is noted."""
    uris = listing.photographs["image_uri"].drop_null()
    tried = np.random.default_rng(0).permutation(len(uris))[:_PHOTOGRAPHS_TRIED]
    absent = sum(not storage.exists(uri) for uri in uris.take(tried).to_pylist())
    if absent == len(tried):
        return [
            f"cohorts.{name}: none of a sample of the listed photographs exists. "
            "Set `images` to the folder that their paths start from."
        ]
    if absent:
        _mention(name, [f"{absent} of {len(tried)} sampled photographs do not exist."])
    return []


def _sampled(study: Study, name: str, reader: Reader, listing: Listing) -> list[str]:
    parts = [(number, None) for number in range(len(reader.tables))]
    scan = Scan(reader, Roster.of(listing.photographs)[0], parts)
    by_part, whole = [Quality() for _ in parts], True
    for part, quality in enumerate(by_part):
        with quality.catching():
            first, *further = [*islice(scan.stored_rows(part), 2)] or [None]
            is_cut = reader.settings.database and first and len(first) >= SAMPLE_ROWS
            whole &= not (further or is_cut)
            for _ in scan.parse(part, [first] if first else [], quality):
                pass
    validation = Validation(scan, by_part)
    problems = validation.problems(whole=whole)
    if whole and not problems:
        with noting_refusal(problems):
            reader.review(validation.total)
    _mention(name, notes.of_export(study, reader, listing, validation.total, whole=whole))
    return problems
