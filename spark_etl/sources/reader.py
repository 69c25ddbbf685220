"""What a reader of one format provides."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import numpy as np
import pyarrow as pa

from cvd_core.clinical.definitions import Definition
from cvd_core.errors import InputError
from cvd_core.inputs.dates import DateOrder
from cvd_core.outputs.cohort_facts import SourceName
from cvd_core.settings.cohorts import CohortSettings
from spark_etl.sources.batches import Batch
from spark_etl.sources.codes import CodeBook
from spark_etl.sources.input_tables import InputTable
from spark_etl.sources.measurements import widened
from spark_etl.sources.photographs import PHOTO_DATE
from spark_etl.sources.quality import Quality
from spark_etl.sources.schemas import (
    ADMISSIONS,
    BOUNDARIES,
    EVENTS,
    MEASUREMENTS,
    NO_DATE,
    PEOPLE,
    PHOTOGRAPHS,
    Days,
)
from spark_etl.sources.selection import Selection

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


@dataclass(frozen=True)
class Records:
    """An export's photographed people. `schemas` describes the columns."""

    photographs: DataFrame
    """person, visit and photo_date."""
    people: DataFrame
    boundaries: DataFrame
    events: DataFrame
    measurements: DataFrame
    """person, date, until and `Selection.columns`. NaN is an answer that was withheld."""


class Reader(ABC):
    """Making one reads headers and vocabularies only, and refuses an export that lacks a column."""

    usual_date_order: ClassVar[DateOrder | None] = None
    how_to_add: ClassVar[dict[SourceName, str]]
    """What an export needs for each source that an outcome may depend on."""
    how_to_end: ClassVar[str]
    """What gives the records a known end."""

    def __init__(self, settings: CohortSettings, selection: Selection) -> None:
        self.settings, self.selection = settings, selection
        self.book = CodeBook(selection)
        self.yields = [PHOTOGRAPHS, PEOPLE, BOUNDARIES, EVENTS, ADMISSIONS, MEASUREMENTS]
        self.tables: list[InputTable] = []
        self.sources: dict[SourceName, bool] = {}
        self.coded = selection.histories
        """The variables that come from the events of the definition of the same name."""
        self.prescribed: list[str] = []
        """Those that come from drugs. For both kinds, having no record means no."""
        self.unknown: list[str] = []
        """The variables that would be `coded` if their definitions had concepts."""
        self.notes: list[str] = []
        """Advice on the export, for the person who runs cvd."""
        self.codes_where = settings.path
        """The file and column of the diagnosis codes."""

    @abstractmethod
    def photographs(self, files: list[str], quality: Quality) -> pa.Table:
        """person_id, image_id, image_uri, eye and `visit_key`, by which `join` dates a visit.

        `files` are those below `images`, for a format that has no table of photographs.
        """

    @abstractmethod
    def parse(self, batch: Batch) -> Iterable[pa.Table]:
        """What the study needs of a batch, as rows of the kinds in `yields`. Runs in a task."""

    def join(self, frames: Mapping[str, DataFrame]) -> Records:
        """The records, from a DataFrame for each kind in `yields`."""
        return Records(
            frames["photographs"].selectExpr("person", "visit", PHOTO_DATE),
            frames["people"],
            frames["boundaries"],
            frames["events"],
            widened(frames["measurements"], self.selection),
        )

    def compare_tables(self, frames: Mapping[str, DataFrame], quality: Quality) -> None:  # noqa: B027
        """Count the faults that show only when Spark brings several tables together."""

    def review(self, quality: Quality) -> None:  # noqa: B027
        """Take back what the headers promised and the rows did not hold."""

    @property
    def has_known_end(self) -> bool:
        return self.settings.censor_date is not None

    @property
    def censor_date(self) -> Days:
        return np.array(self.settings.censor_date or NO_DATE, "datetime64[D]")

    def has(self, role: str, column: str = "person_id") -> bool:
        return any(table.role == role and column in table.columns for table in self.tables)

    def has_reports_of(self, definition: Definition) -> bool:
        """Whether people were asked if they had had it."""
        return False

    def sources_of(self, definition: Definition) -> list[SourceName]:
        """The sources in this export that can make a case or an event of a definition."""
        codes, causes = definition.codes, definition.codes | definition.death_codes
        able: dict[SourceName, object] = {
            "diagnoses": codes.icd10 or codes.icd9,
            "procedures": codes.opcs4,
            "causes_of_death": causes.icd10 or causes.icd9,
            "deaths": definition.any_death,
        }
        return [source for source, is_able in able.items() if is_able and self.sources.get(source)]

    def require_sources(self) -> None:
        """Refuse an outcome or input that the export could show only in part, or not at all."""
        problems = [
            f"{self.settings.path}: {name} {problem}"
            for name, definition in self.selection.asked.items()
            for problem in self._lacking(definition)
        ]
        if problems:
            raise InputError("\n".join(problems))

    def _lacking(self, definition: Definition) -> Iterator[str]:
        parts: dict[SourceName, object] = {
            "procedures": definition.codes.opcs4,
            "deaths": definition.any_death,
            "causes_of_death": definition.death_codes,
        }
        found = self.sources_of(definition)
        if absent := [
            source for source, is_used in parts.items() if is_used and source not in found
        ]:
            for source in absent:
                what = source.replace("_", " ")
                yield f"counts {what}, and the export has none. Add {self.how_to_add[source]}"
        elif not found:
            yield f"has no codes that this {self.settings.format} export holds, so nobody has it"
