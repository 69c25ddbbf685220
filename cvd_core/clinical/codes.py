"""Clinical codes and sets of them. A code matches by prefix, within its own vocabulary."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, fields
from typing import Any, NamedTuple


class Vocabulary(NamedTuple):
    title: str
    shape: str
    examples: str


VOCABULARIES = {
    "icd10": Vocabulary(
        "ICD-10", r"[A-Z]\d[0-9A-Z](\.?[0-9A-Z]{1,4})?", "'I21', 'I25.2' or 'I20-I25'"
    ),
    "icd9": Vocabulary(
        "ICD-9", r"(\d{3}|V\d\d)(\.?\d{1,2})?|E\d{3}(\.?\d)?", "'410', '427.3' or '433-438'"
    ),
    "opcs4": Vocabulary("OPCS-4", r"[A-Z]\d\d(\.?\d)?", "'K75', 'K49.1' or 'K40-K46'"),
}
# Lists write "and all below it" as I21*, I21%, I21.- or I21.x, and the NHS pads I64 to I64X.
_DECORATION = re.compile(r"(\.?[*%†]+|\.-|(?<=^...)\.?X+)$")
_DASH = re.compile(r"(?<!\.)\s*[-\u2010-\u2014\u2212]\s*")


def checked_entry(entry: str, vocabulary: str) -> str:
    """A code or range in its usual spelling. Raises ValueError if it is neither."""
    title, shape, examples = VOCABULARIES[vocabulary]
    ends = [_DECORATION.sub("", end) for end in _DASH.split(entry.strip().upper(), maxsplit=1)]
    if not all(re.fullmatch(shape, end, re.ASCII) for end in ends):
        raise ValueError(f"'{entry}' is not an {title} code or range, such as {examples}.")
    first, last = code_range("-".join(ends))
    if len(first) != len(last) or first > last:
        raise ValueError(f"The ends of '{entry}' must be in order and equally long.")
    return "-".join(_dotted(end, vocabulary) for end in dict.fromkeys((first, last)))


def _dotted(code: str, vocabulary: str) -> str:
    category = 4 if vocabulary == "icd9" and code.startswith("E") else 3
    return f"{code[:category]}.{code[category:]}".removesuffix(".")


def code_range(entry: str) -> tuple[str, str]:
    """The first and last undotted prefix of `I20-I25` or `I25.2`."""
    first, _, last = entry.replace(".", "").partition("-")
    return first, last or first


def covers(entry: str, code: str) -> bool:
    """Whether an undotted code is, or lies below, this code or range."""
    first, last = code_range(entry)
    return len(code) >= len(first) and first <= code[: len(first)] <= last


def _overlap(one: str, other: str) -> bool:
    (first, last), (start, stop) = code_range(one), code_range(other)
    shared = min(len(first), len(start))
    return first[:shared] <= stop[:shared] and start[:shared] <= last[:shared]


def _outermost(entries: Iterable[str]) -> tuple[str, ...]:
    """The entries in order, without those that another one covers."""
    kept: list[str] = []
    # In this order, whatever covers an entry is the last one kept before it.
    for entry in sorted(set(entries), key=_widest_first):
        if not (kept and all(covers(kept[-1], end) for end in code_range(entry))):
            kept.append(entry)
    return tuple(kept)


def _widest_first(entry: str) -> tuple[str, list[int]]:
    first, last = code_range(entry)
    return first, [-ord(character) for character in last]


@dataclass(frozen=True)
class CodeSet:
    icd10: tuple[str, ...] = ()
    icd9: tuple[str, ...] = ()
    opcs4: tuple[str, ...] = ()
    concepts: tuple[int, ...] = ()
    """OMOP concept ids."""
    self_report: tuple[int, ...] = ()
    """Codes of UK Biobank's field 20002."""

    def __bool__(self) -> bool:
        return bool(self.as_dict())

    def __or__(self, other: "CodeSet") -> "CodeSet":
        """The union, sorted and without redundant entries."""
        return CodeSet(
            icd10=_outermost(self.icd10 + other.icd10),
            icd9=_outermost(self.icd9 + other.icd9),
            opcs4=_outermost(self.opcs4 + other.opcs4),
            concepts=tuple(sorted({*self.concepts, *other.concepts})),
            self_report=tuple(sorted({*self.self_report, *other.self_report})),
        )

    def matches(self, vocabulary: str, code: str) -> bool:
        """Whether an undotted code of one of `VOCABULARIES` belongs to the set."""
        return any(covers(entry, code) for entry in getattr(self, vocabulary))

    def overlapping(self, other: "CodeSet") -> "CodeSet":
        """The entries of this set that share a code with the other."""

        def shared(mine: tuple[str, ...], theirs: tuple[str, ...]) -> tuple[str, ...]:
            return tuple(entry for entry in mine if any(_overlap(entry, each) for each in theirs))

        return CodeSet(
            icd10=shared(self.icd10, other.icd10),
            icd9=shared(self.icd9, other.icd9),
            opcs4=shared(self.opcs4, other.opcs4),
            concepts=tuple(each for each in self.concepts if each in other.concepts),
            self_report=tuple(each for each in self.self_report if each in other.self_report),
        )

    def as_dict(self) -> dict[str, list[Any]]:
        """The entries of each vocabulary that has any, as JSON holds them."""
        entries = {field.name: list(getattr(self, field.name)) for field in fields(self)}
        return {vocabulary: each for vocabulary, each in entries.items() if each}

    def __str__(self) -> str:
        titles = {name: vocabulary.title for name, vocabulary in VOCABULARIES.items()}
        titles |= {"concepts": "OMOP concepts", "self_report": "self-report"}
        return "; ".join(
            f"{titles[name]} {', '.join(map(str, entries))}"
            for name, entries in self.as_dict().items()
        )
