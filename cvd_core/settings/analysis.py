"""The [analysis] section."""

from typing import Any

from cvd_core.settings.base import Section

PAPER: dict[str, Any] = {}


class AnalysisSettings(Section):
    pass
