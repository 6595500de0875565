"""Changing colours and types, a row at a time. Each loop takes a stack of (H, W, C) images.

`regions` has a top, bottom, left and right for each image, and nothing outside those is touched.
"""

from typing import Any

import numpy as np

from shardrec.pixels.colour import CONTRAST, HUE, NOTHING, SATURATION
from shardrec.pixels.compiled import compiled, inlined, signed
from shardrec.pixels.vectors import Memory, Vector, traced

_LONG_LINE = 512
F = np.float32  # A Python float would make a loop compute in 64 bits, at half the speed.
int32: Any = np.int32


@compiled
def recolour(images: np.ndarray, regions: np.ndarray, steps: np.ndarray) -> None:
    """Change grey or RGB images of uint8. `steps` has each one's (kind, amount) pairs.

    At most one of an image's steps is of contrast, and those that do nothing come last.
    """
    planes = np.empty((3, images.shape[2]), np.float32)
    channels = images.shape[3]
    for i in range(len(images)):
        top, bottom, left, right = regions[i, 0], regions[i, 1], regions[i, 2], regions[i, 3]
        if steps[i, 0, 0] == NOTHING:
            continue
        red, green, blue = planes[0, : right - left], planes[1, : right - left], planes[2, : right - left]
        rows, total = images[i].reshape(images.shape[1], -1), 0
        # Contrast needs the mean of the whole region after the steps before it, which takes a pass of its own.
        contrast = -1
        for number in range(steps.shape[1]):
            if steps[i, number, 0] == CONTRAST:
                contrast = number
        for is_last in range(int(contrast < 0), 2):
            mean = F(total / max((bottom - top) * (right - left), 1) / 16)
            for y in range(top, bottom):
                row = rows[y, left * channels :]
                _split(row, channels, red, green, blue)
                for number in range(steps.shape[1] if is_last else contrast):
                    _take_step(steps[i, number, 0], steps[i, number, 1], mean, red, green, blue)
                if is_last:
                    _join(red, green, blue, channels, row)
                else:
                    for x in range(len(red)):
                        total += int32(F(16) * _grey(red[x], green[x], blue[x]) + F(0.5))


@inlined
def _take_step(kind: F, amount: F, mean: F, red: np.ndarray, green: np.ndarray, blue: np.ndarray) -> None:
    if kind == HUE:
        for x in range(len(red)):
            red[x], green[x], blue[x] = _turned(red[x], green[x], blue[x], F(6) * amount)
    elif kind != NOTHING:
        # The others move each channel away from black, from the mean, or from the pixel's own grey.
        of_mean = (F(1) - amount) * mean if kind == CONTRAST else F(0)
        of_grey = F(1) - amount if kind == SATURATION else F(0)
        for x in range(len(red)):
            r, g, b = red[x], green[x], blue[x]
            base = of_mean + of_grey * _grey(r, g, b)
            red[x] = _clipped(amount * r + base, F(255))
            green[x] = _clipped(amount * g + base, F(255))
            blue[x] = _clipped(amount * b + base, F(255))


@inlined
def _grey(red: F, green: F, blue: F) -> F:
    return F(0.2989) * red + F(0.587) * green + F(0.114) * blue


@inlined
def _clipped(value: F, highest: F) -> F:
    value = value if value > F(0) else F(0)
    return value if value < highest else highest


@inlined
def _turned(red: F, green: F, blue: F, sixths: F) -> tuple[F, F, F]:
    """A colour with its hue turned by up to three sixths of the circle, either way."""
    high, low = (red, green) if red > green else (green, red)
    high, low = blue if blue > high else high, blue if blue < low else low
    chroma = high - low
    # The hue is kept multiplied by the chroma, which spares dividing.
    hue = green - blue if high == red else blue - red + F(2) * chroma if high == green else red - green + F(4) * chroma
    hue += sixths * chroma
    hue = hue + F(6) * chroma if hue < F(0) else hue - F(6) * chroma if hue > F(6) * chroma else hue
    red = low + _clipped(abs(hue - F(3) * chroma) - chroma, chroma)
    green = high - _clipped(abs(hue - F(2) * chroma) - chroma, chroma)
    blue = high - _clipped(abs(hue - F(4) * chroma) - chroma, chroma)
    return red, green, blue


@inlined
def _split(row: np.ndarray, channels: int, red: np.ndarray, green: np.ndarray, blue: np.ndarray) -> None:
    if channels == 3:
        for x in range(len(red)):
            red[x], green[x], blue[x] = row[3 * x], row[3 * x + 1], row[3 * x + 2]
    else:
        for x in range(len(red)):
            red[x] = green[x] = blue[x] = row[x]


@inlined
def _join(red: np.ndarray, green: np.ndarray, blue: np.ndarray, channels: int, row: np.ndarray) -> None:
    half = F(0.5)
    if channels == 3:
        for x in range(len(red)):
            row[3 * x] = int32(red[x] + half)
            row[3 * x + 1] = int32(green[x] + half)
            row[3 * x + 2] = int32(blue[x] + half)
    else:
        for x in range(len(red)):
            row[x] = int32(red[x] + half)


@compiled
def convert(
    images: np.ndarray, regions: np.ndarray, scale: np.ndarray, offset: np.ndarray, fill: np.ndarray,
    channels_first: bool, as_half: bool, out: np.ndarray,
) -> None:  # fmt: skip
    """Write `value * scale + offset` to the same regions of `out`, and `fill`, unless it is empty, to the rest of it.

    Those three have one entry, or one for each channel. Numba has no float16, so `as_half` writes its bits as uint16.
    """
    channels = images.shape[3]
    # A row of `out` is one channel's if channels come first. Otherwise it has `depth` values for each pixel.
    planes, depth = (channels, 1) if channels_first else (1, channels)
    height, length = (out.shape[2], out.shape[3]) if channels_first else (out.shape[1], out.shape[2] * channels)
    line, scales, offsets = np.empty(length, np.float32), np.empty(length, np.float32), np.empty(length, np.float32)
    blanks = np.empty((planes, length), np.float32)
    for x in range(0, length, depth):
        for channel in range(channels):
            plane, at = (channel, x) if channels_first else (0, x + channel)
            scales[at], offsets[at] = scale[channel % len(scale)], offset[channel % len(scale)]
            blanks[plane, at] = fill[channel % len(fill)] if len(fill) else 0
    for i in range(len(images)):
        top, bottom, left, right = regions[i, 0], regions[i, 1], regions[i, 2], regions[i, 3]
        rows, results = images[i].reshape(images.shape[1], -1), out[i].reshape(planes, height, length)
        start, stop = left * depth, right * depth
        for y in range(height):
            for plane in range(planes):
                result = results[plane, y]
                if top <= y < bottom:
                    row, shown = rows[y, left * channels + plane :], line[: stop - start]
                    if channels_first:
                        _take_channel(row, channels, scale[plane % len(scale)], offset[plane % len(scale)], shown)
                    else:
                        for x in range(len(shown)):
                            shown[x] = F(row[x]) * scales[x] + offsets[x]
                    _store(shown, as_half, result[start:])
                if len(fill):
                    for first, last in (0, start if top <= y < bottom else stop), (stop, length):
                        _store(blanks[plane, first:last], as_half, result[first:])


@inlined
def _take_channel(row: np.ndarray, channels: int, scale: F, offset: F, line: np.ndarray) -> None:
    if channels == 3:  # With a constant stride, the loop uses vector instructions.
        for x in range(len(line)):
            line[x] = F(row[3 * x]) * scale + offset
    else:
        for x in range(len(line)):
            line[x] = F(row[channels * x]) * scale + offset


@inlined
def _store(line: np.ndarray, as_half: bool, out: np.ndarray) -> None:
    if as_half:
        for x in range(len(line)):
            out[x] = _half_bits(line[x])
    elif out.itemsize == 4 and len(line) >= _LONG_LINE:
        first = -signed(out.ctypes.data) % 64 // 4
        blocks = (len(line) - first) // 16
        _copy_uncached(line[first:], out[first:], blocks)
        for start, stop in (0, first), (first + 16 * blocks, len(line)):
            for x in range(start, stop):
                out[x] = line[x]
    else:
        for x in range(len(line)):
            out[x] = line[x]


@traced
def _copy_uncached(line: Memory, out: Memory, blocks: Vector) -> None:
    """Copy blocks of sixteen floats. A batch is larger than the cache, and this spares a third of the time."""
    with blocks.loop(blocks) as block:
        out.store_uncached(block * 16, line.load(block * 16, 16))


@inlined
def _half_bits(value: F) -> np.int32:
    """The nearest float16. Scaling moves the exponent to float16's range, and then 13 bits are rounded away."""
    bits = F(abs(value) * F(2.0**-112)).view(np.int32)
    rounded = min(int32(bits + 0xFFF + (bits >> 13 & 1)) >> 13, 0x7C00)
    sign = F(value).view(np.int32) >> 16 & 0x8000
    return int32(rounded | sign if value == value else 0x7E00)


@compiled
def moments(image: np.ndarray) -> np.ndarray:
    """(2, C): each channel's sum, and the sum of its squares. Summing whole rows first uses vector instructions."""
    rows = image.reshape(len(image), -1)
    sums, squares = np.zeros(rows.shape[1]), np.zeros(rows.shape[1])
    for row in rows:
        for x in range(len(row)):
            value = np.float64(row[x])
            sums[x] += value
            squares[x] += value * value
    result = np.zeros((2, image.shape[2]))
    for x in range(len(sums)):
        result[0, x % image.shape[2]] += sums[x]
        result[1, x % image.shape[2]] += squares[x]
    return result
