"""The documented cluster commands give the numbers of a local run."""

import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import pytest

from cvd_app import stages
from cvd_app.synthetic.demo import write_demo
from cvd_app.synthetic.export import write_export
from cvd_core import storage
from cvd_core.results import load_results
from tests.cluster.engines import RayCluster, spark_cluster, spark_submit
from tests.servers import free_ports, kill_tree, running, wait_until
from tests.whole_study import ROOT, assert_same_results, command, cvd, users_environment

# Every target and method, in folds. It need not learn, only give the same numbers everywhere.
SETTINGS = """
[training]
backbone = "densenet-tiny"
image_size = 48
init = "random"
epochs = 1
batch_size = 16
folds = 2

[scoring]
precision = "float32"

[models]
logistic = {}
pce = {}
base_risk = { inputs = ["age", "sex"], target = "incident", method = "cox" }
retina_risk = { inputs = ["photograph", "age", "sex"], target = "incident", baseline = "base_risk" }
pressure = { inputs = ["age", "bmi"], target = "sbp_mmhg" }
"""


@pytest.fixture(scope="module")
def local(spark, ray_cluster, tmp_path_factory):
    """The study file, once this process has run it."""
    study = Path(write_demo(tmp_path_factory.mktemp("local") / "study", people=200))
    study.write_text(study.read_text().split("[training]")[0] + SETTINGS)
    for stage in (stages.cohort, stages.train, stages.score, stages.analyze):
        stage(study)
    return study


@pytest.fixture(scope="module")
def standalone(s3_settings, tmp_path_factory):
    """A Spark cluster's `spark_submit`, and the folder of its executors."""
    scratch = tmp_path_factory.mktemp("spark")
    with spark_cluster(sys.executable, scratch) as submit:
        yield submit, scratch / "executors"


def upload(folder, target):
    inputs = storage.list_files(str(folder), skip=[f"{folder}/out"])

    def copy(file):
        location = storage.join(target, storage.relative(file.location, str(folder)))
        storage.write_bytes(location, storage.read_bytes(file.location))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(copy, inputs))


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
    local, standalone, new_s3_folder, tmp_path
):
    folder, (submit, executors) = new_s3_folder(), standalone
    study = f"{folder}/study.toml"
    upload(local.parent, folder)
    submit("cohort", study)
    assert len(list(executors.glob("app-*/*/stderr"))) == 2
    with ExitStack() as stack:
        cluster = RayCluster(stack, tmp_path)
        node = cluster.add_worker()
        stranger = cluster.env | {"RAY_AUTH_TOKEN": "wrong"}
        command(*cluster.submission("train", study), env=stranger, cwd=ROOT, status=1)
        cluster.submit("train", study)
        features = f"{folder}/out/work/features"
        score_while_a_node_dies(cluster, node, study, features, tmp_path / "score.log")
        cluster.submit("explain", study)
        cluster.submit("embed", study, "--model", "retina_risk")
        uploaded = cluster.temp.glob("session_latest/runtime_resources/working_dir_files/*/*")
        assert {path.suffix for path in uploaded if path.is_file()} <= {".py"}
    submit("analyze", study)
    submit("report", study)
    assert_same_results(study, local)
    assert "cross_validation" in set(load_results(f"{folder}/out").estimates.split)
    assert storage.exists(f"{folder}/out/report.html")
    assert storage.exists(f"{folder}/out/embeddings/biobank.parquet")
    assert storage.exists(f"{folder}/out/explanations.html")


def test_a_spark_cluster_with_too_few_cores_is_an_error_and_not_a_hang(standalone, tmp_path):
    study, (submit, _) = write_export(tmp_path / "study", "tables", 50, images="empty"), standalone
    patience = "spark.scheduler.maxRegisteredResourcesWaitingTime=2s"
    refused = submit("cohort", study, "--executor-cores", 64, "--conf", patience, status=2)
    assert "has no executor for this job" in refused.stdout + refused.stderr


def test_spark_3_5_without_ray_or_tensorflow_equals_the_local_run(program, local, tmp_path):
    python = program(str(ROOT / ".tools/spark35/bin/python"))
    installed = (
        "import importlib.metadata as m; print(*(d.name + d.version for d in m.distributions()))"
    )
    packages = command(python, "-c", installed).stdout.split()
    assert any(package.startswith("pyspark3.5.") for package in packages)
    assert not any(package.startswith(("ray", "tensorflow", "openvino")) for package in packages)

    study = local.with_name("older-spark.toml")
    study.write_text(local.read_text().replace('"out"', f'"{tmp_path}/out"'))
    (tmp_path / "out").mkdir()
    for made_by_ray in ("models", "scores"):
        (tmp_path / "out" / made_by_ray).symlink_to(local.parent / "out" / made_by_ray)
    submit = spark_submit(python, tmp_path, "local[2]")
    for job in ("cohort", "analyze", "report"):
        submit(job, study)
    assert_same_results(study, local)


def test_an_unreachable_ray_cluster_is_a_clear_error(local, tmp_path):
    photograph = next(local.parent.rglob("*.png"))
    (tmp_path / "a.png").write_bytes(photograph.read_bytes())
    model = local.parent / "out/models/retina_risk"
    (tmp_path / "manifest.csv").write_text("person_id,image,sex,age\n1,a.png,F,60\n")
    env = users_environment() | {"RAY_ADDRESS": f"127.0.0.1:{free_ports(1)[0]}"}
    words = ["--model", model, "--manifest", tmp_path / "manifest.csv", "--out", tmp_path / "out"]
    assert "Could not join the Ray cluster" in cvd("score", *words, env=env, status=2).stderr
