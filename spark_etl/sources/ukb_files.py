"""Recognising a UK Biobank export's tables by their headers, and its photographs by their names."""

import re
from collections.abc import Collection

import pyarrow as pa
import pyarrow.compute as pc

from cvd_core.errors import InputError
from cvd_core.inputs.user_tables import UserTable, open_table
from spark_etl.sources import ukb_fields as fields
from spark_etl.sources.feeds import Feed
from spark_etl.sources.ledger import SET_ASIDE, Ledger

_RECORD_TABLES = ("hesin", "hesin_diag", "death", "death_cause")
_EXPECTED = (*fields.ID_COLUMNS, *(f"{table}.eid" for table in _RECORD_TABLES))
_DATE_FIELDS = {
    *(fields.VISIT_DATE, fields.LOST, fields.DEATH_DATE, *fields.FIRST_OCCURRENCES),
    *(dates for dates, _ in (fields.ANY_POSITION | fields.PRIMARY_POSITION).values()),
}
_PHOTOGRAPH = (
    r"^(?P<eid>-?\d+)_2101(?P<eye>[56])_(?P<instance>\d)_\d+\.(?i:png|jpe?g|tiff?|dcm|bmp|webp)$"
)


def recognise(location: str, wanted_fields: Collection[int], primary_only: bool) -> Feed | None:
    """The feed of a file, or None if it holds nothing that the study reads."""
    table = open_table(location, _EXPECTED)
    person_id = next(filter(table.has, _EXPECTED), None)
    if person_id is None:
        if any(
            fields.parse_header(name) in _first_columns(wanted_fields) for name in table.columns
        ):
            table.require(["eid"])
        return None
    # `dx extract_dataset` puts the table's name before each column's.
    prefix = re.sub(r"eid$", "", person_id) if person_id.split(".")[0] in _RECORD_TABLES else ""
    if table.has(prefix + "ins_index"):
        return _record_feed(table, person_id, prefix, primary_only)
    return _participant_feed(table, person_id, wanted_fields) or _record_feed(
        table, person_id, prefix, primary_only
    )


def _first_columns(wanted_fields: Collection[int]) -> set[fields.Column]:
    return {fields.Column(field, 0, 0) for field in wanted_fields}


def _record_feed(table: UserTable, person_id: str, prefix: str, primary_only: bool) -> Feed | None:
    def present(**names: str) -> dict[str, str]:
        return {key: prefix + name for key, name in names.items() if table.has(prefix + name)}

    def feed(
        role: str, columns: dict[str, str], dates: tuple[str, ...] = (), /, **needed: str
    ) -> Feed:
        required = {key: prefix + name for key, name in needed.items()}
        table.require(required.values())
        everything = {"person_id": person_id} | columns | required
        return Feed(role, table, everything, dates)

    position = {"position": "level"} if primary_only else {}
    if codes := present(icd10="diag_icd10", icd9="diag_icd9"):
        return feed("hesin_diag", codes, admission_id="ins_index", **position)
    if dates := present(
        epistart="epistart", admidate="admidate", epiend="epiend", disdate="disdate"
    ):
        # The end of an episode dates it only in an export that has no start.
        starts = {key: name for key, name in dates.items() if key in ("epistart", "admidate")}
        return feed("hesin", starts or dates, tuple(starts or dates), admission_id="ins_index")
    if causes := present(icd10="cause_icd10"):
        return feed("death_cause", causes, **position)
    if dates := present(date="date_of_death"):
        return feed("death", dates, ("date",))
    return None


def _participant_feed(
    table: UserTable, person_id: str, wanted_fields: Collection[int]
) -> Feed | None:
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
    return Feed(
        "participants",
        table,
        {"person_id": person_id} | {str(column): name for column, name in found.items()},
        dates=tuple(str(column) for column in found if column.field in _DATE_FIELDS),
        one_row_a_person=True,
        topics={str(column): first_of_field[column.field] for column in found},
        options=frozenset(found),
    )


def find_photographs(folder: str, files: list[str], ledger: Ledger) -> pa.Table:
    """The fundus photographs among a folder's files. Their `visit_key` is the instance."""
    if not files:
        raise InputError(f"images: there is no folder at {folder}, or it is empty")
    uris = pa.array(files, pa.string())
    file_names = pc.list_element(pc.split_pattern(uris, "/", max_splits=1, reverse=True), 1)
    names = pc.extract_regex(file_names, _PHOTOGRAPH)
    misnamed = pc.match_substring_regex(file_names.filter(names.is_null()), r"^[^.].*_2101[56]_")
    ledger.counts[SET_ASIDE, f"{folder}, file names"] += misnamed.true_count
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
            "visit_key": names.field("instance").cast(pa.int32()),
        }
    )
