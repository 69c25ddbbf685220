"""The tables of the OMOP Common Data Model, with a table of photographs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, ClassVar, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from cvd_core.clinical.definitions import Definition
from cvd_core.errors import InputError
from cvd_core.inputs.cells import parse_sex
from cvd_core.outputs.cohort_facts import SourceName
from cvd_core.settings.cohorts import CohortSettings
from spark_etl.sources.batches import Batch
from spark_etl.sources.files import Export
from spark_etl.sources.identifiers import to_numpy
from spark_etl.sources.input_tables import InputTable
from spark_etl.sources.omop import concepts
from spark_etl.sources.omop.conditions import Conditions
from spark_etl.sources.omop.periods import PERIODS, parse_periods, period_boundaries
from spark_etl.sources.omop.variables import Variables, look_up
from spark_etl.sources.omop.vocabulary import UNITS, read_concepts, read_descendants
from spark_etl.sources.photographs import photograph_table, read_photographs
from spark_etl.sources.quality import Quality, Seen
from spark_etl.sources.reader import Reader, Records
from spark_etl.sources.schemas import BOUNDARIES, PEOPLE, Boundary
from spark_etl.sources.selection import Selection

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


class _Layout(NamedTuple):
    role: str
    required: dict[str, str]
    optional: dict[str, str]


def _source_columns(prefix: str) -> dict[str, str]:
    return {"code": f"{prefix}_source_value", "source_concept": f"{prefix}_source_concept_id"}


def _drugs(table: str) -> _Layout:
    required = {"concept": "drug_concept_id", "date": f"{table}_start_date"}
    return _Layout("drugs", required, {"end": f"{table}_end_date"})


_TABLES = {
    "person": _Layout(
        "people",
        {"sex": "gender_concept_id", "birth_year": "year_of_birth"},
        {"birth_month": "month_of_birth", "birth_day": "day_of_birth", "race": "race_concept_id"}
        | {"sex_at_birth": "sex_at_birth_concept_id"},
    ),
    "condition_occurrence": _Layout(
        "diagnoses",
        {"concept": "condition_concept_id", "date": "condition_start_date"},
        _source_columns("condition") | {"position": "condition_status_concept_id"},
    ),
    "procedure_occurrence": _Layout(
        "procedures",
        {"concept": "procedure_concept_id", "date": "procedure_date"},
        _source_columns("procedure"),
    ),
    "death": _Layout(
        "deaths", {"date": "death_date"}, {"concept": "cause_concept_id"} | _source_columns("cause")
    ),
    "observation_period": _Layout(
        "observation_periods",
        {"start": "observation_period_start_date", "end": "observation_period_end_date"},
        {},
    ),
    "measurement": _Layout(
        "measurements",
        {"name": "measurement_concept_id", "date": "measurement_date", "value": "value_as_number"},
        {"unit": "unit_concept_id", "unit_text": "unit_source_value"},
    ),
    "observation": _Layout(
        "observations",
        {"concept": "observation_concept_id", "date": "observation_date"},
        {"value": "value_as_concept_id"},
    ),
    "drug_exposure": _drugs("drug_exposure"),
    "drug_era": _drugs("drug_era"),
}
_SOURCES: tuple[SourceName, ...] = (
    *("diagnoses", "procedures", "deaths", "observation_periods"),
    *("measurements", "observations", "drugs"),
)


class OmopReader(Reader):
    how_to_add: ClassVar = {
        "procedures": "procedure_occurrence, and either OPCS4 to the concept table or the "
        "procedures' concepts to the definition",
        "deaths": "the death table",
        "causes_of_death": "the death table, with its causes",
    }
    how_to_end = "add observation_period, or set censor_date"

    def __init__(self, settings: CohortSettings, selection: Selection, *, quick: bool) -> None:
        """A `quick` reader, for `cvd check`, does not search the hierarchy for drugs and races."""
        super().__init__(settings, selection)
        self.yields.append(PERIODS)
        export = Export(settings, prefix="omop_")
        self.listed = photograph_table(export, settings)
        self.variables = Variables(settings, selection)
        self._open_tables(export)
        diagnoses = next(table for table in self.tables if table.role == "diagnoses")
        self.codes_where = diagnoses.stored.where("condition_source_value")
        if selection.primary_only and "position" not in diagnoses.columns:
            raise InputError(
                "definitions.position: OMOP tells a primary diagnosis only by "
                "condition_status_concept_id, which condition_occurrence lacks"
            )

        known = read_concepts(export)
        self.conditions = Conditions(settings, self.book, known, self.codes_where)
        wanted = set() if quick else self._optional_ancestors()
        descendants = read_descendants(export, self.conditions.ancestors | wanted)
        self.conditions.place(descendants)
        self.variables.place_drugs(descendants or {})
        self.races = self._races(descendants or {})
        if known:
            units = (row for row in known.filter(pc.equal(known["vocabulary"], UNITS)).to_pylist())
            self.variables.units = {row["id"]: row["code"] for row in units} | self.variables.units

        self.unknown = self.conditions.unknown
        self.coded = [name for name in self.coded if name not in self.unknown]
        self.notes += self.conditions.notes
        self.sources = {name: self.has(name) for name in _SOURCES}
        causes = (self.has("deaths", key) for key in ("concept", "code", "source_concept"))
        self.sources["causes_of_death"] = any(causes)
        self.require_sources()

    def _open_tables(self, export: Export) -> None:
        has_concepts = any(each.codes.concepts for each in self.selection.definitions.values())
        is_wanted = {
            "procedures": self.selection.has_procedures or has_concepts,
            "observations": self.variables.asked,
            "drugs": self.variables.with_drugs,
        }
        for name, (role, required, optional) in _TABLES.items():
            # drug_era is derived from drug_exposure, and knows less.
            if not is_wanted.get(role, True) or self.has(role):
                continue
            required = {"person_id": "person_id"} | required
            expected = [*required.values(), *optional.values()]
            for table in export.open(name, expected, required=role in ("people", "diagnoses")):
                table.require(required.values())
                columns = required | {
                    key: each for key, each in optional.items() if table.has(each)
                }
                dates = tuple(key for key in ("date", "start", "end") if key in columns)
                self.tables.append(InputTable(role, table, columns, dates, role == "people"))

    def _optional_ancestors(self) -> set[int]:
        drugs = (
            each.omop_drugs for each in self.variables.with_drugs.values() if self.has("drugs")
        )
        races = concepts.RACE_ANCESTORS if self.has("people", "race") else ()
        return set(races).union(*drugs)

    def _races(self, descendants: Mapping[int, set[int]]) -> dict[int, str]:
        below = {
            concept: concepts.RACES[ancestor]
            for ancestor in concepts.RACE_ANCESTORS
            for concept in descendants.get(ancestor, ())
        }
        own = {id: group for group, ids in self.settings.race_concepts.items() for id in ids}
        return below | concepts.RACES | own

    @property
    def has_known_end(self) -> bool:
        return super().has_known_end or self.has("observation_periods")

    def sources_of(self, definition: Definition) -> list[SourceName]:
        by_code = super().sources_of(definition)
        if "opcs4" not in self.conditions.vocabularies and "procedures" in by_code:
            by_code.remove("procedures")
        living, any_cause = definition.codes.concepts, (definition.codes | definition.death_codes)
        able: dict[SourceName, object] = {"diagnoses": living, "procedures": living}
        able["causes_of_death"] = any_cause.concepts
        by_concept = [name for name, is_able in able.items() if is_able and self.sources[name]]
        return list(dict.fromkeys(by_code + by_concept))

    def photographs(self, files: list[str], quality: Quality) -> pa.Table:
        return read_photographs(self.listed, self.settings, quality)

    def parse(self, batch: Batch) -> Iterable[pa.Table]:
        match batch.table.role:
            case "people":
                return [self._parse_people(batch.photographed())]
            case "observation_periods":
                return [parse_periods(batch)]
            case "measurements":
                return self.variables.readings(batch)
            case "observations":
                return self.variables.answers(batch)
            case "drugs":
                return self.variables.exposures(batch)
            case "deaths":
                return self._parse_deaths(batch)
        return self.conditions.events(batch)

    def _parse_people(self, batch: Batch) -> pa.Table:
        races = batch.ids("race")
        ethnicity = look_up(races, self.races, pa.string())
        unknown = to_numpy(ethnicity.is_null()) & to_numpy(
            pc.not_equal(races, "0").fill_null(False)
        )
        batch.see(Seen.UNKNOWN_RACE, "person_id", unknown.sum())
        # Where there is a sex at birth, as in All of Us, gender_concept_id is an identity.
        sex = "sex_at_birth" if batch.has("sex_at_birth") else "sex"
        return PEOPLE(
            batch.person,
            birth_date=batch.birth_dates(),
            sex=batch.parse(sex, partial(parse_sex, codes=concepts.SEXES)),
            ethnicity=ethnicity,
            censor_date=self.censor_date,
        )

    def _parse_deaths(self, batch: Batch) -> Iterator[pa.Table]:
        yield from self.conditions.events(batch)
        batch = batch.photographed()
        yield BOUNDARIES(batch.person, boundary=Boundary.DEATH, date=batch.event_dates("date"))

    def review(self, quality: Quality) -> None:
        """Exports often hold the columns of causes, and a table of drugs, with nothing in them."""
        self.prescribed = list(+quality.counts(Seen.DRUG))
        self.sources["drugs"] = bool(self.prescribed)
        self.sources["causes_of_death"] &= any(quality.counts(Seen.CAUSE_OF_DEATH).values())
        self.require_sources()

    def join(self, frames: Mapping[str, DataFrame]) -> Records:
        records = super().join(frames)
        if not self.has("observation_periods"):
            return records
        observed = period_boundaries(frames["periods"], records.people)
        return replace(records, boundaries=records.boundaries.unionByName(observed))
