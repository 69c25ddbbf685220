"""People whose hazards are known, and independent estimates of how well a risk fits them."""

import numpy as np
from scipy.integrate import trapezoid

from tests.training.studies import people

HORIZON = 10
INPUTS = ["age", "sex", "sbp_mmhg", "diabetes", "centre"]
# The outcome's hazard rises with time and that of other deaths is constant.
SHAPE = 1.3


def followed(count, seed=0, extra=0.0):
    """About 40% are censored by the horizon. `extra` is added to the outcome's log hazard."""
    rows, random = people(count, seed, case_share=0), np.random.default_rng([seed, 1])
    rows["centre"] = random.choice(["north", "south", "west"], count)
    age, is_male = (rows["age"] - 52) / 7, rows["sex"] == "M"
    own = 0.6 * age + 0.4 * is_male + 0.02 * (rows["sbp_mmhg"] - 130) + 0.5 * rows["diabetes"]
    outcome = 0.007 * np.exp(own + 0.3 * (rows["centre"] == "west") + extra).to_numpy()
    death = 0.012 * np.exp(0.7 * age + 0.2 * is_male).to_numpy()
    draws = random.exponential(size=(3, count))
    censored = np.minimum(draws[0] / 0.064, 14)
    ends = np.stack([censored, (draws[1] / outcome) ** (1 / SHAPE), draws[2] / death])
    years = np.linspace(0, HORIZON, 101)[:, None]
    density = (
        SHAPE * outcome * years ** (SHAPE - 1) * np.exp(-outcome * years**SHAPE - death * years)
    )
    risk = trapezoid(density, years[:, 0], axis=0)
    return rows.assign(time_years=ends.min(axis=0), event=ends.argmin(axis=0), true_risk=risk)


def weighted_cases(rows):
    """Who had the event by the horizon, and weights that make up for censoring."""
    from lifelines import KaplanMeierFitter

    years, event = rows["time_years"].to_numpy(), rows["event"].to_numpy()
    uncensored = KaplanMeierFitter().fit(years, event == 0)
    chance = uncensored.survival_function_at_times(np.minimum(years, HORIZON)).to_numpy()
    is_known = (event > 0) | (years > HORIZON)
    return (event == 1) & (years <= HORIZON), is_known / chance


def performance(rows, risk):
    """Observed over expected, the calibration slope and the time-dependent AUC."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.metrics import roc_auc_score

    cases, weights = weighted_cases(rows)
    line = LogisticRegression(C=1e6).fit(np.log(risk / (1 - risk))[:, None], cases, weights)
    auc = roc_auc_score(cases, risk, sample_weight=weights)
    return np.average(cases, weights=weights) / risk.mean(), line.coef_[0, 0], auc
