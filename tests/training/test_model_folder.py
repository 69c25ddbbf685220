"""The model folder, and the rule that keeps models away from people they have seen."""

import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cvd_core import storage
from cvd_core.errors import InputError
from cvd_core.outputs import model_folder
from cvd_core.outputs.model_index import ModelIndex
from cvd_core.outputs.training_provenance import TrainingProvenance, describe_split, may_evaluate
from cvd_core.splits import is_internal
from tests.training.studies import people

INDEX = ModelIndex(name="image", fingerprint="f")


def divided(count=100, seed=0, fraction=0.2):
    rows = people(count)
    internal = is_internal(rows["person_id"], seed, fraction)
    return rows.assign(split=np.where(internal, "internal", "development"))


def cohort(name="clinic", count=100, seed=0, fraction=0.2):
    return describe_split(name, divided(count, seed, fraction), seed, fraction)


def model(seen, splits=("development",)):
    return INDEX.model_copy(
        update={"trained_on": (TrainingProvenance(cohort=seen, splits=splits),)}
    )


def test_a_model_is_not_evaluated_on_the_splits_it_learnt_from():
    assert may_evaluate(model(cohort()), cohort(), "internal")
    assert not may_evaluate(model(cohort()), cohort(), "development")
    assert not may_evaluate(model(cohort(), ("development", "internal")), cohort(), "internal")


def test_a_refresh_or_a_new_name_keeps_the_internal_split_usable():
    assert may_evaluate(model(cohort()), cohort("renamed", count=150), "internal")


@pytest.mark.parametrize(
    "now", [{"seed": 1}, {"fraction": 0.5}, {"seed": 1, "name": "renamed", "count": 150}]
)
def test_a_new_seed_or_fraction_bars_the_internal_split(now):
    assert not may_evaluate(model(cohort()), cohort(**now), "internal")


def test_a_brought_model_is_barred_only_from_its_own_people():
    trained = model(cohort(), ("development", "internal"))
    strangers = describe_split("other", people(100, seed=1), 0, 0.2)
    same_people = describe_split("other", people(100).assign(split="external"), 0, 0.2)
    assert may_evaluate(trained, strangers, "internal", brought=True)
    assert not may_evaluate(trained, same_people, "external", brought=True)


@given(st.lists(st.booleans(), min_size=6, max_size=6), st.lists(st.booleans(), max_size=8))
def test_no_change_to_a_manifests_own_split_lets_a_training_person_in(before, after):
    then, now = (
        people(len(held)).assign(split=["internal" if h else "development" for h in held])
        for held in (before, [*after, True])
    )
    trained = model(describe_split("clinic", then, 0, 0.2))
    learnt = set(then["person_id"][then["split"] == "development"])
    if learnt & set(now["person_id"][now["split"] == "internal"]):
        assert not may_evaluate(trained, describe_split("clinic", now, 0, 0.2), "internal")


def test_a_failed_publication_leaves_the_earlier_model_whole(tmp_path, monkeypatch):
    folder, write = str(tmp_path), storage.write_bytes
    model_folder.publish(folder, INDEX, {"weights": b"old"}, {})

    def fail_on_index(location, data):
        if location.endswith("model.json"):
            raise OSError
        write(location, data)

    with monkeypatch.context() as patch, pytest.raises(OSError):
        patch.setattr(storage, "write_bytes", fail_on_index)
        model_folder.publish(folder, INDEX, {"weights": b"half"}, {})
    assert model_folder.read_file(folder, model_folder.read_index(folder), "weights") == b"old"
    model_folder.publish(folder, INDEX, {"weights": b"new"}, {})
    assert [file.read_bytes() for file in tmp_path.rglob("weights")] == [b"new"]


def test_damaged_and_newer_folders_are_refused(tmp_path):
    index = model_folder.publish(str(tmp_path), INDEX, {"weights": b"whole"}, {})
    Path(model_folder.files_folder(str(tmp_path), index), "weights").write_bytes(b"who")
    with pytest.raises(InputError, match="weights is damaged"):
        model_folder.read_file(str(tmp_path), index, "weights")
    for text, message in ((json.dumps({"format_version": 3}), "Upgrade"), ("[", "damaged")):
        (tmp_path / "model.json").write_text(text)
        with pytest.raises(InputError, match=message):
            model_folder.read_index(str(tmp_path))


def test_a_shared_file_outlives_its_source(tmp_path):
    (source := tmp_path / "backbone").write_bytes(b"shared")
    files = {"weights": model_folder.StoredFile.at(str(source))}
    published = {
        name: model_folder.publish(f"{tmp_path}/{name}", INDEX, files, {}) for name in "ab"
    }
    storage.write_bytes(str(source), b"another backbone")
    for name, index in published.items():
        assert model_folder.read_file(f"{tmp_path}/{name}", index, "weights") == b"shared"
