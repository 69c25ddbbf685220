"""The tutorial and the how-to guides give the results that they promise."""

import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
from lifelines import CoxPHFitter
from sklearn.metrics import roc_auc_score

from cvd_app.cli import app
from cvd_app.synthetic.export import write_export
from cvd_core.results import load_results
from tests.app.pages import blocks, commands, guide, page
from tests.backbones import checkpoints
from tests.backbones.conftest import published, torch  # noqa: F401  Fixtures.
from tests.conftest import _unavailable
from tests.whole_study import BIN, command


def follow(text):
    """Run a page's `cvd` commands in this process, whose engines are already up."""
    for words in commands(text):
        if words[0] != "demo":
            app(words, standalone_mode=False)


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def biobank(finished_study, spark, here):
    """The demo's biobank in the working folder. Returns its section of a study file."""
    (here / "biobank").symlink_to(finished_study.folder / "biobank")
    return re.search(r"(?s)\[cohorts.*", *blocks(guide("Validate a trained model"), "toml"))[0]


def test_the_tutorial_with_retinal_age_added(
    finished_study,
    published,  # noqa: F811
    spark,
    ray_cluster,
    here,
    capsys,
):
    published("facebook/dinov2-small")
    text, study = page("tutorial"), here / "demo/mace.toml"
    question, change = blocks(text, "toml")
    study.parent.mkdir()
    study.with_name("biobank").symlink_to(finished_study.folder / "biobank")
    study.write_text(question + blocks(guide("Estimate retinal age"), "toml")[0])
    follow(text)
    names = {}
    exec(*blocks(text, "python"), names)
    shown = names["rows"][names["rows"].statistic.isin(names["wanted"])]
    assert set(shown.dropna(subset="estimate").statistic) == set(names["wanted"])
    ages = names["estimates"].query("model == 'retinal_age' and subset == 'all'")
    assert (
        ages.query("statistic == 'r_squared' and split == 'cross_validation'").estimate.item() > 0.1
    )
    assert "gap_per_sd" in set(ages.term)
    assert "major adverse cardiovascular events" in (here / "demo/mace/report.html").read_text()

    study.write_text(study.read_text() + change)
    capsys.readouterr()
    app(["run", str(study)], standalone_mode=False)
    assert not re.search("Training|Scoring|Building", capsys.readouterr().err)
    benefit = load_results("demo/mace").estimates.query("statistic == 'net_benefit_at_horizon'")
    assert set(benefit.term) == {"0.1"}


def test_an_outcome_from_a_code_list(biobank, finished_study, here):
    (here / "codes").mkdir()
    (here / "codes/heart-failure.csv").write_text("code,term\nI11.0,a\nI13.0,b\nI13.2,c\nI50,d\n")
    (here / "study.toml").write_text(*blocks(guide("Define an outcome"), "toml"))
    with (here / "study.toml").open("a") as study:
        study.write(biobank)
    app(["cohort", "study.toml"], standalone_mode=False)
    listed, built_in = (
        pd.read_parquet(folder / "out/cohorts/biobank/cohort.parquet").heart_failure_event
        for folder in (here, finished_study.folder)
    )
    assert (listed == 1).any()
    pd.testing.assert_series_equal(listed, built_in)


def test_retfounds_embeddings_in_r(biobank, torch, program, here):  # noqa: F811
    (here / "weights").mkdir()
    weights = checkpoints.retfound_mae(checkpoints.timm_state())
    checkpoints.save_pth(torch, weights, here / "weights/RETFound_mae_natureCFP.pth")
    (settings,) = blocks(guide("Use RETFound"), "toml")
    # The stand-in's patches are small, so a crop of the real size would have too many.
    (here / "study.toml").write_text(f"{biobank}\n{settings}image_size = 48\n")
    text = guide("Use embeddings in R")
    follow(text)
    printed = command(program("Rscript"), "-e", *blocks(text, "r")).stdout

    rows = pd.read_parquet("out/cohorts/biobank/cohort.parquet").merge(
        pd.read_parquet("out/embeddings/biobank.parquet").query("status == 'ok'")
    )
    features = rows.filter(regex=r"^f\d+$")
    centred = (features - features.mean()).to_numpy(float)
    rows[["a", "b", "c"]] = centred @ np.linalg.svd(centred, full_matrices=False)[2][:3].T
    followed = rows.dropna(subset="time_years").assign(event=lambda rows: rows.event == 1)
    fit = CoxPHFitter().fit(followed, "time_years", "event", formula="age + sex + a + b + c")
    age = float(re.search(r"(?m)^age +(\S+)", printed)[1])
    assert age == pytest.approx(fit.params_["age"], rel=0.01)


