"""The table of photographs that the `tables` and `omop` formats come with."""

import numpy as np
import pyarrow as pa

from cvd_core.errors import InputError
from cvd_core.inputs import cells
from cvd_core.inputs.manifests import locate_images
from cvd_core.settings.cohorts import CohortSettings
from spark_etl.sources.feeds import ROW, Feed, Sheet
from spark_etl.sources.files import Export, open_mapped, require_any
from spark_etl.sources.identifiers import first_repeat
from spark_etl.sources.ledger import Ledger
from spark_etl.sources.scan import proven_order
from spark_etl.sources.tidy import NO_DATE, Days, Integers

_UNDATED = np.iinfo(np.int32).min


def photograph_feed(export: Export, settings: CohortSettings) -> Feed:
    mapping = settings.photographs
    location, *others = export.find("photographs", mapping.file, required=True)
    if others:
        raise InputError("photographs.file must be one file")
    keys = ("person_id", "image", "photo_date", "eye")
    table, columns = open_mapped(location, keys, mapping.model_dump())
    if "photo_date" not in columns and table.has("date"):
        columns["photo_date"] = "date"
    for key in keys[:3]:
        require_any(table, columns, "photographs", [key])
    return Feed("photographs", table, columns)


def read_photographs(feed: Feed, settings: CohortSettings, ledger: Ledger) -> pa.Table:
    given = feed.table.read(list(feed.columns.values()))
    rows = {key: cells.as_array(given[column]) for key, column in feed.columns.items()}
    where = feed.where("image")
    if row := cells.first_row(rows["image"].is_null()):
        raise InputError(f"{where}, data row {row}: the cell is empty")
    image_id, image_uri = locate_images(rows["image"], where, settings.images or settings.path)
    if repeat := first_repeat(image_id):
        raise InputError(f"{where}: data rows {repeat[0]} and {repeat[1]} name the same photograph")

    order = proven_order(rows["photo_date"]) or settings.date_order
    numbered = pa.record_batch(rows | {ROW: np.arange(len(given))})
    sheet = Sheet(feed, numbered, Ledger(), {"photo_date": order})
    eye, days = sheet.parse("eye", cells.parse_eye), sheet.event_dates("photo_date")
    for (where, expected), tally in sheet.ledger.tallies.items():
        tally.count.check(where, expected, None if tally.first is None else tally.first + 1)
    ledger.merge(sheet.ledger)
    return pa.table(
        {
            "person_id": sheet.ids("person_id").fill_null(""),
            "image_id": image_id,
            "image_uri": image_uri,
            "eye": eye,
            "visit_key": np.where(np.isnat(days), _UNDATED, days.astype(np.int64)).astype(np.int32),
        }
    )


def photo_dates(visit_key: Integers) -> Days:
    return np.where(visit_key == _UNDATED, NO_DATE, visit_key.astype("datetime64[D]"))
