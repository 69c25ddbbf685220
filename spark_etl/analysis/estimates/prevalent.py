"""Estimates on the labelled rows: how well a score detects prevalent disease."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from cvd_core.outputs.statistic_names import NAIVE
from cvd_core.targets.prevalent import THRESHOLD
from spark_etl.analysis.estimates.adjustment import AGE_AND_SEX, Adjustment, per_sd_term
from spark_etl.analysis.estimates.builder import (
    Basis,
    Clusterable,
    ResultBuilder,
    RuledOutError,
    once,
)
from spark_etl.analysis.sample import Rows, Score
from spark_etl.analysis.statistics import discrimination, logistic
from spark_etl.analysis.statistics.bootstrap import bootstrap_auroc
from spark_etl.analysis.statistics.inference import (
    Estimate,
    UndefinedError,
    exponentiated,
    proportion,
)
from spark_etl.analysis.statistics.quantiles import DECILES, odds_ratio, quantile_groups

_REPLICATION = "replication of the paper: a risk equation predicts incident disease, not prevalent"
_ROC_POINTS = 301
_DECISION_THRESHOLDS = np.arange(1, 100) / 100


def labelled_basis(rows: Rows, *others: Score) -> Basis:
    equation = any(score.is_equation for score in (rows.model, *others))
    return Basis.of(rows, rows.case, _REPLICATION if equation else "")


def auroc(builder: ResultBuilder) -> None:
    _bootstrap(builder, "auroc", builder.labelled.person)


def auroc_naive(builder: ResultBuilder) -> None:
    """Apart from its twin, since the two are the costliest estimates."""
    if builder.sample.clustered:
        _bootstrap(builder, "auroc" + NAIVE, None)


def _bootstrap(builder: ResultBuilder, statistic: str, person: np.ndarray | None) -> None:
    rows, options = builder.labelled, builder.options
    detail = f"{options.resamples} resamples of {'rows' if person is None else 'people'}"
    builder.add(
        statistic,
        "",
        replace(labelled_basis(rows), detail=detail),
        lambda: bootstrap_auroc(rows.score, rows.case, person, options.resamples, options.seed),
        clustered=person is not None,
    )


def delong(builder: ResultBuilder) -> None:
    rows = builder.labelled
    placed = once(lambda: discrimination.placements(rows.score, rows.case))
    builder.add_twins("auroc_delong", "", labelled_basis(rows), lambda p: placed().auroc(p))


def curves(builder: ResultBuilder) -> None:
    rows = builder.labelled
    auprc = partial(discrimination.auprc, rows.score, rows.case)
    builder.add("auprc", "", labelled_basis(rows), auprc)
    with suppress(UndefinedError):
        curve = discrimination.roc_counts(rows.score, rows.case, _ROC_POINTS)
        for true, false in zip(*curve, strict=True):
            builder.record("roc", true_positives=int(true), false_positives=int(false))


def at_threshold(builder: ResultBuilder) -> None:
    rows = builder.labelled
    positive = rows.score >= THRESHOLD
    cell = 2 * positive + rows.case
    tn, fn, fp, tp = range(4)
    fewest = rows.fewest_people(cell)
    counts = zip(("tn", "fn", "fp", "tp"), np.bincount(cell, minlength=4).tolist(), strict=True)
    builder.record("confusion", **dict(counts), fewest_people=fewest)
    basis = Basis(rows, len(rows), int(rows.case.sum()), fewest)

    def share(among: np.ndarray, person: np.ndarray | None) -> Estimate:
        return proportion((positive == rows.case)[among], None if person is None else person[among])

    for statistic, cells in {
        "accuracy": (tp, fp, fn, tn),
        "sensitivity": (tp, fn),
        "specificity": (tn, fp),
        "ppv": (tp, fp),
        "npv": (tn, fn),
    }.items():
        builder.add_twins(statistic, "", basis, partial(share, np.isin(range(4), cells)[cell]))


def deciles(builder: ResultBuilder) -> None:
    rows = builder.labelled
    decile = quantile_groups(rows.score, DECILES)
    whole = labelled_basis(rows)

    def against_lowest(pair: Rows, exposed: np.ndarray, person: np.ndarray | None) -> Estimate:
        discrimination.require_both_classes(rows.case)
        return odds_ratio(pair.case, exposed, person)

    for number in range(len(DECILES) + 1):
        _record_decile(builder, rows.take(decile == number), number + 1)
        if number:
            in_pair = (decile == 0) | (decile == number)
            pair, exposed = rows.take(in_pair), decile[in_pair] == number
            fewest = pair.fewest_people(2 * exposed + pair.case)
            basis = replace(whole, rows=pair, fewest_people=fewest)
            ratio = partial(against_lowest, pair, exposed)
            builder.add_twins("decile_or", str(number + 1), basis, ratio)


def _record_decile(builder: ResultBuilder, rows: Rows, number: int) -> None:
    if not len(rows):
        return
    corrected = rows.model.corrected
    builder.record(
        "deciles",
        decile=number,
        cases=int(rows.case.sum()),
        controls=int((~rows.case).sum()),
        fewest_people=rows.fewest_people(rows.case),
        mean_score=float(rows.score.mean()),
        mean_corrected=None if corrected is None else float(corrected[rows.index].mean()),
    )


def _corrected(rows: Rows) -> np.ndarray:
    if rows.model.corrected is None:
        raise RuledOutError(rows.model.why_uncorrected)
    return rows.model.corrected[rows.index]


def calibration(builder: ResultBuilder) -> None:
    rows = builder.labelled
    _calibration(builder, rows, lambda: rows.score, "")
    # That there is no correction is said once, and not again for each subgroup.
    if rows.model.corrected is not None or builder.subset not in builder.sample.subgroup_codes:
        _calibration(builder, rows, partial(_corrected, rows), "_corrected")


def _calibration(
    builder: ResultBuilder, rows: Rows, probability: Callable[[], np.ndarray], suffix: str
) -> None:
    case, basis = rows.case, labelled_basis(rows)
    level = once(lambda: logistic.calibration_in_the_large(probability(), case))
    line = once(lambda: logistic.calibration_line(probability(), case))
    estimates: dict[str, Clusterable] = {
        "brier": lambda p: logistic.brier(probability(), case, p),
        "observed_over_expected": lambda p: logistic.observed_over_expected(probability(), case, p),
        "calibration_intercept": lambda p: level().coefficient(logistic.INTERCEPT, p),
        # A test of zero would be read as a test of calibration, for which the slope is 1.
        "calibration_slope": lambda p: replace(line().coefficient(logistic.SLOPE, p), p_value=None),
    }
    for statistic, compute in estimates.items():
        builder.add_twins(statistic + suffix, "", basis, compute)


def decision_curves(builder: ResultBuilder) -> None:
    """Net benefit (Vickers and Elkin, 2006) of acting on everyone at or above each threshold."""
    rows = builder.labelled
    with suppress(UndefinedError):
        discrimination.require_both_classes(rows.case)
        _decision_curve(builder, rows.score, rows.case, "score")
        _decision_curve(builder, _corrected(rows), rows.case, "corrected")


def _decision_curve(
    builder: ResultBuilder, probability: np.ndarray, case: np.ndarray, scale: str
) -> None:
    cases, controls = np.sort(probability[case]), np.sort(probability[~case])
    for threshold in _DECISION_THRESHOLDS.tolist():
        tp, fp = (len(each) - int(each.searchsorted(threshold)) for each in (cases, controls))
        builder.record(
            "decision",
            scale=scale,
            threshold=threshold,
            tp=tp,
            fp=fp,
            cases=len(cases),
            controls=len(controls),
            net_benefit=(tp - fp * threshold / (1 - threshold)) / len(case),
        )


def odds_ratios(builder: ResultBuilder) -> None:
    """One logistic regression on the score and the risk factors, with every term's odds ratio."""
    everyone = builder.labelled
    adjustment = Adjustment.of(everyone)
    if adjustment or not builder.score.inputs:
        adjustment = adjustment or Adjustment.none(everyone)
        _odds_ratios(builder, adjustment, list(adjustment.terms))


def gap_odds_ratio(builder: ResultBuilder) -> None:
    if adjustment := Adjustment.of(builder.labelled, AGE_AND_SEX):
        _odds_ratios(builder, adjustment, [])


def _odds_ratios(builder: ResultBuilder, adjustment: Adjustment, covariates: list[str]) -> None:
    rows, per_sd = adjustment.rows, per_sd_term(builder.score)
    fit = once(
        lambda: logistic.fit_logistic(
            rows.case, {per_sd: rows.per_sd(builder.sample.is_labelled)}, adjustment.terms
        )
    )
    basis = adjustment.describe(labelled_basis(rows), fit)

    def ratio(term: str, person: np.ndarray | None) -> Estimate:
        return exponentiated(fit().coefficient(term, person))

    builder.add_twins("logistic_or", per_sd, basis, partial(ratio, per_sd))
    for term in covariates:
        behind, values = basis, adjustment.terms[term]
        if np.isin(values, (0, 1)).all():
            behind = replace(basis, fewest_people=rows.fewest_people(2 * (values == 1) + rows.case))
        builder.add_twins("logistic_or", term, behind, partial(ratio, term))
