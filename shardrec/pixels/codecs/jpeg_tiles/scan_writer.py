"""Coding a scan again from its coefficients, with the choices that libjpeg makes.

Codes are first listed as items, each its bits shifted left by 8 plus their number, and are then written out together.
The code for a run of empty blocks comes before bits that are known earlier, so a place in the list is kept for it.
"""

import numpy as np

from shardrec.pixels.codecs.jpeg_tiles.layout import BLOCKS, GROUP, ORIGIN
from shardrec.pixels.codecs.jpeg_tiles.scan_reader import has_full_byte, locate
from shardrec.pixels.codecs.jpeg_tiles.scans import Scan
from shardrec.pixels.compiled import U, compiled, inlined, signed
from shardrec.pixels.vectors import (
    Memory,
    Vector,
    leading_zeros,
    reversed_bytes,
    store_word,
    traced,
    trailing_zeros,
)

SPARE_BYTES = 16  # The output must be this much longer than the scan.
_LONGEST_RUN = 0x7FFF  # Of empty blocks.
_MOST_HELD_BITS = 937  # libjpeg ends a run of empty blocks when it holds more refining bits than this.
_BATCH = 2048  # Items are written out when there are more than this. A block adds fewer than 256.
_RESTART = -8  # The item for restart marker 0. Those for 1 to 7 follow it.
_ZEROS = 0xF0  # The symbol for sixteen zeros.
_MARKS = ORIGIN + 3 * BLOCKS**2  # A block's mark has the position of its lowest frequency, so a tile needs this many.


@compiled
def write_scan(scan: Scan, tiles: np.ndarray, shape: tuple[int, int, int], out: np.ndarray) -> int:
    """Write the scan's whole bytes from the flat `tiles`. Returns how many, or -1 if `out` is too short."""
    codes, items = np.empty((8, 256), np.int64), np.empty(_BATCH + 256, np.int64)
    for table in range(8):
        _fill_codes(scan.tables[table], codes[table])
    marks = np.empty(shape[0] * shape[1] * _MARKS, np.int64)
    _mark(scan, tiles, shape[2], marks)
    return _write_units(scan, tiles, shape, codes, marks, items, np.empty(3, np.int64), out)


@inlined
def _fill_codes(definition: np.ndarray, codes: np.ndarray) -> None:
    """Each symbol's item. One without a code gets no bits, so the result will not match the file."""
    for symbol in range(256):
        codes[symbol] = 0
    code = seen = 0
    for length in range(1, 17):
        for _ in range(definition[length - 1]):
            codes[definition[16 + seen]] = (code & (1 << length) - 1) << 8 | length
            code, seen = code + 1, seen + 1
        code <<= 1


