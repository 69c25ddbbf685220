"""Manifests: one row a photograph, with whatever the user already knows about it."""

import json
from collections.abc import Collection, Mapping, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from cvd_core import storage
from cvd_core.clinical.variables import BUILT_IN_VARIABLES, Variable
from cvd_core.errors import InputError
from cvd_core.inputs import cells
from cvd_core.inputs.dates import parse_dates
from cvd_core.inputs.delimited import header_key
from cvd_core.inputs.image_paths import locate_images, require_distinct_photographs
from cvd_core.inputs.near_misses import near_miss
from cvd_core.inputs.outcomes import outcome_columns, read_outcome, time_column
from cvd_core.inputs.problems import Problems
from cvd_core.inputs.user_tables import UserTable, open_table
from cvd_core.inputs.variable_columns import checked, read_variables, variable_columns
from cvd_core.models import RISK_FACTORS
from cvd_core.progress import say
from cvd_core.tables import COHORT, OutcomeColumns

REQUIRED = ("person_id", "image")
_HOW_TO_MAP = 'rename it, or put {name} = "{header}" in the cohort\'s `columns`'
_BAD_CELLS = b"bad_cells"


def read_manifest(
    location: str,
    images: str | None = None,
    *,
    columns: Mapping[str, str] | None = None,
    event_codes: Sequence[str] | None = None,
    outcomes: Sequence[str] = (),
    variables: Mapping[str, Variable] = BUILT_IN_VARIABLES,
) -> pa.Table:
    """The cohort table's columns and each outcome's, null where absent; then the further variables
    that the manifest has, and the user's own columns.

    `columns` gives the user's header for any of cvd's names. An isolated bad cell is missing, and
    counted in `bad_cells`. All other problems are raised as one InputError.
    """
    fields = [*COHORT, *(field for name in outcomes for field in OutcomeColumns(name).fields)]
    schema = {field.name: field.type for field in fields}
    known = _known_columns(outcomes, variables)
    columns = columns or {}
    as_written = open_table(location, [*known, *columns.values()])
    table = as_written.mapped(columns, known, _HOW_TO_MAP)

    with Problems(location) as problems:
        with problems.collecting():
            table.require(REQUIRED)
        present = [name for name in known if table.has(name)]
        if not present:
            problems.check()
        given = table.read(present)
        if not given.num_rows:
            raise InputError(f"{location}: the manifest has no rows")
        found, bad = read_variables(table, given, problems, variables)
        found |= _identifiers(table, given, problems, images or storage.parent(location))
        found |= _details(table, given, problems, schema, bad)
        found |= _outcomes(table, given, problems, outcomes, event_codes, found)

    result = {
        name: found.pop(name, pa.nulls(given.num_rows)).cast(kind) for name, kind in schema.items()
    }
    result |= found
    result |= _own_columns(as_written, columns, result, variables)
    _mention_near_misses(table, known, result)
    return pa.table(result, metadata={_BAD_CELLS: json.dumps(bad)})


def bad_cells(manifest: pa.Table) -> dict[str, int]:
    """How many cells of each column `read_manifest` took as missing."""
    return json.loads(manifest.schema.metadata[_BAD_CELLS])


def _known_columns(outcomes: Sequence[str], variables: Mapping[str, Variable]) -> list[str]:
    names = [*REQUIRED, *COHORT.names, *outcome_columns(), *variable_columns(variables)]
    for outcome in outcomes:
        names += [field.name for field in OutcomeColumns(outcome).fields]
        names += outcome_columns(f"{outcome}_")
    return [name for name in dict.fromkeys(names) if name not in ("image_id", "image_uri")]


def _identifiers(
    table: UserTable, given: pa.Table, problems: Problems, folder: str
) -> dict[str, pa.Array]:
    found = {}
    for name in filter(table.has, REQUIRED):
        where = table.where(name)
        with problems.collecting():
            if row := cells.first_row(given[name].is_null(nan_is_null=True)):
                raise InputError(f"{where}, data row {row}: the cell is empty")
            if name == "person_id":
                found[name] = cells.parse_ids(given[name], where)
            else:
                found["image_id"], found["image_uri"] = locate_images(given[name], where, folder)
                require_distinct_photographs(found["image_id"], where)
    return found


