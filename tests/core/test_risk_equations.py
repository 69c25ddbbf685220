"""What `predict` does for any equation, apart from the published ones."""

import pandas as pd

from cvd_core import risk_equations
from cvd_core.clinical.equations import EQUATIONS
from cvd_core.clinical.equations.equation import Equation


def test_an_equation_need_not_take_sex(monkeypatch):
    by_age = Equation("by_age", "", "", "", ("age",), (), lambda given, region: given["age"] / 200)
    monkeypatch.setitem(EQUATIONS, by_age.name, by_age)
    predicted = risk_equations.predict(by_age.name, pd.DataFrame({"age": [50, 100]}))
    assert list(predicted["risk"]) == [0.25, 0.5]
