"""A study's own questions: incident risk and its baseline, a numeric target, several outcomes."""

import numpy as np
import pandas as pd
import pytest
from lifelines import CoxPHFitter
from sklearn import metrics

from cvd_core.models import ModelSpec
from spark_etl.analysis.stage import analyze_study
from tests.analysis.samples import one, simulate
from tests.analysis.studies import (
    by_person,
    index_of,
    people,
    publish_model,
    scored,
    write_study,
)

TOP = 'outcomes = ["cvd", "stroke"]\nhorizon_years = 10'
MODELS = """
[models.pce]
[models.retina]
inputs = ["photograph", "age", "sex"]
target = "incident"
[models.regression]
inputs = ["sex", "age"]
target = "incident"
method = "cox"
[models.retinal_stroke]
inputs = ["photograph"]
outcome = "stroke"
[models.retinal_age]
inputs = ["photograph"]
target = "age"
[models.qrisk3]
column = "b"
"""


def cohort(name, count, seed, role="external"):
    rows = people(name, count, seed, role)
    stroke = simulate(count, seed + 10)[["label", "time_years", "event"]].add_prefix("stroke_")
    noise = np.random.default_rng(seed).normal(size=len(rows))
    rows = rows.join(stroke).assign(years=rows["age"] + 10 * rows["a"] + noise, less=rows["b"] / 2)
    columns = {"retina": "a", "retina_twin": "b", "regression": "less", "qrisk3": "b"}
    return scored(rows, **columns, retinal_stroke="a", retinal_age="years", pce=None)


CLINIC, BIOBANK = cohort("clinic", 1500, 1, "development"), cohort("biobank", 1500, 2)
PEOPLE = by_person(BIOBANK)


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("questions")
    return analyze_study(write_study(folder, {"clinic": CLINIC, "biobank": BIOBANK}, TOP, MODELS))


@pytest.fixture(scope="module")
def estimates(results):
    return results.estimates.query("split == 'external'")


def statistics(estimates, model, outcome="cvd"):
    return set(estimates.query("model == @model and outcome == @outcome")["statistic"])


def test_added_value_is_over_the_twin_the_regression_and_the_established_scores(results, estimates):
    facts = results.facts.models["retina"]
    assert (facts.baseline, facts.baseline_is_twin) == ("retina_twin", True)
    assert facts.comparators == ("retina_twin", "regression", "pce", "qrisk3", "pce_recalibrated")
    for statistic in ("harrell_c_added_corrected", "auc_at_horizon_difference", "nri"):
        found = estimates.query("model == 'retina' and outcome == 'cvd' and subset == 'all'")
        assert set(facts.comparators) <= set(
            found[found["statistic"] == statistic].dropna(subset="estimate")["term"]
        )
    assert one(estimates, "harrell_c_added", "retina_twin", "retina", outcome="cvd")["ci_low"] > 0
    assert not {"nri", "harrell_c_added"} & statistics(estimates, "retina_twin")


def test_no_estimate_is_adjusted_for_all_of_a_scores_inputs(estimates):
    adjusted = set(estimates.loc[estimates["covariates"] != "", "model"])
    assert adjusted == {"retina", "retinal_stroke", "retinal_age", "qrisk3", "pce"}


def test_a_score_is_calibrated_only_against_its_own_outcome(estimates):
    for model in ("retina", "qrisk3"):
        assert "brier_at_horizon" in statistics(estimates, model) - statistics(
            estimates, model, "stroke"
        )
        assert not {"sensitivity", "brier"} & statistics(estimates, model)
    own, other = (statistics(estimates, "retinal_stroke", each) for each in ("stroke", "cvd"))
    assert {"sensitivity", "brier"} <= own - other
    assert {"auroc", "hr_adjusted", "auc_at_horizon"} <= own & other
    ours = one(estimates, "auroc", model="retina", outcome="stroke")["estimate"]
    assert ours == pytest.approx(metrics.roc_auc_score(PEOPLE["stroke_label"], PEOPLE["retina"]))


def test_an_equation_is_recalibrated_on_the_development_people(results, estimates):
    published, recalibrated = (
        one(estimates, "observed_over_expected_at_horizon", model=model, outcome="cvd")
        for model in ("pce", "pce_recalibrated")
    )
    assert published["ci_low"] > 2
    assert recalibrated["estimate"] == pytest.approx(1, abs=0.15)
    internal, external = results.facts.recalibrations
    assert (external.fitted_on, external.slope) == ("development", internal.slope)
    at_risk = PEOPLE.dropna(subset="time_years")["pce"]
    risks = 1 - np.exp(-np.exp(external.intercept) * (-np.log(1 - at_risk)) ** external.slope)
    expected = published["estimate"] * at_risk.mean() / risks.mean()
    assert recalibrated["estimate"] == pytest.approx(expected)


