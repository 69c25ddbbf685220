"""Reads a study's cohorts, models and scores, and makes every sample that is to be analysed."""

from collections.abc import Iterator, Mapping
from operator import itemgetter
from typing import Any

import numpy as np
import pyarrow as pa

from cvd_core import progress, tables
from cvd_core.errors import InputError, suggestion
from cvd_core.inputs.delimited import header_key
from cvd_core.outputs.analysis_facts import ModelFacts, UnitFacts
from cvd_core.results import CROSS_VALIDATION
from cvd_core.settings.analysis import AnalysisSettings
from cvd_core.splits import DEVELOPMENT
from cvd_core.study import Study
from spark_etl.analysis.assembly import check_columns
from spark_etl.analysis.counts import Counts
from spark_etl.analysis.prepared import Prepared
from spark_etl.analysis.sample import Sample, replacing
from spark_etl.analysis.study import joining
from spark_etl.analysis.study.baseline import describe_split
from spark_etl.analysis.study.joining import ScoredCohort
from spark_etl.analysis.study.leaks import Leaks, Overlap, across_folds
from spark_etl.analysis.study.models import StudyModels, read_indexes
from spark_etl.analysis.study.recalibration import Recalibrator
from spark_etl.analysis.study.samples import Evaluation, split_of
from spark_etl.analysis.study.splits import EVALUATED, choose_unit, in_split


def check_cohort_rows(study: Study, name: str, rows: pa.Table) -> None:
    """Refuse now, from a cohort's rows alone, what its analysis would refuse after the scoring."""
    check_columns(_as_named(rows, study.analysis), study.analysis, f"Cohort '{name}'")
    if study.analysis.unit == "person":
        choose_unit(study, name, joining.in_order(rows))


def prepare_study(study: Study) -> Prepared:
    overlap = _read(study)
    models, cohorts = overlap.models, overlap.cohorts
    units = {name: _unit(study, cohort) for name, cohort in cohorts.items()}
    development = {
        name: split_of(cohorts[name], DEVELOPMENT, models) for name in study.development_cohorts
    }
    recalibrator = Recalibrator(
        [(split, units[name].unit) for name, split in development.items()],
        study.horizon_years,
        study.seed,
    )
    baseline: list[dict[str, Any]] = []
    for name, split in development.items():
        ungradable = cohorts[name].ungradable[in_split(cohorts[name].rows, DEVELOPMENT)]
        baseline += describe_split(split, units[name].unit, ungradable)
    samples: list[Sample] = []
    counts = Counts()
    for cohort, name, leaks in _evaluated_splits(overlap):
        here, unit = in_split(cohort.rows, name), units[cohort.name].unit
        split = split_of(cohort, name, models)
        of_split = replacing(leaks, np.ndarray, itemgetter(here))
        samples += Evaluation(cohort, split, unit, models, of_split, recalibrator, counts).samples()
        baseline += describe_split(split, unit, cohort.ungradable[here])
    facts = {
        "source": "study",
        "outcomes": study.outcomes,
        "units": units,
        "models": _model_facts(overlap, samples),
        "recalibrations": recalibrator.facts,
        "shared_people": overlap.sharing,
    }
    return Prepared(samples, counts, facts, baseline)


def _read(study: Study) -> Overlap:
    rows = {
        name: _as_named(tables.read_table(study.layout.cohort(name)), study.analysis)
        for name in study.cohorts
    }
    _check_named_columns(rows, study.analysis)
    scores = {name: joining.read_scores(study.layout.scores(name)) for name in rows}
    scored = {model for table in scores.values() for model in table["model"].unique().to_pylist()}
    models = StudyModels(study, read_indexes(study), scored)
    cohorts = {name: joining.join_scores(name, rows[name], scores[name], models) for name in rows}
    overlap = Overlap(models, cohorts)
    for first, second in overlap.sharing:
        progress.say(
            f"{first} and {second} have people in common; "
            "those whom a model learnt from are left out of its evaluation."
        )
    return overlap


