"""The people who have withdrawn from a cohort."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cvd_core import storage
from cvd_core.errors import InputError
from cvd_core.inputs.cells import Cells, parse_ids, without_thousands_marks
from cvd_core.inputs.user_tables import open_table


def withdrawal_files(patterns: list[str]) -> list[str]:
    locations = []
    for pattern in patterns:
        files = storage.glob(pattern)
        if not files:
            raise InputError(f"withdrawals: {pattern} matches no file")
        locations += [file.location for file in files if file.size]
    return locations


def read_withdrawals(patterns: list[str], people: Cells | None = None) -> pa.Array:
    """The listed ids. A list that plainly writes them otherwise than `people` does is refused."""
    lists = [pa.array([], pa.string())]
    for location in withdrawal_files(patterns):
        lists.append(_read_list(location))
        if people is not None:
            _require_same_shape(lists[-1], people, location)
    return pa.concat_arrays(lists)


def _read_list(location: str) -> pa.Array:
    table = open_table(location, names=["id"])
    table.require(["id"])
    try:
        column = table.read(["id"])["id"]
    except InputError:
        raise InputError(
            f"{location}: this cannot be read as a withdrawal list, which has one id a line, "
            "with no other column and no thousands marks"
        ) from None
    return parse_ids(column, location).drop_null()


def _require_same_shape(ids: pa.Array, people: Cells, location: str) -> None:
    """A list may rightly match nobody, so only the way its ids are written can show a slip."""
    has_heading = len(ids) and not _digits(ids[:1])[0].as_py()
    ids = ids[1:] if has_heading else ids
    unmatched = ids.filter(pc.invert(has_withdrawn(ids, people)))
    if not len(unmatched):
        return
    odd = unmatched.filter(~np.isin(_shapes(unmatched), _shapes(people)))
    if len(odd) == len(ids) or (len(odd) and _share_digits(odd, people)):
        raise InputError(
            f"{location}: {len(odd):,} id(s) have another shape than all of the cohort's, so they "
            "would withdraw nobody. Write them as the cohort does, with the same letters and marks"
        )


def _shapes(ids: Cells) -> np.ndarray:
    """Which of digits, letters and marks each id has, as one number."""
    kinds = (r"\d", r"\pL", r"[^\d\pL]")
    return np.dot([1, 2, 4], [np.asarray(pc.match_substring_regex(ids, kind)) for kind in kinds])


def _digits(ids: Cells) -> Cells:
    return pc.replace_substring_regex(ids, r"\D", "")


def _share_digits(ids: pa.Array, people: Cells) -> bool:
    digits = _digits(ids)
    return pc.any(has_withdrawn(_digits(people), digits.filter(pc.not_equal(digits, "")))).as_py()


def loosely(ids: Cells) -> Cells:
    """Without what spreadsheets and retyping change: leading zeros, thousands marks and case."""
    return pc.utf8_lower(pc.utf8_ltrim(without_thousands_marks(ids), "0"))


def has_withdrawn(person_ids: Cells, withdrawals: Cells) -> Cells:
    """Whether each person is listed, even if the list has been through a spreadsheet."""
    return pc.is_in(loosely(person_ids), loosely(withdrawals))
