"""The Ray connection: the caller's, the cluster that RAY_ADDRESS names, or a private local one."""

import atexit
import os
import secrets
import shutil
import socket
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

from cvd_core import progress
from cvd_core.errors import InputError
from cvd_core.privacy import keep_libraries_offline
from cvd_ray.environment import cluster_address

_CONNECT_SECONDS = 10
# Ray keeps sockets about 65 characters below its folder, and a socket's path may have 103.
_LONGEST_TEMP_FOLDER = 20


def connect() -> None:
    """Make sure that Ray is connected. A local Ray lasts until this process ends."""
    import ray

    if not ray.is_initialized():
        address = cluster_address()
        with progress.task("Connecting to Ray" if address else "Starting Ray"):
            _join(address) if address else _start_local()
    _quieten_ray_data()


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
    from ray._private import ray_constants

    # The variable that `prepare_environment` sets comes too late if the caller imported Ray first.
    ray_constants.ENABLE_RAY_CLUSTER = False
    short_enough = len(tempfile.gettempdir()) <= _LONGEST_TEMP_FOLDER
    scratch = tempfile.mkdtemp(prefix="cvd-", dir=None if short_enough else "/tmp")
    atexit.register(shutil.rmtree, scratch, ignore_errors=True)
    os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
    with _private_home(Path(scratch, "home")):
        ray.init("local", include_dashboard=False, log_to_driver=False, _temp_dir=scratch)
    atexit.register(ray.shutdown)


@contextmanager
def _private_home(home: Path) -> Iterator[None]:
    """Ray probes cloud metadata addresses unless its home folder holds a bootstrap file."""
    real_home = Path.home()
    home.mkdir()
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    # Workers still need the user's credentials and downloaded weights.
    for name in (".aws", ".cache"):
        if (real_home / name).exists():
            (home / name).symlink_to(real_home / name)
    os.environ["HOME"] = str(home)
    try:
        yield
    finally:
        os.environ["HOME"] = str(real_home)


def _quieten_ray_data() -> None:
    from ray.data import DataContext

    context = DataContext.get_current()
    context.enable_progress_bars = False
    context.print_on_execution_start = False
