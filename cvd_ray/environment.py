"""Variables that must be set before Ray, TensorFlow or OpenVINO is imported."""

import os

from cvd_core.privacy import keep_libraries_offline


def cluster_address() -> str | None:
    """The cluster that the user named. `ray job submit` sets this for its jobs."""
    address = os.environ.get("RAY_ADDRESS")
    return None if address in (None, "", "local") else address


def prepare_environment() -> None:
    keep_libraries_offline()
    os.environ["KERAS_BACKEND"] = "tensorflow"
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    in_worker = "RAY_JOB_ID" in os.environ
    if not cluster_address() and not in_worker:
        # Despite its name, this is what keeps a local Ray on loopback on Linux too.
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
