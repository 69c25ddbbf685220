"""Scoring one table of photographs: encode, run the passes, and stream the rows into their file."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import pyarrow as pa

from cvd_core import progress
from cvd_core.covariates import matching_column
from cvd_core.layout import Layout
from cvd_core.outputs.feature_store import store_of
from cvd_core.outputs.scoring_facts import ScoringFacts
from cvd_core.settings.scoring import ScoringSettings
from cvd_ray import datasets
from cvd_ray.features.encoding import encode_photographs
from cvd_ray.features.store import Encoded
from cvd_ray.scoring import precision
from cvd_ray.scoring.models import Model
from cvd_ray.scoring.rows import Scorer, score_partition
from cvd_ray.scoring.tally import Tally

ALWAYS_READ = ("person_id", "image_id", "image_uri", "label")


def columns_matching(wanted: Iterable[str], offered: Sequence[str]) -> list[str]:
    """Return those of a table's columns that are wanted, in whatever letter case it has them."""
    found = {matching_column(name, offered) for name in wanted}
    return [name for name in offered if name in found]


@dataclass
class CohortScoring:
    rows: pa.Table
    models: list[Model]
    untrained: Sequence[Scorer]
    settings: ScoringSettings
    encoded: Encoded
    tally: Tally

    def scores(self) -> Iterator[pa.Table]:
        """Yield the rows of the scores table, a few thousand photographs at a time."""
        scorers: list[Scorer] = [*self.models, *self.untrained]
        read = {"person_id", "image_id"}.union(*(scorer.columns for scorer in scorers))
        inputs = self.rows.select(columns_matching(read, self.rows.column_names))
        scored = datasets.map_in_order(
            partial(score_partition, scorers=scorers, store=self.encoded.store),
            self.encoded.partitions(inputs),
            core_seconds=len(self.rows) * sum(model.core_seconds_a_row for model in self.models),
            workers=self.settings.workers,
        )
        with progress.task("Applying the models", len(self.rows) * len(scorers)) as work:
            for scores in scored:
                self.tally.add(scores)
                work.advance(len(scores))
                yield scores

    def facts(self) -> ScoringFacts:
        """Return what was done, once `scores` has run out."""
        return ScoringFacts(
            counts=self.tally.statuses,
            imputed={m.name: self.tally.imputed[m.name] for m in self.models if m.index.imputes},
            passes=self.settings.passes if any(m.index.head.dropout for m in self.models) else None,
            precision={m.name: m.encoder.precision for m in self.models if m.encoder},
            synthetic=any(model.index.synthetic for model in self.models),
        )


def prepare_scoring(
    rows: pa.Table,
    models: Sequence[Model],
    untrained: Sequence[Scorer],
    settings: ScoringSettings,
    layout: Layout,
    cohort: str,
) -> CohortScoring:
    """Return the scoring of these rows, with each precision settled and the features stored."""
    _warn_of_empty_inputs(models, rows)
    store = store_of(layout, cohort)
    settled = precision.settle(models, rows, store, layout.root, settings)
    encoded = Encoded.of(store, rows["image_id"], pa.nulls(len(rows), pa.string()), {})
    if encoders := [model.encoder for model in settled if model.encoder]:
        encoded = encode_photographs(rows, encoders, store, settings)
    names = [*(model.name for model in settled), *(scorer.name for scorer in untrained)]
    tally = Tally(names, next((model.name for model in settled if model.encoder), None))
    return CohortScoring(rows, settled, untrained, settings, encoded, tally)


def _warn_of_empty_inputs(models: Sequence[Model], rows: pa.Table) -> None:
    for model in models:
        found = {c: matching_column(c.name, rows.column_names) for c in model.index.covariates}
        empty = [c for c, name in found.items() if not name or rows[name].null_count == len(rows)]
        lacking = [c.name for c in empty if c.fill is None or not found[c]]
        if lacking:
            progress.say(f"{model.name} can score no row: none has {', '.join(lacking)}.")
        elif empty:
            names = ", ".join(covariate.name for covariate in empty)
            progress.say(f"{model.name} imputes {names} in every row: none has a value.")
