import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cvd_app.definition_notes import definition_notes, describe_definitions
from cvd_core.clinical.codes import VOCABULARIES, CodeSet, checked_entry
from cvd_core.clinical.definitions import BUILT_IN_DEFINITIONS, shares_codes
from cvd_core.errors import InputError
from cvd_core.study import load_study

COHORT = '\n[cohorts.c]\nrole = "development"\nformat = "tables"\npath = "records"\n'


@pytest.fixture
def definitions(tmp_path):
    def load(text=""):
        (tmp_path / "study.toml").write_text(text + COHORT)
        return load_study(tmp_path / "study.toml").definitions

    return load


def test_icd_9_angina_is_cvd_unless_the_paper_is_followed(definitions):
    assert definitions().resolve("cvd").codes.matches("icd9", "4139")
    for text in ('preset = "paper"', 'definitions.cvd = "paper"'):
        assert not definitions(text).resolve("cvd").codes.matches("icd9", "4139")


@pytest.mark.parametrize("name", ["cvd", "myocardial_infarction", "retinal_disease"])
def test_a_table_inherits_no_codes(definitions, name):
    found = definitions(f"definitions.{name}.concepts = [316139]").resolve(name)
    assert found.codes == CodeSet(concepts=(316139,))
    assert not found.old_event


def test_includes_joins_diagnoses_procedures_old_events_and_causes_of_death(definitions):
    mace = definitions("""outcomes = ["mace"]
        [definitions.mace]
        includes = ["myocardial_infarction", "bypass", "cvd_death"]
        icd10 = "I46"
        old_event.icd10 = ["Z95.1"]
        [definitions.bypass]
        opcs4 = ["k40 – k46"]""").resolve("mace")
    assert mace.codes.icd10 == ("I21-I23", "I24.1", "I25.2", "I46", "Z95.1")
    assert mace.old_event.icd10 == ("I25.2", "Z95.1")
    assert mace.codes.matches("opcs4", "K401")
    assert not mace.codes.matches("icd10", "K401")
    assert mace.death_codes.matches("icd10", "I710")
    assert not mace.death_only


def test_death_only_turns_included_codes_into_causes_of_death(definitions):
    text = 'outcomes = ["fatal"]\ndefinitions.fatal = { includes = "stroke", death_only = true }'
    fatal = definitions(text).resolve("fatal")
    assert fatal.death_only
    assert fatal.death_codes.matches("icd10", "I639")


def test_the_released_keys_belong_to_cvd_alone(definitions):
    found = definitions("""outcomes = ["cvd", "own"]
        [definitions]
        endpoint = "hard"
        hard_cvd.icd10 = ["I21"]
        cvd.icd10 = ["I20-I25"]
        own.icd10 = ["I20-I25"]""")
    cvd, own = found.resolve("cvd"), found.resolve("own")
    assert (cvd.endpoint, cvd.old_event) == (CodeSet(icd10=("I21",)), CodeSet(icd10=("I25.2",)))
    assert (own.endpoint, own.old_event) == (None, CodeSet())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("definitions.latent_month = 3", "Did you mean 'latent_months'"),
        ('definitions.cvd = "papers"', "Did you mean 'paper'"),
        ('definitions.stroke = ["I63"]', "Give stroke as a table"),
        ('definitions.stroke.icd10 = ["434"]', "not an ICD-10 code"),
        ('definitions.stroke.opcs4 = ["K46-K40"]', "must be in order"),
        ('definitions.stroke.icd = ["I63"]', "Unknown key 'icd'"),
        ('definitions.stroke.includes = ["strok"]', "Did you mean 'stroke'"),
        ('definitions.stroke.includes = ["stroke"]', "cannot include itself"),
        ('definitions = { a.includes = "b", b.includes = "a" }', "cannot include itself"),
        ('definitions.heart_falure.icd10 = ["I50"]', "Nothing uses.*'heart_failure'"),
        ('definitions."My own".icd10 = ["I50"]', "lower-case letters"),
        ('definitions.statin.icd10 = ["Z79"]', "own columns"),
        ('definitions.cvd.title = "CVD"', "lists no code"),
        ('outcomes = ["gout"]', "'gout' has no"),
        ('definitions.cvd.icd10 = { file = "absent.csv" }', "no such file"),
    ],
)
def test_a_wrong_definition_is_refused(definitions, text, message):
    with pytest.raises(InputError, match=message):
        definitions(text)


