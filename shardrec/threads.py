"""Ordered work on threads, with bounded read-ahead and a clean end."""

import atexit
import functools
import os
import sys
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from shardrec.errors import UsageError

T = TypeVar("T")
R = TypeVar("R")

READ_AHEAD_BYTES = 256 << 20
POLL = 0.2  # The most seconds that a wait may go without calling `check_stop`.
_PATIENCE = 1.0  # Seconds that dropping an iterator waits for its running tasks.
_PATIENCE_AT_EXIT = 10.0

_this_thread = threading.local()


def stop_when(event: threading.Event) -> None:
    """Make this thread give up waiting for storage once `event` is set."""
    _this_thread.stop = event


def is_worker() -> bool:
    return hasattr(_this_thread, "stop")


def check_stop() -> None:
    """Raise `CancelledError` if nobody wants this thread's results any more."""
    if is_worker() and _this_thread.stop.is_set():
        raise CancelledError


if TYPE_CHECKING or sys.version_info >= (3, 12):
    from functools import cached_property as cached_property
else:

    class cached_property(functools.cached_property):
        """Without the lock that Python 3.11 shares among all instances, which a fork could leave held."""

        def __get__(self, instance: Any, owner: Any = None) -> Any:
            return self if instance is None else vars(instance).setdefault(self.attrname, self.func(instance))


@contextmanager
def holding(lock: threading.Lock) -> Iterator[None]:
    """Like `with lock`, but the wait ends on Ctrl-C and `check_stop`."""
    while not lock.acquire(timeout=POLL):
        check_stop()
    try:
        yield
    finally:
        lock.release()


class LoadedOnce(dict[T, R]):
    """A dict that calls a method for each key that it lacks. Other threads that want that key wait for the result."""

    def __init__(self, method: Callable[[T], R]) -> None:
        self._method = weakref.WeakMethod(method)  # A cycle would keep the method's object until a collection.
        self._locks: dict[tuple[int, T], threading.Lock] = {}

    def __missing__(self, key: T) -> R:
        # Each process has its own locks, because a fork may copy one that another thread holds.
        with holding(self._locks.setdefault((os.getpid(), key), threading.Lock())):
            if key not in self:
                load = self._method()
                assert load
                self[key] = load(key)
        return self[key]


def ahead(
    function: Callable[[T], R],
    items: Iterable[T],
    threads: int,
    depth: int = 0,
    *,
    size_of: Callable[[T], int] | None = None,
    budget: int = READ_AHEAD_BYTES,
    droppable: bool = False,
) -> Generator[R, None, None]:
    """Like `map`, with up to `depth` results (by default two for each thread) computed ahead.

    `size_of` gives the bytes that an item needs. No further item is started while those under way need `budget`.

    However the generator ends, waiting items are dropped and running ones are waited for. Give `droppable` for a
    generator that users hold. The garbage collector may end it on any thread, perhaps one that holds a lock which
    a running item needs, so that wait is then limited.
    """
    depth = depth or 2 * threads
    pool = _Pool(threads)
    pending: deque[_Task[R]] = deque()
    pending_bytes = 0
    try:
        for item in items:
            size = size_of(item) if size_of else 0
            pending.append(pool.submit(functools.partial(function, item), size))
            pending_bytes += size
            del item  # It would stay in memory beyond the budget.
            while len(pending) > depth or pending_bytes >= budget:
                pending_bytes -= pending[0].size
                yield pool.result_of(pending.popleft())
        while pending:
            yield pool.result_of(pending.popleft())
    finally:
        pool.close(_PATIENCE if droppable else None)


class _Task(Generic[R]):
    """One call, and then its result or its exception."""

    result: R

    def __init__(self, call: Callable[[], R], size: int) -> None:
        self.call, self.size = call, size
        self.error: BaseException | None = None
        self.unfinished = threading.Lock()
        self.unfinished.acquire()

    def run(self) -> None:
        try:
            check_stop()
            self.result = self.call()
        except BaseException as error:
            self.error = error
        del self.call


class _Pool:
    """Worker threads, which start as they are needed.

    `ThreadPoolExecutor` cannot serve here. Ending its threads takes a lock of the `threading` module, which the
    garbage collector may have interrupted the holder of, and at exit it first runs every waiting task.
    """

    def __init__(self, most_threads: int) -> None:
        self._most_threads, self._process = most_threads, os.getpid()
        self._threads: list[threading.Thread] = []
        self._tasks: SimpleQueue[_Task[Any] | None] = SimpleQueue()
        self._idle = threading.Semaphore(0)
        self._stop = threading.Event()
        _open_pools().add(self)

    def submit(self, call: Callable[[], R], size: int) -> _Task[R]:
        self._check_usable()
        task = _Task(call, size)
        self._tasks.put(task)
        if len(self._threads) < self._most_threads and not self._idle.acquire(blocking=False):
            thread = threading.Thread(target=self._work, name="shardrec", daemon=True)
            self._threads.append(thread)
            thread.start()
        return task

    def result_of(self, task: _Task[R]) -> R:
        self._check_usable()
        # On Windows, only a wait with a time limit lets Ctrl-C through.
        while not task.unfinished.acquire(timeout=POLL):
            pass
        if task.error is None:
            return task.result
        try:
            raise task.error
        finally:
            task.error = None  # The traceback refers to the task, and a cycle would keep their memory.

    def close(self, patience: float | None) -> None:
        """Drop the waiting tasks, and wait for the running ones for up to `patience` seconds."""
        _open_pools().discard(self)
        if self._stop.is_set() or os.getpid() != self._process:  # Late in an exit, `os` may be gone.
            return
        self._stop.set()
        for _ in self._threads:
            self._tasks.put(None)
        if threading.get_ident() in [thread.ident for thread in self._threads]:
            return  # The garbage collector is running on one of these very threads.
        started = time.monotonic()
        for thread in filter(threading.Thread.is_alive, self._threads):
            thread.join(None if patience is None else max(started + patience - time.monotonic(), 0))

    def _work(self) -> None:
        stop_when(self._stop)
        while task := self._tasks.get():
            task.run()
            finished = task.unfinished
            del task  # An idle thread must not keep a result in memory.
            if len(self._threads) < self._most_threads:
                self._idle.release()
            finished.release()

    def _check_usable(self) -> None:
        if os.getpid() != self._process:
            hint = "Call iter() again in this process."
            raise UsageError("this iterator was started before a fork, and its threads are the parent's.", hint=hint)
        if self._stop.is_set():
            raise CancelledError("Python is exiting.")


@functools.cache
def _open_pools() -> set[_Pool]:
    """The pools to close at exit. A thread that is still inside a library when Python ends can crash the process."""
    pools: set[_Pool] = set()

    def close_all() -> None:
        for pool in list(pools):
            pool.close(_PATIENCE_AT_EXIT)

    atexit.register(close_all)
    return pools
