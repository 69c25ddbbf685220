"""The reports of particular studies, against their data and their stored estimates."""

import re
import shutil
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest

from cvd_app.report.build import write_study_report
from cvd_app.report.disclosure.tables import Disclosure
from cvd_app.report.evidence import gather
from cvd_app.report.sections.departures import ALWAYS, IN_THE_RULES
from cvd_app.report.sections.paper import beside_the_paper
from cvd_app.report.wording import cohorts, statistics
from cvd_app.report.wording.models import cautions, fitting
from cvd_core import tables
from cvd_core.outputs.model_index import Recipe
from cvd_core.study import load_study
from tests.report.people import simulate_people
from tests.training.made_up import made_up_index

# The first columns of each of release 0.2.0's files, leaving out limits and notes.
RELEASED = {
    "added-value": "Model|Harrell's C|Crude HR|Complete|Adjusted HR|Adjusted HR, landmark",
    "analysed": "Model|Eligible photographs|Without a score|Of people seen in training"
    "|Copies of training photographs|People analysed",
    "auroc": "Model|Paper's model|People|Cases|AUROC|AUPRC",
    "auroc-differences": "Model|Minus|People|Difference|P",
    "auroc-differences-further": "Model|Minus|People|Difference|P",
    "baseline-biobank": "Characteristic|External cases|External controls",
    "c-differences": "Model|Minus|People|Difference|P",
    "calibration": "Model|Score|Intercept|Slope|Brier score",
    "confident-subsets": "Model|All rows|Coverage|Confident rows|As many, furthest from 0.5",
    "deciles": "Model|Decile|Against decile|Odds ratio",
    "departures": "Setting|This run|Paper preset|Meaning",
    "flow-biobank": "Step|People left|Photographs left",
    "hazard-ratios-biobank-external": "Group|People|Events|Incidence by year 5|Crude HR"
    "|Adjusted HR",
    "importance": "Input|Mean absolute Shapley value|People",
    "latent-period": "Model|0 months",
    "logistic-regression": "Model|Term|Odds ratio|P",
    "missing-biobank": "Variable|External cases|External controls",
    "models": "Model|Inputs|Learnt from|People|Case rows|Control rows",
    "paper": "Model|Measure|Published in the paper|This run",
    "subgroups": "Subgroup|People|Cases|AUROC|HR per SD",
    "survival-tests": "Groups|Log-rank|Proportional hazards, crude|Proportional hazards, adjusted",
    "threshold": "Model|Sensitivity|Specificity|PPV|NPV|Accuracy",
    "versions": "Package|Cohorts|Training|Scoring|Analysis",
    "within-pce": "Model|PCE: low or borderline|PCE: intermediate|PCE: high",
}


@pytest.fixture
def paper(report):
    return report("paper")


@pytest.fixture
def incident(report):
    return report("incident")


def stored(report, model, statistic, term="", split="external", subset="all"):
    rows = report.results.estimates.set_index(["split", "model", "subset", "statistic", "term"])
    return rows.sort_index().loc[[(split, model, subset, statistic, term)]].iloc[0]


def copied(report, folder):
    shutil.copytree(report.out.parent, folder / "copy")
    return load_study(folder / "copy/study.toml")


def without_one_person(report, cohort, folder):
    study = copied(report, folder)
    location = study.layout.cohort(cohort)
    tables.publish_table(
        location, tables.read_table(location)[2:], tables.read_provenance(location)
    )
    return study


@pytest.mark.parametrize("name", RELEASED)
def test_released_files_keep_their_names_and_headers(paper, name):
    extra = re.compile(r"Part|Data|.* (low|high|note|%|SD)")
    columns = [
        c for c in paper.table(name) if c in RELEASED[name].split("|") or not extra.fullmatch(c)
    ]
    assert "|".join(columns) == RELEASED[name]


def test_the_papers_study_has_every_figure_of_the_paper_and_those_beyond(paper):
    external = "biobank-external"
    assert {path.stem for path in paper.files.glob("*.svg")} >= {
        *("flow-hospital", "flow-biobank", "roc", "roc-further", "deciles"),
        *(f"kaplan-meier-{external}", f"hazard-ratios-{external}", "calibration"),
        *("decision-curves", "coverage", "subgroups", "importance", "learning-curves"),
    }


