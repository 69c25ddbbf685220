"""The `omop` format: the OMOP Common Data Model, 5.3 or 5.4, with a table of photographs."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cvd_core.errors import InputError
from cvd_core.inputs.cells import parse_sex
from cvd_core.inputs.user_tables import open_table
from cvd_core.settings.cohorts import CohortSettings
from cvd_core.settings.definitions import CONDITIONS, Definitions
from spark_etl.sources import diagnoses, listed_photographs, measurements, tidy
from spark_etl.sources.feeds import Feed, Sheet, to_numpy
from spark_etl.sources.files import Export
from spark_etl.sources.hospital import birth_date
from spark_etl.sources.icd import UNREADABLE, CodeBook, findings_of
from spark_etl.sources.identifiers import Directory
from spark_etl.sources.ledger import SET_ASIDE, Ledger
from spark_etl.sources.omop_observation import observation_records
from spark_etl.sources.omop_vocabulary import ICD_VERSIONS, conditions_by_concept, icd_concepts
from spark_etl.sources.source import Bucket, Source
from spark_etl.sources.tidy import Finding, Integers, Tidy

# For each table: its role, the columns it must have, and those it may have.
_TABLES = {
    "person": (
        "people",
        {"sex": "gender_concept_id", "birth_year": "year_of_birth"},
        {
            "birth_month": "month_of_birth",
            "birth_day": "day_of_birth",
            "ethnicity": "race_concept_id",
        },
    ),
    "condition_occurrence": (
        "diagnoses",
        {"concept": "condition_concept_id", "date": "condition_start_date"},
        {"code": "condition_source_value", "source_concept": "condition_source_concept_id"},
    ),
    "measurement": (
        "measurements",
        {"name": "measurement_concept_id", "date": "measurement_date", "value": "value_as_number"},
        {"unit": "unit_concept_id", "unit_text": "unit_source_value"},
    ),
    "observation_period": (
        "periods",
        {"start": "observation_period_start_date", "end": "observation_period_end_date"},
        {},
    ),
    "death": (
        "deaths",
        {"date": "death_date"},
        {
            "concept": "cause_concept_id",
            "code": "cause_source_value",
            "source_concept": "cause_source_concept_id",
        },
    ),
}
_SEXES: dict[str, Any] = {"8507": "M", "8532": "F", **dict.fromkeys(("0", "8521", "8551", "8570"))}
_RACES = {"8527": "white", "8516": "black", "8515": "asian", "8557": "other", "8657": "other"}
_UNITS = {"8876": "mmHg", "8840": "mg/dL", "8753": "mmol/L"}
_MEASURES = {
    "sbp": [3004249, 4152194],
    "cholesterol": [3027114, 4299360],
    "hdl": [3007070, 4101713],
}
_CODED_RISK_FACTORS = {
    "diabetes": (Finding.DIABETES, Finding.NO_DIABETES),
    "hypertension": (Finding.HYPERTENSION, Finding.NO_HYPERTENSION),
}


def _look_up(
    sheet: Sheet, name: str, meanings: Mapping[str, object], target: pa.DataType
) -> pa.Array:
    if not sheet.has(name):
        return pa.nulls(len(sheet), target)
    place = pc.index_in(sheet.ids(name), pa.array(list(meanings), pa.string()))
    return pa.array(meanings.values(), target).take(place)


class Omop(Source):
    def __init__(self, settings: CohortSettings, definitions: Definitions) -> None:
        super().__init__(settings)
        if definitions.position == "primary":
            raise InputError("definitions.position: OMOP has no dependable diagnosis position")
        export = Export(settings.path, prefix="omop_")
        self.listing = listed_photographs.photograph_feed(export, settings)
        for name in _TABLES:
            for location in export.find(name, required=name in ("person", "condition_occurrence")):
                self.feeds.append(self._feed(name, location))
        conditions = next(feed for feed in self.feeds if feed.role == "diagnoses")
        self.codes_where = conditions.table.where("condition_source_value")

        self.icd = icd_concepts(export)
        self.icd_ids = Directory(self.icd["id"].combine_chunks())
        listed = {name: getattr(definitions, name).concepts for name in CONDITIONS}
        conditions_of = conditions_by_concept(export, listed, exact=settings.exact_concepts)
        self.by_concept = {concept: findings_of(names) for concept, names in conditions_of.items()}
        has_icd = bool(len(self.icd) or settings.source_vocabulary)
        needed = ["cvd", "retinal_disease"] + ["hard_cvd"] * (definitions.endpoint == "hard")
        self.unlisted = [name for name in needed if listed[name] is None]
        if self.unlisted and not has_icd:
            raise InputError(
                f"{self.codes_where}: the vocabulary is not known to be {self._icd_or_concepts}"
            )
        # Without concepts of its own, a condition can be told only if every row has an ICD code.
        all_icd = settings.source_vocabulary or listed["cvd"] is None
        self.unless_coded, unknown = 0, 0
        for name, (present, absent) in _CODED_RISK_FACTORS.items():
            if all_icd or listed[name]:
                self.unless_coded |= int(absent)
            else:
                unknown |= int(present)
                self.notes.append(f"Without definitions.{name}.concepts, {name} is unknown.")
        if not all_icd and definitions.old_event_censors and listed["old_event"] is None:
            self.notes.append("Without definitions.old_event.concepts, every CVD concept is new.")
        self.book = CodeBook(definitions, ignored=unknown)
        if not (settings.censor_date or self.has("periods")):
            self.why_no_follow_up = (
                "The records have no known end: add observation_period, or set censor_date."
            )
        elif not self.has("deaths"):
            self.notes.append("There is no death table, so follow-up ignores deaths.")

    @property
    def _icd_or_concepts(self) -> str:
        keys = " and ".join(f"definitions.{name}.concepts" for name in self.unlisted)
        return (
            "ICD. Source values such as SNOMED's are never read as ICD. Add the concept table, or "
            f"set source_vocabulary if they are ICD, or list concept ids as {keys} ([] for none)"
        )

    @staticmethod
    def _feed(name: str, location: str) -> Feed:
        role, required, optional = _TABLES[name]
        required = {"person_id": "person_id"} | required
        table = open_table(location, [*required.values(), *optional.values()])
        table.require(required.values())
        columns = required | {key: column for key, column in optional.items() if table.has(column)}
        dates = tuple(key for key in ("date", "start", "end") if key in columns)
        return Feed(role, table, columns, dates, one_row_a_person=role == "people")

    def photographs(self, files: list[str], ledger: Ledger) -> pa.Table:
        return listed_photographs.read_photographs(self.listing, self.settings, ledger)

    def narrow(self, sheet: Sheet) -> Sheet:
        if sheet.feed.role == "diagnoses":
            return diagnoses.relevant(sheet, self._findings(sheet), primary_only=False)
        if sheet.feed.role == "measurements":
            concepts = _MEASURES | self.settings.measurement_concepts
            return measurements.named_readings(
                sheet, {name: list(map(str, ids)) for name, ids in concepts.items()}
            )
        return sheet

    def _findings(self, sheet: Sheet) -> Integers:
        findings = to_numpy(_look_up(sheet, "concept", self.by_concept, pa.int32()).fill_null(0))
        codes = sheet.text("code")
        versions = np.full(len(sheet), ICD_VERSIONS.get(self.settings.source_vocabulary or "", 0))
        if len(self.icd) and sheet.has("source_concept"):
            place = self.icd_ids.places(sheet.ids("source_concept"))
            known = self.icd.take(pa.array(place, mask=place < 0))
            codes = pc.coalesce(known["code_first"].combine_chunks(), codes)
            versions = np.where(place < 0, versions, known["version_first"].fill_null(0).to_numpy())
        is_icd = (versions != 0) & to_numpy(codes.is_valid())
        if is_icd.any():
            column = "code" if sheet.has("code") else "source_concept"
            findings = findings | diagnoses.read_versioned(
                sheet, column, codes, versions, self.book
            )
        concept = sheet.text("concept").fill_null("0")
        mapped = to_numpy(pc.not_equal(concept, "0")) & ~is_icd
        unmapped = ~mapped & ~is_icd
        findings = findings.copy()
        findings[unmapped] = self.book.doubts(codes.filter(unmapped))
        if sheet.feed.role == "diagnoses":
            self._judge_concepts(sheet, mapped, unmapped)
        elif self.unlisted and mapped.any():
            findings[mapped] = UNREADABLE
            sheet.ledger.counts[SET_ASIDE, sheet.feed.where("concept")] += int(mapped.sum())
        return findings

    def _judge_concepts(self, sheet: Sheet, mapped: tidy.Mask, unmapped: tidy.Mask) -> None:
        sheet.ledger.counts[SET_ASIDE, sheet.feed.where("concept")] += int(unmapped.sum())
        if self.unlisted:
            # One such row could be somebody's only infarction.
            expected = f"backed by a source code in {self._icd_or_concepts}"
            sheet.tally("concept", expected, len(sheet), mapped, fatal=True)
        elif self.by_concept:
            sheet.ledger.counts[diagnoses.RECOGNISED, self.codes_where] += int(mapped.sum())

    def tidy(self, bucket: Bucket) -> Tidy:
        people = [
            tidy.people(
                sheet.person,
                birth_date=birth_date(sheet),
                sex=sheet.parse("sex", partial(parse_sex, codes=_SEXES)),
                ethnicity=_look_up(sheet, "ethnicity", _RACES, pa.string()),
                censor_date=self.censor_date,
            )
            for sheet in bucket.sheets("people")
        ]
        photo_dates = listed_photographs.photo_dates(bucket.visit_key)
        records = [tidy.records(bucket.visit_person, photo_dates, self.unless_coded)]
        return Tidy(people, [*records, *self._records(bucket)], photo_dates)

    def _records(self, bucket: Bucket) -> Iterator[pa.Table]:
        for sheet in bucket.sheets("diagnoses"):
            yield diagnoses.diagnosis_records(sheet, [])
        for sheet in bucket.sheets("measurements"):
            concept = sheet.text("unit")
            units = pc.coalesce(
                _look_up(sheet, "unit", _UNITS, pa.string()),
                sheet.text("unit_text"),
                pc.if_else(pc.equal(concept, "0"), None, concept),
            )
            yield from measurements.long_records(sheet, units, {})
        for sheet in bucket.sheets("deaths"):
            yield tidy.records(sheet.person, sheet.event_dates("date"), Finding.DEATH)
            yield diagnoses.cause_records(sheet.person, self._findings(sheet))
        if bucket.sheets("periods"):
            yield from observation_records(bucket)