def _as_named(rows: pa.Table, settings: AnalysisSettings) -> pa.Table:
    """The rows with each column that the settings name also under that spelling, such as BMI."""
    by_key = {header_key(name): name for name in rows.column_names}
    for name in {*settings.subgroups, *settings.adjust_for} - {*rows.column_names}:
        if header_key(name) in by_key:
            rows = rows.append_column(name, rows[by_key[header_key(name)]])
    return rows


def _check_named_columns(cohorts: dict[str, pa.Table], settings: AnalysisSettings) -> None:
    known = sorted({column for rows in cohorts.values() for column in rows.column_names})
    for key in ("subgroups", "adjust_for"):
        for column in getattr(settings, key):
            if column not in known:
                hint = suggestion(column, known)
                raise InputError(f"analysis.{key}: no cohort has a column '{column}'. {hint}")
    for name, rows in cohorts.items():
        check_columns(rows, settings, f"Cohort '{name}'")


def _unit(study: Study, cohort: ScoredCohort) -> UnitFacts:
    chosen = choose_unit(study, cohort.name, cohort.rows)
    if chosen.reason == "eyes_differ":
        progress.say(
            f"{cohort.name}: some people's photographs of one visit differ in outcome, so each "
            "photograph is analysed, with intervals clustered by person."
        )
    return chosen


def _evaluated_splits(overlap: Overlap) -> Iterator[tuple[ScoredCohort, str, dict[str, Leaks]]]:
    """Each split that is evaluated, with its cohort and each model's leaks in that."""
    models = overlap.models
    folded = {
        name: cohort
        for name in models.study.development_cohorts
        if (cohort := joining.cross_validated(overlap.cohorts[name], models))
    }
    for name, cohort in overlap.cohorts.items():
        leaks = {model: overlap.leaks[model][name] for model in cohort.scores}
        _mention_copies(name, leaks)
        yield from ((cohort, s, leaks) for s in EVALUATED if in_split(cohort.rows, s).any())
        if name in folded:
            yield folded[name], CROSS_VALIDATION, leaks | _leaks_in_folds(name, folded, overlap)


def _leaks_in_folds(
    name: str, folded: Mapping[str, ScoredCohort], overlap: Overlap
) -> dict[str, Leaks]:
    nobody = np.zeros(len(folded[name].rows), bool)
    leaks = {m: Leaks(nobody, nobody) for m, of in overlap.models.facts.items() if of.recalibrates}
    for model in folded[name].folds:
        others = {other: cohort for other, cohort in folded.items() if model in cohort.folds}
        leaks[model] = across_folds(model, name, others, overlap.sharing)
    return leaks


def _mention_copies(cohort: str, leaks: dict[str, Leaks]) -> None:
    if copies := int(np.any([each.copies for each in leaks.values()], axis=0).sum()):
        progress.say(
            f"{cohort}: {copies:,} photograph(s) are copies of ones that a model learnt from. "
            "Their people are left out of its evaluation."
        )


def _model_facts(overlap: Overlap, samples: list[Sample]) -> dict[str, ModelFacts]:
    """The facts of the models that were evaluated: without follow-up, none is recalibrated."""
    evaluated = {model for sample in samples for model in sample.scores}
    facts = {}
    for name, model in overlap.models.facts.items():
        if model.recalibrates and name not in evaluated:
            continue
        if unchecked := overlap.unchecked(name):
            where = "elsewhere" if model.brought else "before its cohort's people changed"
            progress.say(
                f"{name} was trained {where}, and a model names nobody: make sure that it did "
                f"not learn from people of {' or '.join(unchecked)}."
            )
        equations = tuple(other for other in model.equations if other in evaluated)
        facts[name] = model.model_copy(
            update={"unchecked_overlap": unchecked, "equations": equations}
        )
    return facts
