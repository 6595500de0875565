"""Keeps tf.data's iterators from hanging the process when they end.

TensorFlow frees an iterator by waiting for its threads, which may be calling Python. That wait never ends:

- if the garbage collector frees the iterator on one of those threads, or on a thread that they wait for;
- in a forked child, which has none of the threads;
- while Python shuts down, since a thread that asks for the interpreter then is never let in.

A user's `.map` or `.prefetch` hides the iterator from us, so the cure has to be on TensorFlow's iterator classes.
It is put there when the first dataset is made.
"""

import _thread
import atexit
import ctypes
import functools
import gc
import os
import threading
import time
from collections.abc import Callable
from typing import Any, NoReturn, TypeVar

from shardrec.buffers import adopt_thread
from shardrec.errors import UsageError, require
from shardrec.threads import stop_when

tf = require("tensorflow", "tf", "shardrec.tf")

R = TypeVar("R")

_ITERATOR_BASES = tf.data.Iterator, tf.distribute.DistributedIterator
_QUIET_SECONDS = 0.1  # So long without a call shows that tf.data has stopped reading ahead.
_PATIENCE_AT_EXIT = 10.0
# Python frees whatever a module holds when it exits, so this adds a reference that nothing holds.
_keep_for_ever = ctypes.PYFUNCTYPE(None, ctypes.py_object)(("Py_IncRef", ctypes.pythonapi))


class Guard:
    """The protection of one process. `guard()` gives it."""

    _exiting: threading.Event

    def __init__(self) -> None:
        self._forget_calls()
        for base in _ITERATOR_BASES:
            base.__del__ = self._finalizer()
        atexit.register(self._wait_for_calls)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._disown_iterators)

    def watch(self, function: Callable[..., R]) -> Callable[..., R]:
        """Wrap a function that tf.data will call on its own threads."""

        def call(*arguments: Any) -> R:
            self._running.add(thread := threading.get_ident())
            try:
                if self._exiting.is_set():
                    raise StopIteration  # TensorFlow logs every other exception.
                stop_when(self._exiting)
                adopt_thread()
                return function(*arguments)
            finally:
                self._last_call = time.monotonic()
                self._running.discard(thread)

        return call

    def _forget_calls(self) -> None:
        self._process, self._main_thread = os.getpid(), threading.main_thread().ident
        self._running: set[int] = set()  # The threads that are inside a call.
        self._last_call = 0.0
        self._exiting = threading.Event()

    def _finalizer(self) -> Callable[[Any], None]:
        """A `__del__` that moves the freeing off any thread but the main one. At exit, nothing is freed."""
        # An iterator can outlive this module's globals at exit, so the finalizer uses none of them then.
        getpid, get_ident, keep_for_ever = os.getpid, threading.get_ident, _keep_for_ever

        def finalize(iterator: Any) -> None:
            must_stay = getpid() != self._process or self._exiting.is_set()
            if get_ident() == self._main_thread and not must_stay:
                return
            attributes = vars(iterator).copy()  # They own TensorFlow's resource.
            vars(iterator).clear()
            if must_stay:
                keep_for_ever(attributes)
            else:
                _thread.start_new_thread(attributes.clear, ())  # `threading` takes locks, which this thread may hold.

        return finalize

    def _wait_for_calls(self) -> None:
        """Make further calls fail at once, and wait until the buffers are full of those failures."""
        self._exiting.set()
        deadline = time.monotonic() + _PATIENCE_AT_EXIT
        while (now := time.monotonic()) < deadline and (self._running or now < self._last_call + _QUIET_SECONDS):
            time.sleep(_QUIET_SECONDS / 4)

    def _disown_iterators(self) -> None:
        """In a forked child, make the parent's iterators refuse to be read, and never free them."""
        kinds = [kind for base in _ITERATOR_BASES for kind in _descendants(base)]
        refusals = dict.fromkeys(["__next__", "get_next", "get_next_as_optional"], _refuse)
        for found in gc.get_referrers(*kinds):
            if type(found) in kinds:
                _keep_for_ever(found)
                found.__class__ = type("InheritedIterator", (type(found),), refusals)
        self._forget_calls()


@functools.cache
def guard() -> Guard:
    return Guard()


def _descendants(kind: type) -> list[type]:
    children: list[type] = kind.__subclasses__()
    return [descendant for child in children for descendant in (child, *_descendants(child))]


def _refuse(*_: Any) -> NoReturn:
    hint = "TensorFlow does not survive a fork. Start the process with spawn, and make the dataset there."
    raise UsageError("this iterator was started before a fork, and its threads are the parent's.", hint=hint)
