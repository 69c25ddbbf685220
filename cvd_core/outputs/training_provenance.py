"""Whom a model learnt from, told without naming anyone, and so where it may be evaluated."""

from collections.abc import Sequence
from typing import Protocol

import pandas as pd
from pydantic import BaseModel, ConfigDict

from cvd_core import tables
from cvd_core.provenance import fingerprint
from cvd_core.splits import EXTERNAL, INTERNAL, is_internal
from cvd_core.study import Study


class Record(BaseModel):
    model_config = ConfigDict(frozen=True)


class CohortSplit(Record):
    """How a cohort was divided, told without naming anyone."""

    cohort: str
    seed: int
    internal_fraction: float
    seeded: bool
    """False if a manifest brought its own split."""
    everyone: str
    """One digest of all the cohort's people together."""
    people: dict[str, str]
    """The same for each split."""


class TrainingProvenance(Record):
    """Splits of a cohort that a model was trained or pretrained on."""

    cohort: CohortSplit
    splits: tuple[str, ...]


class Trained(Protocol):
    @property
    def trained_on(self) -> Sequence[TrainingProvenance]: ...


def describe_split(name: str, rows: pd.DataFrame, seed: int, fraction: float) -> CohortSplit:
    """From the `person_id` and `split` columns of a cohort."""
    people = rows[["person_id", "split"]].dropna().drop_duplicates().sort_values("person_id")
    divided = people[people["split"] != EXTERNAL]
    by_seed = is_internal(divided["person_id"], seed, fraction)
    return CohortSplit(
        cohort=name,
        seed=seed,
        internal_fraction=fraction,
        seeded=bool((by_seed == (divided["split"] == INTERNAL)).all()),
        everyone=fingerprint(people["person_id"].tolist()),
        people={str(s): fingerprint(ids.tolist()) for s, ids in people.groupby("split").person_id},
    )


def describe_cohort(study: Study, name: str) -> CohortSplit:
    rows = tables.read_table(study.layout.cohort(name), ["person_id", "split"]).to_pandas()
    return describe_split(name, rows, study.seed, study.definitions.internal_fraction)


def learnt_from(
    model: Trained, cohort: CohortSplit, *, brought: bool = False
) -> list[TrainingProvenance]:
    """What the model has learnt from this cohort, which is known by its name or by its people.

    A development cohort may have been both renamed and refreshed. So unless the model was
    `brought` from another study, one that it does not know is taken to be one that it does.
    """
    known = [
        seen
        for seen in model.trained_on
        if seen.cohort.cohort == cohort.cohort or seen.cohort.everyone == cohort.everyone
    ]
    return known if known or brought or EXTERNAL in cohort.people else list(model.trained_on)


def may_evaluate(model: Trained, cohort: CohortSplit, split: str, *, brought: bool = False) -> bool:
    """Whether nobody in this split can have been used to train or pretrain the model."""
    return all(
        split not in seen.splits and split != EXTERNAL and _same_division(seen.cohort, cohort)
        for seen in learnt_from(model, cohort, brought=brought)
    )


def _same_division(then: CohortSplit, now: CohortSplit) -> bool:
    """Whether everyone who is held out now was held out then, or had not yet arrived.

    It is enough that one of the two splits still has exactly the same people.
    """
    if then.people.items() & now.people.items():
        return True
    same_hash = (then.seed, then.internal_fraction) == (now.seed, now.internal_fraction)
    return then.seeded and now.seeded and same_hash
