"""The table at the end of a tiled value, by which any run of tiles is found, and checked with one CRC."""

from collections.abc import Sequence

import numpy as np

from shardrec.format.packing import crc
from shardrec.format.values import Span, StoredValue


def with_table(tiles: Sequence[bytes], head: bytes = b"") -> bytes:
    """The tiles end to end and, if there are several, the length and the CRC of all that comes before each.

    `head` is what every tile needs for decoding. It lies just before the table, and is read with it.
    """
    if len(tiles) == 1:
        return tiles[0]
    entries = [(0, 0)]
    for tile in tiles:
        length, running_crc = entries[-1]
        entries.append((length + len(tile), crc(tile, running_crc)))
    return b"".join([*tiles, head, np.array(entries).astype("<u4").tobytes()])


class TileTable:
    """The table of a value that has `count` tiles."""

    def __init__(self, value: StoredValue, count: int, head_size: int = 0) -> None:
        self.starts: Sequence[int] = 0, value.cell.size
        self._crcs: Sequence[int] = 0, value.cell.crc
        self.head = b""
        if count > 1:
            tail = value.read_tail(head_size + 8 * (count + 1))
            self.head, entries = tail[:head_size], memoryview(tail)[head_size:].cast("I")
            self.starts, self._crcs = entries[::2], entries[1::2]

    def span(self, first: int, stop: int) -> Span:
        """Where the tiles from `first` up to `stop` lie."""
        return Span(self.starts[first], self.starts[stop], self._crcs[first], self._crcs[stop])
