"""One event loop a process, on which all requests run, and the connections that live on it."""

import asyncio
import atexit
import os
import selectors
import threading
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, TypeVar

from shardrec.stopping import POLL, check_stop

T = TypeVar("T")


class _Network:
    def __init__(self) -> None:
        self.selector = selectors.DefaultSelector()
        self.loop = asyncio.SelectorEventLoop(self.selector)
        self.shared: dict[object, Any] = {}
        self.closers: list[Callable[[], Awaitable[object]]] = []
        threading.Thread(target=self.loop.run_forever, name="network", daemon=True).start()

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
        with suppress(TimeoutError):
            start(_current.close()).result(1)


def shared(key: object, make: Callable[[], T]) -> T:
    """This process's one value for `key`."""
    values = _network().shared
    return values[key] if key in values else values.setdefault(key, make())


def at_exit(close: Callable[[], Awaitable[object]]) -> None:
    _network().closers.append(close)


def start(work: Coroutine[Any, Any, T]) -> Future[T]:
    return asyncio.run_coroutine_threadsafe(work, _network().loop)


def wait(future: Future[T]) -> T:
    """The result. Ctrl-C, or this thread's being told to stop, cancels the work."""
    try:
        while not future.done():
            check_stop()
            with suppress(TimeoutError):
                future.exception(POLL)
        return future.result()
    finally:
        future.cancel()


def run(work: Coroutine[Any, Any, T]) -> T:
    return wait(start(work))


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
