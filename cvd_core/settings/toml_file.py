"""Reads a study file's TOML, within limits that keep a wrong file from taking long."""

import re
import tomllib
from typing import Any

from cvd_core import storage
from cvd_core.errors import InputError

LARGEST_BYTES = 2_000_000
DEEPEST = 20
_TABLE_NAME = re.compile(r"\.(csv|tsv|tab|parquet|pq|xlsx?)(\.gz)?$", re.IGNORECASE)
# tomllib's time grows with the square of a dotted key's length, so such keys are found first.
_LONG_KEY = re.compile(rf"""(?:\.[ \t]*+(?:[\w-]++|"[^"\n]*+"|'[^'\n]*+')[ \t]*+){{{DEEPEST}}}""")


def read_toml(location: str) -> dict[str, Any]:
    file = storage.stat(location)
    if file is None:
        raise InputError(f"There is no study file at {location}. `cvd init` writes one.")
    if _TABLE_NAME.search(location):
        raise InputError(
            f"{location} is a table, not a study file. Give a table of scores to "
            "`cvd analyze --scores`, and a manifest to `cvd score --manifest`."
        )
    if file.size > LARGEST_BYTES:
        raise InputError(
            f"{location} is larger than the {LARGEST_BYTES // 10**6} MB that a study file may be. "
            "Put long code lists in files of their own."
        )
    too_deep = InputError(f"{location} nests keys or lists more than {DEEPEST} deep.")
    try:
        text = storage.read_bytes(location).decode("utf-8-sig")
        if _LONG_KEY.search(text) or _depth(given := tomllib.loads(text)) > DEEPEST:
            raise too_deep
    except RecursionError:
        raise too_deep from None
    except ValueError as error:
        raise InputError(f"{location} is not valid UTF-8 TOML: {error}") from None
    return given


def _depth(value: object) -> int:
    if not isinstance(value, dict | list):
        return 0
    return 1 + max(map(_depth, value.values() if isinstance(value, dict) else value), default=0)
