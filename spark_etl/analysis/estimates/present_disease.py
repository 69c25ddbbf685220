"""Figures on the labelled rows: how well a score tells who already has the disease."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from cvd_core.catalogue import THRESHOLD
from spark_etl.analysis.estimates.sheet import Basis, Sheet, once
from spark_etl.analysis.sample import MISSING, Rows, Score
from spark_etl.analysis.statistics import discrimination, logistic
from spark_etl.analysis.statistics.bootstrap import bootstrap_auroc
from spark_etl.analysis.statistics.inference import (
    Estimate,
    UndefinedError,
    exponentiated,
    proportion,
)
from spark_etl.analysis.statistics.quantiles import DECILES, odds_ratio, quantile_groups
from spark_etl.analysis.statistics.regression import Fit

PER_SD = "score_per_sd"
_REPLICATION = "replication of the paper: a risk equation predicts future disease, not present"
_ROC_POINTS = 301
_DECISION_THRESHOLDS = np.arange(1, 100) / 100


def labelled_basis(rows: Rows, *others: Score) -> Basis:
    equation = any(score.is_equation for score in (rows.model, *others))
    return Basis.of(rows, rows.case, _REPLICATION if equation else "")


def adjustment(fit: Callable[[], Fit], covariates: dict[str, np.ndarray]) -> str:
    names = list(covariates)
    with suppress(UndefinedError):
        names = [name for name in names if name in fit().terms.names]
    # Columns and not their categories, since a rare value may be one person's own.
    columns = dict.fromkeys(name.partition("=")[0] for name in names)
    return f"adjusted for {', '.join(columns)}" if columns else "no covariate to adjust for"


def absent(sheet: Sheet) -> None:
    """Say why a model has no figures at all."""
    rows = sheet.labelled()

    def refuse() -> Estimate:
        raise UndefinedError(rows.model.why_absent)

    sheet.add("auroc", "", Basis.of(rows, rows.case), "", refuse)


def bootstrap(sheet: Sheet, naive: bool = False) -> None:
    """The costliest figure, so it and its naive twin are tasks of their own."""
    rows, options = sheet.labelled(), sheet.options
    person = None if naive else rows.person
    sheet.add(
        "auroc_naive" if naive else "auroc",
        "",
        labelled_basis(rows),
        f"percentile bootstrap, {options.resamples} resamples of {'rows' if naive else 'people'}",
        lambda: bootstrap_auroc(rows.score, rows.case, person, options.resamples, options.seed),
    )


def in_brief(sheet: Sheet) -> None:
    """What is given for each subgroup."""
    rows = sheet.labelled()
    _delong(sheet, rows)
    if not rows.model.is_equation and not sheet.sample.relabelled:
        _at_threshold(sheet, rows)
        _calibration(sheet, rows, rows.probability, "")
        if rows.model.corrected is not None:
            _calibration(sheet, rows, rows.corrected, "_corrected")


def in_full(sheet: Sheet) -> None:
    rows = sheet.labelled()
    _delong(sheet, rows)
    _curves(sheet, rows)
    _deciles(sheet, rows)
    if not rows.model.is_equation:
        _at_threshold(sheet, rows)
        _calibration(sheet, rows, rows.probability, "")
        _calibration(sheet, rows, rows.corrected, "_corrected")
        _decision_curve(sheet, rows, rows.probability, "score")
        _decision_curve(sheet, rows, rows.corrected, "corrected")
        _with_risk_factors(sheet, rows)


def _delong(sheet: Sheet, rows: Rows) -> None:
    placed = once(lambda: discrimination.placements(rows.score, rows.case))
    sheet.add_twins("auroc_delong", "", labelled_basis(rows), "DeLong", lambda p: placed().auroc(p))


def _curves(sheet: Sheet, rows: Rows) -> None:
    auprc = partial(discrimination.auprc, rows.score, rows.case)
    sheet.add("auprc", "", labelled_basis(rows), "average precision", auprc)
    with suppress(UndefinedError):
        curve = discrimination.roc_counts(rows.score, rows.case, _ROC_POINTS)
        for true, false in zip(*curve, strict=True):
            sheet.record("roc", true_positives=int(true), false_positives=int(false))


def _at_threshold(sheet: Sheet, rows: Rows) -> None:
    cell = 2 * (rows.score >= THRESHOLD) + rows.case
    tn, fn, fp, tp = range(4)
    fewest = rows.fewest_people(cell)
    if rows.model.is_probability:
        counts = dict(
            zip(("tn", "fn", "fp", "tp"), np.bincount(cell, minlength=4).tolist(), strict=True)
        )
        sheet.record("confusion", **counts, fewest_people=fewest)

    def share(among: np.ndarray, person: np.ndarray | None) -> Estimate:
        correct = (rows.positive() == rows.case)[among]
        return proportion(correct, None if person is None else person[among])

    for statistic, cells in {
        "accuracy": (tp, fp, fn, tn),
        "sensitivity": (tp, fn),
        "specificity": (tn, fp),
        "ppv": (tp, fp),
        "npv": (tn, fn),
    }.items():
        among = np.isin(range(4), cells)[cell]
        basis = Basis(rows, len(rows), int(rows.case.sum()), fewest)
        method = f"positive at {THRESHOLD} or more, Wilson interval"
        sheet.add_twins(statistic, "", basis, method, partial(share, among))


def _deciles(sheet: Sheet, rows: Rows) -> None:
    decile = quantile_groups(rows.score, DECILES)
    whole = labelled_basis(rows)

    def against_lowest(pair: Rows, exposed: np.ndarray, person: np.ndarray | None) -> Estimate:
        discrimination.require_both_classes(rows.case)
        return odds_ratio(pair.case, exposed, person)

    for number in range(len(DECILES) + 1):
        _record_decile(sheet, rows.take(decile == number), number + 1)
        if number:
            in_pair = (decile == 0) | (decile == number)
            pair, exposed = rows.take(in_pair), decile[in_pair] == number
            basis = replace(
                whole, rows=pair, fewest_people=pair.fewest_people(2 * exposed + pair.case)
            )
            ratio = partial(against_lowest, pair, exposed)
            sheet.add_twins("decile_or", str(number + 1), basis, "against decile 1, Wald", ratio)


def _record_decile(sheet: Sheet, rows: Rows, number: int) -> None:
    if not len(rows):
        return
    corrected = rows.model.corrected
    sheet.record(
        "deciles",
        decile=number,
        cases=int(rows.case.sum()),
        controls=int((~rows.case).sum()),
        fewest_people=rows.fewest_people(rows.case),
        mean_score=float(rows.score.mean()),
        mean_corrected=None if corrected is None else float(corrected[rows.index].mean()),
    )


def _calibration(sheet: Sheet, rows: Rows, risk: Callable[[], np.ndarray], suffix: str) -> None:
    case, basis = rows.case, labelled_basis(rows)
    level = once(lambda: logistic.calibration_in_the_large(risk(), case))
    line = once(lambda: logistic.calibration_line(risk(), case))
    figures: dict[str, tuple[str, Callable[[np.ndarray | None], Estimate]]] = {
        "brier": ("mean squared error", lambda p: logistic.brier(risk(), case, p)),
        "observed_over_expected": (
            "cases over the sum of the probabilities",
            lambda p: logistic.observed_over_expected(risk(), case, p),
        ),
        "calibration_intercept": (
            "logistic regression with the log-odds as an offset",
            lambda p: level().coefficient(logistic.INTERCEPT, p),
        ),
        # A test of zero would be read as a test of calibration, for which the slope is 1.
        "calibration_slope": (
            "logistic regression on the log-odds",
            lambda p: replace(line().coefficient(logistic.SLOPE, p), p_value=None),
        ),
    }
    for statistic, (method, compute) in figures.items():
        sheet.add_twins(statistic + suffix, "", basis, method, compute)


def _decision_curve(sheet: Sheet, rows: Rows, risk: Callable[[], np.ndarray], scale: str) -> None:
    """Net benefit (Vickers and Elkin, 2006) of acting on everyone at or above each threshold."""
    with suppress(UndefinedError):
        discrimination.require_both_classes(rows.case)
        cases, controls = np.sort(risk()[rows.case]), np.sort(risk()[~rows.case])
        for threshold in _DECISION_THRESHOLDS.tolist():
            tp, fp = (len(each) - int(each.searchsorted(threshold)) for each in (cases, controls))
            sheet.record(
                "decision",
                scale=scale,
                threshold=threshold,
                tp=tp,
                fp=fp,
                cases=len(cases),
                controls=len(controls),
                net_benefit=(tp - fp * threshold / (1 - threshold)) / len(rows),
            )


def _with_risk_factors(sheet: Sheet, everyone: Rows) -> None:
    rows, covariates = everyone.with_covariates(tuple(sheet.sample.covariates))
    population = sheet.sample.label != MISSING
    fit = once(
        lambda: logistic.fit_logistic(rows.case, {PER_SD: rows.per_sd(population)}, covariates)
    )
    method = f"logistic regression, {adjustment(fit, covariates)}"
    basis = labelled_basis(rows).out_of(everyone)

    def ratio(term: str, person: np.ndarray | None) -> Estimate:
        return exponentiated(fit().coefficient(term, person))

    for term in (PER_SD, *covariates):
        behind = basis
        if term in covariates and np.isin(covariates[term], (0, 1)).all():
            cell = 2 * (covariates[term] == 1) + rows.case
            behind = replace(basis, fewest_people=rows.fewest_people(cell))
        sheet.add_twins("logistic_or", term, behind, method, partial(ratio, term))
