"""Everything that a report is written from."""

from dataclasses import dataclass
from functools import cached_property

from cvd_app.report import names
from cvd_app.report.disclosure.tables import Disclosure, Tables
from cvd_app.report.evaluation import Evaluation
from cvd_app.report.questions import Question, is_equation, questions
from cvd_app.report.study_record import StudyRecord, read_study
from cvd_core.clinical.definitions import NAMED_CVD
from cvd_core.outputs.analysis_facts import AnalysisFacts
from cvd_core.outputs.statistic_names import NAIVE
from cvd_core.provenance import Provenance
from cvd_core.results import NO_OUTCOME, UNNAMED_OUTCOME, Results
from cvd_core.study import Study

PAPERS_OUTCOME = "cvd"
_UNITS = {"person": "people", "photograph": "photographs"}


@dataclass(frozen=True)
class Computed:
    """What the estimates that have a value have between them, which is what Methods may name."""

    models: frozenset[str]
    statistics: frozenset[str]
    estimators: frozenset[str]
    subsets: frozenset[str]
    splits: frozenset[str]
    terms: frozenset[str]
    has_q_values: bool


@dataclass(frozen=True)
class Evidence:
    analysis: Provenance
    facts: AnalysisFacts
    computed: Computed
    disclosure: Disclosure
    tables: Tables
    questions: list[Question]
    study: StudyRecord | None
    """None for an analysis of the user's own scores."""
    paper_numbers: dict[str, int]
    """Of the models that the paper has. Empty unless the study is the paper's."""

    @property
    def primary(self) -> str:
        return self.facts.outcomes[0]

    @property
    def horizon(self) -> str:
        return names.years(self.facts.horizon_years or 0)

    @cached_property
    def _evaluations(self) -> dict[str, list[Evaluation]]:
        found: dict[str, list[Evaluation]] = {}
        order = [*names.SPLITS, *(sample.split for sample in self.facts.samples)]
        samples = {(each.cohort, each.split, each.outcome): each for each in self.facts.samples}
        # The eyes are compared in every split, though only a numeric target gives it a sample.
        for (cohort, split, _), sample in list(samples.items()):
            samples.setdefault((cohort, split, NO_OUTCOME), sample)
        for key, sample in sorted(samples.items(), key=lambda each: order.index(each[1].split)):
            tables = {
                name: table[(table[["cohort", "split", "outcome"]] == key).all(axis=1)]
                for name, table in self.tables.items()
            }
            unit = _UNITS[self.facts.units[sample.cohort].unit] if self.study else "rows"
            at = Evaluation(
                *key, tables, self.disclosure, unit, self.disclosure.design_effect(sample)
            )
            found.setdefault(at.outcome, []).append(at)
        return found

    def evaluations(self, outcome: str) -> list[Evaluation]:
        """From the weakest test to the strongest."""
        return self._evaluations.get(outcome, [])

    def across_outcomes(self, at: Evaluation) -> dict[str, Evaluation]:
        """The evaluations of the same cohort and split, by the title of their outcome."""
        return {
            self.outcome_title(outcome): other
            for outcome in self.facts.outcomes
            for other in self.evaluations(outcome)
            if (other.cohort, other.split) == (at.cohort, at.split)
        }

    def answering(self, question: Question) -> list[Evaluation]:
        """Where a question's own estimates are."""
        return self.evaluations(NO_OUTCOME if question.kind == "value" else question.outcome)

    @property
    def own_questions(self) -> list[Question]:
        """Without those that only risk equations answer, unless there are no others."""
        own = [q for q in self.questions if not is_equation(q.models[q.lead])]
        return own or self.questions

    @property
    def model_order(self) -> list[str]:
        """Every model. Those that figures show most come first, and get the clearest colours."""
        leads = [question.lead for question in self.own_questions if question.kind != "value"]
        featured = (
            model
            for lead in leads
            for model in (
                lead,
                self.facts.models[lead].baseline,
                self.facts.models[lead].regression,
            )
        )
        published = (name for name, model in self.facts.models.items() if not model.recalibrates)
        return list(dict.fromkeys(filter(None, [*featured, *published, *self.facts.models])))

    def subject(self, question: Question) -> str:
        """What a question is about, such as "prevalent stroke"."""
        if question.kind == "value":
            return f"predicted {names.variable(question.target or '')}"
        if question.kind == "risk":
            return f"{self.disease('risk of', question.outcome)} within {self.horizon}"
        evaluations = self.answering(question)
        is_followed = any(at.having("harrell_c", question.models) for at in evaluations)
        only_incident = is_followed and not any(map(self.has_both_labels, evaluations))
        return self.disease("incident" if only_incident else "prevalent", question.outcome)

    def has_both_labels(self, at: Evaluation) -> bool:
        """Whether there are cases and controls to tell apart."""
        key = (at.cohort, at.split, at.outcome)
        samples = (s for s in self.facts.samples if (s.cohort, s.split, s.outcome) == key)
        return any(0 < sample.cases < sample.labelled for sample in samples)

    @property
    def unit_heading(self) -> str:
        units = {at.unit for each in self._evaluations.values() for at in each}
        return units.pop().capitalize() if len(units) == 1 else "Rows"

    @property
    def is_clustered(self) -> bool:
        return any(sample.clustered for sample in self.facts.samples)

    def named_outcome(self, outcome: str) -> str | None:
        """An outcome as it reads inside a sentence; None if nothing says what it is."""
        if self.study:
            return self.study.titles.get(outcome)
        return None if outcome == UNNAMED_OUTCOME else outcome.replace("_", " ")

    def outcome_title(self, outcome: str) -> str:
        return self.named_outcome(outcome) or "the outcome"

    def disease(self, lead_in: str, outcome: str) -> str:
        """Such as "prevalent stroke", or "incident disease" for an outcome without a name."""
        return f"{lead_in} {self.named_outcome(outcome) or 'disease'}"

    def named(self, model: str) -> str:
        return names.model(model, self.facts.models[model])

    def if_rounded(self, text: str) -> str:
        """Text that is true only of the protected report."""
        return "" if self.disclosure.exact else text

    @property
    def recomputed_note(self) -> str:
        wide = ", with intervals as wide as if a person's rows were all alike" * self.is_clustered
        return self.if_rounded(f" Computed from the rounded counts{wide}.")

    def qualified(self, title: str, question: Question) -> str:
        """A section's title, with the outcome unless that is the primary one."""
        return f"{title}: {self.outcome_title(question.outcome)}" if question.suffix else title

    def like_paper(self, part: str) -> str:
        return f" Compare the paper's {part}." if self.paper_numbers else ""


