"""A mask for each object, kept as polygons or RLE and drawn when it is read."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from shardrec.buffers import allocate
from shardrec.errors import DamageError, InputError
from shardrec.fields.base import Field, Survivors
from shardrec.format.packing import pack, parsing, unpack
from shardrec.format.table import Stored
from shardrec.format.values import StoredValue
from shardrec.limits import MAX_PERIMETER, check_image_shape
from shardrec.pixels.drawing import edges
from shardrec.pixels.outlines import Outline, as_outline, paint, perimeter, run_lengths
from shardrec.pixels.window import Size, Window


class Outlines(list[Outline]):
    """One outline for each object, on an image of this `size`."""

    def __init__(self, objects: list[Outline], size: Size) -> None:
        super().__init__(objects)
        self.size = size


@dataclass(frozen=True, repr=False)
class InstanceMasks(Field):
    """(N, H, W) uint8 of 0 and 1. Each object is written as COCO polygons, COCO RLE or an (H, W) array."""

    of: str | None = "boxes"

    dtype = "uint8"
    spatial = True
    height_axis = 1

    @property
    def dims(self) -> tuple[int | None, ...]:
        return None, None, None

    @property
    def per_object(self) -> bool:
        return True

    def check(self, value: Any, size: Size | None) -> Outlines:
        if size is None:
            raise InputError("per-object masks need the sample's image.")
        outlines = _as_outlines(value, size)
        if (longest := max(map(perimeter, outlines), default=0)) > MAX_PERIMETER:
            cause = f"a polygon's perimeter is {longest:,.0f} pixels, over the limit of {MAX_PERIMETER:,}."
            raise InputError(cause, hint="Give this object as RLE or as an array.")
        return outlines

    def shrink(self, checked: Outlines, size: Size, new_size: Size) -> Outlines:
        def smaller(outline: Outline) -> Outline:
            if isinstance(outline, dict):
                return run_lengths(_draw_masks([outline], size, Window.resize(size, new_size))[0])
            return [(np.reshape(ring, (-1, 2)) * new_size[::-1] / size[::-1]).ravel().tolist() for ring in outline]

        return Outlines(list(map(smaller, checked)), new_size)

    def encode(self, checked: Outlines) -> Stored:
        return Stored.of(pack(list(checked)), height=checked.size[0], width=checked.size[1], channels=1)

    def decode(self, stored: StoredValue) -> Outlines:
        size, objects = (stored.cell.height, stored.cell.width), unpack(stored.read())
        with parsing("per-object mask"):
            check_image_shape(*size)
            return _as_outlines(objects, size)

    def read(
        self, stored: StoredValue | np.ndarray, window: Window | None = None, survivors: Survivors | None = None
    ) -> np.ndarray:
        assert not isinstance(stored, np.ndarray)
        return self.render(stored, window, survivors)

    def render(
        self, stored: StoredValue, window: Window | None, survivors: Survivors | None, out: np.ndarray | None = None
    ) -> np.ndarray:
        """The masks, which are the first of `out` if that is given. Each is then padded to its size."""
        outlines = self.load(stored)
        # Objects are dropped first, so that they are never drawn.
        return _draw_masks(outlines if survivors is None else survivors.rows_of(outlines), outlines.size, window, out)


def _as_outlines(objects: Any, size: Size) -> Outlines:
    if isinstance(objects, Mapping | str | bytes) or not hasattr(objects, "__len__"):
        raise InputError("expected a list with polygons, RLE or an array for each object.")
    return Outlines([as_outline(entry, size) for entry in objects], size)


def _draw_masks(
    outlines: list[Outline], size: Size, window: Window | None, out: np.ndarray | None = None
) -> np.ndarray:
    y, x = window = window or Window.crop(0, 0, *size)
    if out is None:
        out = allocate((len(outlines), *window.size))
    fits_out = len(outlines) <= len(out) and y.stop <= out.shape[1] and x.stop <= out.shape[2]
    if not fits_out or y.high > size[0] or x.high > size[1]:  # The compiled loop checks no bounds itself.
        raise DamageError("the masks do not match their image and its boxes.")
    if outlines:
        both_edges = edges(y, size[0]), edges(x, size[1])
        for outline, mask in zip(outlines, out):
            paint(outline, size, both_edges, mask)
    return out[: len(outlines)]
