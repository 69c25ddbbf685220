"""A process that outlives the driver, to end a private Ray and delete its files.

After `kill -9`, Ray's own reaper leaves training workers and two agents running.
"""

import os
import shutil
import subprocess
import sys
from contextlib import suppress

import psutil

_MARK = "CVD_RAY_SCRATCH"


def marking(scratch: str) -> dict[str, str]:
    """Return the environment variables by which a Ray's processes can be told from all others."""
    # Without the second, a worker overwrites its environment when it sets its title.
    return {_MARK: scratch, "SPT_NOENV": "1"}


def watch(scratch: str) -> subprocess.Popen[bytes]:
    """Return a process that cleans up once its input closes, as it does when this one dies."""
    command = [sys.executable, "-P", __file__, scratch]
    quiet = subprocess.DEVNULL
    return subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, start_new_session=True
    )


def _marked(scratch: str) -> list[psutil.Process]:
    everything = psutil.process_iter(["environ"])
    return [found for found in everything if (found.info["environ"] or {}).get(_MARK) == scratch]


def _clean_up(scratch: str) -> None:
    while processes := _marked(scratch):  # again, as one may have just started another
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        psutil.wait_procs(processes, timeout=0.2)
    shutil.rmtree(scratch, ignore_errors=True)


if __name__ == "__main__":
    os.read(sys.stdin.fileno(), 1)
    _clean_up(sys.argv[1])
