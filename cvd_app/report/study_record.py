"""What a study's stages recorded that they did, read from where each stored it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pandas as pd
import pyarrow as pa

from cvd_core import storage, tables
from cvd_core.errors import InputError
from cvd_core.outputs import freshness, model_folder
from cvd_core.outputs.cohort_facts import CohortFacts
from cvd_core.outputs.explanations import ExplanationFacts
from cvd_core.outputs.model_folder import LEARNING_CURVES
from cvd_core.outputs.model_index import ModelIndex
from cvd_core.outputs.scoring_facts import ScoringFacts
from cvd_core.outputs.training_provenance import CohortSplit, describe_cohort
from cvd_core.provenance import Provenance
from cvd_core.study import Study


@dataclass(frozen=True)
class CohortRecord:
    built: Provenance
    scored: Provenance
    facts: CohortFacts
    scoring: ScoringFacts
    unscored: pd.DataFrame
    """Photographs without a score, by `model`, `status` and `reason`."""
    folds: int | None


@dataclass(frozen=True)
class ModelRecord:
    index: ModelIndex
    curves: pd.DataFrame | None
    brought: bool
    """Trained in another study."""
    refreshed: tuple[str, ...]
    """The cohorts whose people have changed since it learnt from them."""
    redefined: bool
    """It was brought, and learnt an outcome whose codes or rules in this study are others."""


@dataclass(frozen=True)
class StudyRecord:
    """Its counts are exact, so each goes through `Disclosure.counts` before it is shown."""

    cohorts: dict[str, CohortRecord]
    models: dict[str, ModelRecord]
    importance: pd.DataFrame | None
    sampled_shapley: list[str]
    """The models whose Shapley values were sampled."""
    titles: dict[str, str]
    """Of the outcomes that have one. A manifest's unnamed label is not taken for CVD."""

    @property
    def definitions(self) -> dict[str, dict[str, Any]]:
        """Every definition that was matched against records."""
        matched = (cohort.facts.definitions for cohort in self.cohorts.values())
        return {name: definition for each in matched for name, definition in each.items()}


def source_files(study: Study) -> Iterator[str]:
    """The small files that a study's report reads. Its index stands for the whole analysis."""
    for folder in freshness.model_folders(study).values():
        yield from (storage.join(folder, name) for name in (freshness.MODEL_INDEX, LEARNING_CURVES))
    if _is_explained(study):
        yield study.layout.importance


def names_outcomes(study: Study) -> bool:
    """Whether the study file says what its outcomes are, which a manifest's `label` does not."""
    return "outcomes" in study.model_fields_set or study.preset == "paper"


def wording_settings(study: Study) -> dict[str, Any]:
    """The settings that change no result, but what a report leads with and calls the outcome."""
    named = names_outcomes(study)
    return {"order": list(study.models or []), "names_outcomes": named, "preset": study.preset}


def _is_explained(study: Study) -> bool:
    current = tables.is_current(study.layout.explanations, freshness.explanations_provenance(study))
    return current and storage.exists(study.layout.importance)


def _unscored(location: str) -> pd.DataFrame:
    why, parts = ["model", "status", "reason"], []
    with tables.open_published(location) as scores:
        for batch in scores.iter_batches(columns=why):
            counted = pa.table(batch).group_by(why).aggregate([([], "count_all")])
            parts.append(counted.to_pandas())
    counts = pd.concat(parts or [pd.DataFrame(columns=[*why, "count_all"])]).fillna({"reason": ""})
    total = counts[counts["status"] != "ok"].groupby(why)["count_all"].sum()
    return total.rename("photographs").reset_index()


def _cohort(study: Study, name: str) -> CohortRecord:
    built = freshness.stored(study.layout.cohort(name), "cohort")
    scored = freshness.stored(study.layout.scores(name), "score")
    folded = tables.read_provenance(study.layout.cross_validation(name))
    facts = CohortFacts.of(built)
    if facts is None:
        raise InputError(f"cvd {built.release} did not record how it built {name}. Run `cvd run`.")
    return CohortRecord(
        built,
        scored,
        facts,
        ScoringFacts.of(scored),
        _unscored(study.layout.scores(name)),
        folded.settings["folds"] if folded else None,
    )


def _is_redefined(index: ModelIndex, study: Study) -> bool:
    if index.outcome not in study.outcomes or index.outcome not in index.definitions:
        return False
    here = study.definitions.record(index.outcome)
    return any(
        here.get(key, then) != then for key, then in index.definitions[index.outcome].items()
    )


def _model(study: Study, folder: str, now: dict[str, CohortSplit]) -> ModelRecord:
    brought = folder in study.trained_models
    index, curves = model_folder.read_index(folder), storage.join(folder, LEARNING_CURVES)
    then = [] if brought else [seen.cohort for seen in index.trained_on]
    changed = (c.cohort for c in then if c.cohort in now and now[c.cohort].everyone != c.everyone)
    return ModelRecord(
        index,
        tables.read_csv(curves, ["phase"]) if storage.exists(curves) else None,
        brought,
        tuple(dict.fromkeys(changed)),
        brought and _is_redefined(index, study),
    )


def _titles(study: Study, cohorts: dict[str, CohortRecord]) -> dict[str, str]:
    titles = {}
    for outcome in study.outcomes if names_outcomes(study) else []:
        definition = study.definitions.resolve(outcome)
        titles[outcome] = definition.title if definition else outcome.replace("_", " ")
    for cohort in cohorts.values():
        titles |= {name: matched["title"] for name, matched in cohort.facts.definitions.items()}
    return titles


def read_study(study: Study) -> StudyRecord:
    cohorts = {name: _cohort(study, name) for name in study.cohorts}
    now = {name: describe_cohort(study, name) for name in study.development_cohorts}
    models = {
        name: _model(study, folder, now) for name, folder in freshness.model_folders(study).items()
    }
    importance, sampled = None, []
    if _is_explained(study):
        importance = tables.read_csv(study.layout.importance, ["cohort", "model", "feature"])
        explained = ExplanationFacts.of(freshness.stored(study.layout.explanations, "explain"))
        sampled = [name for name, model in explained.models.items() if model.sampled_orders]
    return StudyRecord(cohorts, models, importance, sampled, _titles(study, cohorts))
