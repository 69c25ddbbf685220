import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from cvd_core.settings.definitions import Definitions
from spark_etl.sources.icd import CodeBook
from spark_etl.sources.tidy import Finding

BOOK = CodeBook(Definitions())


def meaning(cell, version, book=BOOK):
    findings = book.cell_findings(cell, version)
    return "cvd" if findings & Finding.CVD else "?" if findings & Finding.UNREADABLE else "other"


@pytest.mark.parametrize(
    ("version", "expected", "cells"),
    [
        (
            10,
            "cvd",
            ["I21", "I21.9", "i219", "I21X", "I64X", "I259", "I25.119", "I63.512A", "I21†"],
        ),
        (10, "cvd", ["I801 ,I10X ||I259", "I10 I21.9", "I10 and I21.9", "I10; I21"]),
        (10, "cvd", ["I21.9 Acute myocardial infarction, unspecified"]),
        (10, "other", ["I26", "I1A", "I398A", "M45X9", "A010D", "D51.0 Vitamin B12 deficiency"]),
        (10, "?", ["410", "Block I20-I25", "Chapter IX", "22298006", "#REF!", "I2"]),
        (9, "cvd", ["410", "4129", "410.0", "4109.0", "410,9", "43491", "4109 Acute infarction"]),
        (9, "other", ["0410", "041.0", "41.0", "04119  ", "4139", "V103", "E9502", "E950.2"]),
        (9, "?", ["43878008", "I21", "41"]),
    ],
)
def test_codes_are_matched_by_prefix_however_they_are_written(version, expected, cells):
    assert {cell: meaning(cell, version) for cell in cells} == dict.fromkeys(cells, expected)


@given(st.integers(0, 99), st.text("0123456789", max_size=3), st.sampled_from(["", "."]))
def test_a_code_is_cvd_exactly_if_its_category_is_in_a_range(category, rest, dot):
    expected = "cvd" if 20 <= category <= 25 or 63 <= category <= 69 else "other"
    assert meaning(f"I{category:02}{dot}{rest}", 10) == expected


def test_a_code_counts_only_within_its_own_version():
    book = CodeBook(Definitions(cvd={"icd10": ["E89"], "icd9": ["V10"]}))
    found = [meaning(code, version, book) for code in ("E890", "V103") for version in (9, 10)]
    assert found == ["other", "cvd", "cvd", "other"]


def test_definitions_are_independent():
    book = CodeBook(Definitions(diabetes={"icd10": ["O24"], "icd9": []}))
    assert book.cell_findings("O24.4", 10) == Finding.DIABETES
    assert book.cell_findings("2500", 9) == 0
    assert meaning("410", 9, book) == "cvd"


@pytest.mark.parametrize(
    ("cvd", "cause"),
    [
        ({"icd10": [""], "icd9": []}, "is not an icd10 code"),
        ({"icd10": ["410"], "icd9": []}, "is not an icd10 code"),
        ({"icd10": ["I25-I20"], "icd9": []}, "must be in order"),
        ({"icd10": ["I21"]}, "both icd10 and icd9"),
        ({"icd10": [], "icd9": []}, "lists no code"),
        ("harmonized", "Did you mean 'harmonised'"),
    ],
)
def test_a_faulty_definition_is_refused(cvd, cause):
    with pytest.raises(ValidationError, match=cause):
        Definitions(cvd=cvd)


@pytest.mark.parametrize(("coding", "version"), [(19, 10), (87, 9)])
def test_every_biobank_code_is_recognised_and_means_what_its_label_does(
    reference_data, coding, version
):
    path = reference_data / f"emr/ukb-codings/coding_{coding}.tsv"
    codes = pd.read_csv(path, sep="\t", dtype=str).query("selectable == 'Y'")
    codes = codes[~codes["coding"].str.match("Block|Chapter")]
    raw, labelled = (
        codes[column].map(lambda cell: BOOK.cell_findings(cell, version))
        for column in ("coding", "meaning")
    )
    assert codes["coding"][raw & int(Finding.UNREADABLE) != 0].tolist() == []
    assert codes["meaning"][raw != labelled].tolist() == []
