import pytest

from cvd_core.clinical.definitions import BUILT_IN_DEFINITIONS
from cvd_core.errors import InputError
from cvd_core.inputs.code_lists import read_code_list

MIXED = """condition,vocab_id,code
hernia,ICD10,K40
bypass,OPCS4,K40.1
bypass,ICD10,Z951
bypass,ICD9,V4581
bypass,ICD9Proc,361
bypass,Read2,G3011
"""


@pytest.fixture
def codes(tmp_path):
    def read(text, vocabulary="icd10", *options):
        (tmp_path / "codes.csv").write_text(text, "utf-8")
        return read_code_list(str(tmp_path / "codes.csv"), vocabulary, *options)

    return read


@pytest.mark.parametrize(
    "text",
    [
        "code,term\nI110,Hypertensive heart disease\nI50,Heart failure\n",
        "Disease,ICD10code,ICD10codeDescr\nHF,I11.0,Hypertensive\nHF,I50,Heart failure\n",
        "Heart failure, version 2\n\nICD-10;Term\n i11.0 ;x\n;a heading\nI50X;y\n",
        "code,coding_system\nI110,ICD10 codes\n4280,ICD9 codes\nI50*,ICD-10\nK50,OPCS4 codes\n",
        "I11.0†\nI50.-\n",
    ],
)
def test_lists_as_people_download_them_give_the_same_codes(codes, text):
    assert codes(text) == ["I11.0", "I50"]


@pytest.mark.parametrize(
    ("vocabulary", "expected"), [("icd10", "Z95.1"), ("icd9", "V45.81"), ("opcs4", "K40.1")]
)
def test_a_row_of_another_vocabulary_or_condition_is_never_taken(codes, vocabulary, expected):
    assert codes(MIXED, vocabulary, None, {"condition": ["Bypass"]}) == [expected]


def test_icd_9_keeps_its_zeros_and_concepts_are_numbers(codes):
    assert codes("code;term\n0410;a\n428,0;b\n", "icd9") == ["041.0", "428.0"]
    assert codes("Id,Code,Name\n316139,84114007,Heart failure\n", "concepts") == ["316139"]


@pytest.mark.parametrize(
    ("text", "arguments", "message"),
    [
        (MIXED, ["icd10"], "lists 2 conditions"),
        (MIXED, ["icd10", None, {"condition": ["bypas"]}], "no row holds 'bypas'"),
        (MIXED, ["opcs4", None, {"condition": ["hernia"]}], "has no OPCS-4 codes"),
        ("ICD10code\nK40\n", ["opcs4", "ICD10code"], "other codes than OPCS-4"),
        ("code,vocabulary\nI50,ICD10\nK40,\n", ["icd10"], "data row 2: the cell names no vocab"),
        ("code\nI50\nsecret\n", ["icd10"], "data row 2: the cell is not an ICD-10 code"),
        ("code\n410\n41.1\n", ["icd9"], "leading zeros"),
        ("a,b\nI50,x\n", ["icd10"], "Name it"),
        ("code\n", ["icd10"], "has no ICD-10 codes"),
    ],
)
def test_a_list_that_could_be_misread_is_refused(codes, text, arguments, message):
    with pytest.raises(InputError, match=message) as raised:
        codes(text, *arguments)
    assert "secret" not in str(raised.value)


@pytest.mark.parametrize(
    ("file", "name", "left_out"),
    [
        ("caliber_ICD_hf", "heart_failure", ()),
        ("caliber_ICD_myocardial_infarction", "myocardial_infarction", ()),
        ("caliber_ICD_Isch_stroke", "ischaemic_stroke", ()),
        ("opencodelists_hf_icd10", "heart_failure", ()),
        ("opencodelists_ami_icd10", "myocardial_infarction", ()),
        ("opencodelists_stroke_isch_icd10", "ischaemic_stroke", ("G95", "H34")),
    ],
)
def test_built_in_definitions_hold_the_published_lists(reference_data, file, name, left_out):
    listed = read_code_list(str(reference_data / "codelists" / f"{file}.csv"), "icd10")
    for code in listed:
        matched = BUILT_IN_DEFINITIONS[name].codes.matches("icd10", code.replace(".", ""))
        assert matched != code.startswith(left_out), code
