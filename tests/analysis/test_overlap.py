"""No model is evaluated on people whom it learnt from, and nobody else is left out."""

from datetime import date

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from cvd_core import tables
from cvd_core.errors import InputError
from cvd_core.outputs.training_provenance import TrainingProvenance, describe_split
from cvd_core.provenance import Provenance
from spark_etl.analysis.shared_people import check_shared_ids
from spark_etl.analysis.stage import analyze_study
from tests.analysis.samples import one
from tests.analysis.studies import (
    as_cohort,
    as_scores,
    by_person,
    index_of,
    people,
    publish_model,
    scored,
    write_study,
)

IMAGE = 'models = ["image"]\n'
CLINIC = scored(people("clinic", 150, 1, "development"), image="a")
HELD_OUT = CLINIC.query("split == 'internal'")["person_id"].nunique()


def again(rows, name):
    return rows.assign(split="external", image_id=name + rows["image_id"], content_hash=None)


def analysed(results):
    return results.samples.set_index("split")["people"].to_dict()


def anonymous(rows):
    return rows.assign(sex=None, age=np.nan)


def test_common_identifiers_are_refused_until_the_study_says_whose_they_are(tmp_path):
    # One person is absent, since a cohort of exactly the same people is known by its digest.
    absent = CLINIC.query("split == 'development'")["person_id"].iloc[0]
    other = again(CLINIC[CLINIC["person_id"] != absent], "other")
    cohorts = {"clinic": anonymous(CLINIC), "other": anonymous(other)}
    with pytest.raises(InputError, match=r"'clinic' and 'other' .* shared_ids = true"):
        analyze_study(write_study(tmp_path, cohorts, IMAGE))
    same = analyze_study(write_study(tmp_path, cohorts, IMAGE + "shared_ids = true"))
    assert analysed(same) == {"internal": HELD_OUT, "external": HELD_OUT}
    assert same.facts.shared_people == (("clinic", "other"),)
    strangers = analyze_study(write_study(tmp_path, cohorts, IMAGE + "shared_ids = false"))
    assert analysed(strangers) == {"internal": HELD_OUT, "external": 149}


def test_a_duplicate_of_the_development_cohort_leaves_internal_validation_whole(tmp_path):
    duplicate = CLINIC.assign(split="external")
    results = analyze_study(write_study(tmp_path, {"clinic": CLINIC, "copy": duplicate}, IMAGE))
    assert analysed(results) == {"internal": HELD_OUT, "external": HELD_OUT}
    internal = results.samples.query("split == 'internal'").iloc[0]
    assert (internal["seen_in_training"], internal["copies"]) == (0, 0)


def dated(rows):
    return rows.assign(photo_date=date(2020, 1, 1))


STRANGERS = people("other", 150, 2)


@pytest.mark.parametrize(
    ("first", "second", "same"),
    [
        (CLINIC, CLINIC[:60], True),
        (CLINIC, STRANGERS, False),
        (dated(CLINIC), dated(CLINIC[:6]), True),
        (dated(CLINIC.assign(sex="M")), dated(STRANGERS.assign(sex="M")), False),
        (
            anonymous(CLINIC),
            anonymous(CLINIC).assign(person_id=lambda r: "x" + r["person_id"]),
            False,
        ),
        (CLINIC, CLINIC[:2], None),
        (CLINIC.assign(sex="M"), STRANGERS.assign(sex="M"), None),
        (dated(CLINIC), dated(pd.concat([CLINIC[:150], STRANGERS[150:]])), None),
    ],
    ids=["sex", "strangers", "births", "men born apart", "none common", "one", "men", "half"],
)
def test_sex_and_birth_settle_only_what_they_can(tmp_path, first, second, same):
    study = write_study(
        tmp_path, {"clinic": CLINIC, "other": again(CLINIC, "x")}, IMAGE, train=False
    )
    cohorts = {"clinic": as_cohort(first), "other": as_cohort(second)}
    if same is None:
        with pytest.raises(InputError, match="shared_ids"):
            check_shared_ids(study, cohorts)
    else:
        assert check_shared_ids(study, cohorts) == [("clinic", "other")] * same


