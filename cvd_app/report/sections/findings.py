"""The answer to each of the study's questions, in a few plain sentences."""

from collections.abc import Callable, Iterator

from cvd_app.report import cells, names
from cvd_app.report.blocks import Paragraph, Section, prose
from cvd_app.report.evaluation import Estimate, Evaluation
from cvd_app.report.evidence import Evidence
from cvd_app.report.questions import Question, is_equation
from cvd_app.report.sections.added_value import ADDED_C, added_to, gain_test
from cvd_app.report.sections.calibration import scales
from cvd_app.report.sections.outcomes import comparisons
from cvd_app.report.wording.cohorts import unfollowed
from cvd_app.report.wording.models import cautions
from cvd_core.disclosure import HIDDEN, SMALLEST_COUNT
from cvd_core.outputs.statistic_names import GAP_PER_SD, SCORE_PER_SD

Sentences = Iterator[str]
_ALPHA = 0.05
_SMALL_NUMBERS = (
    f"To protect participants, counts below {SMALLEST_COUNT}, zero included, are shown as {HIDDEN} "
    "and all others are rounded to the nearest five, so parts may not add up to their total. "
    f"{cells.DIFFERENCES} "
    "Whatever would give a count back, such as a proportion or a curve, is computed from the "
    "rounded counts. Other estimates are exact, and are withheld where they rest on a group of "
    f"fewer than {SMALLEST_COUNT} people."
)


def _described(evidence: Evidence, model: str) -> str:
    facts = evidence.facts.models[model]
    inputs = names.inputs(facts)
    if is_equation(facts) or facts.method == "column" or not inputs:
        return evidence.named(model)
    return f"{evidence.named(model)} ({inputs}{', no photograph' * (not facts.uses_photograph)})"


def _among(at: Evaluation, estimate: Estimate, events: str = "") -> str:
    some = f", {cells.count(estimate.events).text} {events}" * bool(events)
    return f"In {cells.count(estimate.n).text} {at.unit}{some},"


def _verdict(estimate: Estimate, null: float, above: str, below: str, neither: str) -> str:
    return {1: above, -1: below, 0: neither}[estimate.side(null)]


def _against_chance(area: Estimate) -> str:
    return _verdict(area, 0.5, "", ", which is worse than chance", ", which may be chance")


def _gain(evidence: Evidence, at: Evaluation, model: str) -> Sentences:
    """Over its baseline, and then over the regression and the established scores."""
    facts = evidence.facts.models[model]
    gains = {other: at.estimate(model, ADDED_C, other) for other in added_to(evidence, model)}
    if not any(gains.values()):
        return
    first, *others = (other for other, gain in gains.items() if gain)
    gain, test = gains[first], gain_test(at, model, first)
    is_twin = facts.baseline_is_twin and first == facts.baseline
    subject = "The photograph" if is_twin else names.capitalised(evidence.named(model))
    adds = gain.side(0) > 0 and not test.p >= _ALPHA
    fit = "improved" if test.p < _ALPHA else "did not clearly improve"
    tested = f", and the fit {fit} ({cells.p_stated(test.p)})" if test else ""
    yield (
        f"{subject} {'added' if adds else 'did not clearly add'} to the discrimination of incident "
        f"events by {_described(evidence, first)}: with both scores in one Cox model, Harrell's C "
        f"changed by {gain.stated()}{tested}."
    )
    if others:
        changes = (f"{gains[other].stated()} over {_other(evidence, other)}" for other in others)
        yield f"{names.capitalised(evidence.named(model))} changed C by {names.listed(changes)}."


def _other(evidence: Evidence, model: str) -> str:
    is_regression = evidence.facts.models[model].method in ("logistic", "cox")
    return "the regression " * is_regression + evidence.named(model)


