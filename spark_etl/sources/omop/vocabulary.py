"""OMOP's vocabulary tables: the codes of source concepts, and the descendants of listed ones."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from cvd_core import storage
from cvd_core.inputs.cells import as_text, parse_ids
from cvd_core.inputs.delimited import TextLayout, blank_missing, header_key
from cvd_core.inputs.user_tables import UserTable
from spark_etl.sources.catalog import CatalogTable
from spark_etl.sources.files import Export, Stored

UNITS = "units"
VOCABULARY_IDS = {
    **dict.fromkeys(("ICD9", "ICD9CM"), "icd9"),
    **dict.fromkeys(("ICD10", "ICD10CM", "ICD10GM", "ICD10CN", "CIM10", "KCD7"), "icd10"),
    "OPCS4": "opcs4",
    "UCUM": UNITS,
}
FIRST_LOCAL_CONCEPT = 2_000_000_000
"""From here up the ids are a site's own, which the published hierarchy does not hold."""
_CONCEPT_COLUMNS = ["concept_id", "vocabulary_id", "concept_code"]
_ANCESTOR_COLUMNS = ["ancestor_concept_id", "descendant_concept_id"]


def read_concepts(export: Export) -> pa.Table | None:
    """The id, vocabulary and code of each concept of `VOCABULARY_IDS`; None without the table."""
    tables = export.open("concept", _CONCEPT_COLUMNS)
    if not tables:
        return None
    rows = pa.concat_tables(
        _rows_with(table, _CONCEPT_COLUMNS, ["vocabulary_id"], VOCABULARY_IDS) for table in tables
    ).combine_chunks()
    ids = parse_ids(rows["concept_id"], tables[0].where("concept_id"))
    place = pc.index_in(rows["vocabulary_id"], pa.array(list(VOCABULARY_IDS)))
    vocabulary = pa.array(VOCABULARY_IDS.values()).take(place)
    concepts = pa.table({"id": ids, "vocabulary": vocabulary, "code": rows["concept_code"]})
    return concepts.take(pc.index_in(ids.drop_null().unique(), ids))


def read_descendants(export: Export, concepts: Collection[int]) -> dict[int, set[int]] | None:
    """Each of these concepts that concept_ancestor holds, with itself and all below it.

    None without the table.
    """
    tables = export.open("concept_ancestor", _ANCESTOR_COLUMNS)
    if not tables:
        return None
    descendants: dict[int, set[int]] = defaultdict(set)
    listed = {str(concept): concept for concept in concepts}
    for table in tables if listed else ():
        rows = _rows_with(table, _ANCESTOR_COLUMNS, _ANCESTOR_COLUMNS, listed)
        pairs = (parse_ids(rows[name], table.where(name)).to_pylist() for name in _ANCESTOR_COLUMNS)
        for above, below in zip(*pairs, strict=True):
            for id in listed.keys() & {above, below}:
                descendants[listed[id]].add(listed[id])
            if above in listed and below and below.isdecimal():
                descendants[listed[above]].add(int(below))
    return dict(descendants)


def _rows_with(
    table: Stored, columns: list[str], keys: list[str], values: Collection[str]
) -> pa.Table:
    """As text, the rows in which one of the columns `keys` has one of these values."""
    table.require(columns)
    schema, wanted = pa.schema(dict.fromkeys(columns, pa.string())), pa.array(list(values))
    if isinstance(table, CatalogTable):
        return table.rows_with(columns, keys, values).cast(schema)

    def filtered(batches: Iterable[pa.RecordBatch]) -> pa.Table:
        kept = []
        for batch in batches:
            text = pa.record_batch([as_text(batch[n], table.where(n)) for n in columns], schema)
            tests = (pc.is_in(parse_ids(text[key], table.where(key)), wanted) for key in keys)
            kept.append(text.filter(reduce(pc.or_, tests)))
        return pa.Table.from_batches(kept, schema)

    # Athena, which publishes the vocabularies, quotes no cell, and its names hold stray quotes.
    # That is tried first, because two of them can pass for a quoted cell and swallow rows.
    if table.layout and table.layout.separator == "\t":
        with suppress(pa.ArrowInvalid, OSError):
            return filtered(_unquoted(table, table.layout, columns))
    return filtered(table.batches(columns))


def _unquoted(table: UserTable, layout: TextLayout, names: list[str]) -> Iterator[pa.RecordBatch]:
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
