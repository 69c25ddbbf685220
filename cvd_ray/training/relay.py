"""Progress from the workers to the person at the driver."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from threading import Lock, Thread
from typing import Any

from cvd_core import progress
from cvd_core.errors import InputError

_SECONDS_BETWEEN_COUNTS = 0.5

Message = tuple[Any, ...]


class Relay:
    """The sending end. By default it is silent."""

    def __init__(self, send: Callable[[Message], None] | None = None) -> None:
        self._deliver, self._last_count = send, 0.0

    def say(self, message: str) -> None:
        self._send("say", message)

    def begin(self, description: str, total: int | None = None) -> None:
        self._send("begin", description, total)

    def count(self, done: int) -> None:
        if time.monotonic() - self._last_count > _SECONDS_BETWEEN_COUNTS:
            self._last_count = time.monotonic()
            self._send("count", done)

    def advance(self) -> None:
        """One more piece is done, by whichever worker. The last ends the task."""
        self._send("advance")

    def end(self) -> None:
        self._send("end")

    def ready(self) -> None:
        """The workers have started, or started again."""
        self._send("ready")

    def log(self, text: str) -> None:
        self._send("log", text)

    def refuse(self, message: str) -> None:
        self._send("refuse", message)

    def _send(self, *message: Any) -> None:
        if self._deliver:
            self._deliver(message)


@contextmanager
def in_process() -> Iterator[Relay]:
    """Show what this process's own work says, and afterwards raise what it refused."""
    with _Listener().showing() as listener:
        yield Relay(listener.hear)


@contextmanager
def from_workers(starting: str) -> Iterator[Relay]:
    """Show `starting`, then what workers say, and afterwards raise what one refused."""
    import ray
    from ray.util.queue import Queue
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    # On the driver's node, the queue outlives any worker's.
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    queue = Queue(actor_options={"num_cpus": 0, "scheduling_strategy": here})
    with _Listener().showing() as listener:
        # Not through the queue, whose process can then start alongside the trainer's.
        Relay(listener.hear).begin(starting)
        hearing = Thread(
            target=lambda: list(map(listener.hear, iter(queue.get, None))), daemon=True
        )
        hearing.start()
        try:
            yield Relay(queue.put_nowait)
        finally:
            queue.put_nowait(None)
            hearing.join()
            queue.shutdown(force=True)


class _Unfinished(Exception):
    """Leaves a task without calling it done."""


class _Listener:
    def __init__(self) -> None:
        self._refusals: list[str] = []
        self._shown, self._lock = ExitStack(), Lock()
        self._work: progress.Task | None = None
        self._total: int | None = None
        self._has_started = False

    @contextmanager
    def showing(self) -> Iterator["_Listener"]:
        try:
            yield self
        finally:
            self._abandon()
        if self._refusals:
            raise InputError(self._refusals[0])

    def hear(self, message: Message) -> None:
        with self._lock:
            self._show(message)

    def _show(self, message: Message) -> None:
        match message:
            case ("begin", description, total):
                self._abandon()
                self._work = self._shown.enter_context(progress.task(description, total))
                self._total = total
            case ("count", done) if self._work:
                self._work.advance(done - self._work.done)
            case ("advance",) if self._work:
                self._work.advance()
                if self._work.done == self._total:
                    self._shown.close()
            case ("ready",) if self._has_started:
                self._abandon()
                progress.say("Training was interrupted by a failure, and Ray has restarted it.")
            case ("ready",) | ("end",):
                self._has_started = True
                self._shown.close()
            case ("say", text):
                progress.say(text)
            case ("log", text):
                print(text, file=sys.stderr)
            case ("refuse", text):
                self._refusals.append(text)

    def _abandon(self) -> None:
        with suppress(_Unfinished), self._shown:
            raise _Unfinished
