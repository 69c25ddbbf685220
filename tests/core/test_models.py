"""The [models] table: what each entry resolves to, and what is refused."""

import tomllib

import pytest
from pydantic import ValidationError

from cvd_core.models import RISK_FACTORS
from cvd_core.study import Study


def study(text, format="manifest"):
    cohorts = {"a": {"role": "development", "format": format, "path": "records"}}
    return Study.model_validate(tomllib.loads(text) | {"cohorts": cohorts})


def test_the_default_models_are_the_papers_and_two_more_equations():
    specs = study("").model_specs
    numbered = {spec.paper_number: name for name, spec in specs.items() if spec.paper_number}
    assert [numbered[n] for n in range(1, 10)] == [
        *("logistic", "image", "clinical", "ensemble", "multimodal", "pce"),
        *("clinical_all", "multimodal_all", "noninvasive_all"),
    ]
    assert set(specs) - set(numbered.values()) == {"score2", "framingham", "noninvasive_all_twin"}
    assert {name: spec.baseline for name, spec in specs.items() if spec.baseline} == {
        "ensemble": "logistic",
        "multimodal": "clinical",
        "multimodal_all": "clinical_all",
        "noninvasive_all": "noninvasive_all_twin",
    }


def test_a_list_of_names_and_empty_tables_say_the_same():
    tables = study("[models.multimodal]\n[models.pce_recalibrated]")
    assert tables.model_specs == study('models = ["pce", "multimodal"]').model_specs
    assert list(tables.model_specs) == ["clinical", "multimodal", "pce"]


def test_an_ensemble_brings_its_members():
    assert list(study('models = ["ensemble"]').model_specs) == ["logistic", "image", "ensemble"]


RETINA = """
outcomes = ["stroke", "death"]
[models.retina]
inputs = ["photograph", "age", "bmi"]
target = "incident"
method = "cox"
outcome = "death"
impute = true
"""


def test_a_twin_differs_only_in_the_photograph():
    retina, twin = study(RETINA).model_specs.values()
    assert (retina.baseline, twin.twin_of, twin.inputs) == ("retina_twin", "retina", ("age", "bmi"))
    assert (twin.target, twin.method, twin.outcome, twin.impute) == ("incident", "cox", "death", 1)


@pytest.mark.parametrize(("impute", "baseline"), [("true", "base"), ("false", "retina_twin")])
def test_the_studys_own_model_is_the_twin_only_if_all_else_is_equal(impute, baseline):
    base = 'inputs = ["bmi", "age"]\ntarget = "incident"\nmethod = "cox"\noutcome = "death"'
    specs = study(f"{RETINA}[models.base]\n{base}\nimpute = {impute}").model_specs
    assert specs["retina"].baseline == baseline


def test_a_named_baseline_replaces_the_twin_and_is_scored():
    specs = study(f'{RETINA}baseline = "pce_recalibrated"').model_specs
    assert list(specs) == ["pce", "retina"]


def test_a_built_in_model_with_another_question_is_not_the_papers():
    spec = study('[models.multimodal]\ntarget = "incident"').model_specs["multimodal"]
    assert (spec.covariates, spec.score_kind, spec.paper_number) == (RISK_FACTORS, "risk", None)


def test_default_models_do_not_predict_a_disease_from_itself():
    specs = study('outcomes = ["diabetes"]').model_specs
    assert set(RISK_FACTORS) - set(specs["multimodal"].inputs) == {"diabetes"}
    assert specs["multimodal"].baseline == "clinical"


def test_a_past_diagnosis_is_a_fair_input_for_future_risk():
    text = '[models.m]\ninputs = ["stroke", "diabetes"]\ntarget = "incident"'
    assert study(text, "tables").input_definitions == ["stroke"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('inputs = ["age"]\ntarget = "age"', "it is the target"),
        ('inputs = ["Age"]\ntarget = "age"', "it is the target"),
        ('inputs = ["Stroke"]', "shares a code with the target"),
        ('inputs = ["Time (years)"]\ntarget = "incident"', "after the index date"),
        ('inputs = ["cvd"]', "it is the target"),
        ('inputs = ["label"]', "is an outcome's label"),
        ('inputs = ["stroke"]', "shares a code with the target"),
        ('inputs = ["event"]', "after the index date"),
        ('inputs = ["cvd_time_years"]\ntarget = "incident"', "after the index date"),
        ('inputs = ["first_stroke_date"]', "after the index date"),
        ('inputs = ["person_id"]', "cannot be an input"),
        ('inputs = ["age"]\ntarget = "time_years"', "is no measurement"),
        ('column = "event"', "is no risk"),
        ('column = "qrisk3"\ninputs = ["age"]', "is not trained"),
        ('target = "incident"', "It needs inputs"),
        ('inputs = ["age"]\nmethod = "cox"', 'needs target = "incident"'),
        ('inputs = ["age"]\noutcome = "stroke"', "is not in outcomes"),
        ('inputs = ["age"]\nbaseline = "clinicle"', "Did you mean 'clinical'?"),
        ('inputs = ["age"]\nbaseline = "m"', "its own baseline"),
    ],
)
def test_a_model_that_makes_no_sense_is_refused(text, message):
    with pytest.raises(ValidationError) as caught:
        study(f"[models.m]\n{text}")
    assert message in str(caught.value)


def test_hypertension_leaks_heart_failure_only_where_it_comes_from_codes():
    text = 'outcomes = ["heart_failure"]\nmodels = ["clinical"]'
    assert "hypertension" in study(text).model_specs["clinical"].inputs
    with pytest.raises(ValidationError, match="shares a code"):
        study(text, "tables")


def test_only_records_need_an_outcomes_codes():
    assert study('outcomes = ["retinopathy"]').primary_outcome == "retinopathy"
    with pytest.raises(ValidationError, match=r"has no \[definitions.retinopathy"):
        study('outcomes = ["retinopathy"]', "tables")


def test_a_baseline_must_learn_the_same_outcome():
    text = """
        outcomes = ["cvd", "stroke"]
        models.image = { outcome = "stroke", baseline = "logistic" }
        models.multimodal = { baseline = "logistic" }
    """
    with pytest.raises(ValidationError, match="logistic learns stroke, not cvd"):
        study(text)


def test_an_equation_is_judged_on_its_own_endpoint_if_the_study_has_it():
    text = 'outcomes = ["cvd", "heart_failure"]\nmodels = ["pce", "prevent_heart_failure"]'
    assert [spec.outcome for spec in study(text).model_specs.values()] == ["cvd", "heart_failure"]
