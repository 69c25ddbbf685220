"""The rows that training may use: the development cohorts', and those that pretrain."""

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from cvd_core import storage, tables
from cvd_core.catalogue import RISK_FACTORS
from cvd_core.inputs.manifests import read_manifest
from cvd_core.inputs.withdrawals import has_withdrawn, loosely, read_withdrawals
from cvd_core.outputs.provenance import fingerprint
from cvd_core.splits import DEVELOPMENT
from cvd_core.study import Study

_PHOTOGRAPH = ["person_id", "image_id", "image_uri"]


def development_rows(study: Study) -> pd.DataFrame:
    """Both splits of every development cohort, in an order that depends on content alone."""
    columns = [*_PHOTOGRAPH, "split", "label", "exclusion", *RISK_FACTORS]
    cohorts = [
        _read(study, name, columns).assign(cohort=name) for name in study.development_cohorts
    ]
    return _with_files(pd.concat(cohorts))


def held_out_rows(study: Study) -> pd.DataFrame:
    """The photographs of everyone on whom a model may be evaluated."""
    rows = pd.concat(_read(study, name, [*_PHOTOGRAPH, "split"]) for name in study.cohorts)
    return rows[rows["split"].notna() & (rows["split"] != DEVELOPMENT)]


def pretraining_rows(study: Study, development: pd.DataFrame) -> tuple[pd.DataFrame, int]:
    """The manifest's photographs without held-out or withdrawn people, or else development's.

    Also returns how many of the manifest's were dropped as held out.
    """
    settings = study.training
    if settings.pretraining_manifest is None:
        return development[development["split"] == DEVELOPMENT].dropna(subset="file"), 0
    listed = read_manifest(settings.pretraining_manifest, settings.pretraining_images)
    withdrawn = pa.concat_arrays(list(map(read_withdrawals, study.cohorts.values())))
    listed = listed.filter(pc.invert(has_withdrawn(listed["person_id"], withdrawn)))
    held_out = pa.array(held_out_rows(study)["person_id"].dropna().tolist(), pa.string())
    allowed = listed.filter(pc.invert(pc.is_in(loosely(listed["person_id"]), loosely(held_out))))
    rows = _with_files(allowed.select(_PHOTOGRAPH).to_pandas()).dropna(subset="file")
    return rows, len(listed) - len(allowed)


def _read(study: Study, cohort: str, columns: list[str]) -> pd.DataFrame:
    return tables.read_table(study.layout.cohort(cohort), columns).to_pandas()


def _with_files(rows: pd.DataFrame) -> pd.DataFrame:
    """Add `file`, which changes when a photograph does and is empty where there is none."""
    rows = rows.sort_values(["image_id", "person_id"], kind="stable", ignore_index=True)
    found = storage.stat_many(rows["image_uri"].dropna())
    files = [found.get(uri) for uri in rows["image_uri"]]
    named = zip(rows["person_id"], rows["image_id"], files, strict=True)
    return rows.assign(
        file=[f and fingerprint([person, image, f.size, f.version]) for person, image, f in named],
        file_size=[file.size if file else 0 for file in files],
    )
