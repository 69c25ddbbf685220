import pyarrow as pa
import pytest
from pydantic import TypeAdapter, ValidationError

from cvd_core.clinical.variables import BUILT_IN_VARIABLES, variables_of, with_derived
from cvd_core.inputs.readings import parse_variable
from cvd_core.settings.variables import Variables


def declared(**sections):
    return variables_of(TypeAdapter(Variables).validate_python(sections))


def test_egfr_follows_ckd_epi_2021_on_both_sides_of_each_knot():
    people = {
        "creatinine_umol_l": [88.4 * mg_dl for mg_dl in (0.6, 1.0, 0.7, 2.0, 1.0)],
        "age": [40.0, 60.0, 40.0, 60.0, None],
        "sex": ["F", "F", "M", "M", "M"],
    }
    egfr = with_derived(pa.table(people), BUILT_IN_VARIABLES)["egfr"].to_pylist()
    by_hand = [
        143.704 * (0.6 / 0.7) ** -0.241 * 0.77976,
        143.704 * (1.0 / 0.7) ** -1.2 * 0.68856,
        142 * (0.7 / 0.9) ** -0.302 * 0.77976,
        142 * (2.0 / 0.9) ** -1.2 * 0.68856,
    ]
    assert egfr[:4] == pytest.approx(by_hand, rel=1e-4)
    assert egfr[4] is None


@pytest.mark.parametrize(
    ("name", "cell", "unit", "value"),
    [
        ("hba1c_mmol_mol", "7.0 %", "percent", 53),
        ("creatinine_umol_l", "1,5", "MG/DL", 132.6),
        ("creatinine_umol_l", "80", "µmol/l", 80),
        ("creatinine_umol_l", "80 µmol/L", None, 80),
        ("bmi", "31 kg/m2", "kg/m^2", 31),
        ("sbp_mmhg", "120/80", "mm[Hg]", 120),
        ("dbp_mmhg", "120 / 80 mmHg", None, 80),
    ],
)
def test_readings_reach_the_variables_own_unit(name, cell, unit, value):
    parsed = parse_variable(pa.array([cell]), "here", BUILT_IN_VARIABLES[name], unit)
    assert parsed.strict()[0].as_py() == pytest.approx(value, abs=0.01)


@pytest.mark.parametrize(
    ("name", "cell"), [("hba1c_mmol_mol", "6.5"), ("creatinine_umol_l", "1.1")]
)
def test_a_value_in_the_other_unit_is_a_bad_cell(name, cell):
    assert parse_variable(pa.array([cell]), "here", BUILT_IN_VARIABLES[name]).count.bad == 1


def test_a_variable_without_a_range_takes_no_code_for_missing_as_a_value():
    parsed = parse_variable(
        pa.array(["-3.5", "-999", None, "999"]), "here", declared(own={})["own"]
    )
    assert (parsed.values.to_pylist(), parsed.count.bad) == ([-3.5, None, None, 999], 1)


def test_a_built_in_variable_keeps_the_keys_that_are_not_given():
    variables = declared(bmi={"range": [15, 60]}, egfr={"ukb_field": 9}, waist_cm={"ukb_field": 48})
    assert variables["bmi"].range == (15, 60)
    assert variables["bmi"].ukb_fields == BUILT_IN_VARIABLES["bmi"].ukb_fields
    assert (variables["egfr"].source, variables["egfr"].derive) == ("reading", None)
    assert [field.number for field in variables["waist_cm"].ukb_fields] == [48]


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({"waist": {"range": [200, 40]}}, "lowest value first"),
        ({"label": {}}, "its own use"),
        ({"smoker": {"ukb_field": 1239}}, "no measurement"),
        ({"hdl": {}}, "hdl_mmol_l"),
        ({"bmi": {"unit": "lb/in2"}}, "always in"),
        ({"bmi": {"category": True}}, "always in"),
        ({"centre": {"category": True, "ukb_field": 54}}, "only a title"),
        ({"Waist size": {}}, "lower-case"),
    ],
)
def test_a_wrong_variable_is_refused(sections, message):
    with pytest.raises(ValidationError, match=message):
        declared(**sections)
