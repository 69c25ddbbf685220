"""Which rows a model sees, and how they reach its workers."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cvd_core.errors import InputError
from cvd_core.outputs.model_index import HeadShape
from cvd_core.splits import stratified_folds, uniform
from cvd_ray.training.augmentation import augment
from cvd_ray.training.examples import Examples, dataset_of
from cvd_ray.training.feed import Feed
from cvd_ray.training.jobs import SCORED, STOPPING, TRAINING, fold_jobs, model_job
from cvd_ray.training.plan import Plan
from cvd_ray.training.rows import UNDERSAMPLING
from cvd_ray.training.sampling import examine_enough, undersample
from tests.training.hazards import followed
from tests.training.studies import people, touch_photographs, write_study

NONE = pd.Index([], dtype=int)
HEAD = HeadShape.of("network", has_covariates=True)


def labelled(cases, controls, seed=0):
    rows = pd.DataFrame({"label": [1] * cases + [0] * controls})
    return rows.assign(**{UNDERSAMPLING: uniform(map(str, rows.index), seed, "undersampling")})


def both_eyes(rows):
    return pd.concat([rows.assign(image_id=eye + rows["image_id"]) for eye in "LR"])


def test_controls_are_undersampled_to_match_the_cases():
    sample, fraction = undersample(rows := labelled(20, 80), NONE)
    assert sample["label"].value_counts().to_dict() == {0: 20, 1: 20}
    assert fraction == 0.25
    assert set(undersample(rows[::-1], NONE)[0].index) == set(sample.index)
    assert set(undersample(labelled(20, 80, seed=1), NONE)[0].index) != set(sample.index)


def test_the_control_fraction_cannot_be_solved_for_exact_counts():
    fractions = {undersample(labelled(a, b), NONE)[1] for a in range(178, 183) for b in (569, 571)}
    assert fractions == {180 / 570}


def test_scarce_controls_are_all_kept_and_so_are_the_cases():
    sample, fraction = undersample(labelled(7, 3), NONE)
    assert (len(sample), fraction) == (10, 1)


@given(st.integers(1, 30), st.sets(st.integers(0, 199)), st.integers(0, 9))
def test_opening_photographs_lazily_gives_the_sample_of_opening_all(cases, bad, seed):
    rows = labelled(cases, 200 - cases, seed)
    hashes = examine_enough(
        [rows], NONE, lambda at: pd.Series([None if n in bad else f"h{n}" for n in at], at)
    )
    lazily, _ = undersample(rows, hashes.index[hashes.isna()])
    assert lazily.equals(undersample(rows, pd.Index(list(bad), dtype=int))[0])
    assert hashes[lazily.index].notna().all()


def test_most_controls_of_a_rare_disease_are_never_opened():
    assert len(examine_enough([labelled(50, 1950)], NONE, lambda at: pd.Series("hash", at))) < 120


def plan_of(folder, rows, models, **training):
    touch_photographs(folder, rows)
    plan = Plan(write_study(folder, rows, models=models, training=training))
    return plan, {model.spec.name: model for model in plan.models}


def test_early_stopping_holds_out_whole_development_people(tmp_path):
    plan, models = plan_of(tmp_path, both_eyes(people(200)), ["multimodal_all"], patience=2)
    roles = model_job(plan, models["multimodal_all"], plan.rows["image_id"]).roles
    training, validation = plan.rows[roles == TRAINING], plan.rows[roles == STOPPING]
    assert set(validation["split"]) == {"development"}
    assert set(training["split"]) == {"development", "internal"}
    assert not set(training["person_id"]) & set(validation["person_id"])


def test_copies_of_training_photographs_do_not_decide_when_to_stop(tmp_path):
    plan, models = plan_of(tmp_path, people(150), ["image"], patience=2)
    with pytest.raises(InputError, match="Cannot hold people out of image"):
        model_job(plan, models["image"], pd.Series("same", plan.rows.index))


def test_by_default_too_few_people_are_all_trained_on(tmp_path):
    plan, models = plan_of(tmp_path, people(30), ["clinical"])
    job = model_job(plan, models["clinical"], pd.Series())
    assert job.index.recipe.validation_fraction is None
    assert STOPPING not in job.roles


def test_a_twin_learns_from_the_rows_of_its_model(tmp_path):
    asked = {"retina": {"inputs": ["photograph", "age"]}}
    plan, models = plan_of(tmp_path, people(300), asked, freeze_backbone=True)
    hashes = plan.rows["image_id"].where(plan.rows.index % 7 > 0)
    own, twin = (model_job(plan, models[name], hashes).roles for name in ("retina", "retina_twin"))
    np.testing.assert_array_equal(own, twin)
    assert not own[::7].any()


@given(st.lists(st.integers(0, 3), min_size=1, max_size=60), st.integers(2, 7))
def test_folds_differ_by_at_most_one_person_in_any_stratum(strata, count):
    strata = np.array(strata)
    folds = stratified_folds(uniform(map(str, range(len(strata))), 0, "folds"), strata, count)
    for some in (folds, *(folds[strata == stratum] for stratum in range(4))):
        assert np.ptp(np.bincount(some, minlength=count + 1)[1:]) <= 1


def test_a_fold_shares_no_person_or_photograph_with_what_is_learnt(tmp_path):
    asked = {"risk": {"inputs": ["photograph"], "target": "incident"}}
    plan, models = plan_of(tmp_path, both_eyes(followed(400)), asked, folds=4, freeze_backbone=True)
    rows = plan.rows.assign(hash=plan.rows["image_id"])
    rows.loc[:20, "hash"] = "one photograph under many names"
    jobs = list(fold_jobs(plan, models["risk"], rows["hash"], "folds"))
    assert (np.sum([job.roles == SCORED for job in jobs], axis=0) == 1).all()
    for job in jobs:
        learnt, scored = rows[np.isin(job.roles, (TRAINING, STOPPING))], rows[job.roles == SCORED]
        assert set(learnt["split"]) == {"development", "internal"}
        for name in ("person_id", "hash"):
            assert not set(learnt[name]) & set(scored[name])
        assert abs((scored["event"] == 1).sum() - (rows["event"] == 1).sum() / 4) < 2


def test_what_a_fold_learns_does_not_depend_on_its_own_rows(tmp_path):
    asked = {"risk": {"inputs": ["age", "centre"], "target": "incident", "impute": True}}
    plan, models = plan_of(tmp_path, followed(600), asked, folds=3)
    job = next(fold_jobs(plan, models["risk"], pd.Series(), "folds"))
    changed = plan.rows.copy()
    changed.loc[job.roles == SCORED, ["age", "centre", "time_years"]] = [None, "east", 0.1]
    assert dataset_of(job, changed).index == dataset_of(job, plan.rows).index


@given(st.integers(1, 40), st.integers(1, 5), st.integers(1, 4))
def test_workers_take_equal_steps_and_together_see_each_row_once(count, batch_size, workers):
    examples = Examples(labels=np.arange(count))
    feeds = [Feed(examples, batch_size, 0, HEAD, rank=r, workers=workers) for r in range(workers)]
    steps = list(zip(*(feed.training(1) for feed in feeds), strict=True))
    alone = Feed(examples, batch_size * workers, 0, HEAD).training(1)
    seen = []
    for shares, whole in zip(steps, alone, strict=True):
        for name, values in whole.items():
            np.testing.assert_array_equal(np.concatenate([s[name] for s in shares]), values)
        seen += list(whole["labels"][whole["weights"] == 1])
    assert sorted(seen) == list(range(count))


def test_each_epoch_has_its_own_order_and_dropout():
    feed = Feed(Examples(labels=np.arange(500)), 500, 0, HEAD)
    (first,), (second,), (plain,) = feed.training(1), feed.training(2), feed.plain()
    assert (first["labels"] != second["labels"]).any()
    assert (first["kept"] != second["kept"]).any()
    assert first["kept"].mean() == pytest.approx(0.7, abs=0.01)
    assert "kept" not in plain


def test_augmentation_spans_the_papers_ranges_and_no_more():
    crop = np.zeros((201, 201, 3), np.uint8)
    crop[96:105, 156:165, 0] = crop[36:45, 96:105, 1] = 200
    found = []
    for seed in range(200):
        moved = augment(crop, np.random.default_rng(seed))
        (y, x), (up, _) = (np.argwhere(moved[..., c] > 90).mean(0) - 100 for c in (0, 1))
        found.append([np.degrees(np.arctan(y / x)), np.hypot(x, y) / 60, moved.max() / 200, x, up])
    degrees, zoom, brightness, across, down = np.transpose(found)
    assert (degrees.min(), degrees.max()) == pytest.approx((-30, 30), abs=1.5)
    assert (zoom.min(), zoom.max()) == pytest.approx((0.9, 1.1), abs=0.015)
    assert (brightness.min(), brightness.max()) == pytest.approx((0.9, 1.1), abs=0.015)
    assert len(set(zip(across > 0, down > 0, strict=True))) == 4