def test_baseline_characteristics_describe_the_people(paper):
    cases = simulate_people(2003, seed=1).query("label == 1")
    table = paper.table("baseline-biobank", index_col="Characteristic")
    assert table.loc["People", "External cases"] == 5 * round(len(cases) / 5)
    assert table.loc["Age, years", "External cases"] == round(cases["age"].mean(), 1)
    assert table.loc["Age, years", "External cases SD"] == round(cases["age"].std(), 1)


def test_hazard_ratios_are_the_stored_ones(paper):
    table = paper.table("hazard-ratios-biobank-external", index_col=["Part", "Group"])
    row = table.loc["multimodal, by score", "High score"]
    assert row["Crude HR"] == round(stored(paper, "multimodal", "hr", "high").estimate, 2)
    assert row["Adjusted HR low"] == round(
        stored(paper, "multimodal", "hr_adjusted", "high").ci_low, 2
    )


def test_synthetic_results_are_marked_wherever_they_go(paper):
    assert "Synthetic data." in paper.text()
    assert "not a medical device" in paper.text()
    assert all("Synthetic data" in path.read_text() for path in paper.files.glob("*.svg"))
    assert all(
        set(pd.read_csv(path)["Data"]) == {"synthetic"} for path in paper.files.glob("*.csv")
    )


def test_methods_and_departures_tell_what_was_used_and_not_what_the_file_says_now(paper):
    assert "for 3 epochs" in paper.text()
    assert "99 epochs" not in paper.text()
    assert "at least 3 months before" in paper.text()
    departures = paper.table("departures", index_col="Setting", dtype=str)
    differences = departures[["This run", "Paper preset"]].apply(tuple, axis=1)
    assert differences["training.epochs"] == ("3", "20")
    assert differences["definitions.latent_months"] == ("3", "6")
    assert differences["analysis.unit"] == ("person", "photograph")
    assert "training.optimizer" not in differences
    assert "training.recipe" not in differences


def test_the_manual_and_the_report_list_the_same_departures():
    manual = (Path(__file__).parents[2] / "docs/methods.md").read_text().split("## Departures")[1]
    items = [" ".join(item.split()) for item in manual.split("\n- ")[1:]]
    assert items == [*IN_THE_RULES, *ALWAYS]


def test_models_that_must_be_read_with_care_say_so(paper):
    table = paper.table("auroc", index_col=["Part", "Model"]).sort_index()
    internal, external = (table.loc[part] for part in reversed(table.index.levels[0]))
    assert "trained or pretrained" in internal.loc["noninvasive_all", "AUROC note"]
    assert "replication" in external.loc["pce", "AUROC note"]
    confident = external.index[external.index.str.contains("confident")]
    assert len(confident) == 4
    assert confident.str.contains(r"confident \d+%$").all()


def test_the_papers_estimates_stand_in_a_column_of_their_own(paper):
    table = paper.table("paper").query("Model == '5: multimodal' and Measure == 'AUROC'")
    ours = paper.table("auroc").query("Model == 'multimodal'")["AUROC"]
    assert table["Published in the paper"].tolist() == [0.781, 0.872]
    assert table["This run"].tolist() == ours.tolist()


def test_added_value_is_over_the_twin_with_the_regression_and_equations_beside_it(incident):
    table = incident.table("incremental-value-risk").query("Part.str.startswith('biobank')")
    others = ["retina_risk_twin", "cox_risk", "pce"]
    assert table["Added to"].tolist() == others
    gains = [stored(incident, "retina_risk", "harrell_c_added_corrected", o) for o in others]
    assert table["Gain in C"].tolist() == [round(gain.estimate, 3) for gain in gains]
    findings = incident.text("findings")
    assert f"changed by {gains[0].estimate:.3f}" in findings
    for gain, other in zip(gains[1:], ("regression “cox_risk”", "Pooled Cohort"), strict=True):
        assert f"{gain.estimate:.3f} (95% CI {gain.ci_low:.3f} to {gain.ci_high:.3f})" in findings
        assert f"{gain.ci_high:.3f}) over the {other}" in findings


