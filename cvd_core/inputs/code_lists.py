"""Code lists in files, as OpenCodelists, CALIBER, HDR UK's library and ukbrapR save them."""

import re
from collections.abc import Mapping, Sequence

from cvd_core.clinical.codes import VOCABULARIES, checked_entry
from cvd_core.errors import InputError
from cvd_core.inputs.cells import as_category
from cvd_core.inputs.delimited import header_key
from cvd_core.inputs.user_tables import UserTable, open_table

CONCEPTS = "concepts"
_VOCABULARY_COLUMNS = (
    *("coding_system", "code_system", "system", "code_type", "terminology"),
    *("vocab_id", "vocabulary_id", "vocabulary", "icd_version"),
)
_CONDITION_COLUMNS = ("condition", "disease", "phenotype", "phenotype_name")
_VOCABULARY_NAMES = {
    "icd10": r"icd10|^10$",
    "icd9": r"icd0?9(?!proc|pcs)|^9$",
    "opcs4": "opcs",
    "other": "read|ctv3|snomed|icd11|icd10pcs|icd9proc|icd9pcs|opcs3",
}
_DECIMAL_COMMA = re.compile(r"(?<=^\d{3}),(?=\d\d?$)")


def read_code_list(
    location: str,
    vocabulary: str,
    column: str | None = None,
    keep: Mapping[str, Sequence[str]] | None = None,
) -> list[str]:
    """The file's entries of one of `VOCABULARIES`, or its OMOP concept ids.

    Rows of other vocabularies are left out, as are those without the values that `keep` names.
    """
    keep = keep or {}
    candidates = [column] if column else _usual_columns(vocabulary)
    table = open_table(location, [*candidates, *keep, *_VOCABULARY_COLUMNS])
    if column is None and len(table.columns) == 1 and _is_entry(table.columns[0], vocabulary):
        table = open_table(location, names=candidates[:1])
    column = _code_column(table, candidates, vocabulary)
    labels = [name for name in (*_VOCABULARY_COLUMNS, *_CONDITION_COLUMNS) if table.has(name)]
    given = table.read(list(dict.fromkeys([column, *keep, *labels])))
    text = {
        name: [cell or "" for cell in as_category(given[name], table.where(name)).to_pylist()]
        for name in given.column_names
    }

    rows = [row for row, cell in enumerate(text[column]) if cell]
    for name, values in keep.items():
        rows = _rows_with(text[name], rows, values, table.where(name))
    if not keep:
        _require_one_condition(table, text, rows)
    if vocabulary != CONCEPTS:
        rows = _rows_of_vocabulary(table, text, rows, vocabulary)
    if not rows:
        raise InputError(f"{table.where(column)}: the list has no {_title(vocabulary)} codes")
    return [_entry(text[column][row], vocabulary, table.where(column), row) for row in rows]


def _title(vocabulary: str) -> str:
    return "OMOP concept" if vocabulary == CONCEPTS else VOCABULARIES[vocabulary].title


def _usual_columns(vocabulary: str) -> list[str]:
    if vocabulary == CONCEPTS:
        return ["concept_id", "id"]
    family = vocabulary.rstrip("0123456789")
    names = (vocabulary, header_key(_title(vocabulary)), family)
    own = [f"{name}{ending}" for name in names for ending in ("code", "_code", "")]
    return [*own, "code", "codes", "concept_code"]


def _code_column(table: UserTable, candidates: list[str], vocabulary: str) -> str:
    if len(candidates) == 1:
        table.require(candidates)
    column = next(filter(table.has, candidates), None)
    if column is None:
        raise InputError(
            f"{table.location}: no column is named like one of {_title(vocabulary)} codes. "
            'Name it, as in column = "code"'
        )
    if vocabulary != CONCEPTS and _vocabulary_named(column) not in (None, vocabulary):
        raise InputError(
            f"{table.where(column)}: by its name, it holds other codes than {_title(vocabulary)}"
        )
    return column


def _vocabulary_named(name: str) -> str | None:
    letters = "".join(filter(str.isalnum, name.casefold().removesuffix(".0")))
    # Procedure vocabularies have names like those of ICD, so the others are tried first.
    found = (key for key, words in reversed(_VOCABULARY_NAMES.items()) if re.search(words, letters))
    return next(found, None)


def _rows_with(cells: list[str], rows: list[int], values: Sequence[str], where: str) -> list[int]:
    present = {cell.casefold() for cell in cells}
    if absent := [value for value in values if value.casefold() not in present]:
        raise InputError(f"{where}: no row holds '{absent[0]}'")
    wanted = {value.casefold() for value in values}
    return [row for row in rows if cells[row].casefold() in wanted]


def _require_one_condition(table: UserTable, text: dict[str, list[str]], rows: list[int]) -> None:
    for name in filter(table.has, _CONDITION_COLUMNS):
        conditions = {text[name][row].casefold() for row in rows} - {""}
        if len(conditions) > 1:
            raise InputError(
                f"{table.where(name)}: the file lists {len(conditions)} conditions. "
                f'Say which are meant, as in keep = {{ {name} = ["..."] }}'
            )


def _rows_of_vocabulary(
    table: UserTable, text: dict[str, list[str]], rows: list[int], vocabulary: str
) -> list[int]:
    for name in filter(table.has, _VOCABULARY_COLUMNS):
        named = {cell: _vocabulary_named(cell) for cell in {text[name][row] for row in rows}}
        if not any(named.values()):
            continue
        # A bare "ICD" or an empty cell may well be the wanted vocabulary, or not.
        vague = {cell for cell in named if cell.casefold() in ("", "icd")}
        if row := next((row + 1 for row in rows if text[name][row] in vague), None):
            raise InputError(f"{table.where(name)}, data row {row}: the cell names no vocabulary")
        return [row for row in rows if named[text[name][row]] == vocabulary]
    return rows


def _checked(cell: str, vocabulary: str) -> str:
    if vocabulary != CONCEPTS:
        return checked_entry(_DECIMAL_COMMA.sub(".", cell), vocabulary)
    return str(int(cell.removesuffix(".0")))


def _is_entry(cell: str, vocabulary: str) -> bool:
    try:
        return bool(_checked(cell, vocabulary))
    except ValueError:
        return False


def _entry(cell: str, vocabulary: str, where: str, row: int) -> str:
    try:
        return _checked(cell, vocabulary)
    except ValueError:
        # The cell is not shown, since the wrong file may have been named.
        hint = ". Has a spreadsheet dropped its leading zeros?" if vocabulary == "icd9" else ""
        raise InputError(
            f"{where}, data row {row + 1}: the cell is not an {_title(vocabulary)} code{hint}"
        ) from None
