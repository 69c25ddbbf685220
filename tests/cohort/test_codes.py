import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cvd_core.study import Study
from spark_etl.sources.codes import CodeBook
from spark_etl.sources.schemas import Evidence
from spark_etl.sources.selection import Selection


def book_of(outcomes=("cvd",), **definitions):
    cohorts = {"c": {"role": "external", "format": "tables", "path": "."}}
    study = {"cohorts": cohorts, "outcomes": list(outcomes), "definitions": definitions}
    return CodeBook(Selection.of(Study.model_validate(study)))


BOOK = book_of(cvd="paper")


def matches(cell, vocabulary, book=BOOK):
    names = list(book.selection.numbers)
    _, found = book.unfold(book.of_codes(pa.array([cell]), vocabulary))
    return {(names[definition], Evidence(evidence)) for definition, evidence, *_ in found}


def meaning(cell, version, book=BOOK):
    evidence = {each for name, each in matches(cell, f"icd{version}", book) if name == "cvd"}
    return "cvd" if evidence - {Evidence.UNREADABLE} else "?" if evidence else "other"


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
    book = book_of(cvd={"icd10": ["E89"], "icd9": ["V10"]})
    found = [meaning(code, version, book) for code in ("E890", "V103") for version in (9, 10)]
    assert found == ["other", "cvd", "cvd", "other"]


def test_a_procedure_is_never_the_diagnosis_of_the_same_letters():
    book = book_of(["hernia", "bypass"], hernia={"icd10": ["K40"]}, bypass={"opcs4": ["K40-K46"]})
    assert matches("K40.1", "icd10", book) == {("hernia", Evidence.NEW)}
    assert matches("K40.1 Saphenous vein graft", "opcs4", book) == {("bypass", Evidence.NEW)}
    assert matches("#REF!", "icd10", book) == {("hernia", Evidence.UNREADABLE)}


def test_one_code_may_be_old_for_one_outcome_and_new_for_another():
    book = book_of(["cvd", "scar"], scar={"icd10": ["H99-I25"]})
    assert matches("I252", "icd10", book) == {("cvd", Evidence.OLD), ("scar", Evidence.NEW)}


@pytest.mark.parametrize(("coding", "version"), [(19, 10), (87, 9)])
def test_every_biobank_code_is_recognised_and_means_what_its_label_does(
    reference_data, coding, version
):
    path = reference_data / f"emr/ukb-codings/coding_{coding}.tsv"
    codes = pd.read_csv(path, sep="\t", dtype=str).query("selectable == 'Y'")
    codes = codes[~codes["coding"].str.match("Block|Chapter")]
    raw, labelled = (
        BOOK.of_codes(pa.array(codes[c]), f"icd{version}") for c in ("coding", "meaning")
    )
    assert codes["coding"][BOOK.are_damaged(raw)].tolist() == []
    for code, label in codes[["coding", "meaning"]][raw != labelled].to_numpy():
        assert matches(code, f"icd{version}") == matches(label, f"icd{version}")
