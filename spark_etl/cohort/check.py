"""Finding the problems of a cohort's inputs in seconds, from their headers and first rows."""

from collections.abc import Mapping
from itertools import islice

import numpy as np
import pyarrow as pa

from cvd_core import progress, storage
from cvd_core.errors import noting_refusal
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


def check_cohort(
    study: Study, name: str, listing: Listing | None = None, *, find_photographs: bool = False
) -> list[str]:
    """What would stop `cvd cohort`, as far as the start of each file shows. Prints its notes.

    That stage opens no photograph, so they are looked for only on request. `listing` spares
    reading a manifest again.
    """
    settings = study.cohorts[name]
    problems: list[str] = []
    with noting_refusal(problems):
        read_withdrawals(settings.withdrawals)
    with noting_refusal(problems):
        reader = open_reader(study, name, quick=True)
        listing = listing or list_photographs(study, name, reader, photograph_files(settings))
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


def check_labels(study: Study, manifests: Mapping[str, pa.Table]) -> list[str]:
    """A problem for each outcome whose models need labels that no development cohort has.

    Only `manifests` can lack them.
    """
    cohorts = study.development_cohorts
    if not manifests.keys() >= set(cohorts):
        return []
    trained = [spec for spec in study.model_specs.values() if spec.is_trained]
    problems = []
    for outcome in dict.fromkeys(s.outcome for s in trained if s.score_kind == "probability"):
        label = OutcomeColumns(outcome).label
        if not any(len(manifests[name][label].drop_null()) for name in cohorts):
            column = "label" if outcome == study.primary_outcome else label
            problems += [
                f"{study.cohorts[name].path}: no row has a '{column}', so no model of it can be "
                "trained. Give that name to the column that is 1 for a case and 0 for a control."
                for name in cohorts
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
