"""UK Biobank's answers, as raw codes and as the labels that Table Exporter puts in their place."""

from typing import Any

from cvd_core.inputs.dates import MONTHS


def _coding(*answers: tuple[Any, ...]) -> dict[str, Any]:
    """Each answer is its meaning followed by its spellings."""
    return {str(spelling): meaning for meaning, *spellings in answers for spelling in spellings}


UNSAID = (-1, "Do not know", -3, "Prefer not to answer")

SEX = _coding(("F", 0, "Female", "F"), ("M", 1, "Male", "M"))
MONTH = (
    {str(month): month for month in range(1, 13)}
    | {f"0{month}": month for month in range(1, 10)}
    | MONTHS
)
VASCULAR = {1: "Heart attack", 2: "Angina", 3: "Stroke", 4: "High blood pressure"}

ETHNICITY = _coding(
    ("white", 1, "White", 1001, "British", 1002, "Irish", 1003, "Any other white background"),
    ("mixed", 2, "Mixed", 2001, "White and Black Caribbean", 2002, "White and Black African"),
    ("mixed", 2003, "White and Asian", 2004, "Any other mixed background"),
    ("asian", 3, "Asian or Asian British", 3001, "Indian", 3002, "Pakistani"),
    ("asian", 3003, "Bangladeshi", 3004, "Any other Asian background"),
    ("black", 4, "Black or Black British", 4001, "Caribbean", 4002, "African"),
    ("black", 4003, "Any other Black background"),
    ("chinese", 5, "Chinese"),
    ("other", 6, "Other ethnic group"),
    (None, *UNSAID),
)
COUNTRY = _coding(
    ("england", 10003, *range(11001, 11029), "Stockport (pilot)", "Manchester", "Oxford", "Stoke"),
    ("england", "Reading", "Bury", "Newcastle", "Leeds", "Bristol", "Barts", "Nottingham"),
    ("england", "Sheffield", "Liverpool", "Middlesborough", "Hounslow", "Croydon", "Birmingham"),
    ("england", "Cheadle (revisit)", "Cheadle (imaging)", "Reading (imaging)"),
    ("england", "Newcastle (imaging)", "Bristol (imaging)"),
    ("scotland", 11004, "Glasgow", 11005, "Edinburgh"),
    ("wales", 11003, "Cardiff", 11022, "Swansea", 11023, "Wrexham"),
)
