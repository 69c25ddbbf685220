"""The provenance that each stage's result would have if it were made now.

A result is current if its stored provenance has the same fingerprint. No engine is needed to tell,
so a Ray job can refuse an outdated cohort and a Spark job outdated scores.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import asdict
from typing import Any, TypeVar

from cvd_core import storage, tables
from cvd_core.errors import InputError
from cvd_core.provenance import Provenance, fingerprint
from cvd_core.settings.cohorts import CohortSettings
from cvd_core.study import Study

MODEL_INDEX = "model.json"
_FILES_AT_ONCE = 250_000

Found = TypeVar("Found")
_seen: ContextVar[dict[tuple[str, ...], Any]] = ContextVar("seen")


@contextmanager
def inputs_seen_once() -> Iterator[None]:
    """Within the block, one study's records and photographs are listed only once.

    Stored results are still read each time, since another run may replace them. So are withdrawal
    lists, so that a withdrawal takes effect at the next stage.
    """
    token = _seen.set({})
    try:
        yield
    finally:
        _seen.reset(token)


def once(key: tuple[str, ...], look: Callable[[], Found]) -> Found:
    """What `look` gives. Within `inputs_seen_once`, it is called only once for each key."""
    seen = _seen.get({})
    if key not in seen:
        seen[key] = look()
    return seen[key]


def photograph_files(settings: CohortSettings) -> list[str]:
    """The files below `images`, if the cohort is made from their names and not from a table."""
    folders = settings.image_folders if settings.format == "ukb" else []
    return [file for folder in folders for file in storage.list_locations(folder)]


def _listings(study: Study, settings: CohortSettings, locations: list[str]) -> dict[str, str]:
    # The output may lie inside an input folder, and must not outdate itself.
    skip = [study.output, *settings.image_folders]
    return {at: fingerprint(storage.glob(at, skip=skip)) for at in locations}


def _cohort_inputs(
    study: Study, settings: CohortSettings, files: list[str] | None
) -> dict[str, str]:
    inputs = _listings(study, settings, settings.record_locations())
    names = "\n".join(photograph_files(settings) if files is None else files)
    return inputs | {"photographs": fingerprint(names)}


def _catalog_rows(study: Study, cohort: str) -> dict[str, str]:
    """Only Spark can see a catalog, so it counts as unchanged until the cohort stage runs."""
    made = study.cohorts[cohort].database and tables.read_provenance(study.layout.cohort(cohort))
    return {"catalog": made.upstream.get("catalog", "")} if made else {}


def cohort_provenance(study: Study, cohort: str, files: list[str] | None = None) -> Provenance:
    """`files` are the cohort's `photograph_files`, if the caller has listed them already."""
    settings = study.cohorts[cohort]
    records = once(("inputs", cohort), lambda: _cohort_inputs(study, settings, files))
    lists = _listings(study, settings, [*settings.withdrawals, *study.definitions.files])
    return Provenance(
        kind="cohort",
        settings={
            "cohort": settings.model_dump(mode="json"),
            "outcomes": study.outcomes,
            "definitions": study.definitions.model_dump(mode="json"),
            "variables": {k: v.model_dump(mode="json") for k, v in study.variables.items()},
            "input_definitions": sorted(study.input_definitions),
            "seed": study.seed,
        },
        upstream=records | lists | _catalog_rows(study, cohort),
        synthetic=study.synthetic,
    )


def has_cohort(study: Study, cohort: str) -> bool:
    """Whether the cohort has been built, and is current."""
    return tables.is_current(study.layout.cohort(cohort), cohort_provenance(study, cohort))


def has_new_withdrawals(study: Study, cohort: str) -> bool:
    """Whether a withdrawal list has changed since the stored cohort was built."""
    settings, made = study.cohorts[cohort], tables.read_provenance(study.layout.cohort(cohort))
    lists = _listings(study, settings, settings.withdrawals)
    return made is not None and not lists.items() <= made.upstream.items()


