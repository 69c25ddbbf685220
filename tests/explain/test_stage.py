"""From a scored cohort to the table and the page."""

import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.compute as pc
import pytest

from cvd_app.explanations_page import write_explanations_page
from cvd_app.synthetic.photographs import draw_fundus
from cvd_core import tables
from cvd_core.covariates import Covariate
from cvd_core.errors import InputError, StorageError
from cvd_core.inputs.manifests import read_manifest
from cvd_core.models import PHOTOGRAPH, RISK_FACTORS
from cvd_core.outputs import freshness, model_folder
from cvd_core.outputs.explanations import ExplanationFacts
from cvd_core.study import Study
from cvd_ray.explain.stage import explain_study
from cvd_ray.networks.predictor import Predictor
from cvd_ray.scoring.stage import score_study
from tests.explain.conftest import IGNORED, SIZE
from tests.training.made_up import made_up_index, made_up_model

pytestmark = pytest.mark.slow

MARKUP = "<img src=x onerror=alert(1)>"
EXTRAS = [f"protein{n}" for n in range(11)]


def write_photographs(folder):
    rng, rows = np.random.default_rng(0), []
    for n in range(16):
        image = f"<i>eye{n:02}.png"
        (folder / image).write_bytes(draw_fundus(n % 2, seed=500 + n, size=SIZE).encode())
        factors = ["FM"[n % 2], *rng.uniform([40, 110, 4, 1], [75, 170, 7, 2]), n % 2, n // 8]
        rows.append([f"{MARKUP}{n:02}", image, n // 2 % 2, "external", *factors])
    columns = ["person_id", "image", "label", "split", *RISK_FACTORS]
    own = {"Camera": ["<i>A", "B", "C", "B"] * 4, "time_years": 4.25, "event": [2, 0] * 8}
    own |= {name: rng.normal(size=16) for name in EXTRAS} | {"waist_cm": [None] * 15 + [1]}
    pd.DataFrame(rows, columns=columns).assign(**own).to_csv(folder / "manifest.csv", index=False)


def study_in(folder, trained_models, **explanations):
    cohort = {"role": "external", "format": "manifest", "path": "manifest.csv"}
    settings = {
        "synthetic": True,
        "trained_models": trained_models,
        "cohorts": {"clinic": cohort},
        "scoring": {"precision": "float32"},
        "explanations": explanations,
    }
    return Study.model_validate(settings, context={"folder": str(folder)})


def publish_cohort(study, without=()):
    rows = read_manifest(study.cohorts["clinic"].path)
    rows = rows.filter(~pc.field("person_id").isin([*without, ""]))
    provenance = freshness.cohort_provenance(study, "clinic").model_copy()
    provenance.upstream["withdrawals"] = str(len(without))
    tables.publish_table(study.layout.cohort("clinic"), rows, provenance)


def explain(study):
    score_study(study)
    explain_study(study)
    write_explanations_page(study)
    return pd.read_parquet(study.layout.explanations)


@pytest.fixture(scope="module")
def study(trained_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    write_photographs(folder)
    net = model_folder.read_index(trained_model)
    of_backbone = ["backbone.xml", "backbone.bin", model_folder.WEIGHTS]
    files = {name: model_folder.read_file(trained_model, net, name) for name in of_backbone}
    shared = {"backbone": net.backbone, "backbone_fingerprint": net.backbone_fingerprint}
    made_up_model(
        folder / "retinal_age",
        made_up_index("retinal_age", [PHOTOGRAPH], "age", **shared),
        backbone_files=files,
    )
    made_up_model(folder / "=logistic", made_up_index("logistic", method="logistic"))
    camera = Covariate(name="camera", categories=("<i>A", "B", "C"))
    waist = Covariate(name="waist_cm", fill=0.5, has_indicator=True)
    made_up_model(folder / "risk", made_up_index("risk", [camera, waist, *EXTRAS], "incident"))
    models = ["=logistic", "retinal_age", "risk", trained_model]
    study = study_in(
        folder, models, models=[Path(m).name for m in models], people=16, per_outcome=1
    )
    publish_cohort(study)
    explain(study)
    return study


@pytest.fixture
def copied(study, tmp_path):
    """Makes a study with other settings, on a copy of the results."""
    shutil.copytree(study.output, tmp_path / "out")

    def with_settings(**explanations):
        changed = study_in(Path(study.output).parent, study.trained_models, **explanations)
        return changed.model_copy(update={"output": str(tmp_path / "out")})

    return with_settings


def test_values_add_up_to_the_published_score_for_every_kind_of_model(study):
    explained = pd.read_parquet(study.layout.explanations)
    scores = pd.read_parquet(study.layout.scores("clinic"))
    published = explained[["model", "image_id"]].merge(scores)

    shapley = explained.filter(like="shapley_")
    total = explained.base_value + shapley.sum(axis=1)
    np.testing.assert_allclose(total, published.score, atol=1e-6, rtol=1e-6)
    np.testing.assert_allclose(explained.low, published.low, atol=1e-6, rtol=1e-6)
    np.testing.assert_allclose(explained.passes.map(np.mean), published.score, atol=1e-6, rtol=1e-6)
    players = shapley.groupby(explained.model).first().count(axis=1)
    assert players.to_dict() == {"<b>net": 8, "=logistic": 7, "retinal_age": 1, "risk": 13}
    facts = ExplanationFacts.of(tables.read_provenance(study.layout.explanations))
    assert [name for name, model in facts.models.items() if model.sampled_orders] == ["risk"]


def test_the_base_value_is_the_mean_score_of_the_group_averages(study):
    sample = pd.read_parquet(study.layout.explanations).query("model == '=logistic' and in_sample")
    ranked = sample.assign(sex=sample.sex == "M").sort_values("score")[list(RISK_FACTORS)]
    averages = ranked.astype(float).groupby(np.repeat([0, 1, 2], [6, 5, 5])).mean()
    expected = Predictor(study.trained_models[0]).passes(None, averages.to_numpy()).mean()
    np.testing.assert_allclose(sample.base_value, expected, atol=1e-5)


def test_importance_is_aggregate_and_safe_to_open(study):
    text = Path(study.layout.importance).read_text()
    importance = tables.read_csv(study.layout.importance, ["model"]).set_index(["model", "feature"])
    sample = pd.read_parquet(study.layout.explanations).query("model == '<b>net' and in_sample")

    assert ",'=logistic," in text
    assert "eye" not in text
    assert "retinal_age" not in text
    assert importance.n.groupby("model").max().to_dict() == {
        "<b>net": 16,
        "=logistic": 16,
        "risk": 8,
    }
    values = importance.mean_abs_shapley["<b>net"]
    assert (values.idxmax(), values[IGNORED]) == ("photograph", 0)
    assert values["age"] == pytest.approx(np.abs(sample.shapley_age).mean())


def test_current_explanations_are_left_alone(study, capsys):
    files = [Path(study.layout.explanations), Path(study.layout.explanations_page)]
    before = [file.stat().st_mtime_ns for file in files]
    explain_study(study)
    write_explanations_page(study)
    assert [file.stat().st_mtime_ns for file in files] == before
    assert "up to date" in capsys.readouterr().err


def test_someone_who_withdraws_vanishes_even_if_their_photograph_was_chosen(study, copied):
    shown = pd.read_parquet(study.layout.explanations).dropna(subset="shown_as").iloc[0]
    other = next(name for name in ("<i>eye00.png", "<i>eye01.png") if name != shown.image_id)
    refreshed = copied(images=[other, shown.image_id])
    publish_cohort(refreshed, without=[shown.person_id])
    explained = explain(refreshed)
    assert shown.person_id not in set(explained.person_id)
    assert explained.dropna(subset="shown_as").image_id.tolist() == [other]
    assert set(explained.model) == {"<b>net"}, "by default, the model with most inputs"
    page = Path(refreshed.layout.explanations_page).read_text()
    assert "entry 2" in page
    name = shown.image_id.removeprefix("<i>")
    assert (
        name not in page + tables.read_provenance(refreshed.layout.explanations).model_dump_json()
    )


def test_a_photograph_damaged_since_scoring_is_one_message_without_its_name(copied):
    study = copied(images=["<i>eye05.png"])
    for crop in Path(study.output).rglob("*.npy"):
        crop.unlink()
    path = Path(study.cohorts["clinic"].path).with_name("<i>eye05.png")
    content, times = path.read_bytes(), (0, path.stat().st_mtime_ns)
    try:
        path.write_bytes(bytes(len(content)))
        os.utime(path, ns=times)
        with pytest.raises(StorageError, match=r"^A photograph that was scored[^<]*$"):
            explain_study(study)
    finally:
        path.write_bytes(content)
        os.utime(path, ns=times)


def test_explanations_on_ray_equal_those_of_a_small_job(copied, ray_cluster, monkeypatch):
    study = copied(people=4, per_outcome=1)
    alone = explain(study)
    Path(study.layout.explanations).unlink()
    monkeypatch.setattr("cvd_ray.resources.SMALL_JOB_SECONDS", -1)
    exact = alone.filter(regex="^shapley_|^score$|^image_id$").columns
    on_ray = explain(study)
    assert on_ray["grad_cam"].notna().any()
    assert alone[exact].equals(on_ray[exact])


def test_the_page_says_what_each_kind_of_score_is(study):
    page = Path(study.layout.explanations_page).read_text()
    sections = {part.partition("</h2>")[0].split()[-1]: part for part in page.split("<h2>")[1:]}
    risk, age = sections["risk"], sections["retinal_age"]
    expected = ("within 10 years", "sampled over 256", "0.5 (imputed)", "High score")
    assert all(words in risk for words in expected)
    assert any(words in risk for words in ("competing event at 4.2 years", "censored at 4.2 years"))
    assert all(words in age for words in ("predicted age", "true value", "gap", "saliency map"))
    assert "Shapley" not in age
    assert not any(words in risk + age for words in ("confident", "a control", "a case"))


def test_with_nothing_to_explain_the_page_says_so(copied):
    study = copied(models=[])
    assert explain(study).empty
    assert "No photograph is shown" in Path(study.layout.explanations_page).read_text()


def test_an_unknown_model_is_refused_with_the_nearest_name(copied):
    with pytest.raises(InputError, match="Did you mean 'risk'"):
        explain_study(copied(models="riks"))


def test_the_page_in_a_browser(study, program):
    from playwright.sync_api import sync_playwright

    address, heard = Path(study.layout.explanations_page).as_uri(), []
    shown = pd.read_parquet(study.layout.explanations).dropna(subset="shown_as")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=program("chromium")).new_page(
            offline=True
        )
        for event in ("console", "pageerror", "request"):
            page.on(event, lambda what: heard.append(getattr(what, "url", what)))
        page.goto(address)

        assert heard == [address]
        text = page.inner_text("body")
        assert text.startswith("This page is about individuals")
        assert all(part in text for part in ("Synthetic data", "not a medical device", MARKUP))
        assert page.locator("b, i, script, [onerror]").count() == 0
        assert page.locator("article").count() == len(shown)
        widths = page.eval_on_selector_all("img", "images => images.map(i => i.naturalWidth)")
        assert widths == [448] * 2 * shown.model.isin(["<b>net", "retinal_age"]).sum()
        for width in (1280, 688):  # The second is A4 within its margins.
            page.set_viewport_size({"width": width, "height": 900})
            overflowing = "boxes => boxes.filter(box => box.scrollWidth > box.clientWidth).length"
            assert page.eval_on_selector_all("html, article, .shapley", overflowing) == 0
