"""Finds what would stop a study, without starting an engine."""

import os

import pyarrow as pa

from cvd_app.definition_notes import definition_notes, describe_definitions
from cvd_core import progress, tables
from cvd_core.errors import InputError, noting_refusal
from cvd_core.outputs import freshness
from cvd_core.outputs.model_folder import read_index
from cvd_core.study import Study, load_study


def find_problems(study: Study | str | os.PathLike[str]) -> list[str]:
    """Every problem with a study's inputs. Problems with the file itself raise InputError."""
    from cvd_ray.training.checks import check_training
    from spark_etl.cohort.check import check_cohort, check_labels

    study = study if isinstance(study, Study) else load_study(study)
    problems: list[str] = []
    with noting_refusal(problems):
        for note in definition_notes(study.definitions, study.outcomes):
            progress.say(note)
    for name in study.cohorts:
        problems += check_cohort(study, name, find_photographs=True)
    with noting_refusal(problems):
        problems += check_labels(study)
    if not problems:
        with noting_refusal(problems):
            require_distinct_people(study)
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


def require_distinct_people(study: Study) -> None:
    """Raise InputError if it cannot be told whether two cohorts hold the same people."""
    if len(study.cohorts) > 1:
        from spark_etl.analysis.shared_people import check_shared_ids

        people = {name: _people(study, name) for name in study.cohorts}
        check_shared_ids(study, {name: rows for name, rows in people.items() if rows is not None})


def _people(study: Study, cohort: str) -> pa.Table | None:
    """None for a cohort that Spark has yet to build from its records."""
    from spark_etl.cohort.listing import list_photographs

    settings, location = study.cohorts[cohort], study.layout.cohort(cohort)
    if tables.is_current(location, freshness.cohort_provenance(study, cohort)):
        return tables.read_table(location, ["person_id", "sex", "age", "photo_date"])
    is_manifest = settings.format == "manifest"
    return list_photographs(study, cohort, None, []).photographs if is_manifest else None


def require_sound(study: Study) -> None:
    """Raise InputError with every problem, if there is any."""
    if problems := find_problems(study):
        raise InputError("The study has problems:" + "".join(f"\n  {line}" for line in problems))
