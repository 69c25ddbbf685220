"""Choosing a cohort's reader, and listing the photographs of the people who have not withdrawn."""

from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from cvd_core.errors import InputError
from cvd_core.inputs import manifests
from cvd_core.inputs.withdrawals import has_withdrawn, read_withdrawals, withdrawal_files
from cvd_core.settings.cohorts import CohortSettings
from cvd_core.study import Study
from spark_etl.sources.hospital import HospitalTables
from spark_etl.sources.ledger import Ledger
from spark_etl.sources.omop import Omop
from spark_etl.sources.source import Source
from spark_etl.sources.ukb import Biobank


@dataclass(frozen=True)
class Listing:
    photographs: pa.Table
    withdrawn: pa.Array
    """The person of each photograph that was left out."""
    bad_cells: dict[str, int]


def open_source(study: Study, name: str) -> Source | None:
    """The reader of a cohort's records; None for a manifest, which has none."""
    settings = study.cohorts[name]
    if settings.format == "manifest":
        return None
    if settings.format == "ukb":
        extras = [extra.file for extra in settings.extras]
        others = [study.output, str(settings.images), *extras, *withdrawal_files(settings)]
        return Biobank(settings, study.definitions, set(others) - {settings.path})
    reader = Omop if settings.format == "omop" else HospitalTables
    return reader(settings, study.definitions)


def list_photographs(settings: CohortSettings, source: Source | None, files: list[str]) -> Listing:
    if source is None:
        listed = manifests.read_manifest(settings.path, settings.images)
        counts = manifests.bad_cells(listed).items()
        bad = {f"{settings.path}, column '{column}'": count for column, count in counts}
    else:
        ledger = Ledger()
        listed, bad = source.photographs(files, ledger), ledger.bad_cells
    if not len(listed):
        raise InputError(f"{settings.path}: the cohort is empty, since no photograph is listed")
    gone = has_withdrawn(listed["person_id"], read_withdrawals(settings, listed["person_id"]))
    kept = listed.filter(pc.invert(gone))
    if not len(kept):
        raise InputError(f"{settings.path}: the cohort is empty, since everyone has withdrawn")
    return Listing(kept, listed["person_id"].filter(gone).combine_chunks(), bad)
