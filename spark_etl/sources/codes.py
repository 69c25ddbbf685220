"""What coded cells mean under a study's definitions, however the codes are written."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cvd_core.clinical.codes import CodeSet, code_range, covers
from spark_etl.sources.schemas import Evidence, Integers, Mask
from spark_etl.sources.selection import Selection

ICD = ("icd9", "icd10")
_PARTS = ("codes", "old_event", "death_codes", "endpoint")
_SHAPES = {
    "icd10": re.compile(r"[A-Z]\d[0-9A-Z]\.?[0-9A-Z]{0,4}", re.ASCII),
    "icd9": re.compile(r"(\d{3}|V\d\d|E\d{3})\.?\d{0,2}X?", re.ASCII),
    "opcs4": re.compile(r"[A-Z]\d\d\.?[\dX]?", re.ASCII),
}
_BETWEEN_CODES = re.compile(r"[,;]| (?:and|[&+/]) ")
_SHORT_NUMBER = re.compile(r"\d\d?\.\d+")
_DECIMAL_COMMA = re.compile(r"\d+,\d\d?")
_LONG_NUMBER = re.compile(r"\d{4,5}\.0")


def _code(word: str, vocabulary: str) -> str | None:
    word = word.upper().strip("†*+-\"'[]")
    if _SHORT_NUMBER.fullmatch(word):
        # 41.0 is 041.0 without its zero, and must not become 410.
        word = "0" * (3 - word.index(".")) + word
    elif _LONG_NUMBER.fullmatch(word):
        word = word[:-2]
    return word.replace(".", "") if _SHAPES[vocabulary].fullmatch(word) else None


def codes_in(cell: str, vocabulary: str) -> Iterator[str | None]:
    """The undotted codes of a cell, which may hold several or a label. None for a non-code."""
    if cell.isalnum():
        yield _code(cell, vocabulary)
        return
    if _DECIMAL_COMMA.fullmatch(cell):
        cell = cell.replace(",", ".")
    for entry in filter(str.strip, cell.split("|")):
        phrases = [words for phrase in _BETWEEN_CODES.split(entry) if (words := phrase.split())]
        for place, words in enumerate(phrases):
            codes = [_code(word, vocabulary) for word in words]
            if all(codes):
                yield from codes
            elif codes[0] or place == 0:
                yield codes[0]


class CodeList(NamedTuple):
    """A list that holds a code: one of the code sets of one definition."""

    name: str
    part: str


class Match(NamedTuple):
    definition: int
    evidence: Evidence
    death_only: bool = False
    is_first: bool = True
    """Whether the code leads its cell. Those after it are secondary."""


class CodeBook:
    """Turns cells into meanings: numbers that each stand for a set of matches, and 0 for none.

    Each distinct cell is worked out once, so twenty definitions cost little more than one.
    """

    def __init__(self, selection: Selection, ignored: Collection[str] = ()) -> None:
        self.selection = selection
        self.code_sets: dict[CodeList, CodeSet] = {
            CodeList(name, part): codes
            for name, definition in selection.definitions.items()
            for part in _PARTS
            if name not in ignored and (codes := getattr(definition, part))
        }
        self.found_entries: set[tuple[str, str, str]] = set()
        """The name, vocabulary and entry of each listed code that a cell has met."""
        self._entries: dict[tuple[str, str], list[tuple[CodeList, str]]] = defaultdict(list)
        """By vocabulary and by how all codes that an entry covers begin."""
        for listed, codes in self.code_sets.items():
            for vocabulary in _SHAPES:
                for entry in getattr(codes, vocabulary):
                    first, last = code_range(entry)
                    stem = first if first == last else first[:1] * (first[0] == last[0])
                    self._entries[vocabulary, stem].append((listed, entry))
        self._meanings: dict[tuple[frozenset[Match], bool], int] = {(frozenset(), False): 0}
        self._cells: dict[Hashable, tuple[pa.Array, Integers]] = {}

    def of_codes(self, cells: pa.Array, vocabulary: str) -> Integers:
        """The meaning of each cell of ICD or OPCS-4 codes."""
        return self._look_up(cells, vocabulary, lambda cell: self._cell(cell, vocabulary))

    def of_doubtful_codes(self, cells: pa.Array) -> Integers:
        """For ICD codes of unknown version: unreadable, where either version would match."""

        def meaning(cell: str) -> int:
            codes = ((code, version) for version in ICD for code in codes_in(cell, version) if code)
            matches = (match for code in codes for match in self._code_matches(*code))
            return self.meaning(match._replace(evidence=Evidence.UNREADABLE) for match in matches)

        return self._look_up(cells, "doubtful", meaning)

    def of_listed(
        self, cells: pa.Array, key: str, find: Callable[[str], set[CodeList]]
    ) -> Integers:
        """The meanings of cells of another vocabulary, `key`, given the lists that hold a cell."""
        return self._look_up(cells, key, lambda cell: self.meaning(self.matches(find(cell))))

    def unreadable(self, vocabulary: str, names: Collection[str] | None = None) -> list[Match]:
        """The matches of a lost code: it could be that of any outcome that has such codes."""
        alike = ICD if vocabulary in ICD else (vocabulary,)
        return [
            Match(self.selection.numbers[name], Evidence.UNREADABLE, part == "death_codes")
            for (name, part), codes in self.code_sets.items()
            if name in (self.selection.outcomes if names is None else names)
            and any(getattr(codes, each) for each in alike)
        ]

    def matches(self, lists: Collection[CodeList]) -> Iterator[Match]:
        """The matches of a code that these lists hold."""
        for name, part in lists:
            number = self.selection.numbers[name]
            if part == "endpoint":
                yield Match(number, Evidence.ENDPOINT)
            elif part == "death_codes":
                yield Match(number, Evidence.NEW, death_only=True)
            elif part == "codes":
                is_old = (name, "old_event") in lists
                yield Match(number, Evidence.OLD if is_old else Evidence.NEW)

    def meaning(self, matches: Iterable[Match], is_damaged: bool = False) -> int:
        return self._meanings.setdefault((frozenset(matches), is_damaged), len(self._meanings))

    def are_damaged(self, meanings: Integers) -> Mask:
        """Whether each meaning is that of a cell which holds something other than codes."""
        return np.array([is_damaged for _, is_damaged in self._meanings])[meanings]

    def are_outcomes(self, meanings: Integers) -> Mask:
        """Whether each meaning has a sound code of an outcome."""
        outcomes = {self.selection.numbers[name] for name in self.selection.outcomes}

        def is_outcome(match: Match) -> bool:
            return match.definition in outcomes and match.evidence != Evidence.UNREADABLE

        return np.array([any(map(is_outcome, matches)) for matches, _ in self._meanings])[meanings]

    def unfold(self, meanings: Integers) -> tuple[Integers, Integers]:
        """For each match of these meanings: its place among them, and its fields as a row."""
        sizes = np.array([len(matches) for matches, _ in self._meanings])
        fields = np.array([each for matches, _ in self._meanings for each in matches], np.int16)
        counts = sizes[meanings]
        places = np.repeat(np.arange(len(meanings)), counts)
        within = np.arange(len(places)) - (np.cumsum(counts) - counts)[places]
        starts = np.cumsum(sizes) - sizes
        return places, fields.reshape(-1, len(Match._fields))[starts[meanings[places]] + within]

    def _look_up(self, cells: pa.Array, key: Hashable, meaning: Callable[[str], int]) -> Integers:
        known, meanings = self._cells.get(key) or (pa.nulls(1, pa.string()), np.zeros(1, np.int32))
        place = pc.index_in(cells, known)
        if place.null_count:
            new = cells.filter(place.is_null()).unique()
            known = pa.concat_arrays([known, new])
            meanings = np.append(meanings, np.array(list(map(meaning, new.to_pylist())), np.int32))
            self._cells[key] = known, meanings
            place = pc.index_in(cells, known)
        return meanings[place.to_numpy()]

    def _cell(self, cell: str, vocabulary: str) -> int:
        codes = list(codes_in(cell, vocabulary))
        matches = [
            match._replace(is_first=place == 0)
            for place, code in enumerate(codes)
            for match in (
                self._code_matches(code, vocabulary) if code else self.unreadable(vocabulary)
            )
        ]
        return self.meaning(matches, is_damaged=None in codes)

    def _code_matches(self, code: str, vocabulary: str) -> Iterator[Match]:
        held = [
            (listed, entry)
            for length in range(len(code) + 1)
            for listed, entry in self._entries.get((vocabulary, code[:length]), ())
            if covers(entry, code)
        ]
        self.found_entries |= {(listed.name, vocabulary, entry) for listed, entry in held}
        return self.matches({listed for listed, _ in held})
