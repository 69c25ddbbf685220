"""The work of a reading task. It needs no engine, so `cvd check` can do it on a sample."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from cvd_core.inputs.user_tables import Part
from spark_etl.sources.batches import Context
from spark_etl.sources.identifiers import Roster
from spark_etl.sources.input_tables import InputTable
from spark_etl.sources.quality import Quality, Seen
from spark_etl.sources.reader import Reader
from spark_etl.sources.schemas import PHOTOGRAPHS


@dataclass(frozen=True)
class Scan:
    reader: Reader
    roster: Roster
    parts: Sequence[tuple[int, Part | None]]
    """Each with the number of its table, in the order of the tables' rows."""

    def table_of(self, part: int) -> InputTable:
        return self.reader.tables[self.parts[part][0]]

    def stored_rows(self, part: int) -> Iterator[pa.RecordBatch]:
        return self.table_of(part).batches(self.parts[part][1])

    def photographs(self) -> pa.Table:
        person = self.roster.visit_person
        return PHOTOGRAPHS(person, visit=np.arange(len(person)), visit_key=self.roster.visit_key)

    def parse(
        self, part: int, stored: Iterable[pa.RecordBatch], quality: Quality
    ) -> Iterator[pa.Table]:
        """The typed rows of one part. What is wrong with it goes into `quality`."""
        reader = self.reader
        order = reader.settings.date_order or reader.usual_date_order
        context = Context(self.table_of(part), self.roster.people, order, part, quality)
        with quality.catching():
            for rows in stored:
                yield from filter(len, reader.parse(context.batch(rows)))
        for entry in reader.book.found_entries:
            quality.seen[Seen.LISTED_CODE, " ".join(entry)] = 1
