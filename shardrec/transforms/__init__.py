"""Geometric transforms. A list of them becomes one decode and one resampling of only the pixels needed."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass
from typing import Any, ClassVar, Literal

import numpy as np

from shardrec.errors import UsageError
from shardrec.limits import MAX_IMAGE_VALUES
from shardrec.transforms.geometry import Geometry

__all__ = [
    "CenterCrop", "RandomCrop", "RandomFlip", "RandomResizedCrop", "RandomScale", "Resize", "ResizeShortest",
    "Transform", "boxes_to_source", "mask_to_source", "points_to_source",
]  # fmt: skip


@dataclass(frozen=True)
class Transform:
    """Draws of 0 give a transform's smallest output, and draws near 1 its largest."""

    draws: ClassVar[int] = 0
    # Whether the output's size is the same for all samples, follows from the input's, or also from the draws.
    sizing: ClassVar[Literal["fixed", "follows", "random"]] = "follows"

    def apply(self, geometry: Geometry, draws: np.ndarray) -> Geometry:
        """`draws` is (N, self.draws), uniform in [0, 1)."""
        raise NotImplementedError

    def describe(self) -> list[Any]:
        """As JSON, the same however its numbers were typed."""
        return [type(self).__name__, *(np.array(value or 0, float).tolist() for value in astuple(self))]

    def _require(self, holds: Any, rule: str) -> None:
        if not holds:
            raise UsageError(f"{self}: {rule}.")


@dataclass(frozen=True)
class _Sized(Transform):
    height: int
    width: int

    sizing = "fixed"

    def __post_init__(self) -> None:
        self._require(_are_sizes([self.height, self.width]), "height and width must be whole numbers from 1")
        self._require(int(self.height) * int(self.width) <= MAX_IMAGE_VALUES, "that is over the limit for an image")

    def _size(self, geometry: Geometry) -> np.ndarray:
        return np.full(geometry.size.shape, (self.height, self.width), np.int64)


@dataclass(frozen=True)
class Resize(_Sized):
    """To exactly this size."""

    def apply(self, geometry: Geometry, draws: np.ndarray) -> Geometry:
        return geometry.resize(self._size(geometry))


