"""The columns of a manifest or a table of scores that hold variables."""

from collections.abc import Mapping

import pyarrow as pa
import pyarrow.compute as pc

from cvd_core.clinical.variables import BUILT_IN_VARIABLES, Variable, with_derived
from cvd_core.errors import InputError
from cvd_core.inputs import cells
from cvd_core.inputs.cells import Cells, Parsed
from cvd_core.inputs.problems import Problems
from cvd_core.inputs.readings import parse_variable
from cvd_core.inputs.user_tables import UserTable
from cvd_core.progress import say
from cvd_core.tables import COHORT


def variable_columns(
    variables: Mapping[str, Variable] = BUILT_IN_VARIABLES,
) -> dict[str, tuple[str, str | None]]:
    """Each name that a column may have, with the variable that it holds and its unit."""
    columns: dict[str, tuple[str, str | None]] = {}
    for name, variable in variables.items():
        columns[name] = name, None
        columns |= {unit.column: (name, unit.name) for unit in variable.units if unit.column}
    return columns


def read_variables(
    table: UserTable,
    given: pa.Table,
    problems: Problems,
    variables: Mapping[str, Variable] = BUILT_IN_VARIABLES,
) -> tuple[dict[str, pa.Array], dict[str, int]]:
    """The variables among the `given` columns or derived from them, and each column's bad cells.

    A built-in variable that not every cohort has gives way to a column of the user's own: one
    that has its name but plainly holds something else is left out here.
    """
    found: dict[str, pa.Array] = {}
    bad: dict[str, int] = {}
    overridden = set()
    for column, (name, unit) in variable_columns(variables).items():
        if column not in given.column_names or name in overridden:
            continue
        variable, where = variables[name], table.where(column)
        optional = name not in COHORT.names and variable == BUILT_IN_VARIABLES.get(name)
        if optional and column not in table.renamed and not _fits(given[column], variable, unit):
            say(f"{where} is not {variable.title} as cvd knows it, and is kept as it is.")
            overridden.add(column)
            continue
        with problems.collecting():
            if name == "sex":
                parsed = cells.parse_sex(given[column], where)
            else:
                parsed = parse_variable(given[column], where, variable, unit)
            values = checked(parsed, column, bad).cast(variable.arrow_type)
            found[name] = pc.coalesce(found.get(name, values), values)
    derivable = {name: each for name, each in variables.items() if name not in given.column_names}
    whole = with_derived(pa.table(found), derivable)
    return {name: cells.as_array(whole[name]) for name in whole.column_names}, bad


def checked(parsed: Parsed, column: str, bad: dict[str, int]) -> pa.Array:
    """The values of a column, whose isolated bad cells are told to the user and put in `bad`."""
    values = parsed.checked()
    if parsed.count.bad:
        bad[column] = parsed.count.bad
        say(f"{parsed.where}: {bad[column]} unusable cell(s) taken as missing")
    return values


def _fits(column: Cells, variable: Variable, unit: str | None) -> bool:
    try:
        return not parse_variable(column, "", variable, unit).count.bad_is_the_rule
    except InputError:
        return False
