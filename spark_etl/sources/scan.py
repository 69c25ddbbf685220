"""The work of a reading task. It needs no engine, so `cvd check` can do it on a sample.

Parts of files are read in any order. What the study needs of their rows is dealt into buckets of
people, as Arrow buffers that the engine moves without opening. Each bucket is then tidied.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cvd_core.errors import InputError
from cvd_core.inputs.dates import DateOrder, settle_date_order
from cvd_core.inputs.user_tables import Part
from spark_etl.sources.diagnoses import FINDINGS
from spark_etl.sources.feeds import PERSON, ROW, Feed, Sheet, to_numpy
from spark_etl.sources.icd import ANY_CVD
from spark_etl.sources.identifiers import Roster
from spark_etl.sources.ledger import Ledger
from spark_etl.sources.source import Bucket, Source

_SAMPLE_ROWS = 200
Evidence = set[tuple[str, DateOrder]]
"""Date columns, each with an order of day and month that some of its cells prove."""


class Parcel(NamedTuple):
    bucket: int
    feed: int
    rows: pa.RecordBatch
    evidence: Evidence


def proven_order(dates: pa.Array) -> DateOrder | None:
    """The order that these cells prove. Whether its absence matters is for the parser to say."""
    filled = dates.drop_null()
    with suppress(InputError):
        return settle_date_order([filled[:_SAMPLE_ROWS], filled], "")
    return None


@dataclass(frozen=True)
class Reading:
    source: Source
    roster: Roster
    parts: Sequence[tuple[int, Part | None]]
    """Each with the number of its feed, in the order of the files' rows."""
    buckets: int

    def scan(self, number: int, ledger: Ledger) -> Iterator[Parcel]:
        place, part = self.parts[number]
        feed = self.source.feeds[place]
        proven: dict[str, DateOrder] = {}
        ledger.ids[number] = []
        for batch in feed.table.batches(list(dict.fromkeys(feed.columns.values())), part):
            first = number << 32 | ledger.part_rows[number]
            ledger.part_rows[number] += batch.num_rows
            columns = {name: batch[column] for name, column in feed.columns.items()}
            for name in set(feed.dates) - set(proven):
                if order := proven_order(columns[name]):
                    proven[name] = order
            rows = pa.record_batch(columns | {ROW: first + np.arange(batch.num_rows)})
            sheet = self._photographed(Sheet(feed, rows, ledger), ledger.ids[number])
            for bucket, share in enumerate(self._deal(sheet)):
                yield Parcel(bucket, place, share, set(proven.items()))

    def _photographed(self, whole: Sheet, noted_ids: list[pa.Array]) -> Sheet:
        sheet = self.source.narrow(whole)
        ids = sheet.ids("person_id")
        nameless = to_numpy(ids.is_null())
        if sheet.feed.one_row_a_person:
            noted_ids.append(ids)
        elif FINDINGS in sheet.rows.schema.names:
            cvd = sheet.numpy(FINDINGS) & ANY_CVD != 0
            expected = "filled in, though the row is about CVD"
            sheet.tally("person_id", expected, len(sheet), nameless & cvd, fatal=True)
            sample = Sheet(whole.feed, whole.rows[:_SAMPLE_ROWS], whole.ledger)
            noted_ids += [ids.filter(cvd).unique(), sample.ids("person_id").unique()]
        sheet.tally("person_id", "filled in", len(sheet), nameless)
        person = self.roster.people.places(ids).astype(np.int32)
        without_ids = Sheet(sheet.feed, sheet.rows.drop_columns("person_id"), sheet.ledger)
        return without_ids.keep(person >= 0, **{PERSON: person})

    def _deal(self, sheet: Sheet) -> Iterator[pa.RecordBatch]:
        bucket = (sheet.person % self.buckets).astype(np.int16)
        rows = sheet.rows.take(np.argsort(bucket, kind="stable"))
        sizes = np.bincount(bucket, minlength=self.buckets)
        for size, end in zip(sizes, np.cumsum(sizes), strict=True):
            yield rows[end - size : end]

    def tidy(self, number: int, parcels: Iterable[Parcel], ledger: Ledger) -> pa.Table:
        """The visits of one bucket's people."""
        by_feed = defaultdict(list)
        for parcel in parcels:
            by_feed[parcel.feed].append(parcel)
        sheets = [
            self._sheet(self.source.feeds[place], by_feed[place], ledger)
            for place in sorted(by_feed)
        ]
        visits = np.flatnonzero(self.roster.visit_person % self.buckets == number)
        person = self.roster.visit_person[visits] // self.buckets
        bucket = Bucket(sheets, person, self.roster.visit_key[visits])
        return self.source.tidy(bucket).by_visit(visits, person)

    def _sheet(self, feed: Feed, parcels: list[Parcel], ledger: Ledger) -> Sheet:
        rows = pa.concat_batches([parcel.rows for parcel in parcels])
        local = pc.divide(rows[PERSON], pa.scalar(self.buckets, pa.int32()))
        rows = rows.drop_columns(PERSON).append_column(PERSON, local)
        evidence = set().union(*(parcel.evidence for parcel in parcels))
        orders = {name: self._date_order(feed, name, evidence) for name in feed.dates}
        return Sheet(feed, rows, ledger, orders)

    def _date_order(self, feed: Feed, name: str, evidence: Evidence) -> DateOrder | None:
        own = {order for column, order in evidence if column == name}
        if len(own) > 1:
            raise InputError(
                f"{feed.where(name)}: the dates are ambiguous, since some are written day first "
                "and some month first. Save the column as YYYY-MM-DD"
            )
        # Whatever saved a file wrote all of its dates the same way.
        proven = own or {order for _, order in evidence}
        if len(proven) == 1:
            return proven.pop()
        return self.source.settings.date_order or (None if proven else self.source.usual_date_order)
