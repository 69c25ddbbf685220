"""The user's own columns, joined to a cohort by person or by photograph."""

from collections.abc import Iterable

import pyarrow as pa
import pyarrow.compute as pc

from cvd_core.errors import InputError
from cvd_core.inputs import cells
from cvd_core.inputs.delimited import header_key
from cvd_core.inputs.image_paths import locate_images
from cvd_core.inputs.user_tables import open_table
from cvd_core.inputs.withdrawals import loosely
from cvd_core.settings.cohorts import CohortSettings, ExtraColumns
from spark_etl.sources.identifiers import first_repeat

_KEYS = {"person": ("person_id", "eid"), "image": ("image", "image_id")}


def read_extras(
    photographs: pa.Table, settings: CohortSettings, taken: Iterable[str]
) -> dict[str, pa.Array]:
    """Each extra column, with a value for each photograph. None may have a name that is `taken`."""
    keys = set(map(header_key, taken))
    added: dict[str, pa.Array] = {}
    for extra in settings.extras:
        for name, values in _joined(photographs, extra, settings).items():
            if header_key(name) in keys:
                raise InputError(
                    f"{extra.file}, column '{name}': the cohort has a column of this name already. "
                    "Rename it, or list the ones to add as extras.columns"
                )
            keys.add(header_key(name))
            added[name] = values
    return added


def _joined(
    photographs: pa.Table, extra: ExtraColumns, settings: CohortSettings
) -> dict[str, pa.Array]:
    candidates = (extra.key,) if extra.key else _KEYS[extra.by]
    table = open_table(extra.file, [*candidates, *(extra.columns or ())])
    key = next(filter(table.has, candidates), candidates[0])
    others = (header_key(key), *_KEYS["person"])
    names = extra.columns or [
        name for name in table.columns if name and header_key(name) not in others
    ]
    given, where = table.read([key, *names]), table.where(key)
    if extra.by == "person":
        keys, wanted = cells.parse_ids(given[key], where), photographs["person_id"]
    else:
        keys = locate_images(given[key], where, settings.image_folder)[0]
        wanted = photographs["image_id"]
        if not pc.match_substring(keys, "/").true_count:
            # Graders list bare file names, which will do as long as no two photographs share one.
            bare = pc.replace_substring_regex(wanted, "^.*/", "").combine_chunks()
            wanted = wanted if first_repeat(bare) else bare
    if rows := first_repeat(keys):
        raise InputError(
            f"{where}: data rows {rows[0]} and {rows[1]} are about the same {extra.by}"
        )
    place = pc.index_in(wanted, keys)
    if place.null_count == len(place):
        raise InputError(f"{where}: no cell matches a {extra.by} of the cohort")
    if (
        pc.index_in(loosely(wanted), loosely(keys)).null_count < place.null_count
        and extra.by == "person"
    ):
        raise InputError(
            f"{where}: some ids differ from the cohort's only in leading zeros, marks or case"
        )
    # A row without a key, such as one of units or totals, must not turn numbers into text.
    keyed = {name: pc.if_else(keys.is_valid(), cells.as_array(given[name]), None) for name in names}
    return {name: cells.infer_type(keyed[name], table.where(name)).take(place) for name in names}
