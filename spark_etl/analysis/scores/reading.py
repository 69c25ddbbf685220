"""Anyone's table of scores, checked and typed. All of its problems are raised together."""

from dataclasses import dataclass, field

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from cvd_core.errors import InputError
from cvd_core.inputs import cells
from cvd_core.inputs.delimited import blank_missing, header_key
from cvd_core.inputs.image_paths import require_distinct_photographs
from cvd_core.inputs.outcomes import outcome_columns, read_outcome, time_column
from cvd_core.inputs.problems import Problems
from cvd_core.inputs.user_tables import UserTable, open_table
from cvd_core.inputs.variable_columns import read_variables, variable_columns
from cvd_core.models import RISK_FACTORS
from cvd_core.outputs.analysis_facts import ScoreKind
from cvd_core.progress import say
from spark_etl.analysis.assembly import OUTCOME_COLUMNS, check_columns, numbers
from spark_etl.analysis.scores.frame_table import FrameTable
from spark_etl.analysis.scores.kinds import kind_of
from spark_etl.analysis.scores.known_columns import HOW_TO_MAP, costs_of_absence, renaming_hints
from spark_etl.analysis.scores.request import Request

Columns = dict[str, pa.Array]
_OF_A_PHOTOGRAPH = ("image_id", "eye", "sharpness")
_SCORE_PARTS = {"confident": cells.parse_yes_no, "sd": cells.parse_numbers}


@dataclass
class ScoresTable:
    """Columns of one length, in the file's order."""

    people: Columns = field(default_factory=dict)
    """`person_id`, the covariates and the subgroups' columns."""
    photographs: Columns = field(default_factory=dict)
    """`eye` and `sharpness`, where given."""
    outcomes: dict[str, Columns] = field(default_factory=dict)
    scores: dict[str, Columns] = field(default_factory=dict)
    """`values`, and `confident` and `sd` where given."""
    kinds: dict[str, ScoreKind] = field(default_factory=dict)


def read_scores(source: str | pd.DataFrame, request: Request) -> ScoresTable:
    known = _known_columns(request)
    headers = [*known, *request.models, *(request.column_names or {}).values()]
    is_file = isinstance(source, str)
    table = (
        open_table(source, headers, keep_nan=True) if is_file else FrameTable.of(source, headers)
    )
    with Problems(table.location) as problems:
        reader = _Reader(table.mapped(request.column_names, known, HOW_TO_MAP), request, problems)
        found = reader.read(known)
    reader.say_what_is_used(found)
    return found


def _known_columns(request: Request) -> list[str]:
    """Every name that is looked for, besides the scores'."""
    always = (*RISK_FACTORS, "ethnicity")
    prefixes = ["", *(f"{outcome}_" for outcome in request.outcome)]
    names = [
        "person_id",
        *_OF_A_PHOTOGRAPH,
        *(name for prefix in prefixes for name in outcome_columns(prefix)),
        *(column for column, (name, _) in variable_columns().items() if name in always),
        *request.analysis.subgroups,
        *request.analysis.adjust_for,
        *(f"{model}_{part}" for model in request.models for part in _SCORE_PARTS),
    ]
    return list(dict.fromkeys(names))


def _blanked(column: cells.Cells) -> pa.Array:
    """NaN spells a missing value everywhere but among the scores."""
    array = cells.as_array(column)
    return blank_missing(array) if pa.types.is_string(array.type) else array


def _filled(columns: Columns) -> list[str]:
    return [name for name, column in columns.items() if column.null_count < len(column)]


