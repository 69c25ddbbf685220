"""The documented cluster commands give the numbers of a local run."""

import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import psutil
import pytest

from cvd_app.synthetic.export import write_export
from cvd_core import storage
from tests.cluster.engines import RayCluster, spark_cluster
from tests.servers import free_ports, kill_tree, running, wait_until
from tests.whole_study import ROOT, assert_same_results, command, cvd, users_environment


def upload(folder, target):
    inputs = storage.list_files(str(folder), skip=[f"{folder}/out"])

    def copy(file):
        location = storage.join(target, storage.relative(file.location, str(folder)))
        storage.write_bytes(location, storage.read_bytes(file.location))

    with ThreadPoolExecutor(4) as pool:
        return len(list(pool.map(copy, inputs)))


def is_scoring(node):
    for process in psutil.Process(node.pid).children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            if "MapBatches" in " ".join(process.cmdline()):
                return True
    return False


def score_while_a_node_dies(cluster, node, study, features, log):
    def in_mid_scoring():
        stored = any(part.endswith(".parquet") for part in storage.list_locations(features))
        return stored and is_scoring(node)

    with running(cluster.submission("score", study), log, cluster.env, ROOT) as job:
        wait_until(lambda: in_mid_scoring() or job.poll() is not None, "scoring to begin", 600)
        kill_tree(node)
        assert job.poll() is None, log.read_text()
        assert job.wait(600) == 0, log.read_text()


def test_a_study_on_s3_and_real_clusters_equals_the_local_run(
    finished_study, new_s3_folder, tmp_path
):
    folder = new_s3_folder()
    study = f"{folder}/study.toml"
    assert upload(finished_study.folder, folder) > 1000
    with spark_cluster(sys.executable, tmp_path) as spark_submit:
        spark_submit("cohort", study)
        assert len(list(tmp_path.glob("executors/app-*/*/stderr"))) == 2
        with ExitStack() as stack:
            cluster = RayCluster(stack, tmp_path)
            node = cluster.add_worker()
            stranger = cluster.env | {"RAY_AUTH_TOKEN": "wrong"}
            command(*cluster.submission("train", study), env=stranger, cwd=ROOT, status=1)
            cluster.submit("train", study)
            features = f"{folder}/out/work/features"
            score_while_a_node_dies(cluster, node, study, features, tmp_path / "score.log")
            cluster.submit("explain", study)
            cluster.submit("embed", study)
            uploaded = cluster.temp.glob("session_latest/runtime_resources/working_dir_files/*/*")
            assert {path.suffix for path in uploaded if path.is_file()} <= {".py"}
        spark_submit("analyze", study)
        spark_submit("report", study)
    assert_same_results(study, finished_study.folder / "study.toml")
    assert storage.exists(f"{folder}/out/report.html")
    assert storage.exists(f"{folder}/out/embeddings/biobank.parquet")
    assert storage.exists(f"{folder}/out/explanations.html")


def test_spark_3_5_without_ray_or_tensorflow_equals_the_local_run(
    program, finished_study, tmp_path
):
    python = program(str(ROOT / ".tools/spark35/bin/python"))
    installed = (
        "import importlib.metadata as m; print(*(d.name + d.version for d in m.distributions()))"
    )
    packages = command(python, "-c", installed).stdout.split()
    assert any(package.startswith("pyspark3.5.") for package in packages)
    assert not any(package.startswith(("ray", "tensorflow", "openvino")) for package in packages)

    original = finished_study.folder / "study.toml"
    study = original.with_name("older-spark.toml")
    study.write_text(original.read_text().replace('"out"', f'"{tmp_path}/out"'))
    for made_by_ray in ("models", "scores"):
        (tmp_path / "out").mkdir(exist_ok=True)
        (tmp_path / "out" / made_by_ray).symlink_to(finished_study.folder / "out" / made_by_ray)
    with spark_cluster(python, tmp_path) as spark_submit:
        for job in ("cohort", "analyze", "report"):
            spark_submit(job, study)
    assert len(list(tmp_path.glob("executors/app-*"))) == 2
    assert_same_results(study, original)


@pytest.mark.slow
def test_a_spark_cluster_with_too_few_cores_is_an_error_and_not_a_hang(tmp_path):
    study = write_export(tmp_path / "study", "tables", 200, images="empty")
    with spark_cluster(sys.executable, tmp_path) as spark_submit:
        refused = spark_submit("cohort", study, "--executor-cores", 64, status=2)
    assert "has no executor for this job" in refused.stdout + refused.stderr


def test_an_unreachable_ray_cluster_is_a_clear_error(finished_study, tmp_path):
    photograph = next(finished_study.folder.rglob("*.png"))
    (tmp_path / "a.png").write_bytes(photograph.read_bytes())
    model = finished_study.folder / "out/models/multimodal"
    (tmp_path / "manifest.csv").write_text(
        "person_id,image,sex,age,sbp_mmhg,cholesterol_mmol_l,hdl_mmol_l,diabetes,hypertension\n"
        "1,a.png,F,60,130,5,1.2,0,0\n"
    )
    env = users_environment() | {"RAY_ADDRESS": f"127.0.0.1:{free_ports(1)[0]}"}
    words = ["--model", model, "--manifest", tmp_path / "manifest.csv", "--out", tmp_path / "out"]
    assert "Could not join the Ray cluster" in cvd("score", *words, env=env, status=2).stderr
