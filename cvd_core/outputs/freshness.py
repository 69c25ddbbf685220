"""The provenance that each stage's result would have if it were made now.

A result is current if its stored provenance has the same fingerprint. No engine is needed to tell,
so a Ray job can refuse an outdated cohort and a Spark job outdated scores.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

from cvd_core import storage, tables
from cvd_core.catalogue import MODELS
from cvd_core.errors import InputError
from cvd_core.outputs.provenance import Provenance, fingerprint
from cvd_core.settings.cohorts import CohortSettings
from cvd_core.study import Study

MODEL_INDEX = "model.json"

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


def _once(key: tuple[str, ...], look: Callable[[], Found]) -> Found:
    seen = _seen.get({})
    if key not in seen:
        seen[key] = look()
    return seen[key]


def photograph_files(settings: CohortSettings) -> list[str]:
    """The files below `images`, if the cohort is made from their names and not from a table."""
    return storage.list_locations(str(settings.images)) if settings.format == "ukb" else []


def _listings(study: Study, settings: CohortSettings, locations: list[str]) -> dict[str, str]:
    # The output may lie inside an input folder, and must not outdate itself.
    skip = [study.output, *filter(None, [settings.images])]
    return {at: fingerprint(storage.glob(at, skip=skip)) for at in locations}


def _cohort_inputs(
    study: Study, settings: CohortSettings, files: list[str] | None
) -> dict[str, str]:
    inputs = _listings(study, settings, settings.record_locations())
    names = "\n".join(photograph_files(settings) if files is None else files)
    return inputs | {"photographs": fingerprint(names)}


def cohort_provenance(study: Study, cohort: str, files: list[str] | None = None) -> Provenance:
    """`files` are the cohort's `photograph_files`, if the caller has listed them already."""
    settings = study.cohorts[cohort]
    records = _once(("inputs", cohort), lambda: _cohort_inputs(study, settings, files))
    return Provenance(
        kind="cohort",
        settings={
            "cohort": settings.model_dump(mode="json"),
            "definitions": study.definitions.model_dump(mode="json"),
            "seed": study.seed,
        },
        upstream=records | _listings(study, settings, settings.withdrawals),
        synthetic=study.synthetic,
    )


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
    wanted = study.wanted_models if study.development_cohorts else []
    here = {name: study.layout.model(name) for name in wanted if MODELS[name].has_folder}
    finished = {n: f for n, f in here.items() if storage.exists(storage.join(f, MODEL_INDEX))}
    for folder in study.trained_models:
        if not storage.exists(storage.join(folder, MODEL_INDEX)):
            raise InputError(f"trained_models: {folder} is not a model folder (no {MODEL_INDEX}).")
    return finished | {storage.name(folder): folder for folder in study.trained_models}


def _model_fingerprints(study: Study) -> dict[str, str]:
    return {
        f"model {name}": fingerprint(storage.read_bytes(storage.join(folder, MODEL_INDEX)).hex())
        for name, folder in model_folders(study).items()
    }


def _photographs_fingerprint(study: Study, cohort: str) -> str:
    uris = tables.read_table(study.layout.cohort(cohort), ["image_uri"])["image_uri"]
    return fingerprint(sorted(storage.stat_many(uris.drop_null().to_pylist()).values()))


def scores_provenance(study: Study, cohort: str) -> Provenance:
    rows = stored(study.layout.cohort(cohort), "cohort").fingerprint
    photographs = _once(
        ("photographs", cohort, rows), lambda: _photographs_fingerprint(study, cohort)
    )
    return Provenance(
        kind="scores",
        settings={"scoring": study.scoring.model_dump(mode="json"), "models": study.wanted_models},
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
    return _after_scoring(study, "analysis", study.analysis.model_dump(mode="json"))


def explanations_provenance(study: Study) -> Provenance:
    return _after_scoring(study, "explanations", study.explanations.model_dump(mode="json"))
