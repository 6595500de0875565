"""Masks as runs. COCO's run-length encoding is alternating counts of 0 and 1, down each column in turn."""

import numpy as np

from shardrec.pixels.compiled import U, compiled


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
def paint(counts: np.ndarray, row_edges: np.ndarray, column_edges: np.ndarray, out: np.ndarray) -> None:
    """Fill the 2-D `out` from counts that add up to the source's size.

    Source row i is shown by the rows of `out` between `row_edges[i]` and `row_edges[i + 1]`, and columns likewise.
    """
    height, position = len(row_edges) - 1, 0
    flat = out.reshape(-1)
    for i in range(len(flat)):
        flat[i] = 0
    top, bottom, left, right = len(out), 0, out.shape[1], 0  # These grow round all that is drawn.
    for i in range(len(counts)):
        end = position + counts[i]
        while i % 2 and position < end:
            x, first = divmod(position, height)
            last = min(first + end - position, height)
            position += last - first
            upper, lower = min(row_edges[first], row_edges[last]), max(row_edges[first], row_edges[last])
            start, stop = min(column_edges[x], column_edges[x + 1]), max(column_edges[x], column_edges[x + 1])
            if upper < lower and start < stop:
                top, bottom, left, right = min(top, upper), max(bottom, lower), min(left, start), max(right, stop)
                for column in range(start, stop):
                    out[upper, column] ^= 1
                    if lower < len(out):
                        out[lower, column] ^= 1
        position = end
    # Only the ends of runs are marked so far, since walking down columns is slow.
    for y in range(top + 1, min(bottom + 1, len(out))):
        row, above = out[y, left:right], out[y - 1, left:right]
        for x in range(len(row)):
            row[x] ^= above[x]


@compiled
def count_shown(ids: np.ndarray, row_edges: np.ndarray, column_edges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The ids of a 2-D mask, and how many output pixels show each. The edges are as for `paint`."""
    found, pixels = [ids[0, 0]], [0]
    for y in range(len(ids)):
        row, height, start = ids[y], abs(row_edges[y + 1] - row_edges[y]), 0
        while height and start < len(row):
            id, stop = row[start], start + 1
            while stop < len(row) and row[U(stop)] == id:
                stop += 1
            if id not in found:
                found.append(id)
                pixels.append(0)
            pixels[found.index(id)] += height * abs(column_edges[stop] - column_edges[start])
            start = stop
    return np.array(found), np.array(pixels)
