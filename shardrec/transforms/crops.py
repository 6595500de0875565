"""Transforms that choose a region."""

from dataclasses import KW_ONLY, dataclass
from typing import ClassVar

import numpy as np

from shardrec.dataset import View
from shardrec.transforms import labels
from shardrec.transforms.base import FixedSize, Patches, Resampling, Transform, between
from shardrec.transforms.geometry import Geometry

_SHAPE_TRIES = 10
_REDRAWS = 10


@dataclass(frozen=True)
class CenterCrop(FixedSize):
    """The middle, rounded up and left. A smaller image is padded at the bottom and right."""

    def apply(self, geometry: Geometry, draws: np.ndarray) -> Geometry:
        return geometry.crop(np.maximum(geometry.size - self._size, 0) // 2, self._size)


@dataclass(frozen=True)
class _Redrawn(Transform):
    """A random crop that can be drawn again, up to ten times, until it suits the sample's labels.

    max_class_share: no class may have this share of the mask's pixels that are not ignored.
    holds_object: a whole box must lie inside. If no try holds one, the last is moved to the smallest box.
    """

    _: KW_ONLY
    max_class_share: float | None = None
    holds_object: bool = False

    draws_per_try: ClassVar[int]

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require(self.max_class_share is None or 0 < self.max_class_share <= 1, "a share is above 0, up to 1")

    @property
    def draws(self) -> int:  # type: ignore[override]
        return self.draws_per_try * (1 + _REDRAWS * self._is_choosy)

    @property
    def reads_shards(self) -> bool:  # type: ignore[override]
        return self.max_class_share is not None

    def check(self, view: View, earlier: list[Transform]) -> None:
        if self.max_class_share is not None:
            self._require(labels.mask_name(view), "max_class_share needs one Mask field, or one named 'mask'")
        if self.holds_object:
            self._require(labels.boxes_name(view), "holds_object needs one Boxes field, or one named 'boxes'")
        shows_one_sample = all(transform.patches_per_output == 1 for transform in earlier)
        self._require(shows_one_sample or not self._is_choosy, "it cannot look at the labels of a mosaic")

    def apply(self, geometry: Geometry, draws: np.ndarray) -> Geometry:
        return self._cut(geometry, *self._region(geometry, draws[:, : self.draws_per_try]))

    def arrange(self, patches: Patches, draws: np.ndarray, view: View) -> Patches:
        if not self._is_choosy:
            return super().arrange(patches, draws, view)
        geometry, count = patches.geometry, len(draws)
        tries = geometry.take(np.arange(count).repeat(1 + _REDRAWS))
        all_regions = self._region(tries, draws.reshape(-1, self.draws_per_try))
        corners, sizes = (values.reshape(count, -1, 2) for values in all_regions)
        rows = view.selection.rows(patches.positions).tolist()
        chosen = [self._choose(view, rows[i], geometry.take([i]), corners[i], sizes[i]) for i in range(count)]
        corner, size = np.array(chosen).swapaxes(0, 1)
        return patches._replace(geometry=self._cut(geometry, corner, size))

    @property
    def _is_choosy(self) -> bool:
        return self.holds_object or self.max_class_share is not None

    def _region(self, geometry: Geometry, draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The corner and the size of one try."""
        raise NotImplementedError

    def _cut(self, geometry: Geometry, corner: np.ndarray, size: np.ndarray) -> Geometry:
        return geometry.crop(corner, size)

    def _choose(
        self, view: View, row: int, geometry: Geometry, corners: np.ndarray, sizes: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The first of one sample's tries that suits it or, failing that, the last."""
        if self.holds_object and len(boxes := labels.boxes(view, row, geometry)):
            holds = ((corners[:, None] <= boxes[:, 0]) & (boxes[:, 1] <= (corners + sizes)[:, None])).all(2).any(1)
            if not holds.any():
                return _moved_to_smallest(boxes, corners[-1], sizes[-1], geometry.size[0]), sizes[-1]
            corners, sizes = corners[holds], sizes[holds]
        for corner, size in zip(corners[:-1], sizes[:-1]):
            if self.max_class_share is None:
                return corner, size
            if labels.largest_share(view, row, self._cut(geometry, corner, size)) < self.max_class_share:
                return corner, size
        return corners[-1], sizes[-1]


@dataclass(frozen=True)
class RandomCrop(_Redrawn, FixedSize):
    """Any position is as likely as another. A smaller image is padded at the bottom and right."""

    draws_per_try = 2

    def _region(self, geometry: Geometry, draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        size = np.full(geometry.size.shape, self._size, np.int64)
        return _any_corner(geometry, size, draws), size


@dataclass(frozen=True)
class RandomSquareCrop(_Redrawn):
    """A square whose side is from `low` to `high` times the image's shorter side."""

    low: float = 0.3
    high: float = 1.0

    draws_per_try = 3

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require(0 < self.low <= self.high <= 1, "it needs 0 < low <= high <= 1")

    def _region(self, geometry: Geometry, draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        side = geometry.size.min(axis=1, keepdims=True) * between(self.low, self.high, draws[:, :1])
        size = np.rint(side).clip(1).astype(np.int64).repeat(2, axis=1)
        return _any_corner(geometry, size, draws[:, 1:]), size


@dataclass(frozen=True)
class RandomResizedCrop(_Redrawn, Resampling, FixedSize):
    """A crop with a share `scale` of the area and a width / height in `ratio`, resized.

    If none of ten shapes fits the image, the crop is the largest central one of an allowed ratio.
    """

    scale: tuple[float, float] = (0.08, 1.0)
    ratio: tuple[float, float] = (3 / 4, 4 / 3)

    draws_per_try = 2 * _SHAPE_TRIES + 2

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_ranges(self.scale, self.ratio)

    def _region(self, geometry: Geometry, draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        source = geometry.size
        for_area, for_ratio, for_corner = draws[:, :_SHAPE_TRIES], draws[:, _SHAPE_TRIES:-2], draws[:, -2:]
        areas = source.prod(axis=1, keepdims=True) * between(*self.scale, for_area)
        ratios = np.exp(between(np.log(self.ratio[0]), np.log(self.ratio[1]), for_ratio))
        shapes = np.rint(np.sqrt(np.stack([areas / ratios, areas * ratios], axis=-1)))  # (N, tries, 2)
        fits = ((shapes >= 1) & (shapes <= source[:, None])).all(axis=-1)
        first_that_fits = shapes[np.arange(len(source)), fits.argmax(axis=1)]
        largest_allowed = np.minimum(source, np.rint(source[:, ::-1] * (1 / self.ratio[0], self.ratio[1])))

        found = fits.any(axis=1, keepdims=True)
        size = np.where(found, first_that_fits, largest_allowed).clip(1).astype(np.int64)
        return np.where(found, _any_corner(geometry, size, for_corner), (source - size) // 2), size

    def _cut(self, geometry: Geometry, corner: np.ndarray, size: np.ndarray) -> Geometry:
        return geometry.crop(corner, size).resize(self._size, self._reach)


def _any_corner(geometry: Geometry, size: np.ndarray, draws: np.ndarray) -> np.ndarray:
    choices = np.maximum(geometry.size - size, 0) + 1
    return (draws * choices).astype(np.int64)


def _moved_to_smallest(boxes: np.ndarray, corner: np.ndarray, size: np.ndarray, image_size: np.ndarray) -> np.ndarray:
    """The nearest corner at which a crop holds the smallest box, or as much of it as fits."""
    first, last = boxes[((boxes[:, 1] - boxes[:, 0]) / size).max(axis=1).argmin()]
    corner = np.minimum(np.maximum(corner, np.ceil(last) - size), np.floor(first))
    return np.maximum(np.minimum(corner, image_size - size), 0).astype(np.int64)
