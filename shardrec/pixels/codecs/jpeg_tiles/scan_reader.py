"""Reading a scan's coefficients into tiles, as annexes F and G of the JPEG standard describe it.

The bytes are not trusted, but they are not judged either: the writer proves that they can be rebuilt from the result.
So these loops check only what keeps them inside their arrays.
"""

from typing import Any

import numpy as np

from shardrec.pixels.codecs.jpeg_tiles.scans import Scan
from shardrec.pixels.compiled import U, compiled, inlined, signed
from shardrec.pixels.vectors import load_word, reversed_bytes, store_word

_QUICK_BITS = 10  # A code of up to this length is searched for once, and from then on is looked up.
_PADDING = 512  # No block reads this many bytes.


@inlined
def locate(block: Any, unit_row: int, unit_column: int, tiles_down: int) -> tuple[int, int]:
    """The number of a block's tile, and the block's number among those of its component in that tile."""
    y, x = unit_row * block.rows + block.y, unit_column * block.columns + block.x
    tile_row, tile_column = y >> block.down_bits, x >> block.across_bits
    y, x = y - (tile_row << block.down_bits), x - (tile_column << block.across_bits)
    return tile_column * tiles_down + tile_row, (y << block.across_bits) + x


@inlined
def has_full_byte(word: np.uint64) -> bool:
    """Whether a byte is 0xFF, which a scan escapes. It is the only value whose high bit is cleared by adding 1."""
    return word & ~(word + U(0x0101010101010101)) & U(0x8080808080808080) != 0


@compiled
def read_scan(coded: np.ndarray, scan: Scan, tiles: np.ndarray, shape: tuple[int, int, int]) -> int:
    """Add the scan that `coded` starts with to the flat `tiles`. Returns how many whole bytes it took, or -1."""
    data, known = np.empty(len(coded) + _PADDING, np.uint8), np.zeros((8, 1 << _QUICK_BITS), np.uint32)
    size = _unescape(coded, data)
    whole_bytes = _read_units(data, size, scan, known, np.empty(3, np.int64), tiles, shape) >> 3
    if whole_bytes < 0:
        return -1
    restarts, escapes = (scan.units_down * scan.units_across - 1) // scan.restart_interval, 0
    for i in range(whole_bytes):
        escapes += data[U(i)] == 0xFF
    return whole_bytes + escapes + 2 * restarts


@inlined
def _unescape(coded: np.ndarray, data: np.ndarray) -> int:
    """Copy the bytes up to the next marker, without restart markers and the 0 after each 0xFF. Returns how many."""
    i = size = 0
    while i < len(coded):
        data[U(size)] = byte = coded[U(i)]
        if i + 8 <= len(coded) and not has_full_byte(load_word(coded, i)):
            store_word(data, size, load_word(coded, i))
            i, size = i + 8, size + 8
        elif byte != 0xFF:
            i, size = i + 1, size + 1
        elif i + 1 < len(coded) and (coded[i + 1] == 0 or coded[i + 1] & 0xF8 == 0xD0):
            i, size = i + 2, size + (coded[i + 1] == 0)
        else:
            break
    for i in range(size, size + _PADDING):
        data[i] = 0
    return size


@inlined
def _read_units(
    data: np.ndarray, size: int, scan: Scan, known: np.ndarray, predictions: np.ndarray, tiles: np.ndarray, shape: tuple
) -> int:
    """Returns the number of bits that were read, or -1 if there are too few."""
    bit = empty_blocks = until_restart = 0
    for unit_row in range(scan.units_down):
        for unit_column in range(scan.units_across):
            if until_restart == 0:
                bit, until_restart = (bit + 7) & ~7, scan.restart_interval
                predictions[0] = predictions[1] = predictions[2] = empty_blocks = 0
            until_restart -= 1
            for block in scan.blocks:
                tile, number = locate(block, unit_row, unit_column, shape[1])
                own = tiles[tile * shape[2] + number :]
                positions, table = scan.positions[block.component], (scan.tables[block.ac], known[block.ac])
                if scan.first == 0 and scan.refines:
                    own[positions[0]] |= _bits(_word(data, bit), 1) << scan.shift
                    bit += 1
                elif scan.first == 0:
                    symbol, word, bit = _symbol(data, bit, (scan.tables[block.dc], known[block.dc]))
                    predictions[block.component] += _with_sign(word, symbol & 15)
                    own[positions[0]] = predictions[block.component] << scan.shift
                    bit += symbol & 15
                if scan.last and scan.refines:
                    bit, empty_blocks = _refine_band(data, bit, table, scan, own, positions, empty_blocks)
                elif empty_blocks:
                    empty_blocks -= 1
                elif scan.last:
                    bit, empty_blocks = _read_band(data, bit, table, scan, own, positions)
                if bit > 8 * size:
                    return -1
    return bit


