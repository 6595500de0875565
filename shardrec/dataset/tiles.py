"""Cutting a view's images into tiles, and putting predictions for those back together."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from shardrec.dataset.selection import Selection
from shardrec.dataset.view import View
from shardrec.errors import InputError, UsageError, whole
from shardrec.fields import Raster
from shardrec.index.catalog import Tile
from shardrec.index.tiled import TiledCatalog, grid_shapes
from shardrec.pixels.arrays import as_array, cast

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


def stitch(
    view: View, predictions: Iterable[Any], channels_first: bool, padded: bool, fill: Any
) -> Iterator[tuple[str, np.ndarray]]:
    """Each sample's key and its prediction at full size, as soon as the last of its tiles has come."""
    rows = view.selection.array().tolist()
    tiles = [tile for tile in map(view.catalog.tile, rows) if tile]
    if len(tiles) < len(rows):
        raise UsageError("only tiles can be stitched.", hint="Call this on the view that ds.tiles returned.")
    if fill is None:
        _check_complete(view, rows, tiles)
    wholes = _stitched(view, tiles, _as_arrays(view, tiles, predictions, channels_first, padded), fill or 0)
    return ((key, np.moveaxis(whole, 2, 0) if channels_first and whole.ndim == 3 else whole) for key, whole in wholes)


def _check_complete(view: View, rows: list[int], tiles: list[Tile]) -> None:
    found = Counter(tile.first for tile in dict(zip(rows, tiles)).values())
    for tile in tiles:
        if found[tile.first] < tile.total:
            cause = f"this view has only {found[tile.first]} of its {tile.total} tiles."
            raise UsageError(cause, key=_sample_key(view, tile), hint="Give fill= a value for the rest.")


def _as_arrays(
    view: View, tiles: list[Tile], predictions: Iterable[Any], channels_first: bool, padded: bool
) -> Iterator[np.ndarray]:
    """One checked prediction for each tile, with its channels last."""
    remaining = iter(predictions)
    for position, tile in enumerate(tiles):
        if (prediction := next(remaining, _END)) is _END:
            raise UsageError(f"there are {position:,} predictions for {len(tiles):,} tiles.")
        if hasattr(prediction, "detach"):  # NumPy takes no tensor that is on a GPU, has gradients or is bfloat16.
            prediction = (prediction.float() if "bfloat16" in str(prediction.dtype) else prediction).detach().cpu()
        given = np.asarray(prediction)
        pixels = np.moveaxis(given, 0, 2) if channels_first and given.ndim == 3 else given
        is_larger = pixels.ndim in (2, 3) and all(np.greater_equal(pixels.shape[:2], tile.window.size))
        if not (is_larger and (padded or pixels.shape[:2] == tile.window.size)):
            cause = f"the tile is {tile.window.size}, and its prediction has shape {given.shape}."
            hint = "Give one (H, W) or (H, W, C) array for each tile, or (C, H, W) with channels_first=True."
            if is_larger:
                hint = "If its batch padded it, give padded=True. If it was resized, resize it back."
            raise UsageError(cause, key=view.catalog.key(view.row_of(position)), hint=hint)
        yield pixels
    if next(remaining, _END) is not _END:
        raise UsageError(f"there are more predictions than the {len(tiles):,} tiles.")


def _stitched(
    view: View, tiles: list[Tile], predictions: Iterator[np.ndarray], fill: Any
) -> Iterator[tuple[str, np.ndarray]]:
    awaited, canvases = Counter(tile.first for tile in tiles), {}
    for pixels, tile in zip(predictions, tiles):
        if tile.first not in canvases:
            canvases[tile.first] = np.full((*tile.size, *pixels.shape[2:]), _as_type(fill, pixels.dtype), pixels.dtype)
        canvas, (own_rows, own_columns), (y, x) = canvases[tile.first], tile.own, tile.window
        if (pixels.dtype, pixels.shape[2:]) != (canvas.dtype, canvas.shape[2:]):
            raise UsageError("its tiles' predictions differ in type or in channels.", key=_sample_key(view, tile))
        inside = pixels[own_rows.start - y.low : own_rows.stop - y.low]
        canvas[tile.own] = inside[:, own_columns.start - x.low : own_columns.stop - x.low]
        awaited[tile.first] -= 1
        if not awaited[tile.first]:
            yield _sample_key(view, tile), canvases.pop(tile.first)


def _as_type(fill: Any, dtype: np.dtype) -> Any:
    try:
        return cast(as_array(fill), dtype.name) if fill else 0
    except InputError as error:
        raise UsageError(f"fill={fill!r} does not suit the predictions: {error.cause}") from None


def _sample_key(view: View, tile: Tile) -> str:
    return view.catalog.key(tile.first).rpartition("@")[0]
