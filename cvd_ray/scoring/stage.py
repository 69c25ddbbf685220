"""The scoring stage, for a study and for a bare manifest."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import get_args

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import ValidationError

from cvd_core import progress, storage, tables
from cvd_core.clinical.equations import EQUATIONS
from cvd_core.clinical.variables import Variable, variables_of
from cvd_core.errors import InputError
from cvd_core.inputs import manifests
from cvd_core.layout import Layout
from cvd_core.outputs import freshness
from cvd_core.outputs.feature_store import keep_only, store_of
from cvd_core.outputs.model_index import ModelIndex
from cvd_core.provenance import Provenance, fingerprint
from cvd_core.ready_made_risks import check_ready_made_risks
from cvd_core.settings.scoring import Precision, ScoringSettings
from cvd_core.settings.variables import VariableSettings
from cvd_core.study import Study
from cvd_ray.features.reading import patiently
from cvd_ray.features.store import forget_old_crops
from cvd_ray.scoring.cohort import ALWAYS_READ, columns_matching, prepare_scoring
from cvd_ray.scoring.models import Model, open_model
from cvd_ray.scoring.rows import SCHEMA, Scorer
from cvd_ray.scoring.untrained import Ensemble, ReadyMadeRisk, RiskEquation

_MANIFEST = "manifest"


def score_study(study: Study) -> None:
    """Score each cohort whose scores are outdated, with every model that the study has."""
    expected = {
        cohort: patiently(partial(freshness.scores_provenance, study, cohort))
        for cohort in study.cohorts
    }
    outdated = [c for c in expected if not tables.is_current(study.layout.scores(c), expected[c])]
    for cohort in study.cohorts:
        if cohort in outdated:
            listed = tables.read_table(study.layout.cohort(cohort), ["image_id"])
            _tidy(store_of(study.layout, cohort), listed["image_id"])
        else:
            progress.say(f"The scores of {cohort} are up to date.")
    if not outdated:
        return
    folders = freshness.model_folders(study)
    models = [open_model(name, folder, study.scoring.passes) for name, folder in folders.items()]
    untrained = list(_untrained_models(study, models))
    if not models and not (study.names_models and untrained and not _awaits_training(study)):
        raise InputError("There is no model to score with. Run `cvd train`, or set trained_models.")
    check_ready_made_risks(study)
    # The first to be scored settles the precision, and a small cohort has too few to try it on.
    for cohort in sorted(outdated, key=lambda name: -_row_count(study.layout.cohort(name))):
        progress.say(f"Scoring {cohort}")
        _score_cohort(study, cohort, models, untrained, expected[cohort])


def _awaits_training(study: Study) -> bool:
    return any(spec.is_trained for spec in study.model_specs.values())


def _untrained_models(study: Study, trained: Sequence[Model]) -> Iterator[Scorer]:
    kinds = {model.name: model.index.score_kind for model in trained}
    region = study.scoring.score2_region
    for name, spec in study.model_specs.items():
        if name in kinds:
            continue
        if spec.column:
            yield ReadyMadeRisk(name, spec.column)
        elif spec.members and all(kinds.get(m) == spec.score_kind for m in spec.members):
            regression, network = spec.members
            yield Ensemble(name, regression, network)
        elif spec.method == "equation" and (region or not EQUATIONS[name].regions):
            yield RiskEquation(name, region if EQUATIONS[name].regions else None)
        elif spec.method == "equation" and study.names_models:
            raise InputError(f"{name} needs score2_region under [scoring].")


def _score_cohort(
    study: Study, cohort: str, models: list[Model], untrained: list[Scorer], expected: Provenance
) -> None:
    scorers: list[Scorer] = [*models, *untrained]
    wanted = set(ALWAYS_READ).union(*(scorer.columns for scorer in scorers))
    with tables.open_published(study.layout.cohort(cohort)) as parquet:
        rows = parquet.read(columns_matching(wanted, parquet.schema_arrow.names))
    rows = rows.combine_chunks()  # or each later step would make a copy of its own
    equations = [scorer for scorer in untrained if isinstance(scorer, RiskEquation)]
    unfit = [e for e in equations if not (study.names_models or e.fits_any(rows))]
    kept = [scorer for scorer in untrained if scorer not in unfit]
    scoring = prepare_scoring(rows, models, kept, study.scoring, study.layout, cohort)
    with tables.publishing_table(study.layout.scores(cohort), SCHEMA, expected) as writer:
        for scores in scoring.scores():
            writer.write(scores)
        facts = scoring.facts()
        facts.score2_region = next((e.region for e in equations if e.region and e in kept), None)
        writer.provenance = expected.with_facts(**facts.model_dump(mode="json"))
    scoring.tally.tell(rows)


def _row_count(location: str) -> int:
    with tables.open_published(location) as parquet:
        return parquet.metadata.num_rows


def _tidy(store: str, image_ids: pa.ChunkedArray) -> None:
    """Delete what can never be used again, before anything that may fail."""
    forget_old_crops(store)
    keep_only(store, image_ids)


def score_manifest(
    model: str, manifest: str, out: str, precision: str = "auto", images: str | None = None
) -> str:
    """Score a manifest with one model folder. Returns the location of the scores."""
    if precision not in get_args(Precision):
        raise InputError(f"The precision must be one of {', '.join(get_args(Precision))}.")
    settings = ScoringSettings.model_validate({"precision": precision})
    opened = open_model(storage.name(model), model, settings.passes)
    listed = manifests.read_manifest(manifest, images, variables=_variables_known_to(opened.index))
    for column, count in manifests.bad_cells(listed).items():
        progress.say(f"{count:,} cells of {column} could not be used, and count as missing.")
    layout, location = Layout(out), storage.join(out, "scores.parquet")
    _tidy(store_of(layout, _MANIFEST), listed["image_id"])
    scoring = prepare_scoring(listed, [opened], [], settings, layout, _MANIFEST)
    scores = pa.concat_tables(scoring.scores()).select(SCHEMA.names)
    upstream = {"manifest": fingerprint(storage.stat(manifest)), "model": opened.identity}
    provenance = Provenance(
        kind="scores",
        settings={"scoring": settings.model_dump(mode="json")},
        upstream=upstream,
        facts=scoring.facts().model_dump(mode="json"),
    )
    tables.publish_table(location, _beside_the_manifest(scores, listed), provenance)
    scoring.tally.tell(listed)
    return location


def _variables_known_to(index: ModelIndex) -> dict[str, Variable]:
    """Return the variables as the model's study had them, so that ranges and yes or no apply."""
    declared, histories = {}, {}
    for name in index.definitions.keys() & {*index.inputs, *index.target.columns}:
        try:
            declared[name] = VariableSettings.model_validate(index.definitions[name])
        except ValidationError:  # a definition's record
            histories[name] = Variable(name, "binary")
    return histories | variables_of(declared)


def _beside_the_manifest(scores: pa.Table, listed: pa.Table) -> pa.Table:
    """Return the scores in the manifest's order, with the columns that `cvd analyze` will need."""
    scores = scores.take(pc.sort_indices(pc.sort_indices(listed["image_id"])))
    for name in listed.column_names:
        if name not in (*SCHEMA.names, "image_uri") and listed[name].null_count < len(listed):
            scores = scores.append_column(name, listed[name])
    return scores
