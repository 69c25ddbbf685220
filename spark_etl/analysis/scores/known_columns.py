"""The optional columns of a table of scores: what each is for, and what it may be miscalled."""

from collections.abc import Collection, Iterable, Iterator, Sequence

from cvd_core.inputs.near_misses import near_miss
from cvd_core.models import RISK_FACTORS

HOW_TO_MAP = 'rename it or add --column {name}="{header}"'

_BY_AGE_AND_SEX = ("age", "sex")
_WITHOUT = {
    ("label",): "no AUROC, classification or calibration for prevalent disease",
    ("time_years", "event"): "no survival analysis",
    _BY_AGE_AND_SEX: "no such adjustment or subgroups",
    tuple(name for name in RISK_FACTORS if name not in _BY_AGE_AND_SEX): "no such adjustment",
    ("ethnicity",): "no such subgroups",
    ("image_id",): "no check for repeated photographs",
}


def renaming_hints(absent: Iterable[str], unread: Sequence[str]) -> str:
    """Sentences to end a message with, on the `unread` headers that look like `absent` columns."""
    return "".join(
        f" If '{header}' is {column}, {HOW_TO_MAP.format(name=column, header=header)}."
        for column in absent
        if (header := near_miss(column, unread))
    )


def costs_of_absence(filled: Collection[str], unread: Sequence[str]) -> Iterator[str]:
    for columns, cost in _WITHOUT.items():
        if absent := [column for column in columns if column not in filled]:
            yield f"Without {', '.join(absent)}: {cost}.{renaming_hints(absent, unread)}"
