import numpy as np
import pandas as pd
import pytest

from cvd_app.report.disclosure.curves import decision, net_benefit


def test_a_model_that_treats_everyone_has_the_net_benefit_of_treating_everyone():
    positives, events = np.array([132, 110, 60, 20]), np.array([28, 26, 18, 9])
    stored = pd.DataFrame({"threshold": [0.01, 0.1, 0.2, 0.3], "positives": positives}).assign(
        n=132, events=28, observed=28 / 132, positive_events=events
    )
    lowest = net_benefit(stored.assign(observed_positive=events / positives)).loc[0]
    assert lowest.net_benefit == pytest.approx(lowest.net_benefit_all)
    assert lowest.net_benefit == pytest.approx((28 - 104 / 99) / 132, abs=0.02)


@pytest.mark.parametrize("cases", range(28, 33))
def test_so_has_one_that_refers_everyone(cases):
    stored = pd.DataFrame(
        {"threshold": [0.01, 0.1, 0.2, 0.3], "tp": [cases, 26, 18, 9], "fp": [104, 84, 42, 11]}
    )
    lowest = decision(stored.assign(cases=cases, controls=104)).loc[0]
    assert lowest.net_benefit == pytest.approx(lowest.net_benefit_all)
    assert lowest.net_benefit == pytest.approx((cases - 104 / 99) / (cases + 104), abs=0.03)
