"""Judging an export by its data-quality counts: which faults stop the run."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc

from cvd_core.clinical.codes import VOCABULARIES
from cvd_core.errors import InputError
from cvd_core.inputs.withdrawals import loosely
from spark_etl.sources.codes import ICD
from spark_etl.sources.identifiers import Directory, first_repeat
from spark_etl.sources.input_tables import InputTable
from spark_etl.sources.quality import Check, Quality, Seen, Tally
from spark_etl.sources.scan import Scan

_NEVER_EMPTY = {"people", "participants", "diagnoses"}
_PHOTOGRAPHS = "The photographs"
# A whole export has as many slots as its longest list, which one or two people have.
_TOO_MANY_IN_LAST_SLOT = 20
_BAD_CELLS_THAT_TELL = 10


def require_sound(scan: Scan, by_part: Sequence[Quality]) -> Quality:
    """The counts of a whole export. Raises InputError with every reason to refuse it."""
    validation = Validation(scan, by_part)
    if problems := validation.problems(whole=True):
        raise InputError("\n".join(problems))
    return validation.total


def require_sound_comparison(quality: Quality) -> None:
    """As `require_sound`, for what Spark counted across tables."""
    problems = [text for each in quality.tallies.items() for text in _bad_column(*each, None)]
    if problems := [*map(str, quality.errors), *problems]:
        raise InputError("\n".join(problems))


def _bad_column(check: Check, tally: Tally, row: int | None) -> Iterator[str]:
    if check.fatal and tally.count.bad:
        cell = f", data row {row}: the cell" if row else ": a cell"
        yield f"{check.where}{cell} is not {check.expected}"
        return
    try:
        tally.count.check(check.where, check.expected, row)
    except InputError as error:
        yield str(error)


def _all_digits(ids: pa.Array) -> bool:
    return pc.ascii_is_decimal(pc.ascii_ltrim(ids, "-")).false_count == 0


class Validation:
    def __init__(self, scan: Scan, by_part: Sequence[Quality]) -> None:
        self.scan, self.reader, self.by_part = scan, scan.reader, by_part
        self.total = Quality()
        self.by_table = [Quality() for _ in self.reader.tables]
        for (table, _), quality in zip(scan.parts, by_part, strict=True):
            self.total.add(quality)
            self.by_table[table].add(quality)

    def problems(self, *, whole: bool) -> list[str]:
        """Every reason to refuse the export. Some need the `whole` of it to have been read."""
        for error in self.total.errors:
            if not isinstance(error, InputError):
                raise error
        if self.total.errors:
            return sorted(set(map(str, self.total.errors)))
        found = [*self._repeated_people(), *self._mixed_date_orders(), *self._bad_columns(whole)]
        if whole and not found:
            found = list(self._empty_tables()) or [
                *self._unusable_content(),
                *self._lists_cut_short(),
                *self._mismatched_ids(),
            ]
        return found

    def _data_row(self, row: int | None) -> int | None:
        if row is None:
            return None
        part, place = divmod(row, 1 << 32)
        tables = [table for table, _ in self.scan.parts]
        earlier = self.by_part[tables.index(tables[part]) : part]
        return sum(quality.rows for quality in earlier) + place + 1

    @cached_property
    def _ids(self) -> list[tuple[InputTable, pa.Array]]:
        ids = (quality.all_ids for quality in self.by_table)
        return list(zip(self.reader.tables, ids, strict=True))

    def _repeated_people(self) -> Iterator[str]:
        for table, ids in self._ids:
            if table.one_row_a_person and (rows := first_repeat(ids)):
                yield (
                    f"{table.where('person_id')}: duplicate people. Data rows {rows[0]} and "
                    f"{rows[1]} have the same id"
                )
        shards = [(table, ids) for table, ids in self._ids if table.role == "people"]
        if len(shards) > 1 and first_repeat(pa.concat_arrays([ids.unique() for _, ids in shards])):
            yield f"{shards[0][0].where('person_id')}: duplicate people among this table's files"

    def _mixed_date_orders(self) -> Iterator[str]:
        for where in self.total.counts(Seen.DAY_FIRST) & self.total.counts(Seen.MONTH_FIRST):
            yield (
                f"{where}: the dates are ambiguous, since some are written day first and some "
                "month first. Save the column as YYYY-MM-DD"
            )

    def _bad_columns(self, whole: bool) -> Iterator[str]:
        for check, tally in sorted(self.total.tallies.items(), key=lambda each: each[0][:2]):
            # A few bad cells among a few sampled ones may be all that the whole table has.
            is_telling = whole or check.fatal or tally.count.bad >= _BAD_CELLS_THAT_TELL
            if is_telling and check.variable in (None, *self.reader.selection.needed):
                yield from _bad_column(check, tally, self._data_row(tally.first))

    def _empty_tables(self) -> Iterator[str]:
        """A failed export can leave just a header, and then nobody would be a case."""
        tables = zip(self.reader.tables, self.by_table, strict=True)
        filled = {table.role for table, quality in tables if quality.rows}
        needed = {"procedures"} if self.reader.selection.has_procedures else set()
        for table in self.reader.tables:
            if table.role in (_NEVER_EMPTY | needed) - filled:
                yield f"{table.stored.location}: the table has a header and no rows"

    def _unusable_content(self) -> Iterator[str]:
        recognised = +self.total.counts(Seen.RECOGNISED_CODE)
        if recognised.keys().isdisjoint((*ICD, "concepts")):
            yield f"{self.reader.codes_where}: no diagnosis code is recognised in any row"
        else:
            yield from self._outcomes_in_other_vocabularies(set(recognised))
        with_zero = self.total.counts(Seen.ICD9_CODE_WITH_ZERO)
        for where in +self.total.counts(Seen.SHORT_ICD9_CODE):
            if not with_zero[where]:
                yield (
                    f"{where}: ICD-9 codes have lost their leading zeros, as in a spreadsheet, so "
                    "041.0 looks like 410. Export the column again, as text"
                )
        for where, count in self.total.counts(Seen.NAMED_READING).items():
            if not count:
                yield (
                    f"{where}: no measurement is recognised. Say what they are called, as in "
                    'measurements.names = { sbp = "SYSTOLIC", cholesterol = "TC" }'
                )

    def _outcomes_in_other_vocabularies(self, recognised: set[str]) -> Iterator[str]:
        for name, definition in self.reader.selection.asked.items():
            listed = (definition.codes | definition.death_codes).as_dict().keys()
            by_report = "self_report" in self.reader.sources_of(definition)
            if ("concepts" in listed and "concepts" in recognised) or by_report:
                continue
            for wanted in (listed & ICD, listed & {"opcs4"}):
                if wanted and wanted.isdisjoint(recognised):
                    titles = " or ".join(VOCABULARIES[each].title for each in sorted(wanted))
                    path = self.reader.settings.path
                    yield f"{path}: {name} lists {titles} codes, and no record has such a code"

    def _lists_cut_short(self) -> Iterator[str]:
        """With both codes and dates cut off, cases would pass for controls."""
        beyond = self.total.counts(Seen.PAST_LAST_SLOT)
        for where, count in self.total.counts(Seen.IN_LAST_SLOT).items():
            if count >= _TOO_MANY_IN_LAST_SLOT and not beyond[where]:
                yield (
                    f"{where}: {count:,} people fill the last exported slot, so later diagnoses "
                    "seem to be cut off. Export every slot, or if nothing is missing, add an "
                    "empty date column for the next one"
                )

    def _mismatched_ids(self) -> Iterator[str]:
        lists = [(table, ids.drop_null()) for table, ids in self._ids if table.one_row_a_person]
        everyone = pa.concat_arrays([ids for _, ids in lists])
        known = Directory(everyone.unique() if len(lists) > 1 else everyone)
        others = [(t.where("person_id"), ids) for t, ids in self._ids if not t.one_row_a_person]
        for where, ids in [(_PHOTOGRAPHS, self.scan.roster.people.ids), *others]:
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
