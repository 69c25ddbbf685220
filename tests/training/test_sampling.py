"""Which rows a model sees, and how they reach its workers."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cvd_core.catalogue import MODELS
from cvd_core.errors import InputError
from cvd_core.outputs.model_folder import architecture_of
from cvd_ray.training.augmentation import augment
from cvd_ray.training.examples import Examples
from cvd_ray.training.feed import Feed
from cvd_ray.training.jobs import make_job
from cvd_ray.training.plan import Plan
from cvd_ray.training.sampling import examine_enough, undersample
from tests.training.studies import people, touch_photographs, write_study

NONE = pd.Index([], dtype=int)
CLINICAL = architecture_of(MODELS["clinical"], "densenet-tiny", 64)


def test_controls_are_undersampled_to_match_the_cases():
    rows = people(100).assign(label=[1] * 20 + [0] * 80)
    sample, fraction = undersample(rows, 0, NONE)
    assert sample["label"].value_counts().to_dict() == {0: 20, 1: 20}
    assert fraction == 0.25
    assert set(undersample(rows[::-1], 0, NONE)[0].index) == set(sample.index)
    assert set(undersample(rows, 1, NONE)[0].index) != set(sample.index)


def test_scarce_controls_are_all_kept_and_so_are_the_cases():
    sample, fraction = undersample(people(10).assign(label=[1] * 7 + [0] * 3), 0, NONE)
    assert (len(sample), fraction) == (10, 1)


@given(st.integers(1, 30), st.sets(st.integers(0, 199)), st.integers(0, 9))
def test_opening_photographs_lazily_gives_the_sample_of_opening_all(cases, bad, seed):
    rows = people(200).assign(label=[1] * cases + [0] * (200 - cases))
    hashes = examine_enough(
        [rows], seed, lambda at: pd.Series([None if n in bad else f"h{n}" for n in at], at)
    )
    lazily, _ = undersample(rows, seed, hashes.index[hashes.isna()])
    assert lazily.equals(undersample(rows, seed, pd.Index(list(bad), dtype=int))[0])
    assert hashes[lazily.index].notna().all()


def test_most_controls_of_a_rare_disease_are_never_opened():
    rows = people(2000).assign(label=[1] * 50 + [0] * 1950)
    assert len(examine_enough([rows], 0, lambda at: pd.Series("hash", at))) < 120


def early_stopping_job(tmp_path, rows, hashes):
    touch_photographs(tmp_path, rows)
    study = write_study(tmp_path, rows, models=["multimodal_all"], training={"patience": 2})
    plan = Plan(study)
    digests = hashes(plan.rows)
    job = make_job(study, plan.models[0], digests, lambda some: {"crops": some.index.to_numpy()})
    return plan.rows.loc[job.training.crops], plan.rows.loc[job.validation.crops]


def test_early_stopping_holds_out_whole_development_people(tmp_path):
    eyes = pd.concat([people(150).assign(image_id=lambda r, e=eye: e + r.image_id) for eye in "LR"])
    training, validation = early_stopping_job(tmp_path, eyes, lambda rows: rows["image_id"])
    assert set(validation["split"]) == {"development"}
    assert set(training["split"]) == {"development", "internal"}
    assert not set(training["person_id"]) & set(validation["person_id"])


def test_copies_of_training_photographs_do_not_decide_when_to_stop(tmp_path):
    with pytest.raises(InputError, match="no cases and no controls among the rows held out"):
        early_stopping_job(tmp_path, people(150), lambda rows: pd.Series("same", rows.index))


@given(st.integers(1, 40), st.integers(1, 5), st.integers(1, 4))
def test_workers_take_equal_steps_and_together_see_each_row_once(count, batch_size, workers):
    examples = Examples(labels=np.arange(count))
    feeds = [
        Feed(examples, CLINICAL, batch_size, 0, rank=r, workers=workers) for r in range(workers)
    ]
    steps = list(zip(*(feed.training(1) for feed in feeds), strict=True))
    alone = Feed(examples, CLINICAL, batch_size * workers, 0).training(1)
    seen = []
    for shares, whole in zip(steps, alone, strict=True):
        for name, values in whole.items():
            np.testing.assert_array_equal(np.concatenate([s[name] for s in shares]), values)
        seen += list(whole["labels"][whole["weights"] == 1])
    assert sorted(seen) == list(range(count))


def test_each_epoch_has_its_own_order_and_dropout():
    feed = Feed(Examples(labels=np.arange(500)), CLINICAL, 500, 0)
    (first,), (second,), (plain,) = feed.training(1), feed.training(2), feed.plain()
    assert (first["labels"] != second["labels"]).any()
    assert (first["masks"] != second["masks"]).any()
    assert (first["masks"] == 0).mean() == pytest.approx(0.3, abs=0.01)
    assert first["masks"].mean() == pytest.approx(1, abs=0.01)
    assert (plain["masks"] == 1).all()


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
