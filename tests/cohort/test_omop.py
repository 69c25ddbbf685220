import gzip
from datetime import date

import pandas as pd
import pytest

from cvd_core.errors import InputError
from cvd_core.outputs.freshness import cohort_provenance, require_current
from spark_etl.cohort.check import check_cohort
from spark_etl.sources.files import Export
from spark_etl.sources.omop.vocabulary import read_concepts
from spark_etl.sources.quality import Seen
from spark_etl.sources.schemas import Boundary, Evidence
from tests.cohort.exports import Parsed, build, edited, facts_of, make_study, refusal

BIG = "-9223372036854775807"
OMOP = {
    "PERSON.csv": f"""
        person_id,gender_concept_id,year_of_birth,race_concept_id
        1,8507,1950,8516
        {BIG},8532,1960,0
    """,
    "omop_condition_occurrence.csv": f"""
        person_id,condition_concept_id,condition_start_date,condition_source_value,condition_source_concept_id
        1,28060,20100403,43878008,28060
        {BIG},4329847,20110722,22298006,4329847
    """,
    "concept_ancestor.csv": """
        ancestor_concept_id,descendant_concept_id
        4329847,4329847
        4329847,312327
        4329847,314666
        321588,4329847
        321588,316139
    """,
    "photographs.csv": f"person_id,image,photo_date\n1,a.png,2015-06-01\n{BIG},b.png,2015-06-01",
}
CONDITIONS = "omop_condition_occurrence.csv"
CONCEPTS = "definitions = { cvd.concepts = [4329847], retinal_disease.concepts = [] }"
CONCEPT_TABLE = {"concept.csv": "concept_id,vocabulary_id,concept_code\n28060,SNOMED,43878008\n45,ICD9CM,410.71\n46,ICD10CM,J18"}  # fmt: skip # noqa: E501


def test_snomed_source_values_are_never_read_as_icd(tmp_path):
    assert "definitions.cvd.concepts" in refusal(make_study(tmp_path, OMOP, "omop"))
    declared = make_study(tmp_path, OMOP, "omop", keys='source_vocabulary = "ICD9"')
    assert "are not an ICD-9 code" in refusal(declared)
    explained = make_study(tmp_path, OMOP | CONCEPT_TABLE, "omop")
    assert "data row 1: the cell is not backed by a source code in ICD" in refusal(explained)
    assert "Add the concept table" not in refusal(explained)


def test_a_row_in_a_sites_own_vocabulary_is_counted_and_may_be_any_outcome(tmp_path):
    conditions = f"""
        person_id,condition_concept_id,condition_start_date,condition_source_concept_id
        1,4329847,2005-01-01,45
        {BIG},255848,2016-01-01,46
        {BIG},900001,2016-01-02,2000000001
    """
    study = make_study(tmp_path, OMOP | CONCEPT_TABLE | {CONDITIONS: conditions}, "omop")
    found = Parsed(study)
    assert (found.dates("1"), found.unreadable(BIG)) == (["2005-01-01"], ["2016-01-02"])
    assert found.bad_cells == {f"{CONDITIONS}, column 'condition_concept_id'": 1}


@pytest.mark.parametrize("vocabulary", [{}, CONCEPT_TABLE])
def test_definitions_may_name_concepts_and_without_them_a_condition_is_unknown(
    tmp_path, vocabulary
):
    found = Parsed(make_study(tmp_path, OMOP | vocabulary, "omop", top=CONCEPTS))
    assert [found.dates(person) for person in ("1", BIG)] == [[], ["2011-07-22"]]
    assert found.reader.unknown == ["diabetes", "hypertension"]
    assert (found.people["1"]["sex"], found.people["1"]["ethnicity"]) == ("M", "black")


