"""Keeps Python's garbage collector from deadlocking tf.data.

Freeing an iterator waits for its running calls. Keras leaves iterators in reference cycles, and the collector runs on
whichever thread happens to allocate: on one that is inside such a call, the wait would never end. So on those threads
every iterator is held for the length of a collection, and a later one on another thread frees it.
"""

import _thread
import gc
import operator
import threading
from typing import Any

from shardrec.threads import is_worker

_serving: set[int] = set()
_held: list[Any] = []


def guard_this_thread() -> None:
    """For each thread that tf.data calls into Python on."""
    _serving.add(_thread.get_ident())


def _hold_iterators(phase: str, info: dict[str, int]) -> None:
    global _held
    if phase == "start" and (_thread.get_ident() in _serving or is_worker()):
        for generation in range(info["generation"] + 1):
            objects = gc.get_objects(generation)
            kinds = {kind for kind in set(map(type, objects)) if "Iterator" in kind.__name__}
            if kinds := {kind for kind in kinds if kind.__module__.startswith("tensorflow")}:
                _held += [found for found in objects if type(found) in kinds]
    elif phase == "stop" and _held:
        # Ours may have become the last reference, so it too is dropped elsewhere. `threading` would take locks.
        release, _held = _held.clear, []
        _thread.start_new_thread(release, ())


class _Callback(threading.local):
    """Calls this thread's `function` without running Python code of its own."""

    function: Any = staticmethod(_hold_iterators)
    __call__ = property(operator.attrgetter("function"))


_callback: Any = _Callback()
_callback.function = (
    operator.is_
)  # On the importing thread it does nothing, in C: a Ctrl-C inside Python would be lost.
gc.callbacks.append(_callback)
