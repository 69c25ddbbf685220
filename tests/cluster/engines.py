"""Ray and Spark clusters of separate processes on loopback, and the documented ways to submit."""

import re
import secrets
import shlex
import shutil
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.servers import free_ports, is_listening, running, wait_until
from tests.whole_study import BIN, ROOT, command, users_environment

# These processes end before the slower compiler or a concurrent collector would pay.
_BRIEF_JAVA = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"


def documented(job, **values):
    """The command that docs/clusters.md gives for a job, with its variables filled in."""
    page = (ROOT / "docs/clusters.md").read_text()
    (line,) = re.findall(rf"(?m)^(?:ray job submit|spark-submit) .*\b{job}\.py .*", page)
    return [re.sub(r"\$(\w+)", lambda m: str(values[m[1]]), word) for word in shlex.split(line)]


def _spark_environment(python, scratch):
    home = command(python, "-c", "import pyspark; print(pyspark.__path__[0])").stdout.strip()
    (scratch / "spark-defaults.conf").write_text(
        "spark.ui.enabled false\nspark.master.rest.enabled false\nspark.executor.cores 1\n"
        f"spark.driver.defaultJavaOptions {_BRIEF_JAVA}\n"
        f"spark.executor.defaultJavaOptions {_BRIEF_JAVA}\n"
    )
    env = users_environment()
    return env | {
        "PATH": f"{home}/bin:{env['PATH']}",
        "PYSPARK_PYTHON": str(python),
        "SPARK_CONF_DIR": str(scratch),
        "SPARK_DAEMON_JAVA_OPTS": _BRIEF_JAVA,
        "SPARK_HOME": home,
        "SPARK_LOCAL_HOSTNAME": "127.0.0.1",
        "SPARK_LOCAL_IP": "127.0.0.1",
        "SPARK_SCALA_VERSION": "2.13",
    }


def spark_submit(python, scratch, master):
    """A function that submits a job to this master and waits for it."""
    env = _spark_environment(python, scratch)

    def submit(job, study, *options, status=0):
        program, *words = documented(job, MASTER=master, STUDY=study)
        return command(program, *options, *words, env=env, cwd=ROOT, status=status)

    return submit


@contextmanager
def spark_cluster(python, scratch):
    """A standalone master and a worker. Yields their `spark_submit`."""
    env, (port,) = _spark_environment(python, scratch), free_ports(1)
    address = f"spark://127.0.0.1:{port}"
    master = f"spark-class org.apache.spark.deploy.master.Master --webui-port 0 --port {port}"
    worker = "spark-class org.apache.spark.deploy.worker.Worker --webui-port 0 --cores 2"
    with ExitStack() as stack:
        stack.enter_context(running(master.split(), scratch / "master.log", env))
        wait_until(lambda: is_listening(port), "the Spark master")
        worker_command = [*worker.split(), "--work-dir", scratch / "executors", address]
        stack.enter_context(running(worker_command, scratch / "worker.log", env))
        yield spark_submit(python, scratch, address)


# Ray's loopback mode allows no second node, and its other mode listens on every interface. So this
# is the `ray` command in that other mode, told that loopback is this machine's address.
_RAY_ON_LOOPBACK = """
from ray._private import ray_constants, services
from ray.scripts.scripts import main
ray_constants.ENABLE_RAY_CLUSTER = True
services.get_node_ip_address = lambda address=None: "127.0.0.1"
main()
"""


class RayCluster:
    """A head and worker nodes from `ray start`, with token authentication.

    Each claims all the cores, as a local Ray does, since their number affects training's rounding.
    """

    def __init__(self, stack, scratch):
        self.stack, self.scratch = stack, scratch
        self.port, self.dashboard = free_ports(2)
        (scratch / "ray_bootstrap_config.yaml").write_text("{}")
        env = users_environment()
        self.env = env | {
            "HOME": str(scratch),
            "PATH": f"{BIN}:{env['PATH']}",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "",
            "RAY_health_check_failure_threshold": "3",
            "PYTHONUNBUFFERED": "1",
        }
        # Sockets lie below this folder, so its path must be short.
        self.temp = Path(tempfile.mkdtemp(dir="/tmp"))
        stack.callback(shutil.rmtree, self.temp, ignore_errors=True)
        head = f"--head --port={self.port} --dashboard-port={self.dashboard} --temp-dir={self.temp}"
        self._start("head", head)

    def add_worker(self):
        return self._start("worker", f"--address=127.0.0.1:{self.port}")

    def _start(self, name, options):
        (agent,) = free_ports(1)
        start = (
            f"start --block --node-ip-address=127.0.0.1 {options} "
            f"--object-store-memory=500000000 --dashboard-agent-listen-port={agent} "
            "--min-worker-port=0 --max-worker-port=0"
        )
        ray = [BIN / "python", "-c", _RAY_ON_LOOPBACK]
        log = self.scratch / f"ray-{name}.log"
        node = self.stack.enter_context(running([*ray, *start.split()], log, self.env))
        wait_until(lambda: "Ray runtime started" in log.read_text() or node.poll(), f"the {name}")
        assert node.poll() is None, log.read_text()
        return node

    def submission(self, job, study):
        return documented(job, DASHBOARD=f"http://127.0.0.1:{self.dashboard}", STUDY=study)

    def submit(self, job, study, *options):
        return command(*self.submission(job, study), *options, env=self.env, cwd=ROOT)
