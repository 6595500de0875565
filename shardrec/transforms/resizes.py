"""Transforms that scale."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

import numpy as np

from shardrec.transforms.base import FixedSize, Resampling, are_sizes, between
from shardrec.transforms.geometry import Geometry


@dataclass(frozen=True)
class Resize(Resampling, FixedSize):
    """To exactly this size."""

    def apply(self, geometry: Geometry, draws: np.ndarray) -> Geometry:
        return geometry.resize(self._size, self._reach)


@dataclass(frozen=True)
class ResizeShortest(Resampling):
    """Keep the aspect ratio, with the shorter side at `size` unless the longer would pass `max_size`.

    Given several sizes, each sample draws one.
    """

    size: int | Sequence[int]
    max_size: int | None = None

    draws = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        sizes = np.sort(self.size, axis=None).tolist()
        self._require(sizes and are_sizes([*sizes, self.max_size or 1]), "sizes must be whole numbers from 1")
        self._set(size=tuple(sizes))

    def apply(self, geometry: Geometry, draws: np.ndarray) -> Geometry:
        choices, proportions = np.array(self.size), geometry.proportions
        shortest = choices[(draws * len(choices)).astype(np.int64)]
        factor = shortest / proportions.min(axis=1, keepdims=True)
        if self.max_size:
            factor = np.minimum(factor, self.max_size / proportions.max(axis=1, keepdims=True))
        return geometry.scale(proportions * factor, self._reach)


@dataclass(frozen=True)
class RandomScale(Resampling):
    """Both sides by one factor, uniform between `low` and `high`."""

    low: float
    high: float

    draws = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require(0 < self.low <= self.high < np.inf, "it needs 0 < low <= high")

    def apply(self, geometry: Geometry, draws: np.ndarray) -> Geometry:
        return geometry.scale(geometry.size * between(self.low, self.high, draws), self._reach)


@dataclass(frozen=True)
class ScaleJitter(Resampling, FixedSize):
    """Fit the image inside this size, times a factor in `scale`. With a crop after it, this is large-scale jitter."""

    _: KW_ONLY
    scale: tuple[float, float] = (0.1, 2.0)

    draws = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_ranges(self.scale)

    def apply(self, geometry: Geometry, draws: np.ndarray) -> Geometry:
        return geometry.scale(geometry.fitted(self._size) * between(*self.scale, draws), self._reach)


@dataclass(frozen=True)
class Letterbox(Resampling, FixedSize):
    """Fit the image inside this size, and pad it equally on both sides. An odd pixel goes to the bottom or right."""

    def apply(self, geometry: Geometry, draws: np.ndarray) -> Geometry:
        fitted = geometry.scale(geometry.fitted(self._size), self._reach)
        return fitted.crop(-((self._size - fitted.size) // 2), self._size)
