"""The published estimates of a table of scores: their rows, their names and their reasons."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from lifelines import CoxPHFitter, KaplanMeierFitter
from lifelines.utils import concordance_index
from scipy.special import expit
from sklearn import metrics

from cvd_core.results import KEY
from tests.analysis.samples import analyse, one, two_eyes


@pytest.fixture(scope="module")
def rows():
    rows = two_eyes(500).assign(
        a_confident=lambda rows: (rows["a"] - 0.5).abs() + rows["b"] / 5 > 0.25,
        a_sd=lambda rows: rows["b"] / 5,
        b_confident=lambda rows: (rows["b"] - 0.5).abs() > 0.2,
        camera=np.tile(["old", "old", "=new", "=new"], 250),
    )
    rows.loc[:49, "b"] = np.nan
    return rows


@pytest.fixture(scope="module")
def tables(rows, tmp_path_factory):
    folder = tmp_path_factory.mktemp("estimates")
    options = {"control_fraction": 0.25, "subgroups": ["camera"], "resamples": 1000}
    return vars(analyse(rows, folder, ["a", "b"], **options))


@pytest.fixture(scope="module")
def estimates(tables):
    return tables["estimates"]


def auroc(rows, model="a"):
    return metrics.roc_auc_score(rows["label"], rows[model])


def hazard_ratio(rows, term, *others):
    rows = rows.dropna(subset="time_years").assign(ended=lambda rows: rows["event"] == 1)
    cox = CoxPHFitter().fit(rows[["time_years", "ended", term, *others]], "time_years", "ended")
    return pytest.approx(cox.hazard_ratios_[term], rel=1e-3)


def test_each_estimate_appears_once_and_an_empty_one_has_a_reason(estimates):
    assert not estimates.duplicated([*KEY, "statistic", "term"]).any()
    assert (estimates.loc[estimates["estimate"].isna(), ["note", "reason"]] != "").all(axis=None)


def test_fixed_names_are_clustered_and_have_naive_twins(estimates):
    for statistic, term in (
        ("auroc", ""),
        ("auroc_delong", ""),
        ("hr", "high"),
        ("harrell_c", ""),
        ("survival", "high@2"),
    ):
        clustered, naive = (one(estimates, statistic + end, term) for end in ("", "_naive"))
        assert clustered["estimate"] == naive["estimate"]
        assert clustered["se"] > 1.2 * naive["se"]
        assert (clustered["clustered"], naive["clustered"]) == (1, 0)
    clustered, naive = (one(estimates, "logrank" + end, "risk_groups") for end in ("", "_naive"))
    assert clustered["estimate"] < 0.8 * naive["estimate"]


def test_there_are_no_naive_twins_when_nobody_has_two_rows(rows, tmp_path):
    estimates = analyse(rows[::2], tmp_path).estimates
    assert not estimates["statistic"].str.endswith("_naive").any()


def test_models_are_compared_on_the_rows_that_both_scored(rows, estimates):
    both = rows.dropna(subset="b")
    forth, back = (
        one(estimates, "auroc_difference", "b"),
        one(estimates, "auroc_difference", "a", "b"),
    )
    assert (forth["estimate"], forth["n"]) == pytest.approx((auroc(both) - auroc(both, "b"), 950))
    assert (back["estimate"], back["ci_low"]) == (-forth["estimate"], -forth["ci_high"])
    both = both.dropna(subset="time_years")
    c = [concordance_index(both["time_years"], -both[m], both["event"] == 1) for m in "ab"]
    assert one(estimates, "harrell_c_difference", "b")["estimate"] == pytest.approx(c[0] - c[1])


def test_subgroups(rows, estimates):
    for subset, members in {
        "sex=F": rows["sex"] == "F",
        "age=<50": rows["age"] < 50,
        "age=50-59": rows["age"].between(50, 59),
        "age=>=70": rows["age"] >= 70,
        "camera==new": rows["camera"] == "=new",
    }.items():
        ours = one(estimates, "auroc", subset=subset)
        assert (ours["estimate"], ours["n"]) == pytest.approx((auroc(rows[members]), members.sum()))


def test_the_confident_subset_stands_beside_its_coverage(rows, estimates):
    sure, other = rows[rows["a_confident"]], rows[rows["b_confident"]].dropna(subset="b")
    ours = estimates[estimates["subset"] == "confident"]
    assert one(ours, "auroc", subset="confident")["estimate"] == pytest.approx(auroc(sure))
    assert one(ours, "coverage", subset="confident")["estimate"] == len(sure) / len(rows)
    at_risk = rows.loc[rows["label"] == 0, "a_confident"].mean()
    assert one(ours, "coverage_at_risk", subset="confident")["estimate"] == at_risk
    extreme = rows.loc[(rows["a"] - 0.5).abs().nlargest(len(sure), keep="all").index]
    assert one(ours, "auroc_same_coverage", subset="confident")["estimate"] == pytest.approx(
        auroc(extreme)
    )
    unpaired = one(ours, "auroc_difference_unpaired", "b", subset="confident")
    errors = [one(ours, "auroc_delong", "", model, "confident")["se"] for model in "ab"]
    assert unpaired["estimate"] == pytest.approx(auroc(sure) - auroc(other, "b"))
    assert unpaired["se"] == pytest.approx(np.hypot(*errors))
    only_of_all = set(estimates.query("subset == 'all'")["statistic"]) - set(ours["statistic"])
    assert only_of_all == {"median_follow_up", "person_years", "event_rate"}


def test_what_the_score_adds_to_the_risk_factors(rows, estimates):
    per_sd = rows["a"] / rows.loc[rows["label"] == 0, "a"].std()
    rows = rows.assign(per_sd=per_sd, male=rows["sex"] == "M", positive=rows["a"] >= 0.5)
    adjusted = one(estimates, "hr_risk_factors", "score_per_sd")
    assert adjusted["estimate"] == hazard_ratio(rows, "per_sd", "age", "male", "diabetes")
    assert adjusted["covariates"] == "sex;age;diabetes"
    later = one(estimates, "hr", "positive", subset="landmark")
    assert later["estimate"] == hazard_ratio(rows[rows["time_years"] > 2], "positive")
    assert later["n"] == (rows["time_years"] > 2).sum()


def test_curves(rows, tables):
    roc, decision, coverage, deciles = (
        tables[name].query("model == 'a' and subset == 'all'")
        for name in ("roc", "decision", "coverage", "deciles")
    )
    true, false = roc["true_positives"], roc["false_positives"]
    assert metrics.auc(false / false.max(), true / true.max()) == pytest.approx(
        auroc(rows), abs=1e-3
    )
    treated = rows.loc[rows["a"] >= 0.2, "label"]
    benefit = decision.query("scale == 'score' and threshold == 0.2")["net_benefit"].item()
    assert benefit == pytest.approx((treated.sum() - (1 - treated).sum() / 4) / len(rows))
    half = rows.loc[((rows["a"] - 0.5).abs() / rows["a_sd"].fillna(np.inf)).nlargest(500).index]
    assert coverage.query("rule == 'uncertainty' and n == 500")["auroc"].item() == pytest.approx(
        auroc(half)
    )
    assert np.average(
        deciles["mean_score"], weights=deciles["cases"] + deciles["controls"]
    ) == pytest.approx(rows["a"].mean())


def test_average_precision_is_scikit_learns_with_ties_and_without(rows, estimates):
    for model in "ab":
        scored = rows.dropna(subset=model)
        expected = metrics.average_precision_score(scored["label"], scored[model])
        assert one(estimates, "auprc", model=model)["estimate"] == pytest.approx(expected)


@pytest.mark.parametrize("identical_eyes", [1, 2])
def test_survival_curves_and_their_intervals_are_those_of_lifelines(rows, tmp_path, identical_eyes):
    rows = rows.drop_duplicates("person_id")
    curves = analyse(pd.concat([rows] * identical_eyes).drop(columns="image_id"), tmp_path).survival
    ours = curves.query("model == 'a' and subset == 'all' and group == 'positive'")
    ours = ours[ours["survival"].between(0, 1, "neither")]
    followed = rows.query("label == 0 and a >= 0.5")
    theirs = KaplanMeierFitter().fit(followed["time_years"], followed["event"] == 1)
    expected = theirs.survival_function_.join(theirs.confidence_interval_).asof(ours["years"].array)
    assert ours[["survival", "ci_low", "ci_high"]].to_numpy() == pytest.approx(expected.to_numpy())


def test_one_very_long_follow_up_does_not_coarsen_the_curves(rows, tables, tmp_path):
    longer = rows.copy()
    longer.loc[rows["time_years"].idxmax(), "time_years"] = 60
    for curves in (tables["survival"], analyse(longer, tmp_path).survival):
        assert curves["years"][1] == 0.1


def test_prior_correction_calibrates_a_score_from_balanced_training(tmp_path):
    random = np.random.default_rng(0)
    log_odds = random.normal(-2.5, 1, 20_000)
    label = (random.random(20_000) < expit(log_odds)).astype(int)
    rows = pd.DataFrame(
        {"person_id": range(20_000), "label": label, "a": expit(log_odds - np.log(0.1))}
    )
    estimates = analyse(rows, tmp_path, control_fraction=0.1).estimates
    raw, corrected = (one(estimates, "calibration_intercept" + end) for end in ("", "_corrected"))
    assert corrected["ci_low"] < 0 < corrected["ci_high"]
    assert raw["estimate"] - corrected["estimate"] == pytest.approx(np.log(0.1))
    brier = metrics.brier_score_loss(label, expit(log_odds))
    assert one(estimates, "brier_corrected")["estimate"] == pytest.approx(brier)


def test_small_cells_are_counted_in_people_not_photographs(rows, tmp_path):
    three_cases = pd.concat([rows[rows["label"] == 1][:6], rows[rows["label"] == 0]])
    ours = one(analyse(three_cases, tmp_path).estimates, "auroc")
    assert (ours["events"], ours["fewest_people"]) == (6, 3)


def test_a_rare_value_names_no_subgroup_and_incomplete_rows_are_owned_up_to(rows, tmp_path):
    rare = rows.index < 8
    rows = rows.assign(
        ethnicity=np.where(rare, "rare", "common"), diabetes=rows["diabetes"].mask(rare)
    )
    estimates = analyse(rows, tmp_path).estimates
    assert {name for name in estimates["subset"] if "ethnicity" in name} == {"ethnicity=common"}
    assert "lack a covariate" in one(estimates, "hr_risk_factors", "score_per_sd")["note"]
    assert one(estimates, "hr_adjusted", "score_per_sd")["note"] == ""


def without_events_in(rows, members):
    return rows.assign(event=rows["event"].mask(members & (rows["event"] == 1), 0))


@pytest.mark.parametrize(
    ("change", "empty", "reason", "still_given"),
    [
        (lambda r: r[r["label"] == 0], ("auroc", ""), "no cases", ("hr", "high")),
        (lambda r: without_events_in(r, True), ("hr", "high"), "no events", ("auroc", "")),
        (lambda r: r.assign(a=r["a"] / 2), ("hr", "positive"), "group is empty", ("hr", "high")),
        (lambda r: r.assign(a=r["a"] / 2), ("ppv", ""), "denominator", ("npv", "")),
        (
            lambda r: without_events_in(r, r["a"] > 0.6),
            ("hr", "high"),
            "no events",
            ("hr", "intermediate"),
        ),
        (
            lambda r: without_events_in(r, r["a"] < 0.3),
            ("hr", "high"),
            "reference",
            ("logrank", "risk_groups"),
        ),
        (
            lambda r: r.assign(a=r["a"].round(1)),
            ("calibration_slope", ""),
            "exactly 0 or 1",
            ("brier", ""),
        ),
        (
            lambda r: r.assign(a=0.2 + 0.6 * r["label"]),
            ("calibration_slope", ""),
            "diverges",
            ("auroc", ""),
        ),
        (lambda r: r, ("brier_corrected", ""), "not known", ("brier", "")),
    ],
)
def test_an_estimate_that_cannot_be_computed_empties_no_other(
    tmp_path, change, empty, reason, still_given
):
    estimates = analyse(change(two_eyes(200).drop(columns=["age", "sex"])), tmp_path).estimates
    assert np.isnan(one(estimates, *empty)["estimate"])
    assert reason in one(estimates, *empty)["note"]
    assert np.isfinite(one(estimates, *still_given)["estimate"])


@pytest.mark.parametrize(
    ("change", "present", "absent"),
    [
        (lambda r: r.drop(columns=["time_years", "event"]), "ppv", {"harrell_c", "hr", "survival"}),
        (lambda r: r.drop(columns="label"), "hr", {"auroc", "auroc_delong", "brier"}),
        (lambda r: r.assign(a=r["a"] * 100), "decile_or", {"sensitivity", "brier"}),
        (lambda r: r.drop(columns=["age", "sex"]), "hr_risk_factors", {"hr_adjusted"}),
    ],
)
def test_what_cannot_apply_has_no_row(tmp_path, change, present, absent):
    statistics = set(analyse(change(two_eyes(100)), tmp_path).estimates["statistic"])
    assert present in statistics
    assert not absent & statistics


def test_a_score_is_not_adjusted_for_itself(tmp_path):
    estimates = analyse(two_eyes(100), tmp_path, ["age", "a"]).estimates
    assert set(estimates.loc[estimates["covariates"] != "", "model"]) == {"a"}


def test_follow_up_and_rates_by_hand(tmp_path):
    rows = pd.DataFrame({"time_years": [1, 2, 3, 4, 10], "event": [1, 0, 0, 0, 2], "a": 0.5})
    estimates = analyse(rows.assign(person_id=range(5)), tmp_path).estimates
    # The share not yet censored is 3/4 at 2 years, 1/2 at 3 and 1/4 at 4.
    found = [
        one(estimates, name)["estimate"]
        for name in ("median_follow_up", "person_years", "event_rate")
    ]
    assert found == [3.5, 20, 50]


def test_times_that_differ_by_rounding_tie_with_each_other_and_with_reported_ones(tmp_path):
    rows = two_eyes(200)[::2].round({"time_years": 0})
    entry = np.random.default_rng(0).uniform(40, 70, len(rows)).round(1)
    noisy = rows.assign(time_years=(entry + rows["time_years"]) - entry)
    assert noisy["time_years"].nunique() > 1.5 * rows["time_years"].nunique()
    exact, ours = (analyse(each, tmp_path, horizon=5) for each in (rows, noisy))
    for table in ("estimates", "survival", "calibration"):
        pd.testing.assert_frame_equal(getattr(ours, table), getattr(exact, table))


def test_the_least_sharp_fifth_is_left_out_and_the_eyes_are_compared(tmp_path):
    rows = two_eyes(100).assign(sharpness=np.arange(200.0)[::-1], eye=["L", "R"] * 100)
    estimates = analyse(rows, tmp_path).estimates
    sharp = one(estimates, "auroc", subset="sharp")
    assert (sharp["estimate"], sharp["n"]) == pytest.approx((auroc(rows[:160]), 160))
    eyes = rows["a"].to_numpy().reshape(-1, 2)
    between, within = 2 * eyes.mean(axis=1).var(ddof=1), eyes.var(axis=1, ddof=1).mean()
    agreement = one(estimates, "eye_agreement", outcome="")["estimate"]
    assert agreement == pytest.approx((between - within) / (between + within))


tiny_rows = st.fixed_dictionaries(
    {
        "person_id": st.integers(0, 6),
        "label": st.sampled_from([0, 0, 1, None]),
        "a": st.sampled_from([0.01, 0.2, 0.5, 0.7, 0.99]),
        "b": st.sampled_from([0, 0.3, 0.6, 1]),
        "a_confident": st.booleans(),
        "b_confident": st.booleans(),
        "time_years": st.integers(0, 4),
        "event": st.integers(0, 2),
        "age": st.sampled_from([40, 45, None]),
        "sex": st.sampled_from(["F", "M", None]),
    }
)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@settings(max_examples=20)
@given(st.lists(tiny_rows, min_size=1, max_size=14), st.sampled_from([None, 2]))
def test_degenerate_tables_give_numbers_or_reasons(tmp_path_factory, rows, horizon):
    assume(any(row["time_years"] for row in rows))
    options = {"horizon": horizon, "baseline": "b", "event_codes": [0, 1, 2]}
    estimates = analyse(pd.DataFrame(rows), tmp_path_factory.mktemp("tiny"), **options).estimates
    numbers = estimates[["estimate", "ci_low", "ci_high"]].astype(float)
    assert (np.isfinite(numbers["estimate"]) | (estimates["note"] != "")).all()
    assert not np.isinf(numbers["estimate"]).any()
    assert not (numbers["ci_low"] > numbers["ci_high"]).any()
