import numpy as np
import pandas as pd

from cvd_core.settings.explanations import ExplanationSettings
from cvd_ray.explain.selection import select


def scored(people=120):
    person = np.repeat(np.arange(people), 2)
    return pd.DataFrame(
        {
            "person_id": [f"p{n}" for n in person],
            "image_id": [f"i{n}" for n in range(2 * people)],
            "split": np.where(person % 3, "internal", "development"),
            "exclusion": np.where(person % 7, None, "retinal_disease"),
            "label": pd.array(person % 2, "Int8"),
            "score": np.where(person % 4 < 2, 0.5, 0.49),
        }
    )


def choose(rows, held_out=("internal",), kind="probability", **settings):
    return select(rows, held_out, kind, ExplanationSettings(**settings), seed=0)


def test_samples_hold_one_photograph_of_each_of_some_eligible_held_out_people():
    rows = choose(scored(), people=30, per_outcome=3)
    assert rows.in_sample.sum() == 30
    assert rows.person_id.is_unique
    assert set(rows.split) == {"internal"}
    assert rows.exclusion.isna().all()
    assert rows.groupby(["shown_as", "label", "score"]).size().to_dict() == {
        ("true_positive", 1, 0.5): 3,
        ("false_positive", 0, 0.5): 3,
        ("false_negative", 1, 0.49): 3,
        ("true_negative", 0, 0.49): 3,
    }


def test_row_order_moves_nobody_and_a_withdrawal_only_one():
    rows = scored()
    before = choose(rows, people=30, per_outcome=0)
    shuffled = choose(rows.sample(frac=1, random_state=0), people=30, per_outcome=0)
    after = choose(rows[rows.person_id != before.person_id.iloc[0]], people=30, per_outcome=0)
    assert list(shuffled.image_id) == list(before.image_id)
    assert len(set(after.image_id) - set(before.image_id)) == 1


def test_a_cohort_without_labels_is_shown_by_prediction():
    rows = choose(scored().assign(label=pd.array([None] * 240, "Int8")), per_outcome=1)
    assert sorted(rows.shown_as.dropna()) == ["predicted_negative", "predicted_positive"]


def test_a_risk_is_shown_from_the_highest_and_the_lowest_tenth():
    rows = scored(100).assign(
        split="internal", exclusion=None, label=0, score=np.arange(200) // 2 / 1000
    )
    shown = choose(rows, kind="risk", per_outcome=4).groupby("shown_as").score
    assert shown.size().to_dict() == {"high_score": 4, "low_score": 4}
    assert shown.min()["high_score"] >= 0.09
    assert shown.max()["low_score"] < 0.01


def test_any_photograph_can_be_chosen_but_only_held_out_ones_count_for_importance():
    rows = choose(scored(), held_out=(), images=["i0", "gone"], people=10)
    assert rows[rows.shown_as == "chosen"].image_id.tolist() == ["i0"]
    assert (rows.in_sample.sum(), rows.in_background.sum()) == (0, 10)


def test_stored_settings_name_no_photograph():
    one, other = (ExplanationSettings(images=[name]).model_dump_json() for name in ("77.png", "b"))
    assert "77.png" not in one
    assert one != other
