"""Small exports written as text, and ways to read them with and without Spark."""

from pathlib import Path
from textwrap import dedent

import pandas as pd
import pyarrow.compute as pc

from cvd_core.errors import InputError
from cvd_core.outputs.freshness import photograph_files
from cvd_core.study import load_study
from spark_etl.cohort.check import check_cohort
from spark_etl.cohort.stage import build_cohorts
from spark_etl.sources import verdict
from spark_etl.sources.formats import list_photographs, open_source
from spark_etl.sources.identifiers import Roster
from spark_etl.sources.ledger import Ledger
from spark_etl.sources.scan import Reading
from spark_etl.sources.tidy import Finding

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


class Tidied:
    """What a reader makes of an export, before the rules. It needs no Spark."""

    def __init__(self, study, part_bytes=1 << 20, buckets=1):
        settings, source = study.cohorts["c"], open_source(study, "c")
        listing = list_photographs(settings, source, photograph_files(settings))
        roster, _ = Roster.of(listing.photographs)
        feeds = enumerate(source.feeds)
        parts = [(place, part) for place, feed in feeds for part in feed.table.parts(part_bytes)]
        reading, ledger = Reading(source, roster, parts, buckets), Ledger()
        parcels = [parcel for part in range(len(parts)) for parcel in reading.scan(part, ledger)]
        visits = [
            visit
            for bucket in range(buckets)
            for visit in reading.tidy(
                bucket, [p for p in parcels if p.bucket == bucket], ledger
            ).to_pylist()
        ]
        if problems := verdict.problems(reading, ledger, whole=True):
            raise InputError("\n".join(problems))
        ids = pc.take(roster.people.ids, roster.visit_person).to_pylist()
        self.people = {ids[visit["visit"]]: visit for visit in visits}
        self.photographs, self.notes = listing.photographs, source.notes
        bad = listing.bad_cells | ledger.bad_cells
        self.bad_cells = {where.rpartition("/")[2]: count for where, count in bad.items()}

    def dates(self, person: str, finding: Finding) -> list[str]:
        records = self.people[person]["records"]
        return sorted(str(each["date"]) for each in records if each["findings"] & finding)

    def readings(self, person: str, measure: str) -> list[float]:
        records = self.people[person]["records"]
        return sorted(round(each[measure], 2) for each in records if each[measure] is not None)

    def summary(self) -> dict:
        return {
            person: {**visit, "visit": None, "records": sorted(map(str, visit["records"]))}
            for person, visit in self.people.items()
        }
