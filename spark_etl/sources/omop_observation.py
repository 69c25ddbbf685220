"""OMOP's observation periods."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import pyarrow as pa

from spark_etl.sources import tidy
from spark_etl.sources.feeds import is_open_ended
from spark_etl.sources.source import Bucket
from spark_etl.sources.tidy import Finding

_NEVER = np.datetime64("9999-01-01")


def observation_records(bucket: Bucket) -> Iterator[pa.Table]:
    """The starts and ends of observation, with periods that overlap or touch taken as one."""
    periods = pd.concat(
        pd.DataFrame(
            {"person": sheet.person, "start": sheet.dates("start"), "end": sheet.dates("end")}
        )
        for sheet in bucket.sheets("periods")
    ).sort_values(["person", "start"], ignore_index=True)
    covered_until = periods.groupby("person")["end"].cummax().groupby(periods["person"]).shift()
    continues = periods["start"] <= covered_until + np.timedelta64(1, "D")
    merged = periods.groupby((~continues).cumsum()).agg(
        {"person": "first", "start": "min", "end": "max"}
    )
    person = merged["person"].to_numpy()
    start, end = (merged[edge].to_numpy().astype("datetime64[D]") for edge in ("start", "end"))
    closed = ~is_open_ended(end)
    never_observed = np.setdiff1d(np.arange(bucket.size), person)
    yield tidy.records(person, start, Finding.OBSERVATION_START)
    yield tidy.records(person[closed], end[closed], Finding.OBSERVATION_END)
    yield tidy.records(never_observed, _NEVER, Finding.OBSERVATION_START)
