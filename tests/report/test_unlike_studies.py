"""What must hold of the report of any study."""

import re
from typing import get_args

import pandas as pd
import pytest

from cvd_app.report.wording import cohorts, statistics
from cvd_core.outputs.cohort_facts import NoFollowUp, SourceName
from cvd_core.outputs.statistic_names import Estimator
from tests.report.conftest import UNLIKE
from tests.report.people import RARE
from tests.report.studies import DESIGNS

# The words by which a reader knows a method, and the statistics that cannot be had without it.
METHODS = {
    "bootstrap samples": "auroc",
    "DeLong": "auroc_delong",
    "paired test": "auroc_difference",
    "AUPRC": "auprc",
    "Wilson": "sensitivity",
    "deciles": "decile_or",
    "odds ratio per": "logistic_or",
    "log-odds": "calibration_slope",
    "reverse Kaplan-Meier": "median_follow_up",
    "person-years": "event_rate",
    "Harrell": "harrell_c",
    "Efron": "hr|hr_adjusted",
    "Event-free survival": "survival",
    "log-rank": "logrank",
    "Proportional hazards": "proportional_hazards",
    "Aalen-Johansen": "cumulative_incidence|observed_risk_at_horizon",
    "time-dependent AUC": "auc_at_horizon",
    "observed/expected": "observed_over_expected_at_horizon",
    "Net benefit": "net_benefit_at_horizon",
    "reclassification": "nri",
    "optimism": "harrell_c_added_corrected",
    "likelihood ratio": "likelihood_ratio_added",
    "Wald": "wald_added",
    "Bland-Altman": "limit_of_agreement",
    "intraclass": "eye_agreement",
}
# The same for what the stages before the analysis did, by the studies that did it.
STEPS = {
    "undersampled": {"paper", "risk factors only", "several outcomes", "from elsewhere"},
    "MC-dropout": set(DESIGNS) - {"risk factors only"},
    "DenseNet": set(DESIGNS) - {"risk factors only"},
    "imputed": {"incident"},
    "discrete-time": {"incident"},
    "Cause-specific Cox": {"incident"},
    "logistic regression was fitted": {"risk factors only"},
    "recalibrated": {"paper", "incident"},
    "cross-validation": {"several outcomes"},
    "q-values": {"several outcomes"},
    "clustered": {"risks of two eyes"},
    "gap": {"continuous"},
    "withdrawn": {"paper"},
    "had reported": {"paper"},
    "found in diagnoses and causes of death": {"paper", "incident", "several outcomes"},
    "the outcome, death": {"paper", "incident", "several outcomes"},
    "index date": {"paper", "incident", "several outcomes", "risk factors only"},
}
COUNTS = re.compile(
    r"People.*|Rows|Complete|Photographs.*|Cases|Events|(Case|Control|Event|Training) rows"
    r"|Eligible.*|Without a.*|Of people.*|Copies.*|Scored in.*|Pairs of eyes"
)


@pytest.fixture(params=UNLIKE)
def name(request):
    return request.param


def test_every_fact_has_words():
    worded = [estimator for words in statistics.METHODS.values() for estimator in words]
    assert sorted(worded) == sorted(get_args(Estimator))
    assert set(cohorts.SOURCES) == set(get_args(SourceName))
    assert set(cohorts.UNFOLLOWED) == set(get_args(NoFollowUp))


def test_a_method_is_named_exactly_when_an_estimate_used_it(report, name):
    estimates, methods = report(name).results.estimates, report(name).text("methods")
    computed = estimates.dropna(subset="estimate")["statistic"]
    used = {words for words, pattern in METHODS.items() if computed.str.fullmatch(pattern).any()}
    assert {words for words in METHODS if words in methods} == used


def test_a_step_is_named_exactly_when_it_was_taken(report, name):
    methods = report(name).text("methods")
    taken = {words for words, studies in STEPS.items() if name in studies}
    assert {words for words in STEPS if words in methods} == taken


def test_the_unlike_studies_use_every_method_and_each_is_spared_by_one(report):
    for words in METHODS:
        assert {words in report(name).text("methods") for name in UNLIKE} == {True, False}, words


@pytest.mark.parametrize(
    ("name", "absent"),
    [
        (
            "image only",
            "Cox|[Hh]azard|follow-up was|risk factor|DeLong tests|covariates|Female|Withdrew",
        ),
        ("risk factors only", "fundus|dropout|[Cc]onfident|[Uu]ngradable|sharp"),
        ("follow-up only", "AUROC|[Cc]ases|does not vary|<8 rows|risk factors"),
        ("labels only", "Cox|[Hh]azard|Kaplan|Follow-up"),
        ("continuous", "AUROC|[Cc]ases|Kaplan-Meier curves"),
        ("from elsewhere", "Female|Withdrew|[Hh]azard|hash"),
    ],
)
def test_nothing_is_shown_that_has_nothing_behind_it(report, name, absent):
    assert not re.findall(absent, report(name).text().split("TRIPOD+AI")[1])


