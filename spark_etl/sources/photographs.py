"""The table of photographs that the `tables` and `omop` formats come with."""

import numpy as np
import pyarrow as pa

from cvd_core.errors import InputError
from cvd_core.inputs import cells
from cvd_core.inputs.image_paths import locate_images
from cvd_core.settings.cohorts import CohortSettings
from spark_etl.sources.batches import Context
from spark_etl.sources.files import Export, require_any
from spark_etl.sources.identifiers import Directory, first_repeat
from spark_etl.sources.input_tables import InputTable
from spark_etl.sources.quality import Quality

_UNDATED = np.iinfo(np.int32).min
PHOTO_DATE = f"date_from_unix_date(nullif(visit_key, {_UNDATED})) AS photo_date"
"""In SQL. The key of a listed photograph's visit is its day, counted from 1970."""


def photograph_table(export: Export, settings: CohortSettings) -> InputTable:
    keys = ("person_id", "image", "photo_date", "eye")
    (table, columns), *others = export.open_mapped(
        "photographs", keys, settings.photographs, required=True
    )
    if others:
        raise InputError("photographs.file must be one file")
    if "photo_date" not in columns and table.has("date"):
        columns["photo_date"] = "date"
    for key in keys[:3]:
        require_any(table, columns, "photographs", [key])
    return InputTable("photographs", table, columns, ("photo_date",))


def read_photographs(table: InputTable, settings: CohortSettings, quality: Quality) -> pa.Table:
    given = table.stored.read(table.stored_columns)
    rows = pa.record_batch({name: cells.as_array(given[name]) for name in given.column_names})
    context = Context(table, Directory(pa.array([], pa.string())), settings.date_order)
    batch, where = context.batch(rows), table.where("image")
    if row := cells.first_row(batch.rows["image"].is_null()):
        raise InputError(f"{where}, data row {row}: the cell is empty")
    image_id, image_uri = locate_images(batch.rows["image"], where, settings.image_folder)
    if repeat := first_repeat(image_id):
        raise InputError(f"{where}: data rows {repeat[0]} and {repeat[1]} name the same photograph")

    eye, days = batch.parse("eye", cells.parse_eye), batch.event_dates("photo_date")
    for check, tally in context.quality.tallies.items():
        row = None if tally.first is None else tally.first + 1
        tally.count.check(check.where, check.expected, row)
    quality.add(context.quality)
    return pa.table(
        {
            "person_id": batch.ids("person_id").fill_null(""),
            "image_id": image_id,
            "image_uri": image_uri,
            "eye": eye,
            "visit_key": np.where(np.isnat(days), _UNDATED, days.astype(np.int64)).astype(np.int32),
        }
    )
