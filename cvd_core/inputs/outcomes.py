"""An outcome's label and follow-up, as a manifest or a table of scores gives them."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from cvd_core.errors import InputError
from cvd_core.inputs import cells
from cvd_core.inputs.problems import Problems
from cvd_core.inputs.user_tables import UserTable

_PER_YEAR = {"time_years": 1.0, "time_days": 365.25, "time_months": 12.0}
_LONGEST_YEARS = 120
_EVENTS = {"0": 0, "1": 1, "2": 2, "no": 0, "yes": 1, "false": 0, "true": 1}
_SAY_THE_CODES = (
    "List the codes for censored, event and any competing event, as in `event_codes = [1, 2]` in "
    "the cohort's section, or `--event-codes 1,2` with --scores"
)


def outcome_columns(prefix: str = "") -> list[str]:
    """The names that an outcome's columns may have. `prefix` is such as `stroke_`."""
    return [prefix + name for name in ("label", "event", *_PER_YEAR)]


def time_column(table: UserTable, prefix: str = "") -> str | None:
    """The column that gives the length of follow-up: one that the user named, or else the first."""
    present = [prefix + name for name in _PER_YEAR if table.has(prefix + name)]
    return next((name for name in present if name in table.renamed), next(iter(present), None))


def read_outcome(
    table: UserTable,
    given: pa.Table,
    problems: Problems,
    prefix: str = "",
    event_codes: Sequence[str] | None = None,
) -> dict[str, pa.Array]:
    """Those of `label`, `time_years` and `event` that the table has, without their prefix.

    `given` holds the table's `outcome_columns`. One bad cell is a problem: it changes an outcome.
    """
    found = {}
    if table.has(name := f"{prefix}label"):
        with problems.collecting():
            labels = cells.parse_yes_no(given[name], table.where(name))
            found["label"] = labels.strict().cast(pa.int8())
    if time := time_column(table, prefix):
        with problems.collecting():
            found["time_years"] = _years(given[time], table.where(time), time.removeprefix(prefix))
    if table.has(name := f"{prefix}event"):
        with problems.collecting():
            found["event"] = _events(given[name], table.where(name), event_codes)
    return found


def _events(column: cells.Cells, where: str, codes: Sequence[str] | None) -> pa.Array:
    if codes:
        meanings = {str(code): meaning for meaning, code in enumerate(codes)}
        expected = f"one of the event codes {', '.join(meanings)}"
        return cells.parse_choices(column, where, meanings, pa.int8(), expected).strict()
    expected = f"0 (censored), 1 (the event) or 2 (other death). {_SAY_THE_CODES}"
    events = cells.parse_choices(column, where, _EVENTS, pa.int8(), expected).strict()
    present = events.unique().to_pylist()
    if 2 in present and 0 not in present:
        raise InputError(
            f"{where}: it has 2 but no 0, so 1 may mean censored, as in R, or the event. "
            + _SAY_THE_CODES
        )
    return events


def _years(column: cells.Cells, where: str, name: str) -> pa.Array:
    per_year = _PER_YEAR[name]
    times = cells.parse_numbers(column, where, small=name != "time_days")
    if name == "time_days":
        _refuse_thousands_points(cells.as_text(column, where), where)
    longest = _LONGEST_YEARS * per_year
    possible = pc.and_(pc.greater_equal(times.values, 0), pc.less_equal(times.values, longest))
    expected = f"a number of {name.removeprefix('time_')}, from 0 to {longest:,.0f}"
    if name == "time_years":
        expected += ". Days go in time_days, and months in time_months"
    values = times.restricted(possible, expected).strict()
    if pc.max(values).as_py() == 0:
        raise InputError(f"{where}: every time is 0, so nobody was followed. Leave the column out")
    return pc.divide(values, per_year)


def _refuse_thousands_points(days: pa.Array, where: str) -> None:
    pointed = days.filter(pc.match_substring(days, "."))
    if pc.all(pc.match_substring_regex(pointed, r"^[1-9]\d?\.\d{3}$")).as_py():
        raise InputError(
            f"{where}: in numbers shaped like 1.234 the point could mark thousands. "
            "Save the column without thousands marks"
        )
