"""Resizes, crops and flips, composed for many windows at once."""

from typing import NamedTuple

import numpy as np

from shardrec.pixels.window import NUDGE, Axis, Window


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
    proportions: np.ndarray  # A size with the true aspect ratio, which rounding after a `scale` has not changed.

    @classmethod
    def whole(cls, sizes: np.ndarray) -> "Geometry":
        zeros, float_zeros = np.zeros(sizes.shape, np.int64), np.zeros(sizes.shape)
        return cls(sizes, zeros, sizes, zeros, sizes, float_zeros, float_zeros + 1, float_zeros, sizes)

    def take(self, which: np.ndarray | slice) -> "Geometry":
        return Geometry(*(values[which] for values in self))

    def resize(self, size: np.ndarray) -> "Geometry":
        size = np.maximum(np.rint(size), 1).astype(np.int64)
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
        return Geometry(size, start, stop, low, high, self.origin, self.step * ratio, nudge, size)

    def scale(self, size: np.ndarray) -> "Geometry":
        """A `resize` that is meant to keep the aspect ratio."""
        return self.resize(size)._replace(proportions=self.proportions)

    def crop(self, corner: np.ndarray, size: np.ndarray) -> "Geometry":
        """Whatever the crop holds beyond the image is padding."""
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
