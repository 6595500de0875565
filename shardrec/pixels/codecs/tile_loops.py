"""The gradient predictor, and the copying of tiles into place.

Pixels here are unsigned integers of the image's width, so sums wrap and floats pass through as their bits.
"""

import numpy as np

from shardrec.pixels.compiled import U, compiled, inlined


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
    flat, pitch = out.reshape(-1), out.shape[1] * channels
    flat_bytes = flat.view(np.uint8)
    sums = np.empty((block[3] - block[2]) * channels, out.dtype)
    for top in range(block[0], block[1], tile[0]):
        height = min(tile[0], block[1] - top)
        sums[:] = 0
        # Row by row across all tiles, so that memory is written in order.
        for y in range(0 if gradient else max(region[0] - top, 0), min(height, region[1] - top)):
            for left in range(block[2], block[3], tile[1]):
                width, own = min(tile[1], block[3] - left) * channels, (left - block[2]) * channels
                first, last = max(region[2] - left, 0) * channels, min((region[3] - left) * channels, width)
                start = (own * (block[1] - block[0]) + (top - block[0]) * width) * size
                at = (corner[0] + top + y - region[0]) * pitch + (corner[1] + max(left - region[2], 0)) * channels
                if not gradient:
                    _copy(data, U(start + (y * width + first) * size), flat_bytes, U(at * size), (last - first) * size)
                    continue
                _add_row(data, U(start + y * width), U(height * width), sums, U(own), last)
                if top + y >= region[0]:
                    _sum_along(sums, U(own), first // channels, (last - first) // channels, channels, flat, U(at))


@inlined
def _copy(source: np.ndarray, start: U, out: np.ndarray, at: U, count: int) -> None:
    for i in range(count):
        out[at + U(i)] = source[start + U(i)]


@inlined
def _add_row(data: np.ndarray, start: U, plane: U, sums: np.ndarray, at: U, count: int) -> None:
    if sums.itemsize == 1:
        for i in range(count):
            sums[at + U(i)] += data[start + U(i)]
        return
    for i in range(count):
        value = int(data[start + U(i)]) | int(data[start + plane + U(i)]) << 8
        if sums.itemsize == 4:
            value |= int(data[start + U(2) * plane + U(i)]) << 16 | int(data[start + U(3) * plane + U(i)]) << 24
        sums[at + U(i)] += (value >> 1) ^ -(value & 1)


@inlined
def _sum_along(sums: np.ndarray, start: U, skip: int, count: int, channels: int, out: np.ndarray, at: U) -> None:
    """Running sums of each channel: `skip` pixels are only summed, and the next `count` go to `out`."""
    one, two, three = U(1), U(2), U(3)
    if channels == 3 and out.itemsize == 1:
        red = green = blue = 0
        for _ in range(skip):
            red, green, blue = red + sums[start], green + sums[start + one], blue + sums[start + two]
            start += three
        for _ in range(count):
            red, green, blue = red + sums[start], green + sums[start + one], blue + sums[start + two]
            out[at], out[at + one], out[at + two] = red + green, green, blue + green
            start, at = start + three, at + three
        return
    for channel in range(channels):
        total = 0
        for i in range(skip):
            total += sums[start + U(i * channels + channel)]
        for i in range(count):
            total += sums[start + U((skip + i) * channels + channel)]
            out[at + U(i * channels + channel)] = total
    if channels == 4 and out.itemsize == 1:
        for i in range(count):
            out[at + U(4 * i)] += out[at + U(4 * i) + one]
            out[at + U(4 * i) + two] += out[at + U(4 * i) + one]
