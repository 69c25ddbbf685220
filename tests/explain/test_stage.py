"""From a scored cohort to the table and the page, on Ray."""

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
from cvd_core.catalogue import RISK_FACTORS
from cvd_core.errors import InputError, StorageError
from cvd_core.inputs.manifests import read_manifest
from cvd_core.outputs import freshness
from cvd_core.outputs.explanations import PLAYERS, forget_withdrawn, shapley_column
from cvd_core.study import Study
from cvd_ray.explain.stage import explain_study
from cvd_ray.scoring.runtime import Head
from cvd_ray.scoring.stage import score_study
from tests.explain.conftest import IGNORED, SIZE, new_network

pytestmark = pytest.mark.slow

MARKUP = "<img src=x onerror=alert(1)>"
SHAPLEY = [shapley_column(player) for player in PLAYERS]


def write_photographs(folder):
    rng, rows = np.random.default_rng(0), []
    for n in range(16):
        image = f"<i>eye{n:02}.png"
        (folder / image).write_bytes(draw_fundus(n % 2, seed=500 + n, size=SIZE).encode())
        factors = ["FM"[n % 2], *rng.uniform([40, 110, 4, 1], [75, 170, 7, 2]), n % 2, n // 8]
        rows.append([f"{MARKUP}{n:02}", image, n // 2 % 2, "external", *factors])
    columns = ["person_id", "image", "label", "split", *RISK_FACTORS]
    pd.DataFrame(rows, columns=columns).to_csv(folder / "manifest.csv", index=False)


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
def study(ray_cluster, trained_model, tmp_path_factory):
    from cvd_ray.networks.saving import save_network

    folder = tmp_path_factory.mktemp("study")
    write_photographs(folder)
    for name, kind in (("=logistic", "logistic"), ("image", "image")):
        save_network(new_network(kind), str(folder / name), kind)
    models = ["=logistic", "image", trained_model]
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

    total = explained.base_value + explained[SHAPLEY].sum(axis=1)
    np.testing.assert_allclose(total, published.score, atol=1e-6)
    np.testing.assert_allclose(explained.low, published.low, atol=1e-6)
    np.testing.assert_allclose(explained.passes.map(np.mean), published.score, atol=1e-6)
    players = explained.groupby("model")[SHAPLEY].first().count(axis=1)
    assert players.to_dict() == {"<b>net": 8, "=logistic": 7, "image": 1}


def test_the_base_value_is_the_mean_score_of_the_group_averages(study):
    sample = pd.read_parquet(study.layout.explanations).query("model == '=logistic' and in_sample")
    ranked = sample.assign(sex=sample.sex == "M").sort_values("score")[list(RISK_FACTORS)]
    averages = ranked.astype(float).groupby(np.repeat([0, 1, 2], [6, 5, 5])).mean()
    expected = Head(study.trained_models[0]).passes(None, averages.to_numpy()).mean()
    np.testing.assert_allclose(sample.base_value, expected, atol=1e-5)


def test_importance_is_aggregate_and_safe_to_open(study):
    text = Path(study.layout.importance).read_text()
    importance = tables.read_csv(study.layout.importance, ["model"]).set_index(["model", "feature"])
    sample = pd.read_parquet(study.layout.explanations).query("model == '<b>net' and in_sample")

    assert ",'=logistic," in text
    assert "eye" not in text
    assert set(importance.n) == {16}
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
    forget_withdrawn(refreshed)
    assert Path(refreshed.layout.explanations_page).exists()

    publish_cohort(refreshed, without=[shown.person_id])
    forget_withdrawn(refreshed)
    assert not Path(refreshed.layout.explanations_page).exists()
    assert not Path(refreshed.layout.explanations).exists()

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


def test_a_few_rows_are_explained_without_ray_and_no_differently(copied, monkeypatch):
    study = copied(people=4, per_outcome=1)
    on_ray = explain(study)
    Path(study.layout.explanations).unlink()
    monkeypatch.setattr("cvd_ray.resources.only_local_cpus", lambda: True)
    monkeypatch.delattr("cvd_ray.explain.stage._on_ray")
    alone = explain(study)
    exact = alone.filter(regex="^shapley_|^score$|^image_id$").columns
    assert alone["grad_cam"].notna().any()
    assert alone[exact].equals(on_ray[exact])


def test_with_nothing_to_explain_the_page_says_so(copied):
    study = copied(models=[])
    assert explain(study).empty
    assert "No photograph is shown" in Path(study.layout.explanations_page).read_text()


def test_an_unknown_model_is_refused_with_the_nearest_name(copied):
    with pytest.raises(InputError, match="Did you mean 'image'"):
        explain_study(copied(models="imgae"))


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
        assert widths == [448] * 2 * (shown.model != "=logistic").sum()
        for width in (1280, 688):  # The second is A4 within its margins.
            page.set_viewport_size({"width": width, "height": 900})
            overflowing = "boxes => boxes.filter(box => box.scrollWidth > box.clientWidth).length"
            assert page.eval_on_selector_all("html, article, .shapley", overflowing) == 0
