"""Which samples each rank takes at each step of an epoch, worked out from sizes alone."""

import os
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from math import isqrt
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from shardrec import draws
from shardrec.errors import UsageError, whole

TAILS = ("short", "pad", "drop")
_SAMPLES, _BATCHES, _CANDIDATES, _OFFSET = range(4)  # streams of draws


class Step(NamedTuple):
    """One rank's batch. Filler comes last, and repeats the index and position of a sample of the same global batch."""

    indices: np.ndarray
    valid: np.ndarray
    positions: np.ndarray


class _Epoch(NamedTuple):
    order: np.ndarray
    cuts: np.ndarray | None = None  # where each rank's batches start, when their sizes vary


@dataclass(frozen=True, eq=False)
class Plan:
    """The steps of every epoch, as a pure function of these options. `batch_size` is per rank.

    tail: what becomes of the last samples. "short" spreads them over the ranks, "pad" also fills each batch up to
        `batch_size`, and "drop" leaves them out.
    buckets: a number of aspect-ratio groups, or the width / height boundaries between them.
    max_pixels: a limit on count x height x width of each padded batch. Samples of like shape go together,
        and "drop" has something to drop only if every batch is a single sample.
    weights: draw `epoch_size` samples in proportion to these, always in random order.
    shapes: the (height, width) of each sample, for `buckets` and `max_pixels`.

    Those three options hold the order of two epochs in memory. A plain shuffle holds nothing per sample.
    """

    size: int
    batch_size: int
    world_size: int = 1
    shuffle: bool = False
    seed: int = 0
    tail: str = "short"
    buckets: int | Sequence[float] | None = None
    max_pixels: int | None = None
    weights: np.ndarray | Sequence[float] | None = None
    shapes: np.ndarray | None = None
    epoch_size: int | None = None

    _groups: np.ndarray | None = field(default=None, init=False, repr=False)  # samples mix within their group
    _counts: np.ndarray | None = field(default=None, init=False, repr=False)  # (steps, ranks), under max_pixels
    _epochs: dict[int, _Epoch] = field(default_factory=dict, init=False, repr=False)
    _locks: dict[int, Any] = field(default_factory=dict, init=False, repr=False)

    def __post_init__(self) -> None:
        for name, least in {"size": 0, "batch_size": 1, "world_size": 1, "seed": None}.items():
            vars(self)[name] = whole(name, getattr(self, name), least)
        for name in "max_pixels", "epoch_size":
            if getattr(self, name) is not None:
                vars(self)[name] = whole(name, getattr(self, name), 1)
        self._check_combination()
        if self.weights is not None:
            vars(self)["weights"] = _checked_weights(self.weights, self.size)
        if self.buckets is not None or self.max_pixels is not None:
            self._group(_checked_sides(self.shapes, self.size))
        if self.size and not len(self):
            raise UsageError(
                f"tail='drop' leaves no batch of {self._total} samples with batch_size={self.batch_size} "
                f"and world_size={self.world_size}.",
                hint="Use a smaller batch_size, fewer ranks, or tail='short'.",
            )

    def __len__(self) -> int:
        """The number of steps, on every rank and in every epoch."""
        if self._counts is not None:
            return len(self._counts) - int(self.tail == "drop" and self._counts[-1, -1] == 0)
        full, rest = divmod(self._total, self.batch_size * self.world_size)
        return full + (rest > 0 and self.tail != "drop")

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_epochs": {}, "_locks": {}}

    def step(self, epoch: int, step: int, rank: int = 0) -> Step:
        """The batch of one rank. Steps may be asked for in any order."""
        if not (0 <= step < len(self) and 0 <= rank < self.world_size):
            raise UsageError(f"No step {step} on rank {rank}: there are {len(self)} steps and {self.world_size} ranks.")
        start, count = self._span(epoch, int(step), int(rank))
        stop = start + max(count, 1)
        positions = np.arange(start, stop, dtype=np.int64)
        if self._groups is not None or self.weights is not None:
            indices = self._epoch(epoch).order[start:stop].astype(np.int64)
        else:
            indices = self._order(self.size, epoch, _SAMPLES, start, stop)
        if self.tail == "pad" and count < self.batch_size:
            indices, positions = np.resize(indices, self.batch_size), np.resize(positions, self.batch_size)
        return Step(indices, np.arange(len(indices)) < count, positions)

    def batch_sizes(self, rank: int = 0) -> int | None:
        """The number of entries in this rank's batches, filler included, or None if it varies."""
        if self._counts is not None:
            sizes = np.maximum(self._counts[: len(self), rank], 1)
            return int(sizes[0]) if sizes.min() == sizes.max() else None
        if self.tail != "short" or not len(self):
            return self.batch_size
        last = max(self._span(0, len(self) - 1, rank)[1], 1)
        return last if last == self.batch_size or len(self) == 1 else None

    @property
    def _total(self) -> int:
        return (self.epoch_size or self.size) if self.size else 0

    def _check_combination(self) -> None:
        if self.tail not in TAILS:
            raise UsageError(f"tail must be 'short', 'pad' or 'drop', not {self.tail!r}.")
        if self.epoch_size is not None and self.weights is None:
            raise UsageError("epoch_size needs weights.", hint="To draw all samples alike, give equal weights.")
        if self.max_pixels is not None and self.weights is not None:
            raise UsageError(
                "max_pixels and weights cannot be combined: the number of steps would change with each draw.",
                hint="Use buckets with weights.",
            )
        if self.max_pixels is not None and self.tail == "pad":
            raise UsageError(
                "max_pixels and tail='pad' cannot be combined: filler would take batches over the limit.",
                hint="Use tail='short'.",
            )

    def _group(self, sides: np.ndarray) -> None:
        groups = _bucket_numbers(sides[1] / sides[0], 1 if self.buckets is None else self.buckets)
        if self.max_pixels is not None and self.size:
            groups, counts = _pack(sides, groups, self.max_pixels, self.batch_size, self.world_size)
            vars(self)["_counts"] = counts
        # NumPy sorts integers of up to 16 bits in linear time.
        vars(self)["_groups"] = groups.astype(np.min_scalar_type(groups.max(initial=0)))

    def _span(self, epoch: int, step: int, rank: int) -> tuple[int, int]:
        """The first position and the count of a rank's samples. With none, the position is that of its filler."""
        if self._counts is not None and (cuts := self._epoch(epoch).cuts) is not None:
            start, stop = cuts[step * self.world_size + rank :][:2].tolist()
        else:
            first = step * self.batch_size * self.world_size
            each, extra = divmod(min(self.batch_size * self.world_size, self._total - first), self.world_size)
            start = first + rank * each + min(rank, extra)
            stop = start + each + (rank < extra)
        return min(start, self._total - 1), stop - start

    def _order(self, size: int, epoch: int, stream: int, start: int = 0, stop: int | None = None) -> np.ndarray:
        if self.shuffle or self.weights is not None:
            return draws.permutation(size, self.seed, epoch, stream, start, stop)
        return np.arange(start, size if stop is None else stop, dtype=np.int64)

    def _epoch(self, epoch: int) -> _Epoch:
        if (planned := self._epochs.get(epoch)) is not None:
            return planned
        # One lock per process, because a fork may copy a lock that another thread holds.
        with self._locks.setdefault(os.getpid(), threading.Lock()):
            if epoch not in self._epochs:
                if len(self._epochs) == 2:
                    del self._epochs[next(iter(self._epochs))]
                self._epochs[epoch] = self._arrange(epoch)
            return self._epochs[epoch]

    def _arrange(self, epoch: int) -> _Epoch:
        if self.weights is None:
            order = self._order(self.size, epoch, _SAMPLES).astype(np.min_scalar_type(self.size))
        else:
            order = self._draw(epoch)[self._order(self._total, epoch, _SAMPLES)]
        if self._groups is None:
            return _Epoch(order)
        if self._counts is not None:
            return self._by_budget(order[np.argsort(self._groups[order], kind="stable")], self._counts, epoch)
        return _Epoch(self._by_bucket(order, self._groups, epoch))

    def _draw(self, epoch: int) -> np.ndarray:
        """Systematic sampling: lay the weights end to end, in random order, and pick at even intervals."""
        candidates = self._order(self.size, epoch, _CANDIDATES).astype(np.min_scalar_type(self.size))
        ends = np.cumsum(np.asarray(self.weights)[candidates])
        ends /= ends[-1]
        ends *= self._total
        ends += draws.uniform(self.seed, epoch, _OFFSET, np.arange(1))
        picks = np.minimum(ends, self._total, out=ends).astype(np.min_scalar_type(-self._total - 1))
        del ends
        picks[1:] -= picks[:-1]
        return np.repeat(candidates, picks)

    def _by_bucket(self, order: np.ndarray, buckets: np.ndarray, epoch: int) -> np.ndarray:
        width = self.batch_size * self.world_size
        full = len(order) // width
        if self.tail == "drop":
            # Dropping from the leftovers would always hit the widest bucket.
            order = order[: full * width]
        numbers = buckets[order]
        members = np.split(order[np.argsort(numbers, kind="stable")], np.cumsum(np.bincount(numbers))[:-1])
        halves = [np.split(bucket, [len(bucket) // width * width]) for bucket in members]
        order = np.concatenate([whole for whole, _ in halves] + [left for _, left in halves])
        batches = order[: full * width].reshape(full, width)
        batches[:] = batches[self._order(full, epoch, _BATCHES)]
        return order

    def _by_budget(self, order: np.ndarray, counts: np.ndarray, epoch: int) -> _Epoch:
        full = int(np.count_nonzero(counts[:, -1]))
        steps = np.concatenate([self._order(full, epoch, _BATCHES), np.arange(full, len(counts))])
        cuts = np.concatenate([[0], np.cumsum(counts[steps])])
        totals = counts.sum(axis=1)
        sources = np.repeat((np.cumsum(totals) - totals)[steps] - cuts[: -1 : self.world_size], totals[steps])
        sources += np.arange(len(order))
        return _Epoch(order[sources], cuts)


def _numbers(name: str, values: object) -> np.ndarray:
    try:
        numbers = np.array(values, np.float64)
    except (TypeError, ValueError) as error:
        raise UsageError(f"{name} must be a sequence of numbers: {error}") from None
    if numbers.ndim != 1 or not np.isfinite(numbers).all() or (numbers < 0).any():
        raise UsageError(f"{name} must be a flat sequence of finite numbers, none negative.")
    return numbers


def _checked_weights(values: object, size: int) -> np.ndarray:
    weights = _numbers("weights", values)
    if len(weights) != size:
        raise UsageError(f"There are {len(weights)} weights for {size} samples.", hint="Give one weight per sample.")
    if size and not weights.any():
        raise UsageError("All weights are zero, so no sample can be drawn.")
    # Scaling by a power of two is exact, and keeps the sum finite.
    return np.ldexp(weights, -np.frexp(weights.max(initial=0))[1], out=weights)


def _checked_sides(shapes: np.ndarray | None, size: int) -> np.ndarray:
    """A row of heights and a row of widths. An absent image counts as one pixel."""
    shapes = np.asarray(shapes)
    if shapes.shape != (size, 2) or shapes.dtype.kind not in "iu":
        raise UsageError(f"buckets and max_pixels need shapes: integer heights and widths in a ({size}, 2) array.")
    return shapes.T.astype(np.int32, order="C").clip(1)


def _bucket_numbers(ratios: np.ndarray, buckets: int | Sequence[float]) -> np.ndarray:
    """Each sample's bucket, from tall to wide. A ratio on a boundary belongs to the wider bucket."""
    if isinstance(buckets, Integral):
        count = min(whole("buckets", buckets, 1), len(ratios))
        # Equal ratios stay together, in the bucket where the middle one of them falls.
        values, ties = np.unique(ratios, return_counts=True)
        boundaries = values[1:][np.diff((2 * np.cumsum(ties) - ties) * count // (2 * len(ratios))) > 0]
    else:
        boundaries = _numbers("buckets", buckets)
        if (np.diff(boundaries) <= 0).any():
            raise UsageError(f"buckets must be width / height boundaries in rising order, not {buckets!r}.")
    return np.searchsorted(boundaries, ratios, side="right").astype(np.min_scalar_type(len(boundaries)))


def _pack(sides: np.ndarray, buckets: np.ndarray, budget: int, most: int, ranks: int) -> tuple[np.ndarray, np.ndarray]:
    """Each sample's cell, and batch sizes (steps, ranks) that fit the budget however each cell is ordered.

    A cell is halved along its more varied side until its shapes are within a tenth in area, or it is down to two
    batches. Batches then run through the cells in turn, counting every sample at its cell's largest height and width.
    """
    _check_budget(sides, budget)
    cells, counts = np.zeros(len(buckets), np.int32), [0]
    top = wide = 0  # the padded shape of the open batch, which is counts[-1]
    pending = [np.flatnonzero(buckets == bucket) for bucket in np.unique(buckets)[::-1]]
    number = 0
    while pending:
        members = pending.pop()
        own = sides.take(members, axis=1)
        (low, narrow), (height, width) = own.min(axis=1).tolist(), own.max(axis=1).tolist()
        fit = max(min(most, budget // (height * width)), 1)
        if height * width > 1.1 * low * narrow and len(members) > 2 * fit:
            small = own[0] <= isqrt(low * height) if height * narrow > width * low else own[1] <= isqrt(narrow * width)
            pending += [members[~small], members[small]]
            continue
        cells[members], number = number, number + 1
        top, wide = max(top, height), max(wide, width)
        joining = min(max(min(most, budget // (top * wide)) - counts[-1], 0), len(members))
        counts[-1] += joining
        if rest := len(members) - joining:
            counts += [fit] * (rest // fit) + [rest % fit] * (rest % fit > 0)
            top, wide = height, width
    sizes = _even_out(np.trim_zeros(np.array(counts)), ranks)
    return (cells if sizes.max() > 1 else np.zeros_like(cells)), sizes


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
