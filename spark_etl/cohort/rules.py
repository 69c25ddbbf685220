"""The study rules: from a visit's records to each outcome's label, exclusion and follow-up.

They are Spark SQL expressions. `least` skips nulls, and a comparison with null is never true; both
are relied on throughout. Outcomes are rows, not columns, so the plan is the same for any number.
Every join and aggregate is within a person, so each table is shuffled once.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from cvd_core.clinical.variables import BUILT_IN_VARIABLES
from cvd_core.settings.definitions import Definitions
from spark_etl.sources.schemas import Boundary, Evidence
from spark_etl.sources.selection import RETINAL_DISEASE

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

    from spark_etl.sources.reader import Reader, Records

EXCLUSIONS = (
    "no_record",
    "outside_records",
    "under_18",
    "retinal_disease",
    "latent_window",
    "undated_diagnosis",
    "unreadable_diagnosis",
    "reported",
)
LATENT_LABELS = {months: f"label_latent_{months}" for months in (0, 3, 6)}
NO_EVENTS = -1
"""In place of an outcome's number: any outcome of which the person has no event."""
DAYS_A_YEAR = 365.25
OLDEST = BUILT_IN_VARIABLES["age"].range[1]
IS_DIAGNOSIS = f"(NOT is_cause AND evidence IN ({Evidence.NEW}, {Evidence.OLD}))"


def named(expressions: dict[str, str]) -> list[str]:
    return [f"{expression} AS {name}" for name, expression in expressions.items()]


def summarise(rows: DataFrame, by: Iterable[str], summaries: dict[str, str]) -> DataFrame:
    from pyspark.sql.functions import expr

    return rows.groupBy(*by).agg(*map(expr, named(summaries)))


def is_among(column: str, numbers: Iterable[int]) -> str:
    listed = ", ".join(map(str, numbers))
    return f"{column} IN ({listed})" if listed else "false"


def with_people(visits: DataFrame, records: Records) -> DataFrame:
    """The visits, each with its person's details and age."""
    people = records.people.selectExpr("*", "true AS is_listed").hint("shuffle_hash")
    return visits.join(people, "person", "left").selectExpr(
        "*",
        "is_listed IS NOT NULL AS known",
        f"datediff(photo_date, birth_date) / {DAYS_A_YEAR}D AS age",
    )


def apply_rules(records: Records, reader: Reader, definitions: Definitions) -> DataFrame:
    """A row for each visit and outcome that has events, and one under NO_EVENTS for the others."""
    visits = _eligibility(records, reader)
    frame = _histories(visits, _outcome_events(records, reader))
    reports_make_cases = "self_report" in reader.settings.case_sources
    steps = (
        _first_events(),
        _ends_of_follow_up(reader, definitions),
        _cases(reports_make_cases),
        _exclusions(definitions, reports_make_cases),
    )
    for step in steps:
        frame = frame.selectExpr("*", *named(step))
    return frame.selectExpr("visit", "definition", *named(_outcome_columns(definitions)))


def _eligibility(records: Records, reader: Reader) -> DataFrame:
    """One row a visit, with what holds for every outcome: its exclusion and its records' end."""

    def date_of(which: str, boundary: Boundary, when: str = "true") -> str:
        return f"{which}(if(boundary = {boundary} AND {when}, date, NULL))"

    retinal = records.events.where(
        f"definition = {reader.selection.numbers[RETINAL_DISEASE]} AND {IS_DIAGNOSIS}"
    ).selectExpr("person", "tinyint(NULL) AS boundary", "date")
    dates = records.photographs.join(
        records.boundaries.unionByName(retinal).hint("shuffle_hash"), "person", "left"
    )
    summaries = {
        "first_retinal": "min(if(boundary IS NULL, date, NULL))",
        "death": date_of("min", Boundary.DEATH),
        "lost": date_of("min", Boundary.LOSS),
        "first_start": date_of("min", Boundary.START),
        "last_start": date_of("max", Boundary.START, "date <= photo_date"),
        "last_end": date_of("max", Boundary.END, "date < photo_date"),
        "next_end": date_of("min", Boundary.END, "(date < photo_date) IS NOT TRUE"),
        "undated_end": f"bool_or((boundary != {Boundary.START} AND date IS NULL) IS TRUE)",
    }
    ended = "(last_end IS NOT NULL AND (last_start > last_end) IS NOT TRUE)"
    last_day = f"least(if({ended}, last_end, next_end), censor_date, lost, death)"
    columns = {
        "last_day": last_day,
        # Deaths and losses alone are not an end: only those who had one would be followed.
        "end_is_known": "coalesce(next_end, censor_date) IS NOT NULL AND NOT undated_end",
        "ineligible": f"""CASE
            WHEN NOT known OR photo_date IS NULL THEN 'no_record'
            WHEN photo_date < first_start OR {ended} OR photo_date > {last_day}
                THEN 'outside_records'
            WHEN age < 18 THEN 'under_18'
            WHEN first_retinal <= photo_date THEN 'retinal_disease'
        END""",
    }
    visit = ["person", "visit", "photo_date"]
    visits = with_people(summarise(dates, visit, summaries), records)
    return visits.selectExpr(*visit, "birth_date", "known", "death", *named(columns))