def test_a_null_result_is_stated_plainly(report):
    findings = report("several outcomes").text("findings")
    assert "The photograph did not clearly add to" in findings
    assert "not clearly different from “retina_twin”" in findings


def test_an_equation_whose_endpoint_is_not_the_studys_says_so(incident):
    text = incident.text("risk")
    assert "Pooled Cohort Equations is myocardial infarction, coronary death or stroke" in text
    assert "differs from this study's, heart failure" in text
    assert set(incident.table("recalibration")["Fitted on"]) == {"development people"}


def test_imputation_is_counted_for_every_input_and_a_few_rows_look_like_none(incident):
    table = incident.table("imputed", dtype=str).query("Model == 'retina_risk'")
    assert table["Training rows"].tolist() == ["<8", "<8", "40"]
    assert set(table["Scored in biobank"]) == {"<8"}
    exact = incident.table("imputed", "report-exact").query("Model == 'retina_risk'")
    assert exact["Scored in biobank"].tolist() == [0, 0, 4]


def test_follow_up_is_that_of_the_people_at_risk(incident):
    at_risk = simulate_people(3001, seed=1).dropna(subset="event")
    row = incident.table("follow-up", "report-exact").iloc[-1]
    events, years = (at_risk["event"] == 1).sum(), at_risk["time_years"].sum()
    assert row[["People", "Events", "Person-years"]].tolist() == [
        len(at_risk),
        events,
        round(years),
    ]
    assert row["Events per 1,000 person-years"] == round(1000 * events / years, 1)


def test_several_outcomes_are_in_one_forest_plot_with_q_values(report):
    built = report("several outcomes")
    outcomes = ["Stroke", "Heart failure", "Atrial fibrillation"]
    table = built.table("outcomes").query("Part.str.contains('cross-validation')")
    assert table["Outcome"].tolist() == outcomes
    estimates = built.results.estimates.query(
        "model == 'retina' and split == 'cross_validation' and statistic == 'hr_adjusted' "
        "and subset == 'all' and term == 'score_per_sd'"
    )
    assert table["q"].tolist() == pytest.approx(estimates["q_value"].tolist(), rel=0.01)
    assert all(outcome in (built.files / "outcomes.svg").read_text() for outcome in outcomes)


def test_a_predicted_number_has_its_errors_plots_and_gap(report):
    built = report("continuous")
    error = stored(built, "retinal_age", "mae", split="internal").estimate
    assert built.table("prediction-error-age")["MAE"].item() == pytest.approx(error, abs=0.005)
    assert {"predicted-age", "bland-altman-age"} <= {
        path.stem for path in built.files.glob("*.svg")
    }
    ratio = stored(built, "retinal_age", "hr_adjusted", "gap_per_sd", split="internal").estimate
    assert built.table("gap-age")["HR per SD"].item() == round(ratio, 2)


def test_picture_quality_stands_beside_the_main_estimate(paper):
    row = paper.table("picture-quality").query("Measure == 'AUROC'").iloc[-1]
    sharp = stored(paper, "multimodal", "auroc", subset="sharp").estimate
    assert row["Sharper photographs"] == round(sharp, 3)


def test_the_eyes_agreement_is_shown_without_a_numeric_target(report):
    built = report("image only")
    agreement = stored(built, "image", "eye_agreement", split="internal").estimate
    assert built.table("eye-agreement")["Intraclass correlation"].item() == round(agreement, 2)


def test_the_appendix_lists_every_definitions_codes(incident):
    codes = incident.table("codes").set_index(["Part", "Vocabulary"])["Codes"]
    assert codes["Heart failure (heart_failure)", "ICD-10"] == "I11.0, I13.0, I13.2, I50"
    assert "H35.3" in codes["Retinal disease (retinal_disease)", "ICD-10"]


def test_absent_sources_are_not_said_to_have_been_used(report):
    methods = report("risk factors only").text("methods")
    assert "It had no dates of death, causes of death or self-reported disease." in methods
    assert "Stroke was found in diagnoses." in methods


