import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pandas as pd
import pytest
from packaging.specifiers import SpecifierSet

from cvd_app import stages
from cvd_app.check import mention_possible_codes
from cvd_app.cli import main
from cvd_app.engine_log import engine_log
from cvd_app.synthetic.export import write_export
from cvd_app.template import study_template
from cvd_core.covariates import learn_covariate
from cvd_core.layout import Layout
from cvd_core.study import load_study
from cvd_ray.training.plan import Plan


def call(capsys, *words):
    with pytest.raises(SystemExit) as caught:
        main(list(map(str, words)))
    printed = capsys.readouterr()
    return caught.value.code, printed.out + printed.err


def test_help_imports_no_heavy_library():
    code = "import sys, cvd_app.cli; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"numpy", "pyarrow", "pydantic", "pyspark", "ray", "tensorflow"} & set(loaded)


@pytest.mark.parametrize("format", ["manifest", "tables", "ukb", "omop"])
def test_the_template_loads_and_its_commented_values_are_the_defaults(capsys, tmp_path, format):
    path = tmp_path / "study.toml"
    assert call(capsys, "init", path, "--format", format) == (0, f"{path}\n")
    plain = load_study(path)
    examples = r"(?!models|trained_models|images|withdrawals|censor_date|backbone)"
    without_tables = re.sub(r"(?m)^# \[.*\n(# .*\n)*", "", path.read_text())
    path.write_text(re.sub(rf"(?m)^# {examples}(\w+ = (?!\.\.\.))", r"\1", without_tables))
    assert "\npasses = 100" in path.read_text()
    assert (plain.training.backbone, plain.training.freeze_backbone) == ("vit", True)
    assert load_study(path).model_dump() == plain.model_dump()


def test_the_templates_own_tables_work_once_uncommented(tmp_path):
    text = re.sub(
        r"(?m)^# \[.*\n(# .*\n)*",
        lambda table: re.sub("(?m)^# ", "", table[0]),
        study_template("ukb"),
    )
    (tmp_path / "study.toml").write_text(f'outcomes = ["mace"]\n{text}')
    assert list(load_study(tmp_path / "study.toml").model_specs) == [
        "retina_risk",
        "retina_risk_twin",
    ]


def test_windows_is_told_of_wsl_before_anything_that_needs_unix():
    # Libraries are loaded first, since they would look for Windows's own modules.
    code = (
        "import asyncio, multiprocessing, os, signal, sys, psutil, typer;"
        "del signal.SIGHUP, signal.SIGKILL, os.sysconf; sys.platform = 'win32';"
        "from cvd_app.cli import main; main(['--help'])"
    )
    assert (
        "WSL 2"
        in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    )


def test_a_python_for_which_tensorflow_cannot_be_installed_is_refused():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    allowed = SpecifierSet(project["requires-python"])
    assert list(allowed.filter(["3.10", "3.11", "3.13.9", "3.14"])) == ["3.11", "3.13.9"]


def test_run_stops_at_a_problem_before_any_work(capsys, tmp_path):
    study = development_study(tmp_path, "label,diabetes", '[training]\ninit = "absent.safetensors"')
    status, message = call(capsys, "run", study)
    assert status == 2 and "absent.safetensors" in message
    assert not (tmp_path / "out/cohorts").exists()


def test_check_finds_identifiers_that_may_be_the_same_people(capsys, tmp_path):
    study = development_study(tmp_path, "label,diabetes", 'models = ["pce"]')
    text = study.read_text() + '\n[cohorts.b]\nrole="external"\nformat="manifest"\npath="m.csv"'
    study.write_text(text)
    status, message = call(capsys, "check", study)
    assert status == 2 and "set shared_ids" in message
    study.write_text(f"shared_ids = true\n{text}")
    assert call(capsys, "check", study)[0] == 0


def test_init_overwrites_nothing(capsys, tmp_path):
    (tmp_path / "study.toml").write_text("mine")
    assert call(capsys, "init", tmp_path / "study.toml")[0] == 2
    assert (tmp_path / "study.toml").read_text() == "mine"


