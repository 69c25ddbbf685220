"""A cohort in words: where it came from, and the rules that applied to it."""

from collections.abc import Iterator

from cvd_app.report import cells, names
from cvd_app.report.evidence import Evidence
from cvd_app.report.study_record import CohortRecord
from cvd_core.outputs.cohort_facts import CohortFacts, OutcomeFacts, Rules, SourceName, Split

_FORMATS = {
    "manifest": "a manifest",
    "tables": "tables of hospital records",
    "ukb": "a UK Biobank export",
    "omop": "OMOP tables",
}
SOURCES = {
    "diagnoses": "diagnoses",
    "procedures": "procedures",
    "deaths": "dates of death",
    "causes_of_death": "causes of death",
    "self_report": "self-reported disease",
    "first_occurrences": "first occurrences",
    "loss_to_follow_up": "dates of loss to follow-up",
    "observation_periods": "observation periods",
    "measurements": "measurements",
    "observations": "observations",
    "drugs": "drugs",
}
# What a reader would otherwise assume. Few studies use the other sources.
_EXPECTED: tuple[SourceName, ...] = (
    "deaths",
    "causes_of_death",
    "self_report",
    "loss_to_follow_up",
)
UNFOLLOWED = {
    "not_in_manifest": "its manifest gives none",
    "no_end_of_records": "the end of its records is not known",
    "no_control_followed": "its records end by the index date",
}
_STEPS = {
    "listed": "Listed",
    "withdrawn": "Withdrew consent",
    "no_record": "No record, or no date of photograph",
    "outside_records": "Photographed outside the period of records",
    "under_18": "Under 18",
    "retinal_disease": "Retinal disease",
    "latent_window": "First diagnosis in the latent period",
    "undated_diagnosis": "A diagnosis without a date",
    "unreadable_diagnosis": "A diagnosis that could not be read",
}
_EXCLUDED = {
    "no_record": "photographs without a record or a date",
    "outside_records": "photographs outside the period of records",
    "under_18": "people under 18",
    "retinal_disease": "earlier retinal disease",
    "latent_window": "a first diagnosis within the latent period",
    "undated_diagnosis": "undated diagnoses",
    "unreadable_diagnosis": "unreadable diagnoses",
}


def step_title(step: str, outcome: str, *, is_common: bool) -> str:
    """A manifest's own reasons are free text, so those that few people share are not quoted."""
    if step.startswith("filter_"):
        return f"Filter on {step.removeprefix('filter_')}"
    if step == f"reported_{outcome}":
        return "Reported it, but records do not show it"
    return _STEPS.get(step, step if is_common else "Other reasons")


def unfollowed(cohort: CohortFacts, outcome: str) -> str:
    why = cohort.outcomes[outcome].no_follow_up if outcome in cohort.outcomes else None
    return f"This cohort has no follow-up, because {UNFOLLOWED[why]}." if why else ""


def _split(split: Split) -> str:
    share = names.percent(split.internal_fraction or 0)
    hashed = f"a hash (seed {split.seed}) held out {share}"
    return {
        "external": "",
        "hash": f"{names.capitalised(hashed)} of its people for internal validation.",
        "manifest": "The manifest said who was held out for internal validation.",
        "manifest_and_hash": f"Where the manifest gave no split, {hashed} for internal validation.",
    }[split.method]


def _end_of_records(rules: Rules) -> str:
    days = rules.censor_dates
    ends = (
        f"{day}" + f" in {where.capitalize()}" * (where != "all") for where, day in days.items()
    )
    return f"Its records end on {names.listed(ends)}." if days else ""


