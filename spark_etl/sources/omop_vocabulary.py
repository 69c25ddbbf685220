"""OMOP's vocabulary tables: which concepts are ICD codes, and which fall under a definition."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from cvd_core import storage
from cvd_core.errors import InputError
from cvd_core.inputs.cells import as_text, parse_ids
from cvd_core.inputs.delimited import TextLayout, blank_missing, header_key
from cvd_core.inputs.user_tables import UserTable, open_table
from spark_etl.sources.files import Export

ICD_VERSIONS = {
    **dict.fromkeys(("ICD9", "ICD9CM"), 9),
    **dict.fromkeys(("ICD10", "ICD10CM", "ICD10GM", "ICD10CN", "CIM10", "KCD7"), 10),
}
# From here up the ids are a site's own, which the published hierarchy does not hold.
_FIRST_LOCAL_CONCEPT = 2_000_000_000
_CONCEPT_COLUMNS = ["concept_id", "vocabulary_id", "concept_code"]
_IF_COMPLETE = "set exact_concepts = true in the cohort's section if the lists are complete"


def icd_concepts(export: Export) -> pa.Table:
    """The id, ICD version and code of the concepts that are ICD codes."""
    found = [
        pa.schema({"id": pa.string(), "version": pa.int8(), "code": pa.string()}).empty_table()
    ]
    for location in export.find("concept"):
        found += _read_concepts(open_table(location, _CONCEPT_COLUMNS))
    return (
        pa.concat_tables(found)
        .group_by("id", use_threads=False)
        .aggregate([("version", "first"), ("code", "first")])
    )


def _read_concepts(table: UserTable) -> list[pa.Table]:
    """Athena, which publishes the vocabularies, quotes no cell: its names hold stray quotes.

    A table is taken for Athena's only if every line is a full row. That is tried first, because
    two stray quotes can pass for a quoted cell and swallow the rows between them.
    """
    table.require(_CONCEPT_COLUMNS)
    if table.layout and table.layout.separator == "\t":
        with suppress(pa.ArrowInvalid, OSError):
            return list(_icd_rows(table, _unquoted(table, table.layout)))
    return list(_icd_rows(table, table.batches(_CONCEPT_COLUMNS)))


def _icd_rows(table: UserTable, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    vocabularies = pa.array(list(ICD_VERSIONS))
    versions = pa.array(ICD_VERSIONS.values(), pa.int8())
    for batch in batches:
        ids, vocabulary, code = (
            as_text(batch[name], table.where(name)) for name in _CONCEPT_COLUMNS
        )
        version = versions.take(pc.index_in(vocabulary, vocabularies))
        rows = {"id": parse_ids(ids, table.where("concept_id")), "version": version, "code": code}
        yield pa.table(rows).filter(version.is_valid())


def _unquoted(table: UserTable, layout: TextLayout) -> Iterator[pa.RecordBatch]:
    names = _CONCEPT_COLUMNS
    header = [*map(header_key, table.columns), ""][: layout.width]
    with storage.open_input(table.location) as file:
        stream = pa.CompressedInputStream(file, "gzip") if table.gzipped else file
        stream.read(layout.data_start)
        for batch in arrow_csv.open_csv(
            stream,
            arrow_csv.ReadOptions(column_names=header),
            arrow_csv.ParseOptions(delimiter="\t", quote_char=False),
            arrow_csv.ConvertOptions(
                include_columns=names, column_types=dict.fromkeys(names, pa.string())
            ),
        ):
            yield pa.record_batch(
                {name: blank_missing(pc.utf8_trim(batch[name], '"')) for name in names}
            )


def conditions_by_concept(
    export: Export, listed: Mapping[str, list[int] | None], *, exact: bool
) -> dict[str, set[str]]:
    """The definitions that each concept id falls under, by being listed or below a listed one."""
    own: dict[str, set[str]] = defaultdict(set)
    for name, concepts in listed.items():
        for concept in concepts or ():
            own[str(concept)].add(name)
    if exact or not own:
        return own
    inherited: dict[str, set[str]] = defaultdict(set)
    unplaced = {concept for concept in own if int(concept) < _FIRST_LOCAL_CONCEPT}
    for ancestor, descendant in _lineage(export, pa.array(list(own))):
        inherited[descendant] |= own.get(ancestor, set())
        unplaced -= {ancestor, descendant}
    if unplaced:
        raise InputError(
            f"{export.folder}: concept_ancestor does not hold the listed concept(s) "
            f"{', '.join(sorted(unplaced))}, so their descendants are unknown. List standard "
            f"concepts, or {_IF_COMPLETE}"
        )
    return {concept: own[concept] | inherited[concept] for concept in {*own, *inherited}}


def _lineage(export: Export, concepts: pa.Array) -> Iterator[tuple[str, str]]:
    """The pairs of ancestor and descendant in which one of `concepts` is either."""
    locations = export.find("concept_ancestor")
    if not locations:
        raise InputError(
            f"{export.folder}: there is no table named concept_ancestor, so a diagnosis that is "
            f"more specific than a listed concept would be missed. Add it, or {_IF_COMPLETE}"
        )
    names = ["ancestor_concept_id", "descendant_concept_id"]
    for location in locations:
        table = open_table(location, names)
        for batch in table.batches(names):
            above, below = (parse_ids(batch[name], table.where(name)) for name in names)
            related = pc.or_(pc.is_in(above, concepts), pc.is_in(below, concepts))
            pairs = above.filter(related).to_pylist(), below.filter(related).to_pylist()
            yield from filter(all, zip(*pairs, strict=True))
