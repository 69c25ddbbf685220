"""Three real cohorts, whose estimates were computed by R's survival, pROC and sandwich."""

import json
from functools import partial

import numpy as np
import pandas as pd
import pytest

from spark_etl.analysis.statistics.concordance import concordance
from spark_etl.analysis.statistics.survival import Timeline
from tests.analysis.samples import analyse, one

COHORTS = ("nafld_cvd", "retinopathy_two_eyes", "mgus_ties_zero_cell")
SCORES = ("score_a", "score_b")
CLOSED_FORM, FITTED = 1e-9, 1e-6


@pytest.fixture(scope="module", params=COHORTS)
def folder(request, reference_data):
    return reference_data / "stats" / request.param


@pytest.fixture(scope="module")
def results(folder, tmp_path_factory):
    return analyse(folder / "scores.csv", tmp_path_factory.mktemp("r"), SCORES, resamples=1000)


class Case:
    def __init__(self, folder, results, model):
        self.folder, self.model = folder, model
        self.results, self.everything = results, json.loads((folder / "expected.json").read_text())
        self.r = self.everything[model]
        counts = self.everything["counts"]
        self.clustered = counts["persons"] < counts["rows"]
        self.naive = "_naive" if self.clustered else ""
        self.one = partial(one, self.rows("estimates"), model=model)

    def rows(self, table):
        rows = getattr(self.results, table)
        return rows[(rows["model"] == self.model) & (rows["subset"] == "all")]

    def check(self, statistic, term="", *, within=CLOSED_FORM, **expected):
        ours = self.one(statistic, term)
        for column, value in expected.items():
            if value is None:
                assert pd.isna(ours[column]), (statistic, term, column)
                assert ours["note"]
            elif column == "p_value":
                assert ours[column] == pytest.approx(value, rel=FITTED, abs=0), (statistic, term)
            else:
                close = pytest.approx(value, rel=within, abs=1e-12)
                assert ours[column] == close, (statistic, term, column)

    def check_ratio(self, statistic, term, r, within):
        limits = {key: r[key] for key in ("estimate", "ci_low", "ci_high")}
        self.check(statistic, term, within=within, p_value=r["p"], se=r["se_log"], **limits)


@pytest.fixture(params=SCORES)
def case(request, folder, results):
    return Case(folder, results, request.param)


def interval(r):
    return {key: r[key] for key in ("ci_low", "ci_high")}


def test_auroc(case):
    r = case.r
    case.check("auroc_delong" + case.naive, estimate=r["auroc"]["value"], **interval(r["auroc"]))
    case.check("auroc_delong", **interval(r["auroc_clustered" if case.clustered else "auroc"]))
    case.check("auroc", estimate=r["auroc"]["value"], n=case.everything["counts"]["labelled_rows"])
    for limit, value in interval(r["auroc_bootstrap"]).items():
        close = pytest.approx(value, abs=r["auroc_bootstrap"]["tolerance"])
        assert case.one("auroc")[limit] == close


def test_paired_delong(case):
    paired = case.everything["paired"]
    other, sign = ("score_b", 1) if case.model == "score_a" else ("score_a", -1)
    for suffix, kind in ({"": "clustered"} | {case.naive: "delong"}).items():
        low, high = sorted(sign * limit for limit in interval(paired[kind]).values())
        expected = {"estimate": sign * paired["difference"], "p_value": paired[kind]["p"]}
        case.check("auroc_difference" + suffix, other, ci_low=low, ci_high=high, **expected)


def test_threshold(case):
    r = case.r["threshold"]
    for statistic in ("sensitivity", "specificity", "ppv", "npv", "accuracy"):
        case.check(statistic, estimate=r[statistic])
    cells = ["tp", "fp", "fn", "tn"]
    assert case.rows("confusion")[cells].to_numpy().tolist() == [[r[cell] for cell in cells]]


def test_deciles(case):
    bins = {each["decile"]: each for each in case.r["deciles"]["bins"]}
    counts = ["decile", "cases", "controls"]
    expected = [[each[column] for column in counts] for each in bins.values()]
    assert case.rows("deciles")[counts].to_numpy().tolist() == expected
    for decile in range(2, 11):
        r, term = bins.get(decile), str(decile)
        if r is None:
            case.check("decile_or", term, estimate=None)
            continue
        case.check_ratio(
            "decile_or" + case.naive, term, r["or_wald"] or r["or_haldane"], CLOSED_FORM
        )
        assert ("Haldane" in case.one("decile_or", term)["note"]) == (r["or_wald"] is None)
        if case.clustered:
            case.check_ratio("decile_or", term, r.get("or_wald_robust") or r["or_haldane"], FITTED)


def test_calibration(case):
    r = case.r["calibration"]
    for name in ("intercept", "slope"):
        statistic = f"calibration_{name}{case.naive}"
        case.check(statistic, within=FITTED, estimate=r[name], se=r[f"{name}_se"])
    for statistic in ("brier", "observed_over_expected"):
        case.check(statistic, estimate=r[statistic])


