"""Boxes and keypoints: coordinates that follow their image."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from shardrec.errors import InputError, UsageError
from shardrec.fields.arrays import Numbers
from shardrec.fields.base import Size, name_list
from shardrec.pixels.window import Window


@dataclass(frozen=True, repr=False)
class Coordinates(Numbers):
    dtype = "float32"
    spatial = True

    @property
    def per_object(self) -> bool:
        return True

    def check(self, value: Any, frame: Size | None) -> np.ndarray:
        array = super().check(value, frame)
        if not np.isfinite(array).all():
            raise InputError("a coordinate is not a finite number.")
        return array


@dataclass(frozen=True, repr=False)
class Boxes(Coordinates):
    """(N, 4) float32 pixels: xmin, ymin, xmax, ymax, 0-based and half-open."""

    @property
    def dims(self) -> tuple[int | None, ...]:
        return None, 4

    def check(self, value: Any, frame: Size | None) -> np.ndarray:
        boxes = super().check(value, frame)
        if (backwards := boxes[:, 2:] < boxes[:, :2]).any():
            raise InputError(
                f"box {boxes[backwards.any(axis=1)][0].tolist()} ends before it starts.",
                hint="Boxes are xmin, ymin, xmax, ymax.",
            )
        return boxes

    def shrink(self, checked: np.ndarray, frame: Size, size: Size) -> np.ndarray:
        return (checked * np.tile(np.divide(size, frame)[::-1], 2)).astype(np.float32)

    def oddities(self, checked: np.ndarray, frame: Size | None) -> dict[str, int]:
        height, width = frame or (np.inf, np.inf)
        boxes = checked.tolist()
        return {
            "boxes without area": sum(x0 == x1 or y0 == y1 for x0, y0, x1, y1 in boxes),
            "boxes past the image's edge": sum(
                x0 < 0 or y0 < 0 or x1 > width + 0.01 or y1 > height + 0.01 for x0, y0, x1, y1 in boxes
            ),
        }

    def decode(self, stored: np.ndarray, window: Window | None) -> np.ndarray:
        if window is None:
            return stored.copy()
        y, x = window
        corners = np.sort(_into(window, stored.reshape(-1, 2, 2)), axis=1)
        return np.minimum(np.maximum(corners, (x.start, y.start)), (x.stop, y.stop)).astype(np.float32).reshape(-1, 4)

    def survivors(self, stored: np.ndarray, window: Window) -> np.ndarray:
        """Which boxes have any area left in the window."""
        boxes = self.decode(stored, window)
        # Rounding can leave a sliver of a box that only touches the window's edge.
        return (boxes[:, 2:] - boxes[:, :2] > 1e-6).all(axis=1)


@dataclass(frozen=True, repr=False)
class Keypoints(Coordinates):
    """(N, K, 3) float32: x, y and visibility (0 unlabelled, 1 hidden, 2 visible) of each named point.

    `flip_pairs` are the points, by name or number, that trade places in a mirror image.
    """

    names: Sequence[str] = ()
    flip_pairs: Sequence[Sequence[int | str]] = ()
    of: str | None = "boxes"

    def __post_init__(self) -> None:
        names = name_list(self.names)
        numbers: dict[Any, int] = {alias: i for i, name in enumerate(names) for alias in (i, name)}
        pairs = tuple(tuple(numbers.get(point, -1) for point in pair) for pair in self.flip_pairs)
        points = [point for pair in pairs for point in pair]
        if not names or -1 in points or len(set(points)) != 2 * len(pairs) or any(len(pair) != 2 for pair in pairs):
            raise UsageError("Keypoints needs names, and flip_pairs must be pairs of them with none used twice.")
        partner = {a: b for pair in pairs for a, b in (pair, pair[::-1])}
        self._set(names=names, flip_pairs=pairs, _mirrored=[partner.get(i, i) for i in range(len(names))])
        super().__post_init__()

    @property
    def dims(self) -> tuple[int | None, ...]:
        return None, len(self.names), 3

    def shrink(self, checked: np.ndarray, frame: Size, size: Size) -> np.ndarray:
        return (checked * (size[1] / frame[1], size[0] / frame[0], 1)).astype(np.float32)

    def decode(self, stored: Any, window: Window | None) -> np.ndarray:
        points = super().decode(stored, None)
        if window is None:
            return points
        y, x = window
        points[..., :2] = moved = _into(window, points[..., :2])
        inside = (moved > (x.start - 1e-6, y.start - 1e-6)) & (moved < (x.stop + 1e-6, y.stop + 1e-6))
        points[~inside.all(axis=-1) | (points[..., 2] == 0)] = 0
        return points.take(self.__dict__["_mirrored"], axis=1) if x.step * y.step < 0 else points


def _into(window: Window, points: np.ndarray) -> np.ndarray:
    """Source (x, y) as output coordinates."""
    y, x = window
    return (points - (x.origin, y.origin)) / (x.step, y.step)
