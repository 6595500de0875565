"""Tiny images of one shape, for which any work done per sample would outweigh the decoding."""

from typing import Any

import numpy as np

from shardrec.errors import DamageError, MissingFileError
from shardrec.fields import Raster
from shardrec.format.table import Cell
from shardrec.index.catalog import Catalog
from shardrec.pixels.codecs.tiles import TINY

_MOST_KEPT = 256 << 20
_LOADED_AT_ONCE = 4096


class TinyImages:
    """Reads one field for many rows at once. A small field that is read more than once over is kept in memory."""

    def __init__(self, catalog: Catalog, name: str, field: Raster) -> None:
        self._catalog, self._name, self._field = catalog, name, field
        self._until_kept: float = catalog.rows  # How many more rows are read before the field is kept.
        self._kept: np.ndarray | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return TinyImages, (self._catalog, self._name, self._field)

    def stack(self, rows: np.ndarray) -> np.ndarray | None:
        """None if these are not tiny and alike, or one is damaged: reading them singly will say which."""
        if self._kept is not None:
            return self._kept.take(rows, axis=0)
        first = Cell._make(self._catalog.cells(self._name).item(rows[0]))
        if first.height * first.width > TINY:  # This quick test turns most images away, and the codec the rest.
            return None
        if (images := self._read(rows)) is not None:
            self._until_kept -= len(rows)
            if self._until_kept < 0:
                self._until_kept = np.inf
                self._keep(images[0])
        return images

    def _read(self, rows: np.ndarray) -> np.ndarray | None:
        catalog, name = self._catalog, self._name
        try:
            return self._field.read_many(catalog.cells(name)[rows], lambda: b"".join(catalog.read_values(name, rows)))
        except (DamageError, MissingFileError):
            return None

    def _keep(self, like: np.ndarray) -> None:
        count = self._catalog.rows
        if count * like.nbytes > _MOST_KEPT:
            return
        kept = np.empty((count, *like.shape), like.dtype)
        for start in range(0, count, _LOADED_AT_ONCE):
            images = self._read(np.arange(start, min(start + _LOADED_AT_ONCE, count)))
            if images is None or images.shape[1:] != like.shape:
                return
            kept[start : start + len(images)] = images
        self._kept = kept
