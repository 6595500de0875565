"""Resizing 8-bit RGB with vector instructions: across, and then down.

Weights are fixed-point numbers. One instruction multiplies two neighbouring samples by their weights and adds the
products, so the weights are kept in pairs, as the halves of an int32.
"""

from collections.abc import Callable

import numpy as np

from shardrec.pixels.compiled import compiled, inlined, signed
from shardrec.pixels.drawing import CORNER, HEIGHT, OFFSET, REDUCE
from shardrec.pixels.lines import Line, relative, resamples
from shardrec.pixels.resample import as_line, nearest, span, taps
from shardrec.pixels.vectors import Memory, Vector, copy, traced, zip_order

_FRACTION_BITS = 14
_HALF = 1 << _FRACTION_BITS - 1
_GROUP = 4  # The pixels that are resampled across together.
_RUN = 32  # The bytes that are resampled down together.


@compiled
def blend(source: np.ndarray, y: Line, x: Line, out: np.ndarray) -> None:
    """Like `resample.blend`, for contiguous (H, W, 3) arrays of uint8."""
    (first_rows, row_weights), (first_columns, column_weights) = taps(y), taps(x)
    row_pairs, column_pairs = _paired(row_weights), _paired(column_weights)
    (left, right), width = span(first_columns, column_weights), len(first_columns)
    groups, pairs = -(-width // _GROUP), column_pairs.shape[1]
    starts, spread = np.zeros(groups * _GROUP, np.int64), np.zeros(groups * pairs * _GROUP * 4, np.int32)
    for column in range(width):
        starts[column] = 3 * (first_columns[column] - left)
        for pair in range(pairs):
            at = 4 * ((column // _GROUP * pairs + pair) * _GROUP + column % _GROUP)
            spread[at] = spread[at + 1] = spread[at + 2] = column_pairs[column, pair]

    # Each source row is resampled across once, into a ring of as many rows as one output row needs.
    count, runs = row_weights.shape[1], -(-3 * width // _RUN)
    stride = (runs + 1) * _RUN
    ring, held, slots = np.zeros(count * stride, np.uint8), np.zeros(count, np.int64), np.zeros(count + 1, np.int64)
    line = np.zeros(max(3 * (right - left), stride) + _RUN, np.uint8)  # Vectors reach past a row's end.
    pixels, result = source.reshape(-1), out.reshape(-1)
    for i in range(len(first_rows)):
        for tap in range(count):
            row = first_rows[i] + tap
            slots[tap] = row % count * stride
            if held[row % count] != row + 1:
                held[row % count] = row + 1
                copy(pixels, 3 * (row * source.shape[1] + left), line, 0, 3 * (right - left))
                _across(line, starts, spread, pairs, groups, ring[slots[tap] :])
        _down(ring, slots, row_pairs[i], row_pairs.shape[1], runs, line)
        copy(line, 0, result, 3 * ((int(y[0]) + i) * out.shape[1] + int(x[0])), 3 * width)


@compiled
def draw_cutouts(pixels: np.ndarray, places: np.ndarray, axes: np.ndarray, out: np.ndarray) -> None:
    """`Cutouts.draw`. One that does not suit its window is marked as left out."""
    for i in range(len(places)):
        height, width, reduce = places[i, HEIGHT], places[i, HEIGHT + 1], places[i, REDUCE]
        if not reduce:
            continue
        source = pixels[places[i, OFFSET] :][: 3 * height * width].reshape(height, width, 3)
        y = relative(as_line(axes[i, 0]), places[i, CORNER], reduce, height)
        x = relative(as_line(axes[i, 1]), places[i, CORNER + 1], reduce, width)
        if y[2] >= y[3] or x[2] >= x[3] or y[1] > out.shape[1] or x[1] > out.shape[2]:
            places[i, REDUCE] = 0
        elif resamples(y) or resamples(x):
            blend(source, y, x, out[i])
        else:
            nearest(source, y, x, out[i])


@compiled
def _paired(weights: np.ndarray) -> np.ndarray:
    """Each pixel's weights as pairs. Rounding their running sum keeps the total at exactly 1."""
    pairs = np.zeros((len(weights), (weights.shape[1] + 1) // 2), np.int32)
    for i in range(len(weights)):
        total = 0.0
        for tap in range(weights.shape[1]):
            before, total = _fixed(total), total + weights[i, tap]
            pairs[i, tap // 2] |= (_fixed(total) - before & 0xFFFF) << 16 * (tap % 2)
    return pairs


@inlined
def _fixed(number: float) -> int:
    return signed(np.rint(number * (1 << _FRACTION_BITS)))


@traced
def _across(line: Memory, starts: Memory, weights: Memory, pairs: Vector, groups: Vector, out: Memory) -> None:
    """`weights` has four entries for each pixel of a group: its pair for each channel, and a 0."""
    # Of the eight bytes from a pixel on, these bring each channel beside that of the next pixel.
    by_channel = [8 * pixel + byte for pixel in range(_GROUP) for byte in (0, 3, 1, 4, 2, 5, 6, 7)]
    lanes = zip_order(16, 16)
    without_gaps = [2 * lanes[4 * pixel + channel] for pixel in range(_GROUP) for channel in range(3)]

    def resample(group: Vector, count: Vector | int) -> None:
        firsts = [starts.load(group * _GROUP + pixel) for pixel in range(_GROUP)]

        def weighted(pair: Vector) -> Vector:
            a, b, c, d = (line.load(first + pair * 6, 8) for first in firsts)
            samples = a.joined(b).joined(c.joined(d))[by_channel].cast(16, signed=False)
            return samples.dot(weights.load((group * count + pair) * 16, 16).view(16))

        sums = _rounded(pairs.sum_over(count, weighted, lanes=16))
        out.store(group * (3 * _GROUP), sums.byte_pairs(sums).view(8)[[*without_gaps, 0, 0, 0, 0]])

    _for_each(groups, pairs, resample)


@traced
def _down(ring: Memory, slots: Memory, weights: Memory, pairs: Vector, runs: Vector, out: Memory) -> None:
    """`slots` has where each tap's row starts in `ring`."""

    def resample(run: Vector, count: Vector | int) -> None:
        def weighted(pair: Vector) -> Vector:
            upper, lower = (ring.load(slots.load(pair * 2 + i) + run * _RUN, _RUN).view(16) for i in range(2))
            both = weights.load(pair)[[0] * 16].view(16)
            even, odd = ((upper >> shift & 255).zipped(lower >> shift & 255).dot(both) for shift in (0, 8))
            return even.joined(odd)

        sums = pairs.sum_over(count, weighted, lanes=_RUN)
        out.store(run * _RUN, _rounded(sums[:16]).byte_pairs(_rounded(sums[16:])))

    _for_each(runs, pairs, resample)


def _for_each(count: Vector, pairs: Vector, body: Callable[[Vector, Vector | int], None]) -> None:
    """Loop up to `count`. The commonest numbers of pairs get loops of their own, which the compiler unrolls."""
    for number in 1, 2:
        with pairs.equal_to(number), count.loop(count) as i:
            body(i, number)
    with pairs.exceeds(2).cast(64, signed=False).equal_to(1), count.loop(count) as i:
        body(i, pairs)


def _rounded(sums: Vector) -> Vector:
    return ((sums + _HALF) >> _FRACTION_BITS).packed()
