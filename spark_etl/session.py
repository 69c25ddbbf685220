"""The Spark session: the caller's, spark-submit's, or a private one on this machine.

The caller's may be a Spark Connect session, so the rest of cvd uses the DataFrame API alone.
Whatever goes beyond it is in this file.
"""

from __future__ import annotations

import atexit
import os
import shlex
import shutil
import socket
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from cvd_core import progress
from cvd_core.cores import usable_cores
from cvd_core.errors import CvdError, InputError
from cvd_core.privacy import keep_libraries_offline

if TYPE_CHECKING:
    import pyarrow as pa
    from pyspark.sql import DataFrame, SparkSession
    from pyspark.sql.types import StructType

_MASTER_SECONDS = 10
_EXECUTOR_WAIT = "spark.scheduler.maxRegisteredResourcesWaitingTime"
_NO_JAVA = (
    "Spark could not start; it needs Java 17 or later. Install it (`sudo apt install "
    "openjdk-17-jre-headless` or `conda install -c conda-forge openjdk`), or set JAVA_HOME."
)
# These belong to another installation of Spark, perhaps of another version.
_FOREIGN_VARIABLES = ("SPARK_CONF_DIR", "PYSPARK_SUBMIT_ARGS", "SPARK_REMOTE", "SPARK_API_MODE")
_private: SparkSession | None = None


def spark_session() -> SparkSession:
    """The caller's session, or a new one that lasts until this process ends."""
    if active := callers_session():
        return active
    with progress.task("Starting Spark"):
        return _join_cluster() if was_submitted() else _start_local()


def callers_session() -> SparkSession | None:
    """The session that is active already, classic or Spark Connect. Starts nothing."""
    if connect := sys.modules.get("pyspark.sql.connect.session"):
        active = connect.SparkSession.getActiveSession()
        if active and not active.is_stopped:
            return active
    classic = sys.modules.get("pyspark.sql")
    return classic.SparkSession.getActiveSession() if classic else None


def was_submitted() -> bool:
    return "PYSPARK_GATEWAY_PORT" in os.environ


def stays_in_process(*, is_small: bool) -> bool:
    """Whether a job should skip Spark: it is small, and nobody has chosen a Spark to run it on.

    A job is small if it would finish before a private Spark had started.
    """
    session = callers_session()
    is_chosen = session is not None and session is not _private
    return is_small and not is_chosen and not was_submitted()


def start_if_yarn_waits() -> None:
    """Start the session now in YARN's cluster mode, which fails a job that makes none in 100 s."""
    if not was_submitted():
        return
    mode = _submitted_setting("spark.submit.deployMode")
    if mode == "cluster" and _submitted_setting("spark.master").startswith("yarn"):
        spark_session()


def parallelism(spark: SparkSession) -> int:
    """How many tasks the session runs at once, which is how many partitions a range gets."""
    from pyspark.sql.functions import spark_partition_id

    if spark is _private:
        return usable_cores()
    last = spark.range(1 << 16).where("id = 65535").select(spark_partition_id()).collect()
    return int(last[0][0]) + 1


def spark_schema(schema: pa.Schema) -> StructType:
    from pyspark.sql.pandas.types import from_arrow_schema

    return from_arrow_schema(schema)


def collect_arrow(frame: DataFrame) -> pa.Table:
    """The rows of a DataFrame, in the types of its schema."""
    import pyarrow as pa
    from pyspark.sql.pandas.types import to_arrow_schema

    if hasattr(type(frame), "toArrow"):
        return frame.toArrow()
    # PySpark 3.5 has no public way, short of going through pandas, which loses the types.
    if hasattr(type(frame), "_to_table"):
        return frame._to_table()[0]  # type: ignore[operator]
    batches = frame._collect_as_arrow()  # type: ignore[operator]
    return pa.Table.from_batches(batches, None if batches else to_arrow_schema(frame.schema))


def _submitted_jvm() -> Any:
    from pyspark.java_gateway import launch_gateway

    return launch_gateway().jvm


def _submitted_setting(key: str, default: str = "") -> str:
    return _submitted_jvm().System.getProperty(key, default)


def _start(settings: dict[str, str]) -> SparkSession:
    from pyspark.sql import SparkSession

    builder = SparkSession.builder.appName("cvd").config("spark.sql.session.timeZone", "UTC")
    for key, value in settings.items():
        builder = builder.config(key, value)
    return builder.getOrCreate()


def _join_cluster() -> SparkSession:
    from py4j.protocol import Py4JError

    try:
        master = _submitted_setting("spark.master")
        # YARN and Kubernetes may rightly take minutes to start an executor.
        if not master.startswith("spark://"):
            return _start({})
        _require_master(master)
        spark = _start({})
        _require_executor(spark)
    except Py4JError as error:
        raise InputError(
            "The Spark cluster did not answer, or has no executor for this job. Check --master, "
            "and that its workers have the cores and memory that the job asks for. "
            f"To wait longer for a busy cluster, set {_EXECUTOR_WAIT}."
        ) from error
    return spark


