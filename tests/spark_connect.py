"""A real Spark Connect server on loopback, and a session on it that cvd takes for the caller's.

Import the fixture into a test module. The server is shared by all the tests of a run.
"""

import os
import subprocess
import sys
from functools import cache

import pytest

from tests.servers import free_ports

# It serves until its input closes, which it does when the tests end, however they end.
_SERVER = """
import sys
from spark_etl import session
session._set_local_environment()
session._start(session._local_settings(sys.argv[1]) | {
    "spark.plugins": "org.apache.spark.sql.connect.SparkConnectPlugin",
    "spark.connect.grpc.binding.address": "127.0.0.1",
    "spark.connect.grpc.binding.port": sys.argv[2],
}).sparkContext.setLogLevel("ERROR")
print("ready", flush=True)
sys.stdin.read()
"""


@cache
def _server(scratch):
    port = free_ports(1)[0]
    server = subprocess.Popen(
        [sys.executable, "-c", _SERVER, str(scratch), str(port)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
    )
    assert server.stdout.readline() == b"ready\n"
    return server, f"sc://127.0.0.1:{port}"


@pytest.fixture
def spark_connect(tmp_path_factory):
    from pyspark.sql.connect.session import SparkSession

    _, address = _server(tmp_path_factory.getbasetemp())
    with pytest.MonkeyPatch.context() as patch:
        # This makes `pyspark.sql.functions` build Spark Connect's columns.
        patch.setenv("SPARK_CONNECT_MODE_ENABLED", "1")
        session = SparkSession.builder.remote(address).create()
        SparkSession._set_default_and_active_session(session)
        try:
            yield session
        finally:
            session.stop()
