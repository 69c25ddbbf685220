"""Finds what would stop a study, without starting an engine."""

import os

from cvd_core import progress
from cvd_core.clinical.summary import definition_notes, describe_definitions
from cvd_core.errors import InputError
from cvd_core.outputs import freshness
from cvd_core.outputs.model_folder import read_index
from cvd_core.study import Study, load_study


def find_problems(study: Study | str | os.PathLike[str]) -> list[str]:
    """Every problem with a study's inputs. Problems with the file itself raise InputError."""
    from cvd_ray.training.plan import check_training
    from spark_etl.cohort.check import check_cohort, check_labels, noting_refusal

    study = study if isinstance(study, Study) else load_study(study)
    problems: list[str] = []
    with noting_refusal(problems):
        _show_definitions(study)
    for name in study.cohorts:
        problems += check_cohort(study, name, find_photographs=True)
    with noting_refusal(problems):
        problems += check_labels(study)
    with noting_refusal(problems):
        freshness.model_folders(study)
        for folder in study.trained_models:
            read_index(folder)
    with noting_refusal(problems):
        problems += check_training(study)
    return list(dict.fromkeys(problems))


def _show_definitions(study: Study) -> None:
    """A manifest brings its own labels, so codes matter only where records are read."""
    if any(cohort.format != "manifest" for cohort in study.cohorts.values()):
        names = [*study.outcomes, *study.input_definitions]
        notes = definition_notes(study.definitions, study.outcomes)
        for line in (*describe_definitions(study.definitions, names), *notes):
            progress.say(line)


def require_sound(study: Study | str | os.PathLike[str]) -> None:
    """Raise InputError with every problem, if there is any."""
    if problems := find_problems(study):
        raise InputError("The study has problems:" + "".join(f"\n  {line}" for line in problems))