@pytest.mark.parametrize(("exact", "words"), [(True, "only itself"), (False, "descendants too")])
def test_methods_says_how_concepts_matched_and_who_was_not_followed(paper, exact, words):
    evidence = gather(paper.results, paper.study, Disclosure(exact=False))
    cohort = evidence.study.cohorts["hospital"]
    outcomes = {"cvd": cohort.facts.primary.model_copy(update={"controls_not_followed": 41})}
    facts = cohort.facts.model_copy(update={"format": "omop", "outcomes": outcomes})
    built = cohort.built.model_copy(update={"settings": {"cohort": {"exact_concepts": exact}}})
    assert words in " ".join(cohorts.source(evidence, replace(cohort, facts=facts, built=built)))
    assert "leaves out 40 of the people at risk" in " ".join(cohorts.rules(evidence, facts))
    assert "leaves out" not in paper.text("methods")


def test_a_model_that_recorded_no_outcome_says_so(report, paper):
    findings = report("from elsewhere").text("findings")
    assert "“theirs” was stored by a release that recorded no outcome" in findings
    assert "whether people of screening took part" in findings
    assert "Cautions" not in paper.text("findings")


def test_after_a_refresh_it_says_what_a_model_was_trained_on(report, tmp_path):
    built = report("image only")
    study = without_one_person(built, "clinic", tmp_path)
    (caution,) = cautions(gather(built.results, study, Disclosure(exact=False)))
    assert caution.startswith("“image” was trained on 600 people of an earlier version of clinic")


def test_methods_does_not_vouch_for_an_overlap_that_could_not_be_checked(paper):
    evidence = gather(paper.results, paper.study, Disclosure(exact=False))
    assert "left out of its evaluation" in " ".join(statistics.sample(evidence))
    unchecked = evidence.facts.models["clinical"].model_copy(
        update={"unchecked_overlap": ("biobank",)}
    )
    facts = evidence.facts.model_copy(
        update={"models": evidence.facts.models | {"clinical": unchecked}}
    )
    doubtful = replace(evidence, facts=facts)
    assert "left out of its evaluation" not in " ".join(statistics.sample(doubtful))
    (caution,) = cautions(doubtful)
    assert caution.startswith("“clinical” was trained in an earlier run")


def test_after_a_refresh_the_folds_are_said_to_date_from_training(report, tmp_path):
    built = report("several outcomes")
    assert "folds date from" not in built.text("methods")
    study = without_one_person(built, "hospital", tmp_path)
    evidence = gather(built.results, study, Disclosure(exact=False))
    assert "folds date from" in " ".join(statistics.sample(evidence))


def test_a_model_without_competing_deaths_is_given_no_reason_for_that():
    index = made_up_index("m", ["age"], "incident", "cox")
    index = index.model_copy(update={"target": index.target.model_copy(update={"causes": 1})})
    assert list(fitting(index)) == ["A Cox model was fitted for the outcome alone."]


def training_of(counts, **recipe):
    usual = {"optimizer": "sgd", "learning_rate": 0.01, "batch_size": 4, "decay": 0.9}
    index = made_up_index("m", ["age"], recipe=Recipe(**usual | recipe), counts=counts)
    return " ".join(fitting(index))


def test_methods_names_no_part_of_a_schedule_that_was_never_reached():
    short = training_of({"epochs_run": 8, "epoch_kept": 6}, epochs=8, patience=20)
    assert "rate of 0.01 with batches of 4, for 8 epochs." in short
    assert "lowest at epoch 6, which was kept" in short
    long = training_of({"epochs_run": 11, "epoch_kept": 6}, epochs=50, patience=5, refits=True)
    assert "multiplied by 0.9 every 10 epochs" in long
    assert "at most 50 epochs, stopping early after 5 without" in long
    assert "lowest at epoch 6, so the network was fitted again" in long
    tolerant = training_of({}, epochs=50, patience=5, tolerance=0.001)
    assert "after 5 that together improved the loss by 0.1% or less." in tolerant


