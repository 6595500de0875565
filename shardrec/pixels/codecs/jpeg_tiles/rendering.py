"""From tiles to pixels, one row of tiles at a time, so that the samples stay in the CPU's cache.

Such a row is a band. Its samples go into one plane for each component. A plane has a further row on top, for the last
row of the band before, since colour is interpolated between rows.
"""

from typing import NamedTuple

import numpy as np

from shardrec.pixels.codecs.jpeg_tiles.colour import RUN, to_rgb
from shardrec.pixels.codecs.jpeg_tiles.layout import BLOCKS, GROUP, TILE, Region, Scale
from shardrec.pixels.codecs.jpeg_tiles.transform import inverse
from shardrec.pixels.codecs.jpeg_tiles.unpacking import PADDING, ROOM, sum_differences, unpack_tile
from shardrec.pixels.compiled import compiled, inlined
from shardrec.pixels.vectors import copy

_MARGIN = 2 * RUN  # The spare samples between the rows of a plane, into which a run of pixels may read.
_NUMBERS = ROOM + 64 * GROUP  # The int16 of working memory: a tile's coefficients, and a group half transformed.


class _Planes(NamedTuple):
    samples: np.ndarray
    stride: int  # From one row to the next.
    gap: int  # From one component to the next.
    origin: int  # Where the band's first sample of Y lies.


class Tiles(NamedTuple):
    """A rectangle of an image's tiles."""

    data: np.ndarray  # Their bytes, column by column, or with `is_whole` all of the image's value.
    starts: np.ndarray  # Where each of the image's tiles starts in its value, from the rectangle's first tile on.
    image_rows: int  # How many tiles the whole image has in a column.
    rows: int
    columns: int
    is_whole: int


