"""Transforms that drop objects."""

from dataclasses import dataclass

import numpy as np

from shardrec.dataset import View
from shardrec.fields import Boxes
from shardrec.fields.base import Survivors
from shardrec.pixels.window import Window
from shardrec.transforms.base import ObjectFilter, Transform


@dataclass(frozen=True)
class KeepBoxes(ObjectFilter):
    """Keep the objects that show `min_visible` of their box's area or more, and `min_size` output pixels each way."""

    min_visible: float = 0.0
    min_size: float = 0.0

    def __post_init__(self) -> None:
        self._require(0 <= self.min_visible <= 1 and self.min_size >= 0, "it needs a share from 0 to 1, and a size")

    def check(self, view: View, earlier: list[Transform]) -> None:
        has_boxes = any(isinstance(field, Boxes) for field in view.stored_schema.values())
        self._require(has_boxes, "the dataset has no boxes")

    def keeps(self, survivors: Survivors, window: Window) -> np.ndarray:
        before, after = survivors.boxes_before, survivors.boxes_after
        whole_sides = (before[:, 2:] - before[:, :2]) / (abs(window.x.step), abs(window.y.step))
        sides = after[:, 2:] - after[:, :2]
        # Boxes are float32, so a box that is wholly visible can come out a little smaller than itself.
        is_visible = (sides + 1e-3).prod(axis=1) >= self.min_visible * whole_sides.prod(axis=1)
        return is_visible & (sides >= self.min_size).all(axis=1)
