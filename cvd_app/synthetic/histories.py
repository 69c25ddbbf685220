"""Medical histories, each written beside the outcome that the study rules must give it.

No rule is evaluated here or anywhere else in the generator: a history is laid out around a
person's own dates, and its outcome is simply stated. That makes the truth an independent check.
"""

from dataclasses import KW_ONLY, dataclass
from datetime import date
from typing import Literal


@dataclass(frozen=True)
class Day:
    """So many days after one of a person's own dates."""

    anchor: str
    offset: int = 0

    def __add__(self, days: int) -> "Day":
        return Day(self.anchor, self.offset + days)

    def __sub__(self, days: int) -> "Day":
        return self + -days


BIRTH = Day("birth")
VISIT = Day("visit")
REVISIT = Day("revisit")  # two to three years on
CUTOFF = Day("cutoff")  # six calendar months before the visit
END = Day("censor_date")
NEVER = Day("never")
# Drawn from the person's risk: the first before CUTOFF, the others after VISIT.
ONSET, EVENT, DEATH, LOSS = Day("onset"), Day("event"), Day("death"), Day("loss")


def _on(day: str) -> Day:
    return Day("epoch", (date.fromisoformat(day) - date(1970, 1, 1)).days)


@dataclass(frozen=True)
class Outcome:
    label: int | None = None
    exclusion: str | None = None
    until: Day = NEVER
    event: int | None = None


CASE = Outcome(label=1)
HEALTHY = Outcome(label=0, until=END, event=0)


def _censored(day: Day) -> Outcome:
    return Outcome(label=0, until=day, event=0)


def _cvd(day: Day) -> Outcome:
    return Outcome(label=0, until=day, event=1)


def _died(day: Day) -> Outcome:
    return Outcome(label=0, until=day, event=2)


def _excluded(reason: str) -> Outcome:
    return Outcome(exclusion=reason)


@dataclass(frozen=True)
class History:
    outcomes: tuple[Outcome, ...]
    """One for each visit."""
    diagnoses: tuple[tuple[str, Day], ...] = ()
    """The meaning of a code (see `codes`) and its date."""
    _: KW_ONLY
    first_cvd: Day = NEVER
    visit: Day = VISIT
    start: Day = BIRTH
    lost: Day = NEVER
    death: Day = NEVER
    causes: tuple[str, ...] = ("unrelated",)
    reports_cvd_from_visit: int | None = None
    comorbid: bool | None = None
    """If set, whether `diagnoses` give the person diabetes and hypertension by the visit."""
    gap: Literal["withdrawn", "person", "photo_date", "answers"] | None = None
    only: Literal["hospital", "biobank"] | None = None


def _diagnosed(day: Day, *outcomes: Outcome, meaning: str = "cvd", visit: Day = VISIT) -> History:
    return History(outcomes, ((meaning, day),), first_cvd=day, visit=visit)


def _comorbid_from(day: Day, *, counts: bool) -> History:
    return History((HEALTHY,), (("diabetes", day), ("hypertension", day)), comorbid=counts)


_LATENT = _excluded("latent_window")
_OUTSIDE = _excluded("outside_records")
_RETINAL = _excluded("retinal_disease")
_REPORTED = _excluded("reported_cvd")

ORDINARY = {
    "healthy": History((HEALTHY,)),
    "healthy_seen_twice": History((HEALTHY, HEALTHY)),
    "case": _diagnosed(ONSET, CASE),
    "case_seen_twice": _diagnosed(ONSET, CASE, CASE),
    "event": _diagnosed(EVENT, _cvd(EVENT)),
    "fatal_event": History((_cvd(EVENT),), first_cvd=EVENT, death=EVENT, causes=("cvd",)),
    "other_death": History((_died(DEATH),), death=DEATH),
    "lost": History((_censored(LOSS),), lost=LOSS),
}
"""What most people have, chosen by their risk."""

