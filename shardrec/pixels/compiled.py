"""Loops that Numba compiles on first use and caches on disk. They run without the GIL and without bounds checks.

This module uses Numba's private API: its cache class, its compiler lock and the `_nrt` option.
Importing it loads Numba, so only modules of loops import it, and those are imported when they are first needed.
"""

import functools
import hashlib
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.core import event
from numba.core.caching import FunctionCache
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import register_jitable

# An unsigned index needs no test for being negative, which would keep a loop from using vector instructions.
U = np.uint64
signed: Any = np.int64  # The way back. In a compiled loop this is the same type as `int`.


def compiled(function: Callable[..., Any]) -> Any:
    """Compile a loop when it is first called. A cache that cannot be read or written costs only time."""
    loop = numba.njit(nogil=True, error_model="numpy")(function)
    with suppress(RuntimeError, OSError):  # No folder is writable, so each process compiles for itself.
        loop._cache = _ForgivingCache(function)
    _NOTICE.loops.add(loop)
    return loop


def inlined(function: Callable[..., Any]) -> Any:
    """Compile an inner part of a `compiled` function. It must allocate nothing, as it counts no references."""
    # Unlike `njit`, this compiles no wrapper for Python, and no further version for each literal argument.
    return register_jitable(forceinline=True, _nrt=False, error_model="numpy")(function)


class _ForgivingCache(FunctionCache):
    """Numba's disk cache, except that a full disk or a broken file means compiling again, not an error."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._sources = _digest(Path(__file__).parent)

    def _index_key(self, signature: object, codegen: object) -> object:
        """Numba notices changes only to a loop's own file, but it also holds code from others in this package."""
        return super()._index_key(signature, codegen), self._sources

    def load_overload(self, signature: object, context: object) -> object:
        try:
            return super().load_overload(signature, context)
        except Exception:  # Unpickling a broken file can raise anything.
            self._forget()
            return None

    def save_overload(self, signature: object, result: object) -> None:
        try:
            super().save_overload(signature, result)
        except Exception:
            # Numba writes its index before the code, so the index may now name the code of an older version.
            self._forget()

    def _forget(self) -> None:
        with suppress(OSError):
            self.flush()


@functools.cache
def _digest(folder: Path) -> str:
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(folder.rglob("*.py")))).hexdigest()


class _CompilingNotice(event.Listener):
    """Explains the pause the first time that one of `loops` is not in the cache."""

    def __init__(self) -> None:
        self.loops: set[object] = set()
        self._given = False

    def on_start(self, compiling: event.Event) -> None:
        if self._given or compiling.data["dispatcher"] not in self.loops:
            return
        self._given = True
        with suppress(AttributeError, OSError, ValueError):  # Standard error may be absent, full or closed.
            sys.stderr.write(
                "shardrec is compiling its loops, which takes some seconds. "
                "If every run says so, set NUMBA_CACHE_DIR to a writable folder that lasts.\n"
            )

    def on_end(self, compiling: event.Event) -> None:
        pass


_NOTICE = _CompilingNotice()
event.register("numba:compile", _NOTICE)

if hasattr(os, "register_at_fork"):
    # A child forked while another thread compiles would wait on this lock for ever.
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )
