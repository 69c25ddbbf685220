"""Choosing a cohort's reader, and listing the photographs of the people who have not withdrawn."""

from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from cvd_core.clinical.variables import Variable, variables_of
from cvd_core.errors import InputError
from cvd_core.inputs import manifests
from cvd_core.inputs.withdrawals import has_withdrawn, read_withdrawals, withdrawal_files
from cvd_core.study import Study
from spark_etl.sources.hospital.reader import HospitalReader
from spark_etl.sources.omop.reader import OmopReader
from spark_etl.sources.quality import Quality
from spark_etl.sources.reader import Reader
from spark_etl.sources.selection import Selection
from spark_etl.sources.ukb.reader import BiobankReader


@dataclass(frozen=True)
class Listing:
    photographs: pa.Table
    withdrawn: pa.Array
    """The person of each photograph that was left out."""
    bad_cells: dict[str, int]


def open_reader(study: Study, name: str, *, quick: bool = False) -> Reader | None:
    """The reader of a cohort's records; None for a manifest, which has none."""
    settings = study.cohorts[name]
    if settings.format == "manifest":
        return None
    selection = Selection.of(study)
    if settings.format == "ukb":
        others = {study.output, *settings.image_folders, *withdrawal_files(settings.withdrawals)}
        others |= {*study.definitions.files, *(extra.file for extra in settings.extras)}
        return BiobankReader(settings, selection, others - {settings.path})
    if settings.format == "omop":
        return OmopReader(settings, selection, quick=quick)
    return HospitalReader(settings, selection)


def list_photographs(study: Study, name: str, reader: Reader | None, files: list[str]) -> Listing:
    """`files` are the cohort's `freshness.photograph_files`."""
    settings = study.cohorts[name]
    if reader is None:
        listed = _read_manifest(study, name)
        counts = manifests.bad_cells(listed).items()
        bad = {f"{settings.path}, column '{column}'": count for column, count in counts}
    else:
        quality = Quality()
        listed, bad = reader.photographs(files, quality), quality.bad_cells
    if not len(listed):
        raise InputError(f"{settings.path}: the cohort is empty, since no photograph is listed")
    withdrawals = read_withdrawals(settings.withdrawals, listed["person_id"])
    gone = has_withdrawn(listed["person_id"], withdrawals)
    kept = listed.filter(pc.invert(gone)).replace_schema_metadata()
    if not len(kept):
        raise InputError(f"{settings.path}: the cohort is empty, since everyone has withdrawn")
    return Listing(kept.sort_by("image_id"), listed["person_id"].filter(gone).combine_chunks(), bad)


def _read_manifest(study: Study, name: str) -> pa.Table:
    settings = study.cohorts[name]
    conditions = {
        each: Variable(each.replace("_", " "), "binary") for each in study.input_definitions
    }
    return manifests.read_manifest(
        settings.path,
        settings.image_folder,
        columns=settings.columns,
        event_codes=settings.event_codes,
        outcomes=study.outcomes,
        variables=variables_of(study.variables) | conditions,
    )
