"""What a study and a table of scores are both turned into, before any statistic is computed."""

from dataclasses import dataclass, field
from typing import Any

from spark_etl.analysis.counts import Counts
from spark_etl.analysis.sample import Sample


@dataclass(frozen=True)
class Prepared:
    samples: list[Sample]
    counts: Counts
    facts: dict[str, Any]
    """The fields of `AnalysisFacts` that depend on where the samples came from."""
    baseline: list[dict[str, Any]] = field(default_factory=list)