@pytest.mark.parametrize(
    ("concept", "keys", "cvd", "new"),
    [
        (312327, "", True, True),
        (314666, "", True, False),
        (321588, "", False, False),
        (316139, "", False, False),
        (312327, "exact_concepts = true", False, False),
    ],
)
def test_a_listed_concept_takes_in_its_descendants_and_no_other_relative(
    tmp_path, concept, keys, cvd, new
):
    files = edited(CONDITIONS, "1,28060,", f"1,{concept},", OMOP)
    top = CONCEPTS.replace("}", ", old_event.concepts = [314666] }")
    found = Parsed(make_study(tmp_path, files, "omop", keys=keys, top=top))
    assert bool(found.dates("1")) == cvd
    assert bool(found.dates("1", evidence=[Evidence.NEW])) == new
    assert found.dates(BIG) == ["2011-07-22"]


def test_concepts_whose_descendants_are_unknown_are_refused(tmp_path):
    flat = make_study(tmp_path, OMOP | {"concept_ancestor.csv": None}, "omop", top=CONCEPTS)
    assert "no table named concept_ancestor" in refusal(flat)
    top = CONCEPTS.replace("4329847", "4329847, 35207684, 2000000007")
    assert "concept(s) 35207684, so" in refusal(make_study(tmp_path, OMOP, "omop", top=top))


def test_the_concept_table_gives_each_source_code_and_an_unmapped_cvd_code_is_in_doubt(tmp_path):
    files = edited(CONDITIONS, "28060,20100403,43878008,28060", "7,20100403,local-17,45", OMOP)
    files = edited(CONDITIONS, "4329847,20110722,22298006,4329847", "0,20110722,I21.9,0", files)
    found = Parsed(make_study(tmp_path, files | CONCEPT_TABLE, "omop"))
    assert found.dates("1") == ["2010-04-03"]
    assert found.unreadable(BIG) == ["2011-07-22"]


def test_a_reading_in_an_unknown_unit_is_counted_and_not_used(tmp_path):
    rows = """
        person_id,measurement_concept_id,measurement_date,value_as_number,unit_concept_id
        1,3027114,2015-01-01,200,8840
        1,4299360,2015-01-02,6.1,8753
        1,3027114,2015-01-03,2.1,8636
    """
    found = Parsed(make_study(tmp_path, OMOP | {"measurement.csv": rows}, "omop", top=CONCEPTS))
    assert found.readings("1", "cholesterol_mmol_l") == [5.17, 6.1]
    assert found.bad_cells == {"measurement.csv, column 'unit_concept_id'": 1}


def test_follow_up_lasts_as_long_as_observation_is_unbroken(spark, tmp_path):
    periods = """
        person_id,observation_period_start_date,observation_period_end_date
        1,2016-01-01,2016-12-31
        1,2010-01-01,2015-12-31
        1,2011-01-01,2012-01-01
        1,2017-01-02,2020-01-01
    """
    days = ["2009-12-31", "2015-06-01", "2017-01-01", "2017-01-02"]
    photographs = [f"1,{day}.png,{day}" for day in days] + [f"{BIG},z.png,2015-06-01"]
    files = OMOP | {
        "observation_period.csv": periods,
        "photographs.csv": "\n".join(["person_id,image,photo_date", *photographs]),
    }
    rows = build(make_study(tmp_path, files, "omop", top=CONCEPTS))
    assert (rows["exclusion"] == "outside_records").tolist() == [True, False, True, False, True]
    assert (rows["time_years"].dropna() * 365.25).round().tolist() == [579, 1094]


