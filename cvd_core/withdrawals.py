"""The people who have withdrawn from a cohort."""

import pyarrow as pa
import pyarrow.compute as pc

from cvd_core import storage
from cvd_core.cells import Cells, parse_ids
from cvd_core.errors import InputError
from cvd_core.settings.cohorts import CohortSettings
from cvd_core.user_tables import open_table


def withdrawal_files(settings: CohortSettings) -> list[str]:
    locations = []
    for pattern in settings.withdrawals:
        files = storage.glob(pattern)
        if not files:
            raise InputError(f"withdrawals: {pattern} matches no file")
        locations += [file.location for file in files if file.size]
    return locations


def read_withdrawals(settings: CohortSettings) -> pa.Array:
    ids = [pa.array([], pa.string())]
    for location in withdrawal_files(settings):
        column = open_table(location, names=["id"]).read(["id"])["id"]
        ids.append(parse_ids(column, location).drop_null())
    return pa.concat_arrays(ids)


def loosely(ids: Cells) -> Cells:
    """Identifiers without what spreadsheets and retyping change: leading zeros and letter case."""
    return pc.utf8_lower(pc.utf8_ltrim(ids, "0"))


def has_withdrawn(person_ids: Cells, withdrawals: pa.Array) -> Cells:
    """Whether each person is listed, even if the list has been through a spreadsheet."""
    return pc.is_in(loosely(person_ids), loosely(withdrawals))
