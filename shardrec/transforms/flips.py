"""Transforms that mirror."""

from dataclasses import dataclass

import numpy as np

from shardrec.transforms.base import Transform
from shardrec.transforms.geometry import Geometry


@dataclass(frozen=True)
class RandomFlip(Transform):
    """Mirror left and right with probability `p`, and top and bottom with probability `vertical`."""

    p: float = 0.5
    vertical: float = 0.0

    draws = 2

    def __post_init__(self) -> None:
        self._require(0 <= self.p <= 1 and 0 <= self.vertical <= 1, "probabilities are from 0 to 1")

    def apply(self, geometry: Geometry, draws: np.ndarray) -> Geometry:
        return geometry.flip(draws < (self.vertical, self.p))
