"""What a score adds to its baseline in predicting incident events."""

from collections.abc import Iterable, Iterator, Mapping

from cvd_app.report.blocks import Figure, Row, Table
from cvd_app.report.evaluation import Estimate, Evaluation
from cvd_app.report.evidence import Evidence
from cvd_app.report.forest import forest, headed
from cvd_app.report.questions import Question

ADDED_C = "harrell_c_added_corrected"


def gain_test(at: Evaluation, model: str, other: str) -> Estimate:
    """The likelihood-ratio test, or the robust Wald test that replaces it in a clustered sample."""
    robust = at.estimate(model, "wald_added", other)
    return robust if robust.applies else at.estimate(model, "likelihood_ratio_added", other)


def added_to(evidence: Evidence, model: str) -> list[str]:
    """The scores that its gain in C is shown over.

    A recalibrated equation is left out: a Cox model rescales the published one anyway.
    """
    models = evidence.facts.models
    others = models[model].comparators
    return [other for other in others if models[other].recalibrates not in others]


def pairs(
    at: Evaluation, others: Mapping[str, Iterable[str]], statistic: str
) -> Iterator[tuple[str, str]]:
    """Each model with each of its `others`, where the statistic has a value for any of them."""
    for model, compared in others.items():
        found = {other: at.estimate(model, statistic, other) for other in compared}
        if any(found.values()):
            yield from ((model, other) for other, estimate in found.items() if estimate.applies)


def _gains(evidence: Evidence, question: Question) -> list[tuple[Evaluation, str, str]]:
    others = {model: added_to(evidence, model) for model in question.models}
    return [
        (at, *pair) for at in evidence.answering(question) for pair in pairs(at, others, ADDED_C)
    ]


def _row(at: Evaluation, model: str, other: str) -> Row:
    gain = at.estimate(model, ADDED_C, other)
    return Row(
        [
            *(model, other, gain.count_cell(), gain.count_cell("events"), gain.cell()),
            at.estimate(model, "harrell_c_added", other).cell(),
            gain_test(at, model, other).p_cell(),
        ],
        at.group,
    )


def added_value_table(evidence: Evidence, question: Question, name: str) -> Table:
    tests = {"likelihood_ratio": "a likelihood-ratio test", "robust_wald": "a robust Wald test"}
    used = " or ".join(words for key, words in tests.items() if key in evidence.computed.estimators)
    scores = "the predicted risks" if question.kind == "risk" else "the scores"
    return Table(
        name + question.suffix,
        f"Added value of {scores} for {evidence.disease('incident', question.outcome)}",
        [
            *("Model", "Added to", evidence.unit_heading, "Events", "Gain in C (95% CI)"),
            *("Apparent gain (95% CI)", "P"),
        ],
        [_row(*each) for each in _gains(evidence, question)],
        "The gain in Harrell's C when the model's score joins the other's in a Cox model, on the "
        "rows that both scored and over all follow-up. It is corrected for optimism; the apparent "
        "gain is not. "
        f"P is from {used} of the added score.",
    )


def added_value_figure(evidence: Evidence, question: Question, name: str) -> Figure:
    gains = [
        (at.captioned(model), f"Added to {other}", at.estimate(model, ADDED_C, other))
        for at, model, other in _gains(evidence, question)
        if model == question.lead_at(at)
    ]
    return Figure(
        name + question.suffix,
        "Gain in Harrell's C",
        "Corrected for optimism, with 95% intervals. The dotted line is no gain.",
        forest(headed(gains), "Gain in Harrell's C", 0) if gains[1:] else None,
    )
