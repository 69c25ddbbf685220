"""What ICD codes mean under a study's definitions, however they are written."""

import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cvd_core.settings.definitions import CONDITIONS, Definitions, code_range
from spark_etl.sources.tidy import Finding, Integers

ANY_CVD = int(Finding.CVD | Finding.NEW_CVD | Finding.HARD_CVD)
UNREADABLE = int(Finding.UNREADABLE)

_FINDINGS = {
    "cvd": int(Finding.CVD),
    "hard_cvd": int(Finding.HARD_CVD),
    "retinal_disease": int(Finding.RETINAL_DISEASE),
    "diabetes": int(Finding.DIABETES),
    "hypertension": int(Finding.HYPERTENSION),
}
_SHAPES = {
    10: re.compile(r"[A-Z]\d[0-9A-Z]\.?[0-9A-Z]{0,4}", re.ASCII),
    9: re.compile(r"(\d{3}|V\d\d|E\d{3})\.?\d{0,2}X?", re.ASCII),
}
_BETWEEN_CODES = re.compile(r"[,;]| (?:and|[&+/]) ")
_SHORT_NUMBER = re.compile(r"\d\d?\.\d+")
_DECIMAL_COMMA = re.compile(r"\d+,\d\d?")
_LONG_NUMBER = re.compile(r"\d{4,5}\.0")


def _code(word: str, version: int) -> str | None:
    word = word.upper().strip("†*+-\"'[]")
    if _SHORT_NUMBER.fullmatch(word):
        # 41.0 is 041.0 without its zero, and must not become 410.
        word = "0" * (3 - word.index(".")) + word
    elif _LONG_NUMBER.fullmatch(word):
        word = word[:-2]
    return word.replace(".", "") if _SHAPES[version].fullmatch(word) else None


def codes_in(cell: str, version: int) -> Iterator[str | None]:
    """The undotted codes of a cell, which may hold several or a label. None for a non-code."""
    if cell.isalnum():
        yield _code(cell, version)
        return
    if _DECIMAL_COMMA.fullmatch(cell):
        cell = cell.replace(",", ".")
    for entry in filter(str.strip, cell.split("|")):
        phrases = [words for phrase in _BETWEEN_CODES.split(entry) if (words := phrase.split())]
        for place, words in enumerate(phrases):
            codes = [_code(word, version) for word in words]
            if all(codes):
                yield from codes
            elif codes[0] or place == 0:
                yield codes[0]


def findings_of(conditions: set[str]) -> int:
    """The findings of a diagnosis that belongs to these definitions."""
    new = "cvd" in conditions and "old_event" not in conditions
    return sum(_FINDINGS.get(name, 0) for name in conditions) | (int(Finding.NEW_CVD) if new else 0)


def as_cause_of_death(findings: Integers) -> Integers:
    causes = {
        Finding.CVD: Finding.CVD_DEATH,
        Finding.NEW_CVD: Finding.NEW_CVD_DEATH,
        Finding.HARD_CVD: Finding.HARD_CVD_DEATH,
        Finding.UNREADABLE: Finding.UNREADABLE_DEATH,
    }
    return np.sum([(findings & int(code) != 0) * int(cause) for code, cause in causes.items()], 0)


class CodeBook:
    """Finds the findings of cells. Each distinct cell is worked out once."""

    def __init__(self, definitions: Definitions, ignored: int = 0) -> None:
        self.primary_only = definitions.position == "primary"
        self._ignored = int(ignored)
        self._ranges = {
            version: [
                (name, *code_range(entry))
                for name in CONDITIONS
                for entry in getattr(getattr(definitions, name), f"icd{version}")
            ]
            for version in _SHAPES
        }
        self._seen = {
            version: (pa.array([None], pa.string()), np.zeros(1, np.int32)) for version in _SHAPES
        }

    def findings(self, cells: pa.Array, version: int) -> Integers:
        """The findings of each cell of text; none for an empty one."""
        known, meanings = self._seen[version]
        place = pc.index_in(cells, known)
        if place.null_count:
            new = cells.filter(place.is_null()).unique()
            learnt = [self.cell_findings(cell, version) for cell in new.to_pylist()]
            known = pa.concat_arrays([known, new])
            meanings = np.concatenate([meanings, np.array(learnt, np.int32)])
            self._seen[version] = known, meanings
            place = pc.index_in(cells, known)
        return meanings[place.to_numpy()]

    def doubts(self, cells: pa.Array) -> Integers:
        """For codes of unknown version: UNREADABLE if either version would make them CVD."""
        either = self.findings(cells, 9) | self.findings(cells, 10)
        return np.where(either & ANY_CVD, UNREADABLE, 0)

    def cell_findings(self, cell: str, version: int) -> int:
        found = 0
        for place, code in enumerate(codes_in(cell, version)):
            meaning = UNREADABLE if code is None else self._code_findings(code, version)
            found |= meaning & ~ANY_CVD if place and self.primary_only else meaning
        return found & ~self._ignored

    def _code_findings(self, code: str, version: int) -> int:
        conditions = {
            name
            for name, first, last in self._ranges[version]
            if first <= code[: len(first)] <= last and len(code) >= len(first)
        }
        return findings_of(conditions) if conditions else 0