def stored(location: str, command: str) -> Provenance:
    """The provenance of a result that the next stage needs, and `command` makes."""
    provenance = tables.read_provenance(location)
    if provenance is None:
        raise InputError(f"{location} does not exist yet. Run `cvd {command}` first.")
    return provenance


def require_current(location: str, expected: Provenance, command: str) -> None:
    """Refuse a result that `command` would make again, and say why."""
    made = stored(location, command)
    if made.fingerprint == expected.fingerprint:
        return
    if made.release != expected.release:
        cause = f"cvd {made.release} made it, and the rules of cvd {expected.release} may differ"
    elif made.upstream != expected.upstream:
        cause = "its inputs have changed"
    else:
        cause = "its settings have changed"
    raise InputError(f"{location} is outdated: {cause}. Run `cvd {command}` first, or `cvd run`.")


def model_folders(study: Study) -> dict[str, str]:
    """The finished model folders that this study scores with, by model name."""
    specs = study.model_specs if study.development_cohorts else {}
    here = {name: study.layout.model(name) for name, spec in specs.items() if spec.is_trained}
    finished = {n: f for n, f in here.items() if storage.exists(storage.join(f, MODEL_INDEX))}
    for folder in study.trained_models:
        if not storage.exists(storage.join(folder, MODEL_INDEX)):
            raise InputError(f"trained_models: {folder} is not a model folder (no {MODEL_INDEX}).")
    return finished | study.brought_models


def _model_fingerprints(study: Study) -> dict[str, str]:
    return {
        f"model {name}": fingerprint(storage.read_bytes(storage.join(folder, MODEL_INDEX)).hex())
        for name, folder in model_folders(study).items()
    }


def _photographs_fingerprint(study: Study, cohort: str) -> str:
    with tables.open_published(study.layout.cohort(cohort)) as rows:
        batches = rows.iter_batches(_FILES_AT_ONCE, columns=["image_uri"])
        found = (storage.stat_many(batch[0].drop_null().to_pylist()) for batch in batches)
        return fingerprint([fingerprint(sorted(files.values())) for files in found])


def scores_provenance(study: Study, cohort: str) -> Provenance:
    rows = stored(study.layout.cohort(cohort), "cohort").fingerprint
    photographs = once(
        ("photographs", cohort, rows), lambda: _photographs_fingerprint(study, cohort)
    )
    specs = [asdict(spec) for spec in study.model_specs.values()]
    return Provenance(
        kind="scores",
        settings={
            "scoring": study.scoring.model_dump(mode="json"),
            "models": specs,
            "horizon_years": study.horizon_years,
        },
        upstream={"cohort": rows, "photographs": photographs} | _model_fingerprints(study),
        synthetic=study.synthetic,
    )


def _after_scoring(study: Study, kind: str, section: dict[str, object]) -> Provenance:
    scores = {name: stored(study.layout.scores(name), "score") for name in study.cohorts}
    return Provenance(
        kind=kind,
        settings={kind: section, "seed": study.seed},
        upstream={f"scores {name}": made.fingerprint for name, made in scores.items()},
        synthetic=any(made.is_synthetic for made in scores.values()),
    )


def analysis_provenance(study: Study) -> Provenance:
    made = _after_scoring(study, "analysis", study.analysis.model_dump(mode="json"))
    layout = study.layout
    folds = {name: tables.read_provenance(layout.cross_validation(name)) for name in study.cohorts}
    upstream = {f"folds {name}": each.fingerprint for name, each in folds.items() if each}
    settings = {"horizon_years": study.horizon_years, "shared_ids": study.shared_ids}
    return made.model_copy(
        update={"settings": made.settings | settings, "upstream": made.upstream | upstream}
    )


def explanations_provenance(study: Study) -> Provenance:
    return _after_scoring(study, "explanations", study.explanations.model_dump(mode="json"))
