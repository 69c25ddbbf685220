"""The Ray connection: the caller's, the cluster that RAY_ADDRESS names, or a private local one."""

import atexit
import os
import secrets
import shutil
import socket
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

from cvd_core import progress
from cvd_core.cores import usable_cores
from cvd_core.errors import CvdError, InputError
from cvd_core.privacy import keep_libraries_offline
from cvd_ray import cleanup, ray_internals
from cvd_ray.environment import cluster_address

_CONNECT_SECONDS = 10
# Ray keeps sockets about 65 characters below its folder, and a socket's path may have 103.
_LONGEST_TEMP_FOLDER = 18
_private_nodes: set[str] = set()


def is_connected() -> bool:
    return "ray" in sys.modules and sys.modules["ray"].is_initialized()


def is_private() -> bool:
    """Return whether the Ray in use, or the one that would start, is cvd's own on this machine."""
    if is_connected():
        return sys.modules["ray"].get_runtime_context().get_node_id() in _private_nodes
    return not cluster_address()


def connect() -> None:
    """Make sure that Ray is connected. A local Ray lasts until this process ends."""
    import ray

    if not ray.is_initialized():
        address = cluster_address()
        with progress.task("Connecting to Ray" if address else "Starting Ray"):
            _join(address) if address else _start_local()


@contextmanager
def unwrapping_errors() -> Iterator[None]:
    """A task's message for the user is raised as it was written, without Ray's traceback."""
    import ray

    try:
        yield
    except ray.exceptions.RayTaskError as error:
        if isinstance(error.cause, CvdError):
            raise error.cause from None
        raise


def _join(address: str) -> None:
    import ray

    try:
        _knock(address)
        ray.init(address, log_to_driver=False, runtime_env={"env_vars": _worker_variables()})
    except (OSError, ValueError, ray.exceptions.AuthenticationError) as error:
        raise InputError(
            f"Could not join the Ray cluster at {address} ({type(error).__name__}). "
            "Check RAY_ADDRESS and the cluster's token, or unset RAY_ADDRESS to run locally."
        ) from error


def _worker_variables() -> dict[str, str]:
    # A submitted job's own settings come first, and Ray refuses a second value for any of them.
    return {} if "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ else keep_libraries_offline()


def _knock(address: str) -> None:
    """Fail in seconds where Ray would retry for many minutes."""
    parts = urlsplit(address if "://" in address else f"//{address}")
    if parts.port:
        socket.create_connection((parts.hostname, parts.port), _CONNECT_SECONDS).close()


def _start_local() -> None:
    import ray

    short_enough = len(tempfile.gettempdir()) <= _LONGEST_TEMP_FOLDER
    scratch = tempfile.mkdtemp(prefix="cvd-", dir=None if short_enough else "/tmp")
    atexit.register(shutil.rmtree, scratch, ignore_errors=True)
    atexit.register(cleanup.watch(scratch).communicate)
    os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
    # Ray would give its workers so low a priority that any other work on the machine stalls them.
    os.environ.setdefault("RAY_worker_niceness", "0")
    home = _private_home(Path(scratch, "home"))
    # Workers inherit these. A killed one leaves its temporary files, which hold people's data.
    with _variables(HOME=home, TMPDIR=scratch, **cleanup.marking(scratch)):
        ray_internals.start_on_loopback(
            # Ray opens its own folder to everyone, so that folder lies inside a private one.
            os.path.join(scratch, "r"),
            # Ray would count every core of a shared node, whatever Slurm or taskset has allotted.
            num_cpus=usable_cores(),
            include_dashboard=False,
            log_to_driver=False,
        )
    _private_nodes.add(ray.get_runtime_context().get_node_id())
    atexit.register(ray.shutdown)


def _private_home(home: Path) -> str:
    """Ray probes cloud metadata addresses unless its home folder holds a bootstrap file."""
    real_home = Path.home()
    home.mkdir()
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    # Workers still need the user's credentials and downloaded weights.
    for name in (".aws", ".cache"):
        if (real_home / name).exists():
            (home / name).symlink_to(real_home / name)
    return str(home)


@contextmanager
def _variables(**values: str) -> Iterator[None]:
    earlier = {name: os.environ[name] for name in values if name in os.environ}
    os.environ.update(values)
    try:
        yield
    finally:
        for name in values:
            del os.environ[name]
        os.environ.update(earlier)
