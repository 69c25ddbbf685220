"""What must be arranged before Ray, TensorFlow or OpenVINO is imported."""

import gc
import importlib
import os
import sys

from cvd_core.privacy import keep_libraries_offline


def cluster_address() -> str | None:
    """The cluster that the user named. `ray job submit` sets this for its jobs."""
    address = os.environ.get("RAY_ADDRESS")
    return None if address in (None, "", "local") else address


def _in_worker() -> bool:
    return "RAY_JOB_ID" in os.environ


def load_tensorflow() -> None:
    """Import it a third faster: the collector would walk its million objects again and again."""
    if "keras" in sys.modules:
        return
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        importlib.import_module("keras")
    finally:
        if _in_worker():
            gc.freeze()  # which also speeds up tracing
        if was_collecting:
            gc.enable()


def prepare_environment() -> None:
    keep_libraries_offline()
    os.environ["KERAS_BACKEND"] = "tensorflow"
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    # TensorFlow leaves its fastest kernels off on AMD processors.
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    # Or a process that only draws a saliency map would take all of a GPU's memory.
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    if not cluster_address() and not _in_worker():
        # Despite its name, this is what keeps a local Ray on loopback on Linux too.
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
