"""Anyone's table of scores, checked and put into a canonical order."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from cvd_core import tables
from cvd_core.catalogue import RISK_FACTORS
from cvd_core.errors import InputError
from cvd_core.inputs import cells, manifests
from cvd_core.inputs.delimited import blank_missing, header_key
from cvd_core.inputs.user_tables import UserTable, open_table
from cvd_core.prior_correction import prior_corrected
from cvd_core.progress import say
from cvd_core.results import ALL
from cvd_core.settings.analysis import AnalysisSettings
from spark_etl.analysis.assembly import check_columns, numbers, photograph_sample
from spark_etl.analysis.frame_table import FrameTable
from spark_etl.analysis.known_columns import costs_of_absence, renaming_hints
from spark_etl.analysis.sample import Sample, Score
from spark_etl.analysis.study_samples import eligible

COHORT = "scores"
_FOLLOW_UP = ("time_years", "event")
_OUTCOMES = ("label", *_FOLLOW_UP)
_TYPED = (*_OUTCOMES, *RISK_FACTORS, "cholesterol_mg_dl", "hdl_mg_dl")
_KNOWN = ("person_id", "image_id", "ethnicity", *_TYPED)


def is_synthetic(location: str) -> bool:
    """Only a table that cvd published can say so."""
    try:
        made = tables.read_provenance(location)
    except InputError:
        return False
    return made is not None and made.is_synthetic


def read_scores(
    source: str | pd.DataFrame,
    models: Sequence[str],
    settings: AnalysisSettings,
    control_fraction: float | None = None,
) -> Sample:
    if isinstance(source, str):
        table = open_table(source, [*_KNOWN, *models], keep_nan=True)
    else:
        table = FrameTable.of(source)
    table.require(["person_id", *models, *settings.subgroups])
    extras = [f"{model}_{part}" for model in models for part in ("confident", "sd")]
    wanted = dict.fromkeys([*_KNOWN, *settings.subgroups, *models, *extras])
    unread = [name for name in table.columns if header_key(name) not in map(header_key, wanted)]
    if len(lacking := [name for name in _FOLLOW_UP if not table.has(name)]) == 1:
        raise InputError(
            f"{table.location}: there is no column '{lacking[0]}', and follow-up needs both "
            f"time_years and event.{renaming_hints(lacking, unread)}"
        )
    given = table.read([name for name in wanted if table.has(name)])
    if not given.num_rows:
        raise InputError(f"{table.location}: the table has no rows")

    rows = _cohort_columns(table, given, settings)
    _check_outcomes(table, rows, unread)
    check_columns(rows, settings, table.location)
    say(f"Columns used: {', '.join(_filled(given))}.")
    for cost in costs_of_absence([*_filled(rows), *_filled(given)], unread):
        say(cost)
    parts = {model: _score_columns(table, given, model) for model in models}
    del given
    order = _canonical_order(rows, [part["values"] for part in parts.values()])
    scores = {model: _score(part.take(order), control_fraction) for model, part in parts.items()}
    return photograph_sample(COHORT, ALL, rows.take(order), scores, settings)


def _filled(rows: pa.Table) -> list[str]:
    return [name for name in rows.column_names if _blanked(rows[name]).null_count < len(rows)]


def _check_outcomes(table: UserTable, rows: pa.Table, unread: Sequence[str]) -> None:
    unknown = np.count_nonzero(~eligible(rows))
    if unknown == len(rows):
        raise InputError(
            f"{table.location}: no row has an outcome to judge the scores by. It needs a column "
            f"'label', or 'time_years' and 'event'.{renaming_hints(_OUTCOMES, unread)}"
        )
    if unknown:
        say(f"{unknown:,} of {len(rows):,} rows have neither a label nor follow-up: left out.")


def _blanked(column: cells.Cells) -> pa.Array:
    """NaN spells a missing value everywhere but among the scores."""
    array = cells.as_array(column)
    return blank_missing(array) if pa.types.is_string(array.type) else array


def _cohort_columns(table: UserTable, given: pa.Table, settings: AnalysisSettings) -> pa.Table:
    names = [name for name in (*_KNOWN, *settings.subgroups) if table.has(name)]
    given = pa.table({name: _blanked(given[name]) for name in names})
    if row := cells.first_row(given["person_id"].is_null(nan_is_null=True)):
        raise InputError(f"{table.where('person_id')}, data row {row}: the cell is empty")
    if table.has("image_id"):
        manifests.require_distinct_photographs(
            given["image_id"].combine_chunks(), table.where("image_id")
        )
    columns = {"person_id": cells.parse_ids(given["person_id"], table.where("person_id"))}
    columns |= manifests.parse_columns(table, given)[0]
    for name in ("ethnicity", *settings.subgroups):
        if name not in columns and table.has(name):
            columns[name] = cells.as_text(given[name], table.where(name))
    for name in _OUTCOMES:
        columns.setdefault(name, pa.nulls(given.num_rows, pa.int8()))
    _check_follow_up(table, columns)
    return pa.table(columns)


def _check_follow_up(table: UserTable, columns: dict[str, pa.Array]) -> None:
    timed, ended = (columns[name].is_valid() for name in _FOLLOW_UP)
    if row := cells.first_row(pc.xor(timed, ended)):
        raise InputError(
            f"{table.location}, data row {row}: only one of time_years and event is filled"
        )
    if cases := pc.and_(timed, columns["label"].cast(pa.bool_())).true_count:
        say(f"{cases:,} row(s) with label 1 have a time; they are not counted as at risk.")


def _score_columns(table: UserTable, given: pa.Table, model: str) -> pa.Table:
    column, where = given[model], table.where(model)
    values = cells.parse_numbers(column, where).values
    if row := cells.first_row(pc.and_(column.is_valid(), values.is_null())):
        raise InputError(
            f"{where}, data row {row}: the score is not a finite number. "
            "Leave the cell empty if the row was not scored"
        )
    if values.null_count == len(values):
        raise InputError(f"{where}: every cell is empty")
    if values.null_count:
        say(f"{where}: {values.null_count:,} empty cell(s) are left out of this score's figures.")
    parts = {"values": values}
    for part, parse in (("confident", cells.parse_yes_no), ("sd", cells.parse_numbers)):
        if table.has(name := f"{model}_{part}"):
            parts[part] = parse(_blanked(given[name]), table.where(name)).strict()
    return pa.table(parts)


def _canonical_order(rows: pa.Table, scores: list[pa.ChunkedArray]) -> pa.Array:
    """By person and then by content: rows that still tie are interchangeable."""
    columns = [*rows.columns, *scores]
    keys = pa.table(columns, names=[str(position) for position in range(len(columns))])
    return pc.sort_indices(keys, [(name, "ascending") for name in keys.column_names])


def _score(parts: pa.Table, control_fraction: float | None) -> Score:
    score = Score(numbers(parts["values"]))
    if "confident" in parts.column_names:
        score.confident = numbers(parts["confident"]) == 1
    if "sd" in parts.column_names:
        score.sd = np.nan_to_num(numbers(parts["sd"]), nan=np.inf)
    if control_fraction is not None and score.is_probability:
        score.corrected = prior_corrected(score.values, control_fraction)
    return score
