"""The event loop on which all of a process's requests run. It starts with the first request."""

import asyncio
import os
import selectors
import threading
import weakref
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, Generic, TypeVar

from shardrec.errors import StorageError
from shardrec.threads import POLL, check_stop

T = TypeVar("T")


class _RequestThread(threading.Thread):
    """A thread that requests depend on. It is a daemon, since a request that hangs must not keep the process alive."""

    def __init__(self, target: Callable[[], None]) -> None:
        super().__init__(target=target, name="network", daemon=True)


class _Network:
    """The loop, and the connections that live on it."""

    def __init__(self) -> None:
        self.selector = selectors.DefaultSelector()
        self.loop = asyncio.SelectorEventLoop(self.selector)
        self.shared: dict[object, Any] = {}
        self.closers: list[Callable[[], Awaitable[object]]] = []
        self._submitted: deque[Callable[[], object]] = deque()
        self._woken = False

    def start(self) -> None:
        _RequestThread(self.loop.run_forever).start()
        # At exit, finalizers run newest first. A writer's therefore still has its connection.
        self._at_exit = weakref.finalize(self, self._close)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._leave_to_parent)

    def submit(self, call: Callable[[], object]) -> None:
        """Have the loop make a call, in order. One wake-up serves all the calls that arrive before it runs."""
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

    def _leave_to_parent(self) -> None:
        """The fork hook keeps this object alive, since collecting it would close the parent's connections."""
        _current.clear()
        self._at_exit.detach()
        # The kernel's list of watched sockets is shared with the parent, so the child must not edit it.
        with suppress(OSError):
            self.selector.close()
        self.loop.set_exception_handler(lambda loop, context: None)

    def _close(self) -> None:
        async def close_all() -> None:
            await asyncio.gather(*(close() for close in self.closers), return_exceptions=True)

        LoopTask(close_all()).ends_within(1)


_current: dict[int, _Network] = {}  # By process id. `setdefault` settles a race without a lock for a fork to inherit.


def _network() -> _Network:
    process = os.getpid()
    if process not in _current:
        if _current.setdefault(process, new := _Network()) is new:
            new.start()
        else:
            new.loop.close()
    return _current[process]


def shared(key: object, make: Callable[[], T]) -> T:
    """This process's one value for `key`."""
    values = _network().shared
    return values[key] if key in values else values.setdefault(key, make())


def at_exit(close: Callable[[], Awaitable[object]]) -> None:
    _network().closers.append(close)


class LoopTask(Generic[T]):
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
        """Wait for the result. Ctrl-C cancels the work, and so does `check_stop`."""
        try:
            check_stop()
            while not self.ends_within(POLL):
                check_stop()
                if isinstance(threading.current_thread(), _RequestThread):
                    # The garbage collector can run the clean-up of an abandoned writer on any thread.
                    raise StorageError("a request cannot be waited for on the thread that would serve it.")
        except BaseException:
            self.cancel()
            raise
        if self._error:
            raise self._error
        return self._value

    def cancel(self) -> None:
        # This waits one turn of the loop, since a coroutine cancelled before it starts is reported as never awaited.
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
    return LoopTask(work).result()


async def on_thread(function: Callable[[], T]) -> T:
    """Await a blocking call."""
    future: Future[T] = Future()

    def call() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(function())
            except BaseException as error:
                future.set_exception(error)

    _RequestThread(call).start()
    return await asyncio.wrap_future(future)
