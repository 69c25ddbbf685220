"""The analysis stage, for a study and for anyone's table of scores."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from uuid import uuid4

import numpy as np
import pandas as pd
import pyarrow as pa
from pydantic import ValidationError

from cvd_core import progress, results, storage, tables
from cvd_core.errors import InputError
from cvd_core.outputs import freshness
from cvd_core.outputs.provenance import Provenance, fingerprint
from cvd_core.results import Results
from cvd_core.settings.analysis import AnalysisSettings
from cvd_core.settings.base import as_list, suggestion
from cvd_core.splits import DEVELOPMENT
from cvd_core.study import Study
from spark_etl.analysis import study_samples
from spark_etl.analysis.assembly import check_columns
from spark_etl.analysis.baseline import describe_cohort
from spark_etl.analysis.estimates.sheet import Records
from spark_etl.analysis.joining import join_scores
from spark_etl.analysis.leaks import Leaks, StudyModels, find_leaks, sharing_identifiers
from spark_etl.analysis.plan import compute
from spark_etl.analysis.sample import Options, Sample
from spark_etl.analysis.scores_file import is_synthetic, read_scores
from spark_etl.analysis.study_samples import ScoredCohort


def analyze_study(study: Study) -> Results:
    """Analyse the internal and external splits into the study's `analysis` folder."""
    folder, provenance = study.layout.analysis, freshness.analysis_provenance(study)
    if not _is_current(folder, provenance):
        photographs = {name: tables.read_table(study.layout.cohort(name)) for name in study.cohorts}
        _check_named_columns(photographs, study.analysis)
        models = StudyModels.of(study)
        cohorts = join_scores(study, photographs, models)
        samples, records = _evaluation_samples(study, cohorts, models)
        records["baseline"] = [row for cohort in cohorts for row in _baseline(study, cohort)]
        records |= compute(samples, _options(study.analysis, study.seed))
        results.keep_previous(folder)
        provenance = provenance.with_facts(unchecked_overlap=models.unchecked_overlap())
        _publish(folder, records, samples, study.analysis, provenance)
    return results.load_results(folder)


def analyze_scores(
    scores: str | pd.DataFrame,
    columns: Sequence[str],
    out: str,
    *,
    subgroups: Sequence[str] = (),
    control_fraction: float | None = None,
    seed: int = 0,
    resamples: int = 1000,
) -> Results:
    """Analyse the score `columns` of a table, a row at a time and clustered by person, into `out`.

    `control_fraction` is the share of controls that were kept to train the models.
    """
    out, models = storage.resolve(out), list(dict.fromkeys(as_list(columns)))
    subgroups = as_list(subgroups)
    if not models:
        raise InputError("Name at least one score column.")
    if control_fraction is not None and not 0 < control_fraction <= 1:
        raise InputError("The control fraction must be above 0 and at most 1.")
    if seed < 0:
        raise InputError("The seed must be 0 or more.")
    try:
        settings = AnalysisSettings.model_validate(
            {"unit": "photograph", "subgroups": list(subgroups), "resamples": resamples}
        )
    except ValidationError as error:
        problem = error.errors()[0]
        message = problem["msg"].removeprefix("Value error, ")
        raise InputError(f"{problem['loc'][0]}: {message}") from None
    if isinstance(scores, pd.DataFrame):
        # Nothing tells whether a DataFrame has changed, so it is always analysed afresh.
        version, synthetic = uuid4().hex, False
    else:
        scores = storage.resolve(scores)
        version, synthetic = fingerprint([scores, storage.stat(scores)]), is_synthetic(scores)
    provenance = Provenance(
        kind="analysis",
        settings={
            "analysis": settings.model_dump(mode="json"),
            "seed": seed,
            "scores": models,
            "control_fraction": control_fraction,
        },
        upstream={"scores": version},
        synthetic=synthetic,
    )
    if not _is_current(out, provenance):
        with progress.task("Reading the scores"):
            sample = read_scores(scores, models, settings, control_fraction)
            pa.default_memory_pool().release_unused()
        records = compute([sample], _options(settings, seed))
        records["samples"] = [study_samples.sample_sizes(sample, model) for model in models]
        _publish(out, records, [sample], settings, provenance)
    return results.load_results(out)