@pytest.mark.parametrize("grouping", ["risk_groups", "predicted_class"])
def test_survival_and_incidence(case, grouping):
    groups = case.rows("groups").set_index("group")
    for name, r in case.r["follow_up"][grouping]["groups"].items():
        for count in r.keys() - {"at"}:
            assert groups.loc[name, count] == pytest.approx(r[count], rel=CLOSED_FORM)
        curve = case.rows("survival").query("group == @name").set_index("years")
        for at in r.get("at", []):
            term = f"{name}@{at['time']}"
            case.check("survival" + case.naive, term, estimate=at["survival"], **interval(at))
            case.check("cumulative_incidence", term, estimate=at["cif_event"])
            if at["cif_event"]:
                case.check("cumulative_incidence" + case.naive, term, se=at["cif_event_se"])
            case.check("competing_incidence", term, estimate=at["cif_competing"])
            assert curve.loc[at["time"], "at_risk"] == at["n_risk"]


@pytest.mark.parametrize("grouping", ["risk_groups", "predicted_class"])
def test_logrank_and_cox(case, grouping):
    r = case.r["follow_up"][grouping]
    if r["logrank"] is None:
        case.check("logrank", grouping, estimate=None)
        case.check("hr", list(r["groups"])[-1], estimate=None)
        return
    case.check(
        "logrank" + case.naive, grouping, estimate=r["logrank"]["chisq"], p_value=r["logrank"]["p"]
    )
    for suffix, cox in (("", r["cox_crude"]), ("_adjusted", r["cox_adjusted"])):
        terms = cox["terms"].keys() & r["groups"].keys()
        for term in terms:
            case.check_ratio(f"hr{suffix}{case.naive}", term, cox["terms"][term]["hr"], FITTED)
            case.check(f"hr{suffix}", term, n=cox["n"], events=cox["events"])
            if case.clustered:
                case.check_ratio(f"hr{suffix}", term, cox["terms"][term]["hr_robust"], FITTED)
        for ours, theirs in ({term: term for term in terms} | {grouping: "GLOBAL"}).items():
            expected = {"estimate": cox["zph"][theirs]["chisq"], "p_value": cox["zph"][theirs]["p"]}
            case.check(f"proportional_hazards{suffix}{case.naive}", ours, within=FITTED, **expected)


def test_robust_errors_allow_for_ties_even_with_one_row_a_person(folder, tmp_path):
    # Two rows of one person who is not at risk make every estimate a clustered one.
    twice = pd.DataFrame({"person_id": "twice", "label": 1, "score_a": [0.5, 0.5]})
    rows = pd.concat([pd.read_csv(folder / "scores.csv"), twice]).drop(columns="image_id")
    ours = one(analyse(rows, tmp_path, "score_a").estimates, "hr_adjusted", "high", "score_a")
    r = json.loads((folder / "expected.json").read_text())["score_a"]["follow_up"]["risk_groups"]
    expected = r["cox_adjusted"]["terms"]["high"]["hr_robust"]["se_log"]
    assert ours["se"] == pytest.approx(expected, rel=FITTED)


def test_harrell_c(case):
    r = case.r["follow_up"]["harrell_c"]
    case.check("harrell_c" + case.naive, estimate=r["c"], se=r["se"])
    case.check("harrell_c", se=r["se_by_person" if case.clustered else "se"])
    rows = pd.read_csv(case.folder / "scores.csv").dropna(subset="time_years")
    timeline = Timeline.of(rows["time_years"].to_numpy(), np.asarray(rows["event"] == 1))
    pairs = concordance(rows[case.model].to_numpy(), timeline)
    for kind in ("concordant", "discordant", "tied_score"):
        assert getattr(pairs, kind) == r[kind]


def test_every_estimate_at_the_horizon(folder, tmp_path):
    r = json.loads((folder / "horizon.json").read_text())
    options = {"horizon": r["horizon"], "risk_thresholds": r["thresholds"], "baseline": "risk_b"}
    estimates = analyse(folder / "risks.csv", tmp_path, "risk_a", **options).estimates
    names = set(estimates["statistic"])
    for row in r["rows"]:
        # R took every row for independent.
        statistic = next(
            name for name in (row["statistic"] + "_naive", row["statistic"]) if name in names
        )
        ours = one(estimates, statistic, row["term"], row["model"])
        is_fitted = "slope" in statistic or "added" in statistic
        for column in row.keys() - {"model", "statistic", "term"}:
            within = 1e-8 if column == "estimate" and not is_fitted else 1e-6
            close = pytest.approx(row[column], rel=within, abs=0 if column == "p_value" else 1e-12)
            assert ours[column] == close, (row, column)


def test_a_published_validation_is_reproduced(reference_data, tmp_path):
    """Van Geloven et al., BMJ 2022;377:e069249, as its repository prints them."""
    risks = reference_data / "stats" / "published" / "risks.csv"
    estimates = analyse(risks, tmp_path, "risk_a", horizon=5).estimates
    for statistic, printed in {
        "observed_over_expected_at_horizon": [0.81, 0.67, 0.97],
        "auc_at_horizon": [0.71, 0.66, 0.77],
        "brier_at_horizon": [0.09, 0.07, 0.10],
        "ipa_at_horizon": [0.06],
    }.items():
        ours = one(estimates, statistic, model="risk_a")[["estimate", "ci_low", "ci_high"]]
        assert [round(value, 2) for value in ours.dropna()] == printed
    assert round(one(estimates, "net_benefit_at_horizon", "0.2", "risk_a")["estimate"], 3) == 0.014
