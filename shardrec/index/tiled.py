"""A catalog with a row for each window of a grid over each image."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from shardrec.format.packing import crc
from shardrec.index.catalog import Catalog, Tile
from shardrec.index.columns import Column
from shardrec.index.derived import DerivedCatalog
from shardrec.pixels.window import Size, Window

_KEY = re.compile(r"(.+)@([0-9]+),([0-9]+)", re.DOTALL)


class TiledCatalog(DerivedCatalog):
    """Tiles of `size`, row by row over each of these `samples` of the base. Neighbours share `overlap` pixels.

    The last tile along a side is moved back to end at the edge, so only an image smaller than `size` has smaller tiles.
    """

    def __init__(self, base: Catalog, samples: np.ndarray, size: Size, overlap: Size) -> None:
        self._samples, self._size, self._overlap = samples, size, overlap
        self._stride, self._sample_sizes = np.subtract(size, overlap), base.sizes(samples)
        self._grids = grid_shapes(self._sample_sizes, size, overlap)
        counts = self._grids.prod(axis=1)
        self._firsts, self._owners = counts.cumsum() - counts, np.arange(len(samples)).repeat(counts)
        super().__init__(base.schema, base, samples[self._owners])
        self.is_tiled = True

    def __reduce__(self) -> tuple[Any, ...]:
        return TiledCatalog, (self.base, self._samples, self._size, self._overlap)

    def keys(self, rows: np.ndarray) -> list[str]:
        owners = self._owners[rows]
        places = np.stack(np.divmod(rows - self._firsts[owners], self._grids[owners, 1]), axis=1)
        corners = np.minimum(places * self._stride, np.maximum(self._sample_sizes[owners] - self._size, 0))
        return [f"{key}@{top},{left}" for key, (top, left) in zip(super().keys(rows), corners.tolist())]

    def find(self, key: str) -> Iterator[int]:
        if not (match := _KEY.fullmatch(key)):
            return
        down, across = (-(-int(corner) // stride) for corner, stride in zip(match.groups()[1:], self._stride.tolist()))
        for owner in np.flatnonzero(np.isin(self._samples, list(self.base.find(match[1])))).tolist():
            height, width = self._grids[owner].tolist()
            row = int(self._firsts[owner]) + down * width + across
            if down < height and across < width and self.key(row) == key:
                yield row

    def identity(self) -> list[Any]:
        return [*self.base.identity(), (self._size, self._overlap, crc(self._samples.tobytes()))]

    def tile(self, row: int) -> Tile:
        owner = self._owners.item(row)
        first, grid, sides = self._firsts.item(owner), self._grids[owner].tolist(), self._sample_sizes[owner].tolist()
        along = map(_span, divmod(row - first, grid[1]), grid, sides, self._size, self._stride.tolist())
        (top, height, own_rows), (left, width, own_columns) = along
        window = Window.crop(top, left, height, width)
        return Tile(first, grid[0] * grid[1], (sides[0], sides[1]), window, (own_rows, own_columns))

    def alters(self, name: str) -> bool:
        return bool(self.schema[name].spatial or self.schema[name].of) or self.base.alters(name)

    def _load_cells(self, name: str) -> Column:
        """Pixels get their tile's shape, and its share of the stored size. Readers plan with these, and no more."""
        cells = self.base.cells(name)[self.in_base(slice(None))]
        if self.schema[name].height_axis is not None:
            share = np.ones(len(cells))
            for side, length in zip(("height", "width"), self._size):
                share *= np.minimum(length / np.maximum(cells[side], 1), 1)
                cells[side] = np.minimum(cells[side], length)
            cells["size"] = cells["size"] * share
        return cells


def grid_shapes(sizes: np.ndarray, tile: Size, overlap: Size) -> np.ndarray:
    """(N, 2): how many tiles cover each size, down and across."""
    beyond_first = np.maximum(sizes - tile, 0)
    return 1 - (-beyond_first // np.subtract(tile, overlap))


def _span(place: int, count: int, side: int, size: int, stride: int) -> tuple[int, int, slice]:
    """Along one side: where a tile starts, its length, and the pixels nearer to its middle than to a neighbour's."""
    size = min(size, side)
    before, start, after = (min(each * stride, side - size) for each in (place - 1, place, place + 1))
    own_start = (before + size + start) // 2 if place else 0
    own_stop = (start + size + after) // 2 if place + 1 < count else side
    return start, size, slice(own_start, own_stop)