def test_check_passes_a_sound_study_and_lists_every_problem_of_another(capsys, tmp_path):
    study = tmp_path / "study.toml"
    write_export(tmp_path, "tables", 200, images="empty")
    capsys.readouterr()
    status, message = call(capsys, "check", study)
    assert status == 0 and "No problems found." in message and "cvd: ICD-10 I20-I25" in message
    (tmp_path / "photographs").rename(tmp_path / "elsewhere")
    assert "Set `images` to the folder" in call(capsys, "check", study)[1]
    (tmp_path / "withdrawals.csv").unlink()
    study.write_text('trained_models = ["elsewhere"]\n' + study.read_text())
    status, message = call(capsys, "check", study)
    assert status == 2
    assert "withdrawals.csv" in message and "not a model folder" in message
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("run absent.toml", "There is no study file"),
        ("score", "Give a study file, or all of --model, --manifest, --out"),
        ("score study.toml --precision float32", "--precision is for use without a study file"),
        ("analyze --scores s.csv --out o", "all of --scores, --score, --out"),
    ],
)
def test_wrong_arguments_exit_with_2(capsys, words, message):
    status, printed = call(capsys, *words.split())
    assert status == 2 and message in printed


def test_engine_output_and_tracebacks_go_to_the_log(capfd, tmp_path):
    with pytest.raises(KeyError) as caught, engine_log(Layout(str(tmp_path)), "score"):
        subprocess.run(["echo", "engine noise"], check=True)
        raise KeyError("P" + "1234567")
    (log,) = (tmp_path / "work/logs").iterdir()
    assert "engine noise" in log.read_text() and "Traceback" in log.read_text()
    assert "KeyError" in log.read_text() and "P1234567" not in log.read_text()
    assert caught.value.__notes__ == [f"Where it arose is in {log}"]
    assert capfd.readouterr() == ("", "")


def development_study(folder, header, top=""):
    (folder / "m.csv").write_text(f"person_id,image,{header}\nA1,a.png,1,1\nB2,b.png,0,0\n")
    (folder / "a.png").touch()
    section = '[cohorts.a]\nrole="development"\nformat="manifest"\npath="m.csv"'
    (folder / "study.toml").write_text(f"{top}\n{section}")
    return folder / "study.toml"


def test_training_without_labels_is_a_problem_that_names_the_column(capsys, tmp_path):
    study = development_study(tmp_path, "CVD,diabetes")
    status, message = call(capsys, "check", study)
    assert status == 2 and "no row has a 'label'" in message
    assert call(capsys, "cohort", study)[0] == 0
    assert all("'label'" in model.obstacle for model in Plan(load_study(study)).models)
    second = 'outcomes = ["cvd", "gout"]\n[models.m]\ninputs = "diabetes"\noutcome = "gout"'
    assert (
        "a 'gout_label'"
        in call(capsys, "check", development_study(tmp_path, "label,diabetes", second))[1]
    )
    assert call(capsys, "check", development_study(tmp_path, "gout_label,diabetes", second))[0] == 0
    untrained = development_study(tmp_path, "CVD,diabetes", 'models=["pce"]')
    assert call(capsys, "check", untrained)[0] == 0


@pytest.mark.parametrize("command", ["check", "cohort"])
def test_a_misspelt_risk_factor_is_a_note(capsys, tmp_path, command):
    status, message = call(capsys, command, development_study(tmp_path, "label,Hypertention"))
    assert status == 0 and "There is no follow-up" in message
    assert "'Hypertention' is not used. If it is hypertension, rename it" in message
    assert "rename" not in call(capsys, command, development_study(tmp_path, "label,dbp_mmhg"))[1]


@pytest.mark.parametrize("source", ["m.csv", "extras.csv"])
def test_a_category_coded_in_numbers_is_pointed_out_and_can_be_declared(capsys, tmp_path, source):
    def learnt(declaration):
        (tmp_path / "study.toml").write_text(f"{declaration}\n{text}")
        study = load_study(tmp_path / "study.toml")
        stages.cohort(study)
        mention_possible_codes(study)
        covariate = learn_covariate("smoking", Plan(study).rows, impute=False)
        return covariate.categories, "[variables.smoking]" in capsys.readouterr().err

    people = pd.DataFrame({"person_id": range(80), "smoking": [0, 1, 2, None, -999] * 16})
    manifest = people.assign(image=[f"{n}.png" for n in range(80)], label=[0, 1] * 40)
    text = '[models.m]\ninputs = "smoking"\nmethod = "logistic"\n'
    text += '[cohorts.a]\nrole = "development"\nformat = "manifest"\npath = "m.csv"\n'
    if source == "extras.csv":
        people.to_csv(tmp_path / source, index=False)
        manifest, text = manifest.drop(columns="smoking"), f'{text}extras.file = "{source}"'
    manifest.to_csv(tmp_path / "m.csv", index=False)
    assert learnt("") == ((), True)
    assert learnt("[variables.smoking]\ncategory = true") == (("0", "1", "2"), False)
