"""Transforms that choose a region."""

from dataclasses import dataclass

import numpy as np

from shardrec.transforms.base import FixedSize, between
from shardrec.transforms.geometry import Geometry

_TRIES = 10


@dataclass(frozen=True)
class CenterCrop(FixedSize):
    """The middle, rounded up and left. A smaller image is padded at the bottom and right."""

    def apply(self, geometry: Geometry, draws: np.ndarray) -> Geometry:
        size = self._sizes(geometry)
        return geometry.crop(np.maximum(geometry.size - size, 0) // 2, size)


@dataclass(frozen=True)
class RandomCrop(FixedSize):
    """Any position is as likely as another. A smaller image is padded at the bottom and right."""

    draws = 2

    def apply(self, geometry: Geometry, draws: np.ndarray) -> Geometry:
        size = self._sizes(geometry)
        return geometry.crop(_any_corner(geometry, size, draws), size)


@dataclass(frozen=True)
class RandomResizedCrop(FixedSize):
    """A crop with a share `scale` of the area and a width / height in `ratio`, resized.

    If none of ten tries fits the image, the crop is the largest central one of an allowed ratio.
    """

    scale: tuple[float, float] = (0.08, 1.0)
    ratio: tuple[float, float] = (3 / 4, 4 / 3)

    draws = 2 * _TRIES + 2

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require(
            all(np.shape(pair) == (2,) and 0 < pair[0] <= pair[1] for pair in (self.scale, self.ratio)),
            "ranges are (low, high), above 0",
        )

    def apply(self, geometry: Geometry, draws: np.ndarray) -> Geometry:
        source = geometry.size
        for_area, for_ratio, for_corner = draws[:, :_TRIES], draws[:, _TRIES:-2], draws[:, -2:]
        areas = source.prod(axis=1, keepdims=True) * between(*self.scale, for_area)
        ratios = np.exp(between(np.log(self.ratio[0]), np.log(self.ratio[1]), for_ratio))
        tries = np.rint(np.sqrt(np.stack([areas / ratios, areas * ratios], axis=-1)))  # (N, tries, 2)
        fits = ((tries >= 1) & (tries <= source[:, None])).all(axis=-1)
        first_that_fits = tries[np.arange(len(source)), fits.argmax(axis=1)]
        largest_allowed = np.minimum(source, np.rint(source[:, ::-1] * (1 / self.ratio[0], self.ratio[1])))

        found = fits.any(axis=1, keepdims=True)
        size = np.where(found, first_that_fits, largest_allowed).clip(1).astype(np.int64)
        corner = np.where(found, _any_corner(geometry, size, for_corner), (source - size) // 2)
        return geometry.crop(corner, size).resize(self._sizes(geometry))


def _any_corner(geometry: Geometry, size: np.ndarray, draws: np.ndarray) -> np.ndarray:
    choices = np.maximum(geometry.size - size, 0) + 1
    return (draws * choices).astype(np.int64)
