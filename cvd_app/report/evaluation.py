"""The results of one cohort, split and outcome, as they may be shown, arranged for looking up."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import pandas as pd

from cvd_app.report import cells, names
from cvd_app.report.cells import Cell
from cvd_app.report.disclosure.estimates import COLUMNS
from cvd_app.report.disclosure.tables import Disclosure, Tables
from cvd_core.results import ALL, CONFIDENT


@dataclass(frozen=True)
class Estimate:
    """False if it has no value. The fields are in the order of `disclosure.estimates.COLUMNS`."""

    value: float = math.nan
    low: float = math.nan
    high: float = math.nan
    p: float = math.nan
    q: float = math.nan
    n: float = math.nan
    events: float = math.nan
    note: str = ""
    reason: str = ""
    adjusted_for: str = ""
    digits: int = 2

    def __bool__(self) -> bool:
        return not math.isnan(self.value)

    @property
    def applies(self) -> bool:
        """Whether it has a value, or a reason for having none."""
        return bool(self) or bool(self.note)

    @property
    def covariates(self) -> list[str]:
        """The columns that the fit kept, as they read inside a sentence."""
        return [names.variable(name) for name in self.adjusted_for.split(";") if name]

    def side(self, null: float) -> int:
        """1 if the interval lies above `null`, -1 if below, and 0 if it does neither."""
        return int(self.low > null) - int(self.high < null)

    def cell(self) -> Cell:
        if not self:
            return self._empty()
        return replace(cells.interval(self.value, self.low, self.high, self.digits), note=self.note)

    def p_cell(self) -> Cell:
        return cells.p_value(self.p) if self else self._empty()

    def count_cell(self, of: str = "n") -> Cell:
        is_counted = self.applies and self.reason in ("", "sparse_data")
        return cells.count(getattr(self, of)) if is_counted else Cell("", {})

    def stated(self, unit: str = "") -> str:
        """As it reads inside a sentence."""
        value, bracket, limits = self.cell().text.partition(" (")
        return f"{value} {unit}".strip() + (f" (95% CI {limits}" if bracket else "")

    def _empty(self) -> Cell:
        return cells.absent(self.note) if self.note else Cell("", {})


REFERENCE = Estimate(1.0)


def ratio_cell(ratio: Estimate) -> Cell:
    return Cell("1 (reference)", {"": 1}) if ratio is REFERENCE else ratio.cell()


@dataclass(frozen=True, eq=False)
class Evaluation:
    cohort: str
    split: str
    outcome: str
    tables: Tables
    disclosure: Disclosure
    unit: str
    """What a row is, in the plural."""
    design_effect: float

    @property
    def title(self) -> str:
        return names.split_title(self.cohort, self.split)

    @property
    def group(self) -> str:
        """The heading of this evaluation's rows in a table. A table of scores needs none."""
        return self.title if self.split in names.SPLITS else ""

    def file_name(self, stem: str) -> str:
        return f"{stem}-{self.cohort}-{self.split}" if self.group else stem

    def captioned(self, title: str) -> str:
        return f"{title}: {self.group}" if self.group else title

    @cached_property
    def _estimates(self) -> dict[tuple[str, ...], Estimate]:
        table = self.tables["estimates"][["model", "subset", "statistic", "term", *COLUMNS]]
        return {row[:4]: Estimate(*row[4:]) for row in table.itertuples(index=False, name=None)}

    def estimate(self, model: str, statistic: str, term: str = "", subset: str = ALL) -> Estimate:
        return self._estimates.get((model, subset, statistic, term), Estimate())

    def terms(self, model: str, statistic: str) -> list[str]:
        return [key[3] for key in self._estimates if key[:3] == (model, ALL, statistic)]

    def having(self, statistic: str, models: Iterable[str], term: str = "") -> list[str]:
        """Those of `models` that have a value of this statistic."""
        return [model for model in models if self.estimate(model, statistic, term)]

    def listing(self, statistic: str, models: Iterable[str], term: str = "") -> list[str]:
        """Those to which it applies, for a table's rows; none if not one of them has a value."""
        rows = [model for model in models if self.estimate(model, statistic, term).applies]
        return rows if self.having(statistic, rows, term) else []

    @cached_property
    def _parts(self) -> dict[str, dict[tuple, pd.DataFrame]]:
        return {}

    def rows(self, table: str, model: str, subset: str = ALL, **equal: str) -> pd.DataFrame:
        if table not in self._parts:
            self._parts[table] = dict(iter(self.tables[table].groupby(["model", "subset"])))
        rows = self._parts[table].get((model, subset), self.tables[table].iloc[:0])
        for column, value in equal.items():
            rows = rows[rows[column] == value]
        return rows

    def survival(self, model: str, subset: str, grouping: str, group: str) -> pd.DataFrame:
        rows = self.rows("survival", model, subset, grouping=grouping, group=group)
        return self.disclosure.survival_curve(rows, self.design_effect)

    @cached_property
    def subsets(self) -> list[str]:
        return list(dict.fromkeys(key[1] for key in self._estimates))

    @cached_property
    def evaluated(self) -> set[str]:
        """The models that have a value of any estimate here."""
        return {key[0] for key, estimate in self._estimates.items() if estimate}

    def why_empty(self, model: str, statistics: Iterable[str]) -> str:
        """The reason that the first of these statistics to have one gives."""
        main = (self.estimate(model, name) for name in statistics)
        notes = (estimate.note for estimate in main if estimate.note and not estimate)
        return next(notes, "no row has both a score and what it predicts")

    def with_confident(self, models: list[str], statistic: str = "auroc") -> list[tuple[str, str]]:
        """Each model on all rows, then the confident subsets of those that have one."""
        confident = [m for m in models if self.estimate(m, statistic, subset=CONFIDENT).applies]
        return [(model, ALL) for model in models] + [(model, CONFIDENT) for model in confident]

    def coverage(self, model: str, statistic: str = "auroc") -> Cell:
        """The share of the rows behind a statistic that are confident."""
        kept, whole = (self.estimate(model, statistic, subset=s).n for s in (CONFIDENT, ALL))
        return cells.percentage(kept, whole)

    def label(self, model: str, subset: str = ALL, statistic: str = "auroc") -> str:
        """A model's name. That of a confident subset never comes without its coverage."""
        if subset != CONFIDENT:
            return model
        coverage = self.coverage(model, statistic)
        return f"{model}, confident {coverage.text if coverage.values else 'few'}"