BOUNDARY = {
    "withdrawn": History((HEALTHY,), gap="withdrawn"),
    "unknown_person": History((_excluded("no_record"),), gap="person"),
    "undated_photograph": History((_excluded("no_record"),), gap="photo_date"),
    "records_start_next_day": History((_OUTSIDE,), start=VISIT + 1, only="hospital"),
    "records_start_that_day": History((HEALTHY,), start=VISIT, only="hospital"),
    "died_the_day_before": History((_OUTSIDE,), death=VISIT - 1),
    "died_that_day": History((_died(VISIT),), death=VISIT),
    "lost_the_day_before": History((_OUTSIDE,), lost=VISIT - 1),
    "seen_after_the_censor_date": History((_OUTSIDE,), visit=END + 1),
    "seen_on_the_censor_date": History((HEALTHY,), visit=END),
    # 18 years of 365.25 days are 6,574.5 days.
    "a_day_too_young": History((_excluded("under_18"),), visit=BIRTH + 6574),
    "just_old_enough": History((HEALTHY,), visit=BIRTH + 6575),
    "retinal_disease_that_day": History((_RETINAL,), (("retinal", VISIT),)),
    "retinal_disease_next_day": History((HEALTHY,), (("retinal", VISIT + 1),)),
    "retinal_disease_between_visits": History((HEALTHY, _RETINAL), (("retinal", VISIT + 90),)),
    "retinal_disease_and_latent_cvd": History(
        (_RETINAL,), (("retinal", ONSET), ("cvd", VISIT - 9)), first_cvd=VISIT - 9
    ),
    "cvd_six_months_before": _diagnosed(CUTOFF, CASE),
    "cvd_a_day_inside_six_months": _diagnosed(CUTOFF + 1, _LATENT),
    "cvd_at_end_of_february": _diagnosed(_on("2010-02-28"), CASE, visit=_on("2010-08-31")),
    "cvd_at_start_of_march": _diagnosed(_on("2010-03-01"), _LATENT, visit=_on("2010-08-31")),
    "cvd_on_a_leap_day": _diagnosed(_on("2012-02-29"), CASE, visit=_on("2012-08-30")),
    "cvd_at_end_of_august": _diagnosed(_on("2010-08-29"), _LATENT, visit=_on("2011-02-28")),
    "cvd_that_day": _diagnosed(VISIT, _LATENT),
    "cvd_next_day": _diagnosed(VISIT + 1, _cvd(VISIT + 1)),
    "cvd_between_visits": _diagnosed(VISIT + 200, _cvd(VISIT + 200), CASE),
    "cvd_just_before_second_visit": _diagnosed(REVISIT - 30, _cvd(REVISIT - 30), _LATENT),
    "cvd_on_the_censor_date": _diagnosed(END, _cvd(END)),
    "cvd_after_the_censor_date": History((HEALTHY,), (("cvd", END + 1),)),
    "cvd_after_loss": History((_censored(VISIT + 400),), (("cvd", VISIT + 401),), lost=VISIT + 400),
    "case_diagnosed_again": History(
        (CASE,), (("cvd", VISIT - 9), ("cvd", ONSET), ("cvd", VISIT + 9)), first_cvd=ONSET
    ),
    "undated_cvd": History((_excluded("undated_diagnosis"),), (("cvd", NEVER),)),
    "case_with_undated_cvd": History(
        (CASE,), (("old_event", NEVER), ("cvd", ONSET)), first_cvd=ONSET
    ),
    "old_event_before": _diagnosed(ONSET, CASE, meaning="old_event"),
    "old_event_later": History(
        (_censored(VISIT + 300),),
        (("old_event", VISIT + 300), ("cvd", VISIT + 600)),
        first_cvd=VISIT + 300,
    ),
    "old_event_beside_a_new_one": History(
        (_cvd(VISIT + 300),),
        (("old_event", VISIT + 300), ("cvd", VISIT + 300)),
        first_cvd=VISIT + 300,
    ),
    "cvd_on_the_day_of_other_death": History(
        (_cvd(VISIT + 500),), (("cvd", VISIT + 500),), first_cvd=VISIT + 500, death=VISIT + 500
    ),
    "cvd_as_a_contributing_cause": History(
        (_cvd(VISIT + 500),), first_cvd=VISIT + 500, death=VISIT + 500, causes=("unrelated", "cvd")
    ),
    "died_on_the_censor_date": History((_died(END),), death=END),
    "cvd_death_after_the_censor_date": History((HEALTHY,), death=END + 1, causes=("cvd",)),
    "comorbid_from_that_day": _comorbid_from(VISIT, counts=True),
    "comorbid_from_next_day": _comorbid_from(VISIT + 1, counts=False),
    "reported_cvd": History((_REPORTED,), reports_cvd_from_visit=0, only="biobank"),
    "reported_cvd_at_second_visit": History(
        (HEALTHY, _REPORTED), reports_cvd_from_visit=1, only="biobank"
    ),
    "case_who_reported_it": History(
        (CASE,), (("cvd", ONSET),), first_cvd=ONSET, reports_cvd_from_visit=0, only="biobank"
    ),
    "did_not_know": History(
        (HEALTHY,),
        (("diabetes", ONSET), ("hypertension", ONSET)),
        comorbid=True,
        gap="answers",
        only="biobank",
    ),
}
"""Every exclusion, and the days on either side of every rule. These do not follow risk."""

HISTORIES = ORDINARY | BOUNDARY
