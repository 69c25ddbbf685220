"""Whether an identifier that two cohorts have in common means one person or two."""

from collections.abc import Collection, Mapping
from itertools import combinations

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from scipy.special import bdtrc

from cvd_core import progress
from cvd_core.errors import InputError
from cvd_core.study import Study
from spark_etl.analysis.assembly import numbers

# Ages may be given in whole years.
_SAME_BIRTH_YEARS = 1.1
_CLERICAL_ERRORS = 0.1
# How seldom two sources that both count from 1 may seem to hold the same people, or some of them.
_CHANCE_OF_SAME, _CHANCE_OF_PARTLY_SAME = 0.05, 0.001
_STRANGERS = 2000


def check_shared_ids(
    study: Study, people: Mapping[str, pa.Table], learnt_from: Collection[str] = ()
) -> list[tuple[str, str]]:
    """The pairs of cohorts in which one `person_id` means one person.

    Each table has `person_id` and, where known, `sex`, `age` and `photo_date`. Raises InputError
    if a development cohort, or one that a brought model `learnt_from`, has identifiers in common
    with another, and neither those columns nor `shared_ids` can tell.
    """
    traits = {name: _traits(rows) for name, rows in people.items()}
    pairs = []
    for first, second in combinations(people, 2):
        if traits[first].index.intersection(traits[second].index).empty:
            continue
        same = _same_people(traits[first], traits[second])
        if study.shared_ids is False and same:
            progress.say(
                f"shared_ids is false, but the common identifiers of {first} and {second} agree "
                "in sex and date of birth as one person's would. Check that setting."
            )
        same = same if study.shared_ids is None else study.shared_ids
        if same is None and {first, second} & {*study.development_cohorts, *learnt_from}:
            raise InputError(
                f"The cohorts '{first}' and '{second}' have values of person_id in common, and "
                "sex and date of birth (age with photo_date) do not show whether they are the "
                "same people. A model must not be evaluated on people whom it learnt from. At the "
                "top of the study file, set shared_ids = true if one person_id means one person "
                "in every cohort, or shared_ids = false if each cohort numbers its own."
            )
        if same:
            pairs.append((first, second))
    return pairs


def _traits(rows: pa.Table) -> pd.DataFrame:
    """Each person's sex and time of birth in years, NaN where unknown."""

    def column(name: str, kind: pa.DataType) -> pa.ChunkedArray | pa.Array:
        return (rows[name] if name in rows.column_names else pa.nulls(len(rows))).cast(kind)

    day = numbers(column("photo_date", pa.date32()).cast(pa.int32()))
    born = day / 365.25 - numbers(column("age", pa.float64()))
    traits = pd.DataFrame(
        {"male": numbers(pc.equal(column("sex", pa.string()), "M")), "born": born}
    )
    return traits.groupby(rows["person_id"].to_numpy(), sort=False).first()


def _agree(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    gap = np.abs(first - second)
    return ~((gap[..., 0] > 0) | (gap[..., 1] > _SAME_BIRTH_YEARS))


def _same_people(first: pd.DataFrame, second: pd.DataFrame) -> bool | None:
    """Whether common identifiers agree far more than strangers do; None if that cannot be told.

    Agreement shows nothing where strangers agree too, as they do in cohorts of men alone.
    """
    comparable = (first - second).dropna(how="all").index
    if comparable.empty:
        return None
    ours, theirs = first.loc[comparable].to_numpy(), second.loc[comparable].to_numpy()
    agreeing, common = int(_agree(ours, theirs).sum()), len(comparable)
    strangers = second.dropna(how="all").sort_index().to_numpy()
    chance = _agree(_some(ours)[:, None], _some(strangers)).mean()
    as_many_by_chance = bdtrc(agreeing - 1, common, chance)
    if agreeing >= (1 - _CLERICAL_ERRORS) * common:
        return True if as_many_by_chance < _CHANCE_OF_SAME else None
    is_beyond_chance = as_many_by_chance < _CHANCE_OF_PARTLY_SAME
    return None if is_beyond_chance and agreeing / common > chance + _CLERICAL_ERRORS / 2 else False


def _some(people: np.ndarray) -> np.ndarray:
    return people[np.random.default_rng(0).permutation(len(people))[:_STRANGERS]]
