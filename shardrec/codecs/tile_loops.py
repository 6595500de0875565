"""The gradient predictor, and the copying of tiles into place.

Pixels here are unsigned integers of the image's width, so sums wrap and floats pass through as their bits.
Loops index slices from 0, which is what lets them compile to vector instructions.
"""

import numpy as np

from shardrec.codecs.compiled import compiled


@compiled
def predict(tile: np.ndarray, channels: int) -> np.ndarray:
    """The stored bytes of a (height, width x channels) tile, which is overwritten."""
    flat, size = tile.reshape(-1), tile.itemsize
    if size == 1 and 3 <= channels <= 4:
        for i in range(len(flat) // channels):
            at = np.uint64(i * channels)
            flat[at] -= flat[at + np.uint64(1)]
            flat[at + np.uint64(2)] -= flat[at + np.uint64(1)]
    residuals, change = np.empty_like(tile), tile[0].copy()
    for y in range(len(tile)):
        if y:
            row, above = tile[y], tile[y - 1]
            for i in range(len(change)):
                change[i] = row[i] - above[i]
        out, later = residuals[y, channels:], change[channels:]
        for i in range(channels):
            residuals[y, i] = change[i]
        for i in range(len(out)):
            out[i] = later[i] - change[i]
    flat = residuals.reshape(-1)
    if size == 1:
        return flat.view(np.uint8)
    planes = np.empty((size, len(flat)), np.uint8)
    for plane in range(size):
        for i in range(len(flat)):
            value = np.int64(flat[i])
            planes[plane, i] = ((value << 1) ^ -(value >> (8 * size - 1))) >> (8 * plane)
    return planes.reshape(-1)


@compiled
def place(
    data: np.ndarray,
    gradient: bool,
    tile: tuple[int, int],
    block: tuple[int, int, int, int],
    region: tuple[int, int, int, int],
    out: np.ndarray,
    corner: tuple[int, int],
) -> None:
    """Write the part of `block` that lies in `region` to `out`, with the region's first pixel at `corner`.

    `data` holds the block's tiles, column by column. Rectangles are (top, bottom, left, right) in the image.
    """
    channels, size = out.shape[2], out.itemsize
    rows = out.reshape(out.shape[0], -1)
    sums = np.empty(min(tile[1], block[3] - block[2]) * channels, out.dtype)
    offset = 0
    for left in range(block[2], block[3], tile[1]):
        width = min(tile[1], block[3] - left) * channels
        first, last = max(region[2] - left, 0) * channels, min((region[3] - left) * channels, width)
        at = (corner[1] + max(left - region[2], 0)) * channels
        for top in range(block[0], block[1], tile[0]):
            height = min(tile[0], block[1] - top)
            stored = data[offset : offset + height * width * size]
            offset += len(stored)
            sums[:] = 0
            for y in range(min(height, region[1] - top)):
                if gradient:
                    _add_row(stored, y * width, sums[:last])
                if top + y >= region[0]:
                    row = rows[corner[0] + top + y - region[0], at : at + last - first]
                    if gradient:
                        _sum_along(sums[:first], sums[first:last], channels, row)
                    else:
                        _copy(stored[(y * width + first) * size : (y * width + last) * size], row.view(np.uint8))


@compiled
def _copy(source: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(out)):
        out[i] = source[i]


@compiled
def _add_row(stored: np.ndarray, start: int, sums: np.ndarray) -> None:
    low, plane = stored[start:], len(stored) // sums.itemsize
    if sums.itemsize == 1:
        for i in range(len(sums)):
            sums[i] += low[i]
    elif sums.itemsize == 2:
        high = low[plane:]
        for i in range(len(sums)):
            value = np.int64(low[i]) | np.int64(high[i]) << 8
            sums[i] += (value >> 1) ^ -(value & 1)
    else:
        second, third, high = low[plane:], low[2 * plane :], low[3 * plane :]
        for i in range(len(sums)):
            value = np.int64(low[i]) | np.int64(second[i]) << 8 | np.int64(third[i]) << 16 | np.int64(high[i]) << 24
            sums[i] += (value >> 1) ^ -(value & 1)


@compiled
def _sum_along(skipped: np.ndarray, wanted: np.ndarray, channels: int, out: np.ndarray) -> None:
    """Running sums of each channel over `skipped` and then `wanted`, of which the latter go to `out`."""
    if channels == 3 and out.itemsize == 1:
        red = green = blue = 0
        for i in range(len(skipped) // 3):
            red, green, blue = red + skipped[3 * i], green + skipped[3 * i + 1], blue + skipped[3 * i + 2]
        for i in range(len(wanted) // 3):
            red, green, blue = red + wanted[3 * i], green + wanted[3 * i + 1], blue + wanted[3 * i + 2]
            out[3 * i], out[3 * i + 1], out[3 * i + 2] = red + green, green, blue + green
        return
    for channel in range(channels):
        total = 0
        for i in range(len(skipped) // channels):
            total += skipped[np.uint64(i * channels + channel)]
        for i in range(len(wanted) // channels):
            at = np.uint64(i * channels + channel)
            total += wanted[at]
            out[at] = total
    if channels == 4 and out.itemsize == 1:
        for i in range(len(out) // 4):
            out[4 * i] += out[4 * i + 1]
            out[4 * i + 2] += out[4 * i + 1]
