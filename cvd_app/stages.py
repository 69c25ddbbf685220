"""The commands as Python functions. Each takes a study file's path or a loaded `Study`.

Wrong input raises `cvd_core.errors.InputError`. A stage whose result is current does nothing, and
one whose inputs are outdated refuses them. Each engine is imported only by the stages that use it.
"""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING

from cvd_app.engine_log import engine_log
from cvd_core import __version__, progress, storage, tables
from cvd_core.layout import Layout
from cvd_core.outputs import freshness
from cvd_core.study import Study, load_study

if TYPE_CHECKING:
    import pandas as pd

    from cvd_core.outputs.purge import Purger
    from cvd_core.results import Results

AnyPath = str | os.PathLike[str]

_purger: ContextVar[Purger | None] = ContextVar("purger", default=None)
"""That of the command under way."""


@contextmanager
def _running(command: str, study: Study | AnyPath) -> Iterator[Study]:
    """Load the study, log the engines' output, and purge withdrawals before and after the block.

    The stages of `run` share its log, since an engine keeps the one that it started with.
    """
    from cvd_core.outputs.purge import Purger

    loaded = study if isinstance(study, Study) else load_study(study)
    with ExitStack() as stack:
        if (purger := _purger.get()) is None:
            purger = Purger(loaded)
            stack.callback(_purger.reset, _purger.set(purger))
            stack.enter_context(engine_log(loaded.layout, command))
        purger.purge()
        yield loaded
        # Someone may have withdrawn while the stage ran, and be in what it has just published.
        purger.purge()


def _require_cohorts(study: Study) -> None:
    for name in study.cohorts:
        expected = freshness.cohort_provenance(study, name)
        freshness.require_current(study.layout.cohort(name), expected, "cohort")


def _require_models(study: Study) -> None:
    from cvd_core.outputs.model_folder import read_index
    from cvd_core.outputs.model_question import require_same_question

    _require_cohorts(study)
    for name, folder in freshness.model_folders(study).items():
        if name not in study.brought_models:
            require_same_question(read_index(folder), study, name)


def _require_scores(study: Study) -> None:
    _require_models(study)
    for name in study.cohorts:
        expected = freshness.scores_provenance(study, name)
        freshness.require_current(study.layout.scores(name), expected, "score")


def _mention_other_release(study: Study) -> None:
    made = filter(None, map(tables.read_provenance, map(study.layout.cohort, study.cohorts)))
    if others := sorted({cohort.release for cohort in made} - {__version__}):
        progress.say(
            f"The stored results are from cvd {' and '.join(others)}, so cvd {__version__} makes "
            "them again. Trained models are kept."
        )


def cohort(study: Study | AnyPath) -> dict[str, str]:
    """Build the cohorts on Spark. Returns each one's location."""
    with _running("cohort", study) as study:
        from spark_etl.cohort.stage import build_cohorts

        _mention_other_release(study)
        build_cohorts(study)
    return {name: study.layout.cohort(name) for name in study.cohorts}


def train(study: Study | AnyPath, *, retrain: bool = True) -> dict[str, str]:
    """Train on Ray; with ``retrain=False``, only missing models. Returns each model's folder."""
    with _running("train", study) as study:
        from cvd_app.check import mention_possible_codes, require_distinct_people
        from cvd_core.ready_made_risks import check_ready_made_risks
        from cvd_ray.training.stage import train_models

        _require_cohorts(study)
        require_distinct_people(study)
        check_ready_made_risks(study)
        mention_possible_codes(study)
        train_models(study, retrain=retrain)
    return freshness.model_folders(study)


def score(study: Study | AnyPath) -> dict[str, str]:
    """Score every photograph on Ray. Returns the location of each cohort's scores."""
    with _running("score", study) as study:
        _require_models(study)
        from cvd_ray.scoring.stage import score_study

        score_study(study)
    return {name: study.layout.scores(name) for name in study.cohorts}


