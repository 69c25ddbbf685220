import re
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.metrics import roc_auc_score

from cvd_app import stages
from cvd_app.report.build import write_scores_report
from cvd_core.errors import InputError
from spark_etl.analysis.scores.request import Request
from spark_etl.analysis.stage import analyze_scores
from tests.analysis.samples import two_eyes
from tests.report.conftest import Report, analysed
from tests.report.people import FORMULA, MARKUP, simulate_people

PEOPLE = simulate_people(300, seed=5).rename(columns={"multimodal": "a"})
PEOPLE = PEOPLE[["person_id", "label", "time_years", "event", "a"]]


@pytest.fixture
def scores_report(report):
    return report("labels only").out


def test_the_auroc_is_that_of_the_scores(scores_report):
    people = simulate_people(903, seed=2)
    expected = [
        round(roc_auc_score(people["label"], people[m]), 3) for m in ("multimodal", "clinical")
    ]
    table = pd.read_csv(scores_report / "report/auroc.csv")
    assert table["AUROC"].tolist() == expected
    assert table["Rows"].tolist() == [905, 905]
    assert f"AUROC of {expected[0]:.3f} (95% CI" in (scores_report / "report.html").read_text()


@pytest.mark.parametrize(("unknown", "shown"), [(12, "10"), (3, "<8")])
def test_rows_without_an_outcome_are_counted(tmp_path, svg_only, unknown, shown):
    rows = PEOPLE[["person_id", "label", "a"]][:30].copy()
    rows.loc[: unknown - 1, "label"] = np.nan
    rows.loc[[0, 29], "a"] = np.nan
    counts = stages.analyze_scores(rows, "a", tmp_path).samples.iloc[0]
    fates = counts[["photographs", "no_outcome", "unscored", "analysed"]]
    assert fates.tolist() == [30, unknown, 1, 29 - unknown]
    table = pd.read_csv(tmp_path / "report/analysed.csv", dtype=str).iloc[0]
    assert table[["Rows", "Without a label or follow-up"]].tolist() == ["30", shown]


def test_names_stay_text_in_the_csv_files(scores_report):
    assert pd.read_csv(scores_report / "report/auroc.csv")["Model"].tolist() == [
        MARKUP,
        f"'{FORMULA}",
    ]
    for path in (scores_report / "report").glob("*.csv"):
        cells = pd.read_csv(path, dtype=str, header=None).stack()
        assert not cells[pd.to_numeric(cells, errors="coerce").isna()].str.match("[=+@-]").any()


def test_each_figure_is_saved_as_svg_as_pdf_and_as_png_at_300_dpi(scores_report):
    drawings = list((scores_report / "report").glob("*.svg"))
    assert len(drawings) == (scores_report / "report.html").read_text().count("<figure>") == 5
    for svg in drawings:
        assert ElementTree.parse(svg).getroot().tag.endswith("svg")
        pdf = svg.with_suffix(".pdf").read_bytes()
        assert pdf.startswith(b"%PDF") and b"/FontFile2" in pdf and b"/Type3" not in pdf
        with Image.open(svg.with_suffix(".png")) as png:
            assert png.info["dpi"] == pytest.approx((300, 300), abs=0.01)
            assert png.width == 2160


def test_a_survival_figure_says_how_far_it_may_lie_from_the_exact_curves(report):
    drawing = (report("follow-up only").files / "kaplan-meier.svg").read_text()
    bounds = [float(bound) for bound in re.findall(r"within ([\d.]+) of exact", drawing)]
    assert len(bounds) == drawing.count("Number at risk") > 0
    assert max(bounds) <= 0.1


def test_accuracy_is_not_worked_out_as_if_a_hidden_cell_were_empty(tmp_path, svg_only):
    label, positive = np.repeat([[1, 1, 0, 0], [1, 0, 1, 0]], [7, 7, 10, 20], axis=1)
    rows = pd.DataFrame(
        {"person_id": range(44), "label": label, "a": 0.2 + 0.6 * positive + np.arange(44) / 1000}
    )
    write_scores_report(analysed(rows, ["a"], tmp_path))
    shown = pd.read_csv(tmp_path / "report/threshold.csv").iloc[0]
    assert shown["Specificity"] == 0.67
    assert np.isnan(shown["Accuracy"])


def test_an_unchanged_report_is_kept_and_one_that_lost_a_file_is_mended(scores_report, tmp_path):
    moved = Path(shutil.copytree(scores_report, tmp_path / "moved"))
    page = moved / "report.html"
    written, before = page.stat().st_mtime_ns, page.read_bytes()
    write_scores_report(str(moved))
    assert page.stat().st_mtime_ns == written

    (moved / "report/roc.png").unlink()
    check = (
        "import sys; from cvd_app.report.build import write_scores_report as write; "
        "write(sys.argv[1]); assert not {'pyspark', 'ray', 'tensorflow'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", check, moved], check=True)
    assert (moved / "report/roc.png").exists()
    assert page.read_bytes() == before
    assert (moved / "report/roc.pdf").read_bytes() == (
        scores_report / "report/roc.pdf"
    ).read_bytes()


def test_a_new_analysis_removes_old_figures_but_not_the_users_files(scores_report, tmp_path):
    folder = Path(shutil.copytree(scores_report, tmp_path / "again"))
    (folder / "report/mine.csv").write_text("kept")
    write_scores_report(analysed(PEOPLE[:6], ["a"], folder))
    assert not list((folder / "report").glob("*.svg"))
    assert (folder / "report/mine.csv").exists()


def test_a_folder_without_an_analysis_is_refused(tmp_path):
    with pytest.raises(InputError, match="cvd analyze"):
        write_scores_report(str(tmp_path))


@pytest.mark.parametrize(
    ("rows", "options", "finding"),
    [
        (PEOPLE[PEOPLE["label"] == 0], {}, "had a Harrell's C"),
        (PEOPLE.assign(a=0.5, event=PEOPLE["event"] * 0), {}, "may be chance"),
        (PEOPLE.assign(a=1 - PEOPLE["a"]), {}, "worse than chance"),
        (PEOPLE.assign(label=np.arange(300) < 4).head(12), {}, "withheld, because it rests on"),
        (PEOPLE, {"horizon": 30}, "There is no estimate at 30 years"),
        (PEOPLE.assign(a=np.nan).fillna({"a": pd.Series([0.5])}), {}, "withheld|no main estimate"),
    ],
    ids=["no cases", "no events", "reversed", "tiny", "past the follow-up", "one score"],
)
def test_the_findings_say_what_could_not_be_had(rows, options, finding, tmp_path, svg_only):
    write_scores_report(analysed(rows, ["a"], tmp_path, **options), exact_counts=True)
    assert re.search(finding, Report(tmp_path).text("findings"))
    for page in ("report.html", "report-exact.html"):
        assert not re.findall(r"\b(nan|None|inf)\b", Report(tmp_path).text(page=page))


@pytest.mark.parametrize(("exact", "words"), [(True, "clustered by person"), (False, "all alike")])
def test_methods_and_captions_say_how_each_editions_bands_were_made(tmp_path, exact, words):
    analyze_scores(two_eyes(400), Request.of(columns="a", resamples=100), str(tmp_path))
    write_scores_report(str(tmp_path), exact_counts=exact)
    page = (tmp_path / ("report-exact.html" if exact else "report.html")).read_text()
    in_caption, in_methods = re.findall(r"The bands of survival curves are [^.]*", page)
    assert in_caption == in_methods and in_methods.endswith(words)
