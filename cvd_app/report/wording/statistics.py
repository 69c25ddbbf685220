"""The analysis in words. A method is named exactly when an estimate that has a value used it."""

from collections.abc import Iterator

from cvd_app.report import names
from cvd_app.report.evidence import Evidence
from cvd_core.outputs.statistic_names import GAP_PER_SD, Estimator
from cvd_core.results import CROSS_VALIDATION, LANDMARK, SHARP

PREVALENT, AT_HORIZON = "Prevalent disease", "Risk at the horizon"
METHODS: dict[str, dict[Estimator, str]] = {
    PREVALENT: {
        "auroc_bootstrap": (
            "AUROC intervals are percentiles of {resamples:,} bootstrap samples of people (seed "
            "{seed})."
        ),
        "delong": "DeLong's method gave the AUROC's standard error{compared}.",
        "delong_unpaired": "Confident subsets were also compared as if they shared nobody.",
        "average_precision": "AUPRC is the average precision.",
        "wilson": "Proportions have Wilson's intervals.",
        "odds_ratio": (
            "Odds ratios compare deciles of the score, cut at exact quantiles with ties kept "
            "together."
        ),
        "logistic_regression": "A logistic regression gave the odds ratio per standard deviation.",
        "calibration": (
            "Calibration was measured by the intercept and slope on the log-odds, and the Brier "
            "score."
        ),
    },
    "Incident events": {
        "reverse_kaplan_meier": "Median follow-up is by reverse Kaplan-Meier.",
        "event_rate": "Event rates are per 1,000 person-years.",
        "harrell_c": "Harrell's C covers all follow-up, with infinitesimal-jackknife intervals.",
        "cox": "Hazard ratios are from Cox models, with Efron's method for ties{censoring}.",
        "kaplan_meier": "Event-free survival was estimated by the Kaplan-Meier method.",
        "logrank": "Risk groups were compared by the log-rank test.",
        "proportional_hazards": "Proportional hazards were checked by a score test against time.",
        "aalen_johansen": "Cumulative incidence is by the Aalen-Johansen estimator{competing}.",
    },
    AT_HORIZON: {
        "ipcw_auc": (
            "The time-dependent AUC at {horizon} is the cumulative/dynamic one, weighted by the "
            "inverse probability of censoring."
        ),
        "ipcw_calibration": (
            "Calibration at {horizon} was measured by observed/expected and, weighted for "
            "censoring, by the slope, the Brier score and the index of prediction accuracy."
        ),
        "net_benefit": "Net benefit was estimated at risk thresholds of {thresholds}.",
        "nri": (
            "The net reclassification improvement is between the categories that {thresholds} "
            "divide, with bootstrap intervals."
        ),
    },
    "Added value": {
        "added_c": (
            "It is the gain in Harrell's C when a score joins its baseline's in a Cox model, on "
            "the rows that both scored."
        ),
        "added_c_bootstrap": (
            "The gain was corrected for optimism, which the infinitesimal jackknife estimated, and "
            "its interval is the apparent gain's, widened on one side by that amount."
        ),
        "likelihood_ratio": "The added score was tested by the likelihood ratio.",
        "robust_wald": "Where people had several rows, the added score had a robust Wald test.",
    },
    "Agreement": {
        "prediction_error": (
            "A predicted number was judged by its mean absolute error, bias, R² and Bland-Altman "
            "limits of agreement."
        ),
        "intraclass_correlation": "The two eyes were compared by one-way intraclass correlation.",
    },
}
"""The words for each estimator, under the heading of its paragraph."""


def survival_bands(evidence: Evidence) -> str:
    """How they allow for several rows a person. Rounded counts do not tell whose rows they are."""
    if evidence.disclosure.exact:
        return "The bands of survival curves are clustered by person."
    return "The bands of survival curves are about as wide as if a person's rows were all alike."


def _units(evidence: Evidence) -> Iterator[str]:
    units = evidence.facts.units
    if any(each.unit == "person" for each in units.values()):
        yield (
            "Each person was analysed once, at their first eligible visit, with the scores of its "
            "photographs averaged."
        )
    if split_eyes := [cohort for cohort, each in units.items() if each.reason == "eyes_differ"]:
        yield (
            f"In {names.listed(split_eyes)} some people's eyes differ in their outcome, so there "
            "each photograph was a row."
        )
    if any(each.unit == "photograph" and each.reason != "eyes_differ" for each in units.values()):
        only = "" if evidence.is_clustered else ", and nobody had more than one"
        yield f"Every {'photograph' if evidence.study else 'row'} was analysed{only}."
    if evidence.is_clustered:
        yield "Intervals and tests were clustered by person."
        if "kaplan_meier" in evidence.computed.estimators:
            yield survival_bands(evidence)


def sample(evidence: Evidence) -> Iterator[str]:
    """Which rows were analysed."""
    facts, study, computed = evidence.facts, evidence.study, evidence.computed
    yield from _units(evidence)
    if any(each.balanced for each in facts.samples):
        yield "The controls of internal validation were undersampled to match its cases."
    own = [name for name, model in study.models.items() if not model.brought] if study else []
    if own and not any(
        facts.models[name].unchecked_overlap for name in own if name in facts.models
    ):
        yield "People whom a model trained here had learnt from were left out of its evaluation."
        # Only a model of photographs has the files read.
        if any(model.uses_photograph for model in facts.models.values()):
            yield "So was anyone with an exact copy of one of their photographs."
    for first, second in facts.shared_people:
        yield f"An identifier that {first} and {second} have in common was taken for one person."
    if study and CROSS_VALIDATION in computed.splits:
        folds = next(cohort.folds for cohort in study.cohorts.values() if cohort.folds)
        yield (
            f"In {folds}-fold cross-validation by person, each row of the development cohort was "
            "scored by a model trained without its fold, and the folds were pooled."
        )
        if any(model.refreshed for model in study.models.values()):
            yield "The folds date from the models' training, so people who came later are in none."
    if LANDMARK in computed.subsets:
        years = names.years(facts.landmark_years)
        yield f"A landmark analysis kept those still at risk after {years}."
    if SHARP in computed.subsets:
        yield "A sensitivity analysis left out the least sharp fifth of the photographs."


def methods(evidence: Evidence, heading: str) -> Iterator[str]:
    """The sentences of one of the paragraphs of `METHODS`."""
    facts, computed = evidence.facts, evidence.computed
    competes = any(evidence.disclosure.counts(each.competing) > 0 for each in facts.samples)
    is_paired = "auroc_difference" in computed.statistics
    details = {
        "resamples": facts.resamples,
        "seed": facts.seed,
        "horizon": evidence.horizon,
        "thresholds": names.listed(map(names.percent, facts.risk_thresholds)),
        "compared": " and the paired test of two AUROCs" * is_paired,
        "censoring": " and competing events censored" * competes,
        "competing": ", which allows for competing events" * competes,
    }
    for estimator, words in METHODS[heading].items():
        if estimator in computed.estimators:
            yield words.format(**details)


def conventions(evidence: Evidence) -> Iterator[str]:
    computed = evidence.computed
    if GAP_PER_SD in computed.terms:
        yield "A gap is prediction minus truth, less its linear trend on the truth."
    if computed.has_q_values:
        yield "Benjamini and Hochberg's q-values correct each P value over the outcomes."
    if computed.estimators:
        yield (
            "Intervals are 95% and P values two-sided. This report shows the main estimates, and "
            "the analysis's estimates.csv has them all."
        )