def source(evidence: Evidence, record: CohortRecord) -> Iterator[str]:
    cohort = record.facts
    found = [SOURCES[name] for name, is_there in cohort.sources.items() if is_there]
    absent = [SOURCES[name] for name in _EXPECTED if cohort.sources.get(name) is False]
    held = f", with {names.listed(found)}" * bool(found)
    yield f"This {cohort.role} cohort was read from {_FORMATS[cohort.format]}{held}."
    if absent:
        yield f"It had no {names.listed(absent, 'or')}."
    if cohort.rules:
        yield _end_of_records(cohort.rules)
    if cohort.format == "omop":
        is_exact = record.built.settings["cohort"]["exact_concepts"]
        yield f"A listed concept id matched {'only itself' if is_exact else 'its descendants too'}."
    if cohort.unknown_without_concepts:
        unknown = names.listed(map(names.variable, cohort.unknown_without_concepts))
        yield f"For want of concept ids, nobody had a value of {unknown}."
    if cohort.has_withdrawal_list:
        yield "People who had withdrawn were removed."
    if cohort.filters:
        # Not the values, which may be identifiers.
        yield f"It was filtered on {names.listed(dict.fromkeys(cohort.filters))}."
    if (unusable := evidence.disclosure.counts(sum(cohort.bad_cells.values()))) > 0:
        yield f"Unusable cells in its files: {cells.count(unusable).text}."
    yield _split(cohort.split)


def _manifest(evidence: Evidence, cohort: CohortFacts) -> Iterator[str]:
    for name, outcome in cohort.outcomes.items():
        given = ["labels"] * outcome.has_labels + ["follow-up"] * (not outcome.no_follow_up)
        if given:
            of = f" for {title}" if (title := evidence.named_outcome(name)) else ""
            yield f"The manifest gave the {names.listed(given)}{of}."


def _outcome(evidence: Evidence, name: str, outcome: OutcomeFacts) -> Iterator[str]:
    title = evidence.outcome_title(name)
    if outcome.sources:
        found_in = names.listed(SOURCES[source] for source in outcome.sources)
        yield f"{names.capitalised(title)} was found in {found_in}."
    if outcome.excludes_reported:
        yield f"Would-be controls who had reported {title} were excluded."
    if outcome.no_follow_up:
        return
    if (lost := evidence.disclosure.counts(outcome.controls_not_followed)) > 0:
        yield (
            f"Follow-up for {title} leaves out {cells.count(lost).text} of the people at risk, "
            "whose records have no known end."
        )
    if outcome.followed_to:
        endpoint = evidence.outcome_title(outcome.followed_to)
        yield f"In follow-up, the only diagnoses that counted were of {endpoint}."
    if outcome.old_event_censors:
        yield f"Follow-up was censored at a first code of {title} that told only of an older event."


def _follow_up(cohort: CohortFacts) -> str:
    if all(outcome.no_follow_up for outcome in cohort.outcomes.values()):
        return unfollowed(cohort, next(iter(cohort.outcomes)))
    ends = ["the outcome", *["death"] * bool(cohort.sources.get("deaths"))]
    ends += ["loss to follow-up"] * bool(cohort.sources.get("loss_to_follow_up"))
    first = names.listed([*ends, "the end of their records"], "or")
    return f"Those at risk were followed to {first}, whichever came first."


def rules(evidence: Evidence, cohort: CohortFacts) -> Iterator[str]:
    used = cohort.rules
    if not used:
        yield from _manifest(evidence, cohort)
        return
    yield "The index date was the day of the photograph. The appendix has every code list."
    for name, outcome in cohort.outcomes.items():
        yield from _outcome(evidence, name, outcome)
    where = "in any position" if used.position == "any" else "in the primary position only"
    if any(outcome.has_labels for outcome in cohort.outcomes.values()):
        before = (
            f"at least {used.latent_months} months before" if used.latent_months else "on or before"
        )
        yield (
            f"Diagnoses counted {where}. Prevalent cases were diagnosed {before} the index date, "
            "and controls had no diagnosis by that date."
        )
    steps = {step.step for outcome in cohort.outcomes.values() for step in outcome.attrition}
    if excluded := [words for step, words in _EXCLUDED.items() if step in steps]:
        yield f"The exclusions were {names.listed(excluded)}."
    # UK Biobank's are fields of its participants, and no source of their own.
    if cohort.sources.get("measurements", cohort.format == "ukb"):
        months = f"{used.measurement_months} months"
        latest, nearest = f"latest in the {months} up to", f"nearest within {months} of"
        chosen = latest if used.measurement == "before" else nearest
        yield f"Each measurement was the {chosen} the index date."
    yield _follow_up(cohort)
