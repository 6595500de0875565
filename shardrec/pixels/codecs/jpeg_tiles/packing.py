"""From coefficients to a tile's bytes. `unpacking` is the way back."""

import numpy as np

from shardrec.pixels.codecs.jpeg_tiles.layout import LONGEST_TILE, ORIGIN, TILE
from shardrec.pixels.codecs.jpeg_tiles.tokens import COARSE, CODES, FINE, LENGTHS, SKIPS, STEPS, TABLE_BITS, VALUES
from shardrec.pixels.codecs.jpeg_tiles.unpacking import HEADER, ROUND, STREAMS
from shardrec.pixels.compiled import U, compiled, inlined, signed
from shardrec.pixels.vectors import Memory, Vector, copy, store_word, traced, trailing_zeros

_MOST_TOKENS = 3 * LONGEST_TILE  # A tile with more would be far larger than its part of the file.
_STREAM_ROOM = _MOST_TOKENS // 2  # In bytes.
_NO_TOKEN = 255  # It also fills the last round, where it has a code of no bits.
_TOKENS = {(int(step), int(value)): token for token, (step, value) in enumerate(zip(STEPS, VALUES))}
_FAR = 1 + max(step for step, value in _TOKENS if value)  # No token with a value has this step.
_DIRECT = np.array(
    [[_TOKENS.get((step, value), _NO_TOKEN) for value in range(-FINE, FINE + 1)] for step in range(_FAR + 1)], np.uint8
)
# For each distance, the token of the longest skip that is no longer. For each multiple, the same for coarse values.
_SKIP = np.array([_TOKENS[skip, 0] for skip in SKIPS], np.uint8).repeat(np.diff([0, *SKIPS[1:], max(SKIPS) + 1]))
_COARSE = np.array([_TOKENS[0, value] for value in COARSE], np.uint8).repeat(np.diff([0, *COARSE[1:], max(COARSE) + 1]))
_LENGTHS, _CODES = (np.pad(table, ((0, 0), (0, 256 - table.shape[1]))) for table in (LENGTHS, CODES))
# A token's length in each of the eight tables, as the bytes of one word. A round's sum still fits in those bytes.
_COSTS = np.ascontiguousarray(_LENGTHS.T).view(np.uint64).ravel()
_MISSING = np.pad(np.where(LENGTHS.T, 0, 255).astype(np.uint8).copy().view(np.uint64).ravel(), (0, 256 - len(STEPS)))


@inlined
def _take_differences(tile: np.ndarray, starts: np.ndarray, blocks: np.ndarray, height: int, width: int) -> None:
    """The opposite of `sum_differences`. Blocks past `height` and `width` pixels are unused, and get the cheapest."""
    for component in range(len(starts)):
        rows, columns = blocks[component, 0], blocks[component, 1]
        for row in range(rows - 1, -1, -1):
            for column in range(columns - 1, -1, -1):
                at = starts[component, 0] + row * columns + column
                if TILE * row >= height * rows or TILE * column >= width * columns:
                    tile[at] = 0
                elif row or column:
                    tile[at] -= tile[at - (columns if row else 1)]


@compiled
def pack_tiles(
    tiles: np.ndarray,
    starts: np.ndarray,
    blocks: np.ndarray,
    height: int,
    width: int,
    out: np.ndarray,
    bounds: np.ndarray,
) -> bool:
    """Write the (across, down, length) `tiles` to `out`, and where each ends to `bounds[1:]`. False if it is too short.

    `height` and `width` are the pixels that the file has blocks for. The tiles are changed.
    """
    tokens = np.empty(_MOST_TOKENS + 256, np.uint8)
    streams, bits = np.empty(STREAMS * _STREAM_ROOM, np.uint8), np.empty((2, STREAMS), np.uint64)
    end = 0
    for column in range(tiles.shape[0]):
        for row in range(tiles.shape[1]):
            _take_differences(tiles[column, row], starts, blocks, height - row * TILE, width - column * TILE)
            count = _tokenise(tiles[column, row], tokens)
            if count < 0:
                return False
            _deal(tokens, count, streams, bits[0], bits[1])
            start, end = end, end + HEADER
            for stream in range(STREAMS):
                length = signed(bits[0, stream] + U(7)) >> 3
                if end + length > len(out):
                    return False
                copy(streams, stream * _STREAM_ROOM, out, end, length)
                if stream < STREAMS - 1:
                    out[start + 2 * stream], out[start + 2 * stream + 1] = length & 255, length >> 8
                end += length
            bounds[column * tiles.shape[1] + row + 1] = end
    return True