@pytest.mark.parametrize(
    ("trained_on", "expected"),
    [
        ([("clinic", "clinic")], ()),
        ([("renamed", "clinic")], ()),
        ([("clinic", "some")], ("other",)),
        ([("elsewhere", "some")], ("clinic", "other")),
        ([("clinic", "clinic"), ("elsewhere", "some")], ("clinic", "other")),
        ([], ("clinic", "other")),
    ],
)
def test_overlap_with_a_brought_model_is_unchecked_where_its_cohort_is_unknown(
    tmp_path, capsys, trained_on, expected
):
    labels = ["time_years", "event", "score:image"]
    cohorts = {
        name: scored(rows, theirs="a").drop(columns=labels, errors="ignore")
        for name, rows in (("clinic", CLINIC), ("other", STRANGERS[:100]))
    }
    study = write_study(tmp_path, cohorts, IMAGE + 'trained_models = ["theirs"]', train=False)
    whose = {"clinic": CLINIC, "some": CLINIC[:200]}
    learnt = [
        TrainingProvenance(cohort=describe_split(name, whose[rows], 0, 0.2), splits=["development"])
        for name, rows in trained_on
    ]
    publish_model(
        tmp_path / "theirs", index_of(study, study.model_specs["image"], trained_on=tuple(learnt))
    )
    assert analyze_study(study).facts.models["theirs"].unchecked_overlap == expected
    assert ("trained elsewhere" in capsys.readouterr().err) == bool(expected)


def test_cross_validation_takes_out_of_fold_scores_and_no_photograph_that_is_in_two_folds(tmp_path):
    rows = scored(CLINIC, image="a", logistic="a", pce=None).assign(fold=np.arange(300) // 2 % 5)
    rows.loc[2, "content_hash"] = rows.loc[0, "content_hash"]
    top = 'models = ["image", "logistic", "pce"]\nhorizon_years = 5'
    study = write_study(tmp_path, {"clinic": rows}, top)
    out_of_fold = scored(rows.drop(columns="score:pce"), image="b", logistic="b")
    made = Provenance(kind="scores", upstream={"image": "image", "logistic": "an earlier model"})
    tables.publish_table(
        study.layout.cross_validation("clinic"), as_scores(study, out_of_fold, "fold"), made
    )
    results = analyze_study(study)
    estimates = results.estimates.query("split == 'cross_validation'")

    for model, expected in (("image", by_person(out_of_fold)[2:]), ("pce", by_person(rows))):
        ours = one(estimates, "auroc", model=model)
        assert ours["n"] == len(expected)
        assert ours["estimate"] == pytest.approx(roc_auc_score(expected["label"], expected[model]))
    assert "logistic" not in set(estimates["model"])
    fitted_on = {each.split: each.fitted_on for each in results.facts.recalibrations}
    assert fitted_on["cross_validation"] == "cross_fitted"


def test_between_external_cohorts_doubt_matters_only_if_a_model_learnt_from_one(tmp_path):
    cohorts = {
        name: scored(anonymous(again(rows, name)), theirs="a")
        for name, rows in (("first", CLINIC), ("second", CLINIC[:100]))
    }
    study = write_study(tmp_path, cohorts, IMAGE + 'trained_models = ["theirs"]')
    index = index_of(study, study.model_specs["image"])
    publish_model(tmp_path / "theirs", index)
    assert analyze_study(study).facts.shared_people == ()
    learnt = TrainingProvenance(cohort=describe_split("x", CLINIC, 0, 0.2), splits=["development"])
    publish_model(tmp_path / "theirs", index.model_copy(update={"trained_on": (learnt,)}))
    with pytest.raises(InputError, match="shared_ids"):
        analyze_study(study.model_copy(update={"seed": 1}))


def test_one_manifest_divided_by_filters_loses_nobody(tmp_path):
    def filtered(rows, kept):
        outcome = {name: rows[name].where(kept) for name in ("label", "time_years", "event")}
        return rows.assign(**outcome, exclusion=np.where(kept, None, "filter_centre"))

    south = CLINIC.index < 200
    north = filtered(CLINIC, ~south).assign(split="external")
    results = analyze_study(
        write_study(tmp_path, {"south": filtered(CLINIC, south), "north": north}, IMAGE)
    )
    assert analysed(results)["external"] == 50


def test_once_development_people_have_gone_an_own_models_overlap_is_unchecked(tmp_path):
    other = scored(STRANGERS, image="a")
    before = analyze_study(write_study(tmp_path, {"clinic": CLINIC, "other": other}, IMAGE))
    assert before.facts.models["image"].unchecked_overlap == ()
    moved = {"clinic": CLINIC[:200], "other": again(CLINIC[200:], "moved")}
    after = analyze_study(write_study(tmp_path, moved, IMAGE + "# later", train=False))
    assert after.facts.models["image"].unchecked_overlap == ("other",)
