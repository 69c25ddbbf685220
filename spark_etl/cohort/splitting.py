"""Dividing a development cohort's people into those who train models and those who test them."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cvd_core import splits
from cvd_core.errors import InputError
from cvd_core.inputs.cells import first_row
from cvd_core.outputs.cohort_facts import Split
from cvd_core.study import Study


def split_people(study: Study, name: str, rows: pa.Table) -> tuple[pa.Array, Split]:
    """Each row's split, and how that was decided."""
    settings = study.cohorts[name]
    if settings.role == "external":
        return pa.repeat(splits.EXTERNAL, len(rows)), Split(method="external")
    people = rows["person_id"].combine_chunks().dictionary_encode()
    person = people.indices.to_numpy()
    fraction = study.definitions.internal_fraction
    held_out = splits.is_internal(people.dictionary.to_pylist(), study.seed, fraction)

    # A manifest may bring its own split, as long as it keeps each person on one side.
    names = pa.array([splits.DEVELOPMENT, splits.INTERNAL])
    where = f"{settings.path}, column 'split'"
    given = pc.index_in(pc.utf8_lower(rows["split"]), names)
    if first_row(pc.and_(given.is_null(), rows["split"].is_valid())):
        raise InputError(f"{where}: a cell is not development, internal or empty")
    stated = given.is_valid().to_numpy()
    sides = given.drop_null().to_numpy().astype(bool)
    held_out[person[stated]] = sides
    if (held_out[person[stated]] != sides).any():
        raise InputError(f"{where}: a person has photographs in both development and internal")

    by_hash = {"internal_fraction": fraction, "seed": study.seed}
    how = Split(method="manifest_and_hash" if stated.any() else "hash", **by_hash)
    if len(np.unique(person[stated])) == len(held_out):
        how = Split(method="manifest")
    return names.take(held_out[person].astype(np.int8)), how
