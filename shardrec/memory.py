"""Where pixel buffers come from."""

import math
import threading
import weakref
from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from shardrec.errors import InputError

_ALIGNMENT = 64  # TensorFlow adopts an array aligned like this instead of copying it.
_RECYCLED = range(128 << 10, 512 << 20)
_MOST_SPARE, _MOST_SPARE_BYTES = 16, 512 << 20
_KEPT_SCRATCH = 16 << 20

_scratch = threading.local()
# Touching fresh pages costs a third as much as decoding into them. There is no lock, since a finaliser may run
# anywhere: each dict operation is atomic.
_spare: dict[int, np.ndarray] = {}


def allocate(shape: Sequence[int], dtype: DTypeLike = np.uint8) -> np.ndarray:
    """An uninitialised array. Its memory is used again only when it and every view of it are gone."""
    size = math.prod(map(int, shape)) * np.dtype(dtype).itemsize
    try:
        return _recycled(size).view(dtype).reshape(shape) if size in _RECYCLED else np.empty(shape, dtype)
    except (MemoryError, ValueError):
        raise InputError(f"there is no memory for {size:,} bytes.") from None


def _recycled(size: int) -> np.ndarray:
    for key, block in reversed(_spare.copy().items()):
        if size <= len(block) <= size * 1.5 and _spare.pop(key, None) is not None:
            break
    else:
        grain = 1 << size.bit_length() - 3  # So that batches of nearly one size can share blocks.
        block = np.empty(size + -size % grain + _ALIGNMENT, np.uint8)
        block = block[-block.ctypes.data % _ALIGNMENT :]
    # Views of an array over a memoryview keep that array alive, not only the block beneath it.
    lease = np.frombuffer(block.data, np.uint8, size)
    weakref.finalize(lease, _give_back, block).atexit = False
    return lease


def _give_back(block: np.ndarray) -> None:
    _spare[id(block)] = block
    total = 0
    for count, (key, kept) in enumerate(reversed(_spare.copy().items())):
        total += len(kept)
        if count >= _MOST_SPARE or total > _MOST_SPARE_BYTES:
            _spare.pop(key, None)


def scratch(purpose: str, size: int) -> np.ndarray:
    """Bytes that are this thread's until it next asks with the same purpose. Reuse spares the page faults."""
    kept = _scratch.__dict__.get(purpose)
    if kept is None or len(kept) < size:
        kept = allocate((size + size // 4 if size < _KEPT_SCRATCH else size,))
        if size < _KEPT_SCRATCH:
            _scratch.__dict__[purpose] = kept
    return kept[:size]
