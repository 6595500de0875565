"""Transforms that scale."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from shardrec.transforms.base import FixedSize, Transform, are_sizes, between
from shardrec.transforms.geometry import Geometry


@dataclass(frozen=True)
class Resize(FixedSize):
    """To exactly this size."""

    def apply(self, geometry: Geometry, draws: np.ndarray) -> Geometry:
        return geometry.resize(self._sizes(geometry))


@dataclass(frozen=True)
class ResizeShortest(Transform):
    """Keep the aspect ratio, with the shorter side at `size` unless the longer would pass `max_size`.

    Given several sizes, each sample draws one.
    """

    size: int | Sequence[int]
    max_size: int | None = None

    draws = 1

    def __post_init__(self) -> None:
        sizes = np.sort(self.size, axis=None).tolist()
        self._require(sizes and are_sizes([*sizes, self.max_size or 1]), "sizes must be whole numbers from 1")
        object.__setattr__(self, "size", tuple(sizes))

    def apply(self, geometry: Geometry, draws: np.ndarray) -> Geometry:
        choices, proportions = np.array(self.size), geometry.proportions
        shortest = choices[(draws * len(choices)).astype(np.int64)]
        factor = shortest / proportions.min(axis=1, keepdims=True)
        if self.max_size:
            factor = np.minimum(factor, self.max_size / proportions.max(axis=1, keepdims=True))
        return geometry.scale(proportions * factor)


@dataclass(frozen=True)
class RandomScale(Transform):
    """Both sides by one factor, uniform between `low` and `high`."""

    low: float
    high: float

    draws = 1

    def __post_init__(self) -> None:
        self._require(0 < self.low <= self.high < np.inf, "it needs 0 < low <= high")

    def apply(self, geometry: Geometry, draws: np.ndarray) -> Geometry:
        return geometry.scale(geometry.size * between(self.low, self.high, draws))