def test_validating_a_trained_model(biobank, finished_study, here):
    text = guide("Validate a trained model")
    shutil.copytree(finished_study.folder / "out/models", here / "models")
    init, *others = commands(text)
    app(init, standalone_mode=False)
    (here / "biobank.toml").write_text(*blocks(text, "toml"))
    for words in others:
        app(words, standalone_mode=False)

    def auroc(out):
        rows = load_results(out).estimates.query("statistic == 'auroc' and outcome == 'cvd'")
        return rows.set_index(["cohort", "model", "subset"]).estimate[
            "biobank", "multimodal", "all"
        ]

    assert auroc("validation") == pytest.approx(auroc(finished_study.folder / "out"), abs=0.002)
    assert "synthetic" in (here / "validation/report.html").read_text().lower()


def test_validating_ones_own_scores(here):
    random = np.random.default_rng(0)
    rows = pd.DataFrame({"person_id": range(300), "label": random.integers(0, 2, 300)})
    rows = rows.assign(ours=(rows.label + 3 * random.random(300)) / 4, theirs=random.random(300))
    rows.to_csv("scores.csv", index=False)
    # Nobody is censored before the horizon, so the time-dependent AUC is an ordinary one.
    risks = {"eid": rows.person_id, "status": rows.label + 1, "time_years": 12 - 7 * rows.label}
    pd.DataFrame(risks | {"retina": rows.ours, "qrisk3": rows.theirs}).to_csv(
        "risks.csv", index=False
    )
    expected = pytest.approx(
        [roc_auc_score(rows.label, rows[model]) for model in ("ours", "theirs")]
    )

    text, names = guide("Validate your own scores"), {}
    exec(*blocks(text, "python"), names)
    assert list(names["aurocs"].estimate) == expected
    follow(text)
    assert "theirs" in (here / "comparison/report.html").read_text()
    added = load_results("added-value").estimates
    assert (
        list(added.query("statistic == 'auc_at_horizon' and subset == 'all'").estimate) == expected
    )


_ON_THE_PLATFORM = """
    mount -t tmpfs none /mnt && mkdir /mnt/project && mount --bind -o ro project /mnt/project &&
    ! touch /mnt/project/file 2>/dev/null && exec "$@"
"""


@pytest.mark.slow
def test_the_platforms_folders_mounted_read_only(here):
    if subprocess.run("unshare --map-root-user --mount true", shell=True).returncode:
        _unavailable("this machine allows no private mounts")
    write_export(here / "export", "ukb", 120, seed=3)
    (here / "export/records").rename(here / "records")
    (here / "project/Bulk").mkdir(parents=True)
    (here / "export/photographs").rename(here / "project/Bulk/Retinal Optical Coherence Tomography")
    text = page("uk-biobank-rap")
    (study,) = blocks(text, "toml")
    # Smaller and fewer, for time's sake.
    safetensors.numpy.save_file(checkpoints.timm_state(), here / "vit.safetensors")
    study = study.replace("hf:facebook/dinov2-small", "vit.safetensors")
    (here / "study.toml").write_text(f'models = ["image"]\n{study}image_size = 56\n')
    mounted = ["unshare", "--map-root-user", "--mount", "sh", "-c", _ON_THE_PLATFORM, "sh"]
    check, _ = (command(*mounted, BIN / "cvd", *words) for words in commands(text))

    pattern = re.search(r"grep -E '(.*)'", check.stderr)[1]
    assert re.search(pattern, "participant.p41280_a3") and not re.search(
        pattern, "participant.p310"
    )
    scores = pd.read_parquet("out/scores/ukb/scores.parquet")
    assert (scores.status == "ok").mean() > 0.9
    assert (here / "out/report.html").exists()
