"""Cutting a part out of a JPEG without decoding it, so that a crop pays only for its own blocks.

No binding of libjpeg-turbo with wheels offers its partial decoding. The blocks are copied bit for bit into a smaller
JPEG, which decodes to the same pixels.
"""

import struct
from typing import NamedTuple

import numpy as np

from shardrec.buffers import scratch

_FRAMES, _HUFFMAN, _RESTARTS, _SCAN = (0xC0, 0xC1), 0xC4, 0xDD, 0xDA
_OTHER_FRAMES = frozenset(range(0xC2, 0xD0)) - {_HUFFMAN}
# What the smaller file needs besides the original's header: no restarts, and DC tables with a code for every size.
_DC_TABLES = b"".join(bytes([number, 0, 0, 0, 15, *[0] * 12, *range(15)]) for number in range(4))
_OVERRIDES = b"\xff\xdd\0\4\0\0\xff\xc4" + struct.pack(">H", 2 + len(_DC_TABLES)) + _DC_TABLES


class Part(NamedTuple):
    data: bytes
    corner: tuple[int, int]
    size: tuple[int, int]


class _Header(NamedTuple):
    size_at: int
    scan_at: int
    data_at: int
    unit: tuple[int, int]  # The pixels that one round of blocks covers.
    blocks: list[tuple[int, int, int]]  # For each block of a round: its component, DC table and AC table.
    tables: np.ndarray  # For each of 4 DC and 4 AC tables: 16 counts of codes by length, then their symbols.
    interval: int


def cut(data: bytes, size: tuple[int, int], region: tuple[int, int, int, int]) -> Part | None:
    """A JPEG that covers `region` (top, bottom, left, right), or None if decoding all of `data` is as good."""
    top, bottom, left, right = region
    # Stepping over the blocks down to the region's end takes up to about half as long as decoding them.
    if (bottom - top) * (right - left) / (size[0] * size[1]) + 0.5 * bottom / size[0] > 0.75:
        return None
    try:
        header = _header(data)
    except (LookupError, ValueError, struct.error):
        return None
    if header is None or struct.unpack_from(">HH", data, header.size_at) != size:
        return None
    rows, columns = header.unit
    units = top // rows, -(-bottom // rows), left // columns, -(-right // columns)
    corner = units[0] * rows, units[2] * columns
    kept = min(units[1] * rows, size[0]) - corner[0], min(units[3] * columns, size[1]) - corner[1]
    coded = np.frombuffer(data, np.uint8, offset=header.data_at)
    blocks, across = np.array(header.blocks), -(-size[1] // columns)
    # Every byte may need escaping, and every block may get a longer DC code.
    out = scratch("jpeg", 2 * len(coded) + 6 * len(blocks) * (units[1] - units[0]) * (units[3] - units[2]) + 4096)
    import shardrec.pixels.codecs.jpeg_loops as loops

    count = loops.copy_units(coded, header.tables, blocks, header.interval, across, units, out)
    if count < 0:
        return None
    frame = data[: header.size_at], struct.pack(">HH", *kept), data[header.size_at + 4 : header.scan_at]
    scan = data[header.scan_at : header.data_at], out.data[:count], b"\xff\xd9"
    return Part(b"".join([*frame, _OVERRIDES, *scan]), corner, kept)


def _header(data: bytes) -> _Header | None:
    """None unless the file is sequential, Huffman-coded and has one scan."""
    at, size_at, interval, tables = 2, 0, 0, np.zeros((8, 16 + 256), np.uint8)
    while True:
        mark, kind, length = struct.unpack_from(">BBH", data, at)
        if mark != 0xFF or kind in (0, 0xFF) or kind in _OTHER_FRAMES:
            return None
        start, end = at + 4, at + 2 + length
        if kind == _SCAN:
            break
        if kind in _FRAMES:
            size_at = start + 1
        elif kind == _RESTARTS:
            (interval,) = struct.unpack_from(">H", data, start)
        while kind == _HUFFMAN and start < end:
            count = 16 + sum(data[start + 1 : start + 17])
            tables[data[start] >> 2 | data[start] & 3, :count] = np.frombuffer(data, np.uint8, count, start + 1)
            start += 1 + count
        at = end
    components = data[size_at + 5 : size_at + 5 + 3 * data[size_at + 4]]
    scan = data[start + 1 : start + 1 + 2 * data[start]]
    if not size_at or components[::3] != scan[::2] or not 1 <= len(scan) // 2 <= 4:
        return None
    sampling = [(factors & 15, factors >> 4) for factors in components[1::3]] if len(scan) > 2 else [(1, 1)]
    blocks = [
        (component, choice >> 4 & 3, 4 + (choice & 3))
        for component, (choice, (down, across)) in enumerate(zip(scan[1::2], sampling))
        for _ in range(down * across)
    ]
    unit = 8 * max(down for down, _ in sampling), 8 * max(across for _, across in sampling)
    return _Header(size_at, at, end, unit, blocks, tables, interval) if blocks and end < len(data) else None