def _differences(
    evidence: Evidence, question: Question, at: Evaluation, model: str, statistic: str
) -> Sentences:
    """How its area under the curve compares with its baseline's, and with the regression's."""
    facts = question.models[model]
    other = facts.baseline or next(iter(question.featured(at)[1:]), "")
    if gap := at.estimate(model, statistic, other):
        verdict = _verdict(gap, 0, "better than", "worse than", "not clearly different from")
        yield f"That is {verdict} {_described(evidence, other)}: the difference is {gap.stated()}."
    regression = facts.regression or other
    if regression != other and (gap := at.estimate(model, statistic, regression)):
        yield f"From {_other(evidence, regression)} the difference is {gap.stated()}."


def _level(evidence: Evidence, at: Evaluation, model: str) -> Sentences:
    """Whether its probabilities are too high or too low, once any undersampling is undone."""
    suffix = scales(evidence, at, model)[-1:]
    level = at.estimate(model, "".join(["calibration_intercept", *suffix]))
    if fault := _verdict(level, 0, "understate", "overstate", ""):
        how = "Corrected for undersampling" if any(suffix) else "As they stand"
        yield f"{how}, the scores of {evidence.named(model)} {fault} the prevalence."


def _prognosis(evidence: Evidence, at: Evaluation, model: str, *, leads: bool) -> Sentences:
    concordance, ratio = at.estimate(model, "harrell_c"), at.estimate(model, "hr", SCORE_PER_SD)
    if leads and concordance:
        yield (
            f"{_among(at, concordance, 'with an event')} {_described(evidence, model)} had a "
            f"Harrell's C of {concordance.stated()}{_against_chance(concordance)}."
        )
    if ratio:
        rate = _verdict(ratio, 1, "more", "fewer", "no clear difference in")
        adjusted = at.estimate(model, "hr_adjusted", SCORE_PER_SD)
        # Adjusted for its own inputs, a score has little spread left, and the ratio no meaning.
        if {"age", "sex"} & set(evidence.facts.models[model].inputs):
            adjusted = Estimate()
        after = f", and {adjusted.stated()} adjusted for {names.listed(adjusted.covariates)}"
        yield (
            f"Higher scores went with {rate} incident events: the hazard ratio per standard "
            f"deviation was {ratio.stated()}{after * bool(adjusted and adjusted.covariates)}."
        )


def _probability(evidence: Evidence, question: Question, at: Evaluation, model: str) -> Sentences:
    auroc = at.estimate(model, "auroc")
    if auroc:
        yield (
            f"{_among(at, auroc, 'of them cases')} {_described(evidence, model)} had an AUROC of "
            f"{auroc.stated()}{_against_chance(auroc)}."
        )
        yield from _differences(evidence, question, at, model, "auroc_difference")
        yield from _level(evidence, at, model)
    elif auroc.applies and evidence.has_both_labels(at):
        yield f"There is no AUROC for {evidence.named(model)}: {auroc.note}."
    yield from _prognosis(evidence, at, model, leads=not auroc)
    yield from _gain(evidence, at, model)


def _risk(evidence: Evidence, question: Question, at: Evaluation, model: str) -> Sentences:
    yield from _gain(evidence, at, model)
    auc, ratio = (
        at.estimate(model, s) for s in ("auc_at_horizon", "observed_over_expected_at_horizon")
    )
    if not auc:
        yield from _prognosis(evidence, at, model, leads=True)
        yield f"There is no estimate at {evidence.horizon}: {auc.note}." * auc.applies
        return
    yield (
        f"{_among(at, auc, f'with an event within {evidence.horizon}')} "
        f"{_described(evidence, model)} had an AUC of {auc.stated()}{_against_chance(auc)}."
    )
    yield from _differences(evidence, question, at, model, "auc_at_horizon_difference")
    if ratio:
        level = _verdict(
            ratio, 1, "were too low", "were too high", "were not clearly too high or too low"
        )
        slope = at.estimate(model, "calibration_slope_at_horizon")
        yield (
            f"On average the risks of {evidence.named(model)} {level}: observed/expected was "
            + ratio.stated()
            + f", and the calibration slope {slope.stated()}" * bool(slope)
            + "."
        )


