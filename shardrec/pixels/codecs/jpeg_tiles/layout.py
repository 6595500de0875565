"""Where each coefficient lies in its tile.

A tile is an array of int16. It holds one frequency of all its blocks, then the next frequency, lowest first. That lets
the inverse transform work on many blocks at once, and lets a reduced scale stop early.
"""

import functools
from typing import NamedTuple

import numpy as np

TILE = 64  # The side of a tile, in pixels.
BLOCKS = TILE // 8  # The same in blocks, for a component that is not subsampled.
GROUP = 16  # The blocks that vector instructions work on together. Each component of a tile has whole groups.
# A tile's array starts with unused entries, since its tokens start one position before its first coefficient.
ORIGIN = 16
LONGEST_TILE = ORIGIN + 3 * TILE * TILE
# A frequency's number is 8 v + u, where u counts across and v counts down.
_FREQUENCIES = [(v, u) for v in range(8) for u in range(8)]
# The frequencies in the order of a JPEG file, which runs to and fro along the diagonals.
ZIGZAG = np.array([8 * v + u for v, u in sorted(_FREQUENCIES, key=lambda f: (sum(f), f[1 - sum(f) % 2]))])

Region = tuple[int, int, int, int]  # Top, bottom, left and right.


class Sampling(NamedTuple):
    components: int
    across: int  # How many pixels across and down share one sample of colour.
    down: int


SAMPLINGS = frozenset({(1, 1, 1), (3, 1, 1), (3, 2, 1), (3, 1, 2), (3, 2, 2), (3, 4, 1)})


class Scale(NamedTuple):
    """How a tile is laid out, and how it is decoded at one scale. The arrays have a row for each component."""

    blocks: np.ndarray  # How many blocks a tile has down and across.
    starts: np.ndarray  # For each frequency, the position of the first block's coefficient.
    end: int  # The position that follows all frequencies that this scale needs.
    size: int  # The side that a block of Y is decoded to.
    colour_size: int  # The same for Cb and Cr. Subsampled colour is reduced less, which spares enlarging it again.
    across: int  # How many pixels of the result share one decoded sample of colour.
    down: int
    reach: int  # 1 if colour is interpolated. At the smallest scale that would only blur it, so this is 0.


@functools.cache
def scale_of(sampling: Sampling, reduce: int = 1) -> Scale:
    """The layout of one of `SAMPLINGS`, to be decoded 1, 2, 4 or 8 times smaller."""
    components, across, down = sampling
    blocks = BLOCKS // np.array([(1, 1), (down, across), (down, across)][:components], np.int64)
    size = 8 // reduce
    colour_size = min(size * min(across, down), 8)

    def rank(entry: tuple[int, int, int]) -> tuple[int, ...]:
        component, v, u = entry
        shell = max(u, v).bit_length()
        return shell, component == 0, u + v, v, component

    starts, position, end = np.zeros((components, 64), np.int64), ORIGIN, 0
    for component, v, u in sorted(((c, v, u) for c in range(components) for v, u in _FREQUENCIES), key=rank):
        starts[component, 8 * v + u] = position
        position += int(blocks[component].prod())
        if max(u, v) < (colour_size if component else size):
            end = position
    shared = across * size // colour_size, down * size // colour_size
    return Scale(blocks, starts, end, size, colour_size, *shared, int(size > 1))
