"""Lossless pixels as tiles, of which a reader fetches and decodes only those it needs."""

from collections.abc import Callable
from typing import Any

import numpy as np

from shardrec.buffers import scratch
from shardrec.errors import DamageError
from shardrec.format.packing import crc
from shardrec.format.table import Cell, Encoding, Stored
from shardrec.format.zstd import compress, decompress_into
from shardrec.pixels.lazy import loops

# (height, width). Smaller tiles waste less of a crop, but each costs zstd a table.
_DETAILED_TILE = 64, 128
_FLAT_TILE = 128, 256
TINY = 4096  # Bytes. An image this small is one tile without a predictor, so that a whole batch inflates at once.
_GROUP = 8 << 20  # Bytes of tiles decoded at a time, which bounds the working memory.
_SMALL = 64 << 10  # A value this small is cheaper to read whole than to read its table first.


def encode(pixels: np.ndarray, *, raw: bool = False, flat: bool = False) -> Stored:
    """`flat` says that the pixels are long runs of few values, as in a mask."""
    height, width, channels = pixels.shape
    bits = pixels.view(f"u{pixels.itemsize}")
    if raw:
        encoding, effort = Encoding.RAW_TILES, ""
    else:
        encoding, effort = (Encoding.ZSTD_TILES, "fast") if flat or pixels.nbytes <= TINY else _best_method(bits)
    rows, columns = _FLAT_TILE if encoding == Encoding.ZSTD_TILES else _DETAILED_TILE
    if pixels.nbytes <= TINY:
        rows, columns = height, width
    pack = _packer(encoding, effort)
    tiles = [
        pack(bits[y : y + rows, x : x + columns]) for x in range(0, width, columns) for y in range(0, height, rows)
    ]
    if len(tiles) > 1:
        tiles.append(_table(tiles))
    shape = {"height": height, "width": width, "channels": channels, "tile_height": rows, "tile_width": columns}
    return Stored.of(b"".join(tiles), encoding, **shape)


def _packer(encoding: Encoding, effort: str) -> Callable[[np.ndarray], bytes]:
    if encoding == Encoding.RAW_TILES:
        return np.ndarray.tobytes
    if encoding == Encoding.ZSTD_TILES:
        return lambda tile: compress(np.ascontiguousarray(tile), effort)
    predict = loops("codecs.tile_loops").predict
    return lambda tile: compress(predict(tile.copy().reshape(len(tile), -1), tile.shape[2]), effort)


