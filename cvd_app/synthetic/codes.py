"""The ICD codes of made-up records, listed by meaning so that the truth needs no code matching."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

_NAMED = {
    "cvd": {
        "I20.0": "Unstable angina",
        "I21.9": "Acute myocardial infarction, unspecified",
        "I25.1": "Atherosclerotic heart disease",
        "I25.9": "Chronic ischaemic heart disease, unspecified",
        "I63.9": "Cerebral infarction, unspecified",
        "I64": "Stroke, not specified as haemorrhage or infarction",
        "410.9": "Acute myocardial infarction",
        "434.9": "Occlusion of cerebral arteries, unspecified",
    },
    "old_event": {
        "I25.2": "Old myocardial infarction",
        "I69.4": "Sequelae of stroke",
        "412.9": "Old myocardial infarction",
        "438.9": "Late effects of cerebrovascular disease",
    },
    "retinal": {
        "H33.0": "Retinal detachment with retinal break",
        "H35.3": "Degeneration of macula and posterior pole",
        "H43.1": "Vitreous haemorrhage",
        "361.0": "Retinal detachment with retinal defect",
        "362.5": "Degeneration of macula and posterior pole",
        "379.23": "Vitreous haemorrhage",
    },
    "diabetes": {"E11.9": "Type 2 diabetes, without complications", "250.0": "Diabetes mellitus"},
    "hypertension": {"I10": "Essential (primary) hypertension", "401.9": "Essential hypertension"},
    "heart_failure": {
        "I50.0": "Congestive heart failure",
        "I50.9": "Heart failure, unspecified",
        "428.0": "Congestive heart failure",
    },
    # Neighbours of the codes above, which a careless match takes for them.
    "near_miss": {
        "I26.9": "Pulmonary embolism",
        "I62.9": "Intracranial haemorrhage, unspecified",
        "I70.0": "Atherosclerosis of aorta",
        "H35.0": "Background retinopathy",
        "H43.3": "Other vitreous opacities",
        "E16.2": "Hypoglycaemia, unspecified",
        "041.0": "Streptococcal infection",
        "415.1": "Pulmonary embolism and infarction",
        "432.1": "Subdural haemorrhage",
        "362.6": "Peripheral retinal degenerations",
        "379.24": "Other vitreous opacities",
    },
}
_UNRELATED = [
    *(f"{chapter}{number / 10:04.1f}" for chapter in "CDJKLMNRSZ" for number in range(0, 960, 2)),
    *(f"{number / 10:.1f}" for number in range(4600, 7600, 3)),
]

CODES = pd.DataFrame(
    [(meaning, *entry) for meaning, entries in _NAMED.items() for entry in entries.items()]
    + [("unrelated", code, "Other condition, unspecified") for code in _UNRELATED],
    columns=["meaning", "dotted", "title"],
).assign(
    code=lambda codes: codes["dotted"].str.replace(".", ""),
    version=lambda codes: np.where(codes["dotted"].str[0].str.isdigit(), 9, 10),
)
"""Records refer to a code by its row number here, and to no code by NO_CODE."""

NO_CODE = -1


def draw_codes(rng: np.random.Generator, meaning: str, version: int, count: int) -> NDArray:
    rows = np.flatnonzero((CODES["meaning"] == meaning) & (CODES["version"] == version))
    return rng.choice(rows, count)


def spelt(rows: NDArray | pd.Series, spelling: str = "code") -> pd.Categorical:
    """Codes as text: `code` is I219, `dotted` I21.9, and `label` as UK Biobank labels them."""
    if spelling == "label":
        texts = CODES["dotted"].where(CODES["version"] == 10, CODES["code"]) + " " + CODES["title"]
    else:
        texts = CODES[spelling]
    return pd.Categorical.from_codes(np.asarray(rows), pd.Index(texts))


def version_of(rows: NDArray | pd.Series) -> NDArray:
    return CODES["version"].to_numpy()[np.asarray(rows)]
