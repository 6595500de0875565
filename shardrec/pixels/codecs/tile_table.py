"""The table at the end of a tiled value, by which any run of tiles is found, and checked with one CRC."""

from collections.abc import Sequence

import numpy as np

from shardrec.format.packing import crc
from shardrec.format.values import Span, StoredValue


def with_table(tiles: Sequence[bytes]) -> bytes:
    """The tiles end to end and, if there are several, the length and the CRC of all that comes before each."""
    if len(tiles) == 1:
        return tiles[0]
    entries = [(0, 0)]
    for tile in tiles:
        length, running_crc = entries[-1]
        entries.append((length + len(tile), crc(tile, running_crc)))
    return b"".join([*tiles, np.array(entries).astype("<u4").tobytes()])


class TileTable:
    """The table of a value that has `count` tiles."""

    def __init__(self, value: StoredValue, count: int) -> None:
        self._starts: Sequence[int] = 0, value.cell.size
        self._crcs: Sequence[int] = 0, value.cell.crc
        if count > 1:
            entries = memoryview(value.read_tail(8 * (count + 1))).cast("I")
            self._starts, self._crcs = entries[::2], entries[1::2]

    def span(self, first: int, stop: int) -> Span:
        """Where the tiles from `first` up to `stop` lie."""
        return Span(self._starts[first], self._starts[stop], self._crcs[first], self._crcs[stop])