def embed(study: Study | AnyPath, *, model: str | None = None) -> dict[str, str]:
    """Write every photograph's features, from `model`'s backbone or else the pretrained one.

    Returns the location of each cohort's embeddings.
    """
    with _running("embed", study) as study:
        _require_cohorts(study)
        from cvd_ray.scoring.embeddings import embed_study

        embed_study(study, model)
    return {name: study.layout.embeddings(name) for name in study.cohorts}


def analyze(study: Study | AnyPath) -> Results:
    """Compute the statistics on Spark. Returns the estimates and curves as DataFrames."""
    with _running("analyze", study) as study:
        _require_scores(study)
        from spark_etl.analysis.stage import analyze_study

        return analyze_study(study)


def explain(study: Study | AnyPath) -> str:
    """Explain chosen or sampled predictions on Ray. Returns ``explanations.html``'s location."""
    with _running("explain", study) as study:
        _require_scores(study)
        from cvd_app.explanations_page import write_explanations_page
        from cvd_ray.explain.stage import explain_study

        explain_study(study)
        return write_explanations_page(study)


def report(study: Study | AnyPath) -> str:
    """Write ``report.html`` from the stored results. Returns its location."""
    with _running("report", study) as study:
        _require_scores(study)
        index = study.layout.analysis_index
        freshness.require_current(index, freshness.analysis_provenance(study), "analyze")
        from cvd_app.report.build import write_study_report

        return write_study_report(study)


def run(study: Study | AnyPath) -> str:
    """Check the study, then run every stage that is out of date. Returns the report's location."""
    from cvd_app.check import require_sound

    with _running("run", study) as study, freshness.inputs_seen_once():
        require_sound(study)
        cohort(study)
        train(study, retrain=False)
        score(study)
        progress.say(f"Explanations: {explain(study)}")
        analyze(study)
        return report(study)


def demo(folder: AnyPath) -> str:
    """Write a synthetic study into `folder` and run it. Returns the report's location."""
    from cvd_app.synthetic.demo import write_demo

    return run(write_demo(storage.resolve(folder)))


def score_manifest(
    model: AnyPath,
    manifest: AnyPath,
    out: AnyPath,
    *,
    images: AnyPath | None = None,
    precision: str = "auto",
) -> str:
    """Score a manifest with one model, without a study or Spark. Returns the table's location."""
    layout = Layout(storage.resolve(out))
    with engine_log(layout, "score"):
        from cvd_ray.scoring import stage

        return stage.score_manifest(
            storage.resolve(model),
            storage.resolve(manifest),
            layout.root,
            precision=precision,
            images=storage.resolve(images) if images else None,
        )


def analyze_scores(
    scores: AnyPath | pd.DataFrame,
    columns: str | Sequence[str],
    out: AnyPath,
    *,
    horizon: float | None = None,
    ranking: str | Sequence[str] = (),
    baseline: str | None = None,
    risk_thresholds: Sequence[float] | None = None,
    adjust: str | Sequence[str] = (),
    subgroups: str | Sequence[str] = (),
    column_names: Mapping[str, str] | None = None,
    event_codes: Sequence[int | str] | None = None,
    outcome: str | Sequence[str] | None = None,
    exact_counts: bool = False,
    control_fraction: float | None = None,
    seed: int = 0,
) -> Results:
    """Analyse any model's scores into ``estimates.csv`` and ``report.html`` in `out`.

    Every row counts, clustered by person. docs/statistics.md explains the options.
    """
    layout = Layout(storage.resolve(out))
    with engine_log(layout, "analyze"):
        from cvd_app.report.build import write_scores_report
        from spark_etl.analysis import stage
        from spark_etl.analysis.scores.request import Request

        request = Request.of(
            columns=columns,
            horizon=horizon,
            ranking=ranking,
            baseline=baseline,
            risk_thresholds=risk_thresholds,
            adjust=adjust,
            subgroups=subgroups,
            column_names=column_names,
            event_codes=event_codes,
            outcome=outcome,
            control_fraction=control_fraction,
            seed=seed,
        )
        results = stage.analyze_scores(scores, request, layout.root)
        write_scores_report(layout.root, exact_counts=exact_counts)
    return results
