"""Keeps Accelerate from gathering batches that differ in size between ranks.

It would garble them, or abort the process group. Only in its debug mode does it compare the sizes first, and raise.
"""

import sys
from collections.abc import Generator, Iterable
from typing import Any, TypeVar

from shardrec.loader.plan import Plan
from shardrec.loader.progress import Cursor

T = TypeVar("T")


def running_accelerate() -> Any:
    """The module `accelerate` if the program has made an `Accelerator`, and otherwise None."""
    state = sys.modules.get("accelerate.state")
    return sys.modules["accelerate"] if state and state.is_initialized() else None


def guarded(plan: Plan, cursors: Iterable[Cursor], batches: Iterable[T]) -> Generator[T, None, None]:
    """Yield the batches of these cursors, with debug mode on for as long as an uneven one is in use."""
    accelerate = running_accelerate()
    if not accelerate or plan.world_size == 1:
        yield from batches
        return
    processes, usual = accelerate.PartialState(), accelerate.utils.parse_flag_from_env("ACCELERATE_DEBUG_MODE")
    try:
        for batch, cursor in zip(batches, cursors):
            processes.debug = usual or _is_uneven(plan, cursor)
            yield batch
    finally:
        processes.debug = usual


def _is_uneven(plan: Plan, cursor: Cursor) -> bool:
    if not plan.is_packed and cursor.step < len(plan) - 2:
        return False
    shares = (plan.step(cursor.epoch, cursor.step, rank, cursor.last_size) for rank in range(plan.world_size))
    # A batch sampler leaves filler out, so the real samples must be as many too.
    return len({(len(share.valid), share.valid.sum()) for share in shares}) > 1
