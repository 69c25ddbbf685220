"""What UK Biobank measured and asked at an assessment visit."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from cvd_core.inputs.cells import map_distinct, parse_numbers
from spark_etl.sources import measurements, tidy
from spark_etl.sources import ukb_codings as codings
from spark_etl.sources import ukb_fields as fields
from spark_etl.sources.feeds import Sheet, to_numpy
from spark_etl.sources.icd import CodeBook
from spark_etl.sources.tidy import Days, Finding, Integers
from spark_etl.sources.ukb_participants import Items, Participants, coded

# Nobody who could join was born before 1934, and the codes for "unknown" are negative.
_EARLIEST_YEAR = 1930


def _as_icd10(items: Items) -> pa.Array:
    def look_up(distinct: list[str]) -> list[str | None]:
        return [codings.ILLNESS_AS_ICD10.get(cell.removesuffix(".0")) for cell in distinct]

    return map_distinct(items.text, look_up, pa.string())


def _answer_findings(
    participants: Participants, instance: int, medication: Integers, report: Finding
) -> Integers:
    vascular = participants.answers(fields.VASCULAR, instance, codings.VASCULAR)
    diabetes = participants.mean(
        fields.DIABETES, instance, coded(codings.YES_NO, pa.float64(), "yes or no")
    )
    reported = vascular & codings.CVD != 0
    for items in participants.items(fields.ILLNESS, instance):
        reported[items.person[to_numpy(_as_icd10(items).is_valid())]] = True
    said = {
        Finding.DIABETES: diabetes == 1,
        Finding.NO_DIABETES: diabetes == 0,
        Finding.HYPERTENSION: (vascular | medication) & codings.HIGH_PRESSURE != 0,
        Finding.NO_HYPERTENSION: (vascular & codings.ANSWERED != 0)
        & (medication != codings.DECLINED),
        report: reported,
    }
    return np.sum([holds * int(finding) for finding, holds in said.items()], axis=0)


def visit_records(
    participants: Participants, instance: int, dates: Days, report: Finding
) -> pa.Table:
    """One record for each person who has anything from this visit. `report` marks reported CVD."""

    def mean(field: int, measure: str) -> NDArray[np.float64]:
        return participants.mean(field, instance, partial(measurements.readings, measure=measure))

    medication = participants.answers(fields.MEDICATION_WOMEN, instance, codings.MEDICATION)
    medication |= participants.answers(fields.MEDICATION_MEN, instance, codings.MEDICATION)
    treated = medication & codings.HIGH_PRESSURE != 0
    automated = mean(fields.SBP, "sbp")
    smoking = coded(codings.SMOKER, pa.float64(), "a smoking status")
    measures = {
        "sbp_mmhg": np.where(np.isnan(automated), mean(fields.MANUAL_SBP, "sbp"), automated),
        "cholesterol_mmol_l": mean(fields.CHOLESTEROL, "cholesterol"),
        "hdl_mmol_l": mean(fields.HDL, "hdl"),
        "smoker": participants.mean(fields.SMOKING, instance, smoking),
        "bp_treated": np.where(medication & codings.ANSWERED, treated, np.nan),
    }
    findings = _answer_findings(participants, instance, medication, report)
    # Answers given at an undated baseline visit still came before every later visit.
    came = np.flatnonzero(~np.isnat(dates) | ((instance == 0) & (findings != 0)))
    when = np.where(np.isnat(dates), np.datetime64("2006-01-01"), dates)[came]
    return tidy.records(
        came, when, findings[came], **{name: values[came] for name, values in measures.items()}
    )


def _year_as_date(sheet: Sheet, name: str) -> Days:
    years = to_numpy(parse_numbers(sheet.rows[name], sheet.feed.where(name)).values)
    usable = (years >= _EARLIEST_YEAR) & (years < 2200)
    days = np.round((np.where(usable, years, 1970) - 1970) * 365.25).astype("datetime64[D]")
    return np.where(usable, days, tidy.NO_DATE)


def dated_reports(
    participants: Participants, instance: int, dates: Days, book: CodeBook
) -> Iterator[pa.Table]:
    """Reported illnesses as diagnoses, where the participant gave a year."""
    for items in participants.items(fields.ILLNESS, instance):
        findings = book.findings(_as_icd10(items), 10)
        when = participants.paired(
            items, fields.ILLNESS_YEAR, instance, _year_as_date, tidy.NO_DATE
        )
        usable = (findings != 0) & ~np.isnat(when)
        # A year stands for its middle, which can fall after the interview itself.
        when = np.fmin(when, dates[items.person])
        yield tidy.records(items.person[usable], when[usable], findings[usable])
