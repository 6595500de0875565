"""The codec that stores a JPEG as tiles, if it can prove that neither its pixels nor its bytes change."""

from collections.abc import Callable
from contextlib import suppress
from typing import ClassVar

import numpy as np

from shardrec import imagefiles
from shardrec.buffers import scratch
from shardrec.errors import DamageError
from shardrec.format.table import Cell, Encoding, Stored
from shardrec.format.values import StoredValue, Unwritten
from shardrec.limits import MAX_VALUE_BYTES
from shardrec.pixels.codecs.jpeg import JpegCodec, decoded_channels, reduction, stored_size
from shardrec.pixels.codecs.jpeg_tiles.layout import SAMPLINGS, TILE, Region, Sampling, scale_of
from shardrec.pixels.codecs.jpeg_tiles.scans import structure
from shardrec.pixels.codecs.tile_table import TileTable, with_table
from shardrec.pixels.drawing import Cutouts, draw
from shardrec.pixels.lines import reached
from shardrec.pixels.picture import Picture
from shardrec.pixels.window import Axis, Window

_SHORTEST_SIDE = TILE  # A smaller image decodes as quickly from its file.
_MOST_GROWTH = 1.25  # A file is kept if its tiles would be larger than this many times its size.
_PLAIN = Encoding.JPEG_TILES, TILE, TILE, 1
_MOST_READ_WHOLE = 256 << 10  # Reading all of this many bytes is quicker than working out which are needed.
_MOST_PIXELS = 1 << 20  # Of an image that is decoded with others. All are in memory together.
_UPSIDE_DOWN, _MIRRORED = (3, 4, 7, 8), (2, 3, 6, 7)  # The orientations that reverse the upright rows, and columns.


