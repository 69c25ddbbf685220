"""OMOP's diagnoses, procedures and causes of death, matched by concept and by source code."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cvd_core.clinical.codes import VOCABULARIES
from cvd_core.errors import InputError
from cvd_core.inputs.cells import Cells, Parsed, parse_choices, parse_numbers
from cvd_core.settings.cohorts import CohortSettings
from spark_etl.sources import events
from spark_etl.sources.batches import Batch
from spark_etl.sources.codes import ICD, CodeBook, CodeList
from spark_etl.sources.identifiers import Directory, to_numpy
from spark_etl.sources.omop.concepts import IS_PRIMARY, UNCONFIRMED
from spark_etl.sources.omop.variables import among
from spark_etl.sources.omop.vocabulary import FIRST_LOCAL_CONCEPT, VOCABULARY_IDS
from spark_etl.sources.quality import Seen
from spark_etl.sources.schemas import Integers, Mask
from spark_etl.sources.selection import RETINAL_DISEASE

_IF_COMPLETE = "set exact_concepts = true in the cohort's section if the lists are complete"


def _parse_status(column: Cells, where: str) -> Parsed:
    expected = "a primary (32901 to 32903) or secondary (32907 to 32909) status"
    parsed = parse_choices(column, where, IS_PRIMARY, pa.bool_(), expected)
    return Parsed(parsed.values, parsed.values.is_null(), where, expected)


class Conditions:
    def __init__(
        self, settings: CohortSettings, book: CodeBook, known: pa.Table | None, where: str
    ) -> None:
        """`known` is what `read_concepts` found. `where` names the column of source codes."""
        self.settings, self.book, self.known = settings, book, known
        self.known_ids = Directory(known["id"].combine_chunks()) if known else None
        self.vocabularies = set(known["vocabulary"].unique().to_pylist()) if known else set()
        self.lists: dict[str, set[CodeList]] = defaultdict(set)
        """For each concept id, the lists that hold it or an ancestor of it."""

        selection = book.selection
        needed = selection.asked | {RETINAL_DISEASE: selection.definitions[RETINAL_DISEASE]}
        self.unlisted = [name for name, each in needed.items() if not each.has_concepts]
        """The definitions that only source codes can show."""
        ends = {name: each.endpoint for name, each in needed.items() if each.endpoint is not None}
        self.lacking = self.unlisted + ["hard_cvd" for end in ends.values() if not end.concepts]
        self.unlisted += [name for name, end in ends.items() if not end.concepts]
        if self.lacking and self.vocabularies.isdisjoint(ICD) and not settings.source_vocabulary:
            raise InputError(f"{where}: the vocabulary is not known to be {self._advice}")

        codes = (each.codes for each in selection.asked.values())
        self.needs_concepts = any(each.concepts and not (each.icd10 or each.icd9) for each in codes)

        # Without concepts of its own, a condition can be told only if every row has an ICD code.
        all_icd = settings.source_vocabulary or set(self.unlisted) & set(selection.asked)
        histories = (name for name in selection.histories if not all_icd)
        self.unknown = [
            name for name in histories if not selection.definitions[name].codes.concepts
        ]
        self.notes = [
            f"Without concepts for its old_event, every concept of {name} is a new event."
            for name, each in selection.asked.items()
            if each.old_event and not each.old_event.concepts and each.codes.concepts
        ]

    @property
    def _advice(self) -> str:
        keys = " and ".join(f"definitions.{name}.concepts" for name in dict.fromkeys(self.lacking))
        table = "Add the concept table, or set" if self.known is None else "Set"
        return (
            f"ICD. Source values such as SNOMED's are never read as ICD. {table} "
            f"source_vocabulary if they are ICD, or list concept ids as {keys} ([] for none)"
        )

    @property
    def ancestors(self) -> set[int]:
        """The concepts whose descendants `place` needs."""
        listed = set().union(*(codes.concepts for codes in self.book.code_sets.values()))
        return set() if self.settings.exact_concepts else listed

    def place(self, descendants: Mapping[int, set[int]] | None) -> None:
        """Let each listed concept stand for those below it. Refuse it if they are unknown."""
        if self.ancestors and descendants is None:
            raise InputError(
                f"{self.settings.path}: there is no table named concept_ancestor, so a diagnosis "
                "that is more specific than a listed concept would be missed. Add it, or "
                + _IF_COMPLETE
            )
        below = (
            {each: descendants[each] for each in self.ancestors & descendants.keys()}
            if descendants
            else {}
        )
        if unplaced := sorted(
            id for id in self.ancestors - below.keys() if id < FIRST_LOCAL_CONCEPT
        ):
            raise InputError(
                f"{self.settings.path}: concept_ancestor does not hold the listed concept(s) "
                f"{', '.join(map(str, unplaced))}, so their descendants are unknown. List standard "
                f"concepts, or {_IF_COMPLETE}"
            )
        for listed, codes in self.book.code_sets.items():
            for concept in set().union(*(below.get(each, {each}) for each in codes.concepts)):
                self.lists[str(concept)].add(listed)

    def events(self, batch: Batch) -> list[pa.Table]:
        role = batch.table.role
        unconfirmed = among(batch.ids("position"), UNCONFIRMED)
        if unconfirmed.any():
            batch.see(Seen.SET_ASIDE, "position", unconfirmed.sum())
            batch = batch.keep(~unconfirmed)
        concepts = batch.ids("concept")
        has_concept = to_numpy(pc.not_equal(concepts, "0").fill_null(False))
        by_concept = self.book.of_listed(concepts, "concepts", lambda id: self.lists.get(id, set()))
        if self.lists:
            batch.quality.seen[Seen.RECOGNISED_CODE, "concepts"] += int(has_concept.sum())

        codes, rows_of = self._source_codes(batch)
        column = (
            "source_concept" if batch.has("source_concept") and not batch.has("code") else "code"
        )
        by_code = events.read_mixed(batch, column, codes, rows_of, self.book)
        has_code = np.logical_or.reduce(list(rows_of.values()))
        if role == "deaths":
            batch.see(Seen.CAUSE_OF_DEATH, "date", (has_concept | has_code).sum())
        if role == "diagnoses":
            unused = ~has_concept if self.needs_concepts else ~has_concept & ~has_code
            batch.see(Seen.SET_ASIDE, "concept", unused.sum())
        if role != "procedures":
            self._doubt(batch, by_code, codes, has_concept & ~has_code, ~has_concept & ~has_code)
        return events.coded_events(
            batch,
            self.book,
            by_concept,
            by_code,
            is_cause=role == "deaths",
            parse_position=_parse_status,
        )

    def _source_codes(self, batch: Batch) -> tuple[pa.Array, dict[str, Mask]]:
        """Each row's code, and the rows that have one in each vocabulary."""
        usual = None if batch.table.role == "procedures" else self.settings.source_vocabulary
        codes = batch.text("code")
        vocabulary = pa.repeat(VOCABULARY_IDS.get(usual or "", ""), len(batch))
        if self.known and self.known_ids:
            place = self.known_ids.places(batch.ids("source_concept"))
            known = self.known.take(pa.array(place, mask=place < 0))
            codes = pc.coalesce(known["code"].combine_chunks(), codes)
            vocabulary = pc.coalesce(known["vocabulary"].combine_chunks(), vocabulary)
        filled = to_numpy(codes.is_valid())
        return codes, {each: to_numpy(pc.equal(vocabulary, each)) & filled for each in VOCABULARIES}

    def _doubt(
        self, batch: Batch, meanings: Integers, codes: pa.Array, only_concept: Mask, neither: Mask
    ) -> None:
        """Mark as unreadable the rows that may be about an outcome, though nothing matches them."""
        meanings[neither] = self.book.of_doubtful_codes(codes.filter(neither))
        if not (self.lacking and batch.has("concept")):
            return
        meanings[only_concept] = self.book.meaning(self.book.unreadable("icd10", self.unlisted))
        if batch.table.role == "deaths":
            batch.see(Seen.SET_ASIDE, "concept", only_concept.sum())
            return
        # A few rows of a site's own vocabulary are bad cells. Any of another, such as SNOMED, show
        # a source that the definitions do not cover.
        sources = to_numpy(parse_numbers(batch.ids("source_concept"), "").values)
        is_local, expected = (
            sources >= FIRST_LOCAL_CONCEPT,
            f"backed by a source code in {self._advice}",
        )
        batch.tally("concept", expected, len(batch), only_concept & is_local)
        batch.tally("concept", expected, len(batch), only_concept & ~is_local, fatal=True)
