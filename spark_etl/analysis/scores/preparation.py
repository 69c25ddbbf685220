"""The samples of a table of scores: every row counts, clustered by person."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cvd_core.outputs.analysis_facts import ModelFacts, UnitFacts
from cvd_core.prior_correction import prior_corrected
from cvd_core.progress import say
from cvd_core.results import ALL
from spark_etl.analysis import assembly
from spark_etl.analysis.counts import Counts
from spark_etl.analysis.prepared import Prepared
from spark_etl.analysis.sample import Options, Sample, Score, replacing
from spark_etl.analysis.scores.reading import ScoresTable
from spark_etl.analysis.scores.request import Request

COHORT = "scores"


def prepare_scores(given: ScoresTable, request: Request, options: Options) -> Prepared:
    table = _in_canonical_order(given)
    models = {model: _facts(model, table, request) for model in request.models}
    scores = {model: _score(model, table, models[model], request) for model in models}
    photographs = assembly.photograph_sample(
        COHORT, ALL, pa.table(table.people), scores, request.analysis
    )
    samples, counts = [], Counts()
    for outcome, columns in table.outcomes.items():
        everyone = assembly.with_outcome(photographs, outcome, columns, options)
        is_primary = outcome == request.outcomes[0]
        everyone = everyone if is_primary else _as_rankings(everyone)
        sample = everyone.take(everyone.is_eligible)
        _count(everyone, sample, counts)
        samples.append(sample)
        if is_primary:
            samples += _sensitivity_analyses(photographs, everyone, table)
    facts = {
        "source": "scores",
        "outcomes": request.outcomes,
        "units": {COHORT: UnitFacts(unit="photograph", reason="table_of_scores")},
        "models": models,
        "control_fraction": request.control_fraction,
    }
    return Prepared(samples, counts, facts)


def _in_canonical_order(table: ScoresTable) -> ScoresTable:
    """By person and then by content: rows that still tie are interchangeable."""
    groups = [table.people, *table.outcomes.values(), *table.scores.values(), table.photographs]
    columns = [column for group in groups for column in group.values()]
    keys = pa.table(columns, names=[str(position) for position in range(len(columns))])
    order = pc.sort_indices(keys, [(name, "ascending") for name in keys.column_names])
    return replacing(table, pa.Array, lambda column: column.take(order))


def _facts(model: str, table: ScoresTable, request: Request) -> ModelFacts:
    return ModelFacts(
        method="given",
        score_kind=table.kinds[model],
        outcome=request.outcomes[0],
        horizon_years=request.horizon if table.kinds[model] == "risk" else None,
        baseline=None if model == request.baseline else request.baseline,
    )


def _score(model: str, table: ScoresTable, facts: ModelFacts, request: Request) -> Score:
    parts = {name: assembly.numbers(column) for name, column in table.scores[model].items()}
    # A score may itself be one of the covariates, as age may.
    inputs = (model,) if model in table.people else ()
    score = Score(parts["values"], facts.score_kind, inputs=inputs, comparators=facts.comparators)
    if "confident" in parts:
        score.confident = parts["confident"] == 1
    if "sd" in parts:
        score.sd = np.nan_to_num(parts["sd"], nan=np.inf)
    if request.control_fraction is not None and score.kind == "probability":
        score.corrected = prior_corrected(score.values, request.control_fraction)
    return score


def _as_rankings(sample: Sample) -> Sample:
    """The sample of a further outcome, which the scores do not claim to predict."""
    scores = {
        model: Score(
            score.values, inputs=score.inputs, comparators=score.comparators, in_full=False
        )
        for model, score in sample.scores.items()
    }
    return replace(sample, scores=scores, subgroups={})


def _count(everyone: Sample, sample: Sample, counts: Counts) -> None:
    rows, unknown = len(everyone.person), len(everyone.person) - len(sample.person)
    if unknown and all(score.in_full for score in sample.scores.values()):
        say(f"{unknown:,} of {rows:,} rows have neither a label nor follow-up: left out.")
    counts.add_sample(sample)
    for model, score in sample.scores.items():
        unscored = int((~score.scored).sum())
        counts.add_model(sample, model, photographs=rows, no_outcome=unknown, unscored=unscored)


def _sensitivity_analyses(
    photographs: Sample, everyone: Sample, table: ScoresTable
) -> Iterator[Sample]:
    if "sharpness" in table.photographs:
        sharpness = assembly.numbers(table.photographs["sharpness"])[everyone.is_eligible]
        if sharp := assembly.without_least_sharp(everyone.take(everyone.is_eligible), sharpness):
            yield sharp
    if "eye" in table.photographs:
        # With more rows than two, nothing tells which are of one visit.
        one_visit = np.bincount(photographs.person)[photographs.person] == 2
        eye = table.photographs["eye"].filter(one_visit)
        if eyes := assembly.eye_against_eye(photographs.take(one_visit), eye):
            yield eyes
