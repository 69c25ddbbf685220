"""Manifests: one row a photograph, with whatever the user already knows about it."""

import json
from collections.abc import Callable
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cvd_core import storage
from cvd_core.catalogue import RISK_FACTORS
from cvd_core.errors import InputError
from cvd_core.inputs import cells
from cvd_core.inputs.cells import Cells, Parsed
from cvd_core.inputs.dates import parse_dates
from cvd_core.inputs.delimited import header_key
from cvd_core.inputs.near_misses import near_miss
from cvd_core.inputs.user_tables import UserTable, open_table
from cvd_core.measures import MEASURES, parse_measure
from cvd_core.progress import say
from cvd_core.tables import COHORT

REQUIRED = ("person_id", "image")
_EVENTS = {"0": 0, "1": 1, "2": 2, "no": 0, "yes": 1, "false": 0, "true": 1}
_IN_MG_DL = {"cholesterol_mg_dl": "cholesterol_mmol_l", "hdl_mg_dl": "hdl_mmol_l"}
_OUTCOMES = ("label", "event", "time_years")
_BAD_CELLS = b"bad_cells"
_PLAIN_PATH = r"^[^./\\~:][^/\\:]*(/[^./\\:][^/\\:]*)*$"


def parse_event(column: Cells, where: str) -> Parsed:
    expected = "0 (censored), 1 (CVD) or 2 (other death)"
    return cells.parse_choices(column, where, _EVENTS, pa.int8(), expected)


def parse_years(column: Cells, where: str) -> Parsed:
    years = cells.parse_numbers(column, where, small=True)
    possible = pc.and_(pc.greater_equal(years.values, 0), pc.less_equal(years.values, 120))
    return years.restricted(possible, "a number of years, from 0 to 120")


_PARSERS: dict[str, Callable[[Cells, str], Parsed]] = {
    "eye": cells.parse_eye,
    "sex": cells.parse_sex,
    "event": parse_event,
    "time_years": parse_years,
    **dict.fromkeys(("photo_date", "first_cvd_date"), parse_dates),
    **dict.fromkeys(
        ("diabetes", "hypertension", "smoker", "bp_treated", "label"), cells.parse_yes_no
    ),
    **{name: partial(parse_measure, name=name) for name in MEASURES},
    **{given: partial(parse_measure, name=name, unit="mg/dL") for given, name in _IN_MG_DL.items()},
}
_TEXT = ("ethnicity", "split", "exclusion")
_KNOWN = (*REQUIRED, *_PARSERS, *_TEXT)


def read_manifest(location: str, images: str | None = None) -> pa.Table:
    """The columns of the cohort table, null where absent, followed by the user's own.

    An isolated bad cell is missing, and counted in `bad_cells`. A bad outcome is an error.
    """
    table = open_table(location, _KNOWN)
    table.require(REQUIRED)
    known = [name for name in _KNOWN if table.has(name)]
    own = [name for name in table.columns if name and header_key(name) not in _KNOWN]
    given = table.read(known + own)
    if not given.num_rows:
        raise InputError(f"{location}: the manifest has no rows")

    columns = _identify(table, given, images or storage.parent(location))
    columns |= {
        name: cells.as_text(given[name], table.where(name)) for name in _TEXT if name in known
    }
    parsed, bad = parse_columns(table, given)
    columns |= parsed
    _mention_near_misses(table, own, columns)

    rows = given.num_rows
    result = {
        field.name: columns.get(field.name, pa.nulls(rows)).cast(field.type) for field in COHORT
    }
    for name in own:
        carried = f"manifest_{header_key(name)}" if header_key(name) in result else name
        result[carried] = cells.infer_type(given[name], table.where(name))
    return pa.table(result, metadata={_BAD_CELLS: json.dumps(bad)})


def has_labels(location: str) -> bool:
    table = open_table(location, _KNOWN)
    return table.has("label") and len(table.read(["label"]).drop_null()) > 0


def bad_cells(manifest: pa.Table) -> dict[str, int]:
    """How many cells of each column `read_manifest` took as missing."""
    return json.loads(manifest.schema.metadata[_BAD_CELLS])


def parse_columns(table: UserTable, given: pa.Table) -> tuple[dict[str, pa.Array], dict[str, int]]:
    """The cohort table's typed columns among those `given`, and the bad cells of each."""
    columns: dict[str, pa.Array] = {}
    bad = {}
    for name in (name for name in _PARSERS if name in given.column_names):
        parsed = _PARSERS[name](given[name], table.where(name))
        values = parsed.strict() if name in _OUTCOMES else parsed.checked()
        target = _IN_MG_DL.get(name, name)
        columns[target] = pc.coalesce(columns.get(target, values), values)
        if parsed.count.bad:
            bad[name] = parsed.count.bad
            say(f"{table.where(name)}: {bad[name]} unusable cell(s) taken as missing")
    return columns, bad


def require_distinct_photographs(image_id: Cells, where: str) -> None:
    first_use = pc.index_in(image_id, cells.as_array(image_id), skip_nulls=True)
    # Arrow numbers a value by its first place in the column.
    if row := cells.first_row(pc.not_equal(first_use, np.arange(len(image_id)))):
        first = first_use[row - 1].as_py() + 1
        raise InputError(f"{where}: data rows {first} and {row} name the same photograph")


def locate_images(paths: Cells, where: str, folder: str) -> tuple[pa.Array, pa.Array]:
    """Each photograph's `image_id` (its path below `folder`) and `image_uri`."""
    text = cells.as_text(paths, where)
    cells.require_utf8(text, where)
    plain = pc.match_substring_regex(text, _PLAIN_PATH).fill_null(True)
    uris = pc.binary_join_element_wise(folder.rstrip("/"), text, "/")
    if plain.false_count == 0:
        return text, uris
    others = pc.invert(plain)
    resolved = [_resolve(path, where, folder) for path in text.filter(others).to_pylist()]
    ids = [storage.relative(uri, folder) for uri in resolved]
    return (
        pc.replace_with_mask(text, others, pa.array(ids)),
        pc.replace_with_mask(uris, others, pa.array(resolved)),
    )


def _resolve(path: str, where: str, folder: str) -> str:
    if "://" in path and not storage.is_s3(path):
        raise InputError(f"{where}: a photograph must be a local path or an s3:// address")
    return storage.resolve(path.replace("\\", "/"), folder)


def _identify(table: UserTable, given: pa.Table, folder: str) -> dict[str, pa.Array]:
    for name in REQUIRED:
        if row := cells.first_row(given[name].is_null(nan_is_null=True)):
            raise InputError(f"{table.where(name)}, data row {row}: the cell is empty")
    image_id, image_uri = locate_images(given["image"], table.where("image"), folder)
    require_distinct_photographs(image_id, table.where("image"))
    person_id = cells.parse_ids(given["person_id"], table.where("person_id"))
    return {"person_id": person_id, "image_id": image_id, "image_uri": image_uri}


def _mention_near_misses(table: UserTable, own: list[str], columns: dict[str, pa.Array]) -> None:
    for meant in ("label", *RISK_FACTORS):
        if meant not in columns and (header := near_miss(meant, own)):
            names = [meant, *(given for given, target in _IN_MG_DL.items() if target == meant)]
            say(f"{table.where(header)} is not used. If it is {' or '.join(names)}, rename it.")