def _is_current(folder: str, provenance: Provenance) -> bool:
    index = storage.join(folder, results.INDEX)
    current = tables.is_current(index, provenance) and results.is_whole(folder)
    if current:
        progress.say("The analysis is up to date.")
    return current


def _options(settings: AnalysisSettings, seed: int) -> Options:
    return Options(seed, settings.resamples, tuple(settings.years), settings.landmark_years)


def _check_named_columns(cohorts: dict[str, pa.Table], settings: AnalysisSettings) -> None:
    known = sorted({column for rows in cohorts.values() for column in rows.column_names})
    for key in ("subgroups", "adjust_for"):
        for column in getattr(settings, key):
            if column not in known:
                hint = suggestion(column, known)
                raise InputError(f"analysis.{key}: no cohort has a column '{column}'. {hint}")
    for name, rows in cohorts.items():
        check_columns(rows, settings, f"Cohort '{name}'")


def _evaluation_samples(
    study: Study, cohorts: list[ScoredCohort], models: StudyModels
) -> tuple[list[Sample], Records]:
    rows = {cohort.name: cohort.rows for cohort in cohorts}
    sharing = sharing_identifiers(rows)
    for first, second in sorted(pair for pair in sharing if pair[0] < pair[1]):
        progress.say(
            f"{first} and {second} have people in common; "
            "those whom a model learnt from are left out of its evaluation."
        )
    for model, unchecked in models.unchecked_overlap().items():
        progress.say(
            f"{model} was trained elsewhere, and a model names nobody: make sure that it did not "
            f"learn from people of {' or '.join(unchecked)}."
        )
    leaks = {
        model: find_leaks(rows, {name: models.closed_splits(model, name) for name in rows}, sharing)
        for model in {model for cohort in cohorts for model in cohort.scores}
    }
    samples, sizes = [], []
    for cohort in cohorts:
        here = {model: leaks[model][cohort.name] for model in cohort.scores}
        _mention_copies(cohort, here)
        for split in study_samples.evaluated_splits(cohort.rows):
            main, *relabelled = study_samples.samples_of(
                cohort, split, here, study.analysis, study.seed
            )
            samples += [main, *relabelled]
            sizes += [
                study_samples.sample_sizes(main, model)
                | study_samples.fate_of_photographs(cohort, split, model, here[model])
                for model in cohort.scores
            ]
    return samples, {"samples": sizes}


def _mention_copies(cohort: ScoredCohort, leaks: dict[str, Leaks]) -> None:
    if copies := int(np.any([each.copies for each in leaks.values()], axis=0).sum()):
        progress.say(
            f"{cohort.name}: {copies:,} photograph(s) are copies of ones that a model learnt from. "
            "Their people are left out of its evaluation."
        )


def _baseline(study: Study, cohort: ScoredCohort) -> Iterator[dict[str, object]]:
    index = [
        study_samples.analysed_rows(cohort.rows, split, study.analysis, study.seed)
        for split in (DEVELOPMENT, *study_samples.evaluated_splits(cohort.rows))
    ]
    photographs = cohort.rows.to_pandas()
    table = describe_cohort(cohort.name, photographs, photographs.iloc[np.concatenate(index)])
    for row in table.to_dict("records"):
        yield {str(column): value for column, value in row.items()}


def _publish(
    folder: str,
    records: Records,
    samples: list[Sample],
    settings: AnalysisSettings,
    provenance: Provenance,
) -> None:
    main = [sample for sample in samples if not sample.relabelled]
    facts = provenance.with_facts(
        unit=settings.unit,
        models=list(dict.fromkeys(model for sample in main for model in sample.scores)),
        clustered=[f"{sample.cohort}/{sample.split}" for sample in main if sample.clustered],
        finished=datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
    )
    results.publish_results(folder, records, facts)
