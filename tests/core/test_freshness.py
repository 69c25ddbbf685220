import pyarrow as pa
import pytest

from cvd_core import tables
from cvd_core.errors import InputError
from cvd_core.outputs import freshness
from cvd_core.provenance import Provenance
from cvd_core.study import load_study


def test_a_run_looks_at_its_inputs_once_but_notices_a_replaced_cohort(tmp_path):
    (tmp_path / "study.toml").write_text(
        '[cohorts.a]\nrole="external"\nformat="manifest"\npath="m"'
    )
    study = load_study(tmp_path / "study.toml")

    def publish_cohort(seed):
        rows = pa.table({"image_uri": [f"{tmp_path}/a.png"]})
        made = Provenance(kind="cohort", settings={"seed": seed})
        tables.publish_table(study.layout.cohort("a"), rows, made)

    def expected():
        results = (freshness.cohort_provenance, freshness.scores_provenance)
        return [result(study, "a").fingerprint for result in results]

    publish_cohort(0)
    with freshness.inputs_seen_once():
        first = expected()
        (tmp_path / "m").touch()
        (tmp_path / "a.png").touch()
        assert expected() == first
        publish_cohort(1)
        assert expected()[1] != first[1]
    publish_cohort(0)
    assert not set(expected()) & set(first)


@pytest.mark.parametrize("changed", ["first.csv", "second.csv"])
def test_a_withdrawal_during_a_run_outdates_the_cohort_at_once(tmp_path, changed):
    (tmp_path / "study.toml").write_text(
        '[cohorts.a]\nrole="external"\nformat="manifest"\npath="m"\nwithdrawals="*.csv"'
    )
    (tmp_path / "first.csv").write_text("1\n")
    study = load_study(tmp_path / "study.toml")
    location = study.layout.cohort("a")
    with freshness.inputs_seen_once():
        tables.publish_table(
            location, pa.table({"a": [1]}), freshness.cohort_provenance(study, "a")
        )
        freshness.require_current(location, freshness.cohort_provenance(study, "a"), "cohort")
        (tmp_path / changed).write_text("1\n2\n")
        with pytest.raises(InputError, match="its inputs have changed"):
            freshness.require_current(location, freshness.cohort_provenance(study, "a"), "cohort")
