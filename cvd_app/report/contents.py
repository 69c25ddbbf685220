"""A report's title, and the order of its sections."""

from collections.abc import Callable

from cvd_app.report import names
from cvd_app.report.blocks import Section
from cvd_app.report.evidence import Evidence
from cvd_app.report.questions import Question, is_equation
from cvd_app.report.sections.absolute_risk import absolute_risk
from cvd_app.report.sections.appendix import appendix
from cvd_app.report.sections.calibration import calibration
from cvd_app.report.sections.coverage import coverage
from cvd_app.report.sections.departures import departures
from cvd_app.report.sections.findings import findings
from cvd_app.report.sections.incident import incident
from cvd_app.report.sections.methods import methods
from cvd_app.report.sections.models import models
from cvd_app.report.sections.numeric import numeric
from cvd_app.report.sections.outcomes import several_outcomes
from cvd_app.report.sections.paper import beside_the_paper
from cvd_app.report.sections.participants import participants
from cvd_app.report.sections.prevalent import prevalent
from cvd_app.report.sections.sensitivity import sensitivity
from cvd_app.report.sections.subgroups import subgroups
from cvd_app.report.sections.tripod import tripod

_ANSWERS: dict[str, tuple[Callable[[Evidence, Question], Section], ...]] = {
    "probability": (prevalent, calibration, coverage),
    "risk": (absolute_risk,),
    "value": (numeric,),
}


def _title(evidence: Evidence) -> str:
    if not evidence.questions:
        return "A study without a score"
    question = evidence.questions[0]
    lead, subject = question.models[question.lead], evidence.subject(question)
    sources = ["fundus photographs"] * lead.uses_photograph + ["risk factors"] * bool(lead.inputs)
    if lead.method in ("given", "column") or is_equation(lead) or not sources:
        return f"Validation of scores for {subject}"
    return f"{names.capitalised(subject)} from {names.listed(sources)}"


def compose(evidence: Evidence) -> tuple[str, list[Section]]:
    """The report's title, and those of its sections that have anything in them."""
    sections = [findings(evidence), participants(evidence)]
    own = evidence.own_questions
    sections += [part(evidence, question) for question in own for part in _ANSWERS[question.kind]]
    sections += [incident(evidence, outcome) for outcome in evidence.facts.outcomes]
    sections += [absolute_risk(evidence, each) for each in evidence.questions if each not in own]
    sections += [part(evidence) for part in (several_outcomes, subgroups, sensitivity, models)]
    sections.append(methods(evidence))
    if evidence.study and evidence.paper_numbers:
        sections += [departures(evidence, evidence.study), beside_the_paper(evidence)]
    sections = [section for section in (*sections, appendix(evidence)) if section]
    return _title(evidence), [*sections, tripod(evidence, sections)]
