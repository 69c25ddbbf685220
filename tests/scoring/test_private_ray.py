"""The Ray that cvd starts for itself."""

import json
import os
import stat
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests.servers import running, wait_until

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="only Linux can allot cores to a process"),
]

# Ray is told of a GPU that TensorFlow cannot use, as it believes on Apple Silicon.
DRIVER = """
import json, os, pathlib, sys, time
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
from cvd_core.errors import InputError
from cvd_ray import cluster, resources

folder = pathlib.Path(sys.argv[1])
cluster.connect()
found = {"CPU": resources.total("CPU"), "GPU": resources.total("GPU")}
from cvd_ray.gpus import use_gpus
for device in ("cpu", "auto", "gpu"):
    try:
        found[device] = use_gpus(device)
    except InputError as error:
        found[device] = str(error)
(folder / "found.json").write_text(json.dumps(found))

import ray.train
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

def train():
    (folder / "training").touch()
    while True:
        time.sleep(0.1)

DataParallelTrainer(train, run_config=ray.train.RunConfig(storage_path=str(folder))).fit()
"""


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


@pytest.fixture(scope="module")
def killed(tmp_path_factory):
    """What was seen of a driver while it trained, and what is left of it after `kill -9`."""
    folder = tmp_path_factory.mktemp("private")
    # Ray's sockets need a shorter path than pytest's.
    with tempfile.TemporaryDirectory(dir="/tmp") as temporary:
        variables = {
            "TMPDIR": temporary,
            "RAY_ADDRESS": "local",
            "RAY_OVERRIDE_RESOURCES": '{"GPU": 1}',
            "CUDA_VISIBLE_DEVICES": "99",
        }
        command = [sys.executable, "-c", DRIVER, folder]
        with running(command, folder / "log", os.environ | variables) as driver:
            wait_until(lambda: driver.poll() or (folder / "training").exists(), "the worker")
            assert driver.poll() is None, (folder / "log").read_text()
            (scratch,) = Path(temporary).glob("cvd-*")
            seen = json.loads((folder / "found.json").read_text())
            seen["mode"] = stat.S_IMODE(scratch.stat().st_mode)
            family = psutil.Process(driver.pid).children(recursive=True)
            driver.kill()
            with suppress(AssertionError):
                wait_until(lambda: not any(map(is_alive, family)), "Ray to end", seconds=30)
            survivors = [process for process in family if is_alive(process)]
            seen |= {"survivors": [p.name() for p in survivors], "scratch": scratch.exists()}
            for process in survivors:
                process.kill()
    return seen


def test_only_its_owner_can_enter_the_scratch_folder(killed):
    assert killed["mode"] == 0o700


def test_no_process_or_file_outlives_a_killed_training_driver(killed):
    assert (killed["survivors"], killed["scratch"]) == ([], False)


def test_ray_keeps_to_the_allotted_cores(killed):
    assert killed["CPU"] == 1


def test_a_gpu_that_tensorflow_cannot_use_is_refused_only_if_it_was_asked_for(killed):
    assert (killed["GPU"], killed["cpu"], killed["auto"]) == (1, False, False)
    assert "no GPU that TensorFlow can use" in killed["gpu"]
