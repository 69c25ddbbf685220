"""Simulated people with risk factors, three outcomes and what a photograph would show of them."""

import numpy as np
import pandas as pd
from scipy.special import expit

MARKUP = '<img src=x onerror="console.error(1)">$a$'
FORMULA = "=HYPERLINK(1)"
RARE = "Tristanian"
EFFECT = 0.6
"""The log hazard ratio of a unit of `risk`."""


def outcome_columns(risk, random, effect=EFFECT, prefix=""):
    count = len(risk)
    label = random.random(count) < expit(risk * effect / EFFECT - 1.8)
    event_time = random.exponential(45 * np.exp(-effect * risk))
    death = random.exponential(90, count)
    end = np.minimum(death, random.uniform(7, 14, count))
    event = np.select([event_time < end, death <= end], [1, 2], 0)
    return {
        f"{prefix}label": label.astype(int),
        f"{prefix}time_years": np.where(label, np.nan, np.minimum(event_time, end)),
        f"{prefix}event": np.where(label, np.nan, event),
    }


def ten_year_risk(risk):
    return 0.95 * -np.expm1(-10 / 45 * np.exp(EFFECT * risk))


def simulate_people(count, seed):
    random = np.random.default_rng(seed)
    age, retina = random.uniform(40, 75, count), random.normal(size=count)
    known = (age - 57) / 12
    ethnicity = random.choice(["White", MARKUP, FORMULA], count, p=[0.6, 0.2, 0.2]).astype(object)
    ethnicity[:3] = RARE
    return pd.DataFrame(
        {
            "person_id": [f"ID-{seed}{number:06}" for number in range(count)],
            "age": age,
            "sex": random.choice(["F", "M"], count),
            "sbp_mmhg": random.normal(135, 15, count),
            "cholesterol_mmol_l": np.r_[[np.nan] * 2, random.normal(5.5, 1, count - 2)],
            "hdl_mmol_l": random.normal(1.4, 0.2, count),
            "diabetes": random.binomial(1, 0.1, count),
            "hypertension": random.binomial(1, 0.3, count),
            "ethnicity": ethnicity,
            **outcome_columns(known + retina, random),
            "known": known,
            "retina": retina,
            "multimodal": expit(known + retina + random.normal(0, 0.3, count)),
            "clinical": expit(known),
        }
    )
