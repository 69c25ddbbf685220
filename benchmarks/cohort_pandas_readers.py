"""pandas readers for two synthetic exports: `ukb-records` and `tables`.

They take the usual care for speed: only the columns needed, codes and dates as categories, and
people without a photograph dropped before any join.
"""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv

from cvd_app.synthetic.people import CENSOR_DATES

MEASURES = ("sbp_mmhg", "cholesterol_mmol_l", "hdl_mmol_l", "smoker", "bp_treated")
_COUNTRIES = dict.fromkeys((11004, 11005), "scotland") | dict.fromkeys(
    (11003, 11022, 11023), "wales"
)
_ETHNIC_GROUPS = {1: "white", 2: "mixed", 3: "asian", 4: "black"}
_REPORTED_ILLNESSES = [1074, 1075, 1081, 1583]


@dataclass(frozen=True)
class Records:
    photographs: pd.DataFrame
    people: pd.DataFrame
    diagnoses: pd.DataFrame
    causes: pd.DataFrame
    measurements: pd.DataFrame


def _without_withdrawn(photographs: pd.DataFrame, folder: Path) -> pd.DataFrame:
    withdrawn = pd.read_csv(folder / "withdrawals.csv", header=None)[0]
    return photographs[~photographs["person_id"].isin(withdrawn)]


def read_tables(folder: Path) -> Records:
    def read(name: str, *dates: str) -> pd.DataFrame:
        path = folder / "records" / f"{name}.csv"
        return pd.read_csv(path, parse_dates=list(dates), dtype={"code": "category"})

    people = read("people", "birth_date", "death_date", "start_date", "end_date")
    diagnoses = read("diagnoses", "date").rename(columns={"icd_version": "version"})
    causes = people.assign(code=people["death_cause"].str.split("|")).explode("code")
    causes = causes.assign(
        date=causes["death_date"], version=10, primary=~causes.index.duplicated()
    )
    measurements = read("measurements", "date")
    names = {"sbp": "sbp_mmhg", "cholesterol": "cholesterol_mmol_l", "hdl": "hdl_mmol_l"}
    photographs = read("photographs", "photo_date").rename(columns={"image": "image_id"})
    return Records(
        _without_withdrawn(photographs, folder),
        people.assign(birth=people["birth_date"], reported_cvd=pd.NaT),
        diagnoses.assign(primary=diagnoses["position"] == 1),
        causes.dropna(subset="code").reset_index(drop=True),
        measurements.assign(name=measurements["name"].replace(names)),
    )


def read_biobank(folder: Path, engine: str = "c") -> Records:
    photographs = _without_withdrawn(_list_photographs(folder / "photographs"), folder)
    wanted = photographs["person_id"].unique()

    def read(name: str, numbers: list[str], texts: list[str]) -> pd.DataFrame:
        rows = _read_portal_table(folder / "records" / f"{name}.txt", numbers, texts, engine)
        return rows[rows["eid"].isin(wanted)].rename(columns={"eid": "person_id"})

    table = pd.read_csv(folder / "records" / "participants_1.csv", engine=engine)
    table = table[table["eid"].isin(wanted)].set_index("eid").rename_axis("person_id")
    visits = pd.concat(_visit(table, instance) for instance in (0, 1)).dropna(subset="photo_date")
    visits = visits.reset_index()
    for condition in ("diabetes", "hypertension"):
        so_far = visits[condition].fillna(0).groupby(visits["person_id"]).cummax()
        visits[condition] = visits[condition].mask(so_far == 1, 1)

    deaths = read("death", ["ins_index"], ["date_of_death"])
    death_date = _day_first(deaths["date_of_death"]).groupby(deaths["person_id"]).min()
    causes = read("death_cause", ["level"], ["cause_icd10"])
    causes = causes.assign(
        code=causes["cause_icd10"],
        version=10,
        primary=causes["level"] == 1,
        date=death_date.reindex(causes["person_id"]).to_numpy(),
    )
    reported = visits[visits["reports_cvd"]].groupby("person_id")["photo_date"].min()
    dated = ["person_id", "instance", "photo_date", "diabetes", "hypertension"]
    measurements = visits.melt(["person_id", "photo_date"], list(MEASURES), var_name="name")
    return Records(
        photographs.merge(visits[dated], how="left"),
        _people(table).assign(death_date=death_date, reported_cvd=reported).reset_index(),
        _diagnoses(
            read("hesin", ["ins_index"], ["epistart", "admidate"]),
            read("hesin_diag", ["ins_index", "level"], ["diag_icd9", "diag_icd10"]),
        ),
        causes,
        measurements.rename(columns={"photo_date": "date"}).dropna(),
    )


