"""Recognising a UK Biobank export's tables by their headers, and its photographs by their names."""

import re
from collections.abc import Collection, Iterable

import pyarrow as pa
import pyarrow.compute as pc

from cvd_core.errors import InputError
from cvd_core.inputs.user_tables import UserTable, open_table
from spark_etl.sources.input_tables import InputTable
from spark_etl.sources.quality import Quality, Seen
from spark_etl.sources.ukb import fields
from spark_etl.sources.ukb.export_list import Wanted
from spark_etl.sources.ukb.first_occurrences import FIRST_OCCURRENCES

_RECORD_TABLES = ("hesin", "hesin_diag", "hesin_oper", "death", "death_cause")
_EXPECTED = (*fields.ID_COLUMNS, *(f"{table}.eid" for table in _RECORD_TABLES))
_DATE_FIELDS = {
    *(fields.VISIT_DATE, fields.LOST, fields.DEATH_DATE, *FIRST_OCCURRENCES),
    *(summary.dates for summary in fields.SUMMARIES),
}
_PHOTOGRAPH = (
    r"^(?P<eid>-?\d+)_2101(?P<eye>[56])_(?P<instance>\d)_\d+\.(?i:png|jpe?g|tiff?|dcm|bmp|webp)$"
)


def recognise(location: str, wanted: Wanted) -> InputTable | None:
    """A file in its role, or None if it holds nothing that the study reads."""
    table = open_table(location, _EXPECTED)
    person_id = next(filter(table.has, _EXPECTED), None)
    if person_id is None:
        first_columns = {fields.Column(field, 0, 0) for field in wanted.read}
        if any(fields.parse_header(name) in first_columns for name in table.columns):
            table.require(["eid"])
        return None
    # `dx extract_dataset` puts the table's name before each column's.
    prefix = re.sub(r"eid$", "", person_id) if person_id.split(".")[0] in _RECORD_TABLES else ""
    is_wide = not table.has(prefix + "ins_index")
    participants = _participant_table(table, person_id, wanted.read) if is_wide else None
    return participants or _record_table(table, person_id, prefix, wanted)


def _record_table(
    table: UserTable, person_id: str, prefix: str, wanted: Wanted
) -> InputTable | None:
    def present(**names: str) -> dict[str, str]:
        return {key: prefix + name for key, name in names.items() if table.has(prefix + name)}

    def in_role(
        role: str, columns: dict[str, str], dates: Iterable[str] = (), /, **needed: str
    ) -> InputTable:
        required = {key: prefix + name for key, name in needed.items()}
        table.require(required.values())
        return InputTable(role, table, {"person_id": person_id} | columns | required, tuple(dates))

    position = {"position": "level"} if wanted.selection.primary_only else {}
    if codes := present(icd10="diag_icd10", icd9="diag_icd9"):
        return in_role("diagnoses", codes, admission_id="ins_index", **position)
    if codes := present(opcs4="oper4"):
        if not wanted.selection.has_procedures:
            return None
        dates = present(date="opdate")
        return in_role("procedures", codes | dates, dates, admission_id="ins_index", **position)
    # The end of an episode dates it only in an export that has no start.
    starts = present(epistart="epistart", admidate="admidate")
    if dates := starts or present(epiend="epiend", disdate="disdate"):
        return in_role("admissions", dates, dates, admission_id="ins_index")
    if causes := present(icd10="cause_icd10"):
        return in_role("causes_of_death", causes, **position)
    if dates := present(date="date_of_death"):
        return in_role("deaths", dates, dates)
    return None


def _participant_table(
    table: UserTable, person_id: str, wanted_fields: Collection[int]
) -> InputTable | None:
    found: dict[fields.Column, str] = {}
    for name in table.columns:
        # Stata's exports have a date twice: as text, and converted.
        column = (
            None if name.startswith("ts_") and table.has(name[1:]) else fields.parse_header(name)
        )
        if column and column.field in wanted_fields and found.setdefault(column, name) != name:
            raise InputError(f"{table.where(name)} holds the same field as '{found[column]}'")
    if not found:
        return None
    first_of_field = {column.field: name for column, name in sorted(found.items(), reverse=True)}
    return InputTable(
        "participants",
        table,
        {"person_id": person_id} | {str(column): name for column, name in found.items()},
        dates=tuple(str(column) for column in found if column.field in _DATE_FIELDS),
        one_row_a_person=True,
        topics={str(column): first_of_field[column.field] for column in found},
        options=frozenset(found),
    )


def find_photographs(folder: str, files: list[str], quality: Quality) -> pa.Table:
    """The fundus photographs among a folder's files. Their `visit_key` is the instance."""
    if not files:
        raise InputError(f"images: there is no folder at {folder}, or it is empty")
    uris = pa.array(files, pa.string()).unique()
    file_names = pc.list_element(pc.split_pattern(uris, "/", max_splits=1, reverse=True), 1)
    names = pc.extract_regex(file_names, _PHOTOGRAPH)
    misnamed = pc.match_substring_regex(file_names.filter(names.is_null()), r"^[^.].*_2101[56]_")
    quality.seen[Seen.SET_ASIDE, f"{folder}, file names"] += misnamed.true_count
    uris, names = uris.filter(names.is_valid()), names.drop_null()
    if not len(names):
        raise InputError(
            f"images: no file below {folder} is named like a fundus photograph, "
            "<eid>_<21015 or 21016>_<instance>_<array>.png"
        )
    return pa.table(
        {
            "person_id": names.field("eid"),
            "image_id": pc.utf8_slice_codeunits(uris, len(folder.rstrip("/")) + 1),
            "image_uri": uris,
            "eye": pc.if_else(pc.equal(names.field("eye"), "5"), "left", "right"),
            "instance": names.field("instance").cast(pa.int8()),
            "visit_key": names.field("instance").cast(pa.int32()),
        }
    )
