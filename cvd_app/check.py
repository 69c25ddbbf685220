"""Finds what would stop a study, without starting an engine."""

import os
from collections.abc import Callable
from functools import partial

from cvd_core import freshness
from cvd_core.errors import InputError
from cvd_core.model_folder import read_index
from cvd_core.study import Study, load_study


def _check_brought_models(study: Study) -> list[str]:
    freshness.model_folders(study)
    for folder in study.trained_models:
        read_index(folder)
    return []


def _problems_of(check: Callable[[], list[str]]) -> list[str]:
    try:
        return check()
    except InputError as error:
        return [str(error)]


def find_problems(study: Study | str | os.PathLike[str]) -> list[str]:
    """Every problem with a study's inputs. Problems with the file itself raise InputError."""
    from cvd_ray.training.plan import check_training
    from spark_etl.sources.check import check_cohort

    study = study if isinstance(study, Study) else load_study(study)
    checks = [
        *(partial(check_cohort, study, name, find_photographs=True) for name in study.cohorts),
        partial(_check_brought_models, study),
        partial(check_training, study),
    ]
    return [problem for check in checks for problem in _problems_of(check)]
