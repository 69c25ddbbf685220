"""The rows that training may use: the development cohorts', and those that pretrain."""

from dataclasses import dataclass

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from cvd_core import storage, tables
from cvd_core.covariates import matching_column
from cvd_core.inputs.manifests import read_manifest
from cvd_core.inputs.withdrawals import has_withdrawn, loosely, read_withdrawals
from cvd_core.outputs.feature_store import PRETRAINING
from cvd_core.provenance import fingerprint
from cvd_core.splits import DEVELOPMENT, stratified_folds, uniform
from cvd_core.study import Study

OUTCOME_COLUMNS = ("label", "time_years", "event", "exclusion")
_PHOTOGRAPH = ["person_id", "image_id", "image_uri"]

# Columns that training adds. A user's column never has such a name, since they begin with a space.
COHORT, FILE, FILE_SIZE, PERSON = " cohort", " file", " file size", " person"
UNDERSAMPLING, VALIDATION, FOLD_DRAW = " undersampling", " validation", " folds"


def development_rows(study: Study) -> pd.DataFrame:
    """Both splits of every development cohort, in an order that depends on content alone.

    A column that a cohort lacks is empty.
    """
    outcomes = [name for o in study.outcomes for name in columns_of(o, study.primary_outcome)]
    columns = list(dict.fromkeys([*_PHOTOGRAPH, "split", *outcomes, *study.input_columns]))
    cohorts = [_read(study, c, columns).assign(**{COHORT: c}) for c in study.development_cohorts]
    rows = _with_files(pd.concat(cohorts).reindex(columns=[*columns, COHORT]))
    codes, people = pd.factorize(rows["person_id"].fillna(""))
    added = {PERSON: codes, UNDERSAMPLING: uniform(rows["image_id"], study.seed, "undersampling")}
    for purpose in (VALIDATION, FOLD_DRAW):
        added[purpose] = uniform(people, study.seed, purpose.strip())[codes]
    return rows.assign(**added)


def columns_of(outcome: str, primary: str) -> dict[str, str]:
    """An outcome's columns in the cohort, each with the plain name that targets know it by."""
    own = tables.OutcomeColumns(outcome)
    return {name if outcome == primary else getattr(own, name): name for name in OUTCOME_COLUMNS}


def folds_of(rows: pd.DataFrame, count: int) -> pd.Series:
    """Each row's fold, by person, stratified by the outcome under its plain names."""
    is_eligible = rows["exclusion"].fillna("") == ""
    label, event = (rows[name].astype(float).fillna(0) for name in ("label", "event"))
    stratum = ((label == 1) * 8 + (event == 1) * 4 + (event == 2) * 2 + 1) * is_eligible
    people = rows[[FOLD_DRAW]].assign(stratum=stratum).groupby(rows[PERSON]).max()
    folds = stratified_folds(people[FOLD_DRAW].to_numpy(), people["stratum"].to_numpy(), count)
    return rows[PERSON].map(pd.Series(folds, people.index))


def photographs_of(rows: pd.DataFrame) -> pd.DataFrame:
    """These rows as the feature store asks for them."""
    return rows[[COHORT, "image_id", "image_uri"]].rename(columns={COHORT: "cohort"})


def held_out_rows(study: Study) -> pd.DataFrame:
    """The photographs of everyone on whom a model may be evaluated."""
    rows = pd.concat(_read(study, name, [*_PHOTOGRAPH, "split"]) for name in study.cohorts)
    return rows if study.training.folds else rows[rows["split"].fillna(DEVELOPMENT) != DEVELOPMENT]


@dataclass(frozen=True)
class Pretraining:
    rows: pd.DataFrame
    held_out: int = 0
    """How many of a manifest's photographs belong to held-out people."""
    digests: tuple[str, ...] = ()
    """Of those people, and of them with the withdrawn. A withdrawal changes only one."""


def pretraining_rows(study: Study, development: pd.DataFrame) -> Pretraining:
    """The manifest's photographs without held-out or withdrawn people, or else development's."""
    settings = study.training
    if settings.pretraining_manifest is None:
        # A filter may set people aside for another cohort, and another exclusion may hide it.
        is_filtered = development[COHORT].map(lambda name: bool(study.cohorts[name].filters))
        is_aside = is_filtered & (development["exclusion"].fillna("") != "")
        own = development[(development["split"] == DEVELOPMENT) & ~is_aside]
        return Pretraining(own.dropna(subset=FILE))
    listed = read_manifest(settings.pretraining_manifest, settings.pretraining_images)
    withdrawals = read_withdrawals(
        [at for each in study.cohorts.values() for at in each.withdrawals]
    )
    evaluated = pa.array(held_out_rows(study)["person_id"].dropna().tolist(), pa.string())
    people = listed["person_id"]
    withdrawn = has_withdrawn(people, withdrawals)
    held_out = pc.and_not(pc.is_in(loosely(people), loosely(evaluated)), withdrawn)
    barred = pc.or_(held_out, withdrawn)
    allowed = listed.filter(pc.invert(barred)).select(_PHOTOGRAPH).to_pandas()
    return Pretraining(
        _with_files(allowed.assign(**{COHORT: PRETRAINING})).dropna(subset=FILE),
        len(people.filter(held_out)),
        tuple(fingerprint(sorted(set(people.filter(m).to_pylist()))) for m in (held_out, barred)),
    )


def _read(study: Study, cohort: str, columns: list[str]) -> pd.DataFrame:
    with tables.open_published(study.layout.cohort(cohort)) as parquet:
        stored = {name: matching_column(name, parquet.schema_arrow.names) for name in columns}
        table = parquet.read(list(set(filter(None, stored.values()))))
    return pa.table({name: table[own] for name, own in stored.items() if own}).to_pandas()


def _with_files(rows: pd.DataFrame) -> pd.DataFrame:
    """Add a key that changes when a photograph does, and is empty where there is none."""
    rows = rows.sort_values(["image_id", "person_id"], kind="stable", ignore_index=True)
    found = storage.stat_many(rows["image_uri"].dropna())
    files = [found.get(uri) for uri in rows["image_uri"]]
    named = zip(rows["image_id"], files, strict=True)
    keys = [file and f"{image}/{file.size}/{file.version}" for image, file in named]
    return rows.assign(**{FILE: keys, FILE_SIZE: [file.size if file else 0 for file in files]})
