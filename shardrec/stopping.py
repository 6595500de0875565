"""Lets whoever owns a worker thread end its waits, so that joining it is quick."""

import threading
from concurrent.futures import CancelledError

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