def test_a_code_list_is_read_from_beside_the_study_file(definitions, tmp_path):
    (tmp_path / "list.csv").write_text("id,term\nI500,x\nI110,y\n")
    found = definitions('definitions.cvd.icd10 = { file = "list.csv", column = "id" }')
    assert found.resolve("cvd").codes == CodeSet(icd10=("I11.0", "I50.0"))
    assert found.files == [str(tmp_path / "list.csv")]


def test_a_record_changes_with_the_meaning_and_not_with_the_spelling(definitions):
    def record(keys, **options):
        return json.loads(
            json.dumps(definitions(f"definitions = {{{keys}}}").record("cvd", **options))
        )

    plain = 'cvd.icd10 = ["I11.0", "I50"]'
    assert record(plain) == record('cvd = { title = "HF", icd10 = ["i50", "I500", "I110"] }')
    for change in ("latent_months = 3", 'position = "primary"', 'endpoint = "hard"'):
        assert record(f"{plain}, {change}") != record(plain)
    assert record(plain) != record('cvd.icd10 = ["I50"]')
    assert record('endpoint = "hard"', follow_up=False) == record("", follow_up=False)


@pytest.mark.parametrize(
    ("one", "other", "shared"),
    [
        ("cvd", "myocardial_infarction", True),
        ("hypertension", "heart_failure", True),
        ("cvd", "heart_failure", False),
        ("stroke", "death", False),
    ],
)
def test_definitions_that_share_codes_are_known(one, other, shared):
    one, other = BUILT_IN_DEFINITIONS[one], BUILT_IN_DEFINITIONS[other]
    assert shares_codes(one, other) == shares_codes(other, one) == shared


def test_built_in_codes_are_well_formed():
    for definition in BUILT_IN_DEFINITIONS.values():
        for vocabulary in VOCABULARIES:
            for entry in getattr(definition.codes | definition.death_codes, vocabulary):
                assert checked_entry(entry, vocabulary) == entry
        assert definition.old_event.overlapping(definition.codes) == definition.old_event


def entries(digits):
    code = st.text("012", min_size=digits, max_size=digits).map(lambda tail: f"I2{tail}")
    return st.lists(code, min_size=1, max_size=2).map(lambda ends: "-".join(sorted(ends)))


SETS = st.lists(entries(1) | entries(2), max_size=5).map(lambda each: CodeSet(icd10=tuple(each)))
ALL_CODES = [f"I2{first}{second}" for first in "012" for second in ("", *"0123")]


@given(SETS, SETS)
def test_union_and_overlap_agree_with_trying_every_code(one, other):
    def members(codes):
        return {code for code in ALL_CODES if codes.matches("icd10", code)}

    assert members(one | other) == members(one) | members(other)
    assert bool(one.overlapping(other)) == bool(members(one) & members(other))


def test_check_shows_codes_and_notes_what_may_be_unintended(definitions, tmp_path):
    (tmp_path / "list.csv").write_text("code\nH341\nI63\nI630\nI693\n")
    found = definitions('outcomes = ["own"]\ndefinitions.own.icd10.file = "list.csv"')
    assert describe_definitions(found, ["own", "death", "undefined"]) == [
        "own: ICD-10 H34.1, I63, I69.3.",
        "death: Any death.",
    ]
    retinal, old, widened = definition_notes(found, ["own"])
    assert "retinal disease (ICD-10 H34.1)" in retinal
    assert "older event" in old
    assert "I63 will match every code below" in widened
    built_in = ["cvd", "stroke", "ischaemic_stroke", "myocardial_infarction", "heart_failure"]
    assert definition_notes(definitions(), built_in) == []