@inlined
def _read_band(data: np.ndarray, bit: int, table: tuple, scan: Scan, block: np.ndarray, positions: np.ndarray) -> tuple:
    """Read a block's higher frequencies. Returns the next bit, and how many of the next blocks have none."""
    k, word = max(scan.first, 1), _word(data, bit)
    while k <= scan.last:
        # The next word is cut from one that starts here, so that loading it need not wait for this symbol.
        fresh, entry = _word(data, bit), _entry(word, table)
        zeros, size, length = entry >> 20, entry >> 16 & 15, entry >> 8 & 63
        if size == 0 and zeros < 15:
            return bit + length + zeros, (1 << zeros) + _bits(fresh << U(length), zeros) - 1
        k += zeros
        block[U(positions[k & 63])] = _with_sign(fresh << U(length), size) << scan.shift
        k, bit, word = k + 1, bit + (entry & 63), fresh << U(entry & 63)
    return bit, 0


@inlined
def _refine_band(
    data: np.ndarray, bit: int, table: tuple, scan: Scan, block: np.ndarray, positions: np.ndarray, empty_blocks: int
) -> tuple:
    """Add a bit to a block's higher frequencies. `empty_blocks` counts those in which no further one leaves zero."""
    k, one = scan.first, 1 << scan.shift
    while k <= scan.last:
        zeros, new = 64, 0
        if not empty_blocks:
            symbol, word, bit = _symbol(data, bit, table)
            if symbol & 15:
                zeros, new, bit = symbol >> 4, one if _bits(word, 1) else -one, bit + 1
            elif symbol == 0xF0:
                zeros = 15
            else:
                empty_blocks, bit = (1 << (symbol >> 4)) + _bits(word, symbol >> 4), bit + (symbol >> 4)
        while k <= scan.last and zeros >= 0:
            value = block[positions[k]]
            if value:
                block[positions[k]] += _bits(_word(data, bit), 1) * (one if value > 0 else -one)
                bit += 1
            else:
                block[positions[k]] = 0 if zeros else new
                zeros -= 1
            k += 1
    return bit, max(empty_blocks - 1, 0)


@inlined
def _symbol(data: np.ndarray, bit: int, table: tuple) -> tuple:
    """The next Huffman symbol, the bits that follow it, and where they start."""
    word = _word(data, bit)
    entry = _entry(word, table)
    length = entry >> 8 & 63
    return entry >> 16, word << U(length), bit + length


@inlined
def _entry(word: np.uint64, table: tuple) -> int:
    """Three bytes, from high to low: the next symbol, its code's length, and that length with the value's bits."""
    definition, known = table
    prefix = word >> U(64 - _QUICK_BITS)
    if known[prefix]:
        return signed(known[prefix])
    symbol, length = _search(definition, word)
    entry = symbol << 16 | length << 8 | length + (symbol & 15)
    if length <= _QUICK_BITS:
        known[prefix] = entry
    return entry


@inlined
def _search(definition: np.ndarray, word: np.uint64) -> tuple[int, int]:
    """The symbol whose code `word` starts with, and the code's length."""
    first_code = seen = 0
    for length in range(1, 17):
        rank, count = _bits(word, length) - first_code, definition[length - 1]
        if 0 <= rank < count:
            return signed(definition[16 + seen + rank]), length
        first_code, seen = 2 * (first_code + count), seen + count
    return 0, 16


@inlined
def _word(data: np.ndarray, bit: int) -> np.uint64:
    """At least 57 bits from `bit` on, with the first one highest."""
    return reversed_bytes(load_word(data, bit >> 3)) << U(bit & 7)


@inlined
def _bits(word: np.uint64, count: int) -> int:
    return signed(word >> U(1) >> U(63 - count))


@inlined
def _with_sign(word: np.uint64, count: int) -> int:
    """A number of `count` bits, of which the first is 0 if it is negative."""
    negative = ~signed(word) >> 63
    return _bits(word, count) + (negative & 1 - (1 << count))
