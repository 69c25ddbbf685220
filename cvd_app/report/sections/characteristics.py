"""Baseline characteristics and missing values, by split and label."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pandas as pd

from cvd_app.report import cells, names
from cvd_app.report.blocks import Row, Table
from cvd_app.report.cells import Cell
from cvd_app.report.evidence import Evidence
from cvd_core.results import CROSS_VALIDATION, NO_LABEL

_LABELS = {1: "cases", 0: "controls", NO_LABEL: "without a label"}
_SIZES = ("people", "photographs", "ungradable")
_MOST_LEVELS = 25


@dataclass(frozen=True)
class Group:
    """The people of one split with one label: a column of the table."""

    split: str
    noun: str
    facts: dict[tuple[str, str], dict[Any, Any]]
    nobody: float
    """What a count of 0 is shown as."""

    @property
    def heading(self) -> str:
        return f"{self.split.capitalize()} {self.noun}"

    def count(self, variable: str, level: str = "") -> float:
        return self.facts.get((variable, level), {}).get("count", self.nobody)

    def mean(self, variable: str) -> Cell:
        fact = self.facts.get((variable, ""))
        if fact is None or pd.isna(fact["sd"]):
            return cells.absent("not recorded, or for very few people")
        digits = int(fact["digits"])
        mean, sd = round(fact["mean"], digits), round(fact["sd"], digits)
        text = f"{cells.decimal(mean, digits)} ({cells.decimal(sd, digits)})"
        return Cell(text, {"": mean, " SD": sd})

    def share(self, variable: str, level: str) -> Cell:
        count, whole = self.count(variable, level), self.count(variable)
        return cells.count_of(count, whole) if whole > 0 else self.mean("")


def _baseline(evidence: Evidence, cohort: str) -> pd.DataFrame:
    return evidence.tables["baseline"][evidence.tables["baseline"]["cohort"] == cohort]


def groups_of(evidence: Evidence, cohort: str) -> list[Group]:
    """Cases and controls stand together, so that a column does not tell that it has anyone."""
    baseline, groups = _baseline(evidence, cohort), []
    nobody = evidence.disclosure.counts(0)
    # Cross-validation is of the same people again.
    for split in (split for split in names.SPLITS if split != CROSS_VALIDATION):
        rows = baseline[baseline["split"] == split]
        of_label = {
            label: rows[rows["label"] == label].set_index(["variable", "level"]).to_dict("index")
            for label in _LABELS
        }
        *labelled, rest = (Group(split, _LABELS[k], of_label[k], nobody) for k in _LABELS)
        if any(group.facts for group in labelled):
            groups += labelled + [rest] * bool(rest.count("people") > 0)
        elif rest.facts:
            groups.append(Group(split, "participants", rest.facts, nobody))
    return groups


def _recorded(baseline: pd.DataFrame) -> list[str]:
    known = baseline[(baseline["level"] == "") & (baseline["count"] > 0)]
    return [variable for variable in dict.fromkeys(known["variable"]) if variable not in _SIZES]


def _variable_rows(variable: str, rows: pd.DataFrame, groups: list[Group]) -> Iterator[Row]:
    sizes = rows[rows["level"] != ""].groupby("level")["count"].sum()
    if variable == "sex":
        yield Row(["Female", *(group.share("sex", "F") for group in groups)])
    elif list(sizes.index) == ["yes"]:
        yield Row([names.heading(variable), *(group.share(variable, "yes") for group in groups)])
    elif rows["mean"].notna().any():
        yield Row([names.heading(variable), *(group.mean(variable) for group in groups)])
    else:
        for level in sizes[sizes > 0].nlargest(_MOST_LEVELS).index:
            yield Row([level, *(g.share(variable, level) for g in groups)], names.heading(variable))


def characteristics(evidence: Evidence, cohort: str, groups: list[Group]) -> Table:
    baseline = _baseline(evidence, cohort)
    rows = [
        row
        for variable in _recorded(baseline)
        for row in _variable_rows(variable, baseline[baseline["variable"] == variable], groups)
    ]
    # Categories have headings, under which nothing else may stand.
    rows.sort(key=lambda row: bool(row.group))
    note = "Mean (SD), or people (% of those with a value), at each person's first analysed "
    note += "photograph."
    if any(row.group for row in rows):
        note += evidence.if_rounded(" Rare categories are not named.")
    if any(group.noun == _LABELS[1] for group in groups):
        note += f" Cases had {evidence.disease('prevalent', evidence.primary)}."
    people = Row(["People", *(cells.count(group.count("people")) for group in groups)])
    return Table(
        f"baseline-{cohort}",
        f"Baseline characteristics: {cohort}",
        ["Characteristic", *(group.heading for group in groups)],
        [people, *rows] if rows else [],
        note + evidence.like_paper("Table 1"),
    )


def missing_values(evidence: Evidence, cohort: str, groups: list[Group]) -> Table:
    def missing(group: Group, variable: str) -> Cell:
        people = group.count("people")
        lacking = evidence.disclosure.difference(people, group.count(variable))
        return cells.difference(lacking) if math.isnan(lacking) else cells.count_of(lacking, people)

    def ungradable(group: Group) -> Cell:
        whole = group.facts.get(("ungradable", ""), {}).get("n", group.nobody)
        return cells.count_of(group.count("ungradable"), whole)

    baseline, title = _baseline(evidence, cohort), "Missing values"
    note = "People (%)." + evidence.if_rounded(f" {cells.DIFFERENCES}")
    rows = [Row([names.heading(v), *(missing(g, v) for g in groups)]) for v in _recorded(baseline)]
    uses_photographs = any(model.uses_photograph for model in evidence.facts.models.values())
    if uses_photographs and (baseline["variable"] == "ungradable").any():
        rows.append(Row(["Any ungradable photograph", *map(ungradable, groups)]))
        title += " and ungradable photographs"
        note += " If the ill are ungradable more often, leaving them out may bias the results."
    columns = ["Variable", *(group.heading for group in groups)]
    return Table(f"missing-{cohort}", f"{title}: {cohort}", columns, rows, note, folded=True)
