import pytest

from cvd_core.errors import InputError
from cvd_core.study import load_study

COHORT = '\n[cohorts.a]\nrole = "development"\nformat = "manifest"\npath = "m.csv"\n'


def load(tmp_path, text, encoding="utf-8"):
    (tmp_path / "study.toml").write_text(text, encoding)
    return load_study(tmp_path / "study.toml")


def test_paths_are_relative_to_the_study_file_even_as_notepad_saves_it(tmp_path):
    study = load(tmp_path, COHORT.replace("\n", "\r\n"), "utf-8-sig")
    assert (study.output, study.cohorts["a"].path) == (f"{tmp_path}/out", f"{tmp_path}/m.csv")


def test_defaults_are_the_papers(tmp_path):
    study = load(tmp_path, COHORT)
    training = study.training
    assert (training.backbone, training.image_size) == ("densenet169", 448)
    assert (training.init, study.scoring.passes) == ("autoencoder", 100)


def test_a_preset_only_sets_ordinary_settings_and_yields_to_them(tmp_path):
    study = load(tmp_path, f'preset = "paper"{COHORT}[definitions]\nmeasurement = "before"')
    assert study.definitions.measurement == "before"
    assert not study.definitions.exclude_reported_cvd
    assert (study.analysis.unit, study.training.recipe) == ("photograph", "paper")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"sede = 1{COHORT}", "Unknown key 'sede'. Did you mean 'seed'?"),
        (f"{COHORT}[training]\nepoch = 2", "training: Unknown key 'epoch'. Did you mean 'epochs'?"),
        (f'models = ["multimodel"]{COHORT}', "Did you mean 'multimodal'?"),
        (f'output = "gs://b"{COHORT}', "output: must be a local path or an s3:// address"),
        (f'trained_models = ["x/image"]{COHORT}', "would also be trained here"),
        (COHORT.replace("cohorts.a", 'cohorts."../a"'), "names a folder"),
        (
            f'{COHORT}[training]\nunit = "person"',
            "or under [variables.NAME] or under [analysis].",
        ),
        (f"{COHORT}seed = 1", "It belongs at the top of the file"),
        (f"epochs = 1{COHORT}", "Unknown key 'epochs'. It belongs under [training]."),
        (f'{COHORT}image = "a"', "Did you mean 'images'? Otherwise it belongs under"),
        ("seed = 1", "cohorts: is required"),
        ("seed = ", "not valid UTF-8 TOML"),
    ],
)
def test_a_mistake_is_named(tmp_path, text, message):
    with pytest.raises(InputError) as caught:
        load(tmp_path, text)
    assert message in str(caught.value)


@pytest.mark.parametrize(
    ("line", "key"),
    [
        ('censor_date = "31/10/2022"', "censor_date"),
        (
            'censor_date = { england = "31/10/2022", scotland = 2022-08-31, wales = 2022-05-31 }',
            "censor_date.england",
        ),
        ('filters = { column = "photo_date", min = "31/10/2022" }', "filters.0.min"),
    ],
)
def test_a_miswritten_date_is_one_problem_and_shows_the_right_form(tmp_path, line, key):
    with pytest.raises(InputError) as caught:
        load(tmp_path, COHORT + line)
    _, problem = str(caught.value).splitlines()
    assert problem.startswith(f"  cohorts.a.{key}: write a") and "2022-10-31" in problem


def test_a_table_in_place_of_the_study_file_points_to_the_option_for_it(tmp_path):
    (tmp_path / "scores.csv").write_text("person_id,score\n1,0.5\n")
    with pytest.raises(InputError, match=r"is a table, not a study file.*--scores"):
        load_study(tmp_path / "scores.csv")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a = " + "[" * 100_000 + "]" * 100_000, "more than 20 deep"),
        ("a = " + "{ a = " * 30 + "1" + " }" * 30, "more than 20 deep"),
        ("a." * 500_000 + "a = 1", "more than 20 deep"),
        ("[" + '"a" . ' * 200_000 + "a]", "more than 20 deep"),
        ("#" * 3_000_000, "larger than the 2 MB"),
        ("seed = " + "9" * 5_000, "not valid"),
    ],
    ids=["lists", "tables", "dotted key", "header", "size", "number"],
)
def test_a_study_file_past_the_limits_is_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        load(tmp_path, text)
