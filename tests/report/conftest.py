import html
import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import pandas as pd
import pytest

from cvd_app.report import drawing
from cvd_app.report.build import write_scores_report, write_study_report
from cvd_core.results import load_results
from spark_etl.analysis.scores.request import Request
from spark_etl.analysis.stage import analyze_scores, analyze_study
from tests.report.people import FORMULA, MARKUP, simulate_people, ten_year_risk
from tests.report.studies import DESIGNS, store_importance, store_study


def _labels_only():
    people = simulate_people(903, seed=2).drop(columns=["time_years", "event"])
    rows = people.rename(columns={"multimodal": MARKUP, "clinical": FORMULA})
    return rows, [MARKUP, FORMULA], {}


def _follow_up_only():
    people = simulate_people(1804, seed=3).dropna(subset="event")
    return people[["person_id", "age", "sex", "time_years", "event", "retina"]], ["retina"], {}


def _risks_of_two_eyes():
    people = simulate_people(1203, seed=4).dropna(subset="event")
    rows = pd.concat([people, people.assign(retina=0.8 * people["retina"])])
    rows = rows.assign(new=ten_year_risk(rows.known + rows.retina), old=ten_year_risk(rows.known))
    options = {"horizon": 10, "baseline": "old", "outcome": "stroke"}
    return rows[["person_id", "time_years", "event", "new", "old"]], ["new", "old"], options


TABLES_OF_SCORES = {
    "labels only": _labels_only,
    "follow-up only": _follow_up_only,
    "risks of two eyes": _risks_of_two_eyes,
}
UNLIKE = [*DESIGNS, *TABLES_OF_SCORES]


@dataclass(frozen=True)
class Report:
    out: Path
    study: object = None

    @property
    def page(self):
        return self.out / "report.html"

    @property
    def files(self):
        return self.out / "report"

    @property
    def results(self):
        return load_results(str(self.out))

    def text(self, section=None, page="report.html"):
        """What a reader sees, in one section or on the whole page."""
        markup = (self.out / page).read_text()
        part = f'<section id="{section}">(.*?)</section>' if section else "<body>(.*)</body>"
        words = re.sub(
            r"<style.*?</style>|<[^>]+>", " ", re.search(part, markup, re.S)[1], flags=re.S
        )
        return " ".join(html.unescape(words).split())

    def table(self, name, folder="report", **options):
        return pd.read_csv(self.out / folder / f"{name}.csv", **options)


def analysed(rows, columns, folder, **options):
    """The folder in which the analysis of a table of scores is stored."""
    analyze_scores(rows, Request.of(columns=columns, resamples=100, **options), str(folder))
    return str(folder)


def build_report(name, folder):
    if name in TABLES_OF_SCORES:
        rows, columns, options = TABLES_OF_SCORES[name]()
        write_scores_report(analysed(rows, columns, folder, **options))
        return Report(folder)
    study = store_study(folder, DESIGNS[name])
    analyze_study(study)
    if name == "paper":
        store_importance(study)
    write_study_report(study)
    return Report(Path(study.output), study)


@pytest.fixture
def svg_only(monkeypatch):
    """The other formats are most of a report's cost, and are tested on one report."""
    monkeypatch.setattr(drawing, "FORMATS", {"svg": drawing.FORMATS["svg"]})


@pytest.fixture(scope="session")
def report(tmp_path_factory):
    """Gives the report of one of `UNLIKE`, which is built once."""

    @cache
    def built(name):
        with pytest.MonkeyPatch.context() as patch:
            if name != "labels only":
                patch.setattr(drawing, "FORMATS", {"svg": drawing.FORMATS["svg"]})
            return build_report(name, tmp_path_factory.mktemp("report"))

    return built
