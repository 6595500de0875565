"""Arithmetic on one axis of a window. Python and the compiled loops both call it, so it uses only what Numba takes.

A line is the fields of a `window.Axis` from `start` on, as whole numbers or as floats.
"""

import math
from typing import TypeAlias

Line: TypeAlias = tuple[float, ...]


def resamples(line: Line) -> bool:
    _, _, _, _, origin, step, _, _ = line
    return abs(step) != 1 or origin % 1 != 0


def needed(line: Line) -> tuple[int, int]:
    """The source pixels that the output depends on."""
    start, stop, low, high, origin, step, _, reach = line
    ends = origin + step * start, origin + step * stop
    margin = max(abs(step), 1.0) * (reach - 0.5) + 1 if resamples(line) else 0.0
    first, last = math.floor(min(ends) - margin), math.ceil(max(ends) + margin)
    if low <= first < last <= high:
        return first, last
    first = min(max(first, int(low)), int(high) - 1)
    return first, max(min(last, int(high)), first + 1)


def reached(line: Line, reduce: int) -> tuple[int, int]:
    """The source pixels that drawing uses, if it is given the source at 1/`reduce` scale."""
    _, _, low, high, _, _, _, reach = line
    first, last = needed(line)
    if reduce == 1:
        return first, last
    margin = int(2 * reduce * reach)  # The filter then reaches further in source pixels than `needed` allows for.
    return max(first - margin, int(low)), min(last + margin, int(high))


def relative(line: Line, corner: int, reduce: int, source_size: int) -> Line:
    """The same in the pixels of a source that is cut at `corner` and reduced. It is valid only if low < high."""
    start, stop, low, high, origin, step, nudge, reach = line
    first, last = max((int(low) - corner) // reduce, 0), min(math.ceil((high - corner) / reduce), source_size)
    return float(start), float(stop), float(first), float(last), (origin - corner) / reduce, step / reduce, nudge, reach


def reduction(y: Line, x: Line, height: int, width: int) -> int:
    """How many times smaller a JPEG can be decoded and still have more pixels than the output."""
    step = min(abs(y[5]), abs(x[5]))
    if min(height, width) < 16:
        return 1
    return 8 if step >= 8 else 4 if step >= 4 else 2 if step >= 2 else 1


SHARED = resamples, needed, reached, relative, reduction
