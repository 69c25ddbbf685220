"""A study's analysis: the unit, who is kept out, risk equations and what is published."""

from datetime import date

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from lifelines import CoxPHFitter
from scipy.special import expit, logit
from sklearn.metrics import roc_auc_score

from cvd_core import tables
from cvd_core.errors import InputError
from cvd_core.outputs import model_folder
from cvd_core.outputs.provenance import Provenance
from cvd_core.results import load_results
from cvd_core.settings.analysis import PAPER, AnalysisSettings
from cvd_core.splits import is_internal
from cvd_core.study import load_study
from spark_etl.analysis.assembly import photograph_sample
from spark_etl.analysis.joining import join_scores
from spark_etl.analysis.leaks import Leaks, StudyModels, find_leaks, sharing_identifiers
from spark_etl.analysis.sample import Score
from spark_etl.analysis.stage import analyze_study
from spark_etl.analysis.study_samples import ScoredCohort, analysed_rows, samples_of
from tests.analysis.samples import figure, two_eyes

STUDY = """
seed = {seed}
[cohorts.hospital]
role = "development"
format = "manifest"
path = "hospital.csv"
[cohorts.biobank]
role = "external"
format = "manifest"
path = "biobank.csv"
[analysis]
resamples = 100
{analysis}
"""
TRAINED = ("logistic", "image", "multimodal_all")


def as_cohort(rows):
    given = pa.Table.from_pandas(rows, preserve_index=False)
    columns = dict(zip(given.column_names, given.columns, strict=True))
    typed = {f.name: columns.get(f.name, pa.nulls(len(rows))).cast(f.type) for f in tables.COHORT}
    return pa.table(columns | typed)


def cohorts(seed):
    hospital, biobank = two_eyes(500, 1), two_eyes(900, 2)
    hospital["split"] = np.where(
        is_internal(hospital["person_id"], seed, 0.2), "internal", "development"
    )
    biobank["split"] = "external"
    for name, rows in (("hospital", hospital), ("biobank", biobank)):
        rows["content_hash"] = name + rows["image_id"]
        rows["logistic"], rows["image"], rows["multimodal_all"] = rows["a"], rows["b"], rows["a"]
        rows["ensemble"] = (rows["a"] + rows["b"]) / 2
        rows["pce"] = expit(logit(rows["b"]) / 2 - 2.2)
    # The first external person has a development photograph, and the second an internal one.
    for row, split in ((0, "development"), (2, "internal")):
        biobank.loc[row, "content_hash"] = hospital["content_hash"][
            hospital["split"] == split
        ].iloc[0]
    biobank["label_latent_6"] = biobank["label_latent_0"] = biobank["label"]
    biobank.loc[100:139, ["label", "label_latent_6", "time_years", "event"]] = np.nan
    biobank.loc[100:139, "label_latent_0"] = 1
    return {"hospital": hospital, "biobank": biobank}


def write_study(folder, seed=0, analysis=""):
    (folder / "study.toml").write_text(STUDY.format(seed=seed, analysis=analysis))
    study, models = load_study(folder / "study.toml"), [*TRAINED, "ensemble", "pce"]
    for name, rows in cohorts(seed).items():
        cohort = as_cohort(rows.drop(columns=[*models, "content_hash"]))
        tables.publish_table(study.layout.cohort(name), cohort, Provenance(kind="cohort"))
        long = rows.melt(["person_id", "image_id", "content_hash"], models, "model", "score")
        sampled = long["model"].isin(["image", "multimodal_all"])
        long = long.assign(
            status="ok",
            corrected_score=long["score"] / 4,
            sd=np.where(sampled, 0.05, np.nan),
            confident=((long["score"] - 0.5).abs() > 0.1).astype("boolean").where(sampled),
        ).sample(frac=1, random_state=0)
        made = Provenance(kind="scores", settings={"seed": seed})
        tables.publish_table(
            study.layout.scores(name), pa.Table.from_pandas(long, preserve_index=False), made
        )
    return study


def write_models(study):
    division = model_folder.describe_cohort(study, "hospital")
    for name in TRAINED:
        splits = ("development", "internal") if name.endswith("_all") else ("development",)
        index = model_folder.ModelIndex(
            name=name,
            fingerprint=name,
            architecture=model_folder.Architecture(),
            trained_on=(model_folder.Exposure(cohort=division, splits=splits),),
        )
        model_folder.publish(study.layout.model(name), index, {}, {})


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("study")


