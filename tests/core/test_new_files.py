"""A target or an equation that is added as one file, and listed nowhere, can be used at once."""

import shutil
import subprocess
import sys
from pathlib import Path

import cvd_core

TARGET = """
from cvd_core.targets.prevalent import Prevalent

class Smoothed(Prevalent):
    kind: str = "smoothed"
    doubt: float = 0.1

    def labels(self, rows):
        return super().labels(rows) * (1 - self.doubt) + self.doubt / 2
"""
EQUATION = """
from cvd_core.clinical.equations.equation import Equation

BY_AGE = Equation("by_age", "age", "", "", ("age",), (), lambda given, _: given["age"] / 200)
"""
USE = """
import pandas as pd
from cvd_core.outputs.model_index import ModelIndex
from cvd_core.risk_equations import predict
from cvd_core.study import Study
from cvd_core.targets import target_of

cohort = {"role": "development", "format": "manifest", "path": "m.csv"}
models = {"by_age": {}, "mine": {"inputs": "age", "target": "smoothed", "method": "logistic"}}
specs = Study(cohorts={"a": cohort}, models=models).model_specs
target = target_of("smoothed").model_copy(update={"doubt": 0.5})
stored = ModelIndex(name="mine", fingerprint="", target=target).model_dump_json()
rows = pd.DataFrame({"age": [50], "label": [1]})
print(specs["mine"].score_kind, ModelIndex.model_validate_json(stored).target.labels(rows).item())
print(specs["by_age"].method, predict("by_age", rows)["risk"].item())
"""


def test_a_new_target_and_a_new_equation_are_a_file_each(tmp_path):
    core = shutil.copytree(Path(cvd_core.__file__).parent, tmp_path / "cvd_core")
    (core / "targets/smoothed.py").write_text(TARGET)
    (core / "clinical/equations/by_age.py").write_text(EQUATION)
    printed = subprocess.check_output([sys.executable, "-c", USE], cwd=tmp_path, text=True)
    assert printed.split() == ["probability", "0.75", "equation", "0.25"]
