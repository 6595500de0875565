"""Resizing and mirroring, straight into the output.

The source coordinates of each `Line` count from the first pixel of `source`.
"""

import numpy as np

from shardrec.pixels import lines
from shardrec.pixels.compiled import compiled, inlined, signed
from shardrec.pixels.lines import Line, resamples
from shardrec.pixels.vectors import copy
from shardrec.pixels.window import BILINEAR

for function in lines.SHARED:
    inlined(function)


@compiled
def nearest(source: np.ndarray, y: Line, x: Line, out: np.ndarray) -> None:
    channels = source.shape[2]
    rows, columns = nearest_pixels(y), nearest_pixels(x) * np.uint64(channels)
    for i in range(len(rows)):
        line, result = source[rows[i]].reshape(-1), out[int(y[0]) + i].reshape(-1)[int(x[0]) * channels :]
        if i and rows[i] == rows[i - 1]:
            above = out[int(y[0]) + i - 1].reshape(-1)
            copy(above, int(x[0]) * channels, result, 0, len(columns) * channels)
        elif x[5] == 1 and len(columns) and columns[-1] - columns[0] == (len(columns) - 1) * channels:
            copy(line, signed(columns[0]), result, 0, len(columns) * channels)
        elif channels == 1:
            for j in range(len(columns)):
                result[j] = line[columns[j]]
        elif channels == 3:
            for j in range(len(columns)):
                at = columns[j]
                first, second, third = line[at], line[at + np.uint64(1)], line[at + np.uint64(2)]
                result[3 * j], result[3 * j + 1], result[3 * j + 2] = first, second, third
        else:
            for j in range(len(columns)):
                for channel in range(channels):
                    result[j * channels + channel] = line[int(columns[j]) + channel]


@compiled
def nearest_pixels(axis: Line) -> np.ndarray:
    start, stop, low, high, origin, step, nudge, _ = axis
    pixels = np.empty(int(stop - start), np.uint64)
    for i in range(len(pixels)):
        pixels[i] = min(max(np.floor(origin + step * (start + i + 0.5) + nudge), low), high - 1)
    return pixels


@compiled
def blend(source: np.ndarray, y: Line, x: Line, white: float, out: np.ndarray) -> None:
    """Resample with a filter that widens when shrinking. Integers are kept from 0 to `white`, which is 0 for floats."""
    (first_rows, row_weights), (first_columns, column_weights) = taps(y), taps(x)
    channels, (left, right) = source.shape[2], span(first_columns, column_weights)
    starts = ((first_columns - left) * channels).astype(np.uint64)
    blended, line = np.empty((right - left) * channels, np.float32), np.empty(len(starts) * channels, np.float32)
    for i in range(len(first_rows)):
        # Down the rows first: that pass runs on whole vectors, and leaves the slower one less to do.
        blended[:] = 0
        for tap in range(row_weights.shape[1]):
            weight, row = row_weights[i, tap], source[first_rows[i] + tap].reshape(-1)[left * channels :]
            if weight:
                for j in range(len(blended)):
                    blended[j] += weight * np.float32(row[j])
        _across(blended, starts, column_weights, channels, line)
        result, highest = out[int(y[0]) + i].reshape(-1)[int(x[0]) * channels :], np.float32(white)
        for j in range(len(line)):
            result[j] = min(max(line[j] + np.float32(0.5), np.float32(0)), highest) if white else line[j]


@compiled
def _across(row: np.ndarray, starts: np.ndarray, weights: np.ndarray, channels: int, out: np.ndarray) -> None:
    one, two, three = np.uint64(1), np.uint64(2), np.uint64(3)
    if channels == 3:
        for j in range(len(starts)):
            red = green = blue = np.float32(0)
            at = starts[j]
            for tap in range(weights.shape[1]):
                weight = weights[j, tap]
                red, green, blue = red + weight * row[at], green + weight * row[at + one], blue + weight * row[at + two]
                at += three
            out[3 * j], out[3 * j + 1], out[3 * j + 2] = red, green, blue
        return
    for j in range(len(starts)):
        for channel in range(channels):
            total = np.float32(0)
            for tap in range(weights.shape[1]):
                if weights[j, tap]:  # A NaN that is not meant to count must not spread.
                    total += weights[j, tap] * row[starts[j] + np.uint64(tap * channels + channel)]
            out[j * channels + channel] = total


@compiled
def taps(axis: Line) -> tuple[np.ndarray, np.ndarray]:
    """For each output pixel, its first source pixel and the weights of the run that starts there."""
    start, stop, low, high, origin, step, _, filter_reach = axis
    widening = max(abs(step), 1.0)
    reach = filter_reach * widening
    count = int(min(np.ceil(2 * reach), high - low))
    firsts, weights = np.empty(int(stop - start), np.int64), np.empty((int(stop - start), count), np.float32)
    for i in range(len(firsts)):
        centre = min(max(origin + step * (start + i + 0.5), low), high)
        firsts[i] = min(max(np.floor(centre - reach + 0.5), low), high - count)
        total = 0.0
        for tap in range(count):
            distance = abs(firsts[i] + tap + 0.5 - centre) / widening
            weights[i, tap] = max(1 - distance, 0) if filter_reach == BILINEAR else _cubic(distance)
            total += weights[i, tap]
        for tap in range(count):
            weights[i, tap] /= total
    return firsts, weights


@inlined
def span(firsts: np.ndarray, weights: np.ndarray) -> tuple[int, int]:
    """The source pixels that the result of `taps` uses."""
    if not len(firsts):
        return 0, 0
    return min(firsts[0], firsts[-1]), max(firsts[0], firsts[-1]) + weights.shape[1]


@inlined
def _cubic(distance: float) -> float:
    """Catmull and Rom's filter, which is Pillow's bicubic one."""
    if distance < 1:
        return (1.5 * distance - 2.5) * distance * distance + 1
    return ((2.5 - 0.5 * distance) * distance - 4) * distance + 2 if distance < 2 else 0.0


@compiled
def draw_each(sources: np.ndarray, axes: np.ndarray, smooth: bool, white: float, out: np.ndarray) -> None:
    """Many small images of one shape. `axes` is (N, 2, 8)."""
    for i in range(len(sources)):
        y, x = as_line(axes[i, 0]), as_line(axes[i, 1])
        if smooth and (resamples(y) or resamples(x)):
            blend(sources[i], y, x, white, out[i])
        else:
            nearest(sources[i], y, x, out[i])


@inlined
def as_line(axis: np.ndarray) -> Line:
    return axis[0], axis[1], axis[2], axis[3], axis[4], axis[5], axis[6], axis[7]
