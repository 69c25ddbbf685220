"""What limits a cohort, in sentences for the person who runs cvd. The report has its own words."""

from collections.abc import Iterator

from cvd_core.clinical.codes import VOCABULARIES
from cvd_core.models import RISK_FACTORS
from cvd_core.outputs.cohort_facts import CohortFacts
from cvd_core.study import Study
from spark_etl.cohort.facts import instances, unmatched_codes
from spark_etl.cohort.listing import Listing
from spark_etl.sources.quality import Quality, Seen
from spark_etl.sources.reader import Reader

_MOST_CODES_SHOWN = 12
_FIRST_IMAGING_VISIT = 2
_WHY_NO_FOLLOW_UP = {
    "not_in_manifest": "The manifest gives no time_years and event.",
    "no_control_followed": "No control's records have a known end.",
}


def of_rows(facts: CohortFacts, reader: Reader | None) -> list[str]:
    notes = []
    if unknown := [name for name in RISK_FACTORS if name not in facts.variables]:
        notes.append(f"No photograph has a value of {', '.join(unknown)}.")
    for name, outcome in facts.outcomes.items():
        which = f" for {name}" if len(facts.outcomes) > 1 else ""
        if why := _WHY_NO_FOLLOW_UP.get(outcome.no_follow_up or ""):
            notes.append(f"There is no follow-up{which}. {why}")
    if reader and facts.primary.controls_not_followed:
        notes.append("Controls whose records have no known end are not followed up.")
    if facts.unknown_race_ids:
        notes.append(
            f"{facts.unknown_race_ids:,} people have a race_concept_id that cvd does not know, "
            "and no ethnicity. Add concept_ancestor, or set race_concepts."
        )
    return notes


def of_export(
    study: Study, reader: Reader, listing: Listing, quality: Quality, *, whole: bool
) -> list[str]:
    """`quality` counts the `whole` export, or else the first rows of each table."""
    return [
        *_absent_sources(study, reader),
        *_codes(study, reader, quality, whole),
        *_variables(reader, quality),
        *_cameras(listing),
        *reader.notes,
    ]


def _absent_sources(study: Study, reader: Reader) -> Iterator[str]:
    if not reader.has_known_end:
        yield f"There is no follow-up. The records have no known end: {reader.how_to_end}."
    elif not reader.sources["deaths"]:
        yield f"Without {reader.how_to_add['deaths']}, follow-up ignores deaths."
    elif not reader.sources["causes_of_death"]:
        yield f"Without {reader.how_to_add['causes_of_death']}, no death counts by its cause."
    if "self_report" in reader.sources and study.definitions.exclude_reported_cvd:
        for name in reader.selection.outcomes:
            definition = reader.selection.definitions[name]
            if definition.codes.self_report and not reader.has_reports_of(definition):
                yield f"Without field 20002, nobody can be excluded for having reported {name}."


def _codes(study: Study, reader: Reader, quality: Quality, whole: bool) -> Iterator[str]:
    records = "no record" if whole else "no record among the first of each table"
    for name, by_vocabulary in unmatched_codes(study, reader, quality).items():
        for vocabulary, entries in by_vocabulary.items():
            shown, rest = entries[:_MOST_CODES_SHOWN], len(entries) - _MOST_CODES_SHOWN
            listed = ", ".join(shown) + (f" and {rest:,} more" if rest > 0 else "")
            yield f"{name}: {records} matches {VOCABULARIES[vocabulary].title} {listed}."
    recognised = quality.counts(Seen.RECOGNISED_CODE)
    for name, definition in reader.selection.asked.items():
        codes = definition.codes
        for own, other in (("icd10", "icd9"), ("icd9", "icd10")):
            if getattr(codes, own) and recognised[other] and not getattr(codes, other):
                title = VOCABULARIES[other].title
                yield f"{name} lists no {title} code, though some records are coded in {title}."


def _variables(reader: Reader, quality: Quality) -> Iterator[str]:
    for name in reader.unknown:
        yield f"Without definitions.{name}.concepts, {name} is unknown."
    for name in sorted(quality.broken_variables - reader.selection.needed):
        yield f"{name} is left out, since too many of its cells are unusable. No model needs it."


def _cameras(listing: Listing) -> Iterator[str]:
    visits = instances(listing)
    if visits and visits[0] < _FIRST_IMAGING_VISIT <= visits[-1]:
        yield (
            "The photographs come from two cameras: the Topcon 3D OCT-1000 at instances 0 and 1, "
            "and the Triton later. Filter on the column `instance`, or make it a subgroup."
        )
