"""The analysis stage, for a study and for anyone's table of scores."""

import os
from datetime import UTC, datetime
from uuid import uuid4

import pandas as pd
import pyarrow as pa

from cvd_core import progress, results, storage, tables
from cvd_core.errors import InputError
from cvd_core.outputs import freshness
from cvd_core.outputs.analysis_facts import AnalysisFacts
from cvd_core.provenance import Provenance, fingerprint
from cvd_core.results import Results
from cvd_core.study import Study
from spark_etl.analysis.execution import Frames, compute
from spark_etl.analysis.prepared import Prepared
from spark_etl.analysis.sample import Options
from spark_etl.analysis.scores.preparation import prepare_scores
from spark_etl.analysis.scores.reading import read_scores
from spark_etl.analysis.scores.request import Request
from spark_etl.analysis.statistics.false_discovery import q_values
from spark_etl.analysis.study.preparation import prepare_study
from spark_etl.analysis.study.splits import options_of

_FAMILY_OF_TESTS = ["cohort", "split", "model", "subset", "statistic", "term"]


def analyze_study(study: Study) -> Results:
    """The results of every evaluated split, which are also published in the study's folder."""
    folder, provenance = study.layout.analysis, freshness.analysis_provenance(study)
    if not _is_current(folder, provenance):
        prepared, options = prepare_study(study), options_of(study)
        computed = compute(prepared.samples, options)
        results.keep_previous(folder)
        _publish(folder, prepared, computed, options, provenance)
    return results.load_results(folder)


def analyze_scores(
    scores: str | os.PathLike[str] | pd.DataFrame, request: Request, out: str
) -> Results:
    """The results for a table of scores, which are also published in `out`."""
    scores = scores if isinstance(scores, pd.DataFrame) else storage.resolve(scores)
    provenance = _scores_provenance(scores, request)
    if not _is_current(out, provenance):
        options = Options.of(request.analysis, request.seed, request.horizon)
        with progress.task("Reading the scores"):
            prepared = prepare_scores(read_scores(scores, request), request, options)
            pa.default_memory_pool().release_unused()
        _publish(out, prepared, compute(prepared.samples, options), options, provenance)
    return results.load_results(out)


def _scores_provenance(scores: str | pd.DataFrame, request: Request) -> Provenance:
    # Nothing tells whether a DataFrame has changed, so it is always analysed afresh.
    version = (
        fingerprint([scores, storage.stat(scores)]) if isinstance(scores, str) else uuid4().hex
    )
    return Provenance(
        kind="analysis",
        settings=request.model_dump(mode="json", exclude={"columns"}) | {"scores": request.models},
        upstream={"scores": version},
        synthetic=isinstance(scores, str) and _is_synthetic(scores),
    )


def _is_synthetic(location: str) -> bool:
    """Only a table that cvd published can say so."""
    try:
        made = tables.read_provenance(location)
    except InputError:
        return False
    return made is not None and made.is_synthetic


def _is_current(folder: str, provenance: Provenance) -> bool:
    finished = results.finished_analysis(folder)
    current = finished is not None and finished.fingerprint == provenance.fingerprint
    if current:
        progress.say("The analysis is up to date.")
    return current


def _with_q_values(estimates: pd.DataFrame) -> pd.DataFrame:
    """Benjamini-Hochberg's, over the outcomes of each test. That of a lone test is its p-value."""
    tests = estimates.dropna(subset="p_value")
    several = tests[tests.duplicated(_FAMILY_OF_TESTS, keep=False)]
    adjusted = several.groupby(_FAMILY_OF_TESTS)["p_value"].transform(
        lambda p: q_values(p.to_numpy())
    )
    return estimates.assign(q_value=adjusted.reindex(estimates.index).fillna(estimates["p_value"]))


def _publish(
    folder: str, prepared: Prepared, computed: Frames, options: Options, provenance: Provenance
) -> None:
    facts = AnalysisFacts(
        **prepared.facts,
        samples=tuple(prepared.counts.samples),
        horizon_years=options.horizon_years,
        risk_thresholds=options.risk_thresholds,
        resamples=options.resamples,
        seed=options.seed,
        landmark_years=options.landmark_years,
        finished=datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
    )
    frames = computed | {
        "estimates": _with_q_values(computed["estimates"]),
        "samples": pd.DataFrame(prepared.counts.table),
        "baseline": pd.DataFrame(prepared.baseline),
    }
    results.publish_results(folder, frames, provenance.with_facts(**facts.model_dump(mode="json")))
