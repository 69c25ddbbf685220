"""Sends what the engines print to a file, so that the terminal shows only progress."""

import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import TextIO

from cvd_core import progress, storage
from cvd_core.errors import CvdError, StorageError, traceback_for_log
from cvd_core.layout import Layout


@contextmanager
def engine_log(layout: Layout, command: str) -> Iterator[None]:
    """Log to ``work/logs``. An unexpected error gets a note of where its traceback is."""
    name = f"{datetime.now():%Y%m%d-%H%M%S}-{command}-{os.getpid()}.log"
    location = layout.work("logs", name)
    with _log_file(location) as log, _diverted(log):
        try:
            yield
        except CvdError:
            raise
        except Exception as error:
            log.write(traceback_for_log(error))
            error.add_note(f"Where it arose is in {location}")
            raise


@contextmanager
def _log_file(location: str) -> Iterator[TextIO]:
    with ExitStack() as stack:
        path = Path(location)
        if storage.is_s3(location):
            path = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="cvd-")), path.name)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            log = path.open("a")
        except OSError as error:
            raise StorageError(f"Could not write in {path.parent}: {error.strerror}.") from None
        try:
            with log:
                yield log
        finally:
            _keep(path, location)


def _keep(path: Path, location: str) -> None:
    # Failing to keep a log must not hide the error that is in it.
    with suppress(CvdError, OSError):
        if not path.stat().st_size:
            path.unlink()
        elif storage.is_s3(location):
            storage.write_bytes(location, path.read_bytes())


@contextmanager
def _diverted(log: TextIO) -> Iterator[None]:
    """Java and C++ write to the descriptors themselves, past `sys.stdout` and `sys.stderr`."""
    with ExitStack() as stack:
        # In a notebook, sys.stderr is not descriptor 2 and progress is best left to it.
        if sys.stderr is sys.__stderr__:
            progress.console.file = stack.enter_context(open(os.dup(2), "w"))
            stack.callback(setattr, progress.console, "file", None)
        _flush()
        for descriptor in (1, 2):
            original = os.dup(descriptor)
            stack.callback(os.close, original)
            stack.callback(os.dup2, original, descriptor)
            os.dup2(log.fileno(), descriptor)
        stack.callback(_flush)
        yield


def _flush() -> None:
    sys.stdout.flush()
    sys.stderr.flush()
