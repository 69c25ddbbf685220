"""Cells of users' tables as numbers, yes or no, sex, eye and identifiers.

A parser takes an Arrow column, text or already typed, and `where`, which names the file and column
in messages. A cell that cannot be read becomes null and is marked bad. A column that can be read in
two ways is an `InputError`. Clean columns take one Arrow cast; in others each distinct value is
parsed once.
"""

import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

from cvd_core.errors import InputError
from cvd_core.progress import say

Cells: TypeAlias = pa.Array | pa.ChunkedArray

CODES_FOR_MISSING = (-99.0, -999.0, -9999.0)
_UNKNOWN = ("unknown", "u", "do not know", "prefer not to answer", "not recorded", "missing", "-")
YES_NO = {
    **dict.fromkeys(("1", "yes", "y", "true", "t"), True),
    **dict.fromkeys(("0", "no", "n", "false", "f"), False),
}
SEXES = {
    **dict.fromkeys(("f", "female", "woman", "w"), "F"),
    **dict.fromkeys(("m", "male", "man"), "M"),
    **dict.fromkeys(("other", "o", "x", "indeterminate"), None),
}
EYES = {
    **dict.fromkeys(("left", "l", "os", "le"), "left"),
    **dict.fromkeys(("right", "r", "od", "re"), "right"),
}
# Such identifiers would match nobody, or somebody else: 12,000 is not person 12.
_IDS_AS_QUANTITIES = {
    r"^-?\d([.,]\d+[eE]\+?|[eE]\+)\d+$": "rounded identifiers to the shape 1.23E+11",
    r"^[1-9]\d{0,2}(,\d\d)*([,'\x{2019}\x{a0}\x{2009}\x{202f}]\d{3})+([.,]0+)?$"
    r"|^[1-9]\d{0,2}((\.\d{3})+,0+|( \d{3})+[.,]0+)$": (
        "put thousands marks in identifiers, as in 1,234,567 or 1'234'567"
    ),
    r"^[1-9]\d{0,2}\.000$": "put thousands marks or decimals in identifiers, as in 12.000",
}
# Some national numbers are written like this, so the shape alone proves no damage.
_GROUPED_DIGITS = r"^[1-9]\d{0,2}((\.\d{3})+|( \d{3})+)$"
# The soft hyphen, zero-width space, direction marks, word joiner and byte order mark.
_INVISIBLE = dict.fromkeys((0xAD, 0x200B, 0x200E, 0x200F, 0x2060, 0xFEFF))
_FULL_WIDTH_ZERO = 0xFF10
_FORMULA_ERRORS = ("#DIV/0!", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!")


@dataclass(frozen=True)
class CellCount:
    """How many cells of a column were filled, and how many of those could not be used."""

    filled: int = 0
    bad: int = 0

    def __add__(self, other: "CellCount") -> "CellCount":
        return CellCount(self.filled + other.filled, self.bad + other.bad)

    @property
    def bad_is_the_rule(self) -> bool:
        """Too many to be slips: all, half once there are two, a tenth once there are ten."""
        return any(self.bad >= n and self.bad * n >= self.filled for n in (1, 2, 10))

    def check(self, where: str, expected: str, first_row: int | None = None) -> None:
        """Refuse a whole column whose bad cells are the rule."""
        if self.bad_is_the_rule:
            first = f" (first in data row {first_row})" if first_row else ""
            raise InputError(
                f"{where}: {self.bad} of {self.filled} cells{first} are not {expected}"
            )


@dataclass(frozen=True)
class Parsed:
    values: pa.Array
    bad: pa.BooleanArray
    """True where a cell was filled and could not be used; never null."""
    where: str
    expected: str

    @property
    def count(self) -> CellCount:
        bad = self.bad.true_count
        return CellCount(len(self.values) - self.values.null_count + bad, bad)

    def checked(self) -> pa.Array:
        """The values of a whole column, in which isolated bad cells are missing."""
        self.count.check(self.where, self.expected, first_row(self.bad))
        return self.values

    def strict(self) -> pa.Array:
        """The values of a whole column, in which no cell may be bad."""
        if row := first_row(self.bad):
            raise InputError(f"{self.where}, data row {row}: the cell is not {self.expected}")
        return self.values

    def restricted(self, usable: pa.BooleanArray, expected: str) -> "Parsed":
        """The same column, with values that are not `usable` counted as bad."""
        bad = pc.or_(self.bad, pc.invert(usable).fill_null(False))
        return Parsed(pc.if_else(bad, None, self.values), bad, self.where, expected)


def first_row(mask: Cells) -> int | None:
    """The data row, counting from 1, of the first true cell."""
    return pc.index(mask, True).as_py() + 1 or None


def as_array(cells: Cells) -> pa.Array:
    array = cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells
    return array.dictionary_decode() if pa.types.is_dictionary(array.type) else array


def as_text(cells: Cells, where: str) -> pa.Array:
    array = as_array(cells)
    if pa.types.is_floating(array.type):
        array = pc.if_else(pc.is_nan(array), None, array)
    try:
        return array.cast(pa.string())
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        raise InputError(f"{where}: cells of type {array.type} cannot be read here") from None


def as_category(cells: Cells, where: str) -> pa.Array:
    """Text in which cells that look alike are alike: one plain space between words, none around."""
    encoded = as_text(cells, where).dictionary_encode()
    tidy = [category_text(cell) or None for cell in encoded.dictionary.to_pylist()]
    return pa.array(tidy, pa.string()).take(encoded.indices)


def category_text(text: str) -> str:
    """One value as `as_category` gives it, for comparing with such a column."""
    return " ".join(unicodedata.normalize("NFC", text.translate(_INVISIBLE)).split())


def cast_if_clean(cells: pa.Array, target: pa.DataType) -> pa.Array | None:
    try:
        # Arrow is slow to fail on a long column, so a few cells go first.
        cells[:100].cast(target)
        return cells.cast(target)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return None


def map_distinct(
    text: pa.Array, convert: Callable[[list[str]], Sequence[Any]], target: pa.DataType
) -> pa.Array:
    """Convert the distinct cells, in lower case and plain characters, and spread the results."""
    encoded = text.dictionary_encode()
    distinct = [_plain(cell) for cell in encoded.dictionary.to_pylist()]
    return pa.array(convert(distinct), target).take(encoded.indices)


# Each batch of a long column of dates has the same few thousand cells.
@lru_cache(maxsize=1 << 16)
def _plain(cell: str) -> str:
    return category_text(unicodedata.normalize("NFKC", cell)).replace("\u2212", "-").casefold()


def compare(cells: pa.Array, values: pa.Array, where: str, expected: str) -> Parsed:
    """Mark as bad the filled cells that gave no value."""
    return Parsed(values, pc.and_(cells.is_valid(), values.is_null()), where, expected)


def _number_pattern(point: str, group: str) -> re.Pattern[str]:
    whole = rf"(\d*|[1-9]\d{{0,2}}([{group} ']\d{{3}})+)"
    return re.compile(rf"[+-]?(?=[{point}]?\d){whole}([{point}]\d*)?(e[+-]?\d+)?", re.ASCII)


_POINT_NUMBER = _number_pattern(".", ",")
_COMMA_NUMBER = _number_pattern(",", ".")


def _readings(cell: str) -> tuple[float | None, float | None]:
    """The cell's value if the decimal mark is a point, and if it is a comma."""
    point = float(re.sub("[, ']", "", cell)) if _POINT_NUMBER.fullmatch(cell) else None
    if not _COMMA_NUMBER.fullmatch(cell):
        return point, None
    return point, float(re.sub("[. ']", "", cell).replace(",", "."))


def _read_numbers(distinct: list[str], where: str, small: bool) -> list[float | None]:
    readings = [_readings(cell) for cell in distinct]
    has_points = any(comma is None and point is not None for point, comma in readings)
    has_commas = any(point is None and comma is not None for point, comma in readings)

    def choose(cell: str, point: float | None, comma: float | None) -> float | None:
        if point is None or comma is None or point == comma:
            return comma if point is None else point
        if small:
            return comma if "," in cell else point
        if has_points != has_commas:
            return comma if has_commas else point
        if "," not in cell:
            return point
        raise InputError(
            f"{where}: in numbers shaped like 1,234 the comma could mark decimals or thousands. "
            "Save the column with a decimal point and no thousands mark"
        )

    return [choose(cell, *reading) for cell, reading in zip(distinct, readings, strict=True)]


def parse_numbers(cells: Cells, where: str, *, small: bool = False) -> Parsed:
    """Finite float64 numbers, written with a decimal point or comma.

    `small` says that true values are under 1,000, so that the comma in `5,712` marks decimals.
    """
    array = as_array(cells)
    values = cast_if_clean(array, pa.float64())
    if values is None:
        text = as_text(array, where)
        values = map_distinct(text, lambda each: _read_numbers(each, where, small), pa.float64())
    parsed = compare(array, values, where, "a number")
    if pc.all(pc.is_finite(values), min_count=0).as_py():
        return parsed
    without_nan = pc.if_else(pc.is_nan(values), None, values)
    finite = pc.is_finite(without_nan)
    return Parsed(without_nan, parsed.bad, where, "a number").restricted(finite, "a number")


def parse_choices(
    cells: Cells, where: str, choices: Mapping[str, Any], target: pa.DataType, expected: str
) -> Parsed:
    """Cells looked up in `choices`, in any letter case. A choice of None is missing, not bad."""
    known = dict.fromkeys(_UNKNOWN) | {_plain(cell): value for cell, value in choices.items()}
    position = {cell: index for index, cell in enumerate(known)}

    def look_up(distinct: list[str]) -> list[int | None]:
        # Spreadsheets and pandas turn the code 1 into 1.0.
        trimmed = (re.sub(r"(?<=\d)[.,]0+$|\.$", "", cell) for cell in distinct)
        return [position.get(cell) for cell in trimmed]

    text = as_text(cells, where)
    found = map_distinct(text, look_up, pa.int32())
    values = pa.array(known.values(), target).take(found)
    return Parsed(values, compare(text, found, where, expected).bad, where, expected)


def parse_yes_no(cells: Cells, where: str) -> Parsed:
    return parse_choices(cells, where, YES_NO, pa.bool_(), "1 or 0, yes or no, true or false")


def parse_sex(cells: Cells, where: str, codes: Mapping[str, str] | None = None) -> Parsed:
    """F or M. Numbers are read only through `codes`, since 1 stands for either."""
    expected = "F, M, female or male" + (
        f", or one of the codes {', '.join(codes)}" if codes else " (number codes are ambiguous)"
    )
    return parse_choices(cells, where, {**SEXES, **(codes or {})}, pa.string(), expected)


def parse_eye(cells: Cells, where: str) -> Parsed:
    return parse_choices(cells, where, EYES, pa.string(), "left or right (L, R, OS, OD)")


def require_utf8(text: pa.Array, where: str) -> None:
    """Refuse the escapes that stand for undecodable bytes, in text that must match other text."""
    if pc.any(pc.match_substring_regex(text, r"\\x[89a-f][0-9a-f]")).as_py():
        raise InputError(f"{where}: the cells are not UTF-8 text. Save the file as 'CSV UTF-8'")


def parse_ids(cells: Cells, where: str) -> pa.Array:
    """Identifiers as text, with leading zeros kept and the `.0` of a spreadsheet removed."""
    array = as_array(cells)
    if pa.types.is_floating(array.type):
        # Arrow's cast refuses fractions; past these sizes a float has already lost digits.
        limit = 2.0**53 if pa.types.is_float64(array.type) else 2.0**24
        array = pc.if_else(pc.is_nan(array), None, array)
        whole = cast_if_clean(array, pa.int64())
        if whole is None or pc.any(pc.greater(pc.abs(array), limit)).as_py():
            raise InputError(f"{where}: identifiers stored as decimals have lost digits")
        array = whole
    text = as_text(array, where)
    if pc.all(pc.ascii_is_decimal(text), min_count=0).as_py():
        return text
    require_utf8(text, where)
    for shape, damage in _IDS_AS_QUANTITIES.items():
        if pc.any(pc.match_substring_regex(text, shape)).as_py():
            raise InputError(
                f"{where}: a spreadsheet has {damage}. Export the column again, as text"
            )
    if pc.any(pc.match_substring_regex(text, r"[\x{ff10}-\x{ff19}]")).as_py():
        for digit in range(10):
            text = pc.replace_substring(text, chr(_FULL_WIDTH_ZERO + digit), str(digit))
    return pc.replace_substring_regex(text, r"^(-?\d+)[.,]0+$", r"\1")


def without_thousands_marks(ids: Cells) -> Cells:
    """`1.000.023` and `1 000 023` as `1000023`, for comparing with another table's identifiers."""
    grouped = pc.match_substring_regex(ids, _GROUPED_DIGITS)
    if not pc.any(grouped).as_py():
        return ids
    return pc.if_else(grouped, pc.replace_substring_regex(ids, "[. ]", ""), ids)


def infer_type(cells: Cells, where: str) -> pa.Array:
    """A whole column of the user's own: numbers if it holds nothing else, otherwise categories.

    Codes, which have leading zeros or more digits than a float holds, stay text. A spreadsheet's
    failed formula is missing: as text it would turn a column of numbers into categories.
    """
    array = as_array(cells)
    if pa.types.is_signed_integer(array.type) or pa.types.is_floating(array.type):
        return _without_codes_for_missing(array, where)
    if not pa.types.is_string(array.type) or array.null_count == len(array):
        return array
    array = as_category(array, where)
    array = pc.if_else(pc.is_in(array, pa.array(_FORMULA_ERRORS)), None, array)
    if pc.any(pc.match_substring_regex(array, r"^-?(0[\dxX]|\d{16,}$)")).as_py():
        return array
    try:
        numbers = parse_numbers(array, where)
    except InputError:
        return array
    if numbers.count.bad:
        return array
    whole = cast_if_clean(numbers.values, pa.int64())
    return _without_codes_for_missing(numbers.values if whole is None else whole, where)


def _without_codes_for_missing(numbers: pa.Array, where: str) -> pa.Array:
    """The numbers, less -999 and the like, unless other values come at least half as low."""
    floats = numbers.cast(pa.float64(), safe=False)
    is_code = pc.is_in(floats, pa.array(CODES_FOR_MISSING))
    lowest = pc.min(floats.filter(pc.invert(is_code))).as_py() or 0
    is_missing = pc.and_kleene(is_code, pc.invert(pc.greater_equal(floats, 2.0 * lowest)))
    if not is_missing.true_count:
        return numbers
    say(f"{where}: {is_missing.true_count} cell(s) with a code such as -999 taken as missing")
    return pc.if_else(is_missing, None, numbers)
