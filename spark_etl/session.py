"""The Spark session: the caller's, spark-submit's, or a private one on this machine."""

from __future__ import annotations

import atexit
import os
import shutil
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from threading import Timer
from typing import TYPE_CHECKING

from cvd_core import progress
from cvd_core.errors import CvdError, InputError
from cvd_core.privacy import keep_libraries_offline

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

_EXECUTOR_SECONDS = 45
_NO_JAVA = (
    "Spark could not start; it needs Java 17 or later. Install it (`sudo apt install "
    "openjdk-17-jre-headless` or `conda install -c conda-forge openjdk`), or set JAVA_HOME."
)


def spark_session() -> SparkSession:
    """The active session, or a new one that lasts until this process ends."""
    from pyspark.sql import SparkSession

    if active := SparkSession.getActiveSession():
        return active
    with progress.task("Starting Spark"):
        submitted = "PYSPARK_GATEWAY_PORT" in os.environ
        return _join_cluster() if submitted else _start_local()


def _start(settings: dict[str, str]) -> SparkSession:
    from pyspark.sql import SparkSession

    builder = SparkSession.builder.appName("cvd").config("spark.sql.session.timeZone", "UTC")
    for key, value in settings.items():
        builder = builder.config(key, value)
    return builder.getOrCreate()


def _join_cluster() -> SparkSession:
    from py4j.protocol import Py4JError

    try:
        spark = _start({})
        # YARN and Kubernetes may rightly take minutes to start an executor.
        if str(spark.sparkContext.master).startswith("spark://"):
            _require_executor(spark)
    except Py4JError as error:
        raise InputError(
            "The Spark cluster did not answer, or has no executor for this job. Check --master, "
            "and that its workers have the cores and memory that the job asks for."
        ) from error
    return spark


def _require_executor(spark: SparkSession) -> None:
    """A standalone cluster keeps a job waiting for ever for resources that it does not have."""
    patience = Timer(_EXECUTOR_SECONDS, spark.sparkContext.cancelAllJobs)
    patience.start()
    try:
        spark.range(1, numPartitions=1).collect()
    finally:
        patience.cancel()


def _start_local() -> SparkSession:
    from pyspark.errors import PySparkRuntimeError

    keep_libraries_offline()
    os.environ["PYSPARK_PYTHON"] = sys.executable
    os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
    # Otherwise Java looks this machine's name up in DNS.
    os.environ["SPARK_LOCAL_HOSTNAME"] = "localhost"
    installed_by_setup = Path(sys.prefix, "java", "lib", "jvm")
    if installed_by_setup.is_dir():
        os.environ["JAVA_HOME"] = str(installed_by_setup)
    # Shuffle files hold people's records; mkdtemp makes a folder that only its owner can read.
    scratch = tempfile.mkdtemp(prefix="cvd-spark-")
    atexit.register(shutil.rmtree, scratch, ignore_errors=True)
    try:
        spark = _start(_local_settings(scratch))
    except PySparkRuntimeError as error:
        raise CvdError(_NO_JAVA) from error
    spark.sparkContext.setLogLevel("ERROR")
    atexit.register(_stop, spark)
    return spark


def _stop(spark: SparkSession) -> None:
    # After Ctrl-C the JVM is already gone.
    with suppress(Exception):
        spark.stop()


def _local_settings(scratch: str) -> dict[str, str]:
    memory_mb = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") >> 20
    cores = os.cpu_count() or 1
    java_options = [
        f"-Djava.io.tmpdir={scratch}",
        # Heavy loops run in Arrow and NumPy: the optimising compiler costs more than it saves.
        "-XX:TieredStopAtLevel=1",
        "-XX:ReservedCodeCacheSize=256m",
        "-XX:+UseParallelGC",
    ]
    return {
        "spark.master": "local[*]",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.memory": f"{min(memory_mb // 3, 1536 * cores)}m",
        "spark.driver.maxResultSize": "0",
        "spark.driver.extraJavaOptions": " ".join(java_options),
        "spark.local.dir": scratch,
        "spark.sql.shuffle.partitions": str(cores),
        "spark.sql.warehouse.dir": scratch,
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
    }