def _computed(results: Results) -> Computed:
    rows = results.estimates[results.estimates["estimate"].notna()]
    rows = rows[~rows["statistic"].str.endswith(NAIVE)]
    return Computed(
        frozenset(rows["model"]),
        frozenset(rows["statistic"]),
        frozenset(rows["estimator"]),
        frozenset(subset.partition("=")[0] for subset in set(rows["subset"])),
        frozenset(rows["split"]),
        frozenset(rows["term"]),
        len(results.facts.outcomes) > 1 and bool(rows["q_value"].notna().any()),
    )


def _paper_numbers(study: Study, record: StudyRecord, facts: AnalysisFacts) -> dict[str, int]:
    """A study is the paper's if it asks about the paper's outcome with its multimodal model."""
    codes = record.definitions.get(PAPERS_OUTCOME, {}).get("codes", {})
    by_codes = tuple(codes.get("icd10", ())) == NAMED_CVD["paper"].codes.icd10
    if study.primary_outcome != PAPERS_OUTCOME or not (by_codes or study.preset == "paper"):
        return {}
    specs = [spec for spec in study.model_specs.values() if spec.name in facts.models]
    numbered = {spec: spec.paper_number for spec in specs if spec.paper_number}
    if not any(spec.uses_photograph and spec.covariates for spec in numbered):
        return {}
    return {spec.name: number for spec, number in numbered.items()}


def gather(results: Results, study: Study | None, disclosure: Disclosure) -> Evidence:
    record = read_study(study) if study else None
    return Evidence(
        results.provenance,
        results.facts,
        _computed(results),
        disclosure,
        disclosure.tables(results),
        questions(results.facts, list(study.models or []) if study else []),
        record,
        _paper_numbers(study, record, results.facts) if study and record else {},
    )
