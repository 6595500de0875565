"""One event loop a process, on which all requests run, and the connections that live on it."""

import asyncio
import atexit
import os
import selectors
import threading
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, Generic, TypeVar

from shardrec.threads import POLL, check_stop

T = TypeVar("T")


class _Network:
    def __init__(self) -> None:
        self.selector = selectors.DefaultSelector()
        self.loop = asyncio.SelectorEventLoop(self.selector)
        self.shared: dict[object, Any] = {}
        self.closers: list[Callable[[], Awaitable[object]]] = []
        self._submitted: deque[Callable[[], object]] = deque()
        self._woken = False
        threading.Thread(target=self.loop.run_forever, name="network", daemon=True).start()

    def submit(self, call: Callable[[], object]) -> None:
        """Have the loop make a call, in order. One wake-up serves all that arrive before it runs."""
        self._submitted.append(call)
        if not self._woken:
            try:
                self._woken = True
                self.loop.call_soon_threadsafe(self._drain)
            except BaseException:  # Ctrl-C here must not leave the loop asleep for good.
                self._woken = False
                raise

    def _drain(self) -> None:
        self._woken = False
        while self._submitted:
            self._submitted.popleft()()

    async def close(self) -> None:
        await asyncio.gather(*(close() for close in self.closers), return_exceptions=True)


_starting = threading.Lock()
_current: _Network | None = None
_inherited: list[_Network] = []  # Never collected, since that would close connections that the parent is using.


def _network() -> _Network:
    global _current
    if _current is None:
        with _starting:
            _current = _current or _Network()
    return _current


def _after_fork() -> None:
    global _current, _starting
    if _current:
        # The kernel's list of watched sockets is the parent's too: let go of it before anything can edit it.
        with suppress(OSError):
            _current.selector.close()
        _current.loop.set_exception_handler(lambda loop, context: None)
        _inherited.append(_current)
    _current, _starting = None, threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


@atexit.register
def _close() -> None:
    if _current:
        Job(_current.close()).ends_within(1)


def shared(key: object, make: Callable[[], T]) -> T:
    """This process's one value for `key`."""
    values = _network().shared
    return values[key] if key in values else values.setdefault(key, make())


def at_exit(close: Callable[[], Awaitable[object]]) -> None:
    _network().closers.append(close)


class Job(Generic[T]):
    """A coroutine that has been started on the loop, for one thread to wait on.

    `asyncio.run_coroutine_threadsafe` does the same with more wake-ups, which are much of a request's cost.
    """

    def __init__(self, work: Coroutine[Any, Any, T]) -> None:
        self._network, self._work = _network(), work
        self._error: BaseException | None = None
        self._running = threading.Lock()
        self._running.acquire()
        self._network.submit(self._begin)

    def ends_within(self, seconds: float) -> bool:
        if ended := self._running.acquire(timeout=seconds):
            self._running.release()
        return ended

    def result(self) -> T:
        """Ctrl-C, or this thread's being told to stop, cancels the work."""
        try:
            check_stop()
            while not self.ends_within(POLL):
                check_stop()
        except BaseException:
            self.cancel()
            raise
        if self._error:
            raise self._error
        return self._value

    def cancel(self) -> None:
        # One turn later, since a coroutine that is cancelled before it starts is reported as never awaited.
        self._network.submit(lambda: self._network.loop.call_soon(self._task.cancel))

    def _begin(self) -> None:
        self._task = self._network.loop.create_task(self._run())

    async def _run(self) -> None:
        try:
            self._value = await self._work
        except BaseException as error:
            self._error = error
        self._running.release()


def run(work: Coroutine[Any, Any, T]) -> T:
    return Job(work).result()


async def on_thread(function: Callable[[], T]) -> T:
    """Await a blocking call. It gets a daemon thread, since a call that hangs must not keep the process alive."""
    future: Future[T] = Future()

    def call() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(function())
            except BaseException as error:
                future.set_exception(error)

    threading.Thread(target=call, name="network-call", daemon=True).start()
    return await asyncio.wrap_future(future)