def _read_portal_table(
    path: Path, numbers: list[str], texts: list[str], engine: str
) -> pd.DataFrame:
    columns = ["eid", *numbers, *texts]
    if engine == "c":
        kinds = dict.fromkeys(["eid", *numbers], "int32") | dict.fromkeys(texts, "category")
        return pd.read_csv(path, sep="\t", usecols=columns, dtype=kinds)
    # Called directly, since through pandas it takes ICD-9 codes for numbers and drops their zeros.
    kinds = dict.fromkeys(texts, pa.dictionary(pa.int32(), pa.string()))
    options = csv.ConvertOptions(
        column_types=kinds, include_columns=columns, strings_can_be_null=True
    )
    return csv.read_csv(path, None, csv.ParseOptions(delimiter="\t"), options).to_pandas()


def _list_photographs(folder: Path) -> pd.DataFrame:
    paths = []
    for parent, _, names in os.walk(folder):
        below = os.path.relpath(parent, folder)
        paths += [f"{below}/{name}" for name in names]
    ids = pd.Series(paths)
    parts = ids.str.extract(r"/(\d+)_(2101[56])_(\d)_\d\.png$").astype(int)
    eye = parts[1].map({21015: "left", 21016: "right"})
    return pd.DataFrame({"image_id": ids, "person_id": parts[0], "instance": parts[2], "eye": eye})


def _day_first(dates: pd.Series) -> pd.Series:
    days = pd.to_datetime(dates.cat.categories, format="%d/%m/%Y")
    return pd.Series(days.take(dates.cat.codes, fill_value=np.nan), dates.index)


def _people(table: pd.DataFrame) -> pd.DataFrame:
    country = table["54-0.0"].map(_COUNTRIES).fillna("england")
    ends = [pd.to_datetime(country.map(CENSOR_DATES)), pd.to_datetime(table["191-0.0"])]
    birth = pd.DataFrame({"year": table["34-0.0"], "month": table["52-0.0"].fillna(7), "day": 15})
    return pd.DataFrame(
        {
            "sex": table["31-0.0"].map({0: "F", 1: "M"}),
            "birth": pd.to_datetime(birth),
            "ethnicity": (table["21000-0.0"] // 1000).map(_ETHNIC_GROUPS),
            "start_date": pd.NaT,
            "end_date": pd.concat(ends, axis=1).min(axis=1),
        }
    )


def _visit(table: pd.DataFrame, instance: int) -> pd.DataFrame:
    def slots(*fields: int) -> pd.DataFrame:
        prefixes = tuple(f"{field}-{instance}." for field in fields)
        return table.loc[:, table.columns.str.startswith(prefixes)]

    def ticked(answers: pd.DataFrame, *codes: int) -> pd.Series:
        answered = (answers.ge(0) | answers.eq(-7)).any(axis=1)
        return answers.isin(codes).any(axis=1).astype(float).where(answered)

    treated, told = ticked(slots(6153, 6177), 2), ticked(slots(6150), 4)
    return pd.DataFrame(
        {
            "instance": instance,
            "photo_date": pd.to_datetime(table[f"53-{instance}.0"]),
            "sbp_mmhg": slots(4080).mean(axis=1).fillna(slots(93).mean(axis=1)),
            "cholesterol_mmol_l": table[f"30690-{instance}.0"],
            "hdl_mmol_l": table[f"30760-{instance}.0"],
            "smoker": ticked(slots(20116), 2),
            "bp_treated": treated,
            "diabetes": ticked(slots(2443), 1),
            "hypertension": (told + treated).mask((told == 1) | (treated == 1), 1),
            "reports_cvd": (ticked(slots(6150), 1, 2, 3) == 1)
            | slots(20002).isin(_REPORTED_ILLNESSES).any(axis=1),
        }
    )


def _diagnoses(episodes: pd.DataFrame, coded: pd.DataFrame) -> pd.DataFrame:
    date = _day_first(episodes["epistart"]).fillna(_day_first(episodes["admidate"]))
    rows = coded.merge(episodes[["person_id", "ins_index"]].assign(date=date), how="left")
    icd9, icd10 = rows["diag_icd9"], rows["diag_icd10"]
    codes = icd9.cat.categories.union(icd10.cat.categories)
    return rows[["person_id", "date"]].assign(
        code=icd10.cat.set_categories(codes).fillna(icd9.cat.set_categories(codes)),
        version=np.where(icd10.isna(), 9, 10),
        primary=rows["level"] == 1,
    )
