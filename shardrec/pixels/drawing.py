"""Putting source pixels into an output, as a window says."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from shardrec.errors import DamageError, UsageError
from shardrec.pixels import lines
from shardrec.pixels.channels import with_channels
from shardrec.pixels.colour import white
from shardrec.pixels.window import Axis, Window

OFFSET, REDUCE, CORNER, HEIGHT = 0, 1, 2, 4  # The columns of `Cutouts.places`. The last two are followed by x's.


class Cutouts(NamedTuple):
    """Parts of several 8-bit RGB images, end to end in `pixels`.

    For each, `places` has where it starts, how many times it is reduced (or 0 if it is left out), its top and left
    in the image, and its own height and width.
    """

    pixels: np.ndarray
    places: np.ndarray

    @classmethod
    def of_stack(cls, images: np.ndarray) -> "Cutouts":
        places = np.zeros((len(images), 6), np.int64)
        places[:, OFFSET], places[:, REDUCE] = np.arange(len(images)) * images[0].size, 1
        places[:, HEIGHT:] = images.shape[1:3]
        return cls(images.reshape(-1), places)

    def draw(self, axes: np.ndarray, out: np.ndarray) -> np.ndarray:
        """Draw each through its window into a stack. Returns whether each was drawn. `axes` is as for `draw_each`."""
        import shardrec.pixels.resample_rgb as resample_rgb

        resample_rgb.draw_cutouts(self.pixels, self.places, axes, out)
        return self.places[:, REDUCE] > 0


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
    if ids or not (lines.resamples(y.line) or lines.resamples(x.line)):
        resample.nearest(np.ascontiguousarray(source), rows, columns, out)
    elif _is_rgb(out):
        resample_rgb.blend(np.ascontiguousarray(source), rows, columns, out)
    else:
        resample.blend(np.ascontiguousarray(source), rows, columns, _highest(out), out)


def draw_each(sources: np.ndarray, axes: np.ndarray, out: np.ndarray, *, ids: bool) -> None:
    """`draw` for a stack of images. `axes` is (N, 2, 8): the fields of each `Axis`, from `start` on."""
    import shardrec.pixels.resample as resample

    stops, highs = axes[:, :, 1], axes[:, :, 3]
    if (highs > sources.shape[1:3]).any() or (stops > out.shape[1:3]).any() or sources.shape[3] != out.shape[3]:
        raise DamageError("the values do not have their images' shape.")
    if _is_rgb(out) and not ids:
        Cutouts.of_stack(sources).draw(axes, out)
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


def _relative(axis: Axis, corner: int, reduce: int, source_size: int, out_size: int) -> lines.Line:
    _, stop, low, high, *_ = line = lines.relative(axis.line, corner, reduce, source_size)
    if low >= high or stop > out_size:  # The loops check no bounds themselves.
        raise DamageError("the value does not have its image's shape.")
    return line
