"""Walking the Huffman codes of a sequential JPEG (ITU T.81, annexes C and F). Positions count bits."""

from typing import Any

import numpy as np

from shardrec.pixels.compiled import U, compiled, inlined

_QUICK = 11  # Codes up to this long are found with one look-up.
_LONGEST_BLOCK = 64 * 32  # Bits.


@compiled
def copy_units(
    coded: np.ndarray,
    tables: np.ndarray,
    blocks: np.ndarray,
    interval: int,
    across: int,
    units: tuple[int, int, int, int],
    out: np.ndarray,
) -> int:
    """Write the scan of a rectangle (top, bottom, left, right) of units. Returns its length, or -1 if `coded` is odd.

    Each DC value is coded as a difference from the one before, so those are coded again; all else is copied.
    """
    words, restarts, end = _unescape(coded)
    quick = _quick_codes(tables)
    strides = _strides(quick, blocks[:, 2])
    read, written = np.zeros(4, np.int64), np.zeros(4, np.int64)  # The last DC value of each component.
    at = unit = 0
    writer = 0, 0, 0
    for row in range(units[0], units[1]):
        first = row * across + units[2]
        if interval:
            unit = max(unit, first - first % interval)
        while unit < row * across + units[3]:
            if interval and unit % interval == 0:
                if unit // interval >= len(restarts):
                    return -1
                at, read[:] = restarts[unit // interval], 0
            for block in range(len(blocks)):
                component = blocks[block, 0]
                at, difference = _read_dc(words, at, quick, tables, blocks[block, 1])
                start, at = at, _skip_ac(words, at, strides, quick, tables, blocks[block, 2])
                read[component] += difference
                if at > end or abs(read[component]) >= 1 << 13 or writer[0] + _LONGEST_BLOCK > len(out):
                    return -1
                if unit >= first:
                    writer = _write_dc(out, writer, read[component] - written[component])
                    written[component] = read[component]
                    for position in range(start, at, 24):
                        count = min(at - position, 24)
                        writer = _write(out, writer, _peek(words, position) >> 32 - count, count)
            unit += 1
    return _write(out, writer, 127, 7)[0]


@compiled
def _unescape(coded: np.ndarray) -> tuple[np.ndarray, np.ndarray, int]:
    """The scan as big-endian words, with room to read past it; where each restart interval starts; and its end."""
    words = np.zeros((len(coded) * 8 + 2 * _LONGEST_BLOCK) // 32 + 2, np.uint32)
    plain, restarts = words.view(np.uint8), np.empty(len(coded) // 2 + 1, np.uint32)
    count, found, escaped, restarts[0] = 0, 0, False, 0
    for byte in coded:
        if not escaped:
            plain[U(count ^ 3)] = byte
            count, escaped = count + 1, byte == 0xFF
        elif byte == 0:
            escaped = False
        elif byte == 0xD0 + found % 8:
            count, found, escaped = count - 1, found + 1, False
            restarts[found] = count
        else:
            break
    return words, restarts[: found + 1].astype(np.int64) * 8, count * 8


@compiled
def _quick_codes(tables: np.ndarray) -> np.ndarray:
    """For each table and each run of bits that starts with a short code: its symbol << 8 | its length."""
    quick = np.zeros((len(tables), 1 << _QUICK), np.uint16)
    for table in range(len(tables)):
        filled, symbol = 0, 16
        for length in range(1, _QUICK + 1):
            for _ in range(tables[table, length - 1]):
                quick[table, filled : filled + (1 << _QUICK - length)] = np.int64(tables[table, symbol]) << 8 | length
                filled, symbol = filled + (1 << _QUICK - length), symbol + 1
    return quick


@inlined
def _peek(words: np.ndarray, at: int) -> Any:
    """The next 32 bits."""
    pair = U(words[U(at >> 5)]) << U(32) | U(words[U((at >> 5) + 1)])
    return np.int64(pair << U(at & 31) >> U(32))


@inlined
def _code(bits: int, quick: np.ndarray, tables: np.ndarray, table: int) -> tuple[Any, Any]:
    """The symbol that `bits` start with, and its length, which is 0 if there is none."""
    entry = np.int64(quick[U(table), U(bits >> 32 - _QUICK)])
    if entry:
        return entry >> 8, entry & 255
    first, symbol = np.int64(0), np.int64(16)
    for length in range(1, 17):
        place, count = (bits >> 32 - length) - first, np.int64(tables[table, length - 1])
        if 0 <= place < count:
            return np.int64(tables[table, symbol + place]), length
        first, symbol = (first + count) << 1, symbol + count
    return 0, 0


@inlined
def _read_dc(words: np.ndarray, at: int, quick: np.ndarray, tables: np.ndarray, table: int) -> tuple[int, int]:
    bits = _peek(words, at)
    size, length = _code(bits, quick, tables, table)
    if not length or size > 15:
        return at, 1 << 20
    value = (bits >> 32 - length - size) & (1 << size) - 1
    return at + length + size, value if 2 * value >> size else value + 1 - (1 << size)


@inlined
def _skip_ac(words: np.ndarray, at: Any, strides: np.ndarray, quick: np.ndarray, tables: np.ndarray, table: int) -> int:
    coefficient = np.int64(1)
    while coefficient < 64:
        bits = _peek(words, at)
        stride = np.int64(strides[U(table), U(bits >> 32 - _QUICK)])
        if coefficient + (stride >> 8 & 127) < 64:
            at, coefficient = at + (stride & 255), coefficient + (stride >> 8)
            continue
        symbol, length = _code(bits, quick, tables, table)
        if not length:
            return 1 << 60
        at, coefficient = at + length + (symbol & 15), coefficient + _advance(symbol)
    return at


@inlined
def _advance(symbol: Any) -> Any:
    """How many coefficients an AC symbol stands for, or 128 if it ends the block."""
    return (symbol >> 4) + 1 if symbol & 15 or symbol == 0xF0 else 128


@compiled
def _strides(quick: np.ndarray, used: np.ndarray) -> np.ndarray:
    """For each run of bits, all the AC codes that it holds at once: their coefficients << 8 | their bits."""
    strides = np.empty(quick.shape, np.uint16)
    for table in range(len(quick)):
        for run in range((1 << _QUICK) * (used == table).any()):
            length = coefficients = np.int64(0)
            while length < _QUICK and coefficients < 32:
                entry = np.int64(quick[table, run << length & (1 << _QUICK) - 1])
                if not 0 < entry & 255 <= _QUICK - length:
                    break
                length, coefficients = length + (entry & 255) + (entry >> 8 & 15), coefficients + _advance(entry >> 8)
            strides[table, run] = coefficients << 8 | length if length else 127 << 8
    return strides


@inlined
def _write_dc(out: np.ndarray, writer: tuple[int, int, int], difference: int) -> tuple[int, int, int]:
    """With the table in which each size is its own four-bit code."""
    size = 0
    while abs(difference) >> size:
        size += 1
    return _write(out, writer, size << size | (difference - (difference < 0)) & (1 << size) - 1, 4 + size)


@inlined
def _write(out: np.ndarray, writer: tuple[int, int, int], value: int, count: int) -> tuple[int, int, int]:
    """`writer` is the bytes written, and the bits that wait for a whole byte with their number."""
    length, waiting, held = writer
    waiting, held = (waiting & 255) << count | value, held + count
    while held >= 8:
        held -= 8
        byte = waiting >> held & 255
        out[U(length)], out[U(length + 1)] = byte, 0
        length += 1 + (byte == 255)
    return length, waiting, held
