"""Diagnoses and causes of death, for every format that codes them in ICD."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cvd_core.errors import InputError
from cvd_core.inputs.cells import Cells, Parsed, parse_choices
from spark_etl.sources import tidy
from spark_etl.sources.feeds import Sheet, to_numpy
from spark_etl.sources.icd import ANY_CVD, UNREADABLE, CodeBook, as_cause_of_death
from spark_etl.sources.tidy import Days, Integers

FINDINGS = "_findings"
LISTED = "in the table of admissions"
RECOGNISED = "recognised codes"
SHORT_CODES = "ICD-9 codes of one or two digits"
ZERO_CODES = "ICD-9 codes that begin with zero"

_VERSIONS = {
    spelling.format(version): version
    for version in (9, 10)
    for spelling in ("{}", "{:02}", "icd{}", "icd-{}", "icd {}", "icd{}cm", "icd-{}-cm")
}
_POSITIONS = {
    **dict.fromkeys((*map(str, range(2, 1000)), "secondary", "s", "external"), False),
    **dict.fromkeys(("1", "primary", "principal", "main", "p", "underlying"), True),
}


def read_codes(
    sheet: Sheet,
    name: str,
    codes: pa.Array,
    version: int,
    book: CodeBook,
    rows: Integers | None = None,
) -> Integers:
    """The findings of `codes`, which come from these `rows` (by default all) of a column."""
    filled = len(codes) - codes.null_count
    if not filled:
        return np.zeros(len(codes), np.int32)
    where = sheet.feed.where(name)
    findings = book.findings(codes, version)
    unreadable = findings & UNREADABLE != 0
    if version == 9:
        _watch_leading_zeros(sheet, name, codes, unreadable)
    bad = np.zeros(len(sheet), bool)
    bad[unreadable if rows is None else rows[unreadable]] = True
    sheet.tally(name, f"an ICD-{version} code", filled, bad)
    sheet.ledger.counts[RECOGNISED, where] += filled - int(unreadable.sum())
    return findings


def _watch_leading_zeros(sheet: Sheet, name: str, codes: pa.Array, unreadable: tidy.Mask) -> None:
    where = sheet.feed.where(name)
    stored = sheet.rows[name].type
    if pa.types.is_integer(stored) or pa.types.is_floating(stored):
        raise InputError(
            f"{where}: ICD-9 codes stored as numbers have lost their leading zeros, so 041.0 "
            "looks like 410. Export the column as text"
        )
    short = pc.match_substring_regex(codes.filter(unreadable), r"^[1-9]\d?$")
    sheet.ledger.counts[SHORT_CODES, where] += short.true_count
    sheet.ledger.counts[ZERO_CODES, where] += pc.starts_with(codes, "0").true_count


def read_column(sheet: Sheet, name: str, version: int, book: CodeBook) -> Integers:
    return read_codes(sheet, name, sheet.text(name), version, book)


def read_versioned(
    sheet: Sheet, name: str, codes: pa.Array, versions: Integers, book: CodeBook
) -> Integers:
    """The findings of codes that each have their own version; none unless that is 9 or 10."""
    findings = np.zeros(len(sheet), np.int32)
    for version in (9, 10):
        rows = np.flatnonzero(versions == version)
        findings[rows] = read_codes(sheet, name, codes.take(rows), version, book, rows)
    return findings


def read_with_version_column(sheet: Sheet, book: CodeBook, usual: int | None) -> Integers:
    where, expected = sheet.feed.where("icd_version"), "9 or 10"
    stated = parse_choices(sheet.rows["icd_version"], where, _VERSIONS, pa.int8(), expected)
    versions = np.where(to_numpy(stated.bad), 0, to_numpy(stated.values.fill_null(usual or 0)))
    codes, coded = sheet.text("code"), sheet.filled("code")
    findings = read_versioned(sheet, "code", codes, versions, book)

    unversioned = coded & (versions == 0)
    sheet.tally("icd_version", expected, coded.sum(), unversioned)
    findings[unversioned] = book.doubts(codes.filter(unversioned))
    return findings


def lost_codes(sheet: Sheet, *columns: str) -> Integers:
    """UNREADABLE for each row that has a date or an admission, and no code. It could be CVD."""
    coded = np.logical_or.reduce([sheet.filled(name) for name in columns])
    lost = ~coded & (sheet.filled("date") | sheet.filled("admission_id"))
    sheet.tally(next(filter(sheet.has, columns)), "filled in", len(sheet), lost)
    return lost * np.int32(UNREADABLE)


def _parse_position(column: Cells, where: str) -> Parsed:
    return parse_choices(column, where, _POSITIONS, pa.bool_(), "a position, such as 1 or primary")


def relevant(sheet: Sheet, findings: Integers, primary_only: bool) -> Sheet:
    """The rows that have findings, with those in a column. `position` says which are primary."""
    sheet = sheet.keep(findings != 0, **{FINDINGS: findings})
    if not primary_only:
        return sheet
    findings = sheet.numpy(FINDINGS)
    primary = sheet.parse("position", _parse_position)
    doubtful = to_numpy(primary.is_null()) & (findings & ANY_CVD != 0)
    findings = np.where(to_numpy(primary.fill_null(False)), findings, findings & ~ANY_CVD)
    findings = np.where(doubtful, findings | UNREADABLE, findings)
    rows = sheet.rows.drop_columns(FINDINGS).append_column(FINDINGS, pa.array(findings))
    return Sheet(sheet.feed, rows, sheet.ledger)


def diagnosis_records(sheet: Sheet, admissions: list[Sheet]) -> pa.Table:
    """Diagnoses dated by their own cell or, where that is empty, through their admission."""
    dates = sheet.event_dates("date")
    if sheet.has("admission_id"):
        dates = np.where(sheet.filled("date"), dates, _admission_dates(sheet, admissions))
    return tidy.records(sheet.person, dates, sheet.numpy(FINDINGS))


def _admission_dates(diagnoses: Sheet, admissions: list[Sheet]) -> Days:
    sheets = [diagnoses, *admissions]
    ids = pa.concat_arrays([sheet.ids("admission_id") for sheet in sheets]).dictionary_encode()
    person = np.concatenate([sheet.person for sheet in sheets]).astype(np.int64)
    keys = pc.add(ids.indices.cast(pa.int64()), pa.array(person << 32))
    wanted, listed = keys[: len(diagnoses)], keys[len(diagnoses) :]

    used = to_numpy(pc.is_in(listed, wanted.drop_null()))
    shares = np.split(used, np.cumsum([len(sheet) for sheet in admissions])[:-1])
    dated = (
        _first_date(sheet.keep(share)) for sheet, share in zip(admissions, shares, strict=False)
    )
    dates = np.concatenate([np.array([], "datetime64[D]"), *dated])
    # Only the earliest date counts, if an admission is listed twice.
    order = np.argsort(dates)
    place = to_numpy(pc.index_in(wanted, listed.filter(used).take(order)).fill_null(len(dates)))
    unlisted = (place == len(dates)) & ~diagnoses.filled("date")
    diagnoses.tally("admission_id", LISTED, len(diagnoses), unlisted)
    return np.append(dates[order], tidy.NO_DATE)[place]


def _first_date(sheet: Sheet) -> Days:
    """The first usable one of a feed's dates, in the order in which it lists them."""
    dates = np.full(len(sheet), tidy.NO_DATE)
    for name in sheet.feed.dates:
        undated = np.isnat(dates)
        dates[undated] = sheet.keep(undated).event_dates(name)
    return dates


def cause_records(person: Integers, findings: Integers) -> pa.Table:
    """Records of the causes of death that are, or may be, CVD."""
    causes = as_cause_of_death(findings)
    return tidy.records(person[causes != 0], tidy.NO_DATE, causes[causes != 0])
