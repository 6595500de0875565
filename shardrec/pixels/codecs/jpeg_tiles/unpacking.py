"""From a tile's bytes to its coefficients.

One Huffman stream is slow to read, since no code can be found before the last one's length is known. So the tokens are
dealt out to four streams, which a CPU reads side by side.
"""

import numpy as np

from shardrec.pixels.codecs.jpeg_tiles.layout import LONGEST_TILE, ORIGIN
from shardrec.pixels.codecs.jpeg_tiles.tokens import LONGEST_CODE, LOOKUP, SKIPS, STEPS, TABLE_BITS, VALUES
from shardrec.pixels.compiled import U, compiled, inlined, signed
from shardrec.pixels.vectors import copy, leading_zeros, load_word

STREAMS, TURNS = 4, 5  # In a round, each stream takes this many turns, which one word of its bits is enough for.
ROUND = STREAMS * TURNS
HEADER = 2 * (STREAMS - 1)  # The bytes that give the lengths of all streams but the last.
PADDING = 8  # The bytes that must follow a tile in memory, so that a word can be loaded at its end.
# The last round may step past a tile's end, so an array of coefficients needs this length.
ROOM = LONGEST_TILE + ROUND * max(SKIPS)


@compiled
def unpack_tiles(
    data: np.ndarray, bounds: np.ndarray, starts: np.ndarray, blocks: np.ndarray, end: int, tiles: np.ndarray
) -> bool:
    """Decode every tile between `bounds` into the flat `tiles`. The result is whether all are valid."""
    coefficients = np.empty(ROOM, np.int16)
    for tile in range(len(bounds) - 1):
        if not unpack_tile(data, bounds[tile], bounds[tile + 1], end, coefficients):
            return False
        sum_differences(coefficients, starts, blocks)
        copy(coefficients, 0, tiles, tile * end, end)
    return True


@compiled
def unpack_tile(data: np.ndarray, start: int, stop: int, end: int, coefficients: np.ndarray) -> bool:
    """Decode the tile `data[start:stop]` up to position `end`. The result is whether the tile is valid."""
    if not (0 <= start <= stop - HEADER and stop + PADDING <= len(data)):
        return False
    for i in range(end):
        coefficients[U(i)] = 0
    lengths = load_word(data, start)
    # These count bits from the start of `data`.
    first = 8 * (start + HEADER)
    second = first + 8 * signed(lengths & U(0xFFFF))
    third = second + 8 * signed(lengths >> U(16) & U(0xFFFF))
    fourth = third + 8 * signed(lengths >> U(32) & U(0xFFFF))
    position = U(ORIGIN - 1)
    while position < U(end):
        if max(first, second, third, fourth) > 8 * stop:
            return False
        a, b, c, d = _word(data, first), _word(data, second), _word(data, third), _word(data, fourth)
        table = a & U((1 << TABLE_BITS) - 1)
        a >>= U(TABLE_BITS)
        for _ in range(TURNS):
            a, position = _take(a, table, position, coefficients)
            b, position = _take(b, table, position, coefficients)
            c, position = _take(c, table, position, coefficients)
            d, position = _take(d, table, position, coefficients)
        first, second = first + leading_zeros(a), second + leading_zeros(b)
        third, fourth = third + leading_zeros(c), fourth + leading_zeros(d)
    return True


@inlined
def _word(data: np.ndarray, bit: int) -> np.uint64:
    """A stream's next bits. The highest is set, so that the zeros shifted in above it count the bits that were used."""
    return load_word(data, bit >> 3) >> U(bit & 7) | U(1 << 63)


@inlined
def _take(word: np.uint64, table: np.uint64, position: np.uint64, coefficients: np.ndarray) -> tuple:
    entry = U(LOOKUP[table, word & U((1 << LONGEST_CODE) - 1)])
    token = entry >> U(8)
    position += STEPS[token]
    coefficients[position] += VALUES[token]
    return word >> (entry & U(63)), position


@inlined
def sum_differences(coefficients: np.ndarray, starts: np.ndarray, blocks: np.ndarray) -> None:
    """Restore the lowest frequency, which is stored as differences along the top row and down each column."""
    for component in range(len(starts)):
        start, columns = starts[component, 0], blocks[component, 1]
        stop = start + columns * blocks[component, 0]
        for i in range(start + 1, start + columns):
            coefficients[U(i)] += coefficients[U(i - 1)]
        for i in range(start + columns, stop):
            coefficients[U(i)] += coefficients[U(i - columns)]
