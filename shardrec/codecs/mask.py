"""Masks: ids from whatever they were saved as, checked against the class table and counted."""

import numpy as np

from shardrec.codecs.raster import RasterCoding
from shardrec.errors import InputError
from shardrec.fields import Mask
from shardrec.fields.base import Size, cast
from shardrec.fields.pixels import HISTOGRAM
from shardrec.format.table import Stored
from shardrec.pixels.picture import Picture


class MaskCoding(RasterCoding):
    ids = True
    field: Mask

    def _check(self, picture: Picture, frame: Size | None) -> Picture:
        if picture.pixels.shape[2] > 1:
            picture = picture.with_pixels(self._ids_of_colours(picture.pixels))
        if picture.pixels.dtype != self.dtype:
            picture = picture.with_pixels(cast(picture.pixels, self.field.dtype))
        if self.field.names is not None:
            count, ids = len(self.field.names), picture.pixels
            if ids.max() >= count or (self.dtype.kind == "i" and ids.min() < 0):
                strays = [id for id in histogram(ids)["id"].tolist() if not 0 <= id < count and id != self.field.ignore]
                if strays:
                    table = f"ids run from 0 to {count - 1}, and ignore is {self.field.ignore}"
                    raise InputError(f"the mask holds {strays[:8]}, outside the class table: {table}.")
        return picture

    def _ids_of_colours(self, pixels: np.ndarray) -> np.ndarray:
        if pixels.shape[2] in (2, 4):
            if (pixels[:, :, -1] != pixels[0, 0, -1]).any():
                raise InputError("the mask is partly transparent, which says nothing certain about its ids.")
            pixels = pixels[:, :, :-1]
        grey = all(np.array_equal(pixels[:, :, 0], pixels[:, :, c]) for c in range(1, pixels.shape[2]))
        if self.field.colors is None or pixels.shape[2] != 3:
            if grey:
                return pixels[:, :, 0]
            raise InputError("the mask holds colours, not ids.", hint="Give the class table a colour for each class.")
        packing = np.array([1 << 16, 1 << 8, 1], np.int32)
        table, colours = np.array(self.field.colors) @ packing, cast(pixels, "uint8") @ packing
        order = np.argsort(table, kind="stable")
        ids = order[np.minimum(np.searchsorted(table[order], colours), len(table) - 1)]
        unknown = table[ids] != colours
        if not unknown.any():
            return ids
        if grey:
            return pixels[:, :, 0]
        raise InputError(f"the mask's colour {tuple(pixels[unknown][0].tolist())} is not in the class table.")

    def encode(self, checked: Picture) -> Stored:
        stored = super().encode(checked)
        return stored if self.field.item_type is None else stored._replace(items=histogram(checked.pixels))


def histogram(ids: np.ndarray) -> np.ndarray:
    """The ids present, in order, each with its number of pixels. Counting runs is quick because masks have few."""
    flat = ids.ravel()
    starts = np.flatnonzero(flat[1:] != flat[:-1]) + 1
    starts = np.concatenate([[0], starts, [len(flat)]])
    present, runs = np.unique(flat[starts[:-1]], return_inverse=True)
    result = np.empty(len(present), HISTOGRAM)
    result["id"], result["pixels"] = present, np.bincount(runs, np.diff(starts))
    return result