@inlined
def tiles_under(region: Region, height: int, width: int, reduce: int, scale: Scale) -> tuple:
    """The first row and column of the tiles that a region of a reduced image needs, and how many of each.

    Then follow the image's size and the region, both counted from the first of those tiles.
    """
    (top, bottom, left, right), side = region, TILE // reduce
    # Interpolated colour reaches one pixel further each way.
    reach_y, reach_x = int(scale.down == 2), int(scale.across == 2)
    first_row, first_column = max(top - reach_y, 0) // side, max(left - reach_x, 0) // side
    rows = min(-(-(bottom + reach_y) // side), -(-height // TILE)) - first_row
    columns = min(-(-(right + reach_x) // side), -(-width // TILE)) - first_column
    y, x = first_row * side, first_column * side
    rest = -(-height // reduce) - y, -(-width // reduce) - x
    return first_row, first_column, rows, columns, rest, (top - y, bottom - y, left - x, right - x)


@compiled
def render(
    tiles: Tiles, stored_steps: np.ndarray, scale: Scale, size: tuple[int, int], region: Region, pixels: np.ndarray,
    place: tuple[int, int],
) -> bool:  # fmt: skip
    """Decode `region` into the contiguous (H, W, 1 or 3) `pixels` from `place` on. Returns whether the tiles are valid.

    `region` and the image's `size` count reduced pixels from the first of `tiles`.
    """
    (top, bottom, left, right), (height, width, channels), side = region, pixels.shape, BLOCKS * scale.size
    rows_fit = 0 <= top < bottom <= min(size[0], tiles.rows * side) and 0 <= place[0] <= height - (bottom - top)
    columns_fit = 0 <= left < right <= min(size[1], tiles.columns * side) and 0 <= place[1] <= width - (right - left)
    if not (rows_fit and columns_fit):
        return False
    out, corner, out_stride = pixels.reshape(-1), (place[0] * width + place[1]) * channels, width * channels
    stride = tiles.columns * side + _MARGIN
    gap = (side + 2) * stride
    numbers, samples, line = np.empty(_NUMBERS, np.int16), np.empty(3 * gap, np.uint8), np.empty(3 * stride, np.uint8)
    planes, data = _Planes(samples, stride, gap, stride + _MARGIN), tiles.data
    if not tiles.is_whole:  # In a whole value, the table serves as the padding.
        data = np.empty(len(tiles.data) + PADDING, np.uint8)
        copy(tiles.data, 0, data, 0, len(tiles.data))
    steps, places = np.empty((3, 64), np.int16), np.empty((3, GROUP // 2), np.int64)
    for component in range(len(scale.starts)):
        block_side, columns = scale.colour_size if component else scale.size, scale.blocks[component, 1]
        for k in range(64):
            steps[component, k] = stored_steps[64 * component + k]
        for pair in range(GROUP // 2):
            places[component, pair] = (2 * pair // columns * stride + 2 * pair % columns) * block_side

    delay = scale.down - 1  # A band's last row waits for the next band's colour.
    for band in range(tiles.rows):
        first_row, column_start = band * side, 0
        for column in range(tiles.columns):
            first_tile = column * tiles.image_rows
            offset = 0 if tiles.is_whole else column_start - tiles.starts[first_tile]
            start, stop = offset + tiles.starts[first_tile + band], offset + tiles.starts[first_tile + band + 1]
            column_start = offset + tiles.starts[first_tile + tiles.rows]
            if not unpack_tile(data, start, stop, scale.end, numbers):
                return False
            sum_differences(numbers, scale.starts, scale.blocks)
            _transform_tile(numbers, scale, steps, places, planes, column, top - first_row, bottom - first_row)
        if scale.across == 2:
            _repeat_edges(planes, side // scale.down, (min(size[1], tiles.columns * side) - 1) // 2)
        ready = bottom if band == tiles.rows - 1 else min(bottom, first_row + side - delay)
        for y in range(max(top, first_row - delay), ready):
            row_start = corner + (y - top) * out_stride
            if channels == 1:
                copy(samples, planes.origin + (y - first_row) * stride + left, out, row_start, right - left)
            else:
                _write_row(planes, scale, y, first_row, size[0], left, right, line, out[row_start:])
        for component in range(3 * delay):
            above = component * gap + _MARGIN // 2
            copy(samples, above + (side // 2 if component else side) * stride, samples, above, stride)
    return True


@inlined
def _transform_tile(
    numbers: np.ndarray, scale: Scale, steps: np.ndarray, places: np.ndarray, planes: _Planes, column: int, top: int,
    bottom: int,
) -> None:  # fmt: skip
    """Fill a tile's part of the planes, as far as the band's rows from `top` to `bottom` need it."""
    halfway, stride = numbers[ROOM:], planes.stride
    for component in range(len(scale.starts)):
        size, down = (scale.colour_size, scale.down) if component else (scale.size, 1)
        blocks_down, blocks_across = scale.blocks[component, 0], scale.blocks[component, 1]
        corner = planes.origin + component * planes.gap + column * blocks_across * size
        starts, rows = scale.starts[component], GROUP // blocks_across * size
        for group in range(blocks_down * blocks_across // GROUP):
            # Interpolation reaches one row of pixels further each way.
            if (group + 1) * rows * down > top - down + 1 and group * rows * down < bottom + down - 1:
                blocks, plane = numbers[group * GROUP :], planes.samples[corner + group * rows * stride :]
                inverse(size, blocks, starts, steps[component], halfway, plane, places[component], stride)


@inlined
def _repeat_edges(planes: _Planes, rows: int, last: int) -> None:
    """Give the first and the `last` sample of each row of colour a neighbour that equals it."""
    samples = planes.samples
    for component in range(1, 3):
        for row in range(rows):
            start = planes.origin + component * planes.gap + row * planes.stride
            samples[start - 1], samples[start + last + 1] = samples[start], samples[start + last]


@inlined
def _write_row(
    planes: _Planes, scale: Scale, y: int, first_row: int, height: int, left: int, right: int, line: np.ndarray,
    out: np.ndarray,
) -> None:  # fmt: skip
    """Write the pixels of row `y` from `left` to `right` as RGB. The band starts at `first_row`."""
    (samples, stride, gap, origin), lower = planes, y & 1
    near = far = y - first_row
    if scale.down == 2:
        near = (y - first_row) >> 1
        far = (min(max(y + scale.reach * (4 * lower - 2), 0), height - 1) - first_row) >> 1
    across = scale.across if len(scale.starts) == 3 else 0
    first = left & -scale.across  # A run starts where a sample of colour does.
    # Runs go straight to `out` while they lie inside it, and the rest by way of `line`.
    direct = (right - left) // RUN if first == left else 0
    rest = first + direct * RUN
    for x, runs, pixels in (first, direct, out), (rest, (right - rest + RUN - 1) // RUN, line):
        luma, colour = origin + (y - first_row) * stride + x, origin + gap + (x >> scale.across // 2)
        own, other = colour + near * stride, colour + far * stride
        to_rgb(across, scale.down, scale.reach, samples, luma, own, other, gap, lower, pixels, runs)
    copy(line, 3 * (left - first), out, 3 * direct * RUN, 3 * (right - left - direct * RUN))