def test_methods_gives_the_rate_that_several_workers_really_used():
    text = training_of({}, epochs=1, workers=4, momentum=0.9)
    assert "and momentum 0.9, for 1 epoch." in text
    assert "each of 4 workers, so the rate was multiplied by 4." in text


def test_methods_says_how_each_input_was_coded(report):
    methods = report("incident").text("methods")
    assert "from the photograph, age, sex and total cholesterol" in methods
    assert "total cholesterol were numeric, and standardised." in methods


def test_copies_are_said_to_be_left_out_only_if_the_photographs_were_read(report, paper):
    assert "exact copy" in paper.text("methods")
    assert "copy" not in report("risk factors only").text("methods")


def test_a_model_has_one_colour_in_every_figure(paper):
    def colours(figure):
        drawing = (paper.files / f"{figure}.svg").read_text()
        keys = r"stroke: (#\w{6})[^>]*>\s*(?:</g>\s*)+<g[^>]*>\s*<text[^>]*>(clinical|multimodal)\b"
        return {(model, colour) for colour, model in re.findall(keys, drawing)}

    assert len(colours("roc")) == len({colour for _, colour in colours("roc")}) == 2
    for figure in ("deciles", "calibration", "decision-curves", "coverage", "learning-curves"):
        assert colours(figure) and colours(figure) <= colours("roc"), figure


def test_a_hidden_difference_is_explained_wherever_it_is_shown(paper):
    assert "<10 stands for" in paper.text("findings")
    assert paper.text("participants").count("<10 stands for") == 4


def test_a_ratio_against_pooled_deciles_is_not_passed_off_as_the_papers(paper):
    evidence = gather(paper.results, paper.study, Disclosure(exact=True))
    deciles = evidence.tables["deciles"]
    deciles.loc[deciles["lowest"] == 1, "highest"] = 2
    (table,) = beside_the_paper(evidence).blocks
    notes = {row.cells[3].note for row in table.rows if "decile" in row.cells[1]}
    assert notes == {"against deciles 1 to 2, which had to be pooled"}


def test_the_exact_report_is_marked_in_every_file_and_the_other_in_none(incident):
    files = [*(incident.out / "report-exact").iterdir(), incident.out / "report-exact.html"]
    assert all("not for release" in p.read_text() for p in files if p.name != "report.json")
    assert not any(
        "not for release" in p.read_text() for p in (incident.page, *incident.files.iterdir())
    )
    assert "<8" not in incident.text("risk", "report-exact.html")
    assert "rounded" not in incident.text(page="report-exact.html")


def test_the_exact_report_has_the_stored_ratios_of_counts(incident):
    exact = incident.table("horizon-calibration", "report-exact").query("Model == 'retina_risk'")
    ratio = stored(incident, "retina_risk", "observed_over_expected_at_horizon")
    assert exact["Observed/expected"].iloc[-1] == round(ratio.estimate, 2)
    shown = incident.table("horizon-calibration").query("Model == 'retina_risk'")
    assert shown["Observed/expected"].iloc[-1] == pytest.approx(ratio.estimate, abs=0.015)


@pytest.mark.parametrize("folder", ["report", "report-exact"])
def test_survival_curves_are_steps(incident, folder):
    drawing = (incident.out / folder / "kaplan-meier-biobank-external.svg").read_text()
    curves = re.findall(r'<path d="([^"]*)" clip-path="[^"]*" style="fill: none', drawing)
    assert len(curves) == 3
    for curve in curves:
        points = pd.DataFrame(re.findall(r"([\d.]+) ([\d.]+)", curve), dtype=float)
        assert len(points) > 10
        assert (points.diff().dropna().abs().min(axis=1) < 0.3).all()


def test_the_exact_report_goes_when_it_is_no_longer_asked_for(incident, tmp_path):
    study = copied(incident, tmp_path)
    mine = Path(study.layout.exact_report_files) / "mine.txt"
    mine.write_text("kept")
    write_study_report(study.model_copy(update={"report": type(study.report)()}))
    assert not Path(study.layout.exact_report).exists()
    assert list(mine.parent.iterdir()) == [mine]
    assert Path(study.layout.report).exists()