@pytest.mark.parametrize("sample", ["omop-synthea27nj", "omop-tutorial-etl"])
def test_public_samples_need_concepts_and_are_then_read_as_pandas_reads_them(
    tmp_path, reference_data, sample
):
    folder = reference_data / "emr" / sample
    tables = {path.stem.lower(): pd.read_csv(path, dtype=str) for path in folder.iterdir()}
    people = tables["person"].set_index("person_id")
    listed = pd.DataFrame({"image": people.index, "photo_date": "2015-01-01"}, people.index)
    options = {"keys": f'photographs.file = "{tmp_path}/records/p.csv"', "path": folder}
    files = {"p.csv": listed.to_csv()}
    assert "never read as ICD" in refusal(make_study(tmp_path, files, "omop", **options))

    conditions = tables["condition_occurrence"]
    concept = conditions.query("condition_concept_id != '0'")["condition_concept_id"].mode()[0]
    top = CONCEPTS.replace("4329847", concept)
    options["keys"] += "\nexact_concepts = true"
    found = Parsed(make_study(tmp_path, files, "omop", top=top, **options))
    for person, row in people.iterrows():
        own = conditions.query("person_id == @person and condition_concept_id == @concept")
        days = pd.to_datetime(own["condition_start_date"]).dt.strftime("%Y-%m-%d")
        assert found.dates(person) == sorted(set(days))
        assert found.people[person]["birth_date"] == date.fromisoformat(row["birth_datetime"][:10])
    deaths = [row for row in found.rows["boundaries"] if row["boundary"] == Boundary.DEATH]
    assert len(deaths) == len(tables["death"])
    if "measurement" in tables:
        pressures = tables["measurement"].query("measurement_concept_id == '3004249'")
        assert sum(len(found.readings(each, "sbp_mmhg")) for each in people.index) == len(pressures)


@pytest.mark.parametrize("stored", [bytes, gzip.compress])
def test_athenas_concept_table_is_read_though_its_quotes_are_not_paired(tmp_path, stored):
    rows = [
        "concept_id\tconcept_name\tvocabulary_id\tconcept_code",
        '3\t"Blind" loop\tSNOMED\t1',
        '4\t"Open quote\tSNOMED\t2',
        "45\tSubendocardial infarction\tICD9CM\t410.71",
        '5\tNeedle, 2"\tSNOMED\t3',
    ]
    files = edited(CONDITIONS, "43878008,28060", "local-17,45", OMOP)
    files |= {"CONCEPT.csv": stored("\n".join(rows).encode())}
    top = CONCEPTS.replace("}", ", cvd.icd9 = '410' }")
    found = Parsed(make_study(tmp_path, files, "omop", top=top))
    assert found.dates("1") == ["2010-04-03"]


def concept_codes(folder, rows):
    header = "concept_id\tconcept_name\tvocabulary_id\tconcept_code\n"
    study = make_study(folder, {"concept.csv": (header + rows).encode()}, "omop")
    return read_concepts(Export(study.cohorts["c"]))["code"].to_pylist()


@pytest.mark.parametrize(
    ("rows", "codes"),
    [
        ("", []),
        ('1\t"a\tb"\tICD10\tI21\n', ["I21"]),
        ('1\tc\tICD10\tI20\n2\t"a\nb"\tICD10\tI21\n', ["I20", "I21"]),
        ('1\t"a\tICD10\tI20\n2\tb\tICD10\tI21\n3\t2"\tICD10\tI22\n', ["I20", "I21", "I22"]),
    ],
)
def test_a_tab_separated_concept_table_may_be_quoted_or_empty(tmp_path, rows, codes):
    assert concept_codes(tmp_path, rows) == codes


def test_a_concept_table_that_is_cut_short_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"line 3.*cut short"):
        concept_codes(tmp_path, "1\ta\tICD10\tI20\n2\tb")


def with_rows(files, **tables):
    return files | {f"{name}.csv": "\n".join(rows) for name, rows in tables.items()}


@pytest.mark.parametrize(
    ("race", "keys", "expected"),
    [
        (38003598, "", "black"),
        (38003579, "", "chinese"),
        (38003614, "", "white"),
        (44814659, "", "mixed"),
        (777, "", "black"),
        (778, "", None),
        (778, "race_concepts.asian = [778]", "asian"),
    ],
)
def test_races_are_known_by_id_by_descent_or_from_the_study_file(tmp_path, race, keys, expected):
    files = edited("PERSON.csv", "8516", str(race), OMOP)
    files = edited("concept_ancestor.csv", "321588,316139", "8516,777", files)
    study = make_study(tmp_path, files, "omop", keys=keys, top=CONCEPTS)
    found = Parsed(study)
    assert found.people["1"]["ethnicity"] == expected
    assert found.quality.counts(Seen.UNKNOWN_RACE).total() == (expected is None)


