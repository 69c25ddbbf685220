"""The models without a folder: the ensemble, risk equations and ready-made risks."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cvd_core import risk_equations
from cvd_core.clinical.equations import EQUATIONS
from cvd_core.covariates import numbers_in
from cvd_ray.features.store import PARTITION_ROWS
from cvd_ray.networks.ensemble import ensemble_mean
from cvd_ray.scoring.rows import Partition, Scored, point_estimates


@dataclass(frozen=True)
class Ensemble:
    """The mean of a regression and a network, which are scored before it."""

    name: str
    regression: str
    network: str
    columns: tuple[str, ...] = ()

    def score(self, partition: Partition) -> Scored:
        first, second = partition.scored[self.regression], partition.scored[self.network]
        summary = ensemble_mean(first.summary, second.summary)
        grading = first.grading if second.grading is None else second.grading
        return Scored(summary, pc.coalesce(first.lacks, second.lacks), grading)


@dataclass(frozen=True)
class RiskEquation:
    name: str
    region: str | None

    @property
    def columns(self) -> tuple[str, ...]:
        return EQUATIONS[self.name].columns

    def score(self, partition: Partition) -> Scored:
        return self._score(partition.rows)

    def fits_any(self, rows: pa.Table) -> bool:
        pieces = (rows.slice(at, PARTITION_ROWS) for at in range(0, len(rows), PARTITION_ROWS))
        return any(self._score(piece).lacks.null_count for piece in pieces)

    def _score(self, rows: pa.Table) -> Scored:
        inputs = rows.select([name for name in rows.column_names if name in self.columns])
        predicted = risk_equations.predict(self.name, inputs.to_pandas(), self.region)
        lacks = pa.array(predicted["reason"], pa.string(), from_pandas=True)
        return Scored(point_estimates(predicted["risk"].to_numpy(float)), lacks)


@dataclass(frozen=True)
class ReadyMadeRisk:
    name: str
    column: str

    @property
    def columns(self) -> tuple[str, ...]:
        return (self.column,)

    def score(self, partition: Partition) -> Scored:
        risks = numbers_in(partition.rows, self.column)
        lacks = pc.if_else(np.isnan(risks), f"missing {self.column}", None)
        return Scored(point_estimates(risks), lacks)
