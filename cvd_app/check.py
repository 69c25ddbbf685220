"""Finds what would stop a study, without starting an engine."""

import os
from collections.abc import Mapping

import pyarrow as pa

from cvd_app.definition_notes import definition_notes, describe_definitions
from cvd_core import progress, tables
from cvd_core.covariates import matching_column
from cvd_core.errors import InputError, noting_refusal
from cvd_core.inputs.delimited import header_key
from cvd_core.outputs import freshness
from cvd_core.outputs.model_folder import read_index
from cvd_core.study import Study, load_study


def find_problems(study: Study | str | os.PathLike[str]) -> list[str]:
    """Every problem with a study's inputs. Problems with the file itself raise InputError."""
    from cvd_ray.training.checks import check_training
    from spark_etl.cohort.check import check_cohort, check_labels
    from spark_etl.cohort.listing import list_photographs

    study = study if isinstance(study, Study) else load_study(study)
    problems: list[str] = []
    with noting_refusal(problems):
        for note in definition_notes(study.definitions, study.outcomes):
            progress.say(note)
    listings = {}
    for name, cohort in study.cohorts.items():
        if cohort.format == "manifest":
            with noting_refusal(problems):
                listings[name] = list_photographs(study, name, None, [])
        problems += check_cohort(study, name, listings.get(name), find_photographs=True)
    manifests = {name: listing.photographs for name, listing in listings.items()}
    problems += check_labels(study, manifests)
    if not problems:
        with noting_refusal(problems):
            require_distinct_people(study, manifests)
    with noting_refusal(problems):
        freshness.model_folders(study)
        for folder in study.trained_models:
            read_index(folder)
    with noting_refusal(problems):
        problems += check_training(study)
    return list(dict.fromkeys(problems))


def show_what_is_read(study: Study) -> None:
    """Say which codes and fields the study takes from its records. A manifest has neither."""
    formats = {cohort.format for cohort in study.cohorts.values()}
    lines = []
    if formats != {"manifest"}:
        names = [*study.outcomes, *study.input_definitions]
        lines += describe_definitions(study.definitions, names)
    if "ukb" in formats:
        from spark_etl.sources.ukb.export_list import export_advice

        lines += export_advice(study)
    for line in lines:
        progress.say(line)


def require_distinct_people(study: Study, listed: Mapping[str, pa.Table] | None = None) -> None:
    """Raise InputError if it cannot be told whether two cohorts hold the same people.

    `listed` has the rows of manifests. Any other cohort is compared only once it has been built.
    """
    if len(study.cohorts) == 1:
        return
    from spark_etl.analysis.shared_people import check_shared_ids

    rows = listed or {}
    known = [name for name in study.cohorts if name in rows or freshness.has_cohort(study, name)]

    def compare() -> None:
        people = {name: rows[name] if name in rows else _people(study, name) for name in known}
        check_shared_ids(study, people)

    # A run checks before its cohorts are built, and again afterwards if that adds any.
    freshness.once(("people", *known), compare)


def _people(study: Study, cohort: str) -> pa.Table:
    return tables.read_table(study.layout.cohort(cohort), ["person_id", "sex", "age", "photo_date"])


def mention_possible_codes(study: Study) -> None:
    """Point out each undeclared input that enters the models as a number, and looks like codes."""
    from spark_etl.analysis.assembly import is_quantity

    inputs = {name for spec in study.model_specs.values() for name in spec.covariates}
    for cohort in study.development_cohorts:
        with tables.open_published(study.layout.cohort(cohort)) as table:
            found = {matching_column(name, table.schema_arrow.names) for name in inputs}
            rows = table.read(sorted(filter(None, found - study.variables.keys())))
        for name, column in zip(rows.column_names, rows.columns, strict=True):
            is_number = pa.types.is_integer(column.type) or pa.types.is_floating(column.type)
            if is_number and len(column.drop_null().unique()) > 2 and not is_quantity(rows, name):
                progress.say(
                    f"Cohort {cohort}: '{name}' holds a few whole numbers, and enters the models "
                    "as a number. If they are codes, set category = true under "
                    f"[variables.{header_key(name)}]."
                )


def require_sound(study: Study) -> None:
    """Raise InputError with every problem, if there is any."""
    if problems := find_problems(study):
        raise InputError("The study has problems:" + "".join(f"\n  {line}" for line in problems))
