import numpy as np
import pandas as pd
import pytest

from cvd_core.clinical.equations import EQUATIONS
from cvd_core.errors import InputError
from cvd_core.risk_equations import pce_category, predict

MMOL_L = 0.02586
PERSON = {
    "sex": "F",
    "age": 55,
    "sbp_mmhg": 120,
    "cholesterol_mmol_l": 213 * MMOL_L,
    "hdl_mmol_l": 50 * MMOL_L,
    "smoker": 0,
    "diabetes": 0,
    "bp_treated": 0,
    "ethnicity": "White",
    "statin": 0,
    "egfr": 90,
    "bmi": 35,
}
PREVENT_EXAMPLE = {
    "age": 50,
    "sbp_mmhg": 160,
    "bp_treated": 1,
    "diabetes": 1,
    "cholesterol_mmol_l": 200 * MMOL_L,
    "hdl_mmol_l": 45 * MMOL_L,
}
SCORE2_EXAMPLE = {"age": 50, "cholesterol_mmol_l": 6.3, "hdl_mmol_l": 1.4, "sbp_mmhg": 140}


def predict_one(name, region="low", **changes):
    return predict(name, pd.DataFrame([PERSON | changes]), region).iloc[0]


@pytest.mark.parametrize(
    ("name", "changes", "percent", "tolerance"),
    [
        ("pce", {}, 2.1, 0.05),
        ("pce", {"ethnicity": "Black"}, 3.0, 0.05),
        # The guideline prints 5.3, though its own coefficients give 5.38.
        ("pce", {"sex": "M"}, 5.3, 0.1),
        ("pce", {"sex": "M", "ethnicity": "Black"}, 6.1, 0.05),
        ("score2", SCORE2_EXAMPLE | {"smoker": 1}, 4.33, 0.005),
        ("score2", SCORE2_EXAMPLE | {"smoker": 1, "sex": "M"}, 6.31, 0.005),
        ("prevent_ascvd", PREVENT_EXAMPLE, 9.20, 0.005),
        ("prevent_ascvd", PREVENT_EXAMPLE | {"sex": "M"}, 10.19, 0.005),
        # The supplement's woman, as the R package preventr prints her risks.
        ("prevent", PREVENT_EXAMPLE, 14.7, 0.05),
        ("prevent_heart_failure", PREVENT_EXAMPLE, 8.1, 0.05),
        (
            "framingham",
            {"age": 61, "sbp_mmhg": 124, "smoker": 1}
            | {"cholesterol_mmol_l": 180 * MMOL_L, "hdl_mmol_l": 47 * MMOL_L},
            10.48,
            0.005,
        ),
    ],
)
def test_the_papers_worked_examples(name, changes, percent, tolerance):
    assert 100 * predict_one(name, **changes).risk == pytest.approx(percent, abs=tolerance)


def test_every_reference_case(reference_data):
    cases = pd.read_csv(reference_data / "stats" / "risk-equations-cases.csv")
    unit = np.where(cases.lipid_unit == "mg/dL", MMOL_L, 1)
    cases = cases.assign(
        cholesterol_mmol_l=cases.total_cholesterol * unit,
        hdl_mmol_l=cases.hdl * unit,
        sbp_mmhg=cases.sbp,
        ethnicity=cases.race,
    )
    assert cases.equation.nunique() == 4
    for (equation, region), rows in cases.groupby(["equation", "region"], dropna=False):
        percent = 100 * predict(equation.removesuffix("_cvd"), rows, region).risk
        np.testing.assert_allclose(percent, rows.computed_percent, atol=1e-6, rtol=0)
        assert not ((percent - rows.published_percent).abs() > rows.tolerance_percent).any()


