"""Where pixel buffers come from."""

import math
import threading
import weakref
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from shardrec.errors import InputError

_ALIGNMENT = 64  # TensorFlow adopts an array aligned like this instead of copying it.
_RECYCLED = range(128 << 10, 256 << 20)
_KEPT_SCRATCH = 16 << 20


class _Thread(threading.local):
    def __init__(self) -> None:
        self.kept: dict[str, Any] = {}


this_thread = _Thread()
_foreign_threads: dict[int, dict[str, Any]] = {}


def adopt_thread() -> None:
    """Python forgets a foreign thread's locals after each call into it. This brings back what it `kept`."""
    this_thread.kept = _foreign_threads.setdefault(threading.get_ident(), {})


class _Ticket(weakref.ref[Any]):
    block: np.ndarray


# Touching fresh pages costs a third as much as decoding into them, so the last few blocks are used again.
_spare: deque[_Ticket] = deque(maxlen=8)


class _Lease:
    """The base of an array and of all its views. When the last of them goes, its block becomes spare."""

    def __init__(self, block: np.ndarray, size: int) -> None:
        self.__array_interface__ = block[:size].__array_interface__
        # The callback is not Python code, inside which a Ctrl-C would be lost.
        self.ticket = _Ticket(self, _spare.append)
        self.ticket.block = block


def allocate(shape: Sequence[int], dtype: DTypeLike = np.uint8) -> np.ndarray:
    """An uninitialised array. Its memory is used again only when it and every view of it are gone."""
    size = math.prod(map(int, shape)) * np.dtype(dtype).itemsize
    try:
        return _recycled(size).view(dtype).reshape(shape) if size in _RECYCLED else np.empty(shape, dtype)
    except (MemoryError, ValueError):
        raise InputError(f"there is no memory for {size:,} bytes.") from None


def _recycled(size: int) -> np.ndarray:
    with suppress(IndexError):  # Another thread took the last one.
        for _ in range(len(_spare)):
            ticket = _spare.pop()
            if size <= len(ticket.block) <= size * 1.5:
                return np.asarray(_Lease(ticket.block, size))
            _spare.appendleft(ticket)
    grain = 1 << size.bit_length() - 3  # So that batches of nearly one size can share blocks.
    block = np.empty(size + -size % grain + _ALIGNMENT, np.uint8)
    return np.asarray(_Lease(block[-block.ctypes.data % _ALIGNMENT :], size))


def scratch(purpose: str, size: int) -> np.ndarray:
    """Bytes that are this thread's until it next asks with the same purpose. Reuse spares the page faults."""
    kept = this_thread.kept.get(purpose)
    if kept is None or len(kept) < size:
        kept = allocate((size + size // 4 if size < _KEPT_SCRATCH else size,))
        if size < _KEPT_SCRATCH:
            this_thread.kept[purpose] = kept
    return kept[:size]
