"""The manual's commands, study files and links are valid, and it leaves no key out."""

import dataclasses
import inspect
import re
import sys
import tomllib
import typing

import pytest
import typer.main
from pydantic import BaseModel

import cvd
from cvd_app import stages
from cvd_app.cli import app
from cvd_core.results import Results
from cvd_core.settings.definitions import DefinitionSettings
from cvd_core.study import Study
from tests.app.pages import blocks, commands
from tests.whole_study import ROOT, command

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@each_page
def test_commands_parse(page):
    known = typer.main.get_command(app).commands
    for name, *words in commands(page.read_text()):
        assert known[name].make_context(name, words).args == []


@each_page
def test_study_files_are_valid(page, tmp_path):
    cohort = {"role": "external", "format": "tables", "path": "records"}
    for block in blocks(page.read_text(), "toml"):
        given = tomllib.loads(block)
        given["cohorts"] = {k: cohort | v for k, v in given.get("cohorts", {"a": {}}).items()}
        for code_list in re.findall(r'icd10 = \{ file = "(.*?)"', block):
            (tmp_path / code_list).parent.mkdir(exist_ok=True)
            (tmp_path / code_list).write_text("code\nI50\n")
        assert Study.model_validate(given, context={"folder": str(tmp_path)}).cohorts


@each_page
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text().lower())
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]


def keys_of(annotation):
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        for key, field in annotation.model_fields.items():
            yield field.alias or key
            yield from keys_of(field.annotation)
    for argument in typing.get_args(annotation):
        yield from keys_of(argument)


def test_every_study_key_is_documented():
    words = set(re.findall(r"\w+", " ".join(page.read_text() for page in PAGES)))
    assert {*keys_of(Study), *keys_of(DefinitionSettings)} - words == set()


def test_the_reference_lists_every_argument_and_result():
    text = (ROOT / "docs/reference.md").read_text()
    for name, function in inspect.getmembers(stages, inspect.isfunction):
        if function.__module__ == stages.__name__ and not name.startswith("_"):
            arguments = ", ".join(
                str(each.replace(annotation=each.empty)).replace("'", '"')
                for each in inspect.signature(function).parameters.values()
            )
            assert f"`{name}({arguments})`" in text
    assert all(f"`{field.name}`" in text for field in dataclasses.fields(Results))


def test_import_cvd_gives_every_documented_function_and_loads_no_engine():
    code = "import sys, cvd; [getattr(cvd, name) for name in dir(cvd)]; print(*sys.modules)"
    loaded = command(sys.executable, "-c", code).stdout.split()
    assert not {"openvino", "pyspark", "ray", "tensorflow"} & set(loaded)
    documented = re.findall(r"\| `(\w+)\(", (ROOT / "docs/reference.md").read_text())
    assert len(documented) > 10 and set(documented) <= set(dir(cvd))
    assert cvd.run is stages.run