@dataclass(frozen=True)
class CenterCrop(_Sized):
    """The middle, rounded up and left. A smaller image is padded at the bottom and right."""

    def apply(self, geometry: Geometry, draws: np.ndarray) -> Geometry:
        size = self._size(geometry)
        return geometry.crop(np.maximum(geometry.size - size, 0) // 2, size)


@dataclass(frozen=True)
class RandomCrop(_Sized):
    """Any position is as likely as another. A smaller image is padded at the bottom and right."""

    draws = 2

    def apply(self, geometry: Geometry, draws: np.ndarray) -> Geometry:
        size = self._size(geometry)
        return geometry.crop(_any_corner(geometry, size, draws), size)


@dataclass(frozen=True)
class RandomResizedCrop(_Sized):
    """A crop with a share `scale` of the area and a width / height in `ratio`, resized.

    If none of ten tries fits the image, the crop is the largest central one of an allowed ratio.
    """

    scale: tuple[float, float] = (0.08, 1.0)
    ratio: tuple[float, float] = (3 / 4, 4 / 3)

    draws = 22

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require(
            all(np.shape(pair) == (2,) and 0 < pair[0] <= pair[1] for pair in (self.scale, self.ratio)),
            "ranges are (low, high), above 0",
        )

    def apply(self, geometry: Geometry, draws: np.ndarray) -> Geometry:
        source = geometry.size
        areas = source.prod(axis=1, keepdims=True) * _between(*self.scale, draws[:, :10])
        ratios = np.exp(_between(np.log(self.ratio[0]), np.log(self.ratio[1]), draws[:, 10:20]))
        tries = np.rint(np.sqrt(np.stack([areas / ratios, areas * ratios], axis=-1)))
        fits = ((tries >= 1) & (tries <= source[:, None])).all(axis=-1)
        found = fits.any(axis=1, keepdims=True)
        largest = np.minimum(source, np.rint(source[:, ::-1] * (1 / self.ratio[0], self.ratio[1])))
        size = np.where(found, tries[np.arange(len(source)), fits.argmax(axis=1)], largest).clip(1).astype(np.int64)
        corner = np.where(found, _any_corner(geometry, size, draws[:, 20:]), (source - size) // 2)
        return geometry.crop(corner, size).resize(self._size(geometry))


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
        self._require(sizes and _are_sizes([*sizes, self.max_size or 1]), "sizes must be whole numbers from 1")
        vars(self).update(size=tuple(sizes), sizing="random" if len(sizes) > 1 else "follows")

    def apply(self, geometry: Geometry, draws: np.ndarray) -> Geometry:
        sizes = np.array(self.size)
        scale = sizes[(draws * len(sizes)).astype(np.int64)] / geometry.size.min(axis=1, keepdims=True)
        if self.max_size:
            scale = np.minimum(scale, self.max_size / geometry.size.max(axis=1, keepdims=True))
        return geometry.resize(geometry.size * scale)


@dataclass(frozen=True)
class RandomScale(Transform):
    """Both sides by one factor, uniform between `low` and `high`."""

    low: float
    high: float

    draws = 1
    sizing = "random"

    def __post_init__(self) -> None:
        self._require(0 < self.low <= self.high < np.inf, "it needs 0 < low <= high")

    def apply(self, geometry: Geometry, draws: np.ndarray) -> Geometry:
        return geometry.resize(geometry.size * _between(self.low, self.high, draws))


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


def compose(transforms: Sequence[Transform], sizes: np.ndarray, draws: np.ndarray) -> Geometry:
    """`draws` has a column for each draw of each transform."""
    geometry, used = Geometry.whole(sizes), 0
    for transform in transforms:
        geometry = transform.apply(geometry, draws[:, used : used + transform.draws])
        used += transform.draws
    return geometry


def points_to_source(points: Any, mapping: Any) -> np.ndarray:
    """(..., 2) of x and y in a transformed sample, in source pixels. `mapping` is its row of "source_mapping"."""
    mapping = np.asarray(mapping)
    return np.asarray(points) * mapping[:2] + mapping[2:]


def boxes_to_source(boxes: Any, mapping: Any) -> np.ndarray:
    """(N, 4) boxes in a transformed sample, in source pixels."""
    if np.size(boxes) and np.shape(boxes)[-1] != 4:
        raise UsageError(f"boxes have 4 columns, not the shape {np.shape(boxes)}.")
    return np.sort(points_to_source(np.asarray(boxes).reshape(-1, 2, 2), mapping), axis=1).reshape(-1, 4)


def mask_to_source(mask: Any, mapping: Any, source_size: Any, fill: int = 0) -> np.ndarray:
    """An (H, W, ...) prediction at the source's size, by nearest pixel, with `fill` where a crop left nothing."""
    mask, (scale_x, scale_y, offset_x, offset_y) = np.asarray(mask), np.asarray(mapping)
    rows = np.floor((np.arange(int(source_size[0])) + 0.5 - offset_y) / scale_y).astype(np.int64)
    columns = np.floor((np.arange(int(source_size[1])) + 0.5 - offset_x) / scale_x).astype(np.int64)
    result = mask.take(rows, axis=0, mode="clip").take(columns, axis=1, mode="clip")
    result[(rows < 0) | (rows >= mask.shape[0])] = result[:, (columns < 0) | (columns >= mask.shape[1])] = fill
    return result


def _are_sizes(values: Sequence[Any]) -> bool:
    return all(isinstance(value, int | np.integer) and value >= 1 for value in values)


def _between(low: float, high: float, draws: np.ndarray) -> np.ndarray:
    return low + (high - low) * draws


def _any_corner(geometry: Geometry, size: np.ndarray, draws: np.ndarray) -> np.ndarray:
    return (draws * (np.maximum(geometry.size - size, 0) + 1)).astype(np.int64)
