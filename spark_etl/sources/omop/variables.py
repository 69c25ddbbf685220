"""Variables in OMOP: measurements, answers among the observations, and drugs."""

from collections.abc import Collection, Iterator, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cvd_core.settings.cohorts import CohortSettings
from spark_etl.sources import measurements
from spark_etl.sources.batches import Batch
from spark_etl.sources.identifiers import to_numpy
from spark_etl.sources.quality import Seen
from spark_etl.sources.schemas import MEASUREMENTS, Mask
from spark_etl.sources.selection import Selection

# A prescription is taken to last somewhat past its recorded end, as refills come late.
_GRACE = np.timedelta64(30, "D")
_NO = (4188540, 45878245)  # In SNOMED and in LOINC.


def look_up(ids: pa.Array, meanings: Mapping[int, object], target: pa.DataType) -> pa.Array:
    """What each concept id means; null for one that is not among `meanings`."""
    place = pc.index_in(ids, pa.array(map(str, meanings), pa.string()))
    return pa.array(meanings.values(), target).take(place)


def among(ids: pa.Array, concepts: Collection[int | str]) -> Mask:
    return to_numpy(pc.is_in(ids, pa.array(map(str, concepts), pa.string())))


class Variables:
    """The concepts of each variable. `measurement_concepts` replaces all of a variable's."""

    def __init__(self, settings: CohortSettings, selection: Selection) -> None:
        self.selection = selection
        given = selection.by_variable(settings.measurement_concepts, "measurement_concepts")
        self.measured = {
            name: {
                str(id): each.omop_concepts.get(id) for id in given.get(name, each.omop_concepts)
            }
            for name, each in selection.readings.items()
        }
        others = {name: each for name, each in selection.readings.items() if name not in given}
        self.asked = {name: each for name, each in others.items() if each.omop_answers}
        self.with_drugs = {name: each for name, each in others.items() if each.omop_drugs}
        self.drugs: dict[str, set[int]] = {}
        self.units = {
            unit.omop_concept: unit.name
            for each in selection.readings.values()
            for unit in each.units
            if unit.omop_concept
        }

    def place_drugs(self, descendants: Mapping[int, set[int]]) -> None:
        """A variable whose drugs concept_ancestor lacks stays missing: it would be 0 for all."""
        for name, variable in self.with_drugs.items():
            drugs = set().union(*(descendants.get(each, ()) for each in variable.omop_drugs))
            if drugs:
                self.drugs[name] = drugs - set(variable.omop_excluded_ingredients)

    def readings(self, batch: Batch) -> Iterator[pa.Table]:
        batch = measurements.named_rows(batch, self.measured).photographed()
        concept = batch.ids("unit")
        units = pc.coalesce(
            look_up(concept, self.units, pa.string()),
            batch.text("unit_text"),
            pc.if_else(pc.equal(concept, "0"), None, concept),
        )
        return measurements.named_readings(batch, self.measured, units, self.selection)

    def answers(self, batch: Batch) -> Iterator[pa.Table]:
        concepts = batch.ids("concept")
        for name, variable in self.asked.items():
            rows = batch.keep(among(concepts, [*variable.omop_questions, *variable.omop_answers]))
            rows = rows.about(name).photographed()
            stated = look_up(rows.ids("value"), variable.omop_answers, pa.bool_())
            implied = look_up(rows.ids("concept"), variable.omop_answers, pa.bool_())
            # "Smoker: no" is a non-smoker, but "never smoked: no" does not say what someone is now.
            denied = pc.if_else(implied, False, None)
            value = pc.coalesce(stated, pc.if_else(among(rows.ids("value"), _NO), denied, implied))
            rows, number = rows.keep(to_numpy(value.is_valid())), self.selection.numbers[name]
            dates = rows.event_dates("date")
            yield MEASUREMENTS(rows.person, variable=number, value=value.drop_null(), date=dates)

    def exposures(self, batch: Batch) -> Iterator[pa.Table]:
        concepts = batch.ids("concept")
        for name, drugs in self.drugs.items():
            rows = batch.keep(among(concepts, drugs)).about(name)
            batch.quality.seen[Seen.DRUG, name] += len(rows)
            rows, number = rows.photographed(), self.selection.numbers[name]
            start = rows.event_dates("date")
            until = np.fmax(start, rows.dates("end")) + _GRACE
            yield MEASUREMENTS(rows.person, variable=number, value=1, date=start, until=until)
