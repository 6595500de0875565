"""Named points on each object."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from shardrec.errors import InputError, UsageError
from shardrec.fields.arrays import Coordinates
from shardrec.fields.base import name_list
from shardrec.pixels.window import Size, Window
from shardrec.threads import cached_property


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
        number_of: dict[int | str, int] = {alias: i for i, name in enumerate(names) for alias in (i, name)}
        pairs = tuple(tuple(number_of.get(point, -1) for point in pair) for pair in self.flip_pairs)
        paired = [point for pair in pairs for point in pair]
        are_pairs = all(len(pair) == 2 for pair in pairs) and len(set(paired)) == len(paired)
        if not names or -1 in paired or not are_pairs:
            raise UsageError("Keypoints needs names, and flip_pairs must be pairs of them with none used twice.")
        self._set(names=names, flip_pairs=pairs)

    @property
    def dims(self) -> tuple[int | None, ...]:
        return None, len(self.names), 3

    def check(self, value: Any, size: Size | None) -> np.ndarray:
        points = super().check(value, size)
        if strays := set(points[..., 2].ravel().tolist()) - {0, 1, 2}:
            hint = "It is 0 for unlabelled, 1 for hidden or 2 for visible. Keep scores in an Array field."
            raise InputError(f"a keypoint's visibility is {min(strays):g}.", hint=hint)
        return points

    def shrink(self, checked: np.ndarray, size: Size, new_size: Size) -> np.ndarray:
        scale_y, scale_x = np.divide(new_size, size)
        return (checked * (scale_x, scale_y, 1)).astype(np.float32)

    def follow(self, value: np.ndarray, window: Window) -> np.ndarray:
        y, x = window
        value[..., :2] = moved = window.to_output(value[..., :2])
        inside = (moved > (x.start - 1e-6, y.start - 1e-6)) & (moved < (x.stop + 1e-6, y.stop + 1e-6))
        value[~inside.all(axis=-1) | (value[..., 2] == 0)] = 0
        is_mirrored = x.step * y.step < 0
        return value.take(self._partners, axis=1) if is_mirrored else value

    @cached_property
    def _partners(self) -> list[Any]:
        """For each point, the one that it becomes in a mirror image."""
        partner = {a: b for pair in self.flip_pairs for a, b in (pair, pair[::-1])}
        return [partner.get(point, point) for point in range(len(self.names))]
