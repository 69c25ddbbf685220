"""Small exports written as text, and ways to read them with and without Spark."""

from pathlib import Path
from textwrap import dedent

import pandas as pd
import pyarrow as pa

from cvd_core import tables
from cvd_core.outputs.cohort_facts import CohortFacts
from cvd_core.outputs.freshness import photograph_files
from cvd_core.study import load_study
from spark_etl.cohort.check import check_cohort
from spark_etl.cohort.listing import list_photographs, open_reader
from spark_etl.cohort.stage import build_cohorts
from spark_etl.sources.identifiers import Roster
from spark_etl.sources.quality import Quality
from spark_etl.sources.scan import Scan
from spark_etl.sources.schemas import Evidence, name_of
from spark_etl.sources.validation import require_sound

HOSPITAL = {
    "people.csv": """
        person_id,sex,birth_date,death_date,end_date
        101,F,1950-03-04,,2020-12-31
        102,M,1960-11-23,,2020-12-31
        103,F,1955-01-02,2016-02-03,2020-12-31
    """,
    "diagnoses.csv": """
        person_id,code,icd_version,date
        101,I21.9,10,2010-04-03
        102,0410,9,2009-05-06
        103,E11.9,10,2011-12-25
    """,
    "measurements.csv": """
        person_id,date,name,value,unit
        101,2015-06-01,sbp,140,mmHg
        101,2015-06-01,cholesterol,5.25,mmol/L
        102,2015-05-20,hdl,1.5,mmol/L
    """,
    "photographs.csv": """
        person_id,image,photo_date,eye
        101,a.png,2015-06-15,L
        102,b.png,2015-06-15,R
        103,c.png,2015-06-15,L
    """,
}


def write_files(folder: Path, files: dict) -> None:
    for name, text in files.items():
        if text is not None:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            data = text if isinstance(text, bytes) else (dedent(text).strip(" \n") + "\n").encode()
            (folder / name).write_bytes(data)


def make_study(folder, files, format="tables", keys="", top="", path="records", role="external"):
    """A study of one cohort, `c`, with `files` in records/. `keys` go into its section."""
    write_files(folder / "records", files)
    section = f'[cohorts.c]\nrole = "{role}"\nformat = "{format}"\npath = "{path}"\n'
    images = 'images = "records/fundus"\n' if format == "ukb" else ""
    (folder / "study.toml").write_text(f"{dedent(top)}\n{section}{images}{dedent(keys)}\n")
    return load_study(folder / "study.toml")


def edited(name, old, new, files=HOSPITAL):
    assert old in files[name]
    return files | {name: files[name].replace(old, new)}


def build(study) -> pd.DataFrame:
    build_cohorts(study)
    return pd.read_parquet(study.layout.cohort("c"))


def refusal(study) -> str:
    problems = check_cohort(study, "c")
    assert problems
    return "\n".join(problems)


def facts_of(study) -> CohortFacts:
    return CohortFacts.of(tables.read_provenance(study.layout.cohort("c")))


def by_person(rows) -> dict:
    rows = rows.astype(object).where(rows.notna(), None)
    return {row["person_id"]: row for row in rows.to_dict("records")}


class Parsed:
    """The rows that a reader's tasks make of an export, before Spark joins them."""

    def __init__(self, study, part_bytes=1 << 20):
        self.reader = reader = open_reader(study, "c")
        listing = list_photographs(study, "c", reader, photograph_files(study.cohorts["c"]))
        roster, _ = Roster.of(listing.photographs)
        stored = enumerate(table.stored for table in reader.tables)
        parts = [(number, part) for number, table in stored for part in table.parts(part_bytes)]
        scan, by_part = Scan(reader, roster, parts), [Quality() for _ in parts]
        found = {kind.name: [kind.schema.empty_table()] for kind in reader.yields}
        for part, quality in enumerate(by_part):
            for table in scan.parse(part, scan.stored_rows(part), quality):
                found[name_of(table)].append(table)
        sent = [Quality.from_arrow(quality.to_arrow()[0]) for quality in by_part]
        self.quality = require_sound(scan, sent)
        reader.review(self.quality)
        ids = roster.people.ids.to_pylist()
        self.rows = {
            kind: [
                row | {"person": ids[row["person"]]} for row in pa.concat_tables(each).to_pylist()
            ]
            for kind, each in found.items()
        }
        self.people = {
            row["person"]: row for row in self.rows["people"] + self.rows.get("details", [])
        }
        self.photographs = listing.photographs
        bad = listing.bad_cells | self.quality.bad_cells
        self.bad_cells = {where.rpartition("/")[2]: count for where, count in bad.items()}

    def of(self, kind: str, person: str, **wanted) -> list[dict]:
        wanted["person"] = person
        return [row for row in self.rows.get(kind, []) if wanted.items() <= row.items()]

    def dates(self, person, name="cvd", evidence=(Evidence.NEW, Evidence.OLD)) -> list[str]:
        number = self.reader.selection.numbers[name]
        events = self.of("events", person, definition=number, is_cause=False)
        return sorted({str(each["date"]) for each in events if each["evidence"] in evidence})

    def unreadable(self, person, name="cvd") -> list[str]:
        return self.dates(person, name, [Evidence.UNREADABLE])

    def readings(self, person: str, name: str) -> list[float]:
        number = self.reader.selection.numbers[name]
        values = [row["value"] for row in self.of("measurements", person, variable=number)]
        for visit in self.of("visits", person):
            values += [visit[key] for key in visit if key.startswith(f"slot_{number}_")]
        return sorted(round(value, 2) for value in values if value is not None)

    def summary(self) -> dict:
        return {kind: sorted(map(str, rows)) for kind, rows in self.rows.items()}