def test_a_numeric_target_is_compared_with_the_truth(results, estimates):
    true, predicted = PEOPLE["age"], PEOPLE["retinal_age"]
    for statistic, expected in {
        "mae": metrics.mean_absolute_error(true, predicted),
        "bias": (predicted - true).mean(),
        "r_squared": metrics.r2_score(true, predicted),
    }.items():
        ours = one(estimates, statistic, model="retinal_age", outcome="")
        assert ours["estimate"] == pytest.approx(expected)
    for table, column, values in (
        (results.predicted, "mean_predicted", predicted),
        (results.bland_altman, "mean_difference", predicted - true),
    ):
        bins = table.query("split == 'external'")
        assert np.average(bins[column], weights=bins["n"]) == pytest.approx(values.mean())


def test_the_gap_is_adjusted_for_the_true_value_and_related_to_each_outcome(estimates):
    for outcome, prefix in (("cvd", ""), ("stroke", "stroke_")):
        rows = PEOPLE.dropna(subset=prefix + "time_years")
        gap = rows["retinal_age"] - rows["age"]
        male = BIOBANK.groupby("person_id")["sex"].first() == "M"
        data = {"gap": gap / gap.std(), "age": rows["age"], "male": male[rows.index]}
        data |= {"time": rows[prefix + "time_years"], "event": rows[prefix + "event"] == 1}
        expected = CoxPHFitter().fit(pd.DataFrame(data), "time", "event").hazard_ratios_["gap"]
        ours = one(estimates, "hr_adjusted", "gap_per_sd", "retinal_age", outcome=outcome)
        assert (ours["estimate"], ours["covariates"]) == (
            pytest.approx(expected, rel=1e-3),
            "age;sex",
        )
    assert not {"hr", "auroc", "harrell_c"} & statistics(estimates, "retinal_age")


def test_the_sharpest_photographs_are_averaged_anew(estimates):
    sharp = by_person(BIOBANK[BIOBANK["sharpness"] >= BIOBANK["sharpness"].quantile(0.2)])
    ours = one(estimates, "auroc", "", "retina", "sharp")
    expected = metrics.roc_auc_score(sharp["label"], sharp["retina"])
    assert (ours["estimate"], ours["n"]) == pytest.approx((expected, len(sharp)))
    assert one(estimates, "harrell_c_added", "retina_twin", "retina", "sharp")["estimate"] > 0
    of_photographs = {"retina", "retinal_stroke", "retinal_age"}
    assert set(estimates.query("statistic == 'eye_agreement'")["model"]) == of_photographs


def test_a_risk_by_another_horizon_only_ranks_whatever_the_settings_now_say(tmp_path):
    top = 'horizon_years = 5\nmodels = ["pce"]\ntrained_models = ["theirs"]'
    study = write_study(
        tmp_path, {"biobank": scored(people("b", 400, 2), pce=None, theirs="a")}, top
    )

    like = ModelSpec("theirs", inputs=("photograph",), target="incident")
    publish_model(tmp_path / "theirs", index_of(study, like))
    results = analyze_study(study)
    assert results.facts.models["theirs"].horizon_years == 10
    for model in ("pce", "theirs"):
        assert one(results.estimates, "brier_at_horizon", model=model)["reason"] == "other_horizon"
        assert one(results.estimates, "auc_at_horizon", model=model)["estimate"] > 0.5
    ours = one(results.estimates, "observed_over_expected_at_horizon", model="pce_recalibrated")
    assert ours["estimate"] == pytest.approx(1, abs=0.03)
    assert [each.fitted_on for each in results.facts.recalibrations] == ["cross_fitted"]


def test_a_numeric_target_needs_no_outcome_but_heeds_exclusions(tmp_path):
    rows = CLINIC[:400].drop(columns=["label", "time_years", "event"])
    rows = rows.drop(columns=[c for c in rows if c.startswith("score:") and "age" not in c])
    rows["exclusion"] = np.where(rows.index < 100, "poor", None)
    model = '[models.retinal_age]\ninputs = ["photograph"]\ntarget = "age"'
    results = analyze_study(write_study(tmp_path, {"clinic": rows}, sections=model))
    assert set(results.estimates["outcome"]) == {""}
    held_out = results.baseline.query("split == 'internal' and variable == 'people'")[
        "count"
    ].item()
    assert one(results.estimates, "mae", model="retinal_age")["n"] == held_out
    assert held_out == rows[100:].query("split == 'internal'")["person_id"].nunique()


def test_an_equation_is_calibrated_against_the_outcome_that_it_is_given(tmp_path):
    rows = BIOBANK[:800].drop(
        columns=[c for c in BIOBANK if c.startswith("score:") and "pce" not in c]
    )
    study = write_study(tmp_path, {"biobank": rows}, TOP, '[models.pce]\noutcome = "stroke"')
    estimates = analyze_study(study).estimates
    calibrated = estimates[estimates["statistic"] == "observed_over_expected_at_horizon"]
    assert set(calibrated["model"]) == {"pce", "pce_recalibrated"}
    assert set(calibrated["outcome"]) == {"stroke"}
