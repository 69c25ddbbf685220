"""Which estimates are made of which score: one table, and the independent pieces it gives."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import combinations
from typing import Literal, NamedTuple

from cvd_core.outputs.statistic_names import GAP_PER_SD
from cvd_core.results import ALL, CONFIDENT, LANDMARK, SHARP
from spark_etl.analysis.estimates import (
    added_value,
    agreement,
    comparisons,
    coverage,
    horizon,
    incident,
    prevalent,
)
from spark_etl.analysis.estimates.builder import Basis, ResultBuilder, RuledOutError
from spark_etl.analysis.sample import RISKS, Kind, Options, Sample, count_people
from spark_etl.analysis.statistics.inference import Estimate

# The name of a smaller subgroup would publish what a few people wrote, or where they were seen.
_SMALLEST_SUBGROUP = 5

Need = Literal["labels", "follow-up", "horizon", "nothing"]


class Family(NamedTuple):
    """Estimates that are made together: if the data have what they `need`, for these `kinds` of
    score, and in these `scopes`."""

    compute: Callable[..., None]
    need: Need
    kinds: tuple[Kind, ...]
    scopes: tuple[str, ...]


# Besides the named subsets, a scope is any subgroup, any latent period, or all the rows of an
# outcome that is not the score's own.
_SUBGROUP, _LATENT, _OTHER_OUTCOME = "subgroup", "latent", "other outcome"
_WHOLE = (ALL, CONFIDENT)
_MAIN = (ALL, SHARP, _OTHER_OUTCOME)
_ANY = (*_MAIN, CONFIDENT, LANDMARK, _SUBGROUP, _LATENT)

_PROBABILITY: tuple[Kind, ...] = ("probability",)
_SCORES: tuple[Kind, ...] = ("probability", "risk", "ranking")
# Recalibration keeps the order, so only what depends on the risks themselves is given again.
_WITH_RECALIBRATED: tuple[Kind, ...] = (*_SCORES, "recalibrated")
_WITH_GAP: tuple[Kind, ...] = (*_SCORES, "gap")

OF_ONE_SCORE = (
    Family(prevalent.auroc, "labels", _SCORES, _ANY),
    Family(prevalent.auroc_naive, "labels", _SCORES, _WHOLE),
    Family(prevalent.delong, "labels", _SCORES, _ANY),
    Family(prevalent.curves, "labels", _SCORES, _WHOLE),
    Family(prevalent.deciles, "labels", _SCORES, _WHOLE),
    Family(prevalent.at_threshold, "labels", _PROBABILITY, (*_WHOLE, _SUBGROUP)),
    Family(prevalent.calibration, "labels", _PROBABILITY, (*_WHOLE, _SUBGROUP)),
    Family(prevalent.decision_curves, "labels", _PROBABILITY, _WHOLE),
    Family(prevalent.odds_ratios, "labels", ("probability", "ranking"), _WHOLE),
    Family(prevalent.gap_odds_ratio, "labels", ("gap",), _MAIN),
    Family(coverage.coverage_curves, "labels", _PROBABILITY, (ALL,)),
    Family(coverage.confident_share, "labels", _SCORES, (CONFIDENT,)),
    Family(coverage.same_coverage, "labels", _PROBABILITY, (CONFIDENT,)),
    Family(coverage.confident_share_at_risk, "follow-up", _SCORES, (CONFIDENT,)),
    Family(incident.follow_up, "follow-up", _WITH_GAP, (ALL, _OTHER_OUTCOME)),
    Family(incident.harrell_c, "follow-up", _SCORES, _ANY),
    Family(incident.hazard_ratio, "follow-up", _SCORES, _ANY),
    Family(incident.adjusted_hazard_ratios, "follow-up", _WITH_GAP, (*_MAIN, CONFIDENT, LANDMARK)),
    Family(incident.risk_groups, "follow-up", _SCORES, (*_WHOLE, LANDMARK)),
    Family(incident.predicted_classes, "follow-up", _PROBABILITY, (*_WHOLE, LANDMARK)),
    Family(incident.predicted_class_ratio, "follow-up", _PROBABILITY, (_SUBGROUP,)),
    Family(horizon.auc, "horizon", _WITH_RECALIBRATED, _MAIN),
    Family(horizon.auc, "horizon", ("risk",), (_SUBGROUP,)),
    Family(horizon.calibration, "horizon", RISKS, _MAIN),
    Family(horizon.calibration, "horizon", ("risk",), (_SUBGROUP,)),
    Family(horizon.observed_by_decile, "horizon", RISKS, (ALL,)),
    Family(horizon.decision_curve, "horizon", RISKS, (ALL,)),
    Family(agreement.errors, "nothing", ("value",), (*_MAIN, _SUBGROUP)),
    Family(agreement.predicted_against_true, "nothing", ("value",), (ALL,)),
    Family(agreement.bland_altman, "nothing", ("value",), (ALL,)),
    Family(agreement.between_eyes, "nothing", ("two_eyes",), (ALL,)),
)

OF_TWO_SCORES = (
    Family(comparisons.auroc, "labels", _SCORES, (*_MAIN, CONFIDENT)),
    Family(comparisons.unpaired_auroc, "labels", _SCORES, (CONFIDENT,)),
    Family(comparisons.harrell_c, "follow-up", _WITH_RECALIBRATED, (*_MAIN, CONFIDENT, LANDMARK)),
    Family(comparisons.auc_at_horizon, "horizon", _WITH_RECALIBRATED, _MAIN),
    Family(comparisons.mae, "nothing", ("value",), _MAIN),
)

OVER_A_BASELINE = (
    Family(added_value.nested_cox_models, "follow-up", _WITH_RECALIBRATED, _MAIN),
    Family(added_value.reclassification, "horizon", RISKS, (ALL,)),
)

# The one estimate, and its term, that says why a model has none.
_HEADLINES: dict[Kind, tuple[str, str]] = {
    "recalibrated": ("observed_over_expected_at_horizon", ""),
    "value": ("mae", ""),
    "gap": ("hr_adjusted", GAP_PER_SD),
    "two_eyes": ("eye_agreement", ""),
}


@dataclass(frozen=True)
class Piece:
    sample: int
    model: str
    subset: str
    name: str
    compute: Callable[[ResultBuilder], None]


def plan(samples: Sequence[Sample], options: Options) -> list[Piece]:
    return [
        piece
        for number, sample in enumerate(samples)
        for piece in _Planner(number, sample, options).pieces()
    ]


class _Planner:
    def __init__(self, number: int, sample: Sample, options: Options) -> None:
        self.number, self.sample = number, sample
        followed = bool(sample.is_followed.any())
        self.has: dict[Need, bool] = {
            "labels": bool(sample.is_labelled.any()),
            "follow-up": followed,
            "horizon": followed and options.horizon_years is not None,
            "nothing": True,
        }
        subgroups = [
            name
            for name in sample.subgroup_codes
            if count_people(sample.person[sample.in_subgroup(name)]) >= _SMALLEST_SUBGROUP
        ]
        self.scopes = {
            model: self._scopes(model, subgroups)
            for model, score in sample.scores.items()
            if score.scored.any()
        }

    def _scopes(self, model: str, subgroups: list[str]) -> dict[str, str]:
        """The scope of each subset that the model is evaluated in."""
        score, subset = self.sample.scores[model], self.sample.subset
        if subset != ALL:
            return {subset: SHARP if subset == SHARP else _LATENT}
        if not score.in_full:
            return {ALL: _OTHER_OUTCOME}
        named = [ALL, LANDMARK] if score.confident is None else [ALL, CONFIDENT, LANDMARK]
        return {name: name for name in named} | dict.fromkeys(subgroups, _SUBGROUP)

    def pieces(self) -> Iterator[Piece]:
        for model in self.sample.scores:
            if model in self.scopes:
                yield from self._pieces(OF_ONE_SCORE, model)
            elif self.sample.subset == ALL:
                yield Piece(self.number, model, ALL, "absent", _say_why_absent)
        over_baselines = [
            (model, other)
            for model in self.scopes
            for other in self.sample.scores[model].comparators
            if other in self.scopes
        ]
        for model, other in combinations(self.scopes, 2):
            if {(model, other), (other, model)} & {*over_baselines} or self._rivals(model, other):
                yield from self._pieces(OF_TWO_SCORES, model, other)
        for model, other in over_baselines:
            yield from self._pieces(OVER_A_BASELINE, model, other)

    def _rivals(self, *models: str) -> bool:
        """Whether two scores are compared though neither is the other's baseline."""
        scores = [self.sample.scores[model] for model in models]
        return self.sample.subset == ALL and all(
            score.in_full and score.kind != "recalibrated" for score in scores
        )

    def _pieces(self, families: Sequence[Family], model: str, *others: str) -> Iterator[Piece]:
        kinds = {self.sample.scores[name].kind for name in (model, *others)}
        suited = [f for f in families if self.has[f.need] and kinds.issubset(f.kinds)]
        for subset, scope in self.scopes[model].items():
            if all(subset in self.scopes[other] for other in others):
                for compute, need, _, scopes in suited:
                    # Those at risk after the landmark are all controls.
                    if scope in scopes and (scope, need) != (LANDMARK, "labels"):
                        bound = partial(compute, other=others[0]) if others else compute
                        name = f"{compute.__module__}.{compute.__name__}"
                        yield Piece(self.number, model, subset, name, bound)


def _say_why_absent(builder: ResultBuilder) -> None:
    def refuse() -> Estimate:
        raise RuledOutError(builder.score.why_absent)

    discrimination = "auroc" if builder.sample.is_labelled.any() else "harrell_c"
    statistic, term = _HEADLINES.get(builder.score.kind, (discrimination, ""))
    builder.add(statistic, term, Basis.without_outcome(builder.scored), refuse)
