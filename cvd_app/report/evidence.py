"""Everything that a report is written from, read from the stored results and protected."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import pandas as pd
import pyarrow as pa

from cvd_app.report import disclosure
from cvd_app.report.evaluation import Evaluation, evaluations
from cvd_core import storage, tables
from cvd_core.outputs import freshness, model_folder
from cvd_core.outputs.model_folder import LEARNING_CURVES, ModelIndex
from cvd_core.outputs.provenance import Provenance
from cvd_core.results import load_results
from cvd_core.study import Study


@dataclass(frozen=True)
class CohortRecord:
    built: Provenance
    scored: Provenance
    attrition: pd.DataFrame
    unscored: pd.DataFrame
    """Photographs without a score, by `model`, `status` and `reason`."""


@dataclass(frozen=True)
class ModelRecord:
    index: ModelIndex
    curves: pd.DataFrame | None
    brought: bool
    """Trained in another study."""


@dataclass(frozen=True)
class StudyRecord:
    cohorts: dict[str, CohortRecord]
    models: dict[str, ModelRecord] = field(default_factory=dict)
    importance: pd.DataFrame | None = None


@dataclass(frozen=True)
class Evidence:
    analysis: Provenance
    tables: dict[str, pd.DataFrame]
    study: StudyRecord | None = None
    """None for an analysis of the user's own scores."""

    @cached_property
    def evaluations(self) -> list[Evaluation]:
        clustered = self.analysis.facts["clustered"]
        return evaluations(self.tables, clustered, in_study=self.study is not None)

    @property
    def settings(self) -> dict[str, Any]:
        return self.analysis.settings["analysis"]

    @property
    def unit_heading(self) -> str:
        if not self.study:
            return "Rows"
        return "People" if self.settings["unit"] == "person" else "Photographs"

    def paper_table(self, number: int) -> int | None:
        return number if self.study else None

    def like_paper(self, part: str) -> str:
        return f" Compare the paper's {part}." if self.study else ""

    def why_not(self, lack: str, statistic: str) -> str:
        """A sentence on what is missing, with the reason that a related statistic is empty."""
        figures = [at.estimate(at.lead, statistic) for at in self.evaluations if at.lead]
        if not figures:
            return f"{lack}: no model could be evaluated."
        reason = next((f.note for f in figures if not f), "the rows are too few or too alike")
        return f"{lack}: {reason}."


def source_files(study: Study) -> Iterator[str]:
    """The small files that a study's report reads. Its index stands for the whole analysis."""
    yield from map(study.layout.attrition, study.cohorts)
    for folder in freshness.model_folders(study).values():
        yield from (storage.join(folder, name) for name in (freshness.MODEL_INDEX, LEARNING_CURVES))
    if _is_explained(study):
        yield study.layout.importance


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
    return disclosure.rounded(total).rename("photographs").reset_index()


def _cohort(study: Study, name: str) -> CohortRecord:
    layout = study.layout
    return CohortRecord(
        freshness.stored(layout.cohort(name), "cohort"),
        freshness.stored(layout.scores(name), "score"),
        disclosure.protect_attrition(tables.read_csv(layout.attrition(name), ["step"])),
        _unscored(layout.scores(name)),
    )


def _model(folder: str, *, brought: bool) -> ModelRecord:
    index, curves = model_folder.read_index(folder), storage.join(folder, LEARNING_CURVES)
    sizes = ("people", "cases", "controls")
    counts = {name: disclosure.rounded(index.counts.get(name, 0)) for name in sizes}
    return ModelRecord(
        index.model_copy(update={"counts": counts}),
        tables.read_csv(curves, ["phase"]) if storage.exists(curves) else None,
        brought,
    )


def _study(study: Study) -> StudyRecord:
    importance = None
    if _is_explained(study):
        stored = tables.read_csv(study.layout.importance, ["cohort", "model", "feature"])
        importance = disclosure.protect_importance(stored)
    return StudyRecord(
        {name: _cohort(study, name) for name in study.cohorts},
        {
            name: _model(folder, brought=folder in study.trained_models)
            for name, folder in freshness.model_folders(study).items()
        },
        importance,
    )


def gather(analysis_folder: str, study: Study | None) -> Evidence:
    results = load_results(analysis_folder)
    return Evidence(
        results.provenance, disclosure.protect(results), _study(study) if study else None
    )
