"""Loops that Numba compiles on first use and caches on disk. They run without the GIL and without bounds checks."""

import os
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba.core.compiler_lock import global_compiler_lock

# An unsigned index needs no test for being negative, which would keep a loop from using vector instructions.
U = np.uint64

if hasattr(os, "register_at_fork"):
    # A child forked while another thread compiles would wait on this lock for ever.
    _release = global_compiler_lock.release
    os.register_at_fork(before=global_compiler_lock.acquire, after_in_parent=_release, after_in_child=_release)


def compiled(function: Callable[..., Any]) -> Any:
    try:
        return numba.njit(nogil=True, cache=True, error_model="numpy")(function)
    except RuntimeError:  # No folder is writable, so each process compiles for itself.
        return numba.njit(nogil=True, error_model="numpy")(function)


def inlined(function: Callable[..., Any]) -> Any:
    """For the inner parts of a `compiled` function. They allocate nothing, so they need not count references."""
    return numba.njit(forceinline=True, _nrt=False, error_model="numpy")(function)
