"""Judging an export from its ledger: which faults stop the run."""

from collections.abc import Iterator
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc

from cvd_core.errors import InputError
from cvd_core.inputs.withdrawals import loosely
from spark_etl.sources.diagnoses import RECOGNISED, SHORT_CODES, ZERO_CODES
from spark_etl.sources.feeds import Feed
from spark_etl.sources.identifiers import Directory, first_repeat
from spark_etl.sources.ledger import IN_LAST_SLOT, PAST_LAST_SLOT, Ledger
from spark_etl.sources.scan import Reading

NAMED_READINGS = "readings under a usual name"
_NEVER_EMPTY = {"people", "participants", "diagnoses", "hesin_diag"}
_PHOTOGRAPHS = "The photographs"
# A whole export has as many slots as its longest list, which one or two people have.
_TOO_MANY_IN_LAST_SLOT = 20


def _all_digits(ids: pa.Array) -> bool:
    return pc.ascii_is_decimal(pc.ascii_ltrim(ids, "-")).false_count == 0


def problems(reading: Reading, ledger: Ledger, *, whole: bool) -> list[str]:
    """Every reason to refuse the export. Some need the `whole` of it to have been read."""
    for error in ledger.errors:
        if not isinstance(error, InputError):
            raise error
    if ledger.errors:
        return sorted(set(map(str, ledger.errors)))
    verdict = _Verdict(reading, ledger)
    found = [*verdict.repeated_people(), *verdict.bad_columns()]
    if whole and not found:
        found = list(verdict.empty_tables()) or [
            *verdict.unusable_content(),
            *verdict.lists_cut_short(),
            *verdict.mismatched_ids(),
        ]
    return found


class _Verdict:
    def __init__(self, reading: Reading, ledger: Ledger) -> None:
        self.reading, self.ledger = reading, ledger
        self.feeds = reading.source.feeds

    def _data_row(self, row: int) -> int:
        part, place = divmod(row, 1 << 32)
        feeds = [feed for feed, _ in self.reading.parts]
        earlier = range(feeds.index(feeds[part]), part)
        return sum(self.ledger.part_rows[each] for each in earlier) + place + 1

    @cached_property
    def _ids(self) -> list[tuple[Feed, pa.Array]]:
        pieces: list[list[pa.Array]] = [[pa.array([], pa.string())] for _ in self.feeds]
        for part in sorted(self.ledger.ids):
            pieces[self.reading.parts[part][0]] += self.ledger.ids[part]
        return list(zip(self.feeds, map(pa.concat_arrays, pieces), strict=True))

    def repeated_people(self) -> Iterator[str]:
        for feed, ids in self._ids:
            if feed.one_row_a_person and (rows := first_repeat(ids)):
                yield (
                    f"{feed.where('person_id')}: duplicate people. Data rows {rows[0]} and "
                    f"{rows[1]} have the same id"
                )
        shards = [(feed, ids) for feed, ids in self._ids if feed.role == "people"]
        if len(shards) > 1 and first_repeat(pa.concat_arrays([ids.unique() for _, ids in shards])):
            yield f"{shards[0][0].where('person_id')}: duplicate people among this table's files"

    def bad_columns(self) -> Iterator[str]:
        for (where, expected), tally in sorted(self.ledger.tallies.items()):
            if tally.first is None:
                continue
            if tally.fatal:
                yield f"{where}, data row {self._data_row(tally.first)}: the cell is not {expected}"
            elif tally.count.bad_is_the_rule:
                try:
                    tally.count.check(where, expected, self._data_row(tally.first))
                except InputError as error:
                    yield str(error)

    def empty_tables(self) -> Iterator[str]:
        """A failed export can leave just a header, and then nobody would be a case."""
        parts = enumerate(self.reading.parts)
        filled = {self.feeds[feed].role for part, (feed, _) in parts if self.ledger.part_rows[part]}
        for feed in self.feeds:
            if feed.role in _NEVER_EMPTY - filled:
                yield f"{feed.table.location}: the table has a header and no rows"

    def unusable_content(self) -> Iterator[str]:
        if not any(self.ledger.sightings(RECOGNISED).values()):
            yield f"{self.reading.source.codes_where}: no diagnosis code is recognised in any row"
        with_zero = self.ledger.sightings(ZERO_CODES)
        for where, count in self.ledger.sightings(SHORT_CODES).items():
            if count and not with_zero[where]:
                yield (
                    f"{where}: ICD-9 codes have lost their leading zeros, as in a spreadsheet, so "
                    "041.0 looks like 410. Export the column again, as text"
                )
        for where, count in self.ledger.sightings(NAMED_READINGS).items():
            if not count:
                yield (
                    f"{where}: no measurement is recognised. Say what they are called, as in "
                    'measurements.names = { sbp = "SYSTOLIC", cholesterol = "TC" }'
                )

    def lists_cut_short(self) -> Iterator[str]:
        """With both codes and dates cut off, cases would pass for controls."""
        beyond = self.ledger.sightings(PAST_LAST_SLOT)
        for where, count in self.ledger.sightings(IN_LAST_SLOT).items():
            if count >= _TOO_MANY_IN_LAST_SLOT and not beyond[where]:
                yield (
                    f"{where}: {count:,} people fill the last exported slot, so later diagnoses "
                    "seem to be cut off. Export every slot, or if nothing is missing, add an "
                    "empty date column for the next one"
                )

    def mismatched_ids(self) -> Iterator[str]:
        lists = [(feed, ids.drop_null()) for feed, ids in self._ids if feed.one_row_a_person]
        everyone = pa.concat_arrays([ids for _, ids in lists])
        known = Directory(everyone.unique() if len(lists) > 1 else everyone)
        others = [
            (feed.where("person_id"), ids) for feed, ids in self._ids if not feed.one_row_a_person
        ]
        for where, ids in [(_PHOTOGRAPHS, self.reading.roster.people.ids), *others]:
            ids = ids.drop_null()
            strangers = ids.filter(known.places(ids) < 0)
            if not len(strangers):
                continue
            if where != _PHOTOGRAPHS and _all_digits(known.ids) and not _all_digits(strangers):
                cause = "an id is not a number, unlike all those of"
            elif pc.is_in(loosely(known.ids), loosely(strangers)).true_count:
                cause = (
                    "some ids differ only in leading zeros, thousands marks or case from those of"
                )
            elif len(strangers) == len(ids):
                cause = "no id is among those of"
            else:
                continue
            yield f"{where}: {cause} {lists[0][0].where('person_id')}"
