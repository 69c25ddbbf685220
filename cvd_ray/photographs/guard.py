"""Protection from a file that crashes or hangs a decoder's native code."""

import faulthandler
import os
import struct
import subprocess
import sys
from contextlib import suppress

from cvd_core.errors import CvdError
from cvd_ray.photographs.failures import PhotographError, Unreadable
from cvd_ray.photographs.preparation import Photograph, inspect

DECODE_SECONDS = 120
_LENGTH = struct.Struct(">Q")
_ALIVE = b"."


def inspect_or_exit(data: bytes) -> Photograph:
    """`inspect`, but a hang ends the process: nothing gentler interrupts native code."""
    faulthandler.dump_traceback_later(DECODE_SECONDS, exit=True, file=2)
    try:
        return inspect(data)
    finally:
        faulthandler.cancel_dump_traceback_later()


class Taster:
    """A child process that decodes each file first, and may die of it."""

    def __init__(self) -> None:
        self._child: subprocess.Popen[bytes] | None = None

    def inspect(self, data: bytes) -> Photograph:
        # Twice, so that a file is not blamed for a child that something else killed.
        if self._survives(data) or self._survives(data):
            return inspect_or_exit(data)
        raise Unreadable("the file crashes or hangs the decoder")

    def _survives(self, data: bytes) -> bool:
        if self._child is None:
            self._child = subprocess.Popen(
                [sys.executable, "-m", __name__],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
            )
            if not self._answers(b""):
                raise CvdError("A decoding process could not be started on a Ray worker.")
        return self._answers(data)

    def _answers(self, data: bytes) -> bool:
        assert self._child and self._child.stdin and self._child.stdout
        with suppress(BrokenPipeError):
            self._child.stdin.write(_LENGTH.pack(len(data)) + data)
            self._child.stdin.flush()
            if self._child.stdout.read(1) == _ALIVE:
                return True
        self.close()
        return False

    def close(self) -> None:
        if self._child:
            self._child.kill()
            self._child.communicate()
            self._child = None


def _taste() -> None:
    while header := sys.stdin.buffer.read(_LENGTH.size):
        with suppress(PhotographError):
            inspect_or_exit(sys.stdin.buffer.read(*_LENGTH.unpack(header)))
        os.write(sys.stdout.fileno(), _ALIVE)


if __name__ == "__main__":
    _taste()
