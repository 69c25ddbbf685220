"""What a reader of one format provides."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from cvd_core.inputs.dates import DateOrder
from cvd_core.settings.cohorts import CohortSettings
from spark_etl.sources import tidy
from spark_etl.sources.feeds import Feed, Sheet
from spark_etl.sources.ledger import Ledger
from spark_etl.sources.tidy import Days, Integers, Tidy


@dataclass(frozen=True)
class Bucket:
    """All the rows, of every feed, about some of the people, who are numbered from zero."""

    all_sheets: list[Sheet]
    visit_person: Integers
    visit_key: Integers

    @property
    def size(self) -> int:
        return int(self.visit_person.max()) + 1

    def sheets(self, role: str) -> list[Sheet]:
        return [sheet for sheet in self.all_sheets if sheet.feed.role == role]


class Source(ABC):
    """A reader. Making one reads headers only, and refuses an export that lacks a column."""

    usual_date_order: DateOrder | None = None

    def __init__(self, settings: CohortSettings) -> None:
        self.settings = settings
        self.feeds: list[Feed] = []
        self.notes: list[str] = []
        """What the export cannot tell, for the user and the report."""
        self.why_no_follow_up: str | None = None
        self.codes_where = settings.path
        """The file and column of the diagnosis codes."""

    def has(self, role: str, column: str = "person_id") -> bool:
        return any(feed.role == role and column in feed.columns for feed in self.feeds)

    @abstractmethod
    def photographs(self, files: list[str], ledger: Ledger) -> pa.Table:
        """person_id, image_id, image_uri, eye and `visit_key`, by which `tidy` dates a visit.

        `files` are those below `images`, for a format that has no table of photographs.
        """

    @abstractmethod
    def narrow(self, sheet: Sheet) -> Sheet:
        """Only the rows that the study can use, whoever they are about."""

    @abstractmethod
    def tidy(self, bucket: Bucket) -> Tidy: ...

    @property
    def censor_date(self) -> Days:
        return np.array(self.settings.censor_date or tidy.NO_DATE, "datetime64[D]")
