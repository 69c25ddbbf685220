"""News for the person who is waiting: a live bar on a terminal, plain lines in a log."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from threading import Event, Thread

from rich.console import Console
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
_SECONDS_BETWEEN_LINES = 20


def say(message: str) -> None:
    console.print(message)


def _clock(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))


class Task:
    """One piece of long work. `description` and `total` may be changed as it goes."""

    def __init__(self, description: str, total: int | None) -> None:
        self.description, self.total, self.done = description, total, 0
        self._started = time.monotonic()
        self._first: tuple[float, int] | None = None

    def advance(self, count: int = 1) -> None:
        self.done += count
        # The rate is counted from the first result, so that start-up does not distort it.
        self._first = self._first or (time.monotonic(), self.done)

    @property
    def elapsed(self) -> str:
        return _clock(time.monotonic() - self._started)

    def __str__(self) -> str:
        if not self.total:
            return f"{self.description} ({self.elapsed})"
        line = f"{self.description}: {self.done:,} of {self.total:,}"
        if self._first and self.done > self._first[1]:
            rate = (self.done - self._first[1]) / (time.monotonic() - self._first[0])
            left = max(self.total - self.done, 0) / rate
            line += f", {rate:,.1f} a second, {_clock(left)} left"
        return line


@contextmanager
def _plain_lines(work: Task) -> Iterator[None]:
    finished = Event()

    def repeat() -> None:
        while not finished.wait(_SECONDS_BETWEEN_LINES):
            say(f"  {work}")

    say(f"{work.description} ...")
    Thread(target=repeat, daemon=True).start()
    try:
        yield
    finally:
        finished.set()


def _live_line(work: Task) -> Live:
    spinner = Spinner("dots")

    def render() -> Spinner:
        spinner.update(text=Text(str(work)))
        return spinner

    return Live(
        get_renderable=render,
        console=console,
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
    )


@contextmanager
def task(description: str, total: int | None = None) -> Iterator[Task]:
    """Show that work is under way, with its rate and time left if it has a `total`."""
    work = Task(description, total)
    with _live_line(work) if console.is_terminal else _plain_lines(work):
        yield work
    say(f"{description}: done in {work.elapsed}")
