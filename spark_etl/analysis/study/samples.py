"""The samples of one evaluated split: one for each outcome, and those of sensitivity analyses."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from cvd_core import risk_equations
from cvd_core.models import RECALIBRATED
from cvd_core.results import MERGED_PCE_CATEGORIES, NO_OUTCOME
from spark_etl.analysis import assembly
from spark_etl.analysis.counts import Counts
from spark_etl.analysis.sample import Levels, Sample, Score, merged_pce_category, replacing
from spark_etl.analysis.study.joining import ScoredCohort
from spark_etl.analysis.study.leaks import Leaks
from spark_etl.analysis.study.models import StudyModels
from spark_etl.analysis.study.recalibration import Recalibrator
from spark_etl.analysis.study.splits import Split, in_split, in_unit

_LATENT_PREFIX = "label_latent_"


def split_of(cohort: ScoredCohort, name: str, models: StudyModels) -> Split:
    """One split's photographs, with all their scores."""
    here = in_split(cohort.rows, name)
    scores = replacing(cohort.scores, np.ndarray, lambda values: values[here])
    return Split(models.study, cohort.name, name, cohort.rows.filter(here), scores)


@dataclass
class Evaluation:
    """Makes the samples of one split, and counts who is in them."""

    cohort: ScoredCohort
    split: Split
    unit: str
    models: StudyModels
    leaks: Mapping[str, Leaks]
    """By model, for the split's photographs."""
    recalibrator: Recalibrator
    counts: Counts = field(default_factory=Counts)

    def samples(self) -> Iterator[Sample]:
        study = self.split.study
        for outcome in (*study.outcomes, NO_OUTCOME):
            photographs = self._judged(self.split.photographs(outcome))
            if photographs.scores and photographs.is_eligible.any():
                yield from self._of_outcome(photographs)
        for column in self.split.rows.column_names:
            if column.startswith(_LATENT_PREFIX) and self.split.rows[column].null_count < len(
                self.split.rows
            ):
                yield self._relabelled(column)
        if eyes := self._eyes():
            yield eyes

    def _judged(self, photographs: Sample) -> Sample:
        """The sample with each score as it stands to its outcome, less the people it has seen."""
        scores = {}
        for model, given in photographs.scores.items():
            if score := self.models.against(photographs.outcome, model, given):
                scores[model] = _unseen(score, self.leaks[model].seen, photographs.is_eligible)
                if self.split.is_balanced(photographs):
                    scores[model] = replace(
                        scores[model], corrected=None, why_uncorrected="balanced"
                    )
        has_subgroups = any(score.in_full for score in scores.values())
        return replace(
            photographs, scores=scores, subgroups=photographs.subgroups if has_subgroups else {}
        )

    def _of_outcome(self, photographs: Sample) -> Iterator[Sample]:
        index = self.split.analysed_rows(photographs, self.unit)
        analysed = photographs.take(index)
        sample = _with_pce_categories(self.recalibrator.apply(in_unit(analysed, self.unit)))
        self.counts.add_sample(sample, balanced=self.split.is_balanced(photographs))
        for model in sample.scores:
            self.counts.add_model(sample, model, **self._fate(photographs, model))
        yield sample
        sharpness = self.cohort.sharpness[in_split(self.cohort.rows, self.split.name)][index]
        of_photographs = replace(analysed, scores=self._with_baselines(analysed))
        if of_photographs.scores and (
            sharp := assembly.without_least_sharp(of_photographs, sharpness)
        ):
            yield self.recalibrator.apply(in_unit(sharp, self.unit))

    def _with_baselines(self, sample: Sample) -> dict[str, Score]:
        """The scores that come from photographs and predict this outcome, and their baselines'."""
        facts = self.models.facts
        wanted = {
            m for m, score in sample.scores.items() if facts[m].uses_photograph and score.in_full
        }
        wanted |= {baseline for model in wanted if (baseline := facts[model].baseline)}
        wanted |= {model.removesuffix(RECALIBRATED) for model in wanted}
        return {model: score for model, score in sample.scores.items() if model in wanted}

    def _fate(self, photographs: Sample, model: str) -> dict[str, int]:
        here, leaks = photographs.is_eligible, self.leaks[model]
        return {
            "photographs": int(here.sum()),
            "unscored": int((here & ~leaks.seen & ~photographs.scores[model].scored).sum()),
            "seen_in_training": int((here & leaks.seen & ~leaks.copies).sum()),
            "copies": int((here & leaks.copies).sum()),
        }

    def _relabelled(self, column: str) -> Sample:
        primary = self.split.study.primary_outcome
        photographs = self._judged(self.split.labelled_by(primary, {"label": column}))
        photographs = replace(
            photographs,
            scores={model: score for model, score in photographs.scores.items() if score.in_full},
            covariates={},
            subgroups={},
            subset=f"latent_months={column.removeprefix(_LATENT_PREFIX)}",
        )
        return in_unit(
            photographs.take(self.split.analysed_rows(photographs, self.unit)), self.unit
        )

    def _eyes(self) -> Sample | None:
        photographs = self.split.photographs(NO_OUTCOME)
        scores = {
            model: _unseen(Score(score.values), self.leaks[model].seen, photographs.is_eligible)
            for model, score in photographs.scores.items()
            if self.models.facts[model].uses_photograph
        }
        index = self.split.first_visits(photographs)
        visits = replace(photographs, scores=scores).take(index)
        return assembly.eye_against_eye(visits, self.split.rows["eye"].take(index))


def _unseen(score: Score, seen: np.ndarray, eligible: np.ndarray) -> Score:
    """The score, less the rows of people whom the model has seen."""
    if not seen.any():
        return score

    def blanked(values: np.ndarray) -> np.ndarray:
        return values & ~seen if values.dtype == bool else np.where(seen, np.nan, values)

    score = replacing(score, np.ndarray, blanked)
    return replace(score, why_absent="seen_in_training") if seen[eligible].all() else score


def _with_pce_categories(sample: Sample) -> Sample:
    pce = sample.scores.get("pce")
    if pce is None or not (pce.is_equation and pce.scored.any()):
        return sample
    category = risk_equations.pce_category(pd.Series(pce.values)).cat.codes.to_numpy()
    merged = Levels(MERGED_PCE_CATEGORIES, merged_pce_category(category))
    return replace(sample, pce_category=category, subgroups=sample.subgroups | {"pce": merged})
