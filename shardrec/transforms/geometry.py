"""Resizes, crops and flips, composed for many windows at once."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from shardrec.pixels.window import BILINEAR, NUDGE, Axis, Window


class Geometry(NamedTuple):
    """Many windows. Each field is an (N, 2) array of y and x, and all but the last are those of `window.Axis`."""

    size: np.ndarray
    start: np.ndarray
    stop: np.ndarray
    low: np.ndarray
    high: np.ndarray
    origin: np.ndarray
    step: np.ndarray
    nudge: np.ndarray
    reach: np.ndarray
    proportions: np.ndarray  # A size with the true aspect ratio, which rounding after a `scale` has not changed.

    @classmethod
    def whole(cls, sizes: np.ndarray) -> "Geometry":
        zeros, float_zeros = np.zeros(sizes.shape, np.int64), np.zeros(sizes.shape)
        step, reach = float_zeros + 1, float_zeros + BILINEAR
        return cls(sizes, zeros, sizes, zeros, sizes, float_zeros, step, float_zeros, reach, sizes)

    def take(self, which: np.ndarray | list[int] | slice) -> "Geometry":
        return Geometry(*(values[which] for values in self))

    def resize(self, size: ArrayLike, reach: float = BILINEAR) -> "Geometry":
        """There is one resampling in the end, with the widest filter that any resize asks for."""
        size = np.maximum(np.rint(size), np.ones(self.size.shape)).astype(np.int64)
        ratio = self.size / size
        # What a crop removed must stay out of the filter's reach, so the source narrows to the pixels now shown.
        edges = self.origin + self.step * self.start, self.origin + self.step * self.stop
        first_shown = np.floor(np.minimum(*edges) + 1e-6).astype(np.int64)
        end_shown = np.ceil(np.maximum(*edges) - 1e-6).astype(np.int64)
        low = np.minimum(np.maximum(first_shown, self.low), self.high - 1)
        high = np.maximum(np.minimum(end_shown, self.high), low + 1)
        # An output pixel is padding if its centre is.
        start, stop = (np.ceil(edge / ratio - 0.5 - 1e-9).astype(np.int64) for edge in (self.start, self.stop))
        nudge = np.copysign(NUDGE, self.step)
        step, reaches = self.step * ratio, np.maximum(self.reach, reach)
        return Geometry(size, start, stop, low, high, self.origin, step, nudge, reaches, size)

    def scale(self, size: ArrayLike, reach: float = BILINEAR) -> "Geometry":
        """A `resize` that is meant to keep the aspect ratio."""
        return self.resize(size, reach)._replace(proportions=self.proportions)

    def crop(self, corner: ArrayLike, size: ArrayLike) -> "Geometry":
        """Whatever the crop holds beyond the image is padding. Fractions of a pixel are cut off."""
        corner, size = np.asarray(corner).astype(np.int64), np.full(self.size.shape, size, np.int64)
        start, stop = (np.minimum(np.maximum(edge - corner, 0), size) for edge in (self.start, self.stop))
        origin = self.origin + self.step * corner
        return self._replace(size=size, start=start, stop=stop, origin=origin, proportions=size)

    def flip(self, chosen: np.ndarray) -> "Geometry":
        return self._replace(
            start=np.where(chosen, self.size - self.stop, self.start),
            stop=np.where(chosen, self.size - self.start, self.stop),
            origin=np.where(chosen, self.origin + self.step * self.size, self.origin),
            step=np.where(chosen, -self.step, self.step),
        )

    def fitted(self, size: ArrayLike) -> np.ndarray:
        """The largest sizes that keep each window's aspect ratio and fit inside this one. They are not rounded."""
        return self.proportions * (size / self.proportions).min(axis=1, keepdims=True)

    def regions(self) -> np.ndarray:
        """(N, 4): the top, bottom, left and right of what is not padding."""
        return np.stack([self.start, self.stop], axis=-1).reshape(-1, 4)

    def has_padding(self) -> bool:
        return bool((self.stop - self.start != self.size).any())

    def windows(self) -> list[Window]:
        axes = list(map(Axis._make, zip(*(values.ravel().tolist() for values in self[:-1]))))
        return list(map(Window, axes[::2], axes[1::2]))

    def axes(self) -> np.ndarray:
        """As `drawing.draw_each` takes them."""
        return np.stack(self[1:-1], axis=-1, dtype=np.float64)

    def mapping(self) -> np.ndarray:
        """(N, 4): scale x, scale y, offset x, offset y, such that source = output * scale + offset."""
        return np.concatenate([self.step[:, ::-1], self.origin[:, ::-1]], axis=1)
