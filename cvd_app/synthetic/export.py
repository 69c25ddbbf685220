"""A made-up export in any supported format and of any size, with its study file and its truth."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import date
from functools import partial
from typing import Any, Literal

import pandas as pd
import pyarrow as pa

from cvd_app.synthetic import hospital
from cvd_app.synthetic.biobank import DIALECTS
from cvd_app.synthetic.diagnoses import MAX_MEAN_DIAGNOSES
from cvd_app.synthetic.omop import write_omop
from cvd_app.synthetic.people import CENSOR_DATES, RecordKeeping
from cvd_app.synthetic.population import Population, draw_population
from cvd_app.synthetic.study_file import claim_folder
from cvd_app.synthetic.table_files import PARQUET, SPREADSHEET, Style, TableFiles, as_arrow
from cvd_core import progress, storage
from cvd_core.errors import InputError, suggestion
from cvd_core.tables import COHORT

TRUTH = pa.schema(
    [
        *map(COHORT.field, hospital.LABELLED_COLUMNS),
        *hospital.FURTHER_COLUMNS,
        ("history", pa.string()),
        ("severity", pa.float64()),
        ("retinal_age", pa.float64()),
        ("true_risk", pa.float64()),
    ]
)
"""The cohort that an export must give under the default definitions, and why."""

FIRST_ID = 1_000_001
_LAST_ID = 9_999_999
_CHUNK = 50_000
_WITHDRAWALS = "withdrawals.csv"  # Written last, so it also shows that an export is complete.
_IMAGE_SIZES = range(64, 4097)


@dataclass(frozen=True)
class Format:
    write: Callable[[TableFiles, Population], None]
    settings: dict[str, Any]
    keeping: RecordKeeping = field(default_factory=RecordKeeping)


_TABLES = {"format": "tables"}
_OMOP = {"format": "omop"}
_BIOBANK = {
    "format": "ukb",
    "censor_date": {country: date.fromisoformat(day) for country, day in CENSOR_DATES.items()},
}
FORMATS = {
    "manifest": Format(hospital.write_manifest, {"format": "manifest"}),
    "tables": Format(hospital.write_tables, _TABLES),
    "tables-spreadsheet": Format(partial(hospital.write_tables, style=SPREADSHEET), _TABLES),
    "tables-parquet": Format(partial(hospital.write_tables, style=PARQUET), _TABLES),
    "mimic": Format(
        hospital.write_mimic, _TABLES | hospital.MIMIC_MAPPING, RecordKeeping(birth_month=False)
    ),
    "omop": Format(write_omop, _OMOP),
    "omop-capitals": Format(
        partial(write_omop, style=Style(date_format="%Y%m%d"), capitals=True), _OMOP
    ),
    **{
        name: Format(dialect.write, _BIOBANK, RecordKeeping(biobank=True))
        for name, dialect in DIALECTS.items()
    },
}


@dataclass(frozen=True)
class Export:
    """What to make up. See `write_export`."""

    format: str
    people: int
    seed: int = 0
    images: Literal["drawn", "empty"] = "drawn"
    image_size: int = 128
    photographed: float = 1.0
    diagnoses: float = 6
    first_id: int = FIRST_ID

    def __post_init__(self) -> None:
        most_people = _LAST_ID - self.first_id + 1
        limits = {
            f"Unknown format '{self.format}'. {suggestion(self.format, list(FORMATS))}": (
                self.format in FORMATS
            ),
            f"people must be from 1 to {most_people:,}.": 1 <= self.people <= most_people,
            "seed must not be negative.": self.seed >= 0,
            "images must be 'drawn' or 'empty'.": self.images in ("drawn", "empty"),
            "image_size must be from 64 to 4096.": self.image_size in _IMAGE_SIZES,
            "photographed must be above 0 and at most 1.": 0 < self.photographed <= 1,
            f"diagnoses must be from 0 to {MAX_MEAN_DIAGNOSES}.": (
                0 <= self.diagnoses <= MAX_MEAN_DIAGNOSES
            ),
        }
        if problems := [message for message, is_met in limits.items() if not is_met]:
            raise InputError(" ".join(problems))

    def cohort_settings(self, role: str, below: str = "") -> dict[str, Any]:
        """The cohort section of a study that has this export `below` its folder."""
        records = "records/manifest.csv" if self.format == "manifest" else "records"
        paths = {"path": records, "images": "photographs", "withdrawals": _WITHDRAWALS}
        located = {key: storage.join(below, path) for key, path in paths.items()}
        return {"role": role, **FORMATS[self.format].settings, **located}

    def write(self, home: str) -> None:
        """Write the data, unless an earlier call finished doing so."""
        if storage.exists(storage.join(home, _WITHDRAWALS)):
            return
        chosen, withdrawn = FORMATS[self.format], []
        with (
            progress.task(f"Making up {self.people:,} people ({self.format})", self.people) as work,
            TableFiles(storage.join(home, "records")) as records,
            TableFiles(home) as beside,
        ):
            for start in range(0, self.people, _CHUNK):
                numbers = range(start, min(start + _CHUNK, self.people))
                population = draw_population(
                    numbers,
                    seed=self.seed,
                    first_id=self.first_id,
                    keeping=chosen.keeping,
                    photographed=self.photographed,
                    mean_diagnoses=self.diagnoses,
                )
                chosen.write(records, population)
                truth = {it.name: as_arrow(population.truth[it.name]).cast(it.type) for it in TRUTH}
                beside.append("truth", truth, PARQUET)
                self._write_photographs(storage.join(home, "photographs"), population.photographs)
                withdrawn += population.withdrawn.tolist()
                work.advance(len(numbers))
        listing = "".join(f"{person}\n" for person in withdrawn)
        storage.write_bytes(storage.join(home, _WITHDRAWALS), listing.encode())

    def _write_photographs(self, folder: str, rows: pd.DataFrame) -> None:
        if self.images == "empty" and not storage.is_s3(folder):
            # An empty file cannot be half-written, and flushing millions would be slow.
            for below in {storage.parent(name) for name in rows["image_id"]}:
                os.makedirs(storage.join(folder, below), exist_ok=True)
            for name in rows["image_id"]:
                open(storage.join(folder, name), "wb").close()
            return
        shown = ["image_id", "person_id", "instance", "eye", "severity", "retinal_age"]
        for row in rows[shown].itertuples():
            data = self._draw(row) if self.images == "drawn" else b""
            storage.write_bytes(storage.join(folder, str(row.image_id)), data)

    def _draw(self, row: Any) -> bytes:
        from cvd_app.synthetic.photographs import draw_fundus  # Only drawing needs OpenCV.

        eye_number = 4 * row.person_id + 2 * row.instance + (row.eye == "right")
        seed = self.seed << 32 | eye_number
        eye = draw_fundus(
            row.severity, seed=seed, size=self.image_size, eye=row.eye, age=row.retinal_age
        )
        return eye.encode()


def write_export(
    folder: str | os.PathLike[str], format: str, people: int, seed: int = 0, **options: Any
) -> str:
    """Write `records/`, `photographs/`, `withdrawals.csv`, `truth.parquet` and `study.toml`.

    `format` is a key of FORMATS. The options are `images` ("empty" writes only the names),
    `image_size` in pixels, the share of people `photographed`, the mean number of `diagnoses` a
    person, and the `first_id`. Returns the location of the study file, whose one cohort is
    called `synthetic`.
    """
    export, location = Export(format, people, seed, **options), storage.resolve(folder)
    cohorts = {"synthetic": export.cohort_settings("development")}
    study = claim_folder(location, [export], {"cohorts": cohorts})
    export.write(location)
    return study
