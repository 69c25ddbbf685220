"""A population as UK Biobank fields, before any dialect is chosen."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from cvd_app.synthetic.codes import NO_CODE, version_of
from cvd_app.synthetic.population import Population
from cvd_app.synthetic.table_files import as_arrow

_CENTRES = {"england": (11006, 11010), "scotland": (11004, 11005), "wales": (11003, 11022)}
_REPEAT_CENTRE = 11024
_ETHNIC_GROUPS = {"white": (1001, 1002), "black": (4001, 4002), "asian": (3001, 3002)}
_SUMMARY_FIELDS = {10: (41270, 41280, 259), 9: (41271, 41281, 47)}
_UNDATED = np.array(["NaT", "1900-01-01", "1909-09-09", "2037-07-07"], "datetime64[D]")
_DO_NOT_KNOW, _DECLINED, _NONE = -1, -3, -7


@dataclass(frozen=True)
class FieldValues:
    """One instance of a field: an array for each slot, with a row for each participant."""

    field: int
    instance: int | None
    slots: list[pa.Array]


def _field(field: int, instance: int | None, *slots: Any) -> FieldValues:
    return FieldValues(field, instance, [as_arrow(slot) for slot in slots])


def _either(people: pd.DataFrame, column: str, codes: dict[str, tuple[int, int]]) -> pd.Series:
    first, second = (people[column].map({k: v[at] for k, v in codes.items()}) for at in (0, 1))
    return first.where(people["person_id"] % 3 > 0, second)


def assessment_fields(population: Population) -> Iterator[FieldValues]:
    people = population.people
    yield _field(31, None, (people["sex"] == "M").astype(int))
    yield _field(34, None, people["birth"].dt.year)
    yield _field(52, None, people["birth"].dt.month)
    yield _field(191, None, people["lost"])
    yield _field(21000, 0, _either(people, "ethnicity", _ETHNIC_GROUPS))
    yield _field(54, 0, _either(people, "country", _CENTRES))
    for instance in (0, 1):
        visits = population.visits[population.visits["instance"] == instance]
        rows = pd.Index(visits["person_id"]).get_indexer(pd.Index(people["person_id"]))
        attended = pa.array(rows, mask=rows < 0)
        for field, slots in _visit_fields(visits, instance).items():
            yield _field(field, instance, *(as_arrow(slot).take(attended) for slot in slots))


def _visit_fields(visits: pd.DataFrame, instance: int) -> dict[int, list[Any]]:
    number, sbp = visits["person_id"], visits["sbp_mmhg"]
    by_hand, unsure = number % 17 == 0, visits["gap"] == "answers"
    hypertension, treated, smoker = (
        visits[answer].fillna(0).astype(bool) for answer in ("hypertension", "bp_treated", "smoker")
    )
    on_screen = visits["reports_cvd"] & (number // 500 % 2 == 0)
    to_nurse = visits["reports_cvd"] & ~on_screen
    # Some of the treated tick only their medication.
    problems = _ticked({2: on_screen, 4: hypertension & ~(treated & (number % 5 == 0))})
    medication = _ticked({1: number % 6 == 0, 2: treated})
    illnesses = _ticked({1111: number % 9 == 0, 1081: to_nurse}, none=None)
    for slots, code in ((problems, _DECLINED), (medication, _DO_NOT_KNOW)):
        slots[0], slots[1] = slots[0].mask(unsure, code), slots[1].mask(unsure)
    year = visits["photo_date"].dt.year - 0.5
    return {
        53: [visits["photo_date"]],
        **({54: [np.full(len(visits), _REPEAT_CENTRE)]} if instance else {}),
        93: [(sbp + shift).where(by_hand) for shift in (3, -3)],
        2443: [visits["diabetes"].fillna(_DO_NOT_KNOW)],
        4080: [(sbp + shift).mask(by_hand) for shift in (3, -3)],
        6150: problems,
        6153: [slot.where(visits["sex"] == "F") for slot in medication],
        6177: [slot.where(visits["sex"] == "M") for slot in medication],
        20002: illnesses,
        20003: _ticked({1140868226: number % 8 == 0, 1140861958: visits["statin"] == 1}, none=None),
        20008: [year.where(slot.notna()) for slot in illnesses],
        20116: [(number % 2).mask(smoker, 2).mask(unsure, _DECLINED)],
        21001: [visits["bmi"]],
        30690: [visits["cholesterol_mmol_l"]],
        30700: [visits["creatinine_umol_l"]],
        30750: [visits["hba1c_mmol_mol"]],
        30760: [visits["hdl_mmol_l"]],
    }


def _ticked(boxes: dict[int, pd.Series], none: int | None = _NONE) -> list[pd.Series]:
    """The two slots of a question with two boxes, filled from the first slot on."""
    (code, first), (other_code, second) = boxes.items()
    empty = pd.Series(pd.NA, first.index, "Int64")
    nothing = pd.Series(none, first.index, "Int64")
    return [
        nothing.mask(second, other_code).mask(first, code),
        empty.mask(first & second, other_code),
    ]


def death_fields(people: pd.DataFrame) -> Iterator[FieldValues]:
    for instance, registered in enumerate(death_registrations(people)):
        yield _field(40000, instance, people["death_date"].where(registered))
        for field, cause in ((40001, "underlying_cause"), (40002, "contributing_cause")):
            known = registered & (people[cause] != NO_CODE)
            yield _field(field, instance, people[cause].astype("Int64").where(known))


def death_registrations(people: pd.DataFrame) -> list[pd.Series]:
    """Who has a first death record, and who also a second."""
    dead = people["death_date"].notna()
    return [dead, dead & (people["person_id"] % 7 == 0)]


def summary_diagnosis_fields(population: Population) -> Iterator[FieldValues]:
    """Each person's distinct codes in code order, with the first date of each in the same slot."""
    people = pd.Index(population.people["person_id"])
    first = population.diagnoses.groupby(["person_id", "code"], as_index=False)[["date"]].min()
    stand_in = _UNDATED[first["person_id"] // 500 % len(_UNDATED)]
    first["date"] = first["date"].where(first["date"].notna(), stand_in)
    for version, (code_field, date_field, slot_count) in _SUMMARY_FIELDS.items():
        rows = first[version_of(first["code"]) == version]
        yield from _in_slots(people, rows, code_field, date_field, slot_count)


def summary_procedure_fields(population: Population) -> Iterator[FieldValues]:
    rows = population.procedures
    people = pd.Index(population.people["person_id"])
    yield from _in_slots(people, rows.assign(code=rows["code"].cat.codes), 41272, 41282, 4)


def _in_slots(
    people: pd.Index, rows: pd.DataFrame, code_field: int, date_field: int, slot_count: int
) -> Iterator[FieldValues]:
    at = np.full((slot_count, len(people)), -1)
    slot = rows.groupby("person_id").cumcount()
    at[slot, people.get_indexer(pd.Index(rows["person_id"]))] = np.arange(len(rows))
    takes = [pa.array(indices, mask=indices < 0) for indices in at]
    for field, values in ((code_field, rows["code"]), (date_field, rows["date"])):
        array = as_arrow(values)
        yield FieldValues(field, None, [array.take(indices) for indices in takes])
