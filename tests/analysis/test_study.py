"""The paper's study: the unit, who is kept out, risk equations and what is published."""

import shutil
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from lifelines import CoxPHFitter
from sklearn.metrics import roc_auc_score

from cvd_core.errors import InputError
from cvd_core.results import TABLES, keep_previous, load_results
from cvd_core.splits import is_internal
from spark_etl.analysis.stage import analyze_study
from spark_etl.analysis.study.preparation import check_cohort_rows
from tests.analysis import studies
from tests.analysis.samples import one
from tests.analysis.studies import as_cohort, by_person, scored, write_study

MODELS = 'models = ["ensemble", "multimodal_all", "pce"]\n'
IMAGE = 'models = ["image"]\n'


def cohorts(seed=0):
    hospital, biobank = studies.people("h", 500, 1, "development"), studies.people("b", 900, 2)
    hospital["split"] = np.where(
        is_internal(hospital["person_id"], seed, 0.2), "internal", "development"
    )
    # The first external person has a development photograph, and the second an internal one.
    for row, split in ((0, "development"), (2, "internal")):
        biobank.loc[row, "content_hash"] = hospital["content_hash"][
            hospital["split"] == split
        ].iloc[0]
    biobank["label_latent_6"] = biobank["label_latent_0"] = biobank["label"]
    biobank.loc[100:139, ["label", "label_latent_6", "time_years", "event"]] = np.nan
    biobank.loc[100:139, "label_latent_0"] = 1
    columns = {
        "logistic": "a",
        "image": "b",
        "multimodal_all": "a",
        "ensemble": "both",
        "pce": None,
    }
    return {
        name: scored(rows.assign(both=(rows["a"] + rows["b"]) / 2), **columns)
        for name, rows in {"hospital": hospital, "biobank": biobank}.items()
    }


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("study")


@pytest.fixture(scope="module")
def results(folder):
    return analyze_study(write_study(folder, cohorts(), MODELS))


@pytest.fixture(scope="module")
def people():
    """The external people, with their eyes averaged."""
    return by_person(cohorts()["biobank"])


def external(results, *key, **others):
    return one(results.estimates, *key, cohort="biobank", split="external", **others)


def auroc(rows, model, label="label"):
    rows = rows.dropna(subset=label)
    return pytest.approx((roc_auc_score(rows[label], rows[model]), len(rows)))


def test_a_person_is_one_row_and_owners_of_training_photographs_are_left_out(results, people):
    for model, left_out in (("pce", 0), ("image", 1), ("ensemble", 1), ("multimodal_all", 2)):
        ours = external(results, "auroc", model=model)
        assert (ours["estimate"], ours["n"]) == auroc(people[left_out:], model)
        counts = results.samples.query("cohort == 'biobank' and model == @model").iloc[0]
        assert (counts["copies"], counts["seen_in_training"]) == (left_out, left_out)
    assert not results.estimates["statistic"].str.endswith("_naive").any()


def test_no_model_is_evaluated_on_a_split_that_it_was_trained_on(results):
    hospital = results.estimates.query("cohort == 'hospital'")
    assert set(hospital["split"]) == {"internal"}
    (refusal,) = hospital.query(
        "model == 'multimodal_all' or term == 'multimodal_all'"
    ).itertuples()
    assert np.isnan(refusal.estimate)
    assert "trained" in refusal.note
    assert one(hospital, "auroc", model="image")["estimate"] > 0.6


def test_a_new_seed_closes_the_internal_split_and_earlier_results_are_kept(results, folder):
    later = analyze_study(write_study(folder, cohorts(1), MODELS + "seed = 1", train=False))
    hospital = later.estimates.query("cohort == 'hospital'")
    assert set(hospital.dropna(subset="estimate")["model"]) == {"pce", "pce_recalibrated"}
    (kept,) = (folder / "out" / "analysis" / "previous").iterdir()
    pd.testing.assert_frame_equal(load_results(str(kept)).estimates, results.estimates)
    assert not any("P00" in file.read_text() for file in kept.parent.parent.rglob("*.csv"))


def test_latent_periods_relabel_people_who_are_otherwise_excluded(results, people):
    for months in (0, 6):
        ours = external(results, "auroc", model="image", subset=f"latent_months={months}")
        assert (ours["estimate"], ours["n"]) == auroc(people[1:], "image", f"label_latent_{months}")


