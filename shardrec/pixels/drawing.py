"""Putting source pixels into an output, as a window says."""

import math
from typing import Any

import numpy as np

from shardrec.fields.base import needs_fill
from shardrec.pixels.lazy import loops
from shardrec.pixels.window import Axis, Window


def pad(out: np.ndarray, window: Window, fill: Any) -> None:
    """Fill all of `out` that `draw` leaves alone. A `fill` of None says that no value is safe."""
    y, x = window
    if fill is None and (y.stop - y.start, x.stop - x.start) != out.shape[:2]:
        raise needs_fill("has to be padded")
    if y.stop - y.start < out.shape[0]:
        out[: y.start] = out[y.stop :] = fill
    if x.stop - x.start < out.shape[1]:
        out[y.start : y.stop, : x.start] = out[y.start : y.stop, x.stop :] = fill


def draw(
    source: np.ndarray,
    window: Window,
    out: np.ndarray,
    *,
    smooth: bool,
    corner: tuple[int, int] = (0, 0),
    reduce: int = 1,
) -> None:
    """`source` is the image from `corner` on, at 1/`reduce` scale. Both arrays are (H, W, C)."""
    y, x = window
    if reduce == 1 and is_crop(window):
        (top, bottom), (left, right) = y.needed(), x.needed()
        part = source[top - corner[0] : bottom - corner[0], left - corner[1] : right - corner[1]]
        out[y.start : y.stop, x.start : x.stop] = part
        return
    resample = loops("resample")
    source, lines = np.ascontiguousarray(source), (_line(y, corner[0], reduce), _line(x, corner[1], reduce))
    if smooth and (y.resamples or x.resamples):
        resample.bilinear(source, *lines, 0.0 if out.dtype.kind == "f" else 0.5, out)
    else:
        resample.nearest(source, *lines, out)


def draw_each(sources: np.ndarray, axes: np.ndarray, out: np.ndarray, *, smooth: bool) -> None:
    """`draw` for a stack of images. `axes` is (N, 2, 7): each window's fields from `start` on."""
    loops("resample").draw_each(sources, axes, smooth, 0.0 if out.dtype.kind == "f" else 0.5, out)


def is_crop(window: Window) -> bool:
    y, x = window
    return y.step == x.step == 1 and not (y.origin % 1 or x.origin % 1)


def _line(axis: Axis, corner: int, reduce: int) -> tuple[float, ...]:
    low, high = axis.needed()
    if reduce > 1:  # The filter reaches further in source pixels than `needed` allows for.
        low, high = max(low - 2 * reduce, axis.low), min(high + 2 * reduce, axis.high)
    bounds = (low - corner) // reduce, math.ceil((high - corner) / reduce)
    scaled = (axis.origin - corner) / reduce, axis.step / reduce
    return float(axis.start), float(axis.stop), float(bounds[0]), float(bounds[1]), *scaled, axis.nudge
