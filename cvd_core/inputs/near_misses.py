"""Headers that look like a known column. They are pointed out, and never read as that column."""

import re
from collections.abc import Iterable
from difflib import get_close_matches

from cvd_core.inputs.delimited import header_key

# Besides the first word of the column's own name.
_TELLING_WORDS = {
    "person_id": ("eid", "pid", "mrn", "patid", "patient", "participant", "subject"),
    "image": ("img", "file", "filename", "path", "filepath", "photo", "photograph"),
    "label": ("case", "disease", "outcome"),
    "time_years": ("follow", "followup", "futime", "duration"),
    "event": ("status", "censored"),
    "sex": ("gender", "male", "female"),
    "sbp_mmhg": ("systolic",),
    "ethnicity": ("ethnic", "race"),
}


def near_miss(column: str, headers: Iterable[str]) -> str | None:
    """The header that most likely stands for this column, if any does."""
    alike = [header for header in headers if _resembles(header, column)]
    return min(alike, key=len, default=None)


def _resembles(header: str, column: str) -> bool:
    key, telling = header_key(header), {column.split("_")[0], *_TELLING_WORDS.get(column, ())}
    if column == "person_id" and key == "id":
        return True
    # Another first letter makes another measure, as in dbp_mmhg and ldl_mmol_l.
    misspelt = key[:1] == column[0] and get_close_matches(key, [column], cutoff=0.75)
    return bool(misspelt or telling.intersection(re.findall("[a-z]+", header.lower())))
