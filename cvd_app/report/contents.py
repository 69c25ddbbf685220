"""The order of a report's sections."""

from cvd_app.report.blocks import Section
from cvd_app.report.evidence import Evidence
from cvd_app.report.sections.calibration import calibration
from cvd_app.report.sections.coverage import coverage
from cvd_app.report.sections.departures import departures
from cvd_app.report.sections.discrimination import discrimination
from cvd_app.report.sections.findings import findings
from cvd_app.report.sections.methods import methods, versions
from cvd_app.report.sections.models import models
from cvd_app.report.sections.outcomes import outcomes
from cvd_app.report.sections.participants import participants
from cvd_app.report.sections.published import published
from cvd_app.report.sections.subgroups import subgroups


def compose(evidence: Evidence) -> tuple[str, list[Section]]:
    """The report's title and sections."""
    parts = (findings, participants, discrimination, outcomes, calibration, coverage, subgroups)
    sections = [part(evidence) for part in (*parts, models, methods)]
    if not evidence.study:
        return "Validation of risk scores", [*sections, versions(evidence)]
    sections += [departures(evidence, evidence.study), published(evidence), versions(evidence)]
    return "Cardiovascular disease from fundus photographs and risk factors", sections
