"""Each risk equation again, recalibrated to the study's outcome and horizon."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np

from cvd_core.models import RECALIBRATED
from cvd_core.outputs.analysis_facts import RecalibrationFacts
from cvd_core.results import ALL, CROSS_VALIDATION
from spark_etl.analysis.sample import Sample, Score
from spark_etl.analysis.statistics.horizon import Horizon
from spark_etl.analysis.statistics.inference import UndefinedError
from spark_etl.analysis.statistics.recalibration import (
    Recalibration,
    cross_fitted,
    fit_recalibration,
)
from spark_etl.analysis.study.splits import Split, in_unit


@dataclass
class Recalibrator:
    """Fits on the development people, or else on the other folds of the evaluated ones."""

    development: Sequence[tuple[Split, str]]
    """Each development split, with its unit."""
    horizon_years: float
    seed: int
    facts: list[RecalibrationFacts] = field(default_factory=list)
    _lines: dict[tuple[str, str], Recalibration | None] = field(default_factory=dict)

    def apply(self, sample: Sample) -> Sample:
        """The sample with new risks for its `recalibrated` scores, which come as published."""
        scores = {
            model: self._recalibrated(sample, model) if score.kind == "recalibrated" else score
            for model, score in sample.scores.items()
            if score.kind != "recalibrated" or sample.is_followed.any()
        }
        return replace(sample, scores=scores)

    def _recalibrated(self, sample: Sample, model: str) -> Score:
        equation, score = model.removesuffix(RECALIBRATED), sample.scores[model]
        # Every development person is evaluated in cross-validation.
        line = None if sample.split == CROSS_VALIDATION else self._line(equation, sample.outcome)
        try:
            risks = line.apply(score.values) if line else self._cross_fitted(sample, equation)
        except UndefinedError:
            return self._absent(sample, equation, score)
        if sample.subset == ALL and not np.isnan(risks).all():
            self.facts.append(
                RecalibrationFacts(
                    cohort=sample.cohort,
                    split=sample.split,
                    outcome=sample.outcome,
                    model=model,
                    fitted_on="development" if line else "cross_fitted",
                    **(vars(line) if line else {}),
                )
            )
        return replace(score, values=risks)

    def _absent(self, sample: Sample, equation: str, score: Score) -> Score:
        absent = replace(score, values=np.full(len(score.values), np.nan))
        if np.nanmax(sample.time) < self.horizon_years:
            return replace(absent, why_absent="horizon_past_follow_up")
        is_scored = sample.scores[equation].scored.any()
        return replace(absent, why_absent="not_recalibrated" if is_scored else "not_scored")

    def _cross_fitted(self, sample: Sample, equation: str) -> np.ndarray:
        rows = sample.followed(equation, sample.scores[equation].scored)
        horizon = Horizon(rows.time, rows.status, self.horizon_years)
        risks = np.full(len(sample.person), np.nan)
        risks[rows.index] = cross_fitted(rows.score, horizon, rows.person, self.seed)
        return risks

    def _line(self, equation: str, outcome: str) -> Recalibration | None:
        if (equation, outcome) not in self._lines:
            self._lines[equation, outcome] = self._fit(equation, outcome)
        return self._lines[equation, outcome]

    def _fit(self, equation: str, outcome: str) -> Recalibration | None:
        parts = []
        for split, unit in self.development:
            photographs = split.photographs(outcome)
            scores = {equation: photographs.scores[equation]}
            photographs = replace(photographs, scores=scores, covariates={}, subgroups={})
            sample = in_unit(photographs.take(split.analysed_rows(photographs, unit)), unit)
            rows = sample.followed(equation, sample.scores[equation].scored)
            parts.append((rows.score, rows.time, rows.status))
        if parts:
            risk, time, status = map(np.concatenate, zip(*parts, strict=True))
            with suppress(UndefinedError):
                return fit_recalibration(risk, Horizon(time, status, self.horizon_years))
        return None
