"""Lossless pixels as tiles, of which a reader fetches and decodes only those that it needs."""

import math
from collections.abc import Callable
from typing import ClassVar, NamedTuple

import numpy as np

from shardrec.buffers import allocate, scratch
from shardrec.errors import DamageError
from shardrec.format.table import Cell, Encoding, Stored, are_alike
from shardrec.format.values import StoredValue
from shardrec.format.zstd import compress, decompress_into
from shardrec.pixels.codecs.base import Codec
from shardrec.pixels.codecs.tile_table import TileTable, with_table
from shardrec.pixels.drawing import draw
from shardrec.pixels.picture import Picture
from shardrec.pixels.window import Window

# (height, width). Smaller tiles waste less of a crop, but each costs zstd a table.
_DETAILED_TILE = 64, 128
_FLAT_TILE = 128, 256
TINY = 4096  # An image of at most this many bytes is one tile without a predictor, so a batch decodes in one call.
_BYTES_AT_ONCE = 8 << 20  # How much is decompressed at a time, which bounds the working memory.


class _Method(NamedTuple):
    encoding: Encoding
    effort: str  # What zstd is asked for.


_RAW = _Method(Encoding.RAW_TILES, "")
_FOR_MASKS = _Method(Encoding.ZSTD_TILES, "fast")
_FOR_PHOTOGRAPHS = _Method(Encoding.GRADIENT_TILES, "entropy")
_FOR_DRAWINGS = _Method(Encoding.GRADIENT_TILES, "fast"), _Method(Encoding.ZSTD_TILES, "thorough")


class TileCodec(Codec):
    encodings: ClassVar = {
        Encoding.RAW_TILES: "raw tiles",
        Encoding.ZSTD_TILES: "zstd tiles",
        Encoding.GRADIENT_TILES: "zstd tiles",
    }
    reads_regions = True

    def encode(self, picture: Picture, choice: str, ids: bool) -> Stored:
        bits = _as_unsigned(picture.upright())
        height, width, channels = bits.shape
        is_tiny = bits.nbytes <= TINY
        method = _RAW if choice == "raw" else _FOR_MASKS if ids or is_tiny else _best_method(bits)
        rows, columns = _FLAT_TILE if method.encoding == Encoding.ZSTD_TILES else _DETAILED_TILE
        if is_tiny:
            rows, columns = height, width
        corners = [(y, x) for x in range(0, width, columns) for y in range(0, height, rows)]
        tiles = [_pack(bits[y : y + rows, x : x + columns], method) for y, x in corners]
        shape = {"height": height, "width": width, "channels": channels, "tile_height": rows, "tile_width": columns}
        return Stored.of(with_table(tiles), method.encoding, **shape)

    def decode(self, value: StoredValue, window: Window, out: np.ndarray, ids: bool) -> None:
        cell = value.cell
        top, bottom, left, right = region = (*window.y.needed(), *window.x.needed())
        shape = bottom - top, right - left, cell.channels
        if not window.is_crop or cell.channels != out.shape[2]:
            source = scratch("pixels", math.prod(shape) * out.itemsize).view(out.dtype).reshape(shape)
            _decode_region(value, region, source, (0, 0))
            draw(source, window, out, ids=ids, corner=(top, left))
        elif shape == out.shape == cell.shape and _is_one_plain_tile(cell):
            _unpack_plain(value.read(), cell.encoding, out)
        else:
            _decode_region(value, region, out, (window.y.start, window.x.start))

    def decode_many(self, cells: np.ndarray, read: Callable[[], bytes], dtype: np.dtype) -> np.ndarray | None:
        first = Cell(*cells[0].item())
        if not (_is_one_plain_tile(first) and 0 < math.prod(first.shape) * dtype.itemsize <= TINY):
            return None
        if not are_alike(cells):
            return None
        out = allocate((len(cells), *first.shape), dtype)
        _unpack_plain(read(), first.encoding, out)
        return out


