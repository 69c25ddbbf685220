"""Dead processes, lost storage and clusters that are too small."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import numpy as np
import pandas as pd
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from cvd_core import storage, tables
from cvd_core.errors import CvdError, InputError, StorageError
from cvd_ray import datasets, resources
from cvd_ray.features import encoding, files, worker
from cvd_ray.features.decoder import ChildDecoder
from cvd_ray.scoring.stage import score_manifest
from tests.photographs.pictures import fundus, saved
from tests.scoring.conftest import Site
from tests.servers import kill_tree, wait_until

JPEG = saved(fundus(), "JPEG")
# Imported by every Python process that has its folder on PYTHONPATH.
FAULTY_DECODER = """
import ctypes, faulthandler, os, time
import simplejpeg

decode, arm = simplejpeg.decode_jpeg, faulthandler.dump_traceback_later

def faulty(data, **options):
    if data.endswith(b"crash"):
        ctypes.string_at(0)
    if data.endswith(b"hang"):
        arm(0.2, exit=True)
        time.sleep(600)
    if data.endswith(b"wait"):
        open(os.environ["WAITING"], "w").close()
        time.sleep(600)
    return decode(data, **options)

simplejpeg.decode_jpeg = faulty
"""


@pytest.fixture
def faulty_decoder(tmp_path):
    (tmp_path / "faulty").mkdir()
    (tmp_path / "faulty/sitecustomize.py").write_text(FAULTY_DECODER)
    return str(tmp_path / "faulty")


DRIVER = """
import sys
from cvd_ray import resources
from cvd_ray.scoring.stage import score_manifest

