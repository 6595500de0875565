"""The event loop on which all of a process's requests run. It starts with the first request."""

import asyncio
import os
import selectors
import threading
import weakref
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, TypeVar

from shardrec.errors import StorageError
from shardrec.threads import POLL, check_stop, stop_when

T = TypeVar("T")

_SERVING = "network"  # The name of the threads that requests depend on.


class Network:
    """The loop, and what lives on it. fsspec's own loop cannot be used, since a forked child would disturb it."""

    def __init__(self) -> None:
        self._selector = selectors.DefaultSelector()
        self.loop = asyncio.SelectorEventLoop(self._selector)
        self.drivers: dict[object, Any] = {}
        self.file_systems: list[Any] = []

    def start(self) -> None:
        threading.Thread(target=self.loop.run_forever, name=_SERVING, daemon=True).start()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._leave_to_parent)

    def _leave_to_parent(self) -> None:
        """The fork hook keeps this object alive, since collecting it would close the parent's connections."""
        _networks.clear()
        # At exit a file system closes its connections, and would wait for a loop that does not run here.
        for file_system in self.file_systems:
            for reference in weakref.getweakrefs(file_system):
                if isinstance(reference.__callback__, weakref.finalize):
                    reference.__callback__.detach()
        # The kernel's list of watched sockets is shared with the parent, so the child must not edit it.
        with suppress(OSError):
            self._selector.close()
        self.loop.set_exception_handler(lambda loop, context: None)


_networks: dict[int, Network] = {}  # By process id. `setdefault` settles a race without a lock for a fork to inherit.


def current() -> Network:
    process = os.getpid()
    if process not in _networks:
        if _networks.setdefault(process, new := Network()) is new:
            new.start()
        else:
            new.loop.close()
    return _networks[process]


def run(work: Coroutine[Any, Any, T]) -> T:
    """The result of a coroutine. Ctrl-C cancels it, and so does `check_stop`."""
    future = asyncio.run_coroutine_threadsafe(work, current().loop)
    try:
        while not future.done():
            check_stop()
            with suppress(TimeoutError):
                future.exception(POLL)
            if not future.done() and threading.current_thread().name == _SERVING:
                # The garbage collector can run the clean-up of an abandoned writer on any thread.
                raise StorageError("a request cannot be waited for on a thread that serves requests.")
        return future.result()
    finally:
        future.cancel()


async def on_thread(function: Callable[[], T], name: str = _SERVING) -> T:
    """Await a blocking call. Its thread is a daemon, since a call that hangs must not keep the process alive."""
    future: Future[T] = Future()
    abandoned = threading.Event()

    def call() -> None:
        stop_when(abandoned)
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(function())
            except BaseException as error:
                future.set_exception(error)

    threading.Thread(target=call, name=name, daemon=True).start()
    try:
        return await asyncio.wrap_future(future)
    finally:
        abandoned.set()
