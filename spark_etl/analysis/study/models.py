"""What each of a study's scores is, and how it stands to each outcome."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from cvd_core.clinical.equations import EQUATIONS
from cvd_core.models import BUILT_IN_MODELS, PHOTOGRAPH, RECALIBRATED, ModelSpec
from cvd_core.outputs import freshness, model_folder
from cvd_core.outputs.analysis_facts import ModelFacts
from cvd_core.outputs.model_index import ModelIndex
from cvd_core.results import NO_OUTCOME
from cvd_core.study import Study
from spark_etl.analysis.sample import Kind, Score

_REGRESSIONS = ("logistic", "cox")


def read_indexes(study: Study) -> dict[str, ModelIndex]:
    folders = freshness.model_folders(study)
    return {name: model_folder.read_index(folder) for name, folder in folders.items()}


@dataclass(frozen=True)
class StudyModels:
    study: Study
    indexes: dict[str, ModelIndex]
    scored: Collection[str]
    """The names that the scores hold."""

    @cached_property
    def specs(self) -> dict[str, ModelSpec]:
        return self.study.model_specs

    def members(self, model: str) -> tuple[str, ...]:
        """The trained models behind a score: itself, an ensemble's members, or none."""
        if model in self.indexes:
            return (model,)
        return self.specs[model].members if model in self.specs else ()

    @cached_property
    def facts(self) -> dict[str, ModelFacts]:
        """Each model, built-in ones first, and then each equation again, recalibrated."""
        order = dict.fromkeys([*BUILT_IN_MODELS, *self.specs, *self.indexes])
        described = {name: self._describe(name) for name in order if name in self.scored}
        alone = {name: facts for name, facts in described.items() if facts}
        alone |= {
            name + RECALIBRATED: ModelFacts(
                method="recalibrated",
                score_kind="risk",
                horizon_years=self.study.horizon_years,
                inputs=facts.inputs,
                recalibrates=name,
            )
            for name, facts in alone.items()
            if facts.method == "equation"
        }
        return {name: self._with_comparators(name, alone) for name in alone}

    def _describe(self, name: str) -> ModelFacts | None:
        """None for a score of unknown origin, since nothing shows whom it learnt from."""
        if name in self.indexes:
            return self._from_index(name)
        spec = self.specs.get(name)
        if spec is None or spec.is_trained or not set(spec.members) <= set(self.indexes):
            return None
        if spec.members:
            members = [self._from_index(member) for member in spec.members]
            inputs = dict.fromkeys(column for member in members for column in member.inputs)
            together = {
                "method": spec.method,
                "inputs": tuple(inputs),
                "uses_photograph": any(member.uses_photograph for member in members),
            }
            return members[0].model_copy(update=together)
        if spec.column:
            return ModelFacts(
                method=spec.method,
                score_kind="risk",
                outcome=spec.outcome,
                horizon_years=self.study.horizon_years,
                inputs=(spec.column,),
            )
        equation = EQUATIONS[name]
        return ModelFacts(
            method=spec.method,
            score_kind="risk",
            horizon_years=equation.horizon_years,
            inputs=equation.inputs,
        )

    def _from_index(self, name: str) -> ModelFacts:
        index = self.indexes[name]
        return ModelFacts(
            method=index.method,
            score_kind=index.score_kind,
            outcome=index.outcome,
            target=index.target.name if index.score_kind == "value" else None,
            horizon_years=index.horizon_years,
            inputs=tuple(column for column in index.inputs if column != PHOTOGRAPH),
            uses_photograph=index.uses_photograph,
            brought=name in self.study.brought_models,
        )

    def _with_comparators(self, name: str, models: dict[str, ModelFacts]) -> ModelFacts:
        model = models[name]
        alike = [
            other
            for other, facts in models.items()
            if model.uses_photograph and not facts.uses_photograph
            if other in self.indexes and _question(facts) == _question(model)
        ]
        twins = [other for other in alike if self._is_twin(other, name)]
        baseline = self._named_baseline(name)
        baseline = baseline if baseline in models else next(iter(twins), None)
        regressions = [other for other in alike if models[other].method in _REGRESSIONS]
        comparators = {
            "baseline": baseline,
            "baseline_is_twin": baseline in twins,
            "regression": None if baseline in regressions else next(iter(regressions), None),
            "equations": tuple(other for other in models if _is_standard_for(models[other], model)),
        }
        return model.model_copy(update=comparators)

    def _named_baseline(self, name: str) -> str | None:
        """A brought model may bear a built-in name, and have nothing else in common with it."""
        if name in self.study.brought_models:
            settings = (self.study.models or {}).get(name)
            return settings.baseline if settings else None
        return self.specs[name].baseline if name in self.specs else None

    def _is_twin(self, other: str, name: str) -> bool:
        twin, model = self.indexes[other], self.indexes.get(name)
        if model is None or twin.method != model.method:
            return False
        return twin.twin_of == model.name or _learnt_splits(twin) == _learnt_splits(model)

    @cached_property
    def _own_outcomes(self) -> dict[str, set[str]]:
        """The study's outcomes that each model predicts, and so may be calibrated against."""
        own = {name: self._predicted_by(name) for name in self.facts}
        equations = {
            name: model.recalibrates or name
            for name, model in self.facts.items()
            if model.method in ("equation", "recalibrated")
        }
        risks = {name for name, model in self.facts.items() if model.score_kind == "risk"}
        # An equation is also the standard for the study's other risks, whatever they predict.
        of_risks = [own[name] for name in risks - equations.keys()]
        return own | {
            name: {self.specs[equation].outcome}.union(*of_risks)
            for name, equation in equations.items()
        }

    def _predicted_by(self, name: str) -> set[str]:
        outcome, outcomes = self.facts[name].outcome, self.study.outcomes
        if outcome is None or outcome in outcomes:
            return {outcome or outcomes[0]}
        # Another study may have had another name for the same definition.
        index = self.indexes[self.members(name)[0]]
        record, follow_up = index.definitions.get(outcome), index.score_kind == "risk"
        return {
            each
            for each in outcomes
            if record and record == self.study.definitions.record(each, follow_up=follow_up)
        }

    def against(self, outcome: str, name: str, score: Score) -> Score | None:
        """The score as it is evaluated against an outcome; None if it is not."""
        model = self.facts[name]
        if model.score_kind == "value":
            return self._of_numeric_target(outcome, model, score)
        own = self._own_outcomes[name]
        if outcome == NO_OUTCOME or (model.recalibrates and outcome not in own):
            return None
        score = replace(
            score,
            inputs=() if model.uses_photograph else model.inputs,
            is_equation=model.method == "equation",
            in_full=outcome in (own or {self.study.primary_outcome}),
        )
        if outcome not in own:
            # The established scores are there for its own outcome.
            comparators = model.model_copy(update={"equations": ()}).comparators
            return replace(score, comparators=comparators, corrected=None, sd=None, confident=None)
        kind: Kind = "recalibrated" if model.recalibrates else model.score_kind
        if model.horizon_years not in (None, self.study.horizon_years):
            score.why_uncalibrated = "other_horizon"
        return replace(score, kind=kind, comparators=model.comparators)

    def _of_numeric_target(self, outcome: str, model: ModelFacts, score: Score) -> Score:
        assert score.truth is not None and score.gap is not None
        known = np.where(np.isnan(score.truth), np.nan, score.values)
        value = Score(known, "value", truth=score.truth, target=model.target or "")
        if outcome == NO_OUTCOME:
            return replace(value, comparators=model.comparators)
        return replace(
            value,
            kind="gap",
            values=score.gap,
            inputs=() if model.uses_photograph else model.inputs,
            in_full=outcome == self.study.primary_outcome,
        )


def _question(model: ModelFacts) -> tuple[object, ...]:
    return (model.score_kind, model.outcome, model.target, model.horizon_years, set(model.inputs))


def _learnt_splits(index: ModelIndex) -> set[str]:
    return {split for seen in index.trained_on for split in seen.splits}


def _is_standard_for(other: ModelFacts, model: ModelFacts) -> bool:
    """Whether `other` is an established score that a photograph's model should improve on."""
    if not model.uses_photograph or model.score_kind == "value":
        return False
    if other.method == "recalibrated":
        return model.score_kind == "risk"
    return other.method == "equation" or (
        other.method == "column" and other.outcome == model.outcome
    )