resources.SMALL_JOB_SECONDS = 0.1  # a dozen photographs
score_manifest(*sys.argv[1:])
"""


def driver(site, output, **variables):
    """`score_manifest` in a process of its own, with one CPU for any Ray that it starts."""
    arguments = [site.models["image"], site.manifest(), str(site.folder / output), "float32"]
    one_cpu = {"RAY_OVERRIDE_RESOURCES": '{"CPU": 1}', "RAY_ADDRESS": "local"}
    command = [sys.executable, "-c", DRIVER, *arguments]
    with open(site.folder / "driver.log", "w") as log:
        return subprocess.Popen(
            command, env=os.environ | one_cpu | variables, stderr=log, start_new_session=True
        )


def undisturbed(site, output="undisturbed"):
    folder = str(site.folder / output)
    return tables.read_table(
        score_manifest(site.models["image"], site.manifest(), folder, "float32")
    )


@pytest.mark.parametrize(
    ("runtime", "title", "tolerance"),
    [("auto", "on_cpu", 0), ("tensorflow", "EncodingActor", 1e-4)],
)
def test_a_killed_worker_changes_nothing(tmp_path, models, on_ray, runtime, title, tolerance):
    """The second case is the GPU pipeline, run on a CPU."""
    site, names = Site(tmp_path, models, 30), ("multimodal", "image")
    site.add("corrupt.png", b"not a picture")
    site.add("blank.png", saved(np.zeros((96, 96, 3), np.uint8)))

    def kill_workers():
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                if title in " ".join(process.cmdline()):
                    process.kill()
                    return True
        return False

    with ThreadPoolExecutor() as threads:
        scores = threads.submit(site.score, names, batch_size=1, runtime=runtime)
        wait_until(lambda: scores.done() or (site.parts() and kill_workers()), "a worker")
        assert not scores.done()
    expected = site.score(names, "undisturbed")
    pd.testing.assert_frame_equal(scores.result(), expected, rtol=0, atol=tolerance)


def test_a_worker_killed_during_the_passes_leaves_every_row_once(tmp_path, on_ray):
    def die_once(rows):
        marker = tmp_path / "died"
        if rows["n"][0].as_py() == 3 and not marker.exists():
            marker.touch()
            os._exit(1)
        return rows

    partitions = [pa.table({"n": [n, n]}) for n in range(8)]
    results = datasets.map_in_order(die_once, partitions, core_seconds=1, workers=None)
    assert list(results) == partitions
    assert (tmp_path / "died").exists()


def test_after_the_driver_is_killed_a_rerun_does_only_what_was_unfinished(
    tmp_path, models, faulty_decoder, decoded
):
    site = Site(tmp_path, models, 40)
    site.add("slow.jpg", JPEG + b"wait")
    waiting = tmp_path / "waiting"
    process = driver(site, "out", PYTHONPATH=faulty_decoder, WAITING=str(waiting))
    try:
        wait_until(waiting.exists, "the slow photograph")
    finally:
        kill_tree(process)
    done = {name for part in site.parts() for name in pq.read_table(part)["image_id"].to_pylist()}
    assert 0 < len(done) < len(site.rows)
    assert not (tmp_path / "out/scores.parquet").exists()
    resumed = undisturbed(site, "out")
    assert sorted(decoded) == sorted(set(site.rows.image_id) - done)
    assert resumed.equals(undisturbed(site))


@pytest.mark.parametrize(("photographs", "starts_ray"), [(8, False), (20, True)])
def test_a_file_that_crashes_the_decoder_gets_a_reason_with_or_without_ray(
    tmp_path, models, faulty_decoder, photographs, starts_ray
):
    site = Site(tmp_path, models, photographs)
    site.add("poison.jpg", JPEG + b"crash")
    process = driver(site, "out", PYTHONPATH=faulty_decoder)
    try:
        assert process.wait(300) == 0
    finally:
        kill_tree(process)
    assert ("Starting Ray" in (site.folder / "driver.log").read_text()) == starts_ray
    scores = tables.read_table(str(site.folder / "out/scores.parquet"))
    assert scores["reason"][-1].as_py() == "the file crashes or hangs the decoder"
    assert scores[:-1].equals(undisturbed(site)[:-1])
    assert undisturbed(site, "out")["status"][-1].as_py() == "ok"  # the failure was not cached


def test_a_file_that_hangs_the_decoder_gets_a_reason(faulty_decoder, monkeypatch):
    monkeypatch.syspath_prepend(faulty_decoder)
    with closing(ChildDecoder()) as decoder:
        assert "hangs" in decoder.prepare(JPEG + b"hang", set())["reason"]
        assert decoder.prepare(JPEG, set())["status"] == "ok"


@pytest.fixture
def job(tmp_path):
    job = worker.Job((), str(tmp_path), str(tmp_path / "run"))
    storage.write_bytes(job.beacon, b"")
    return job


def batch_of(path):
    return pa.table({"batch": [0], "image_uri": [str(path)]})


def test_a_batch_is_not_tried_for_ever(job, tmp_path):
    storage.write_bytes(job.tally(0), b"d" * 6)
    with pytest.raises(CvdError, match="died 6 times"):
        job.decode(batch_of(tmp_path / "any.jpg"))


@pytest.mark.parametrize("outage", [3, 4])
def test_a_storage_failure_is_retried_and_never_blamed_on_the_photograph(
    job, tmp_path, monkeypatch, no_pauses, outage
):
    failures = [StorageError("Could not read a file: Permission denied.")] * outage

    def read_bytes(_):
        if failures:
            raise failures.pop()
        return JPEG

    monkeypatch.setattr(storage, "read_bytes", read_bytes)
    if outage == 3:
        assert job.decode(batch_of(tmp_path / "a.jpg"))["status"].to_pylist() == ["ok"]
    else:
        with pytest.raises(StorageError, match="Permission denied"):
            job.decode(batch_of(tmp_path / "a.jpg"))


def test_a_worker_that_cannot_see_the_output_folder_says_so(job, tmp_path):
    storage.delete(job.beacon)
    with pytest.raises(InputError, match="cannot see the output folder"):
        job.decode(batch_of(tmp_path / "a.jpg"))


def test_photographs_that_only_the_driver_can_see_fail_the_run(site, on_ray, monkeypatch):
    def look_up_then_hide(photographs):
        found = files.look_up(photographs)
        site.photos.rename(site.folder / "hidden")
        return found

    monkeypatch.setattr(encoding, "look_up", look_up_then_hide)
    with pytest.raises(InputError, match=r"^A Ray worker cannot see a photograph") as failure:
        site.score()
    assert "person0" not in str(failure.value)
    assert not (site.folder / "out/scores").exists()


def test_an_unmounted_share_is_not_a_set_of_missing_photographs(tmp_path, no_pauses):
    (tmp_path / "share").mkdir()
    names = [f"share/{n}/left.png" for n in range(30)]
    listed = pa.table({"image_id": names, "image_uri": [str(tmp_path / name) for name in names]})
    with pytest.raises(StorageError, match="not mounted"):
        files.look_up(listed)
    (tmp_path / "share/other.png").touch()
    assert set(files.look_up(listed)["fault"].to_pylist()) == {files.MISSING}


def test_a_run_in_which_nothing_can_be_read_stops_early(site, monkeypatch):
    monkeypatch.setattr(encoding, "_HOPELESS", 4)
    for name in site.rows.image_id:
        (site.photos / name).write_bytes(b"version https://git-lfs")
    with pytest.raises(InputError, match=r"cause \(4\): not a JPEG"):
        site.score(batch_size=2)


def test_more_workers_than_cpus_are_refused(site, on_ray):
    with pytest.raises(InputError, match="workers is 9999"):
        site.score(workers=9999)


def test_a_cluster_whose_cpus_are_all_taken_is_an_error_and_not_a_hang(site, on_ray, monkeypatch):
    import ray
    from ray.util.placement_group import placement_group, remove_placement_group

    monkeypatch.setattr(resources, "PATIENCE_SECONDS", 3)
    everything = placement_group([{"CPU": resources.total("CPU")}])
    ray.get(everything.ready())
    try:
        with pytest.raises(InputError, match="holds every CPU"):
            site.score()
    finally:
        remove_placement_group(everything)
