"""Diagnoses, procedures and causes of death as events, for every format that codes them."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cvd_core.clinical.codes import VOCABULARIES
from cvd_core.errors import InputError
from cvd_core.inputs.cells import Cells, Parsed, as_text, parse_choices
from spark_etl.sources.batches import Batch
from spark_etl.sources.codes import CodeBook
from spark_etl.sources.identifiers import to_numpy
from spark_etl.sources.quality import Seen
from spark_etl.sources.schemas import ADMISSIONS, EVENTS, NO_DATE, Integers, Mask, Rows

_VERSIONS = {
    spelling.format(version): version
    for version in (9, 10)
    for spelling in ("{}", "{:02}", "icd{}", "icd-{}", "icd {}", "icd{}cm", "icd-{}-cm")
}
_POSITIONS = {
    **dict.fromkeys((*map(str, range(2, 1000)), "s"), False),
    **dict.fromkeys(("secondary", "contributory", "external"), False),
    **dict.fromkeys(("1", "primary", "principal", "main", "p", "underlying"), True),
}


def read_codes(
    batch: Batch,
    name: str,
    vocabulary: str,
    book: CodeBook,
    codes: pa.Array | None = None,
    rows: Integers | None = None,
) -> Integers:
    """The meanings of a column's codes, or of `codes`, which come from these `rows` of it."""
    codes = batch.text(name) if codes is None else codes
    filled = len(codes) - codes.null_count
    if not filled:
        return np.zeros(len(codes), np.int32)
    meanings = book.of_codes(codes, vocabulary)
    damaged = book.are_damaged(meanings)
    if vocabulary == "icd9":
        _watch_leading_zeros(batch, name, codes, damaged)
    bad = np.zeros(len(batch), bool)
    bad[damaged if rows is None else rows[damaged]] = True
    batch.tally(name, f"an {VOCABULARIES[vocabulary].title} code", filled, bad)
    batch.quality.seen[Seen.RECOGNISED_CODE, vocabulary] += filled - int(damaged.sum())
    return meanings


def _watch_leading_zeros(batch: Batch, name: str, codes: pa.Array, damaged: Mask) -> None:
    stored = batch.rows[name].type
    if name != "source_concept" and (pa.types.is_integer(stored) or pa.types.is_floating(stored)):
        raise InputError(
            f"{batch.table.where(name)}: ICD-9 codes stored as numbers have lost their leading "
            "zeros, so 041.0 looks like 410. Export the column as text"
        )
    short = pc.match_substring_regex(codes.filter(damaged), r"^[1-9]\d?$")
    batch.see(Seen.SHORT_ICD9_CODE, name, short.true_count)
    batch.see(Seen.ICD9_CODE_WITH_ZERO, name, pc.starts_with(codes, "0").true_count)


def read_mixed(
    batch: Batch, name: str, codes: pa.Array, rows_of: dict[str, Mask], book: CodeBook
) -> Integers:
    """The meanings of a column that mixes vocabularies, given the rows of each."""
    meanings = np.zeros(len(batch), np.int32)
    for vocabulary, wanted in rows_of.items():
        rows = np.flatnonzero(wanted)
        meanings[rows] = read_codes(batch, name, vocabulary, book, codes.take(rows), rows)
    return meanings


def read_with_version_column(batch: Batch, book: CodeBook, usual: int | None) -> Integers:
    where, expected = batch.table.where("icd_version"), "9 or 10"
    stated = parse_choices(batch.rows["icd_version"], where, _VERSIONS, pa.int8(), expected)
    versions = np.where(to_numpy(stated.bad), 0, to_numpy(stated.values.fill_null(usual or 0)))
    codes, coded = batch.text("code"), batch.filled("code")
    rows_of = {"icd9": versions == 9, "icd10": versions == 10}
    meanings = read_mixed(batch, "code", codes, rows_of, book)

    unversioned = coded & (versions == 0)
    batch.tally("icd_version", expected, coded.sum(), unversioned)
    meanings[unversioned] = book.of_doubtful_codes(codes.filter(unversioned))
    return meanings


def lost_codes(batch: Batch, vocabulary: str, book: CodeBook, *columns: str) -> Integers:
    """Unreadable for each row that has a date or an admission, and no code."""
    coded = np.logical_or.reduce([batch.filled(name) for name in columns])
    lost = ~coded & (batch.filled("date") | batch.filled("admission_id"))
    batch.tally(next(filter(batch.has, columns)), "filled in", len(batch), lost)
    return lost * np.int32(book.meaning(book.unreadable(vocabulary)))


def _parse_position(column: Cells, where: str) -> Parsed:
    # Labels such as `Primary/main diagnosis` and `External cause` are told by their first word.
    words = pc.replace_substring_regex(as_text(column, where), r"^([A-Za-z]{4,})[ /].*", r"\1")
    return parse_choices(words, where, _POSITIONS, pa.bool_(), "a position, such as 1 or primary")


def events_of(
    book: CodeBook,
    person: Integers,
    meanings: Integers,
    *,
    is_cause: bool = False,
    is_primary: pa.Array | bool = True,
    kind: Rows = EVENTS,
    **columns: Any,
) -> pa.Table:
    """An event for each match of each row. `columns` have a value for each row, or one for all."""
    rows, matches = book.unfold(meanings)
    if not is_cause:
        rows, matches = rows[matches[:, 2] == 0], matches[matches[:, 2] == 0]
    definition, evidence, _, is_first = matches.T

    def spread(values: Any) -> Any:
        return values.take(rows) if isinstance(values, pa.Array | np.ndarray) else values

    if book.selection.primary_only:
        is_primary = pc.and_kleene(pa.array(is_first.astype(bool)), spread(is_primary))
    else:
        is_primary = True
    return kind(
        person[rows],
        definition=definition,
        evidence=evidence,
        is_cause=is_cause,
        is_primary=is_primary,
        **{name: spread(values) for name, values in columns.items()},
    )


def coded_events(
    batch: Batch,
    book: CodeBook,
    *meanings: Integers,
    is_cause: bool = False,
    parse_position: Any = _parse_position,
) -> list[pa.Table]:
    """The events of a table with one record a row, given the meanings of each column of codes.

    A row is dated by its `date` or, where that is empty, through its `admission_id`.
    """
    batch.note_first_ids()
    columns = {f"_meaning_{place}": each for place, each in enumerate(meanings)}
    batch = batch.adding(**columns).keep(np.logical_or.reduce([each != 0 for each in meanings]))
    vital = np.logical_or.reduce([book.are_outcomes(batch.numpy(name)) for name in columns])
    batch = batch.photographed(vital)
    shared: dict[str, Any] = {"is_cause": is_cause}
    if book.selection.primary_only and batch.has("position"):
        shared["is_primary"] = batch.parse("position", parse_position)
    if not is_cause:
        shared["date"] = batch.event_dates("date")
        shared["admission"] = pc.if_else(batch.filled("date"), None, batch.ids("admission_id"))
    return [events_of(book, batch.person, batch.numpy(name), **shared) for name in columns]


def admissions(batch: Batch) -> pa.Table:
    """ADMISSIONS, each dated by the first usable one of the table's dates."""
    batch = batch.photographed()
    dates = np.full(len(batch), NO_DATE)
    for name in batch.table.dates:
        undated = np.isnat(dates)
        dates[undated] = batch.keep(undated).event_dates(name)
    return ADMISSIONS(batch.person, admission=batch.ids("admission_id"), date=dates)