@inlined
def _tokenise(tile: np.ndarray, tokens: np.ndarray) -> int:
    """Write whole rounds of tokens, and return how many tokens. The result is -1 if there would be too many."""
    count, last = 0, ORIGIN - 1
    for start in range(ORIGIN, len(tile), 64):
        remaining = _not_zero(tile, start)
        while remaining:
            position, remaining = start + trailing_zeros(remaining), remaining & remaining - U(1)
            step, value, last = position - last, signed(tile[U(position)]), position
            token = _DIRECT[U(min(step, _FAR)), U(value + FINE)] if U(value + FINE) <= U(2 * FINE) else _NO_TOKEN
            if token != _NO_TOKEN:
                tokens[U(count)] = token
                count += 1
            elif count <= _MOST_TOKENS:
                count = _spell_out(step, value, tokens, count)
        if count > _MOST_TOKENS:
            return -1
    while last < len(tile):
        tokens[count] = _SKIP[-1]
        count, last = count + 1, last + SKIPS[-1]
    while count % ROUND:
        tokens[count] = _NO_TOKEN
        count += 1
    return count


@traced
def _not_zero(tile: Memory, start: Vector) -> Vector:
    """A bit for each of 64 coefficients."""
    return tile.load(start, 64).exceeds(0).view(64)


@inlined
def _spell_out(step: int, value: int, tokens: np.ndarray, count: int) -> int:
    """Append a coefficient that no single token stands for: skips, then its fine part, then its coarse parts."""
    coarse = (abs(value) + FINE - 1) // (2 * FINE) * (2 * FINE)
    fine = value - coarse if value > 0 else value + coarse
    while _DIRECT[min(step, _FAR), fine + FINE] == _NO_TOKEN:
        tokens[count] = skip = _SKIP[min(step - 1, len(_SKIP) - 1)]
        count, step = count + 1, step - signed(STEPS[skip])
    tokens[count] = _DIRECT[step, fine + FINE]
    count += 1
    while coarse:
        part = _COARSE[min(coarse, len(_COARSE) - 1)]
        tokens[count] = part + (value < 0)  # A negative value's token follows the positive one's.
        count, coarse = count + 1, coarse - VALUES[part]
    return count


@inlined
def _deal(tokens: np.ndarray, count: int, streams: np.ndarray, lengths: np.ndarray, pending: np.ndarray) -> None:
    """Code each round with its cheapest table. `lengths` gets each stream's bits, and `pending` its last part byte."""
    for stream in range(STREAMS):
        lengths[stream] = pending[stream] = 0
    for start in range(0, count, ROUND):
        table = _cheapest_table(tokens, start)
        for stream in range(STREAMS):
            word, used = pending[stream], lengths[stream] & U(7)
            first_byte = lengths[stream] >> U(3)
            if stream == 0:
                word, used = word | table << used, used + U(TABLE_BITS)
            for turn in range(ROUND // STREAMS):
                token = tokens[U(start + turn * STREAMS + stream)]
                word, used = word | U(_CODES[table, token]) << used, used + U(_LENGTHS[table, token])
            store_word(streams, U(stream * _STREAM_ROOM) + first_byte, word)
            lengths[stream], pending[stream] = U(8) * first_byte + used, word >> (used & U(56))


@inlined
def _cheapest_table(tokens: np.ndarray, start: int) -> np.uint64:
    costs = missing = U(0)
    for i in range(ROUND):
        token = tokens[U(start + i)]
        costs, missing = costs + _COSTS[token], missing | _MISSING[token]
    best = U(1 << 16)  # A cost, above the three bits of its table's number.
    for table in range(1 << TABLE_BITS):
        best = min(best, ((costs | missing) >> U(8 * table) & U(255)) << U(TABLE_BITS) | U(table))
    return best & U((1 << TABLE_BITS) - 1)
