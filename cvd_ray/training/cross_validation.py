"""The table of out-of-fold scores, one for each development cohort."""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from cvd_core import storage, tables
from cvd_core.outputs import model_folder
from cvd_core.provenance import Provenance, fingerprint
from cvd_core.study import Study
from cvd_ray.networks.ensemble import ensemble_mean
from cvd_ray.networks.predictor import Summary
from cvd_ray.training.jobs import SCORED, Job
from cvd_ray.training.plan import Plan
from cvd_ray.training.results import read_fold
from cvd_ray.training.rows import COHORT

_FURTHER = {
    "corrected_score": pa.float64(),
    "gap": pa.float64(),
    "content_hash": pa.string(),
    "fold": pa.int8(),
}
SCHEMA = pa.schema([*tables.SCORES, *(pa.field(*column) for column in _FURTHER.items())])
_FOLDS_OF = "folds of "


def stored_fingerprints(study: Study) -> dict[str, str]:
    """The fingerprint of each model's folds, if every development cohort's table holds them."""
    upstream = _stored_upstream(study)
    return {name: upstream[_FOLDS_OF + name] for name in upstream if _FOLDS_OF + name in upstream}


def _stored_upstream(study: Study) -> dict[str, str]:
    shared: set[tuple[str, str]] | None = None
    for cohort in study.development_cohorts:
        made = tables.read_provenance(study.layout.cross_validation(cohort))
        own = set(made.upstream.items()) if made and made.settings == _settings(study) else set()
        shared = own if shared is None else shared & own
    return dict(shared or ())


def publish(
    plan: Plan, kept: Mapping[str, str], folds: Mapping[str, list[Job]], hashes: pd.Series
) -> None:
    """Write the rows of `folds`, beside the stored rows of the `kept` models."""
    study = plan.study
    made = {m.spec.name: m.folds_fingerprint for m in plan.models if m.spec.name in folds}
    upstream: dict[str, str] = {}
    for name, own in {**made, **kept}.items():
        model = model_folder.read_index(study.layout.model(name))
        upstream |= {name: model.fingerprint, _FOLDS_OF + name: own}
    ensembles = {
        spec.name: spec.members
        for spec in plan.specs.values()
        if spec.members and upstream.keys() >= set(spec.members)
    }
    upstream |= {name: fingerprint([upstream[m] for m in of]) for name, of in ensembles.items()}
    for cohort in study.cohorts:
        if not (upstream and cohort in study.development_cohorts):
            storage.delete(study.layout.cross_validation(cohort))
    if not upstream or upstream == _stored_upstream(study):
        return
    provenance = Provenance(
        kind="cross_validation",
        settings=_settings(study),
        upstream=upstream,
        synthetic=study.synthetic,
    )
    for cohort in study.development_cohorts:
        location, members = study.layout.cross_validation(cohort), {}
        with tables.publishing_table(location, SCHEMA, provenance) as table:
            for name, rows in _by_model(plan, cohort, kept, folds, hashes):
                table.write(rows)
                if any(name in of for of in ensembles.values()):
                    members[name] = rows
            for name, of in ensembles.items():
                table.write(_ensemble(name, [members[member] for member in of]))


def _settings(study: Study) -> dict[str, object]:
    return {"folds": study.training.folds, "seed": study.seed, "passes": study.scoring.passes}


def _by_model(
    plan: Plan,
    cohort: str,
    kept: Mapping[str, str],
    folds: Mapping[str, list[Job]],
    hashes: pd.Series,
) -> Iterator[tuple[str, pa.Table]]:
    is_here = (plan.rows[COHORT] == cohort).to_numpy()
    named = plan.rows[["person_id", "image_id"]].assign(content_hash=hashes)
    schema = pa.schema(dict.fromkeys(named, pa.string()))
    photographs = pa.Table.from_pandas(named.astype(object), schema, preserve_index=False)
    if kept:
        earlier = tables.read_table(plan.study.layout.cross_validation(cohort), SCHEMA.names)
        earlier = earlier.filter(pc.is_in(earlier["image_id"], photographs["image_id"]))
        yield from ((name, earlier.filter(pc.equal(earlier["model"], name))) for name in kept)
    for name, jobs in folds.items():
        yield name, pa.concat_tables(_fold_rows(name, job, photographs, is_here) for job in jobs)


def _fold_rows(name: str, job: Job, photographs: pa.Table, is_here: np.ndarray) -> pa.Table:
    """Only rows that have a score: scores.parquet says why another has none."""
    places, summary = np.flatnonzero(job.roles == SCORED), read_fold(job)
    wanted = is_here[places] & ~np.isnan(summary.score)
    rows, count = photographs.take(places[wanted]), int(wanted.sum())
    same = {"model": name, "status": "ok", "reason": None, "fold": job.fold}
    columns = {column: rows[column] for column in rows.column_names}
    columns |= {column: pa.repeat(value, count) for column, value in same.items()}
    columns |= Summary(*(values[wanted] for values in summary)).columns()
    return pa.table(columns).select(SCHEMA.names).cast(SCHEMA)


def _ensemble(name: str, members: list[pa.Table]) -> pa.Table:
    """Return the ensemble's rows, for the photographs that both of its members scored."""
    frames = [member.to_pandas().set_index("image_id") for member in members]
    shared = pd.concat(frames, axis=1, join="inner").index
    regression, network = (frame.loc[shared] for frame in frames)
    mean = ensemble_mean(_summary(regression), _summary(network))
    rows = network.assign(model=name, **mean._asdict()).astype({"confident": "boolean"})
    return pa.Table.from_pandas(rows.reset_index(), SCHEMA, preserve_index=False)


def _summary(rows: pd.DataFrame) -> Summary:
    return Summary(*(rows[column].to_numpy(float, na_value=np.nan) for column in Summary._fields))
