"""Cropping on a Ray of its own, which a decoder can crash."""

import os
import subprocess
import sys

import numpy as np
import pytest

from cvd_ray.photographs.preparation import inspect
from tests.scoring.test_failures import FAULTY_DECODER, JPEG

DRIVER = """
import os, sys
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
from cvd_ray import resources
from cvd_ray.features.cropping import crop_all

folder = sys.argv[1]
photographs = {name: f"{folder}/{name}.jpg" for name in ("before", "poison", "after")}
print(*sorted(crop_all(photographs, f"{folder}/crops", 64)), resources.total("CPU"))
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can allot cores to a process")
def test_ray_keeps_to_its_allotted_core_and_a_crashing_file_costs_only_itself(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(FAULTY_DECODER)
    for name, data in {"before": JPEG, "poison": JPEG + b"crash", "after": JPEG}.items():
        (tmp_path / f"{name}.jpg").write_bytes(data)
    variables = os.environ | {"PYTHONPATH": str(tmp_path), "RAY_ADDRESS": "local"}
    printed = subprocess.check_output([sys.executable, "-c", DRIVER, tmp_path], env=variables)
    assert printed.splitlines()[-1] == b"after before 1"
    crops = [np.load(file) for file in (tmp_path / "crops").iterdir()]
    np.testing.assert_array_equal(crops, [inspect(JPEG).crop(64)] * 2)