def _as_unsigned(pixels: np.ndarray) -> np.ndarray:
    return pixels.view(f"u{pixels.itemsize}")


def _pack(tile: np.ndarray, method: _Method) -> bytes:
    if method.encoding == Encoding.RAW_TILES:
        return tile.tobytes()
    if method.encoding == Encoding.ZSTD_TILES:
        return compress(np.ascontiguousarray(tile), method.effort)
    import shardrec.pixels.codecs.tile_loops as loops

    return compress(loops.predict(tile.copy().reshape(len(tile), -1), tile.shape[2]), method.effort)


def _best_method(bits: np.ndarray) -> _Method:
    """Try each method on seven tiles, one in each of seven rows and seven columns of the image."""
    rows, columns = _DETAILED_TILE
    lowest, rightmost = max(bits.shape[0] - rows, 0), max(bits.shape[1] - columns, 0)
    corners = {(lowest * i // 6, rightmost * (i * 3 % 7) // 6) for i in range(7)}
    trial = [bits[y : y + rows, x : x + columns] for y, x in corners]
    sizes: dict[_Method, float] = {
        method: sum(len(_pack(tile, method)) for tile in trial) for method in (_FOR_PHOTOGRAPHS, *_FOR_DRAWINGS)
    }
    sizes[_FOR_PHOTOGRAPHS] *= 0.93  # It is the quickest to read, so another must be clearly smaller.
    return min(sizes, key=sizes.__getitem__)


def _decode_region(
    value: StoredValue, region: tuple[int, int, int, int], out: np.ndarray, corner: tuple[int, int]
) -> None:
    """Write `region` (top, bottom, left, right) into the contiguous (H, W, C) `out`, starting at `corner`."""
    import shardrec.pixels.codecs.tile_loops as loops

    cell = value.cell
    tile_height, tile_width = tile_size = cell.tile_height, cell.tile_width
    if not (tile_height and tile_width):
        raise DamageError("an image's tiles have no size.")
    down, across = math.ceil(cell.height / tile_height), math.ceil(cell.width / tile_width)
    rows = range(region[0] // tile_height, math.ceil(region[1] / tile_height))
    columns = range(region[2] // tile_width, math.ceil(region[3] / tile_width))
    if len(rows) * len(columns) == down * across:
        value.expect_all()
    table = TileTable(value, down * across)

    top, bottom = rows.start * tile_height, min(rows.stop * tile_height, cell.height)
    pixel_column_bytes = (bottom - top) * cell.channels * out.itemsize
    columns_at_once = max(_BYTES_AT_ONCE // (pixel_column_bytes * tile_width), 1)
    is_gradient = cell.encoding == Encoding.GRADIENT_TILES
    for first in range(0, len(columns), columns_at_once):
        group = columns[first : first + columns_at_once]
        left, right = group.start * tile_width, min(group.stop * tile_width, cell.width)
        # Tiles are stored column by column, so each column's are one span.
        packed = value.read_spans([table.span(x * down + rows.start, x * down + rows.stop) for x in group])
        size = pixel_column_bytes * (right - left)
        if cell.encoding != Encoding.RAW_TILES:
            decompress_into(packed, tiles := scratch("tiles", size))
        elif len(tiles := packed) != size:
            raise DamageError("raw tiles have the wrong length.")
        loops.place(tiles, is_gradient, tile_size, (top, bottom, left, right), region, _as_unsigned(out), corner)


def _is_one_plain_tile(cell: Cell) -> bool:
    is_one_tile = cell.tile_height >= cell.height and cell.tile_width >= cell.width
    return is_one_tile and cell.encoding != Encoding.GRADIENT_TILES


def _unpack_plain(data: bytes, encoding: int, out: np.ndarray) -> None:
    """Fill `out` from images that are one plain tile each."""
    if encoding == Encoding.ZSTD_TILES:
        decompress_into(data, out)
    elif len(data) == out.nbytes:
        out.data.cast("B")[:] = data
    else:
        raise DamageError("raw tiles have the wrong length.")
