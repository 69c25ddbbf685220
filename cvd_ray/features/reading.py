"""Reading that outlasts a short outage."""

import time
from collections.abc import Callable
from typing import TypeVar

from cvd_core import storage
from cvd_core.errors import InputError, StorageError

Result = TypeVar("Result")

RETRY_SECONDS = (1, 2, 4)
SHARE_IT = "Put it on s3:// or on a share that every node mounts at the same path."


def patiently(action: Callable[[], Result]) -> Result:
    """Try again after a storage failure, a few times, and then let it end the run."""
    deadline = time.monotonic() + 10
    for pause in RETRY_SECONDS:
        try:
            return action()
        except StorageError:
            if time.monotonic() > deadline:  # the S3 client has spent it on retries of its own
                raise
            time.sleep(pause)
    return action()


class _Unseen(StorageError, InputError):
    """The driver found this file, so its absence here is no fault of the photograph."""


def read_photograph(location: str) -> bytes:
    def read() -> bytes:
        try:
            return storage.read_bytes(location)
        except FileNotFoundError:
            raise _Unseen(
                "A Ray worker cannot see a photograph that was there when the run began. Either "
                f"its share was unmounted, or the folder is on one machine only. {SHARE_IT}"
            ) from None

    return patiently(read)
