import os
import socket
from pathlib import Path

import pyspark
import pytest

from cvd_core.errors import InputError
from spark_etl import session
from tests.servers import free_ports


def test_local_spark_is_sized_for_the_allotted_cores(monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 128)
    allotted = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(allotted)])
    try:
        settings = session._local_settings("scratch")
    finally:
        os.sched_setaffinity(0, allotted)
    assert settings["spark.sql.shuffle.partitions"] == "1"
    assert int(settings["spark.driver.memory"].removesuffix("m")) <= 1536


def test_one_listening_master_is_enough_and_none_is_an_error(monkeypatch):
    monkeypatch.setattr(session, "_MASTER_SECONDS", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as server:
        silent = f"spark://127.0.0.1:{free_ports(1)[0]}"
        session._require_master(f"{silent},127.0.0.1:{server.getsockname()[1]}")
    with pytest.raises(InputError, match="did not answer at"):
        session._require_master(silent)


def test_a_private_spark_ignores_another_installations_variables(monkeypatch):
    foreign = ("SPARK_HOME", "SPARK_CONF_DIR", "PYSPARK_SUBMIT_ARGS", "SPARK_REMOTE")
    monkeypatch.setattr(os, "environ", os.environ | dict.fromkeys(foreign, "/opt/spark-3.2"))
    session._set_local_environment()
    assert [os.environ.get(name) for name in foreign] == [
        str(Path(pyspark.__file__).parent),
        None,
        None,
        None,
    ]


@pytest.mark.parametrize(
    ("master", "mode", "starts"),
    [("yarn", "cluster", True), ("yarn", "client", False), ("k8s://api", "cluster", False)],
)
def test_only_yarns_cluster_mode_starts_a_session_at_once(monkeypatch, master, mode, starts):
    started = []
    monkeypatch.setenv("PYSPARK_GATEWAY_PORT", "1")
    settings = {"spark.master": master, "spark.submit.deployMode": mode}
    monkeypatch.setattr(session, "_submitted_setting", settings.get)
    monkeypatch.setattr(session, "spark_session", lambda: started.append(True))
    session.start_if_yarn_waits()
    assert bool(started) == starts