@pytest.fixture(scope="module")
def results(folder):
    study = write_study(folder)
    write_models(study)
    return analyze_study(study)


@pytest.fixture(scope="module")
def people():
    """The external people, with their eyes averaged."""
    return cohorts(0)["biobank"].groupby("person_id").mean(numeric_only=True)


def external(results, *key, **others):
    return figure(results.estimates, *key, cohort="biobank", split="external", **others)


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
    assert figure(hospital, "auroc", model="image")["estimate"] > 0.6


def test_a_new_seed_closes_the_internal_split_and_earlier_results_are_kept(results, folder):
    later = analyze_study(write_study(folder, seed=1))
    hospital = later.estimates.query("cohort == 'hospital'")
    assert set(hospital.dropna(subset="estimate")["model"]) == {"pce"}
    (kept,) = (folder / "out" / "analysis" / "previous").iterdir()
    pd.testing.assert_frame_equal(load_results(str(kept)).estimates, results.estimates)
    assert not any("P00" in file.read_text() for file in kept.parent.parent.rglob("*.csv"))


@pytest.mark.parametrize(
    ("trained_on", "expected"),
    [
        ([("hospital", "hospital")], []),
        ([("renamed", "hospital")], []),
        ([("hospital", "others")], ["biobank"]),
        ([("clinic", "others")], ["hospital", "biobank"]),
        ([("hospital", "hospital"), ("clinic", "others")], ["hospital", "biobank"]),
        ([("biobank", "others")], ["hospital"]),
        ([], ["hospital", "biobank"]),
    ],
)
def test_overlap_is_unchecked_only_where_a_training_cohort_is_unknown(trained_on, expected):
    people = cohorts(0)
    people["others"] = people["hospital"][:300]

    def division(name, whose):
        return model_folder.describe_split(name, people[whose], 0, 0.2)

    index = model_folder.ModelIndex(
        name="theirs",
        fingerprint="",
        architecture=model_folder.Architecture(),
        trained_on=[{"cohort": division(*each), "splits": ["development"]} for each in trained_on],
    )
    here = {name: division(name, name) for name in ("hospital", "biobank")}
    models = StudyModels({"theirs": index}, frozenset(["theirs"]), here)
    assert models.unchecked_overlap() == ({"theirs": expected} if expected else {})


@pytest.mark.parametrize("known", [True, False])
def test_the_analysis_warns_of_a_brought_model_unless_it_knows_its_people(tmp_path, capsys, known):
    study, theirs = write_study(tmp_path), str(tmp_path / "theirs")
    write_models(study)
    index = model_folder.read_index(study.layout.model("image"))
    model_folder.publish(
        theirs, index if known else index.model_copy(update={"trained_on": ()}), {}, {}
    )
    facts = analyze_study(study.model_copy(update={"trained_models": [theirs]})).provenance.facts
    assert list(facts["unchecked_overlap"]) == ([] if known else ["theirs"])
    assert ("trained elsewhere" in capsys.readouterr().err) != known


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


def test_scores_meet_their_own_photographs_and_only_ok_ones_count(tmp_path):
    study = write_study(tmp_path)
    write_models(study)
    given = pd.DataFrame(
        [
            ("c", "logistic", "ok", None, 0.3),
            ("c", "image", "ok", "hash of c", 0.9),
            ("unlisted", "image", "ok", "stray", 0.5),
            ("a", "image", "ungradable", "blank", 0.5),
            ("a", "logistic", "ok", None, 0.1),
        ],
        columns=["image_id", "model", "status", "content_hash", "score"],
    ).assign(corrected_score=np.nan, sd=np.nan, confident=pd.array([None] * 5, "boolean"))
    scores = pa.Table.from_pandas(given, preserve_index=False)
    tables.publish_table(study.layout.scores("biobank"), scores, Provenance(kind="scores"))
    rows = as_cohort(pd.DataFrame({"person_id": list("cba"), "image_id": list("cba")}))
    (joined,) = join_scores(study, {"biobank": rows}, StudyModels.of(study))
    np.testing.assert_equal(joined.scores["logistic"].values, [0.1, np.nan, 0.3])
    np.testing.assert_equal(joined.scores["image"].values, [np.nan, np.nan, 0.9])
    assert joined.rows["content_hash"].to_pylist() == [None, None, "hash of c"]
    assert joined.rows["ungradable"].to_pylist() == [True, False, False]


def test_an_unknown_subgroup_column_is_refused(tmp_path):
    with pytest.raises(InputError, match="Did you mean 'diabetes'"):
        analyze_study(write_study(tmp_path, analysis='subgroups = "diabetis"'))