@dataclass
class _Reader:
    table: UserTable
    request: Request
    problems: Problems
    given: pa.Table = field(init=False)
    unread: list[str] = field(init=False)

    def read(self, known: list[str]) -> ScoresTable:
        table, settings = self.table, self.request.analysis
        for name in ("person_id", *self.request.models, *settings.subgroups, *settings.adjust_for):
            with self.problems.collecting():
                table.require([name])
        present = [
            name for name in dict.fromkeys([*known, *self.request.models]) if table.has(name)
        ]
        if not present:
            self.problems.check()
        as_written = table.read(present)
        if not as_written.num_rows:
            raise InputError(f"{table.location}: the table has no rows")
        self.given = pa.table({name: _blanked(as_written[name]) for name in present})
        taken = {header_key(table.renamed.get(name, name)) for name in present}
        self.unread = [name for name in table.columns if header_key(name) not in taken]

        found = ScoresTable(self._identifiers() | self._covariates(), self._photographs())
        for outcome in self.request.outcomes:
            with self.problems.collecting():
                found.outcomes[outcome] = self._outcome(outcome)
        for model in filter(table.has, self.request.models):
            with self.problems.collecting():
                found.scores[model] = parts = self._score(model, as_written[model])
                found.kinds[model] = kind_of(
                    numbers(parts["values"]),
                    table.where(model),
                    has_horizon=self.request.horizon is not None,
                    only_ranks=model in self.request.ranking,
                )
        return found

    def _identifiers(self) -> Columns:
        table, given = self.table, self.given
        if table.has("image_id"):
            with self.problems.collecting():
                require_distinct_photographs(
                    given["image_id"].combine_chunks(), table.where("image_id")
                )
        if table.has("person_id"):
            with self.problems.collecting():
                where = table.where("person_id")
                if row := cells.first_row(given["person_id"].is_null(nan_is_null=True)):
                    raise InputError(f"{where}, data row {row}: the cell is empty")
                return {"person_id": cells.parse_ids(given["person_id"], where)}
        return {}

    def _covariates(self) -> Columns:
        table, settings = self.table, self.request.analysis
        # A subgroup keeps the user's own spelling of its values, unless it is also a covariate.
        only_subgroups = {*settings.subgroups} - {*settings.adjust_for, *RISK_FACTORS}
        typed = [name for name in self.given.column_names if name not in only_subgroups]
        typed = [name for name in typed if name not in {*self.request.models} - {*RISK_FACTORS}]
        found = read_variables(table, self.given.select(typed), self.problems)[0]
        for name in filter(table.has, (*settings.adjust_for, *settings.subgroups)):
            parse = cells.as_category if name in only_subgroups else cells.infer_type
            with self.problems.collecting():
                found[name] = (
                    found[name] if name in found else parse(self.given[name], table.where(name))
                )
        with self.problems.collecting():
            check_columns(pa.table(found), settings, table.location)
        return found

    def _photographs(self) -> Columns:
        """These serve only two sensitivity analyses, so a cell that says nothing is no error."""
        parsers = {"eye": cells.parse_eye, "sharpness": cells.parse_numbers}
        found = {}
        for name in filter(self.table.has, parsers):
            with self.problems.collecting():
                found[name] = parsers[name](self.given[name], self.table.where(name)).values
        return found

    def _outcome(self, outcome: str) -> Columns:
        """The first outcome's columns need not bear its name."""
        table, prefix = self.table, f"{outcome}_"
        is_primary = outcome == self.request.outcomes[0]
        is_named = self.request.outcome and any(map(table.has, outcome_columns(prefix)))
        prefix = "" if is_primary and not is_named else prefix
        label, years, event = (prefix + name for name in OUTCOME_COLUMNS)
        time = time_column(table, prefix)
        with self.problems.collecting():
            if bool(time) != table.has(event):
                lacking = event if time else years
                raise InputError(
                    f"{table.location}: there is no column '{lacking}', and follow-up needs both "
                    f"a time and an event.{renaming_hints([lacking], self.unread)}"
                )
        found = read_outcome(table, self.given, self.problems, prefix, self.request.codes)
        given = {
            name: self.given[name] for name in (label, time, event) if name and table.has(name)
        }
        if not _filled(given):
            raise InputError(
                f"{table.location}: no row has an outcome to judge the scores by. It needs a "
                f"column '{label}', or '{years}' and '{event}'."
                + renaming_hints((label, years, event), self.unread)
            )
        if self.request.horizon and is_primary and not {time, event} & {*_filled(given)}:
            raise InputError(
                f"{table.location}: risks by a horizon are judged by follow-up, which needs "
                f"'{years}' and '{event}'.{renaming_hints((years, event), self.unread)}"
            )
        if time and event in given:
            timed, ended = (
                pc.invert(given[name].is_null(nan_is_null=True)) for name in (time, event)
            )
            if row := cells.first_row(pc.xor(timed, ended)):
                raise InputError(
                    f"{table.location}, data row {row}: only one of {time} and {event} is filled"
                )
        return found

    def _score(self, model: str, column: cells.Cells) -> Columns:
        where = self.table.where(model)
        values = cells.parse_numbers(column, where).values
        if row := cells.first_row(pc.and_(column.is_valid(), values.is_null())):
            raise InputError(
                f"{where}, data row {row}: the score is not a finite number. "
                "Leave the cell empty if the row was not scored"
            )
        if values.null_count == len(values):
            raise InputError(f"{where}: every cell is empty")
        parts = {"values": values}
        for part, parse in _SCORE_PARTS.items():
            if self.table.has(name := f"{model}_{part}"):
                parts[part] = parse(self.given[name], self.table.where(name)).strict()
        return parts

    def say_what_is_used(self, found: ScoresTable) -> None:
        used = _filled(dict(zip(self.given.column_names, self.given.columns, strict=True)))
        say(f"Columns used: {', '.join(used)}.")
        primary = found.outcomes[self.request.outcomes[0]]
        for cost in costs_of_absence([*used, *_filled(found.people | primary)], self.unread):
            say(cost)
        for model, parts in found.scores.items():
            if empty := parts["values"].null_count:
                say(f"{self.table.where(model)}: {empty:,} empty cell(s) are left out.")
        if {"label", "event"} <= primary.keys():
            timed_cases = pc.and_(primary["event"].is_valid(), pc.equal(primary["label"], 1))
            if cases := timed_cases.true_count:
                say(f"{cases:,} row(s) with label 1 have a time; they are not counted as at risk.")
