"""Which covariates a regression on a score is adjusted for."""

from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from cvd_core.outputs.statistic_names import GAP_PER_SD, SCORE_PER_SD
from spark_etl.analysis.estimates.builder import Basis
from spark_etl.analysis.sample import Rows, Score, column_of
from spark_etl.analysis.statistics.inference import UndefinedError
from spark_etl.analysis.statistics.regression import Fit

AGE_AND_SEX = ("age", "male")


def per_sd_term(score: Score) -> str:
    return GAP_PER_SD if score.kind == "gap" else SCORE_PER_SD


@dataclass(frozen=True)
class Adjustment:
    """The rows that have every covariate, and those covariates by term."""

    rows: Rows
    terms: dict[str, np.ndarray]
    loses_rows: bool

    @classmethod
    def none(cls, rows: Rows) -> "Adjustment":
        return cls(rows, {}, False)

    @classmethod
    def of(cls, everyone: Rows, wanted: Collection[str] | None = None) -> "Adjustment | None":
        """The adjustment for the `wanted` terms, or for all; None if it would mean nothing.

        That is so if there is nothing to adjust for, and if the covariates include all of the
        score's inputs, since then the score's coefficient only measures what is not linear in it.
        """
        score, known = everyone.model, everyone.sample.covariates
        terms = {term: values for term, values in known.items() if not wanted or term in wanted}
        if score.inputs and {column_of(term) for term in terms}.issuperset(score.inputs):
            return None
        if score.truth is not None:
            terms = {score.target: score.truth} | {
                term: values for term, values in terms.items() if column_of(term) != score.target
            }
        rows, usable = everyone.with_covariates(terms)
        return cls(rows, usable, len(rows) < len(everyone)) if usable else None

    def describe(self, basis: Basis, fit: Callable[[], Fit]) -> Basis:
        """The basis with the columns that the fit kept, and a note if it has lost rows."""
        kept = list(self.terms)
        with suppress(UndefinedError):
            kept = [term for term in kept if term in fit().terms.names]
        note = "rows that lack a covariate are left out" if self.loses_rows else basis.note
        return replace(basis, covariates=tuple(dict.fromkeys(map(column_of, kept))), note=note)
