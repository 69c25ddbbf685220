"""Progress from the first worker to the person at the driver."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from threading import Thread
from typing import Any

import ray
from ray.util.queue import Queue
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from cvd_core import progress
from cvd_core.errors import InputError

_SECONDS_BETWEEN_COUNTS = 0.5


class News:
    """The sending end. Without a queue it is silent, as on every worker but the first."""

    def __init__(self, queue: Queue | None = None) -> None:
        self._queue, self._last_count = queue, 0.0

    def say(self, message: str) -> None:
        self._send("say", message)

    def begin(self, description: str, total: int | None = None) -> None:
        self._send("begin", description, total)

    def count(self, done: int) -> None:
        if time.monotonic() - self._last_count > _SECONDS_BETWEEN_COUNTS:
            self._last_count = time.monotonic()
            self._send("count", done)

    def end(self) -> None:
        self._send("end")

    def refuse(self, message: str) -> None:
        self._send("refuse", message)

    def _send(self, *item: Any) -> None:
        if self._queue is not None:
            self._queue.put_nowait(item)


@contextmanager
def relaying() -> Iterator[News]:
    """Show the news while the block runs, and afterwards raise what a worker refused."""
    # On the driver's node, the queue outlives any worker's.
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    queue = Queue(actor_options={"num_cpus": 0, "scheduling_strategy": here})
    refusals: list[str] = []
    relay = Thread(target=_show, args=(queue, refusals), daemon=True)
    relay.start()
    try:
        yield News(queue)
    finally:
        queue.put_nowait(None)
        relay.join()
        queue.shutdown(force=True)
    if refusals:
        raise InputError(refusals[0])


def _show(queue: Queue, refusals: list[str]) -> None:
    item = queue.get()
    while item is not None:
        try:
            item = _show_until_next_task(item, queue, refusals)
        except _Unfinished as cut_short:
            item = cut_short.args[0]


class _Unfinished(Exception):
    """Leaves a task without calling it done."""


def _show_until_next_task(item: Any, queue: Queue, refusals: list[str]) -> Any:
    with ExitStack() as shown:
        work = None
        while True:
            match item:
                case ("begin", description, total) if work is None:
                    work = shown.enter_context(progress.task(description, total))
                case ("count", done) if work:
                    work.advance(done - work.done)
                case ("say", message):
                    progress.say(message)
                case ("refuse", message):
                    refusals.append(message)
                case ("end",):
                    break
                case None | ("begin", *_):
                    raise _Unfinished(item)
            item = queue.get()
    return queue.get()
