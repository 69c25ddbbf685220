"""From a file's bytes to its status, quality and crops, whatever the file does to native code."""

import ctypes
import faulthandler
import os
import pickle
import platform
import signal
import subprocess
import sys
from contextlib import suppress
from dataclasses import asdict
from typing import Any

from cvd_core.errors import CvdError
from cvd_ray.photographs.failures import PhotographError
from cvd_ray.photographs.preparation import content_hash, inspect

Row = dict[str, Any]

DECODE_SECONDS = 120
_CRASHED = {"status": "unreadable", "reason": "the file crashes or hangs the decoder"}


def crop_column(size: int) -> str:
    return f"crop_{size}"


def prepare(data: bytes, sizes: set[int]) -> Row:
    """Return a file's row. A hang ends the process: nothing gentler interrupts native code."""
    row = {"content_hash": content_hash(data)}
    faulthandler.dump_traceback_later(DECODE_SECONDS, exit=True, file=2)
    try:
        photograph = inspect(data)
    except PhotographError as error:
        return row | {"status": error.status, "reason": error.reason}
    finally:
        faulthandler.cancel_dump_traceback_later()
    crops = {crop_column(size): photograph.crop(size).tobytes() for size in sizes}
    return row | {"status": "ok"} | asdict(photograph.quality) | crops


class ChildDecoder:
    """`prepare` in a child process, which may die of a file."""

    def __init__(self) -> None:
        self._child: subprocess.Popen[bytes] | None = None

    def prepare(self, data: bytes, sizes: set[int]) -> Row:
        # Twice, so that a file is not blamed for a child that something else killed.
        row = self._try(data, sizes) or self._try(data, sizes)
        return row or {"content_hash": content_hash(data)} | _CRASHED

    def _try(self, data: bytes, sizes: set[int]) -> Row | None:
        if self._child is None:
            self._child = subprocess.Popen(
                [sys.executable, "-m", __name__],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
                process_group=0,  # Ctrl-C is the parent's to answer
            )
            if not self._ask(b"", set()):
                raise CvdError("A process for decoding photographs could not be started.")
        return self._ask(data, sizes)

    def _ask(self, data: bytes, sizes: set[int]) -> Row | None:
        assert self._child and self._child.stdin and self._child.stdout
        with suppress(BrokenPipeError, EOFError, pickle.UnpicklingError):
            pickle.dump((data, sizes), self._child.stdin)
            self._child.stdin.flush()
            return pickle.load(self._child.stdout)
        self.close()
        return None

    def close(self) -> None:
        if self._child:
            self._child.kill()
            self._child.communicate()
            self._child = None


def suit_process() -> None:
    """Make a worker or a child process fit for `prepare`."""
    # Ray's handler of these can fault in its turn, and then loops until the hang is noticed.
    for fault in (signal.SIGSEGV, signal.SIGBUS, signal.SIGILL, signal.SIGFPE, signal.SIGABRT):
        with suppress(ValueError):  # only the main thread may
            signal.signal(fault, signal.SIG_DFL)
    _keep_freed_memory()


def _keep_freed_memory() -> None:
    """glibc returns each photograph's buffers to the kernel; new ones cost a tenth of decoding."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        ctypes.CDLL(None).mallopt(mmap_threshold, 32 << 20)
        ctypes.CDLL(None).mallopt(trim_threshold, 256 << 20)


def _serve() -> None:
    suit_process()
    # A codec that prints must not write into the answers.
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    with suppress(EOFError, BrokenPipeError):
        while True:
            pickle.dump(prepare(*pickle.load(sys.stdin.buffer)), answers)
            answers.flush()


if __name__ == "__main__":
    _serve()
