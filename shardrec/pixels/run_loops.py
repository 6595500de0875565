"""COCO's run-length encoding: alternating counts of 0 and 1, down each column in turn."""

import numpy as np

from shardrec.pixels.compiled import compiled


@compiled
def parse(text: np.ndarray) -> np.ndarray:
    """The counts in compressed RLE: five bits a character, and from the fourth on, less the count two before."""
    counts, found, value, shift = np.empty(len(text), np.int64), 0, 0, 0
    for character in text:
        bits = int(character) - 48
        if not 0 <= bits < 64 or shift > 35:
            return np.full(1, -1)
        value, shift = value | (bits & 31) << shift, shift + 5
        if not bits & 32:
            if bits & 16:
                value -= 1 << shift
            counts[found] = value + (counts[found - 2] if found > 2 else 0)
            found, value, shift = found + 1, 0, 0
    return np.full(1, -1) if shift else counts[:found]


@compiled
def paint(counts: np.ndarray, out: np.ndarray) -> None:
    """Fill the (H, W) `out` from counts that add up to its size."""
    height, position = out.shape[0], 0
    out[:] = 0
    for i in range(len(counts)):
        end = position + counts[i]
        while i % 2 and position < end:
            x, top = divmod(position, height)
            bottom = min(top + end - position, height)
            out[top, x] ^= 1
            if bottom < height:
                out[bottom, x] ^= 1
            position += bottom - top
        position = end
    # Only the ends of runs are marked so far, since walking down columns is slow.
    for y in range(1, height):
        row, above = out[y], out[y - 1]
        for x in range(len(row)):
            row[x] ^= above[x]