def test_an_equation_is_never_cut_at_a_half_and_its_auroc_is_a_replication(results):
    pce = results.estimates.query("model == 'pce'")
    assert not {"sensitivity", "brier", "calibration_slope"} & set(pce["statistic"])
    assert not pce["term"].str.contains("positive|predicted_class").any()
    assert "replication" in external(results, "auroc", model="pce")["note"]
    assert "replication" in external(results, "auroc_difference", "pce", model="image")["note"]


def test_pce_categories_alone_and_crossed_with_the_predicted_class(results, people):
    def ratios(rows, group, reference):
        terms = pd.get_dummies(group).drop(columns=reference)
        data = terms.assign(time=rows["time_years"], ended=rows["event"] == 1).dropna()
        return CoxPHFitter().fit(data, "time", "ended").hazard_ratios_

    cuts, names = [0, 0.05, 0.075, 0.2, 1], ["low", "borderline", "intermediate", "high"]
    category = "pce_" + pd.cut(people["pce"], cuts, right=False, labels=names).astype(str)
    for term, expected in ratios(people, category, "pce_low").items():
        assert external(results, "hr", term, model="pce")["estimate"] == pytest.approx(
            expected, rel=1e-3
        )
    rows, merged = (
        people[2:],
        category[2:].replace(["pce_low", "pce_borderline"], "pce_low_borderline"),
    )
    crossed = merged + np.where(rows["multimodal_all"] >= 0.5, "_positive", "_negative")
    for term, expected in ratios(rows, crossed, "pce_low_borderline_negative").items():
        ours = external(results, "hr", term, model="multimodal_all")
        assert ours["estimate"] == pytest.approx(expected, rel=1e-3)


def test_the_corrected_probability_is_calibrated_beside_the_score(results, people):
    rows = people[1:].dropna(subset="label")
    ours = external(results, "observed_over_expected_corrected", model="image")
    assert ours["estimate"] == pytest.approx(rows["label"].sum() / (rows["image"] / 4).sum())


def test_the_baseline_describes_every_split(results):
    people = results.baseline.query("variable == 'people'").groupby("cohort")["count"].sum()
    assert people.to_dict() == {"biobank": 880, "hospital": 500}


def analyse_alone(folder, rows, top="", sections=""):
    """The results of `rows` as the one external cohort of the model `image`, scored by column a."""
    development = studies.people("h", 20, 1, "development").assign(split="development")
    development["person_id"] = "other" + development["person_id"]
    both = {"hospital": scored(development, image="a"), "biobank": scored(rows, image="a")}
    return analyze_study(write_study(folder, both, IMAGE + top, sections))


def photographs(*rows):
    rows = pd.DataFrame(rows, columns=["person_id", "year", "label", "quality", "a"])
    # Five of each, as a smaller subgroup is not named.
    rows = pd.concat(
        [rows.assign(person_id=rows["person_id"] + str(n)) for n in range(5)], ignore_index=True
    )
    return rows.assign(
        photo_date=[date(year, 1, 1) for year in rows["year"]],
        image_id=rows.index.astype(str),
        split="external",
        b=0.5,
        age=np.nan,
        content_hash=None,
        sharpness=np.nan,
    )


def test_the_first_eligible_visit_is_averaged_and_confident_only_if_its_eyes_agree(tmp_path):
    rows = photographs(
        ("excluded at first", 2010, None, "good", 0.9),
        ("excluded at first", 2011, 0, "good", 0.1),
        ("excluded at first", 2011, 0, "good", 0.3),
        ("excluded at first", 2015, 1, "poor", 0.9),
        ("one eye unscored", 2010, 1, "poor", np.nan),
        ("one eye unscored", 2010, 1, "good", 0.8),
        ("one eye unsure", 2010, 1, "good", 0.6),
        ("one eye unsure", 2010, 1, "good", 0.8),
        ("opposite sides", 2010, 0, "poor", 0.1),
        ("opposite sides", 2010, 0, "poor", 0.7),
    )
    results = analyse_alone(tmp_path, rows, sections='[analysis]\nsubgroups = "Quality"')
    for subset, errors in {
        "all": [0.2, 0.2, 0.3, 0.4],
        "confident": [0.2, 0.2],
        "Quality=good": [0.2, 0.3],
        "Quality=poor": [0.4],
    }.items():
        ours = one(results.estimates, "brier", "", "image", subset)
        assert (ours["estimate"], ours["n"]) == pytest.approx(
            (np.square(errors).mean(), 5 * len(errors))
        )
    ungradable = results.baseline.query("cohort == 'biobank' and variable == 'ungradable'")
    assert ungradable.set_index("label")["count"].to_dict() == {0: 0, 1: 5}


