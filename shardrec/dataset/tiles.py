"""Cutting a view's images into tiles, and putting predictions for those back together."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from shardrec.dataset.selection import Selection
from shardrec.dataset.view import View
from shardrec.errors import UsageError, whole
from shardrec.fields import Raster
from shardrec.index.catalog import Tile
from shardrec.index.tiled import TiledCatalog, grid_shapes

MAX_TILES = 10**8
_END: Any = object()


def cut(view: View, height: int, width: int, overlap: int | tuple[int, int]) -> View:
    size = whole("height", height, 1), whole("width", width, 1)
    down, across = overlap if isinstance(overlap, tuple | list) and len(overlap) == 2 else (overlap, overlap)
    shared = whole("overlap", down, 0), whole("overlap", across, 0)
    if shared[0] >= size[0] or shared[1] >= size[1]:
        raise UsageError(f"overlap={overlap} must be less than the tiles' sides, {size[0]}x{size[1]}.")
    if view.catalog.is_tiled:
        raise UsageError("these are tiles already.", hint="Cut the dataset that they came from.")
    view.check_one_size([name for name, field in view.schema.items() if isinstance(field, Raster)], "tiles need")
    if (count := int(grid_shapes(view.sizes(), size, shared).prod(axis=1).sum())) > MAX_TILES:
        raise UsageError(f"{count:,} tiles are over the limit of {MAX_TILES:,}.", hint="Use larger tiles.")
    catalog = TiledCatalog(view.catalog, view.selection.array(), size, shared)
    return replace(view, catalog=catalog, selection=Selection(range(count)))


def stitch(view: View, predictions: Iterable[Any], channels_first: bool, fill: Any) -> Iterator[tuple[str, np.ndarray]]:
    """Each sample's key and its prediction at full size, as soon as the last of its tiles has come."""
    rows = view.selection.array().tolist()
    tiles = [tile for tile in map(view.catalog.tile, rows) if tile]
    if len(tiles) < len(rows):
        raise UsageError("only tiles can be stitched.", hint="Call this on the view that ds.tiles returned.")
    if fill is None:
        _check_complete(view, rows, tiles)
    return _stitched(view, zip(rows, tiles), Counter(tile.first for tile in tiles), predictions, channels_first, fill)


def _check_complete(view: View, rows: list[int], tiles: list[Tile]) -> None:
    found = Counter(tile.first for tile in dict(zip(rows, tiles)).values())
    for tile in tiles:
        if found[tile.first] < tile.total:
            cause = f"this view has only {found[tile.first]} of its {tile.total} tiles."
            raise UsageError(cause, key=_sample_key(view, tile), hint="Give fill= a value for the rest.")


def _stitched(
    view: View,
    tiles: Iterable[tuple[int, Tile]],
    awaited: Counter[int],
    predictions: Iterable[Any],
    channels_first: bool,
    fill: Any,
) -> Iterator[tuple[str, np.ndarray]]:
    remaining, canvases = iter(predictions), {}
    largest = tuple(view.sizes().max(axis=0, initial=0).tolist())
    for number, (row, tile) in enumerate(tiles):
        if (prediction := next(remaining, _END)) is _END:
            raise UsageError(f"there are {number:,} predictions for {len(view):,} tiles.")
        # A tensor that is on a GPU or has gradients refuses to become an array.
        pixels = np.asarray(prediction.detach().cpu() if hasattr(prediction, "detach") else prediction)
        pixels = np.moveaxis(pixels, 0, -1) if channels_first and pixels.ndim == 3 else pixels
        # A batch pads the tile of a small image, at most to the size of the others.
        fits = [own <= side <= most for own, side, most in zip(tile.window.size, pixels.shape, largest)]
        if fits != [True, True] or pixels.ndim > 3:
            cause = f"the tile is {tile.window.size}, and its prediction has shape {np.shape(prediction)}."
            hint = "Give one (H, W) or (H, W, C) array for each tile, or (C, H, W) with channels_first=True."
            raise UsageError(cause, key=view.catalog.key(row), hint=hint)
        if tile.first not in canvases:
            canvases[tile.first] = np.full((*tile.size, *pixels.shape[2:]), fill or 0, pixels.dtype)
        (own_rows, own_columns), (y, x) = tile.own, tile.window
        inside = pixels[own_rows.start - y.low : own_rows.stop - y.low]
        canvases[tile.first][tile.own] = inside[:, own_columns.start - x.low : own_columns.stop - x.low]
        awaited[tile.first] -= 1
        if not awaited[tile.first]:
            canvas = canvases.pop(tile.first)
            yield _sample_key(view, tile), np.moveaxis(canvas, -1, 0) if channels_first and canvas.ndim == 3 else canvas
    if next(remaining, _END) is not _END:
        raise UsageError(f"there are more predictions than the {len(view):,} tiles.")


def _sample_key(view: View, tile: Tile) -> str:
    return view.catalog.key(tile.first).rpartition("@")[0]
