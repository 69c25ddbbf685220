"""Absolute risk on three real cohorts against R, and on a published validation."""

import json

import numpy as np
import pandas as pd
import pytest

from spark_etl.analysis.statistics.added_value import AddedValue
from spark_etl.analysis.statistics.brier import brier_at_horizon, ipa_at_horizon
from spark_etl.analysis.statistics.horizon import Horizon
from spark_etl.analysis.statistics.net_benefit import net_benefit
from spark_etl.analysis.statistics.quantiles import DECILES, quantile_groups
from spark_etl.analysis.statistics.recalibration import cloglog
from spark_etl.analysis.statistics.reclassification import net_reclassification, risk_categories
from spark_etl.analysis.statistics.risk_calibration import (
    calibration_slope_at_horizon,
    observed_over_expected_at_horizon,
)
from spark_etl.analysis.statistics.survival import Timeline
from spark_etl.analysis.statistics.time_dependent_auc import time_dependent_auc

FITTED = ("calibration_slope_at_horizon", "harrell_c_added", "likelihood_ratio_added")


def of_one_model(risk, horizon, thresholds, person=None):
    found = {
        ("auc_at_horizon", ""): time_dependent_auc(risk, horizon).estimate(person),
        ("brier_at_horizon", ""): brier_at_horizon(risk, horizon, person),
        ("ipa_at_horizon", ""): ipa_at_horizon(risk, horizon),
        ("observed_over_expected_at_horizon", ""): observed_over_expected_at_horizon(
            risk, horizon, person
        ),
        ("calibration_slope_at_horizon", ""): calibration_slope_at_horizon(risk, horizon, person),
    }
    decile = quantile_groups(risk, DECILES)
    for each in np.unique(decile):
        found["observed_risk_at_horizon", str(each + 1)] = horizon.observed_risk(
            person, decile == each
        )
    for threshold in thresholds:
        found["net_benefit_at_horizon", str(threshold)] = net_benefit(risk, horizon, threshold)
    return found


def of_two_models(new, old, horizon, timeline, thresholds, person):
    added = AddedValue(cloglog(new), cloglog(old), timeline)
    categories = (risk_categories(risk, thresholds) for risk in (new, old))
    return net_reclassification(*categories, horizon, person, 0, 0)._asdict() | {
        "auc_at_horizon_difference": time_dependent_auc(new, horizon).minus(
            time_dependent_auc(old, horizon), person
        ),
        "harrell_c_added": added.harrell_c_added(person),
        "likelihood_ratio_added": added.likelihood_ratio(),
    }


@pytest.mark.parametrize("each_a_person", [False, True])
@pytest.mark.parametrize("case", ["nafld_cvd", "retinopathy_two_eyes", "mgus_ties_zero_cell"])
def test_every_estimate_equals_rs(reference_data, case, each_a_person):
    folder = reference_data / "stats" / case
    rows = pd.read_csv(folder / "risks.csv", float_precision="round_trip")
    expected = json.loads((folder / "horizon.json").read_text())
    time, outcome, thresholds = (
        rows.time_years.to_numpy(),
        rows.event.to_numpy(),
        expected["thresholds"],
    )
    # Clustering must change nothing where every row is a person of its own.
    person = 2 * np.arange(len(rows)) if each_a_person else None
    horizon = Horizon(time, outcome, expected["horizon"])
    risks = {name: rows[name].to_numpy() for name in ("risk_a", "risk_b")}
    found = {
        (name, *key): estimate
        for name, risk in risks.items()
        for key, estimate in of_one_model(risk, horizon, thresholds, person).items()
    }
    compared = of_two_models(
        *risks.values(), horizon, Timeline.of(time, outcome == 1), thresholds, person
    )
    found |= {("risk_a", name, "risk_b"): estimate for name, estimate in compared.items()}

    assert len(found) == len(expected["rows"])
    for row in expected["rows"]:
        estimate = found[row["model"], row["statistic"], row["term"]]
        for part in row.keys() - {"model", "statistic", "term"}:
            relative = 1e-8 if part == "estimate" and row["statistic"] not in FITTED else 1e-6
            absolute = 0 if part == "p_value" else 1e-12
            assert getattr(estimate, part) == pytest.approx(
                row[part], rel=relative, abs=absolute
            ), (row, part)


def test_the_printed_estimates_of_van_geloven_and_others(reference_data):
    rows = pd.read_csv(reference_data / "stats" / "published" / "risks.csv")
    horizon = Horizon(rows.time_years.to_numpy(), rows.event.to_numpy(), 5)
    found = of_one_model(rows.risk_a.to_numpy(), horizon, [0.2])

    def printed(name):
        estimate = found[name, ""]
        return [round(part, 2) for part in (estimate.estimate, estimate.ci_low, estimate.ci_high)]

    assert printed("observed_over_expected_at_horizon") == [0.81, 0.67, 0.97]
    assert printed("auc_at_horizon") == [0.71, 0.66, 0.77]
    assert printed("brier_at_horizon") == [0.09, 0.07, 0.10]
    assert round(found["ipa_at_horizon", ""].estimate, 2) == 0.06
    assert round(found["net_benefit_at_horizon", "0.2"].estimate, 3) == 0.014
