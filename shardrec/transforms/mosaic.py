"""Four samples in one output."""

from dataclasses import KW_ONLY, dataclass

import numpy as np

from shardrec.dataset import View
from shardrec.fields import Image
from shardrec.transforms.base import FixedSize, Patches, Resampling, Transform, between
from shardrec.transforms.geometry import Geometry

_SIDES = np.array([(0, 0), (0, 1), (1, 0), (1, 1)])  # Of the meeting point, as y and x: 0 before it, and 1 after.


@dataclass(frozen=True)
class Mosaic(Resampling, FixedSize):
    """A sample and three random others, each fitted to the output's size, round a random point of a canvas.

    The canvas is twice that size, and the point lies in its middle half. The canvas is then scaled by a factor in
    `scale`, and the output shows its centre, moved by up to `shift` times the output's size.
    """

    _: KW_ONLY
    scale: tuple[float, float] = (0.5, 1.5)
    shift: float = 0.1

    draws = 9
    patches_per_output = 4

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_ranges(self.scale)
        self._require(0 <= self.shift <= 0.5, "shift is from 0 to 0.5")

    def check(self, view: View, earlier: list[Transform]) -> None:
        self._require(not earlier, "it must come first")
        for name, field in view.schema.items():
            if isinstance(field, Image):
                self._require(len(set(view.channels(name))) == 1, f"{name!r} has images of different channels")
            if field.optional and (field.spatial or field.of):
                self._require(view.present(name).all(), f"some samples lack {name!r}, and would pass for background")

    def apply(self, geometry: Geometry, draws: np.ndarray) -> Geometry:
        return geometry.resize((1, 1)).crop((0, 0), self._size)  # The output's size, with padding.

    def arrange(self, patches: Patches, draws: np.ndarray, view: View) -> Patches:
        others = (draws[:, :3] * len(view)).astype(np.int64)
        positions = np.column_stack([patches.positions, others]).ravel()
        # The sample itself takes any quarter, and the others follow it.
        quarters = (4 * draws[:, 3:4] + np.arange(4)).astype(np.int64).ravel() % 4
        for_point, for_scale, for_shift = np.split(draws[:, 4:].repeat(4, axis=0), [2, 3], axis=1)

        size, factor = np.array(self._size), between(*self.scale, for_scale)
        whole = Geometry.whole(view.reader.sizes(view.selection.rows(positions)))
        scaled = whole.scale(whole.fitted(size) * factor, self._reach)
        point = np.rint(size * between(0.5, 1.5, for_point) * factor)
        canvas_size = np.rint(2 * size * factor)
        on_canvas = scaled.crop(scaled.size * (1 - _SIDES[quarters]) - point, canvas_size)
        corner = np.rint((canvas_size - size) / 2 + size * between(-self.shift, self.shift, for_shift))
        return Patches(on_canvas.crop(corner, size), positions, patches.outputs.repeat(4))
