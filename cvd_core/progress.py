"""Progress for the person who is waiting: a live line on a terminal, plain lines in a log."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from threading import Event, Thread

from rich.console import Console
from rich.progress import Progress, ProgressColumn, SpinnerColumn
from rich.progress import Task as Counts
from rich.text import Text

console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
_SECONDS_BETWEEN_LINES = 20
_SECONDS_OF_RATE = 600


def say(message: str) -> None:
    console.print(message)


def _clock(seconds: float | None) -> timedelta:
    return timedelta(seconds=round(seconds or 0))


class _Status(ProgressColumn):
    def render(self, task: Counts) -> Text:
        if not task.total:
            return Text(f"{task.description} ({_clock(task.elapsed)})")
        line = f"{task.description}: {task.completed:,.0f} of {task.total:,.0f}"
        if task.speed:
            line += f", {task.speed:,.1f} a second, {_clock(task.time_remaining)} left"
        return Text(line)


class Task:
    """One piece of long work."""

    def __init__(self, display: Progress, description: str, total: int | None) -> None:
        self._display, self._id = display, display.add_task(description, total=total)
        self.done = 0

    def advance(self, count: int = 1) -> None:
        self.done += count
        self._display.advance(self._id, count)


@contextmanager
def _plain_lines(counts: Counts) -> Iterator[None]:
    finished = Event()

    def repeat() -> None:
        while not finished.wait(_SECONDS_BETWEEN_LINES):
            say(f"  {_Status().render(counts)}")

    say(f"{counts.description} ...")
    Thread(target=repeat, daemon=True).start()
    try:
        yield
    finally:
        finished.set()


@contextmanager
def task(description: str, total: int | None = None) -> Iterator[Task]:
    """Show that work is under way, with its rate and time left if it has a `total`."""
    display = Progress(
        SpinnerColumn(finished_text="·"),
        _Status(),
        console=console,
        transient=True,
        speed_estimate_period=_SECONDS_OF_RATE,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    work = Task(display, description, total)
    (counts,) = display.tasks
    with display if console.is_terminal else _plain_lines(counts):
        yield work
    say(f"{description}: done in {_clock(counts.elapsed)}")
