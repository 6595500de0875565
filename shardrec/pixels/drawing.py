"""Putting source pixels into an output, as a window says."""

import math

import numpy as np
from numpy.typing import ArrayLike

from shardrec.errors import DamageError, UsageError
from shardrec.pixels.channels import with_channels
from shardrec.pixels.colour import white
from shardrec.pixels.window import Axis, Window


def pad(out: np.ndarray, window: Window, fill: ArrayLike | None) -> None:
    """Fill all of `out` that `draw` leaves alone. A `fill` of None says that no value is safe."""
    y, x = window
    if (y.stop - y.start, x.stop - x.start) == out.shape[:2]:
        return
    if fill is None:
        raise needs_fill("has to be padded")
    out[: y.start] = out[y.stop :] = fill
    out[y.start : y.stop, : x.start] = out[y.start : y.stop, x.stop :] = fill


def needs_fill(reason: str) -> UsageError:
    return UsageError(
        f"it {reason}, and has no ignore value, so padding would pass for a label.",
        hint="State the value with fill={name: value}, or leave the field out with select().",
    )


def draw(
    source: np.ndarray,
    window: Window,
    out: np.ndarray,
    *,
    ids: bool,
    corner: tuple[int, int] = (0, 0),
    reduce: int = 1,
) -> None:
    """Draw a window into `out`. `source` is the image from `corner` on, at 1/`reduce` scale.

    Both arrays are (H, W, C), and the source is converted to the channels of `out`. With `ids`, each output pixel
    is the nearest source pixel. Otherwise pixels are blended.
    """
    y, x = window
    source = with_channels(source, out.shape[2])
    if reduce == 1 and window.is_crop:
        (top, bottom), (left, right) = y.needed(), x.needed()
        part = source[top - corner[0] : bottom - corner[0], left - corner[1] : right - corner[1]]
        out[y.start : y.stop, x.start : x.stop] = part
        return
    import shardrec.pixels.resample as resample
    import shardrec.pixels.resample_rgb as resample_rgb

    rows = _relative(y, corner[0], reduce, source.shape[0], out.shape[0])
    columns = _relative(x, corner[1], reduce, source.shape[1], out.shape[1])
    if ids or not (y.resamples or x.resamples):
        resample.nearest(np.ascontiguousarray(source), rows, columns, out)
    elif _is_rgb(out):
        resample_rgb.blend(np.ascontiguousarray(source), rows, columns, out)
    else:
        resample.blend(np.ascontiguousarray(source), rows, columns, _highest(out), out)


def draw_each(sources: np.ndarray, axes: np.ndarray, out: np.ndarray, *, ids: bool) -> None:
    """`draw` for a stack of images. `axes` is (N, 2, 8): the fields of each `Axis`, from `start` on."""
    import shardrec.pixels.resample as resample
    import shardrec.pixels.resample_rgb as resample_rgb

    stops, highs = axes[:, :, 1], axes[:, :, 3]
    if (highs > sources.shape[1:3]).any() or (stops > out.shape[1:3]).any() or sources.shape[3] != out.shape[3]:
        raise DamageError("the values do not have their images' shape.")
    if _is_rgb(out) and not ids:
        resample_rgb.draw_each(sources, axes, out)
    else:
        resample.draw_each(sources, axes, not ids, _highest(out), out)


def edges(axis: Axis, source_size: int) -> np.ndarray:
    """Where each source pixel starts in the output, by nearest pixel, and then where the last one ends."""
    import shardrec.pixels.resample as resample

    shown = resample.nearest_pixels(_relative(axis, 0, 1, source_size, axis.size)).view(np.int64)
    before = np.bincount(shown + 1, minlength=source_size + 1).cumsum()
    return axis.start + before if axis.step > 0 else axis.stop - before


def _is_rgb(out: np.ndarray) -> bool:
    return out.shape[-1] == 3 and out.dtype == np.uint8


def _highest(out: np.ndarray) -> float:
    return 0.0 if out.dtype.kind == "f" else float(white(out.dtype))


def reached(axis: Axis, reduce: int) -> tuple[int, int]:
    """The source pixels that `draw` uses along an axis, if it is given the source at 1/`reduce` scale."""
    low, high = axis.needed()
    if reduce > 1:  # The filter reaches further in source pixels than `needed` allows for.
        margin = int(2 * reduce * axis.reach)
        low, high = max(low - margin, axis.low), min(high + margin, axis.high)
    return low, high


def _relative(axis: Axis, corner: int, reduce: int, source_size: int, out_size: int) -> tuple[float, ...]:
    """An axis as the compiled loops take it, in the pixels of a source that is cut and reduced."""
    _, start, stop, low, high, origin, step, nudge, reach = axis
    low, high = max((low - corner) // reduce, 0), min(math.ceil((high - corner) / reduce), source_size)
    if low >= high or stop > out_size:  # The loops check no bounds themselves.
        raise DamageError("the value does not have its image's shape.")
    return float(start), float(stop), float(low), float(high), (origin - corner) / reduce, step / reduce, nudge, reach