def _value(evidence: Evidence, question: Question, at: Evaluation, model: str) -> Sentences:
    error, fit = at.estimate(model, "mae"), at.estimate(model, "r_squared")
    target = question.target or ""
    if error:
        doubt = _verdict(
            fit, 0, "", ", which is worse than the mean", ", which may be no better than the mean"
        )
        yield (
            f"{_among(at, error)} {_described(evidence, model)} predicted {names.variable(target)} "
            f"with a mean absolute error of {error.stated(names.unit(target))}"
            + f" and an R² of {fit.stated()}{doubt}" * bool(fit)
            + "."
        )
    twin = question.models[model].baseline or ""
    if gap := at.estimate(model, "mae_difference", twin):
        verdict = _verdict(gap, 0, "larger than", "smaller than", "not clearly different from")
        yield (
            f"That error is {verdict} that of {_described(evidence, twin)}: the difference is "
            f"{gap.stated()}."
        )
    for followed in evidence.evaluations(evidence.primary):
        ratio = followed.estimate(model, "hr_adjusted", GAP_PER_SD)
        if ratio and (followed.cohort, followed.split) == (at.cohort, at.split):
            rate = _verdict(ratio, 1, "more", "less", "no clear difference in")
            yield (
                f"A higher {names.variable(target)} gap (predicted minus true, less its trend) "
                f"went with {rate} "
                f"{evidence.disease('incident', evidence.primary)}: the hazard ratio per standard "
                f"deviation was {ratio.stated()}, adjusted for {names.listed(ratio.covariates)}."
            )


_ANSWERS: dict[str, Callable[[Evidence, Question, Evaluation, str], Sentences]] = {
    "probability": _probability,
    "risk": _risk,
    "value": _value,
}


def _answer(evidence: Evidence, question: Question, at: Evaluation) -> Paragraph:
    model = question.lead_at(at)
    sentences = list(_ANSWERS[question.kind](evidence, question, at, model)) if model else []
    if not any(sentences):
        named = names.capitalised(evidence.named(model or question.lead))
        why = at.why_empty(model or question.lead, ("harrell_c", "auroc", "mae"))
        sentences = [f"{named} has no main estimate: {why}."]
        if evidence.study and question.kind == "risk":
            lack = unfollowed(evidence.study.cohorts[at.cohort].facts, at.outcome)
            sentences = [f"{named} could not be evaluated.", lack] if lack else sentences
    return prose(sentences, at.group)


def _other_outcomes(evidence: Evidence) -> list[Paragraph]:
    """In the strongest test that has a hazard ratio for more than one."""
    for each in reversed(comparisons(evidence)):
        tested = {title: ratio for title, ratio in each.ratios.items() if ratio}
        if len(tested) < 2:
            continue
        found: dict[str, list[str]] = {}
        for title, ratio in tested.items():
            side = "more incident" if ratio.value > 1 else "less incident"
            found.setdefault(side if ratio.q < _ALPHA else "no clear difference in", []).append(
                title
            )
        parts = "; ".join(f"{side} {names.listed(titles)}" for side, titles in found.items())
        text = (
            f"At a false discovery rate of {_ALPHA:.0%}, and {each.adjustment}, higher scores of "
            f"{evidence.named(each.model)} went with {parts}."
        )
        return [Paragraph("", "All outcomes", role="heading"), Paragraph(text, each.at.group)]
    return []


def findings(evidence: Evidence) -> Section:
    paragraphs, outcomes = [], _other_outcomes(evidence)
    has_parts = len(evidence.own_questions) > 1 or bool(outcomes)
    for question in evidence.own_questions:
        # The strongest test leads.
        answers = [_answer(evidence, question, at) for at in reversed(evidence.answering(question))]
        nothing = Paragraph("Nothing could be evaluated, because no validation row is eligible.")
        heading = Paragraph("", names.capitalised(evidence.subject(question)), role="heading")
        paragraphs += [heading] * has_parts + (answers or [nothing])
    paragraphs += [*outcomes, prose(cautions(evidence), "Cautions")]
    small = Paragraph(evidence.if_rounded(_SMALL_NUMBERS), "Small numbers", role="note")
    return Section("Findings", [*paragraphs, small])
