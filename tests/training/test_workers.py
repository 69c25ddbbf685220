"""Several workers, and failures."""

import json
import os
import re
import sys
from io import BytesIO
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest

from cvd_core import storage
from cvd_core.errors import InputError
from tests.servers import running, wait_until
from tests.training.studies import draw_photographs, people, write_study
from tests.training.test_loop import loop_of, noise_examples, train, weights_of

DRIVER = (
    "import sys; from cvd_core.study import load_study; "
    "from cvd_ray.training.stage import train_models; train_models(load_study(sys.argv[1]), True)"
)


def one_step(examples, strategy, **keys):
    loop = loop_of("multimodal", examples, strategy, keeps_batch_statistics=True, **keys)
    before = weights_of(loop)
    loop.learner.learn(next(loop.training.training(1)), 0.1)
    return {name: after - before[name] for name, after in weights_of(loop).items()}


def on_each_worker(config):
    import ray.train

    from cvd_ray.training.strategy import Strategy

    rank = ray.train.get_context().get_world_rank()
    strategy, examples, folder = Strategy.join(rank, 2), config["examples"], config["folder"]
    np.savez(f"{folder}/step{rank}", **one_step(examples, strategy, batch_size=4))
    loop = loop_of("multimodal", examples, strategy, epochs=2, optimizer="adam")
    np.savez(
        f"{folder}/end{rank}", **train(loop)[0], first=strategy.of_first(np.float32([rank + 1]))
    )


@pytest.fixture(scope="module")
def pair(ray_cluster, tmp_path_factory):
    from ray.train import RunConfig, ScalingConfig
    from ray.train.tensorflow import TensorflowTrainer

    folder = tmp_path_factory.mktemp("pair")
    config = {"examples": noise_examples(folder, 19), "folder": folder}
    importable = {"env_vars": {"PYTHONPATH": str(Path(__file__).parents[2])}}
    TensorflowTrainer(
        on_each_worker,
        train_loop_config=config,
        scaling_config=ScalingConfig(num_workers=2),
        run_config=RunConfig(storage_path=str(folder), worker_runtime_env=importable),
    ).fit()
    return config


def test_two_workers_end_with_the_same_weights_given_an_odd_row_count(pair):
    first, second = (np.load(pair["folder"] / f"end{rank}.npz") for rank in (0, 1))
    assert np.abs(first["head/logit/bias"]) > 0
    assert np.abs(first["backbone/bn/moving_mean"]).max() > 0
    for name in first:
        np.testing.assert_array_equal(first[name], second[name])


def test_a_step_on_two_workers_equals_one_on_the_same_global_batch(pair):
    shared = np.load(pair["folder"] / "step0.npz")
    alone = one_step(pair["examples"], None, batch_size=8)
    assert np.abs(alone["backbone/conv1_conv/kernel"]).max() > 1e-4
    for name, change in alone.items():
        np.testing.assert_allclose(shared[name], change, atol=1e-6)


def checkpointed_epoch(out):
    try:
        snapshot = out / "work/training/checkpoints/checkpoint_manager_snapshot.json"
        return json.loads(snapshot.read_text())["latest_checkpoint_result"]["metrics"]["epoch"]
    except (FileNotFoundError, json.JSONDecodeError):
        return 0


def resumed_after(log):
    return [int(epoch) for epoch in re.findall(r"Resuming after epoch (\d+)", log.read_text())]


@pytest.mark.slow
def test_training_outlives_a_worker_then_its_driver_then_a_move_to_s3(tmp_path, new_s3_folder):
    rows, out, log = people(61), tmp_path / "out", tmp_path / "driver.log"
    draw_photographs(tmp_path, rows)
    (tmp_path / "photographs" / rows.query("label == 1")["image_id"].iloc[0]).write_bytes(b"\0")
    keys = {"models": ["logistic", "multimodal_all"], "training": {"workers": 2, "epochs": 16}}
    write_study(tmp_path, rows, **keys)
    command = [sys.executable, "-c", DRIVER, tmp_path / "study.toml"]
    environment = os.environ | {"RAY_ADDRESS": "local"}

    with running(command, log, environment) as driver:
        wait_until(lambda: checkpointed_epoch(out) >= 2 or driver.poll(), "two epochs")
        assert driver.poll() is None, log.read_text()
        family = psutil.Process(driver.pid).children(recursive=True)
        next(process for process in family if "RayTrainWork" in process.name()).kill()
        (first,) = wait_until(lambda: resumed_after(log), "the workers' restart")
        wait_until(lambda: checkpointed_epoch(out) >= first + 2, "two more epochs")
    last = checkpointed_epoch(out)
    assert first >= 2
    assert "Ray has restarted it" in log.read_text()
    assert "Training multimodal_all: done" not in log.read_text()
    assert not (out / "models/multimodal_all").exists()

    moved = f"{new_s3_folder()}/out"
    for file in storage.list_files(str(out)):
        below = storage.relative(file.location, str(out))
        storage.write_bytes(storage.join(moved, below), storage.read_bytes(file.location))
    storage.delete_folder(str(out))
    study = write_study(tmp_path, output=moved, **keys)
    with running(command, log, environment) as driver:
        assert driver.wait() == 0, log.read_text()
    assert resumed_after(log) == [last]
    for name in ("logistic", "clinical_all"):  # one on each worker
        assert storage.exists(f"{study.layout.model(name)}/model.json")
    curves = storage.read_bytes(f"{study.layout.model('multimodal_all')}/learning-curves.csv")
    assert pd.read_csv(BytesIO(curves))["epoch"].tolist() == list(range(1, 17))
    assert not storage.list_files(f"{moved}/work/training/checkpoints")


def test_a_cluster_that_other_work_fills_is_an_error_and_not_a_long_wait(ray_cluster, monkeypatch):
    import ray

    from cvd_ray.training import launch

    monkeypatch.setattr("cvd_ray.resources.PATIENCE_SECONDS", 1)
    other_work = ray.util.placement_group([{"CPU": ray.cluster_resources()["CPU"]}])
    try:
        wait_until(lambda: not ray.available_resources().get("CPU"), "the other work")
        with pytest.raises(InputError, match="Other work holds"):
            launch.free_cores(launch.Placement(workers=1, cores=1, use_gpu=False))
    finally:
        ray.util.remove_placement_group(other_work)


def test_auto_trains_on_cpus_beside_a_gpu_that_tensorflow_cannot_use(ray_cluster, monkeypatch):
    import ray

    from cvd_core.settings.training import TrainingSettings
    from cvd_ray.training import launch
    from cvd_ray.training.jobs import Run

    monkeypatch.setattr(ray, "nodes", lambda: [{"Alive": True, "Resources": {"CPU": 2, "GPU": 1}}])
    run = Run(TrainingSettings(), seed=0, passes=100, pretraining=np.array(["crop.npy"]))
    for precisions in ([], ["float32"]):
        monkeypatch.setattr("cvd_ray.gpus.gpu_precisions", precisions.copy)
        assert launch.place_on_cluster(run).use_gpu == bool(precisions)
