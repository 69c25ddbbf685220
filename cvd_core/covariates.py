"""How a model turns cohort columns into numbers: categories, imputation and what is missing."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
from pydantic import BaseModel, ConfigDict

from cvd_core.inputs.delimited import header_key
from cvd_core.targets.target import FEWEST_PEOPLE, coarsened, people_in

Rows: TypeAlias = pd.DataFrame | pa.Table

SEXES = ("F", "M")
_PRESENT, _IMPUTED, _MISSING, _UNSEEN = range(4)


class Covariate(BaseModel):
    """One input other than the photograph, with what was learnt about it from the training rows."""

    model_config = ConfigDict(frozen=True)

    name: str
    categories: tuple[str, ...] = ()
    """Empty for a number. Each but the first has a 0/1 column."""
    fill: float | str | None = None
    """What stands in for a missing value, if the model imputes."""
    has_indicator: bool = False
    """Whether a last 0/1 column says that the value was imputed."""

    @property
    def width(self) -> int:
        return (len(self.categories) - 1 if self.categories else 1) + self.has_indicator


@dataclass(frozen=True)
class Encoded:
    """Rows as a head takes them."""

    matrix: np.ndarray
    """float32 [rows, columns], not yet standardised. A row that is not `complete` has a NaN."""
    columns: dict[str, slice]
    """Each covariate's columns of the matrix."""
    states: np.ndarray
    """[rows, covariates]: whether each value is present, imputed, missing or unseen."""

    @property
    def complete(self) -> np.ndarray:
        return self.states.max(axis=1, initial=_PRESENT) <= _IMPUTED

    @property
    def imputed(self) -> dict[str, np.ndarray]:
        """For each covariate, the complete rows in which it was filled."""
        filled = (self.states == _IMPUTED) & self.complete[:, None]
        return dict(zip(self.columns, filled.T, strict=True))

    def reasons(self) -> pa.Array:
        """Why each row cannot be scored; null where it can."""
        lacking = ~self.complete
        patterns, which = np.unique(self.states[lacking], axis=0, return_inverse=True)
        places = np.zeros(len(lacking), int)
        places[lacking] = which.ravel() + 1
        return pa.array([None, *map(self._reason, patterns)], pa.string()).take(places)

    def _reason(self, states: np.ndarray) -> str:
        names = np.array(list(self.columns))
        causes = {"missing": _MISSING, "a value not seen in training for": _UNSEEN}
        lists = {words: ", ".join(names[states == state]) for words, state in causes.items()}
        return "; ".join(f"{words} {listed}" for words, listed in lists.items() if listed)


def learn_covariate(name: str, training: pd.DataFrame, *, impute: bool) -> Covariate:
    """The encoding of a column. Text is a category, if enough people have it to be named."""
    values = training[name].dropna().infer_objects()
    categories: tuple[str, ...] = ()
    if values.dtype.kind in "biuf":
        numbers = values.to_numpy(float)[np.isfinite(values.to_numpy(float))]
        mean = coarsened(numbers.mean(), numbers.std())[0] if len(numbers) else 0.0
        fill: float | str = float(round(mean)) if np.isin(numbers, (0, 1)).all() else mean
    else:
        people = training["person_id"].groupby(values.astype(str)).nunique()
        common = tuple(people.index[people >= FEWEST_PEOPLE])
        categories = SEXES if name == "sex" else common
        fill = people.idxmax() if common else next(iter(categories), 0.0)
    lacking = people_in(training[training[name].isna()]) if impute else 0
    return Covariate(
        name=name,
        categories=categories,
        fill=fill if impute else None,
        has_indicator=lacking >= FEWEST_PEOPLE,
    )


def encode(covariates: Sequence[Covariate], rows: Rows) -> Encoded:
    ends = np.cumsum([0, *(covariate.width for covariate in covariates)]).tolist()
    columns = {c.name: slice(ends[n], ends[n + 1]) for n, c in enumerate(covariates)}
    matrix = np.empty((len(rows), ends[-1]), np.float32)
    states = np.empty((len(rows), len(covariates)), np.int8)
    for place, covariate in enumerate(covariates):
        matrix[:, columns[covariate.name]], states[:, place] = _encode(covariate, rows)
    matrix[(states > _IMPUTED).any(axis=1)] = np.nan
    return Encoded(matrix, columns, states)


def numbers_in(rows: Rows, name: str) -> np.ndarray:
    """A column as floats; NaN where it holds no finite number, or where there is no such column."""
    column = _column(rows, name)
    if column is None:
        return np.full(len(rows), np.nan)
    numbers = pd.to_numeric(column, errors="coerce").to_numpy(float, na_value=np.nan)
    return np.where(np.isfinite(numbers), numbers, np.nan)


def _encode(covariate: Covariate, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
    column = _column(rows, covariate.name)
    if column is None:
        # Imputing a whole column would hide that the table does not have it.
        return np.zeros((len(rows), covariate.width)), np.full(len(rows), _MISSING)
    is_empty = column.isna().to_numpy()
    if covariate.categories:
        codes = _category_codes(column, covariate.categories)
        is_known = codes >= 0
        if covariate.fill is not None:
            codes[is_empty] = covariate.categories.index(str(covariate.fill))
        values = codes[:, None] == np.arange(1, len(covariate.categories))
    else:
        numbers = numbers_in(rows, covariate.name)
        is_known = ~np.isnan(numbers)
        values = np.where(is_empty, float(covariate.fill or 0), numbers)[:, None]
    if_empty = _MISSING if covariate.fill is None else _IMPUTED
    states = np.where(is_known, _PRESENT, np.where(is_empty, if_empty, _UNSEEN))
    return (np.column_stack([values, is_empty]) if covariate.has_indicator else values), states


def _category_codes(column: pd.Series, categories: tuple[str, ...]) -> np.ndarray:
    """Each value's place among the categories, or -1. One cohort's text 2 is another's number."""
    codes, distinct = pd.factorize(column)
    names = [f"{value:.15g}" if isinstance(value, float) else str(value) for value in distinct]
    return np.append(pd.Index(categories).get_indexer(pd.Index(names, dtype=object)), -1)[codes]


def matching_column(name: str, columns: Sequence[str]) -> str | None:
    """The column of this name, in whatever letter case and spacing a table has it."""
    if name in columns:
        return name
    return next((column for column in columns if header_key(column) == header_key(name)), None)


def _column(rows: Rows, name: str) -> pd.Series | None:
    is_arrow = isinstance(rows, pa.Table)
    found = matching_column(name, rows.column_names if is_arrow else list(rows.columns))
    if found is None:
        return None
    return rows[found].to_pandas() if is_arrow else rows[found]
