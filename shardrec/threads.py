"""Ordered, bounded work on threads."""

import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

POLL = 0.2  # Seconds that a wait may go without calling `check_stop`.

_thread = threading.local()


def stop_when(event: threading.Event) -> None:
    """Make this thread give up waiting for storage once `event` is set. It suits a pool's `initializer`."""
    _thread.stop = event


def is_worker() -> bool:
    return hasattr(_thread, "stop")


def check_stop() -> None:
    """Raise `CancelledError` if this thread's results are no longer wanted."""
    if is_worker() and _thread.stop.is_set():
        raise CancelledError


def cores() -> int:
    """How many cores this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def ahead(function: Callable[[T], R], items: Iterable[T], threads: int, depth: int = 0) -> Generator[R, None, None]:
    """Like `map`, with up to `depth` results (by default two a thread) computed ahead.

    However the generator ends, waiting work is dropped, running work fails its next `check_stop`,
    and every thread is joined.
    """
    stop = threading.Event()
    pool = ThreadPoolExecutor(threads, "shardrec", stop_when, (stop,))
    pending: deque[Future[R]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > (depth or 2 * threads):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        stop.set()
        pool.shutdown(cancel_futures=True)
