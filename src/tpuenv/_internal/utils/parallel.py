"""Work in threads that stops promptly on Ctrl-C or on the first failure.

The threads are daemons, since Python would otherwise wait at its exit for one that is stuck in a system call.
"""

import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Future, wait
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

MAX_WORKERS = 8
"""More workers would only cost memory, since by then the largest package sets the time."""
POLL = 0.05
"""A wait looks this often, in seconds, whether its work is still wanted."""
CLEANUP_SECONDS = 0.75
"""After Ctrl-C, workers have this many seconds to clean up before they are left behind."""

_stops: ContextVar[tuple[threading.Event, ...]] = ContextVar("stops", default=())
"""One event for each pool that the current work is a part of. Pools can nest."""


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def checkpoint() -> None:
    """Long loops call this, so that a worker ends when its pool has been told to."""
    for stop in _stops.get():
        if stop.is_set():
            raise CancelledError


def sleep(seconds: float) -> None:
    end = time.monotonic() + seconds
    while (left := end - time.monotonic()) > 0:
        checkpoint()
        time.sleep(min(left, POLL))


@contextmanager
def holding(lock: threading.Lock) -> Iterator[None]:
    while not lock.acquire(timeout=POLL):
        checkpoint()
    try:
        yield
    finally:
        lock.release()


def _start(function: Callable[[], R], stop: threading.Event) -> "Future[R]":
    future: Future[R] = Future()

    def work() -> None:
        _stops.set((*_stops.get(), stop))
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    # The thread runs in the caller's context, so that its progress goes where the caller's does.
    threading.Thread(target=copy_context().run, args=(work,), daemon=True).start()
    return future


def abandonable(function: Callable[[], R]) -> R:
    """Makes a call that can't be interrupted, such as one to the network, and stops waiting when told to.

    The call then runs on to its next checkpoint, so it must hold no lock and have nothing to clean up.
    """
    stop = threading.Event()
    try:
        future = _start(function, stop)
        while wait([future], POLL).not_done:
            checkpoint()
        return future.result()
    finally:
        stop.set()


def each(function: Callable[[T], R], items: Iterable[T], workers: int | None = None) -> list[R]:
    """Calls `function` on every item, in threads, and gives the results in the items' order."""
    workers = workers or min(cores(), MAX_WORKERS)
    waiting = deque(enumerate(items))
    results: dict[int, R] = {}
    failures: list[BaseException] = []
    stop = threading.Event()

    def work() -> None:
        while True:
            try:
                position, item = waiting.popleft()
            except IndexError:
                return
            try:
                checkpoint()
                results[position] = function(item)
            except BaseException as error:
                failures.append(error)
                stop.set()
                return

    running: list[Future[None]] = []
    try:
        for _ in range(min(workers, len(waiting))):
            running.append(_start(work, stop))
        while wait(running, POLL).not_done:
            pass
    except KeyboardInterrupt:
        stop.set()
        wait(running, CLEANUP_SECONDS)
        raise
    if failures:
        # The later ones are mostly the workers that the first one stopped.
        raise failures[0]
    return [results[position] for position in sorted(results)]


def together(*jobs: Callable[[], object]) -> None:
    """Runs the jobs at once. The first to fail stops the others."""
    each(lambda job: job(), jobs, len(jobs))
