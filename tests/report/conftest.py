from pathlib import Path

import pytest

from cvd_app.report.build import write_scores_report, write_study_report
from cvd_core import results
from cvd_core.outputs.provenance import Provenance
from cvd_core.settings.analysis import AnalysisSettings
from spark_etl.analysis.stage import analyze_study
from tests.analysis import samples
from tests.report.studies import FORMULA, MARKUP, simulate_people, store_study


def store_analysis(rows, models, folder):
    """What `cvd analyze --scores` stores, computed in this process."""
    sample = samples.read(samples.saved(rows, folder), models)
    provenance = Provenance(
        kind="analysis",
        settings={"analysis": AnalysisSettings(unit="photograph").model_dump(), "seed": 0},
        facts={
            "models": models,
            "clustered": ["scores/all"] if sample.clustered else [],
            "finished": "2026-01-01T00:00:00Z",
        },
    )
    results.publish_results(str(folder), samples.compute([sample]), provenance)
    return str(folder)


@pytest.fixture(scope="session")
def study(tmp_path_factory):
    study = store_study(tmp_path_factory.mktemp("study"))
    analyze_study(study)
    write_study_report(study)
    return study


@pytest.fixture(scope="session")
def scores_report(tmp_path_factory):
    """The folder of a report on scores whose names are markup and a formula."""
    rows = simulate_people(903, seed=2).rename(columns={"multimodal": MARKUP, "clinical": FORMULA})
    folder = store_analysis(rows, [MARKUP, FORMULA], tmp_path_factory.mktemp("scores"))
    return Path(write_scores_report(folder)).parent