def test_sex_at_birth_goes_before_gender(tmp_path):
    header = "person_id,gender_concept_id,sex_at_birth_concept_id,year_of_birth"
    files = OMOP | {"PERSON.csv": f"{header}\n1,45878463,45880669,1950\n{BIG},8507,903096,1950"}
    found = Parsed(make_study(tmp_path, files, "omop", top=CONCEPTS))
    assert [each["sex"] for each in found.people.values()] == ["M", None]


def test_a_reading_without_a_unit_is_in_that_of_its_concept(tmp_path):
    header = "person_id,measurement_concept_id,measurement_date,value_as_number,unit_concept_id"
    rows = ["3027114,2015-01-01,213,", "3019900,2015-01-01,6.2,0", "3018586,2015-01-01,140,"]
    rows.append("4172830,2015-01-01,91,8582")
    files = with_rows(OMOP, measurement=[header, *(f"1,{row}" for row in rows)])
    files["concept.csv"] = "concept_id,vocabulary_id,concept_code\n8582,UCUM,cm"
    top = CONCEPTS + "\nvariables.waist = { unit = 'cm', omop_concepts = [4172830] }"
    found = Parsed(make_study(tmp_path, files, "omop", top=top))
    names = ("cholesterol_mmol_l", "sbp_mmhg", "waist")
    assert [found.readings("1", name) for name in names] == [[5.51, 6.2], [140], [91]]


def test_unconfirmed_diagnoses_are_set_aside_and_status_gives_the_position(tmp_path):
    header = "person_id,condition_concept_id,condition_start_date,condition_status_concept_id"
    statuses = {32899: 2001, 32905: 2002, 32902: 2003, 32908: 2004, 0: 2005}
    rows = [f"1,4329847,{year}-01-01,{status}" for status, year in statuses.items()]
    files = OMOP | {CONDITIONS: "\n".join([header, *rows])}
    found = Parsed(make_study(tmp_path, files, "omop", top=CONCEPTS))
    assert found.dates("1") == ["2003-01-01", "2004-01-01", "2005-01-01"]
    assert list(found.bad_cells.values()) == [2]
    primary = CONCEPTS.replace("}", ", position = 'primary' }")
    events = Parsed(make_study(tmp_path, files, "omop", top=primary)).rows["events"]
    assert [row["is_primary"] for row in events] == [True, False, None]
    assert "condition_status_concept_id" in refusal(make_study(tmp_path, OMOP, "omop", top=primary))


def test_columns_of_causes_that_hold_none_are_no_source(tmp_path):
    files = with_rows(OMOP, death=["person_id,death_date,cause_concept_id", "1,2018-01-01,0"])
    study = make_study(tmp_path, files, "omop", top=CONCEPTS)
    assert check_cohort(study, "c") == []
    assert not Parsed(study).reader.sources["causes_of_death"]
    fatal = CONCEPTS.replace("}", ", fatal = { concepts = [4329847], death_only = true } }")
    study = make_study(tmp_path, files, "omop", top=f"outcomes = ['fatal']\n{fatal}")
    assert "fatal counts causes of death" in refusal(study)


