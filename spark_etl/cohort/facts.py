"""Recording what the cohort stage did, for the report's Methods and flow diagram."""

from dataclasses import asdict

import pyarrow as pa
import pyarrow.compute as pc

from cvd_core.clinical.codes import VOCABULARIES
from cvd_core.clinical.variables import variables_of
from cvd_core.outputs.cohort_facts import (
    AttritionStep,
    CohortFacts,
    NoFollowUp,
    OutcomeFacts,
    Rules,
    Split,
)
from cvd_core.settings.cohorts import CensorDates
from cvd_core.study import Study
from cvd_core.tables import OutcomeColumns
from spark_etl.cohort.accounts import attrition
from spark_etl.cohort.listing import Listing
from spark_etl.cohort.rules import EXCLUSIONS
from spark_etl.cohort.variables import MEASUREMENT_MONTHS
from spark_etl.sources.quality import Quality, Seen
from spark_etl.sources.reader import Reader
from spark_etl.sources.schemas import Integers
from spark_etl.sources.selection import RETINAL_DISEASE


def cohort_facts(
    study: Study, name: str, rows: pa.Table, listing: Listing, reader: Reader | None, split: Split
) -> CohortFacts:
    """The facts that every format has."""
    settings = study.cohorts[name]
    filters = list(dict.fromkeys(each.column for each in settings.filters))
    person = rows["person_id"].combine_chunks().dictionary_encode().indices.to_numpy()
    outcomes = {}
    for outcome in study.outcomes:
        exclusion = OutcomeColumns(outcome).exclusion
        if reader:
            reasons = _possible_exclusions(study, reader, outcome)
        else:
            reasons = sorted(listing.photographs[exclusion].drop_null().unique().to_pylist())
        reasons = list(dict.fromkeys([*reasons, *(f"filter_{column}" for column in filters)]))
        steps = attrition(person, rows[exclusion], listing.withdrawn, reasons)
        outcomes[outcome] = _outcome_facts(rows, outcome, person, reader, steps)
    held = (each for each in variables_of(study.variables) if each in rows.column_names)
    return CohortFacts(
        format=settings.format,
        role=settings.role,
        outcomes=outcomes,
        split=split,
        has_withdrawal_list=bool(settings.withdrawals),
        filters=filters,
        variables=[each for each in held if rows[each].null_count < len(rows)],
        bad_cells=listing.bad_cells,
    )


def _excludes_reported(study: Study, reader: Reader, outcome: str) -> bool:
    was_asked = reader.has_reports_of(reader.selection.definitions[outcome])
    makes_cases = "self_report" in reader.settings.case_sources
    return was_asked and study.definitions.exclude_reported_cvd and not makes_cases


def _possible_exclusions(study: Study, reader: Reader, outcome: str) -> list[str]:
    definitions = reader.selection.definitions
    applies = dict.fromkeys(EXCLUSIONS[-4:], bool(definitions[outcome].codes))
    applies["latent_window"] &= study.definitions.latent_months > 0
    applies["retinal_disease"] = bool(definitions[RETINAL_DISEASE].codes)
    applies["reported"] = _excludes_reported(study, reader, outcome)
    reasons = (reason for reason in EXCLUSIONS if applies.get(reason, True))
    return [f"reported_{outcome}" if reason == "reported" else reason for reason in reasons]


def _outcome_facts(
    rows: pa.Table,
    outcome: str,
    person: Integers,
    reader: Reader | None,
    steps: list[AttritionStep],
) -> OutcomeFacts:
    names = OutcomeColumns(outcome)
    label, time = rows[names.label], rows[names.time_years]
    has_labels = label.null_count < len(rows)
    has_labels &= not (reader and reader.selection.definitions[outcome].death_only)
    if time.null_count == len(rows):
        return OutcomeFacts(
            attrition=steps, has_labels=has_labels, no_follow_up=_why_unfollowed(reader)
        )
    unfollowed = pc.and_(pc.equal(label, 0), time.is_null()).fill_null(False).to_numpy()
    people = len(set(person[unfollowed]))
    return OutcomeFacts(attrition=steps, has_labels=has_labels, controls_not_followed=people)


def _why_unfollowed(reader: Reader | None) -> NoFollowUp:
    if reader is None:
        return "not_in_manifest"
    return "no_control_followed" if reader.has_known_end else "no_end_of_records"


def with_record_facts(
    facts: CohortFacts, study: Study, reader: Reader, listing: Listing, quality: Quality
) -> CohortFacts:
    """The facts, with those of how the records were read."""
    choices, selection = study.definitions, reader.selection
    facts = facts.model_copy(deep=True)
    for name, outcome in facts.outcomes.items():
        definition = selection.definitions[name]
        outcome.sources = reader.sources_of(definition)
        outcome.excludes_reported = _excludes_reported(study, reader, name)
        outcome.old_event_censors = choices.old_event_censors and bool(definition.old_event)
        outcome.followed_to = None if definition.endpoint is None else "hard_cvd"
    ends = reader.settings.censor_date
    by_place = ends.model_dump() if isinstance(ends, CensorDates) else {"all": ends}
    facts.rules = Rules(
        latent_months=choices.latent_months,
        position=choices.position,
        measurement=choices.measurement,
        measurement_months=MEASUREMENT_MONTHS,
        censor_dates=by_place if ends else {},
    )
    facts.sources = reader.sources
    matched = [*selection.asked, RETINAL_DISEASE, *reader.coded]
    facts.definitions = {name: asdict(selection.definitions[name]) for name in matched}
    facts.unmatched_codes = unmatched_codes(study, reader, quality)
    facts.unknown_without_concepts = reader.unknown
    facts.unknown_race_ids = quality.counts(Seen.UNKNOWN_RACE).total()
    facts.instances = instances(listing)
    facts.bad_cells |= quality.bad_cells
    return facts


def instances(listing: Listing) -> list[int]:
    """UK Biobank's visits at which the photographs were taken."""
    rows = listing.photographs
    return sorted(rows["instance"].unique().to_pylist()) if "instance" in rows.column_names else []


def unmatched_codes(
    study: Study, reader: Reader, quality: Quality
) -> dict[str, dict[str, list[str]]]:
    """The user's codes that no record has, though some record has a code of their vocabulary."""
    found, recognised = quality.counts(Seen.LISTED_CODE), quality.counts(Seen.RECOGNISED_CODE)
    unmatched: dict[str, dict[str, list[str]]] = {}
    for (name, part), codes in reader.book.code_sets.items():
        if name in study.definitions.declared and part in ("codes", "death_codes"):
            for vocabulary in filter(recognised.get, VOCABULARIES):
                for entry in getattr(codes, vocabulary):
                    if not found[f"{name} {vocabulary} {entry}"]:
                        unmatched.setdefault(name, {}).setdefault(vocabulary, []).append(entry)
    return unmatched
