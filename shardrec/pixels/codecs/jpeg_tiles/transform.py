"""The inverse cosine transform, for sixteen blocks at once.

At full size it is libjpeg's accurate integer transform, which amounts to one matrix applied down and then across.
"""

import functools
import operator

import numpy as np

from shardrec.pixels.codecs.jpeg_tiles.layout import GROUP
from shardrec.pixels.vectors import Memory, Vector, traced, zip_order

_UPPER_HALF = np.array(
    [
        [8192, 11363, 10703, 9633, 8192, 6437, 4433, 2260],
        [8192, 9633, 4433, -2259, -8192, -11362, -10704, -6436],
        [8192, 6437, -4433, -11362, -8192, 2261, 10704, 9633],
        [8192, 2260, -10703, -6436, 8192, 9633, -4433, -11363],
    ]
)
_MATRIX = np.concatenate([_UPPER_HALF, _UPPER_HALF[::-1] * (-1) ** np.arange(8)])  # By sample, then by frequency.
# Frequencies are multiplied in pairs. Those of each later stage have opposite weights in mirrored samples, so one
# product serves two. The key is the number of frequencies that are kept.
_STAGES = {8: [[(0, 4)], [(2, 6)], [(1, 3), (5, 7)]], 4: [[(0, 2)], [(1, 3)]], 2: [[(0, 1)]]}


@traced
def inverse(
    size: Vector, blocks: Memory, starts: Memory, steps: Memory, halfway: Memory, plane: Memory, places: Memory,
    stride: Vector,
) -> None:  # fmt: skip
    """Turn a group of blocks into `size` x `size` samples each, from that many of their lowest frequencies.

    `starts` and `steps` have each frequency's position in `blocks` and its quantisation step. Each two neighbouring
    blocks go to their entry of `places` in `plane`, whose rows are `stride` apart. `halfway` is working memory.
    """
    corners = [places.load(i) for i in range(GROUP // 2)]

    def dequantised(k: Vector | int) -> Vector:
        return blocks.load(starts.load(k), GROUP) * steps.load(k)

    def both_passes(kept: int, side: int) -> None:
        with size.loop(kept) as u:
            column = [dequantised(u + 8 * v) for v in range(kept)]
            for row, samples in enumerate(_one_pass(column, side, 11, 0)):
                halfway.store((u + 8 * row) * GROUP, samples)
        with size.loop(side) as y:
            frequencies = [halfway.load((y * 8 + u) * GROUP, GROUP) for u in range(kept)]
            for corner, samples in zip(corners, _by_block(_one_pass(frequencies, side, 18, 128))):
                plane.store(corner + y * stride, samples)

    with size.equal_to(8):
        # Colour and smooth parts seldom have high frequencies, and take half the time without them.
        high = (blocks.load(starts.load(k), GROUP) for k in range(64) if max(divmod(k, 8)) >= 4)
        is_detailed = functools.reduce(operator.or_, high).exceeds(0).view(GROUP).exceeds(0).cast(64, signed=False)
        with is_detailed.equal_to(1):
            both_passes(8, 8)
        with is_detailed.equal_to(0):
            both_passes(4, 8)
    for side in 4, 2:
        with size.equal_to(side):
            both_passes(side, side)
    with size.equal_to(1):
        means = ((dequantised(0) >> 1) + (2 + 4 * 128)) >> 2
        for i, corner in enumerate(corners):
            plane.store(corner, means.byte_pairs(means)[2 * i : 2 * i + 2].cast(8))


def _one_pass(frequencies: list[Vector], size: int, shift: int, centre: int) -> list[Vector]:
    """The `size` samples along one axis. A reduced sample is the mean of those that it stands for."""
    matrix = _MATRIX.reshape(size, -1, 8).sum(axis=1) // (8 // size)
    first_stage, *later_stages = stages = _STAGES[len(frequencies)]
    pairs = {(a, b): frequencies[a].zipped(frequencies[b]) for stage in stages for a, b in stage}

    def weighted(stage: list[tuple[int, int]], weights: np.ndarray) -> Vector:
        first, *others = (pairs[a, b].dot((weights[a], weights[b])) for a, b in stage)
        return sum(others, first)

    bias = (centre << shift) + (1 << shift - 1)
    samples = [weighted(first_stage, row) + bias for row in matrix[: size >> len(later_stages)]]
    for stage in later_stages:
        terms = [(sample, weighted(stage, row)) for sample, row in zip(samples, matrix)]
        samples = [even + odd for even, odd in terms] + [even - odd for even, odd in reversed(terms)]
    return [(sample >> shift).packed() for sample in samples]


def _by_block(samples: list[Vector]) -> list[Vector]:
    """One row of samples as bytes, for each two neighbouring blocks."""
    parts = [left.byte_pairs(right) for left, right in zip(samples[::2], samples[1::2])]
    blocks = list(range(GROUP))  # The block that each lane holds.
    while len(parts) > 1:
        bits = parts[0].bits
        parts = [left.zipped(right).view(2 * bits) for left, right in zip(parts[::2], parts[1::2])]
        blocks = [blocks[lane] for lane in zip_order(GROUP, bits)]
    return [parts[0][lane : lane + 2] for lane in map(blocks.index, range(0, GROUP, 2))]
