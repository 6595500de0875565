"""Masks: ids from whatever they were saved as, checked against the class table and counted."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from shardrec.errors import InputError, UsageError
from shardrec.fields.base import dtype_name
from shardrec.fields.labels import Classes
from shardrec.fields.raster import Raster
from shardrec.format.table import Stored
from shardrec.pixels.arrays import cast
from shardrec.pixels.picture import Picture

HISTOGRAM = np.dtype([("id", "<i4"), ("pixels", "<u4")])


@dataclass(frozen=True, repr=False)
class Mask(Classes, Raster):
    """(H, W) integer ids, as large as the sample's first image. `ignore` marks pixels without a label."""

    ignore: int | None = None
    dtype: Any = "uint8"

    holds_ids = True
    blends = False
    draws_plainly = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_table()
        self._set(dtype=dtype_name(self.dtype, ("uint8", "uint16", "int16", "int32")))
        limits = np.iinfo(self.dtype)
        if self.ignore is not None:
            if not isinstance(self.ignore, int | np.integer) or not limits.min <= self.ignore <= limits.max:
                raise UsageError(f"{self.dtype} cannot hold ignore={self.ignore!r}.")
            self._set(ignore=int(self.ignore))
        if len(self.names or ()) > limits.max + 1:
            raise UsageError(f"{self.dtype} cannot number {len(self.names or ())} classes.")

    @property
    def item_type(self) -> np.dtype | None:
        """A mask of classes keeps the number of pixels of each in the index. One of instances has too many ids."""
        return HISTOGRAM if self.names is not None or self.dtype == "uint8" else None

    @property
    def dims(self) -> tuple[int | None, ...]:
        return None, None

    @property
    def fill(self) -> int | None:
        return self.ignore

    def check_picture(self, picture: Picture) -> Picture:
        if picture.pixels.shape[2] > 1:
            picture = picture.with_pixels(self._ids_of_channels(picture.pixels))
        elif picture.palette is not None and self.colors is not None:
            picture = self._by_palette(picture, picture.palette)
        if picture.pixels.dtype != self.dtype:
            picture = picture.with_pixels(cast(picture.pixels, self.dtype))
        if self.names is not None:
            self._check_ids(picture.pixels, len(self.names))
        return picture

    def encode(self, checked: Picture) -> Stored:
        stored = super().encode(checked)
        return stored if self.item_type is None else stored._replace(items=_histogram(checked.pixels))

    def _check_ids(self, ids: np.ndarray, count: int) -> None:
        if ids.max() < count and (ids.dtype.kind == "u" or ids.min() >= 0):
            return
        if strays := [id for id in _histogram(ids)["id"].tolist() if not 0 <= id < count and id != self.ignore]:
            table = f"ids run from 0 to {count - 1}, and ignore is {self.ignore}"
            raise InputError(f"the mask holds {strays[:8]}, outside the class table: {table}.")

    def _ids_of_channels(self, pixels: np.ndarray) -> np.ndarray:
        """The ids of a mask that was saved with alpha or in colour."""
        if pixels.shape[2] in (2, 4):
            if (pixels[:, :, -1] != pixels[0, 0, -1]).any():
                raise InputError("the mask is partly transparent, which says nothing certain about its ids.")
            pixels = pixels[:, :, :-1]
        is_grey = all(np.array_equal(pixels[:, :, 0], pixels[:, :, c]) for c in range(1, pixels.shape[2]))
        if self.colors is not None and pixels.shape[2] == 3:
            labels = self._labels_of(cast(pixels, "uint8"))
            if labels.min() >= 0:
                return labels
            if not is_grey:
                raise _unknown_colour(pixels[labels < 0][0])
        if not is_grey:
            raise InputError("the mask holds colours, not ids.", hint="Give the class table a colour for each class.")
        return pixels[:, :, 0]

    def _by_palette(self, picture: Picture, palette: np.ndarray) -> Picture:
        """Go by colour where the palette has the table's colours in another order. Otherwise indices are ids."""
        used = _histogram(picture.pixels)["id"]
        colours, labels = palette[used], self._labels_of(palette[used])
        table = np.array(self.colors)
        in_place = (table.take(used, axis=0, mode="clip") == colours).all(axis=1) & (used < len(table))
        in_place |= (used == self.ignore) & (labels < 0)
        labels[in_place] = used[in_place]
        moved, unknown = (labels >= 0) & ~in_place, labels < 0
        if unknown.any():
            # A palette that has nothing to do with the table may still share a black or a white with it.
            if np.ptp(colours[moved], axis=1).any():
                raise _unknown_colour(colours[unknown][0])
            return picture
        label_of_index = np.zeros(len(palette), np.int64)
        label_of_index[used] = labels
        return picture.with_pixels(label_of_index[picture.pixels]) if moved.any() else picture

    def _labels_of(self, colours: np.ndarray) -> np.ndarray:
        """The label of each (..., 3) colour, or -1 if the table lacks it."""
        packing = np.array([1 << 16, 1 << 8, 1], np.int32)
        table, packed = np.array(self.colors) @ packing, colours @ packing
        order = np.argsort(table, kind="stable")
        nearest = order[np.minimum(np.searchsorted(table[order], packed), len(table) - 1)]
        return np.where(table[nearest] == packed, nearest, -1)


def _unknown_colour(colour: np.ndarray) -> InputError:
    return InputError(f"the mask's colour {tuple(colour.tolist())} is not in the class table.")


def _histogram(ids: np.ndarray) -> np.ndarray:
    """The ids present, in order, each with its number of pixels. Counting runs is quick because masks have few."""
    flat = ids.ravel()
    changes = np.flatnonzero(flat[1:] != flat[:-1]) + 1
    run_bounds = np.concatenate([[0], changes, [len(flat)]])
    present, id_of_run = np.unique(flat[run_bounds[:-1]], return_inverse=True)
    result = np.empty(len(present), HISTOGRAM)
    result["id"], result["pixels"] = present, np.bincount(id_of_run, np.diff(run_bounds))
    return result
