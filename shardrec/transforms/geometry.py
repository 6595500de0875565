"""Resizes, crops and flips, composed for many samples at once into one window each."""

from typing import NamedTuple

import numpy as np

from shardrec.pixels.window import NUDGE, Axis, Window


class Geometry(NamedTuple):
    """The fields of `window.Axis`, each as an (N, 2) array of y and x."""

    size: np.ndarray
    start: np.ndarray
    stop: np.ndarray
    low: np.ndarray
    high: np.ndarray
    origin: np.ndarray
    step: np.ndarray
    nudge: np.ndarray

    @classmethod
    def whole(cls, sizes: np.ndarray) -> "Geometry":
        zeros, exact = np.zeros(sizes.shape, np.int64), np.zeros(sizes.shape)
        return cls(sizes, zeros, sizes, zeros, sizes, exact, exact + 1, exact)

    def resize(self, size: np.ndarray) -> "Geometry":
        size = np.maximum(np.rint(size), 1).astype(np.int64)
        ratio = self.size / size
        # What a crop removed must stay out of reach of the filter.
        ends = self.origin + self.step * self.start, self.origin + self.step * self.stop
        low = np.minimum(np.maximum(np.floor(np.minimum(*ends) + 1e-6).astype(np.int64), self.low), self.high - 1)
        high = np.maximum(np.minimum(np.ceil(np.maximum(*ends) - 1e-6).astype(np.int64), self.high), low + 1)
        start, stop = np.ceil(self.start / ratio - 0.5 - 1e-9), np.ceil(self.stop / ratio - 0.5 - 1e-9)
        nudge = np.copysign(NUDGE, self.step)
        return Geometry(
            size, start.astype(np.int64), stop.astype(np.int64), low, high, self.origin, self.step * ratio, nudge
        )

    def crop(self, corner: np.ndarray, size: np.ndarray) -> "Geometry":
        """What lies past the bottom or the right is padding."""
        start, stop = (np.minimum(np.maximum(edge - corner, 0), size) for edge in (self.start, self.stop))
        return self._replace(size=size, start=start, stop=stop, origin=self.origin + self.step * corner)

    def flip(self, chosen: np.ndarray) -> "Geometry":
        return self._replace(
            start=np.where(chosen, self.size - self.stop, self.start),
            stop=np.where(chosen, self.size - self.start, self.stop),
            origin=np.where(chosen, self.origin + self.step * self.size, self.origin),
            step=np.where(chosen, -self.step, self.step),
        )

    def windows(self) -> list[Window]:
        axes = list(map(Axis._make, zip(*(values.ravel().tolist() for values in self))))
        return list(map(Window, axes[::2], axes[1::2]))

    def axes(self) -> np.ndarray:
        return np.stack(self[1:], axis=-1, dtype=np.float64)

    def mapping(self) -> np.ndarray:
        """(N, 4): scale x, scale y, offset x, offset y, such that source = output * scale + offset."""
        return np.concatenate([self.step[:, ::-1], self.origin[:, ::-1]], axis=1)
