"""Stops libraries from contacting hosts that the user did not name."""

import os

_ALWAYS = {
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "NO_GCE_CHECK": "true",
    "OPENVINO_TELEMETRY_OPTOUT": "1",
    # A stray call after shutdown would start a default Ray, which probes metadata addresses.
    "RAY_ENABLE_AUTO_CONNECT": "0",
    # Ray's other S3 client asks public AWS for a bucket's region.
    "RAY_DATA_USE_OBSTORE": "0",
    # Under `uv run`, Ray would upload the working folder, data and all.
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    # With statistics off, Ray still reports once that they are off.
    "RAY_USAGE_STATS_REPORT_URL": "",
}


def keep_libraries_offline() -> dict[str, str]:
    """Set, and return, the variables that libraries read when they are imported."""
    os.environ.update(_ALWAYS)
    # An EC2 instance role needs the metadata service, so the user may turn it back on.
    metadata = os.environ.setdefault("AWS_EC2_METADATA_DISABLED", "true")
    return _ALWAYS | {"AWS_EC2_METADATA_DISABLED": metadata}
