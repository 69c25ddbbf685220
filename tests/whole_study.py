"""A small synthetic study, run once by the real command, that many tests look at."""

import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from cvd_app.synthetic.demo import write_demo
from cvd_core import tables
from cvd_core.results import load_results
from cvd_core.study import load_study

ROOT = Path(__file__).parents[1]
BIN = Path(sys.executable).parent
_SETTINGS = """
[training]
backbone = "densenet-tiny"
image_size = 64
init = "random"
epochs = 8
batch_size = 16
optimizer = "adam"
learning_rate = 0.002

[scoring]
precision = "float32"

[models.multimodal]

[models.pce]

[models.base_risk]
inputs = ["age", "sex", "bmi"]
target = "incident"
method = "cox"

[models.pressure]
inputs = ["age", "bmi", "hypertension"]
target = "sbp_mmhg"
"""


def users_environment():
    """Without the variables that cvd has set in this process, which it must set for itself."""
    ours = re.compile("RAY_|SPARK_|PYSPARK_|OPENVINO_|TF_|KERAS_|AWS_EC2_|NO_GCE|CI$")
    return {name: value for name, value in os.environ.items() if not ours.match(name)}


def command(*words, env=None, cwd=None, status=0):
    done = subprocess.run(
        list(map(str, words)),
        env=env or users_environment(),
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=800,
    )
    assert done.returncode == status, (done.stdout + done.stderr)[-4000:]
    return done


def cvd(*words, **options):
    return command(BIN / "cvd", *words, **options)


@dataclass
class FinishedStudy:
    folder: Path
    run: subprocess.CompletedProcess
    network_calls: Path

    def copy_to(self, folder):
        shutil.copytree(self.folder, folder)
        return folder / "study.toml"


def run_small_study(scratch):
    study = Path(write_demo(scratch / "study", people=500))
    cohorts = study.read_text().split("[training]")[0]
    study.write_text(cohorts + _SETTINGS)
    calls = scratch / "network-calls.txt"
    watch = (
        "-f --seccomp-bpf -qq -e signal=none -e trace=bind,listen,connect,sendto,sendmsg,sendmmsg"
    )
    tracer = ["strace", *watch.split(), "-s0", "-o", calls] if shutil.which("strace") else []
    return FinishedStudy(study.parent, command(*tracer, BIN / "cvd", "run", study), calls)


def stored_rows(location):
    rows = tables.read_table(location).to_pandas().drop(columns="image_uri", errors="ignore")
    order = rows.columns.intersection(["image_id", "model"])
    return rows.sort_values(list(order), ignore_index=True)


def assert_same_results(study, reference):
    ours, theirs = load_study(study), load_study(reference)
    for name in theirs.cohorts:
        for table in ("cohort", "scores"):
            found, expected = (getattr(s.layout, table)(name) for s in (ours, theirs))
            pd.testing.assert_frame_equal(stored_rows(found), stored_rows(expected), atol=1e-6)
    found, expected = (load_results(s.output).estimates for s in (ours, theirs))
    pd.testing.assert_frame_equal(found, expected, rtol=1e-4, atol=1e-6)
