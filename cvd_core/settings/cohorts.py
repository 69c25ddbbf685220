"""The [cohorts.NAME] and [definitions] sections."""

from typing import Any, Literal

from cvd_core.settings.base import Location, Locations, Section

PAPER: dict[str, Any] = {}


class Definitions(Section):
    pass


class CohortSettings(Section):
    role: Literal["development", "external"]
    format: Literal["manifest", "tables", "ukb", "omop"]
    path: Location
    images: Location | None = None
    withdrawals: Locations = []

    def input_locations(self) -> list[str]:
        """Every file, folder or pattern whose change makes the cohort outdated."""
        return [self.path, *filter(None, [self.images]), *self.withdrawals]