def _require_master(master: str) -> None:
    """Spark itself takes a minute to give up on an address at which nothing listens."""
    addresses = [urlsplit(f"//{each}") for each in master.removeprefix("spark://").split(",")]
    deadline = time.monotonic() + _MASTER_SECONDS
    while time.monotonic() < deadline:
        for address in addresses:
            with suppress(OSError, ValueError):
                socket.create_connection((address.hostname, address.port or 0), timeout=3).close()
                return
        time.sleep(0.5)
    raise InputError(f"The Spark cluster did not answer at {master}. Check --master.")


def _require_executor(spark: SparkSession) -> None:
    """A standalone cluster keeps a job waiting for ever for resources that it does not have."""
    in_milliseconds = _submitted_jvm().org.apache.spark.network.util.JavaUtils.timeStringAsMs
    seconds = in_milliseconds(_submitted_setting(_EXECUTOR_WAIT, "45s")) / 1000
    with ThreadPoolExecutor(1) as thread:
        job = thread.submit(spark.range(1, numPartitions=1).collect)
        wait([job], seconds)
        while not job.done():  # again, since a job cannot be cancelled before it is submitted
            spark.sparkContext.cancelAllJobs()
            wait([job], 1)
        job.result()


def _set_local_environment() -> None:
    """Set the variables that Spark's launcher and workers read."""
    import pyspark

    keep_libraries_offline()
    for name in _FOREIGN_VARIABLES:
        os.environ.pop(name, None)
    if (imported := Path(pyspark.__file__).parent).joinpath("jars").is_dir():
        os.environ["SPARK_HOME"] = str(imported)
    os.environ["PYSPARK_PYTHON"] = sys.executable
    os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
    # Otherwise Java looks this machine's name up in DNS.
    os.environ["SPARK_LOCAL_HOSTNAME"] = "localhost"
    installed_by_setup = Path(sys.prefix, "java", "lib", "jvm")
    if installed_by_setup.is_dir():
        os.environ["JAVA_HOME"] = str(installed_by_setup)


def _start_local() -> SparkSession:
    global _private
    from pyspark.errors import PySparkRuntimeError

    _set_local_environment()
    # Shuffle files hold people's records; mkdtemp makes a folder that only its owner can read.
    scratch = tempfile.mkdtemp(prefix="cvd-spark-")
    atexit.register(shutil.rmtree, scratch, ignore_errors=True)
    try:
        spark = _start(_local_settings(scratch))
    except PySparkRuntimeError as error:
        raise CvdError(_NO_JAVA) from error
    # Java's errors can quote a person's values. Those that matter reach Python as exceptions.
    spark.sparkContext.setLogLevel("OFF")
    atexit.register(_stop, spark)
    _private = spark
    return spark


def _stop(spark: SparkSession) -> None:
    # A signal to the whole process group may have ended the JVM already.
    with suppress(Exception):
        spark.stop()


def _local_heap_mb() -> int:
    memory_mb = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") >> 20
    return min(memory_mb // 3, 1280 * usable_cores())


def _java_options(scratch: str) -> list[str]:
    return [
        f"-Djava.io.tmpdir={scratch}",
        # Heavy loops run in Arrow and NumPy: the optimising compiler costs more than it saves.
        "-XX:TieredStopAtLevel=1",
        "-XX:ReservedCodeCacheSize=256m",
        "-XX:+UseParallelGC",
        # Otherwise loading Spark's classes sets off several full collections.
        "-XX:MetaspaceSize=256m",
        # Reusing a small young generation is quicker than touching a large one's fresh pages.
        f"-Xmn{_local_heap_mb() // 10}m",
        # Otherwise the heap grows by one full collection at a time.
        f"-Xms{_local_heap_mb() // 2}m",
        # The only classes are Spark's own, and verifying them slows the start.
        "-XX:+UnlockDiagnosticVMOptions",
        "-XX:-BytecodeVerificationRemote",
    ]


def _local_settings(scratch: str) -> dict[str, str]:
    return {
        "spark.master": f"local[{usable_cores()}]",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.memory": f"{_local_heap_mb()}m",
        "spark.driver.maxResultSize": "0",
        "spark.driver.extraJavaOptions": shlex.join(_java_options(scratch)),
        "spark.local.dir": scratch,
        # Every join and aggregate zeroes a page, of up to 64 MB by default, however few its rows.
        "spark.buffer.pageSize": "2m",
        # With a class loader to each session, generated code is compiled twice.
        "spark.sql.artifact.isolation.enabled": "false",
        "spark.python.daemon.module": "spark_etl.python_daemon",
        # The plans size their own partitions, so replanning gains nothing.
        "spark.sql.adaptive.enabled": "false",
        # Each of these saves time in planning, which is most of the work on a small export.
        "spark.sql.constraintPropagation.enabled": "false",
        "spark.python.sql.dataFrameDebugging.enabled": "false",
        "spark.sql.ui.explainMode": "simple",
        "spark.sql.maxPlanStringLength": "1024",
        "spark.sql.codegen.cache.maxEntries": "1000",
        # Spark cannot tell how much a reading task yields, so only hints choose a broadcast.
        "spark.sql.autoBroadcastJoinThreshold": "-1",
        "spark.sql.shuffle.partitions": str(usable_cores()),
        "spark.sql.warehouse.dir": scratch,
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
    }