def _outcome_events(records: Records, reader: Reader) -> DataFrame:
    """The events that count for an outcome, and a blank one for everyone."""
    selection = reader.selection
    numbers = {selection.numbers[name]: selection.definitions[name] for name in selection.outcomes}
    counted = records.events.where(f"{is_among('definition', numbers)} AND is_primary IS NOT FALSE")
    evidence = f"if(is_primary IS NULL, {Evidence.UNREADABLE}Y, evidence) AS evidence"
    events = counted.selectExpr("person", "definition", evidence, "is_cause", "date")

    def causes(people: DataFrame, definition: int, evidence: str) -> DataFrame:
        return people.selectExpr("person", f"{definition}S", evidence, "true", "date(NULL)")

    deaths = records.boundaries.where(f"boundary = {Boundary.DEATH}")
    for number in (number for number, each in numbers.items() if each.any_death):
        events = events.union(causes(deaths, number, f"{Evidence.NEW}Y"))
    return events.union(causes(records.photographs, NO_EVENTS, "tinyint(NULL)"))


def _histories(visits: DataFrame, events: DataFrame) -> DataFrame:
    """One row a visit and outcome, with the dates that the rules ask about."""

    def first(*evidence: Evidence, when: str = "true") -> str:
        return f"min(if(NOT is_cause AND {is_among('evidence', evidence)} AND {when}, day, NULL))"

    def has(*evidence: Evidence, when: str) -> str:
        return f"bool_or(({is_among('evidence', evidence)} AND {when}) IS TRUE)"

    # A year of birth alone can put the birth some months late.
    impossible = f"datediff(date, birth_date) / {DAYS_A_YEAR}D NOT BETWEEN -1 AND {OLDEST}"
    joined = (
        visits.hint("shuffle_hash")
        .join(events, "person")
        .selectExpr("*", f"if({impossible}, NULL, date) AS day")
    )
    coded, undated = (Evidence.NEW, Evidence.OLD), "NOT is_cause AND day IS NULL"
    summaries = {
        "diagnosed": first(*coded),
        "newly_diagnosed": first(Evidence.NEW),
        "reached_endpoint": first(Evidence.ENDPOINT, when="day > photo_date"),
        "first_unreadable": first(Evidence.UNREADABLE),
        "reported": first(Evidence.REPORT),
        "has_undated": has(*coded, when=undated),
        "has_undated_unreadable": has(Evidence.UNREADABLE, when=undated),
        "died_of_it": has(*coded, when="is_cause"),
        "died_of_new": has(Evidence.NEW, when="is_cause"),
        "died_of_endpoint": has(Evidence.ENDPOINT, when="is_cause"),
        "cause_is_unreadable": has(Evidence.UNREADABLE, when="is_cause"),
    }
    return summarise(joined, [*visits.columns, "definition"], summaries)


def _first_events() -> dict[str, str]:
    fatal = "died_of_it OR died_of_endpoint"
    return {
        "first_event": "least(diagnosed, if(died_of_it, death, NULL))",
        "first_new_event": "least(newly_diagnosed, if(died_of_new, death, NULL))",
        "first_endpoint": f"least(reached_endpoint, if({fatal}, death, NULL))",
    }


def _ends_of_follow_up(reader: Reader, definitions: Definitions) -> dict[str, str]:
    selection = reader.selection
    narrowed = [name for name, each in selection.asked.items() if each.endpoint is not None]
    has_endpoint = is_among("definition", (selection.numbers[name] for name in narrowed))
    event = f"if({has_endpoint}, first_endpoint, first_event)"
    only_old = f"{definitions.old_event_censors} AND (first_new_event = first_event) IS NOT TRUE"
    old_event = f"if({only_old}, first_event, NULL)"
    return {
        "event_date": event,
        "old_event_date": old_event,
        "follow_up_end": f"least(last_day, {event}, {old_event}, first_unreadable)",
    }


def _cases(reports_make_cases: bool) -> dict[str, str]:
    # A report has no date of its own, so it decides only where no diagnosis does.
    reported = "reported <= photo_date AND (diagnosed <= photo_date) IS NOT TRUE"
    by_report = f" OR ({reported})" if reports_make_cases else ""
    return {
        f"is_case_{months}": f"(diagnosed <= add_months(photo_date, -{months}){by_report}) IS TRUE"
        for months in LATENT_LABELS
    }


def _exclusions(definitions: Definitions, reports_make_cases: bool) -> dict[str, str]:
    excludes_reported = definitions.exclude_reported_cvd and not reports_make_cases
    no_control = f"""CASE
        WHEN diagnosed <= photo_date THEN 'latent_window'
        WHEN has_undated THEN 'undated_diagnosis'
        WHEN has_undated_unreadable OR first_unreadable <= photo_date THEN 'unreadable_diagnosis'
        WHEN {excludes_reported} AND reported <= photo_date THEN 'reported'
    END"""
    return {
        f"exclusion_{months}": f"coalesce(ineligible, if(is_case_{months}, NULL, {no_control}))"
        for months in LATENT_LABELS
    }


def _outcome_columns(definitions: Definitions) -> dict[str, str]:
    def label(months: int) -> str:
        return f"if(exclusion_{months} IS NULL, tinyint(is_case_{months}), NULL)"

    months = definitions.latent_months
    followed = f"{label(months)} = 0 AND end_is_known AND NOT (died_of_it AND death IS NULL)"
    event = """CASE follow_up_end
        WHEN old_event_date THEN 0Y
        WHEN event_date THEN 1Y
        WHEN first_unreadable THEN 0Y
        WHEN death THEN if(cause_is_unreadable, 0Y, 2Y)
        ELSE 0Y
    END"""
    return {
        "label": label(months),
        "time_years": f"if({followed}, datediff(follow_up_end, photo_date) / {DAYS_A_YEAR}D, NULL)",
        "event": f"if({followed}, {event}, NULL)",
        "exclusion": f"exclusion_{months}",
        "first_date": "if(NOT known OR first_event > last_day, NULL, first_event)",
        **{name: label(each) for each, name in LATENT_LABELS.items()},
    }