EYES_DIFFER = photographs(
    ("one eye", 2010, 0, "", 0.1), ("one eye", 2010, 1, "", 0.9), ("neither", 2010, 0, "", 0.2)
)


def test_eyes_that_differ_in_label_are_analysed_by_photograph_without_being_asked(tmp_path):
    results = analyse_alone(tmp_path, EYES_DIFFER)
    ours = one(results.estimates, "auroc", model="image")
    assert (ours["estimate"], ours["n"], ours["clustered"]) == (1, 15, 1)
    units = {name: (facts.unit, facts.reason) for name, facts in results.facts.units.items()}
    assert units == {"hospital": ("person", "default"), "biobank": ("photograph", "eyes_differ")}
    people = results.baseline.query("cohort == 'biobank' and variable == 'people'")
    assert people["count"].tolist() == [5, 5]


def test_asking_to_average_such_eyes_is_refused_from_the_cohort_alone(tmp_path):
    cohort = {"biobank": scored(EYES_DIFFER, image="a")}
    study = write_study(tmp_path, cohort, IMAGE, '[analysis]\nunit = "person"')
    with pytest.raises(InputError, match='remove unit = "person"'):
        check_cohort_rows(study, "biobank", as_cohort(EYES_DIFFER))


def test_an_unknown_subgroup_column_is_refused(tmp_path):
    with pytest.raises(InputError, match="Did you mean 'diabetes'"):
        analyse_alone(tmp_path, EYES_DIFFER, sections='[analysis]\nsubgroups = "diabetis"')


@pytest.mark.parametrize("unit", ["person", "photograph"])
def test_the_paper_balances_the_internal_split_only(tmp_path, unit):
    rows = scored(studies.people("h", 300, 1, "development"), image="a")
    top, section = IMAGE + 'preset = "paper"', f'[analysis]\nunit = "{unit}"'
    results = analyze_study(write_study(tmp_path, {"hospital": rows}, top, section))
    cases = rows.query("split == 'internal'")["label"].sum() // (2 if unit == "person" else 1)
    ours = one(results.estimates, "auroc", model="image")
    assert (ours["n"], ours["events"]) == (2 * cases, cases)
    assert one(results.estimates, "brier_corrected", model="image")["reason"] == "balanced"
    development = results.baseline.query("split == 'development' and variable == 'photographs'")
    assert development["count"].sum() == (rows["split"] == "development").sum()


def test_numbered_centres_are_adjusted_for_as_categories_and_measurements_as_lines(tmp_path):
    rows = studies.people("b", 60, 2)
    rows = rows.assign(centre=np.repeat([11001, 11002, 11009], 40), bmi=np.tile([20, 25, 30], 40))
    section = '[analysis]\nadjust_for = ["centre", "bmi"]\nunit = "photograph"'
    estimates = analyse_alone(tmp_path, rows, sections=section).estimates
    terms = estimates.query("statistic == 'logistic_or' and subset == 'all'")["term"].tolist()
    assert terms == [
        "score_per_sd",
        "male",
        "age",
        "diabetes",
        "centre=11002",
        "centre=11009",
        "bmi",
    ]


def test_an_analysis_of_format_version_1_opens_whole_and_can_be_kept(tmp_path):
    folder = shutil.copytree(Path(__file__).with_name("version-1"), tmp_path / "old")
    keep_previous(str(folder))
    results = load_results(str(next((folder / "previous").iterdir())))
    for table, schema in TABLES.items():
        assert set(getattr(results, table)) == set(schema.names)
    stored = pd.read_csv(folder / "estimates.csv", float_precision="round_trip")
    np.testing.assert_array_equal(results.estimates["estimate"], stored["estimate"])
    assert (
        one(results.estimates, "hr_adjusted", "score_per_sd", outcome="outcome")["covariates"]
        == "age"
    )
