import ipaddress
import re
import shutil

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.metrics import roc_auc_score

from cvd_app import stages
from cvd_core.errors import InputError
from tests.whole_study import assert_same_results, cvd


def estimate(folder, **key):
    rows = pd.read_csv(folder / "out/analysis/estimates.csv").fillna({"term": ""})
    for column, value in (
        {"cohort": "biobank", "subset": "all", "term": "", "outcome": "cvd"} | key
    ).items():
        rows = rows[rows[column] == value]
    assert len(rows) == 1
    return rows.iloc[0]


def test_a_run_shows_progress_and_ends_with_the_report(finished_study):
    report = finished_study.folder / "out/report.html"
    assert finished_study.run.stdout == f"{report}\n"
    assert "synthetic" in report.read_text().lower()
    assert "done in" in finished_study.run.stderr
    assert not re.search(r"WARN|INFO|pid=|Warning|log4j|\x1b", finished_study.run.stderr)


def test_the_planted_risk_is_found_in_the_external_cohort(finished_study):
    folder = finished_study.folder
    gain = estimate(folder, model="multimodal", statistic="auroc_difference", term="clinical")
    assert gain.estimate > 0
    assert estimate(folder, model="multimodal", statistic="hr", term="high").ci_low > 1


def test_published_auroc_is_that_of_the_stored_scores(finished_study):
    out = finished_study.folder / "out"
    cohort = pd.read_parquet(out / "cohorts/biobank/cohort.parquet").dropna(subset="label")
    scores = pd.read_parquet(out / "scores/biobank/scores.parquet", columns=None)
    scored = scores.query("model == 'multimodal' and status == 'ok'")[["image_id", "score"]]
    first_visit = cohort[
        cohort.photo_date == cohort.groupby("person_id").photo_date.transform("min")
    ]
    people = first_visit.merge(scored).groupby("person_id")[["label", "score"]].mean()
    published = estimate(finished_study.folder, model="multimodal", statistic="auroc")
    assert published.n == len(people)
    assert published.estimate == pytest.approx(roc_auc_score(people.label, people.score))


def test_a_local_run_connects_to_and_listens_on_loopback_only(program, finished_study):
    program("strace")
    address = re.compile(r'(?:inet_addr\(|AF_INET6, )"([^"]+)"')
    bound, used = {}, set()
    for line in finished_study.network_calls.read_text().splitlines():
        if found := re.match(r"(\d+) +(\w+)\((\d+)", line):
            thread, call, descriptor = found.groups()
            hosts = address.findall(line)
            if call == "bind":
                # Ray finds a free port by binding to any address, but it never listens there.
                bound[thread, descriptor] = hosts
            else:
                hosts = bound[thread, descriptor] if call == "listen" else hosts
                used |= {(call, host.removeprefix("::ffff:")) for host in hosts}
    assert {"listen", "connect"} <= {call for call, _ in used}
    assert [use for use in used if not ipaddress.ip_address(use[1]).is_loopback] == []


def modified(out):
    return {path: path.stat().st_mtime_ns for path in out.rglob("*") if path.is_file()}


def test_an_unchanged_rerun_does_nothing_and_says_so(finished_study):
    before = modified(finished_study.folder / "out")
    rerun = cvd("run", finished_study.folder / "study.toml")
    assert modified(finished_study.folder / "out") == before
    assert "Starting" not in rerun.stderr
    assert re.search("up to date|unchanged|current", rerun.stderr)


def test_a_moved_output_folder_is_still_current(finished_study, tmp_path):
    shutil.copytree(finished_study.folder / "out", tmp_path / "moved")
    original = finished_study.folder / "study.toml"
    moved = original.with_name("moved.toml")
    moved.write_text(original.read_text().replace('"out"', f'"{tmp_path}/moved"'))
    assert "Starting" not in cvd("run", moved).stderr
    assert_same_results(moved, original)


@pytest.mark.parametrize("stage", ["train", "score", "analyze", "explain", "report"])
def test_a_stage_refuses_an_outdated_cohort(finished_study, stage):
    original = finished_study.folder / "study.toml"
    changed = original.with_name("changed.toml")
    changed.write_text(original.read_text() + "[definitions]\nlatent_months = 3\n")
    with pytest.raises(InputError, match=r"outdated.*cvd cohort"):
        getattr(stages, stage)(changed)


def test_a_model_is_not_evaluated_for_an_outcome_that_it_did_not_learn(finished_study, tmp_path):
    study = finished_study.copy_to(tmp_path / "copy")
    study.write_text(study.read_text() + '[definitions.cvd]\nicd10 = ["I50"]\nicd9 = ["428"]\n')
    for stage in (stages.run, stages.score, stages.analyze):
        with pytest.raises(InputError, match=r"(?s)definition of cvd changed.*cvd train"):
            stage(study)


def files_that_mention(person, out):
    def text(path):
        if path.suffix == ".parquet":
            columns = [column for column in pq.read_table(path) if column.type == pa.string()]
            return str([*map(pa.ChunkedArray.to_pylist, columns), pq.read_metadata(path).metadata])
        return str(path.relative_to(out)) + path.read_text("latin-1")

    whole = re.compile(rf"(?<![\w.]){person}(?![^\W_])")
    return {path for path in out.rglob("*") if path.is_file() and whole.search(text(path))}


def test_a_copied_study_is_refreshed_after_a_withdrawal(finished_study, tmp_path):
    study = finished_study.copy_to(tmp_path / "copy")
    out = study.with_name("out")
    trained = pd.read_parquet(out / "cohorts/hospital/cohort.parquet")
    trained = trained.query("split == 'development' and label == 1").person_id.iloc[0]
    explained = pd.read_parquet(out / "explanations/explanations.parquet")
    explained = explained.dropna(subset="shown_as").query("cohort == 'biobank'").person_id.iloc[0]
    assert out / "explanations.html" in files_that_mention(explained, out)
    for cohort, person in {"hospital": trained, "biobank": explained}.items():
        assert not files_that_mention(person, out / "models")
        with (study.parent / cohort / "withdrawals.csv").open("a") as withdrawals:
            withdrawals.write(f"{person}\n")
    models, earlier = modified(out / "models"), (out / "analysis/estimates.csv").read_bytes()

    stages.cohort(study)
    assert files_that_mention(trained, out) | files_that_mention(explained, out) == set()
    refresh = cvd("run", study)

    assert files_that_mention(trained, out) | files_that_mention(explained, out) == set()
    assert modified(out / "models") == models
    assert "outdated" in refresh.stderr
    assert [p.read_bytes() for p in out.glob("analysis/previous/*/estimates.csv")] == [earlier]
    assert (out / "analysis/estimates.csv").read_bytes() != earlier