def test_drugs_count_only_if_the_hierarchy_places_them_and_someone_has_one(tmp_path):
    header = "person_id,drug_concept_id,drug_era_start_date,drug_era_end_date"
    eras = [header, "1,902427,2015-01-01,2016-01-01", f"{BIG},1307046,2015-01-01,2016-01-01"]
    placed = edited(
        "concept_ancestor.csv", "321588,316139", "21601664,902427\n        21601664,1307046", OMOP
    )
    found = Parsed(make_study(tmp_path, with_rows(placed, drug_era=eras), "omop", top=CONCEPTS))
    assert [found.readings(person, "bp_treated") for person in ("1", BIG)] == [[], [1]]
    assert found.reader.prescribed == ["bp_treated"]
    for files in (with_rows(OMOP, drug_era=eras), with_rows(placed, drug_era=[header])):
        assert Parsed(make_study(tmp_path, files, "omop", top=CONCEPTS)).reader.prescribed == []


CATALOG = {
    "person": """
        SELECT id AS person_id, 8532 AS gender_concept_id, 1960 AS year_of_birth,
            38003598 AS race_concept_id FROM range(1, 5)""",
    "omop_condition_occurrence": """
        VALUES (1, 312327, DATE '2010-01-01'), (2, 312327, DATE '2017-06-01'),
            (3, 9, DATE '2011-01-01')
        AS t(person_id, condition_concept_id, condition_start_date)""",
    "procedure_occurrence": """
        VALUES (3, 4336464, TIMESTAMP '2016-06-01 23:30:00')
        AS t(person_id, procedure_concept_id, procedure_date)""",
    "concept_ancestor": """
        VALUES (4329847, 312327), (4336464, 4336464), (21601782, 1308216)
        AS t(ancestor_concept_id, descendant_concept_id)""",
    "observation": """
        VALUES (1, 43054909, DATE '2015-05-01', 45881517), (2, 4310250, DATE '2015-05-01', NULL),
            (3, 4298794, DATE '2015-05-01', 4188540), (4, 4144272, DATE '2015-05-01', 4188540)
        AS t(person_id, observation_concept_id, observation_date, value_as_concept_id)""",
    "drug_exposure": """
        VALUES (1, 1308216, DATE '2014-01-01', DATE '2015-05-02'),
            (2, 1308216, DATE '2014-01-01', DATE '2015-05-01'),
            (3, 1308216, DATE '2015-06-02', DATE '2016-01-01')
        AS t(person_id, drug_concept_id, drug_exposure_start_date, drug_exposure_end_date)""",
    "photographs": """
        SELECT id AS person_id, concat(id, '.png') AS image, DATE '2015-06-01' AS photo_date
        FROM range(1, 5)""",
}


def test_a_catalog_is_read_in_place_through_spark_connect(spark_connect, tmp_path, capsys):
    spark_connect.sql("CREATE DATABASE cdm")
    for name, rows in CATALOG.items():
        spark_connect.sql(f"CREATE VIEW cdm.{name} AS {rows}")
    top = "outcomes = ['cvd', 'bypass']\n" + CONCEPTS.replace(
        "}", ", bypass.concepts = [4336464] }"
    )
    options = {"keys": 'images = "."\ncensor_date = 2020-06-01', "top": top}
    study = make_study(tmp_path, {}, "omop", path="catalog:cdm", **options)
    assert check_cohort(study, "c") == []
    rows = build(study)
    rows = rows.fillna(dict.fromkeys(["event", "smoker"], -1))
    assert rows["label"].tolist() == [1, 0, 0, 0]
    assert (rows["event"].tolist(), rows["bypass_event"].tolist()) == ([-1, 1, 0, 0], [0, 0, 1, 0])
    assert rows["first_bypass_date"][2] == date(2016, 6, 1)
    assert (rows["smoker"].tolist(), rows["bp_treated"].tolist()) == ([1, 0, 0, -1], [1, 0, 0, 0])
    assert set(rows["ethnicity"]) == {"black"}
    assert facts_of(study).unknown_without_concepts == ["diabetes", "hypertension"]
    require_current(study.layout.cohort("c"), cohort_provenance(study, "c"), "cohort")

    build(study)
    assert "up to date" in capsys.readouterr().err
    absent = make_study(tmp_path, {}, "omop", path="catalog:other", **options)
    assert "has no database other" in refusal(absent)
