"""What a JPEG file's markers say about its coefficients, in the form that the scan reader and writer take."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from shardrec.imagefiles.jpeg_markers import FrameHeader, Marker, Process, frame_header, segments
from shardrec.pixels.codecs.jpeg_tiles.layout import BLOCKS, SAMPLINGS, TILE, ZIGZAG, Sampling, scale_of

_MOST_SCANS = 64  # Each scan costs a pass over the image, however few bytes it has. Encoders write about ten.
_TABLE_BYTES = 16 + 256  # How many codes there are of each length, and then their symbols.
# One block of a unit. `rows` and `columns` count its component's blocks in a unit, and `y` and `x` place it among them.
# A tile has 2**`down_bits` by 2**`across_bits` blocks of that component. `dc` and `ac` are rows of `Scan.tables`.
BLOCK = np.dtype(
    [(name, np.int64) for name in ("component", "rows", "columns", "y", "x", "down_bits", "across_bits", "dc", "ac")]
)


class Scan(NamedTuple):
    """One pass over the image, which brings some bits of some frequencies. It has a round of `blocks` for each unit."""

    units_down: int
    units_across: int
    restart_interval: int  # In units. Without restart markers, it is the number of all units.
    blocks: np.ndarray
    tables: np.ndarray  # Four Huffman tables for the lowest frequency, and four for the others.
    positions: np.ndarray  # For each component, the positions in a tile of its frequencies, in the file's order.
    first: int  # The first and last frequency, in the file's order.
    last: int
    shift: int  # The low bits that are left to later scans.
    refines: bool  # Whether it adds one bit to what earlier scans brought.


@dataclass(frozen=True)
class Structure:
    height: int
    width: int
    unit: tuple[int, int]  # The height and width in pixels of the blocks that a scan of all components takes together.
    sampling: Sampling
    steps: bytes  # The quantisation steps: 64 for each component, by frequency.
    scans: list[Scan]
    starts: list[int]  # Where each scan's coded bytes begin.

    @property
    def shape(self) -> tuple[int, int, int]:
        """That of an array of all the tiles."""
        return -(-self.width // TILE), -(-self.height // TILE), scale_of(self.sampling).end


def structure(data: bytes) -> Structure | None:
    """Read a file, with or without its scans' coded bytes. The result is None unless tiles can hold such a file."""
    try:
        return _structure(data)
    except (EOFError, LookupError, ValueError, struct.error):
        return None


def _structure(data: bytes) -> Structure:
    frame = frame_header(data)
    sampling = _sampling(frame)
    huffman, interval = np.zeros((8, _TABLE_BYTES), np.uint8), 0
    quantisation: dict[int, bytes] = {}
    scans, starts = [], []
    for segment in segments(data):
        if segment.marker == Marker.HUFFMAN_TABLES:
            huffman = _with_tables(huffman, segment.body(data))
        elif segment.marker == Marker.QUANTISATION_TABLES:
            quantisation.update(_quantisation_tables(segment.body(data)))
        elif segment.marker == Marker.RESTART_INTERVAL:
            (interval,) = struct.unpack(">H", segment.body(data))
        elif segment.marker == Marker.SCAN:
            scans.append(_scan(segment.body(data), frame, sampling, huffman, interval))
            starts.append(segment.end)
            _require(len(scans) <= _MOST_SCANS and segment.end <= len(data))
    _require(bool(scans))
    steps = b"".join(quantisation[component.quantisation_table] for component in frame.components)
    unit = 8 * frame.components[0].vertical, 8 * frame.components[0].horizontal
    return Structure(frame.height, frame.width, unit, sampling, steps, scans, starts)


def _require(condition: bool) -> None:
    if not condition:
        raise ValueError("tiles cannot hold this file")


def _sampling(frame: FrameHeader) -> Sampling:
    _require(frame.process in (Process.SEQUENTIAL, Process.PROGRESSIVE) and not frame.arithmetic)
    _require(frame.precision == 8 and frame.height > 0 and frame.width > 0 and len(frame.components) in (1, 3))
    luma, *colours = factors = [(component.horizontal, component.vertical) for component in frame.components]
    _require(all(factor in (1, 2, 4) for pair in factors for factor in pair) and len(set(colours)) <= 1)
    sampling = Sampling(len(factors), luma[0] // factors[-1][0], luma[1] // factors[-1][1])
    _require(sampling in SAMPLINGS)
    return sampling


def _with_tables(tables: np.ndarray, body: bytes) -> np.ndarray:
    tables, start = tables.copy(), 0
    while start < len(body):
        kind, number = divmod(body[start], 16)
        size = 16 + sum(body[start + 1 : start + 17])
        _require(kind < 2 and number < 4 and size <= _TABLE_BYTES)
        tables[4 * kind + number, :size] = np.frombuffer(body, np.uint8, size, start + 1)
        start += 1 + size
    return tables


def _quantisation_tables(body: bytes) -> Iterator[tuple[int, bytes]]:
    """Each table's number and steps. Steps of two bytes are taken only where one byte would do."""
    start = 0
    while start < len(body):
        wide, number = divmod(body[start], 16)
        stored = np.frombuffer(body, ">u2" if wide else "u1", 64, start + 1)
        _require(stored.max() < 256)
        steps = np.empty(64, np.uint8)
        steps[ZIGZAG] = stored
        yield number, steps.tobytes()
        start += 1 + stored.nbytes


def _scan(body: bytes, frame: FrameHeader, sampling: Sampling, tables: np.ndarray, interval: int) -> Scan:
    members = list(struct.iter_unpack("BB", body[1:-3]))
    _require(0 < len(members) == body[0] <= len(frame.components))
    first, last, bits = body[-3:] if frame.process == Process.PROGRESSIVE else (0, 63, 0)
    _require(first <= last < 64 and bits % 16 < 14)
    _require(frame.process == Process.SEQUENTIAL or last == 0 or (first > 0 and len(members) == 1))
    blocks = []
    for id, choice in members:
        number = [component.id for component in frame.components].index(id)
        own, (across, down) = frame.components[number], sampling[1:] if number else (1, 1)
        rows, columns = (own.vertical, own.horizontal) if len(members) > 1 else (1, 1)
        tile_bits = [(BLOCKS // factor).bit_length() - 1 for factor in (down, across)]
        dc, ac = divmod(choice, 16)
        _require(dc < 4 and ac < 4)
        blocks += [(number, rows, columns, y, x, *tile_bits, dc, 4 + ac) for y in range(rows) for x in range(columns)]
    # All members of a scan cover the same pixels with a unit, so the last one stands for them.
    units_down, units_across = -(-frame.height // (8 * rows * down)), -(-frame.width // (8 * columns * across))
    units = units_down, units_across, interval or units_down * units_across
    positions = np.ascontiguousarray(scale_of(sampling).starts[:, ZIGZAG])
    return Scan(*units, np.array(blocks, BLOCK), tables, positions, first, last, bits % 16, bits >= 16)