class JpegTileCodec(JpegCodec):
    encodings: ClassVar = {Encoding.JPEG_TILES: "JPEG tiles"}
    reads_regions = True

    def encode(self, picture: Picture, choice: str, ids: bool) -> Stored | None:
        data = picture.data
        if choice != "auto" or not picture.turbo or data is None or min(picture.size) < _SHORTEST_SIDE:
            return None
        if not (file := structure(data)):
            return None
        from shardrec.pixels.codecs.jpeg_tiles.original import take_apart

        most_bytes = min(int(_MOST_GROWTH * len(data)), MAX_VALUE_BYTES // 2)
        if not (pieces := take_apart(data, file, most_bytes)):
            return None
        payload = with_table(pieces, file.steps + bytes([file.sampling.across, file.sampling.down]))
        (height, width), channels = picture.size, picture.pixels.shape[2]
        shape = {"height": height, "width": width, "channels": channels, "tile_height": TILE, "tile_width": TILE}
        stored = Stored.of(payload, Encoding.JPEG_TILES, orientation=picture.orientation, **shape)
        return stored if len(payload) <= most_bytes and _is_faithful(stored, picture) else None

    def decode(self, value: StoredValue, window: Window, out: np.ndarray, ids: bool) -> None:
        cell, channels = value.cell, decoded_channels(value.cell, out, ids)
        if window.is_crop and cell.orientation == 1 and channels == out.shape[2]:
            region = *window.y.needed(), *window.x.needed()
            decode_region(value, region, 1, out, (window.y.start, window.x.start))
            return
        reduce = reduction(cell, window)
        top, rows = _stored_range(window.y, cell.height, reduce, cell.orientation in _UPSIDE_DOWN)
        left, columns = _stored_range(window.x, cell.width, reduce, cell.orientation in _MIRRORED)
        if cell.orientation > 4:
            rows, columns = columns, rows
        pixels = scratch("pixels", len(rows) * len(columns) * channels).reshape(len(rows), len(columns), channels)
        decode_region(value, (rows.start, rows.stop, columns.start, columns.stop), reduce, pixels, (0, 0))
        draw(imagefiles.upright(pixels, cell.orientation), window, out, ids=False, corner=(top, left), reduce=reduce)

    def decode_cutouts(self, cells: np.ndarray, read: Callable[[int], bytes], axes: np.ndarray) -> Cutouts:
        from shardrec.pixels.codecs.jpeg_tiles import many

        values, shapes = [], np.zeros((len(cells), 3), np.int64)
        for number, cell in enumerate(map(Cell._make, cells.tolist())):
            is_plain = (cell.encoding, cell.tile_height, cell.tile_width, cell.orientation) == _PLAIN
            if is_wanted := is_plain and cell.size <= _MOST_READ_WHOLE and cell.height * cell.width <= _MOST_PIXELS:
                shapes[number] = cell.shape
            values.append(read(number) if is_wanted else b"")
        return many.decode(values, shapes, axes)

    def original(self, value: StoredValue) -> bytes:
        from shardrec.pixels.codecs.jpeg_tiles.original import put_together

        value.expect_all()
        table, sampling = _read_table(value)
        bounds = np.array(table.starts[1:], np.int64)
        return put_together(value.read_spans([table.span(0, len(bounds))]), bounds, sampling, stored_size(value.cell))


def _stored_range(axis: Axis, side: int, reduce: int, reverse: bool) -> tuple[int, range]:
    """The reduced pixels that an axis needs: where they start in the upright image, and which they are as stored."""
    low, high = reached(axis.line, reduce)
    if reverse:
        low, high = side - high, side - low
    stored = range(low // reduce, -(-high // reduce))
    return side - stored.stop * reduce if reverse else stored.start * reduce, stored


def _read_table(value: StoredValue) -> tuple[TileTable, Sampling]:
    """Entry 0 is no tile, but the file's markers and metadata. The head has the quantisation steps and sampling."""
    cell = value.cell
    count = -(-cell.height // TILE) * -(-cell.width // TILE)
    table = TileTable(value, 1 + count, 64 * cell.channels + 2)
    sampling = Sampling(cell.channels, *table.head[-2:])
    if sampling not in SAMPLINGS or not cell.tile_height == cell.tile_width == TILE:
        raise DamageError("a JPEG's tiles have an unknown layout.")
    return table, sampling


def decode_region(value: StoredValue, region: Region, reduce: int, out: np.ndarray, corner: tuple[int, int]) -> None:
    """Write a part of the image as it is stored, and reduced, into the contiguous `out` from `corner` on."""
    from shardrec.pixels.codecs.jpeg_tiles.rendering import Tiles, render, tiles_under

    height, width = stored_size(value.cell)
    size = -(-height // reduce), -(-width // reduce)
    if region == (0, size[0], 0, size[1]):
        value.expect_all()
    table, sampling = _read_table(value)
    scale, down = scale_of(sampling, reduce), -(-height // TILE)
    first_row, first_column, rows, columns, rest, region = tiles_under(region, height, width, reduce, scale)
    firsts = range(1 + first_column * down + first_row, 1 + (first_column + columns) * down, down)
    if rows == down:
        spans = [table.span(firsts[0], firsts[-1] + down)]
    else:
        spans = [table.span(first, first + rows) for first in firsts]
    tiles = Tiles(value.read_spans(spans), np.array(table.starts[firsts[0] :], np.int64), down, rows, columns, 0)
    if not render(tiles, np.frombuffer(bytearray(table.head), np.uint8), scale, rest, region, out, corner):
        raise DamageError("a JPEG's tiles are invalid.")


def _is_faithful(stored: Stored, picture: Picture) -> bool:
    """Whether reading gives libjpeg-turbo's pixels and the file's bytes."""
    value, (height, width, _) = Unwritten(stored), picture.pixels.shape
    pixels = scratch("pixels", picture.pixels.size).reshape(picture.pixels.shape)
    with suppress(DamageError):
        decode_region(value, (0, height, 0, width), 1, pixels, (0, 0))
        pixels ^= picture.pixels  # This spares an array of comparisons.
        return not pixels.max() and JpegTileCodec().original(value) == picture.data
    return False
