"""Where pixel buffers come from."""

import math
import threading
from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from shardrec.errors import InputError

_ALIGNMENT = 64  # TensorFlow adopts an array aligned like this instead of copying it.
_KEPT_SCRATCH = 16 << 20
_scratch = threading.local()


def allocate(shape: Sequence[int], dtype: DTypeLike = np.uint8) -> np.ndarray:
    """An uninitialised array that belongs to the caller."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    try:
        if size < 1 << 16:
            return np.empty(shape, dtype)
        memory = np.empty(size + _ALIGNMENT, np.uint8)
    except (MemoryError, ValueError):
        raise InputError(f"there is no memory for {size:,} bytes.") from None
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % _ALIGNMENT)


def scratch(purpose: str, size: int) -> np.ndarray:
    """Bytes that are this thread's until it next asks with the same purpose. Reuse spares the page faults."""
    kept = _scratch.__dict__.get(purpose)
    if kept is None or len(kept) < size:
        kept = allocate((size + size // 4 if size < _KEPT_SCRATCH else size,))
        if size < _KEPT_SCRATCH:
            _scratch.__dict__[purpose] = kept
    return kept[:size]