@pytest.mark.parametrize("sex", ["female", "male"])
@pytest.mark.parametrize(
    ("name", "endpoint"),
    [
        ("prevent", "total_cvd"),
        ("prevent_ascvd", "ascvd"),
        ("prevent_heart_failure", "heart_failure"),
    ],
)
@pytest.mark.parametrize(
    ("changes", "pressure", "size", "kidneys"),
    [
        ({"sbp_mmhg": 100, "bmi": 20, "egfr": 30}, (-0.5, -1), (-1, 0), (2, 2)),
        ({"sbp_mmhg": 170, "bmi": 35, "egfr": 105}, (0, 2), (1, 1), (0, -1)),
    ],
)
def test_every_coefficient_of_prevent(
    reference_data, sex, name, endpoint, changes, pressure, size, kidneys
):
    beta = pd.read_csv(reference_data / "stats" / "prevent-10-year.csv")[f"{sex}_{endpoint}"]
    person = {"sex": sex[0].upper(), "age": 75, "cholesterol_mmol_l": 6.6, "hdl_mmol_l": 1.6}
    person |= dict.fromkeys(["diabetes", "smoker", "bp_treated", "statin"], 1)
    with_age = 2 * np.array([1.5, 1, pressure[1], 1, 1, size[1], kidneys[0]])
    terms = [2, 1.5, 1, *pressure, 1, 1, *size, *kidneys, 1, 1, pressure[1], 1.5, *with_age, 1]
    expected = 1 / (1 + np.exp(-beta @ terms))
    assert predict_one(name, **person, **changes).risk == pytest.approx(expected)


@pytest.mark.parametrize(
    ("name", "changes", "reason"),
    [
        ("pce", {"age": 39.99}, "age outside 40-79"),
        ("pce", {"age": 79.99}, None),
        ("pce", {"age": 80}, "age outside 40-79"),
        ("pce", {"cholesterol_mmol_l": 130 * MMOL_L, "hdl_mmol_l": 100 * MMOL_L}, None),
        ("pce", {"cholesterol_mmol_l": 321 * MMOL_L}, "cholesterol_mmol_l outside 130-320 mg/dL"),
        ("pce", {"sbp_mmhg": 201}, "sbp_mmhg outside 90-200 mmHg"),
        ("pce", {"bp_treated": None}, "missing bp_treated"),
        ("pce", {"sex": None, "age": 20}, "missing sex"),
        ("framingham", {"age": 75}, "age outside 30-74"),
        ("prevent", {"egfr": 14}, "egfr outside 15-140 mL/min/1.73 m2"),
        ("prevent", {"statin": None}, "missing statin"),
        ("prevent", {"bmi": None}, None),
        ("prevent_heart_failure", {"bmi": 40}, "bmi outside 18.5-39.9 kg/m2"),
        ("prevent_heart_failure", {"hdl_mmol_l": None, "statin": None}, None),
        ("score2", {"age": 70}, "age outside 40-69"),
        ("score2", {"bp_treated": None}, None),
        ("score2", {"diabetes": 1}, "SCORE2 is not for people with diabetes"),
    ],
)
def test_a_row_has_a_risk_or_a_reason(name, changes, reason):
    row = predict_one(name, **changes)
    assert row.reason == reason
    assert np.isnan(row.risk) == (reason is not None)


@pytest.mark.parametrize(
    ("ethnicity", "equations"),
    [
        *(
            (label, "Black")
            for label in ("BLACK/AFRICAN AMERICAN", "Caribbean", "non-Hispanic black")
        ),
        *((label, "White") for label in ("Asian", "White and Black African", "non-Black", None)),
    ],
)
def test_which_pooled_equations_an_ethnicity_gets(ethnicity, equations):
    assert (
        predict_one("pce", ethnicity=ethnicity).risk == predict_one("pce", ethnicity=equations).risk
    )


def test_score2_never_guesses_its_region():
    with pytest.raises(InputError, match="region"):
        predict_one("score2", region=None)


@pytest.mark.parametrize("name", EQUATIONS)
def test_no_rows_give_no_risks(name):
    assert predict(name, pd.DataFrame([PERSON]).iloc[:0], "low").empty


def test_pce_categories_begin_at_their_cut_points():
    found = pce_category(pd.Series([0.0499, 0.05, 0.075, 0.1999, 0.2, np.nan]))
    assert found.tolist()[:5] == ["low", "borderline", "intermediate", "intermediate", "high"]
    assert pd.isna(found.iloc[5])


def test_an_unknown_equation_is_refused_with_the_known_ones():
    with pytest.raises(InputError, match="pce, framingham, score2"):
        predict("qrisk", pd.DataFrame())