def _best_method(bits: np.ndarray) -> tuple[Encoding, str]:
    """Try each method on a few tiles. The first is for photographs; another must be clearly smaller to win."""
    methods = [
        (Encoding.GRADIENT_TILES, "entropy"),
        (Encoding.GRADIENT_TILES, "fast"),
        (Encoding.ZSTD_TILES, "thorough"),
    ]
    rows, columns = _DETAILED_TILE
    spare = max(bits.shape[0] - rows, 0), max(bits.shape[1] - columns, 0)
    corners = {(spare[0] * i // 6, spare[1] * (i * 3 % 7) // 6) for i in range(7)}
    trial = [bits[y : y + rows, x : x + columns] for y, x in corners]
    sizes = [sum(map(len, map(_packer(*method), trial))) for method in methods]
    return methods[int(np.argmin(np.multiply(sizes, (0.93, 1, 1))))]


def _table(tiles: list[bytes]) -> bytes:
    """The length and CRC of everything before each tile, and of all tiles. So one check covers any run of them."""
    entries = [(0, 0)]
    for tile in tiles:
        entries.append((entries[-1][0] + len(tile), crc(tile, entries[-1][1])))
    return np.array(entries).astype("<u4").tobytes()


def decode(blob: Any, region: tuple[int, int, int, int], out: np.ndarray, corner: tuple[int, int]) -> None:
    """Write `region` (top, bottom, left, right) into the contiguous (H, W, C) `out`, starting at `corner`."""
    cell: Cell = blob.cell
    rows, columns = tile = cell.tile_height, cell.tile_width
    if not (rows and columns):
        raise DamageError("an image's tiles have no size.")
    down, across = -(-cell.height // rows), -(-cell.width // columns)
    if down * across == 1 and is_plain(cell) and (region, out.shape) == ((0, cell.height, 0, cell.width), cell[3:6]):
        return unpack_into(blob.read(), cell.encoding, out)
    first_row, last_row = region[0] // rows, -(-region[1] // rows)
    first_column, last_column = region[2] // columns, -(-region[3] // columns)
    top, bottom = first_row * rows, min(last_row * rows, cell.height)
    column_bytes = (bottom - top) * cell.channels * out.itemsize
    if cell.size <= _SMALL or (blob.slow and (last_row - first_row) * (last_column - first_column) == down * across):
        blob.hold()
    table = _read_table(blob, down * across)
    bits, stride = out.view(f"u{out.itemsize}"), max(_GROUP // (column_bytes * columns), 1)
    for start in range(first_column, last_column, stride):
        stop = min(start + stride, last_column)
        left, right = start * columns, min(stop * columns, cell.width)
        data = _read_runs(blob, table, [(x * down + first_row, x * down + last_row) for x in range(start, stop)])
        size = column_bytes * (right - left)
        if cell.encoding != Encoding.RAW_TILES:
            packed, data = data, scratch("tiles", size)
            decompress_into(packed, data)
        elif len(data) != size:
            raise DamageError("raw tiles have the wrong length.")
        loops("codecs.tile_loops").place(
            data, cell.encoding == Encoding.GRADIENT_TILES, tile, (top, bottom, left, right), region, bits, corner
        )


def is_plain(cell: Cell) -> bool:
    return Encoding.RAW_TILES <= cell.encoding <= Encoding.ZSTD_TILES


def unpack_into(data: bytes, encoding: int, out: np.ndarray) -> None:
    """Fill `out` from plain tiles that are each as wide as it is."""
    if encoding == Encoding.ZSTD_TILES:
        decompress_into(data, out)
    elif len(data) == out.nbytes:
        out.data.cast("B")[:] = data
    else:
        raise DamageError("raw tiles have the wrong length.")


def _read_table(blob: Any, count: int) -> Any:
    """Lengths at even places and CRCs at odd ones."""
    size = blob.cell.size
    if count == 1:
        return 0, 0, size, blob.cell.crc
    start = size - 8 * (count + 1)
    data = blob.read_part(start, size)
    table = memoryview(data).cast("I")
    # The value's own CRC continues from that of its tiles, so it vouches for the table alone too.
    blob.check(data, start, table[-1], blob.cell.crc)
    return table


def _read_runs(blob: Any, table: Any, runs: list[tuple[int, int]]) -> np.ndarray:
    """The stored bytes of these ranges of tiles, end to end. Ranges that lie close together are read as one."""
    spans = [(table[2 * first], table[2 * last]) for first, last in runs]
    reads: list[list[int]] = []  # The first and last run of each.
    size, end = 0, -1
    for i, (start, stop) in enumerate(spans):
        if not end <= start <= stop <= blob.cell.size:
            raise DamageError("an image's tile table is out of order.")
        if i and start - end <= blob.gap:
            reads[-1][1], size = i, size + stop - end
        else:
            reads.append([i, i])
            size += stop - start
        end = stop
    if blob.held is not None:
        return np.frombuffer(bytearray().join([blob.held[start:stop] for start, stop in spans]), np.uint8)
    array = scratch("stored", size)
    buffer, filled = array.data, 0
    for first, last in reads:
        base = spans[first][0]
        piece = buffer[filled : filled + spans[last][1] - base]
        blob.read_into(base, piece, table[2 * runs[first][0] + 1], table[2 * runs[last][1] + 1])
        skipped = base - filled
        for start, stop in spans[first : last + 1]:
            if start - skipped != filled:
                buffer[filled : filled + stop - start] = piece[start - base : stop - base]
            filled += stop - start
    return array[:filled]
