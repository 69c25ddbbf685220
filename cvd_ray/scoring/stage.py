"""The scoring stage, for a study and for a bare manifest."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import ValidationError

from cvd_core import progress, storage, tables
from cvd_core.catalogue import MODELS
from cvd_core.errors import InputError
from cvd_core.inputs import manifests
from cvd_core.outputs import freshness
from cvd_core.outputs.feature_store import keep_only
from cvd_core.outputs.layout import Layout
from cvd_core.outputs.provenance import Provenance, fingerprint
from cvd_core.settings.scoring import ScoringSettings
from cvd_core.study import Study
from cvd_ray.features.encoding import Encoded, encode_photographs
from cvd_ray.features.reading import patiently
from cvd_ray.scoring import precision, rows
from cvd_ray.scoring.models import Model, apply_heads, open_model
from cvd_ray.scoring.rows import Scored

_MANIFEST = "manifest"


def feature_store(layout: Layout, cohort: str) -> str:
    return layout.work("features", cohort)


def score_study(study: Study) -> None:
    """Score each cohort whose scores are outdated, with every model that the study has."""
    expected = {
        cohort: patiently(partial(freshness.scores_provenance, study, cohort))
        for cohort in study.cohorts
    }
    outdated = [c for c in expected if not tables.is_current(study.layout.scores(c), expected[c])]
    for cohort in study.cohorts:
        if cohort in outdated:
            # Before anything that can fail, so that a withdrawal takes effect regardless.
            _forget_others(study, cohort)
        else:
            progress.say(f"The scores of {cohort} are up to date.")
    if not outdated:
        return
    folders = freshness.model_folders(study)
    _check_wanted_models(study, folders)
    models = [open_model(name, folder, study.scoring.passes) for name, folder in folders.items()]
    # The first to be scored settles the precision, and a small cohort has too few to try it on.
    for cohort in sorted(outdated, key=lambda name: -_row_count(study.layout.cohort(name))):
        progress.say(f"Scoring {cohort}")
        _score(
            tables.read_table(study.layout.cohort(cohort), tables.COHORT.names),
            models,
            study.scoring,
            layout=study.layout,
            cohort=cohort,
            location=study.layout.scores(cohort),
            provenance=expected[cohort],
            derive=partial(_derived, study),
        )


def _row_count(location: str) -> int:
    with tables.open_published(location) as parquet:
        return parquet.metadata.num_rows


def score_manifest(
    model: str, manifest: str, out: str, precision: str = "auto", images: str | None = None
) -> str:
    """Score a manifest with one model folder. Returns the location of the scores."""
    try:
        settings = ScoringSettings.model_validate({"precision": precision})
    except ValidationError:
        raise InputError("The precision must be auto, float32 or bfloat16.") from None
    opened = open_model(storage.name(model), model, settings.passes)
    listed = manifests.read_manifest(manifest, images)
    for column, count in manifests.bad_cells(listed).items():
        progress.say(f"{count:,} cells of {column} could not be used, and count as missing.")
    layout, location = Layout(out), storage.join(out, "scores.parquet")
    keep_only(feature_store(layout, _MANIFEST), listed["image_id"])
    upstream = {"manifest": fingerprint(storage.stat(manifest)), "model": opened.identity}
    provenance = Provenance(
        kind="scores", settings={"scoring": settings.model_dump(mode="json")}, upstream=upstream
    )
    # With labels and follow-up beside them, the scores are ready for `cvd analyze --scores`.
    carried = [
        name
        for name in listed.column_names
        if name not in (*rows.SCHEMA.names, "image_uri") and listed[name].null_count < len(listed)
    ]
    _score(
        listed,
        [opened],
        settings,
        layout=layout,
        cohort=_MANIFEST,
        location=location,
        provenance=provenance,
        carried=carried,
    )
    return location


def _score(
    cohort_rows: pa.Table,
    models: Sequence[Model],
    settings: ScoringSettings,
    *,
    layout: Layout,
    cohort: str,
    location: str,
    provenance: Provenance,
    derive: Callable[[dict[str, Scored], pa.Table], Iterable[Scored]] = lambda *_: (),
    carried: Sequence[str] = (),
) -> None:
    _warn_of_empty_inputs(models, cohort_rows)
    store = feature_store(layout, cohort)
    models = precision.settle(models, cohort_rows, store, layout.root, settings)
    encoded: Encoded | None = None
    if encoders := [model.encoder for model in models if model.encoder]:
        encoded = encode_photographs(cohort_rows, encoders, store, settings)
    with progress.task("Applying the models"):
        figures = apply_heads(models, cohort_rows, encoded)
    scored = {m.name: rows.from_model(m, figures[m.name], cohort_rows) for m in models}
    results = [*scored.values(), *derive(scored, cohort_rows)]

    schema = pa.schema([*rows.SCHEMA, *map(cohort_rows.schema.field, carried)])
    counts = {}
    with tables.publishing_table(location, schema, provenance) as writer:
        for result in results:
            table = rows.as_table(result, cohort_rows, encoded and encoded.grading(encoders[0]))
            counts[result.name] = _tally(table["status"])
            writer.write(pa.table(table.columns + [cohort_rows[c] for c in carried], schema.names))
        writer.provenance = provenance.with_facts(
            counts=counts,
            precision={m.name: m.encoder.precision for m in models if m.encoder},
            synthetic=any(model.index.synthetic for model in models),
        )
    for name, count in counts.items():
        progress.say(f"  {name}: " + ", ".join(f"{n:,} {status}" for status, n in count.items()))
    if encoded:
        _tell_of_rejections(encoded.grading(encoders[0]), cohort_rows["label"])


def _tally(values: pa.ChunkedArray) -> dict[str, int]:
    found = Counter({row["values"]: row["counts"] for row in pc.value_counts(values).to_pylist()})
    return dict(found.most_common())


def _warn_of_empty_inputs(models: Sequence[Model], cohort_rows: pa.Table) -> None:
    for model in models:
        if empty := [n for n in model.risk_factors if not cohort_rows[n].drop_null()]:
            progress.say(f"{model.name} can score no row: none has {', '.join(empty)}.")


def _tell_of_rejections(outcomes: pa.Table, labels: pa.ChunkedArray) -> None:
    for reason, count in _tally(outcomes["reason"].drop_null()).items():
        progress.say(f"  photographs not used: {count:,} ({reason})")
    ungradable = pc.equal(outcomes["status"], "ungradable")
    for label, people in ((1, "cases"), (0, "controls")):
        among = ungradable.filter(pc.equal(labels, label))
        if len(among) and pc.any(ungradable).as_py():
            progress.say(f"  ungradable among {people}: {pc.mean(among).as_py():.1%}")


def _check_wanted_models(study: Study, folders: dict[str, str]) -> None:
    named = study.models or []
    if "score2" in named and not study.scoring.score2_region:
        raise InputError("score2 needs score2_region under [scoring].")
    only_equations = named and all(MODELS[name].family == "equation" for name in named)
    if not folders and not only_equations:
        raise InputError("There is no model to score with. Run `cvd train`, or set trained_models.")


def _derived(study: Study, scored: dict[str, Scored], cohort_rows: pa.Table) -> Iterator[Scored]:
    """The models without a folder. An equation that fits no row is left out unless named."""
    region = study.scoring.score2_region
    for kind in (MODELS[name] for name in study.wanted_models if name not in scored):
        if kind.family == "ensemble" and set(kind.members) <= set(scored):
            yield rows.from_ensemble(kind.name, *(scored[member] for member in kind.members))
        elif kind.family == "equation" and (region or kind.name != "score2"):
            result = rows.from_equation(kind.name, cohort_rows, region)
            if study.models or not np.isnan(result.figures.score).all():
                yield result


def _forget_others(study: Study, cohort: str) -> None:
    """Delete the features and scores of photographs that have left the cohort."""
    remaining = tables.read_table(study.layout.cohort(cohort), ["image_id"])
    keep_only(feature_store(study.layout, cohort), remaining["image_id"])
    location = study.layout.scores(cohort)
    storage.discard_unfinished(storage.parent(location))
    if (earlier := tables.read_provenance(location)) is None:
        return
    listed = pc.is_in(tables.read_table(location, ["image_id"])["image_id"], remaining["image_id"])
    if pc.any(pc.invert(listed)).as_py():
        outdated = earlier.model_copy(update={"upstream": {}})
        tables.publish_table(location, tables.read_table(location).filter(listed), outdated)
