"""Boxes, which decide what objects a window leaves, and the areas of those objects."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from shardrec.errors import InputError
from shardrec.fields.arrays import Coordinates, Numbers
from shardrec.fields.base import Survivors
from shardrec.format.values import StoredValue
from shardrec.pixels.window import Size, Window


@dataclass(frozen=True, repr=False)
class Boxes(Coordinates):
    """(N, 4) float32 pixels: xmin, ymin, xmax, ymax, 0-based and half-open."""

    @property
    def dims(self) -> tuple[int | None, ...]:
        return None, 4

    def check(self, value: Any, size: Size | None) -> np.ndarray:
        boxes = super().check(value, size)
        if (backwards := boxes[:, 2:] < boxes[:, :2]).any():
            raise InputError(
                f"box {boxes[backwards.any(axis=1)][0].tolist()} ends before it starts.",
                hint="Boxes are xmin, ymin, xmax, ymax.",
            )
        return boxes

    def oddities(self, checked: np.ndarray, size: Size | None) -> dict[str, int]:
        height, width = size or (np.inf, np.inf)
        boxes = checked.tolist()
        return {
            "boxes without area": sum(x0 == x1 or y0 == y1 for x0, y0, x1, y1 in boxes),
            "boxes past the image's edge": sum(
                x0 < 0 or y0 < 0 or x1 > width + 0.01 or y1 > height + 0.01 for x0, y0, x1, y1 in boxes
            ),
        }

    def shrink(self, checked: np.ndarray, size: Size, new_size: Size) -> np.ndarray:
        scale_y, scale_x = np.divide(new_size, size)
        return (checked * (scale_x, scale_y, scale_x, scale_y)).astype(np.float32)

    def follow(self, value: np.ndarray, window: Window) -> np.ndarray:
        y, x = window
        # A flip makes the corners trade places, and sorting puts them back.
        corners = np.sort(window.to_output(value.reshape(-1, 2, 2)), axis=1)
        clipped = np.minimum(np.maximum(corners, (x.start, y.start)), (x.stop, y.stop))
        return clipped.astype(np.float32).reshape(-1, 4)

    def survivors(self, boxes: np.ndarray, window: Window) -> Survivors:
        moved = self.follow(boxes, window)
        # Rounding can leave a sliver of a box that only touches the window's edge.
        return Survivors((moved[:, 2:] - moved[:, :2] > 1e-6).all(axis=1), boxes, moved)

    def read(
        self, stored: StoredValue | np.ndarray, window: Window | None = None, survivors: Survivors | None = None
    ) -> np.ndarray:
        return survivors.rows_of(survivors.boxes_after) if survivors else super().read(stored, window)


@dataclass(frozen=True, repr=False)
class Areas(Numbers):
    """(N,) float64: the area in pixels of each object. A crop or a resize changes it as it changes its box's area."""

    of: str = "boxes"

    dtype = "float64"

    @property
    def dims(self) -> tuple[int | None, ...]:
        return (None,)

    @property
    def per_object(self) -> bool:
        return True

    def shrink(self, checked: np.ndarray, size: Size, new_size: Size) -> np.ndarray:
        return checked * (np.prod(new_size) / np.prod(size))

    def read(
        self, stored: StoredValue | np.ndarray, window: Window | None = None, survivors: Survivors | None = None
    ) -> np.ndarray:
        areas = super().read(stored, window, survivors)
        if survivors is None:
            return areas
        return areas * _area(survivors.boxes_after[survivors.kept]) / _area(survivors.boxes_before[survivors.kept])


def _area(boxes: np.ndarray) -> np.ndarray:
    return (boxes[:, 2:] - boxes[:, :2]).prod(axis=1, dtype=np.float64)