def test_only_the_papers_study_speaks_of_the_paper_or_its_outcome(report, name):
    found = re.findall(r"\b[Pp]aper|[Cc]ardiovascular|CVD", report(name).text())
    assert bool(found) == (name == "paper")


def test_no_missing_value_shows_through(report, name):
    assert not re.findall(r"\b(nan|None|inf)\b|for none|of none", report(name).text())


@pytest.mark.parametrize(
    ("name", "title", "opening"),
    [
        ("paper", "Prevalent cardiovascular disease from fundus", "had an AUROC"),
        ("image only", "Prevalent disease from fundus photographs", "had an AUROC"),
        ("risk factors only", "Prevalent stroke from risk factors", "had an AUROC"),
        ("incident", "Risk of heart failure within 10 years", "The photograph added to"),
        ("continuous", "Predicted age from fundus photographs", "mean absolute error"),
        ("from elsewhere", "Prevalent retinopathy", "had an AUROC"),
        ("follow-up only", "Validation of scores for incident disease", "had a Harrell's C"),
        ("risks of two eyes", "Validation of scores for risk of stroke", "“new” added to"),
    ],
)
def test_it_leads_with_the_studys_own_question(report, name, title, opening):
    assert f"<h1>{title}" in report(name).page.read_text()
    assert opening in report(name).text("findings").split("(95% CI")[0]


def _flow(report, cohort, folder):
    """The numbers in a flow diagram: listed, each exclusion, eligible, and each lowest line."""
    texts = re.findall(
        r">([^<>]+)</text>", (report.out / folder / f"flow-{cohort}.svg").read_text()
    )
    texts = [text.replace(",", "").replace("&lt;10", "0") for text in texts]
    listed, eligible, *parts = (t.split()[0] for t in texts if t.endswith(" photographs"))
    removed = [int(text) for text in texts if text.isdigit()][::2]
    return int(listed), removed, int(eligible), [int(part) for part in parts]


@pytest.mark.parametrize("name", DESIGNS)
def test_flow_counts_add_up_as_far_as_rounding_allows(report, name):
    for cohort, people in DESIGNS[name].people.items():
        listed, removed, eligible, parts = _flow(report(name), cohort, "report")
        assert 0 <= listed - sum(removed) - eligible <= 5 * removed.count(0)
        assert abs(eligible - people) <= 2
        assert abs(sum(parts) - people) <= 2 * len(parts)


def test_exact_flow_counts_add_up_exactly(report):
    for cohort, people in DESIGNS["incident"].people.items():
        listed, removed, eligible, parts = _flow(report("incident"), cohort, "report-exact")
        assert listed - sum(removed) == eligible == sum(parts) == people


def test_every_count_in_every_table_is_hidden_or_a_multiple_of_five(report, name):
    counts = []
    for path in report(name).files.glob("*.csv"):
        table = pd.read_csv(path, dtype=str)
        columns = [column for column in table if COUNTS.fullmatch(column) and path.stem != "nri"]
        if path.stem.startswith(("baseline", "missing")):
            table = table[table.filter(like=" SD").isna().all(axis=1)]
            columns = [c for c in table if c.endswith(("cases", "controls", "participants"))]
        columns = [column for column in columns if not column.endswith(("note", "low", "high"))]
        counts += table[columns].stack().dropna().tolist()
    assert len(counts) > 10
    assert all(n in ("<8", "<10") or (int(n) % 5 == 0 and int(n) >= 10) for n in counts)


def test_no_file_holds_an_identifier_a_rare_value_a_path_or_a_photograph(report, name):
    built = report(name)
    for path in (built.page, *built.files.glob("*.csv"), *built.files.glob("*.svg")):
        secret = rf"ID-\d|{RARE}|/secret|{built.out}|<image|data:image|0\.1234"
        assert not re.search(secret, path.read_text())


def test_tripod_points_only_to_what_the_report_has(report, name):
    table, page = report(name).table("tripod").fillna(""), report(name).text()
    for label in re.findall(r"(?:Table|Figure) S?\d+", " ".join(table["In this report"])):
        assert f"{label}. " in page
    assert (table["In this report"] + table["Left to the authors"]).all()
    assert table.set_index("Item").loc["17", "Left to the authors"] == "All"
