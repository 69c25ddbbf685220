"""What readers see in place of the names in the result tables."""

from cvd_core.catalogue import CONFIDENT_SUBSETS, MODELS
from cvd_core.results import ALL, CONFIDENT

VARIABLES = {
    "age": "Age, years",
    "sex": "Sex",
    "male": "Male sex",
    "sbp_mmhg": "Systolic blood pressure, mmHg",
    "cholesterol_mmol_l": "Total cholesterol, mmol/L",
    "hdl_mmol_l": "HDL cholesterol, mmol/L",
    "diabetes": "Diabetes",
    "hypertension": "Hypertension",
    "smoker": "Current smoker",
    "bp_treated": "Treated for blood pressure",
    "ethnicity": "Ethnicity",
    "photograph": "Photograph",
    "score_per_sd": "Score, per SD",
}
IN_PROSE = {
    "logistic": "logistic regression on the risk factors",
    "image": "the model of the photograph alone",
    "clinical": "the clinical model (risk factors alone)",
    "ensemble": "the ensemble",
    "multimodal": "the multimodal model (photograph and risk factors)",
    "pce": "the Pooled Cohort Equations",
    "clinical_all": "the final clinical model (risk factors alone)",
    "multimodal_all": "the final multimodal model (photograph and risk factors)",
    "noninvasive_all": "the non-invasive model (photograph and risk factors, no blood test)",
    "score2": "SCORE2",
    "framingham": "the Framingham score",
}
DERIVED_MODELS = {
    "ensemble": "the mean of logistic and image",
    "pce": "the 10-year risk by the Pooled Cohort Equations",
    "score2": "the 10-year risk by SCORE2",
    "framingham": "the 10-year Framingham risk",
}
SPLITS = {
    "development": "development",
    "internal": "internal validation",
    "external": "external validation",
}
GROUPS = {
    "low": "Low score",
    "intermediate": "Intermediate",
    "high": "High score",
    "negative": "Negative",
    "positive": "Positive",
    "pce_low": "PCE low",
    "pce_borderline": "PCE borderline",
    "pce_intermediate": "PCE intermediate",
    "pce_high": "PCE high",
    "pce_low_borderline_negative": "PCE low or borderline, negative",
    "pce_low_borderline_positive": "PCE low or borderline, positive",
    "pce_intermediate_negative": "PCE intermediate, negative",
    "pce_intermediate_positive": "PCE intermediate, positive",
    "pce_high_negative": "PCE high, negative",
    "pce_high_positive": "PCE high, positive",
}


def short(variable: str) -> str:
    """Without its unit."""
    return VARIABLES[variable].split(",")[0] if variable in VARIABLES else variable


def split_title(cohort: str, split: str) -> str:
    return f"{cohort}, {SPLITS[split]}" if split in SPLITS else "All rows"


def paper_number(model: str, subset: str = ALL) -> int | None:
    if subset == CONFIDENT:
        return CONFIDENT_SUBSETS.get(model)
    return MODELS[model].paper_number if model in MODELS else None


def subgroup_title(subset: str) -> str:
    column, _, value = subset.partition("=")
    if column == "pce":
        return f"PCE: {value.replace('_', ' or ')}"
    return f"{short(column)}: {value.replace('>=', '≥')}"
