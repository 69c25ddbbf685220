"""The questions that a study's models ask, and which model answers each.

The choice rests on what the models are, never on their results, so that the model which leads a
report is not the one that happened to win.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from cvd_app.report import names
from cvd_app.report.evaluation import Evaluation
from cvd_core.outputs.analysis_facts import AnalysisFacts, ModelFacts, ScoreKind

_MOST_FEATURED = 4


def is_equation(model: ModelFacts) -> bool:
    return model.method in ("equation", "recalibrated")


@dataclass(frozen=True, eq=False)
class Question:
    """What some models predict: prevalent disease, a risk by the horizon, or a number."""

    kind: ScoreKind
    outcome: str
    target: str | None
    models: dict[str, ModelFacts]
    """The most prominent first."""
    suffix: str
    """Sets its files apart from those of another question of its kind."""

    @property
    def lead(self) -> str:
        return next(iter(self.models))

    def lead_at(self, at: Evaluation) -> str | None:
        """The most prominent model that could be evaluated there."""
        return next((model for model in self.models if model in at.evaluated), None)

    def featured(self, at: Evaluation) -> list[str]:
        """The models that figures show, the lead first; tables show all."""
        evaluated = [model for model in self.models if model in at.evaluated]
        if not evaluated:
            return []
        lead = self.models[evaluated[0]]
        others = [model for model in lead.comparators if model in at.evaluated]
        if not lead.baseline or lead.method == "given":
            others += evaluated
        alike = [model for model in (evaluated[0], *others) if model in self.models]
        return list(dict.fromkeys(alike))[:_MOST_FEATURED]


def _prominence(model: ModelFacts) -> tuple[bool, ...]:
    is_candidate = model.uses_photograph or bool(model.baseline)
    order = (is_equation(model), not is_candidate, model.method == "ensemble", not model.baseline)
    return (*order, model.method != "network", model.method == "column")


def _asked(model: ModelFacts, facts: AnalysisFacts) -> tuple[ScoreKind, str, str | None]:
    kind = model.score_kind
    if kind == "ranking":
        kind = "probability" if facts.horizon_years is None else "risk"
    outcome = model.outcome if model.outcome in facts.outcomes else None
    return kind, outcome or facts.outcomes[0], model.target if kind == "value" else None


def questions(facts: AnalysisFacts, listed: Sequence[str]) -> list[Question]:
    """In the order in which the study `listed` their leading models. Equations alone come last."""
    order = list(dict.fromkeys([*listed, *facts.models]))
    ranked = sorted(facts.models, key=lambda m: (_prominence(facts.models[m]), order.index(m)))
    grouped: dict[tuple[ScoreKind, str, str | None], dict[str, ModelFacts]] = {}
    for name in ranked:
        grouped.setdefault(_asked(facts.models[name], facts), {})[name] = facts.models[name]
    found = []
    for (kind, outcome, target), models in grouped.items():
        subject = target or ("" if outcome == facts.outcomes[0] else outcome)
        suffix = f"-{names.file_part(subject)}" if subject else ""
        found.append(Question(kind, outcome, target, models, suffix))
    return sorted(found, key=lambda q: (is_equation(q.models[q.lead]), order.index(q.lead)))
