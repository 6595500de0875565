"""Which samples are alike enough in size to share a batch: aspect-ratio buckets, and packing under a pixel budget.

`sides` is a (2, N) array: a row of heights and a row of widths.
"""

from collections.abc import Sequence
from math import isqrt
from numbers import Integral

import numpy as np

from shardrec.errors import UsageError, whole

_ALIKE = 1.1  # Samples are alike if a box round all of them has at most this many times the area of one inside all.


def checked_numbers(name: str, values: object) -> np.ndarray:
    """A float64 copy of an option that must be a list of finite numbers, none negative."""
    try:
        numbers = np.array(values, np.float64)
    except (TypeError, ValueError) as error:
        raise UsageError(f"{name} must be a sequence of numbers: {error}") from None
    if numbers.ndim != 1 or not np.isfinite(numbers).all() or (numbers < 0).any():
        raise UsageError(f"{name} must be a flat sequence of finite numbers, none negative.")
    return numbers


def by_ratio(sides: np.ndarray, buckets: int | Sequence[float]) -> np.ndarray:
    """Each sample's bucket, numbered from tall to wide. A ratio on a boundary belongs to the wider bucket."""
    ratios = sides[1] / sides[0]
    if isinstance(buckets, Integral):
        count = min(whole("buckets", buckets, 1), len(ratios))
        # Samples of equal ratio stay together, in the bucket where the middle one of them falls.
        values, ties = np.unique(ratios, return_counts=True)
        twice_the_middle = 2 * np.cumsum(ties) - ties
        bucket_of_value = twice_the_middle * count // (2 * len(ratios))
        boundaries = values[1:][np.diff(bucket_of_value) > 0]
    else:
        boundaries = checked_numbers("buckets", buckets)
        if (np.diff(boundaries) <= 0).any():
            raise UsageError(f"buckets must be width / height boundaries in rising order, not {buckets!r}.")
    return _narrowed(np.searchsorted(boundaries, ratios, side="right"))


def pack(sides: np.ndarray, buckets: np.ndarray, budget: int, most: int, ranks: int) -> tuple[np.ndarray, np.ndarray]:
    """Each sample's group, and the (steps, ranks) sizes of batches of up to `most` samples and `budget` pixels.

    Each bucket is halved until its samples are alike, or it is down to two batches. Batches then run through these
    groups in turn. Every sample counts as being as high and as wide as the largest of its group, so the batches fit
    however a group is shuffled.
    """
    _check_budget(sides, budget)

    def room(height: int, width: int) -> int:
        return min(most, budget // (height * width))

    groups, number = np.zeros(len(buckets), np.int32), 0
    counts, open_height, open_width = [0], 0, 0  # The last batch is open: the next group may add to it.
    pending = [np.flatnonzero(buckets == bucket) for bucket in np.unique(buckets)[::-1]]
    while pending:
        members = pending.pop()
        heights, widths = own = sides.take(members, axis=1)
        (low, narrow), (high, wide) = own.min(axis=1).tolist(), own.max(axis=1).tolist()
        fit = max(room(high, wide), 1)
        if high * wide > _ALIKE * low * narrow and len(members) > 2 * fit:
            heights_vary_more = high * narrow > wide * low
            small = heights <= isqrt(low * high) if heights_vary_more else widths <= isqrt(narrow * wide)
            pending += [members[~small], members[small]]
            continue
        groups[members], number = number, number + 1
        open_height, open_width = max(open_height, high), max(open_width, wide)
        joining = min(max(room(open_height, open_width) - counts[-1], 0), len(members))
        counts[-1] += joining
        if joining < len(members):
            full, rest = divmod(len(members) - joining, fit)
            counts += [fit] * full + ([rest] if rest else [])
            open_height, open_width = high, wide
    sizes = _even_out(np.trim_zeros(np.array(counts)), ranks)
    # Batches of one sample need no groups, and without them tail="drop" treats all samples alike.
    return _narrowed(groups if sizes.max() > 1 else np.zeros_like(groups)), sizes


def _narrowed(numbers: np.ndarray) -> np.ndarray:
    """The numbers in the smallest type that holds them. NumPy sorts integers of up to 16 bits in linear time."""
    return numbers.astype(np.min_scalar_type(numbers.max(initial=0)))


def _check_budget(sides: np.ndarray, budget: int) -> None:
    areas = np.multiply(sides[0], sides[1], dtype=np.int64)
    largest = int(areas.argmax())
    if int(areas[largest]) > budget:
        raise UsageError(
            f"Sample {largest} is {sides[0, largest]} x {sides[1, largest]} pixels, more than max_pixels={budget}.",
            hint=f"Raise max_pixels to at least {areas[largest]}, or make the samples smaller with a transform.",
        )


def _even_out(counts: np.ndarray, ranks: int) -> np.ndarray:
    """Halve the largest batches until all ranks have as many. Only if all are single samples is a rank left with 0."""
    while len(counts) % ranks and counts.max() > 1:
        largest = counts.argmax()
        counts = np.insert(counts, largest + 1, counts[largest] // 2)
        counts[largest] -= counts[largest + 1]
    return np.pad(counts, (0, -len(counts) % ranks)).reshape(-1, ranks)
