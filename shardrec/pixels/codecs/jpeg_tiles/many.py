"""Decoding the parts of many JPEGs that their windows need, in one call and so without the GIL."""

import functools
from collections.abc import Sequence
from itertools import product

import numpy as np

from shardrec.buffers import scratch
from shardrec.pixels.codecs.jpeg_tiles.layout import SAMPLINGS, TILE, Sampling, Scale, scale_of
from shardrec.pixels.codecs.jpeg_tiles.rendering import Tiles, render, tiles_under
from shardrec.pixels.compiled import compiled, inlined, signed
from shardrec.pixels.drawing import CORNER, HEIGHT, OFFSET, REDUCE, Cutouts
from shardrec.pixels.lines import reached, reduction
from shardrec.pixels.resample import as_line


def decode(values: Sequence[bytes], shapes: np.ndarray, axes: np.ndarray) -> Cutouts:
    """`shapes` is each upright image's (height, width, channels). One whose value is empty or invalid is left out."""
    places = np.zeros((len(values), 6), np.int64)
    pixels = scratch("cutouts", _plan(shapes, axes, places))
    data, ends = np.frombuffer(bytearray().join(values), np.uint8), np.cumsum(list(map(len, values)))
    _decode(data, ends, shapes, *_scales(), places, pixels)
    return Cutouts(pixels, places)


@functools.cache
def _scales() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Every `Scale` as arrays: its sampling, its reduction and then its numbers; its blocks; and its starts."""
    choices = list(product(sorted(SAMPLINGS), (1, 2, 4, 8)))
    numbers, blocks, starts = [], np.zeros((len(choices), 3, 2), np.int64), np.zeros((len(choices), 3, 64), np.int64)
    for number, (sampling, reduce) in enumerate(choices):
        scale = scale_of(Sampling(*sampling), reduce)
        numbers.append((*sampling, reduce, *scale[2:]))
        blocks[number, : sampling[0]], starts[number, : sampling[0]] = scale.blocks, scale.starts
    return np.array(numbers, np.int64), blocks, starts


@compiled
def _plan(shapes: np.ndarray, axes: np.ndarray, places: np.ndarray) -> int:
    """Fill in the `places` of `Cutouts`, and return how many bytes they take. Several views share one at full scale."""
    total = 0
    for i in range(len(shapes)):
        y, x = as_line(axes[i, 0, 0]), as_line(axes[i, 0, 1])
        reduce = reduction(y, x, shapes[i, 0], shapes[i, 1]) if axes.shape[1] == 1 else 1
        for side in range(2):
            first, last = shapes[i, side], 0
            for view in range(axes.shape[1]):
                low, high = reached(as_line(axes[i, view, side]), reduce)
                first, last = min(first, low), max(last, min(high, shapes[i, side]))
            places[i, CORNER + side] = first // reduce * reduce
            places[i, HEIGHT + side] = max(-(-last // reduce) - first // reduce, 0)
        places[i, OFFSET], places[i, REDUCE] = total, reduce
        total += 3 * places[i, HEIGHT] * places[i, HEIGHT + 1]
    return total


@compiled
def _decode(
    data: np.ndarray, ends: np.ndarray, shapes: np.ndarray, numbers: np.ndarray, blocks: np.ndarray,
    starts: np.ndarray, places: np.ndarray, pixels: np.ndarray,
) -> None:  # fmt: skip
    for i in range(len(ends)):
        value, reduce = data[ends[i - 1] if i else 0 : ends[i]], places[i, REDUCE]
        height, width, components = shapes[i, 0], shapes[i, 1], shapes[i, 2]
        places[i, REDUCE] = 0
        # The value ends in its steps, its sampling and its table, whose entry 0 is no tile.
        down, entries = -(-height // TILE), -(-height // TILE) * -(-width // TILE) + 2
        table = len(value) - 8 * entries
        head = table - 64 * components - 2
        kind = _find(numbers, components, value[table - 2], value[table - 1], reduce) if head >= 0 else -1
        if kind < 0:
            continue
        own = numbers[kind]
        scale = Scale(
            blocks[kind, :components], starts[kind, :components], own[4], own[5], own[6], own[7], own[8], own[9]
        )
        top, left = places[i, CORNER] // reduce, places[i, CORNER + 1] // reduce
        rows, columns = places[i, HEIGHT], places[i, HEIGHT + 1]
        first_row, first_column, tile_rows, tile_columns, size, region = tiles_under(
            (top, top + rows, left, left + columns), height, width, reduce, scale
        )
        first = 1 + first_column * down + first_row
        tile_starts = np.zeros(max(entries - first, 0), np.int64)
        for entry in range(len(tile_starts)):
            for byte in range(4):
                tile_starts[entry] |= signed(value[table + 8 * (first + entry) + byte]) << 8 * byte
        tiles = Tiles(value, tile_starts, down, tile_rows, tile_columns, signed(1))
        out = pixels[places[i, OFFSET] :][: 3 * rows * columns].reshape(rows, columns, 3)
        if render(tiles, value[head:table], scale, size, region, out, (signed(0), signed(0))):
            places[i, REDUCE] = reduce


@inlined
def _find(numbers: np.ndarray, components: int, across: int, down: int, reduce: int) -> int:
    for kind in range(len(numbers)):
        own = numbers[kind]
        if own[0] == components and own[1] == across and own[2] == down and own[3] == reduce:
            return kind
    return -1
