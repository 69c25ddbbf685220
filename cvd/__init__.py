"""cvd's documented functions. Each is imported on first use, so `import cvd` loads no engine."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from cvd_core import __version__

if TYPE_CHECKING:
    from cvd_app.check import find_problems
    from cvd_app.stages import (
        analyze,
        analyze_scores,
        cohort,
        demo,
        embed,
        explain,
        report,
        run,
        score,
        score_manifest,
        train,
    )
    from cvd_core.errors import CvdError, InputError, StorageError
    from cvd_core.results import Results, load_results
    from cvd_core.study import Study, load_study
    from cvd_core.tables import read_provenance

__all__ = [
    "CvdError",
    "InputError",
    "Results",
    "StorageError",
    "Study",
    "__version__",
    "analyze",
    "analyze_scores",
    "cohort",
    "demo",
    "embed",
    "explain",
    "find_problems",
    "load_results",
    "load_study",
    "read_provenance",
    "report",
    "run",
    "score",
    "score_manifest",
    "train",
]

_OUTSIDE_STAGES = {
    "CvdError": "cvd_core.errors",
    "InputError": "cvd_core.errors",
    "Results": "cvd_core.results",
    "StorageError": "cvd_core.errors",
    "Study": "cvd_core.study",
    "find_problems": "cvd_app.check",
    "load_results": "cvd_core.results",
    "load_study": "cvd_core.study",
    "read_provenance": "cvd_core.tables",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'cvd' has no attribute '{name}'")
    return getattr(import_module(_OUTSIDE_STAGES.get(name, "cvd_app.stages")), name)


def __dir__() -> list[str]:
    return __all__