def by_person(photographs):
    columns = ["person_id", "year", "label", "quality", "score", "confident"]
    rows = pd.DataFrame(photographs, columns=columns).assign(split="external")
    rows["photo_date"] = [date(year, 1, 1) for year in rows["year"]]
    score = Score(rows["score"].to_numpy(), confident=rows["confident"].to_numpy())
    nobody = np.zeros(len(rows), bool)
    cohort, settings = (
        ScoredCohort("c", as_cohort(rows), {"m": score}),
        AnalysisSettings(subgroups=["quality"]),
    )
    return next(samples_of(cohort, "external", {"m": Leaks(nobody, nobody)}, settings, 0))


def test_the_first_eligible_visit_is_averaged_and_confident_only_if_its_eyes_agree():
    sample = by_person(
        [
            ("excluded at first", 2010, None, "good", 0.9, False),
            ("excluded at first", 2011, 0, "good", 0.1, True),
            ("excluded at first", 2011, 0, "good", 0.3, True),
            ("excluded at first", 2015, 1, "poor", 0.9, False),
            ("one eye unscored", 2010, 1, "poor", np.nan, False),
            ("one eye unscored", 2010, 1, "good", 0.8, True),
            ("one eye unsure", 2010, 1, "good", 0.6, False),
            ("one eye unsure", 2010, 1, "good", 0.8, True),
            ("opposite sides", 2010, 0, "poor", 0.1, True),
            ("opposite sides", 2010, 0, "poor", 0.7, True),
        ]
    )
    assert sample.label.tolist() == [0, 1, 1, 0]
    assert sample.scores["m"].values == pytest.approx([0.2, 0.8, 0.7, 0.4])
    assert sample.scores["m"].confident.tolist() == [True, True, False, False]
    subgroups = {name: rows.tolist() for name, rows in sample.subgroups.items()}
    assert subgroups == {"quality=good": [0, 2], "quality=poor": [3]}


def test_eyes_with_different_labels_are_not_averaged():
    with pytest.raises(InputError, match='unit = "photograph"'):
        by_person([("p", 2010, 0, "good", 0.1, True), ("p", 2010, 1, "good", 0.9, True)])


@pytest.mark.parametrize("unit", ["person", "photograph"])
def test_the_paper_balances_the_internal_split_only(unit):
    settings = AnalysisSettings(**PAPER | {"unit": unit})
    hospital = cohorts(0)["hospital"]
    internal, development = (
        hospital.iloc[analysed_rows(as_cohort(hospital), split, settings, 0)]
        for split in ("internal", "development")
    )
    assert len(internal) == 2 * hospital.query("split == 'internal'")["label"].sum()
    assert internal["label"].mean() == 0.5
    assert len(development) == (hospital["split"] == "development").sum()


def test_photographs_without_a_hash_are_not_copies_of_each_other():
    rows = pa.table(
        {
            "person_id": ["a", "b", "c", "c"],
            "split": ["development", "internal", "development", "internal"],
            "content_hash": pa.nulls(4, pa.string()),
        }
    )
    leaks = find_leaks({"c": rows}, {"c": ["development"]})["c"]
    assert leaks.seen.tolist() == [True, False, True, True]
    assert not leaks.copies.any()


def test_training_people_are_found_in_another_cohort_but_coinciding_numbers_are_not():
    given = cohorts(0)
    revisit = given["hospital"][:100].assign(split="external", content_hash="another photograph")
    rows = {name: as_cohort(each) for name, each in (given | {"revisit": revisit}).items()}
    sharing = sharing_identifiers(rows)
    assert sharing == {("hospital", "revisit"), ("revisit", "hospital")}
    leaks = find_leaks(rows, {"hospital": ["development"], "biobank": [], "revisit": []}, sharing)
    assert (
        leaks["revisit"].seen.tolist()
        == (given["hospital"]["split"][:100] == "development").tolist()
    )


def test_numbered_centres_are_adjusted_for_as_categories_and_measurements_as_lines():
    rows = two_eyes(30).assign(centre=[11001, 11002, 11009] * 20, bmi=np.linspace(20, 30, 60))
    settings = AnalysisSettings(adjust_for=["centre", "bmi"])
    sample = photograph_sample("c", "external", as_cohort(rows), {}, settings)
    assert list(sample.covariates) == [
        "male",
        "age",
        "diabetes",
        "centre=11002",
        "centre=11009",
        "bmi",
    ]