def _details(
    table: UserTable,
    given: pa.Table,
    problems: Problems,
    schema: Mapping[str, pa.DataType],
    bad: dict[str, int],
) -> dict[str, pa.Array]:
    """The eye, the dates, the split and the reasons for exclusion."""
    found = {}
    for name in (name for name in schema if name in given.column_names):
        column, where = given[name], table.where(name)
        with problems.collecting():
            if name == "eye":
                found[name] = checked(cells.parse_eye(column, where), name, bad)
            elif pa.types.is_date(schema[name]):
                found[name] = checked(parse_dates(column, where), name, bad)
            elif name == "split" or name.endswith("exclusion"):
                found[name] = cells.as_category(column, where)
    return found


def _outcomes(
    table: UserTable,
    given: pa.Table,
    problems: Problems,
    outcomes: Sequence[str],
    event_codes: Sequence[str] | None,
    details: Mapping[str, pa.Array],
) -> dict[str, pa.Array]:
    """Each outcome's columns. Those without an outcome's name are the first one's."""
    found: dict[str, pa.Array] = {}
    unnamed = read_outcome(table, given, problems, "", event_codes)
    for place, prefix in enumerate([f"{outcome}_" for outcome in outcomes] or [""]):
        parts = read_outcome(table, given, problems, prefix, event_codes) if prefix else {}
        if place == 0:
            with problems.collecting():
                _require_agreement(table, prefix, parts, unnamed)
            parts = unnamed | parts
        # A reason that names no outcome, such as poor quality, holds for each that has no column.
        reasons = [details[name] for name in (f"{prefix}exclusion", "exclusion") if name in details]
        if reasons:
            parts["exclusion"] = pc.coalesce(*reasons) if place == 0 else reasons[0]
        with problems.collecting():
            _require_whole_follow_up(table, prefix, parts)
        found |= {prefix + name: values for name, values in parts.items()}
        if place == 0:
            found |= parts
    return found


def _require_agreement(
    table: UserTable, prefix: str, named: dict[str, pa.Array], unnamed: dict[str, pa.Array]
) -> None:
    for name in (name for name in named if name in unnamed):
        if not named[name].equals(unnamed[name]):
            raise InputError(
                f"{table.location}: '{name}' and '{prefix}{name}' both stand for the first "
                "outcome, and they differ. Remove or rename one"
            )


def _require_whole_follow_up(table: UserTable, prefix: str, parts: dict[str, pa.Array]) -> None:
    """Leaving out people at risk who lack a time or an event would bias every estimate."""
    if "time_years" not in parts or "event" not in parts:
        return
    timed, ended = parts["time_years"].is_valid(), parts["event"].is_valid()
    if not (timed.true_count and ended.true_count):
        return
    halved = pc.xor(timed, ended)
    if "label" in parts:
        halved = pc.and_(halved, pc.not_equal(parts["label"].fill_null(0), 1))
    if "exclusion" in parts:
        halved = pc.and_(halved, parts["exclusion"].is_null())
    if row := cells.first_row(halved):
        prefix = prefix if time_column(table, prefix) else ""
        raise InputError(
            f"{table.location}, data row {row}: only one of {time_column(table, prefix)} and "
            f"{prefix}event is filled. Fill both, or neither for someone who was not followed"
        )


def _own_columns(
    as_written: UserTable,
    columns: Mapping[str, str],
    result: Collection[str],
    variables: Mapping[str, Variable],
) -> dict[str, pa.Array]:
    """The other columns. One whose name cvd has taken for something else gets a prefix."""
    displaced = {"image_id", "image_uri", *columns}
    used = {*result, "image"}
    used |= {column for column, (name, _) in variable_columns(variables).items() if name in result}
    left_out = (used - displaced) | set(map(header_key, columns.values()))
    names = [name for name in as_written.columns if name and header_key(name) not in left_out]
    given = as_written.read(names) if names else {}
    return {
        f"manifest_{key}" if (key := header_key(name)) in displaced else name: cells.infer_type(
            given[name], as_written.where(name)
        )
        for name in names
    }


def _mention_near_misses(table: UserTable, known: list[str], result: dict[str, pa.Array]) -> None:
    taken = {*known, *map(header_key, table.renamed.values())}
    unread = [name for name in table.columns if header_key(name) not in taken]
    for meant in ("label", "time_years", "event", *RISK_FACTORS):
        is_absent = result[meant].null_count == len(result[meant])
        if is_absent and (header := near_miss(meant, unread)):
            names = [column for column, (name, _) in variable_columns().items() if name == meant]
            names = names or [meant]
            say(f"{table.where(header)} is not used. If it is {' or '.join(names)}, rename it.")
