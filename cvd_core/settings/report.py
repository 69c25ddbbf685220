"""The [report] section."""

from pydantic import Field

from cvd_core.settings.base import Section


class ReportSettings(Section):
    exact_counts: bool = Field(
        False, description="Also write report-exact.html, which hides no count: not for release."
    )