@inlined
def _mark(scan: Scan, tiles: np.ndarray, length: int, marks: np.ndarray) -> None:
    """Give each block a bit for each of its frequencies that is not zero at the scan's precision."""
    for block in scan.blocks:
        if scan.last and block.y == block.x == 0:
            positions = scan.positions[block.component]
            for tile in range(len(tiles) // length):
                for first in range(0, 1 << block.down_bits + block.across_bits, GROUP):
                    mark = tile * _MARKS + positions[0] + first
                    _mark_group(tiles, tile * length + first, positions, (1 << scan.shift) - 1, marks, mark)


@traced
def _mark_group(tiles: Memory, start: Vector, positions: Memory, below: Vector, marks: Memory, mark: Vector) -> None:
    quarters = []
    for first in range(0, 64, 16):
        rows = (tiles.load(start + positions.load(k), GROUP) for k in range(first, first + 16))
        bits = [(row + below).exceeds(below * 2).cast(16) & 1 << i for i, row in enumerate(rows)]
        quarters.append(sum(bits[1:], bits[0]).cast(64, signed=False) << first)
    marks.store(mark, sum(quarters[1:], quarters[0]))


@inlined
def _write_units(
    scan: Scan, tiles: np.ndarray, shape: tuple, codes: np.ndarray, marks: np.ndarray, items: np.ndarray,
    predictions: np.ndarray, out: np.ndarray,
) -> int:  # fmt: skip
    longest_run = _LONGEST_RUN if scan.first else 1
    band = (2 << scan.last) - (1 << max(scan.first, 1))  # The marks of the scan's higher frequencies.
    count = run = run_item = restarts = 0  # A run of empty blocks is open if `run` is not 0.
    written, until_restart = (0, U(0), 0), scan.restart_interval
    predictions[0] = predictions[1] = predictions[2] = 0
    for unit_row in range(scan.units_down):
        for unit_column in range(scan.units_across):
            if until_restart == 0:
                items[count] = _RESTART + restarts % 8
                count, restarts, until_restart = count + 1, restarts + 1, scan.restart_interval
                predictions[0] = predictions[1] = predictions[2] = run = 0
            until_restart -= 1
            for block in scan.blocks:
                tile, number = locate(block, unit_row, unit_column, shape[1])
                own, positions = tiles[tile * shape[2] + number :], scan.positions[block.component]
                if scan.first == 0:
                    value = own[positions[0]] >> scan.shift
                    difference, predictions[block.component] = value - predictions[block.component], value
                    items[count] = (value & 1) << 8 | 1 if scan.refines else _number(codes[block.dc], 0, difference, 0)
                    count += 1
                if scan.last:
                    found, before = marks[tile * _MARKS + positions[0] + number] & band, count
                    if scan.refines:
                        count, last, held = _list_refinement(scan, own, positions, found, codes[block.ac], items, count)
                    else:
                        count, last, held = _list_band(scan, own, positions, found, codes[block.ac], items, count)
                    run = 0 if count > before else run
                    if last < scan.last:
                        if run == 0:
                            run_item, count = count, count + 1
                        run, count = run + 1, _list_bits(held, items, count)
                        size = 63 - leading_zeros(U(run))
                        items[run_item] = _followed_by(codes[block.ac, size << 4], run, size)
                        if run == longest_run or count - run_item - 1 > _MOST_HELD_BITS:
                            run = 0
                if count > _BATCH:
                    settled = run_item if run else count
                    written = _write_items(items, settled, out, written)
                    for i in range(settled, count):
                        items[i - settled] = items[i]
                    count, run_item = count - settled, 0
                    if written[0] < 0:
                        return -1
    return _write_items(items, count, out, written)[0]


@inlined
def _list_band(
    scan: Scan, block: np.ndarray, positions: np.ndarray, found: int, codes: np.ndarray, items: np.ndarray, count: int
) -> tuple[int, int, int]:
    """List the frequencies that are marked in `found`. Returns the new count, the last of them, and no held bits."""
    last = max(scan.first, 1) - 1
    while found:
        k, found = trailing_zeros(U(found)), found & found - 1
        zeros = k - last - 1
        while zeros > 15:
            items[U(count)] = codes[_ZEROS]
            count, zeros = count + 1, zeros - 16
        items[U(count)] = _number(codes, zeros, signed(block[U(positions[U(k)])]), scan.shift)
        count, last = count + 1, k
    return count, last, 1


@inlined
def _list_refinement(
    scan: Scan, block: np.ndarray, positions: np.ndarray, found: int, codes: np.ndarray, items: np.ndarray, count: int
) -> tuple[int, int, int]:
    """Like `_list_band`, for one more bit. Returns the count, the last new frequency, and the held bits.

    The bit of a coefficient that is known already is held until the next code. Held bits follow a number's highest 1.
    """
    remaining, last_new = found, 0
    while remaining:
        k, remaining = trailing_zeros(U(remaining)), remaining & remaining - 1
        if abs(signed(block[positions[k]])) >> scan.shift == 1:
            last_new = k
    previous, zeros, held = scan.first - 1, 0, 1
    while found:
        k, found = trailing_zeros(U(found)), found & found - 1
        value = signed(block[positions[k]])
        zeros, previous, magnitude = zeros + k - previous - 1, k, abs(value) >> scan.shift
        while zeros > 15 and k <= last_new:
            items[count] = codes[_ZEROS]
            count, zeros, held = _list_bits(held, items, count + 1), zeros - 16, 1
        if magnitude == 1:
            items[count] = _number(codes, zeros, value, scan.shift)
            count, zeros, held = _list_bits(held, items, count + 1), 0, 1
        else:
            held = held << 1 | magnitude & 1
    return count, last_new, held


@inlined
def _list_bits(held: int, items: np.ndarray, count: int) -> int:
    for place in range(62 - leading_zeros(U(held)), -1, -1):
        items[count] = (held >> place & 1) << 8 | 1
        count += 1
    return count


@inlined
def _number(codes: np.ndarray, zeros: int, value: int, shift: int) -> int:
    """The item for a value that follows up to 15 zeros, without the lowest `shift` bits of its magnitude."""
    magnitude = abs(value) >> shift
    size = 64 - leading_zeros(U(magnitude)) & 15
    return _followed_by(codes[U(zeros << 4 | size)], magnitude ^ value >> 63, size)


@inlined
def _followed_by(item: int, bits: int, count: int) -> int:
    """An item with the lowest `count` of `bits` appended."""
    return (item >> 8 << count | bits & (1 << count) - 1) << 8 | (item & 255) + count


@inlined
def _write_items(items: np.ndarray, count: int, out: np.ndarray, written: tuple) -> tuple:
    """`written` is the bytes in `out`, or -1 if it is full, and then the bits that await a whole byte, and how many."""
    (size, bits, pending), i = written, 0
    while i < count:
        if size + SPARE_BYTES > len(out):
            return -1, bits, pending
        first = items[U(i)]
        if first < 0:
            length = -pending & 7
            bits, pending, i = bits << U(length) | U((1 << length) - 1), pending + length, i + 1
        else:
            # Four items nearly always fit in the word. A restart's low byte is so large that it never does.
            for _ in range(4):
                if i == count or pending + (items[U(i)] & 255) > 63:
                    break
                length = items[U(i)] & 63
                bits, pending, i = bits << U(length) | U(items[U(i)] >> 8), pending + length, i + 1
        whole, word = pending >> 3, reversed_bytes(bits << U(1) << U(63 - pending))
        pending &= 7
        if has_full_byte(word):
            for place in range(whole):
                out[size], out[size + 1] = word >> U(8 * place), 0
                size += 1 + (out[size] == 0xFF)
        else:
            store_word(out, size, word)
            size += whole
        if first < 0:
            out[size], out[size + 1] = 0xFF, 0xD0 + first - _RESTART
            size += 2
    return size, bits, pending
