"""The independent pieces of an analysis, and how Spark shares them out."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import combinations

import numpy as np

from cvd_core import progress
from cvd_core.results import ALL, CONFIDENT, LANDMARK
from spark_etl.analysis.estimates import comparisons, coverage, future_disease, present_disease
from spark_etl.analysis.estimates.sheet import Records, Sheet
from spark_etl.analysis.sample import Options, Sample, count_people
from spark_etl.session import spark_session, was_submitted

Figures = Callable[[Sheet], None]
# The name of a smaller subgroup would publish what a few people wrote, or where they were seen.
_SMALLEST_SUBGROUP = 5
# About a second of work, against the fifth of a second that it takes to start a Python task.
_ROWS_A_TASK = 3_000_000
# What a piece costs however few its rows, and what starting Spark and its workers costs, in rows.
_ROWS_A_PIECE = 1_000
_ROWS_TO_START_SPARK = 4_000_000


@dataclass(frozen=True)
class Piece:
    sample: int
    model: str
    subset: str
    figures: Figures

    def compute(self, samples: Sequence[Sample], options: Options) -> Records:
        sheet = Sheet(samples[self.sample], self.model, self.subset, options)
        self.figures(sheet)
        return sheet.records


def _whole_subset(sample: Sample) -> list[Figures]:
    naive = [partial(present_disease.bootstrap, naive=True)] if sample.clustered else []
    return [
        present_disease.bootstrap,
        *naive,
        present_disease.in_full,
        future_disease.continuous,
        future_disease.grouped,
    ]


def _subsets(sample: Sample, model: str) -> dict[str, list[Figures]]:
    score = sample.scores[model]
    if np.isnan(score.values).all():
        return {} if sample.relabelled else {ALL: [present_disease.absent]}
    brief: list[Figures] = [present_disease.bootstrap, present_disease.in_brief]
    if sample.relabelled:
        return {sample.relabelled: brief}
    subsets = {ALL: _whole_subset(sample)}
    if not score.is_equation:
        subsets[ALL].append(coverage.coverage_curves)
    if score.confident is not None:
        subsets[CONFIDENT] = [coverage.confident_share, *_whole_subset(sample)]
    if not np.isnan(sample.time).all():
        subsets[LANDMARK] = [future_disease.continuous, future_disease.grouped]
        brief.append(future_disease.in_brief)
    return subsets | {
        name: brief
        for name, rows in sample.subgroups.items()
        if count_people(sample.person[rows]) >= _SMALLEST_SUBGROUP
    }


def plan(samples: Sequence[Sample]) -> Iterator[Piece]:
    for number, sample in enumerate(samples):
        subsets = {model: _subsets(sample, model) for model in sample.scores}
        for model, of_model in subsets.items():
            for subset, all_figures in of_model.items():
                yield from (Piece(number, model, subset, figures) for figures in all_figures)
        judged = [model for model in subsets if not np.isnan(sample.scores[model].values).all()]
        for subset in (ALL, CONFIDENT, LANDMARK):
            for model, other in combinations([m for m in judged if subset in subsets[m]], 2):
                yield Piece(number, model, subset, partial(comparisons.compare, other=other))


def merge(parts: Iterable[Records]) -> Records:
    merged: Records = defaultdict(list)
    for part in parts:
        for table, records in part.items():
            merged[table] += records
    return merged


def _work(samples: Sequence[Sample], options: Options) -> int:
    """In rows. Resampling is most of it."""
    rows = sum(_ROWS_A_PIECE + len(samples[piece.sample].person) for piece in plan(samples))
    return rows * max(options.resamples // 1000, 1)


def compute(samples: list[Sample], options: Options) -> Records:
    """On Spark, unless this process would finish before a Spark of its own had started."""
    if was_submitted() or _work(samples, options) > _ROWS_TO_START_SPARK:
        return compute_on_spark(samples, options)
    with progress.task("Computing the statistics"):
        return compute_here(samples, options)


def compute_here(samples: Sequence[Sample], options: Options) -> Records:
    return merge(piece.compute(samples, options) for piece in plan(samples))


def compute_on_spark(
    samples: list[Sample], options: Options, partitions: int | None = None
) -> Records:
    """One Spark job. A piece sees all of its rows, so no figure depends on the partitions."""
    context = spark_session().sparkContext
    pieces = list(enumerate(plan(samples)))
    # Neighbours cost about the same, so dealing them out at random evens the partitions' work.
    dealt = [pieces[i] for i in np.random.default_rng(0).permutation(len(pieces))]
    if partitions is None:
        tasks = _work(samples, options) // _ROWS_A_TASK
        partitions = max(2 * context.defaultParallelism, min(tasks, len(pieces)))
    shared = context.broadcast(samples)
    try:
        with progress.task("Computing the statistics"):
            spread = context.parallelize(dealt, partitions)
            computed = spread.mapValues(lambda p: p.compute(shared.value, options)).collectAsMap()
    finally:
        shared.destroy()
    return merge(computed[number] for number, _ in pieces)
