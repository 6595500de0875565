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

from shardrec.errors import DecodeError

_ALIGNMENT = 64  # TensorFlow adopts an array that is aligned like this, instead of copying it.
_SMALLEST_RECYCLED = 128 << 10
_LARGEST_KEPT_SCRATCH = 16 << 20


class _Thread(threading.local):
    def __init__(self) -> None:
        self.kept: dict[str, Any] = {}


this_thread = _Thread()
_foreign_threads: dict[int, dict[str, Any]] = {}


def adopt_thread() -> None:
    """Bring back what this thread `kept`. Python forgets that after each call from a thread it did not start."""
    this_thread.kept = _foreign_threads.setdefault(threading.get_ident(), {})


class _Ticket(weakref.ref[Any]):
    """A weak reference to a lease, which carries the lease's block back to the spares."""

    block: np.ndarray


# Touching fresh pages costs a third as much as decoding into them, so the last few blocks are used again.
# Each key is the largest block that its queue takes, so that at most 384 MiB are ever spare.
_spares: dict[int, deque[_Ticket]] = {4 << 20: deque(maxlen=8), 16 << 20: deque(maxlen=6), 128 << 20: deque(maxlen=2)}


class _Loan:
    """The base of an array and of all its views. When the last of them goes, its block becomes spare."""

    def __init__(self, block: np.ndarray, size: int, spares: deque[_Ticket]) -> None:
        self.__array_interface__ = block[:size].__array_interface__
        # The callback must not be Python code, because a Ctrl-C that lands in a callback is lost.
        self.ticket = _Ticket(self, spares.append)
        self.ticket.block = block


def allocate(shape: Sequence[int], dtype: DTypeLike = np.uint8) -> np.ndarray:
    """An uninitialised array. Its memory is used again only when it and every view of it are gone."""
    size = math.prod(map(int, shape)) * np.dtype(dtype).itemsize
    try:
        if size >= _SMALLEST_RECYCLED:
            for largest, spares in _spares.items():
                if size <= largest:
                    return _recycled(size, spares).view(dtype).reshape(shape)
        return np.empty(shape, dtype)
    except (MemoryError, ValueError):
        raise DecodeError(f"there is no memory for {size:,} bytes.") from None


def _recycled(size: int, spares: deque[_Ticket]) -> np.ndarray:
    with suppress(IndexError):  # Another thread took the last one.
        for _ in range(len(spares)):
            ticket = spares.pop()
            if size <= len(ticket.block) <= size * 1.5:
                return np.asarray(_Loan(ticket.block, size, spares))
            spares.appendleft(ticket)
    # Sizes are rounded up by as much as a quarter, so that batches of nearly one size can share blocks.
    grain = 1 << (size.bit_length() - 3)
    block = np.empty(math.ceil(size / grain) * grain + _ALIGNMENT, np.uint8)
    first_aligned = -block.ctypes.data % _ALIGNMENT
    return np.asarray(_Loan(block[first_aligned:], size, spares))


def scratch(purpose: str, size: int) -> np.ndarray:
    """Bytes that are this thread's until it next asks with the same purpose. Reuse spares the page faults."""
    kept = this_thread.kept.get(purpose)
    if kept is None or len(kept) < size:
        if size >= _LARGEST_KEPT_SCRATCH:
            return allocate((size,))
        kept = this_thread.kept[purpose] = allocate((size + size // 4,))
    return kept[:size]
