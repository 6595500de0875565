"""The order of an epoch's samples. A plan cuts it into batches.

An order depends on its options, the seed and the epoch alone. Only `Packed` depends on the number of ranks, so
with the others a run can resume on another number of them. `Bucketed` and `Packed` rearrange another order.
"""

import os
import threading
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

import numpy as np

from shardrec import draws

T = TypeVar("T")

_SAMPLES, _BATCHES, _CANDIDATES, _OFFSET, _BLOCKS = range(5)  # The streams of random numbers.


class Order(Protocol):
    length: int  # The number of samples in an epoch.

    def take(self, epoch: int, start: int, stop: int) -> np.ndarray:
        """The positions in the dataset of the epoch's samples `start` to `stop`, as a new int64 array."""


@dataclass(frozen=True)
class Shuffler:
    """Random orders, or with no seed the stored order."""

    seed: int | None

    def __call__(self, size: int, epoch: int, stream: int, start: int = 0, stop: int | None = None) -> np.ndarray:
        if self.seed is None:
            return np.arange(start, size if stop is None else stop, dtype=np.int64)
        return draws.permutation(size, self.seed, epoch, stream, start, stop)


class _Cached(Generic[T]):
    """An order that has to work out a whole epoch, or a whole window of one, at once.

    It caches the last two, and a lock lets one thread work one out while the others wait.
    """

    def __init__(self) -> None:
        self._epochs: dict[Any, T] = {}
        self._locks: dict[int, threading.Lock] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_epochs": {}, "_locks": {}}

    def _arrange(self, epoch: Any) -> T:
        raise NotImplementedError

    def _arranged(self, epoch: Any) -> T:
        if (cached := self._epochs.get(epoch)) is not None:
            return cached
        # Each process has its own lock, because a fork may copy a lock that another thread holds.
        with self._locks.setdefault(os.getpid(), threading.Lock()):
            if epoch not in self._epochs:
                if len(self._epochs) == 2:
                    del self._epochs[next(iter(self._epochs))]
                self._epochs[epoch] = self._arrange(epoch)
            return self._epochs[epoch]


@dataclass
class EachOnce:
    """Every sample once. This order needs no memory for each sample."""

    length: int
    shuffler: Shuffler

    def take(self, epoch: int, start: int, stop: int) -> np.ndarray:
        return self.shuffler(self.length, epoch, _SAMPLES, start, stop)


class Weighted(_Cached[tuple[np.ndarray, np.ndarray]]):
    """`length` draws in proportion to the weights, in random order. Its memory follows the weights, not `length`."""

    def __init__(self, length: int, weights: np.ndarray, seed: int) -> None:
        super().__init__()
        self.length, self._weights, self._seed = length, weights, seed

    def take(self, epoch: int, start: int, stop: int) -> np.ndarray:
        candidates, draws_so_far = self._arranged(epoch)
        drawn = draws.permutation(self.length, self._seed, epoch, _SAMPLES, start, stop).astype(draws_so_far.dtype)
        return candidates[draws_so_far.searchsorted(drawn, side="right")].astype(np.int64)

    def _arrange(self, epoch: int) -> tuple[np.ndarray, np.ndarray]:
        """Systematic sampling: lay the weights end to end, in random order, and draw at even intervals."""
        size = len(self._weights)
        candidates = draws.permutation(size, self._seed, epoch, _CANDIDATES).astype(np.min_scalar_type(size))
        ends = np.cumsum(self._weights[candidates])
        ends /= ends[-1]
        ends *= self.length
        ends += draws.uniform(self._seed, epoch, _OFFSET, np.arange(1))
        return candidates, np.minimum(ends, self.length, out=ends).astype(np.min_scalar_type(self.length))


class Bucketed(_Cached[np.ndarray]):
    """Global batches that each come from one bucket. The buckets' leftovers share the remaining batches."""

    def __init__(self, order: Order, buckets: np.ndarray, global_batch: int, drop: bool, shuffler: Shuffler) -> None:
        super().__init__()
        # Dropping happens before grouping, since dropping leftovers would always hit the widest bucket.
        self.length = order.length - (order.length % global_batch if drop else 0)
        self._order, self._buckets, self._global_batch, self._shuffler = order, buckets, global_batch, shuffler

    def take(self, epoch: int, start: int, stop: int) -> np.ndarray:
        return self._arranged(epoch)[start:stop].astype(np.int64)

    def _arrange(self, epoch: int) -> np.ndarray:
        order = self._order.take(epoch, 0, self.length).astype(np.min_scalar_type(len(self._buckets)))
        buckets, width = self._buckets[order], self._global_batch
        members = np.split(order[np.argsort(buckets, kind="stable")], np.cumsum(np.bincount(buckets))[:-1])
        batched, leftovers = zip(*(np.split(bucket, [len(bucket) // width * width]) for bucket in members))
        order = np.concatenate(batched + leftovers)
        full = len(order) // width
        batches = order[: full * width].reshape(full, width)
        batches[:] = batches[self._shuffler(full, epoch, _BATCHES)]
        return order


class Windowed(_Cached[np.ndarray]):
    """Every sample once, in an order that can be read in blocks of neighbours.

    The blocks are dealt out to windows. A window is cut into one stretch for each place of the
    global batch, and each place takes its own stretch in random order. So the places of any rank need whole blocks,
    however many ranks there are. With `buckets`, a window's samples of each bucket are dealt out that way.
    """

    def __init__(self, size: int, window: int, global_batch: int, buckets: np.ndarray | None, seed: int) -> None:
        super().__init__()
        self.length, self._global_batch, self._buckets, self._seed = size, global_batch, buckets, seed
        self._bounds = window_bounds(size, window, global_batch) * global_batch
        self._bounds[-1] = size
        # Data is often stored by class, so a window needs many blocks. A request should still serve some dozens.
        samples = min(window, size)
        self._block = max(samples // 1024, min(samples // 64, 32), 1)

    def take(self, epoch: int, start: int, stop: int) -> np.ndarray:
        first, last = (self._bounds.searchsorted([start, stop - 1], "right") - 1).tolist()
        pieces = [
            self._arranged((epoch, number))[max(start - offset, 0) : stop - offset]
            for number, offset in enumerate(self._bounds[first : last + 1].tolist(), first)
        ]
        return np.concatenate(pieces)

    def _arrange(self, epoch_and_window: tuple[int, int]) -> np.ndarray:
        (epoch, number), width = epoch_and_window, self._global_batch
        start, stop = self._bounds[number : number + 2].tolist()
        positions = self._in_blocks(epoch, start, stop)
        lots = draws.bits(self._seed, epoch, _SAMPLES, np.arange(start, stop))
        # From here on, a sample is its number in `positions`. Any that an epoch has over whole batches come last.
        others, tail = _pick(np.arange(stop - start), lots, (stop - start) % width)
        buckets = np.zeros(len(others), np.uint8) if self._buckets is None else self._buckets[positions[others]]
        batches, leftovers = [], []
        for bucket in np.unique(buckets).tolist():
            members = others[buckets == bucket]
            members, left = _pick(members, lots, len(members) % width)
            stretches = members.reshape(width, -1)
            batches.append(np.take_along_axis(stretches, lots[stretches].argsort(axis=1), axis=1).T)
            leftovers.append(left)
        # Sorting puts each leftover near the place whose stretch it came from.
        batches.append(np.sort(np.concatenate([tail[:0], *leftovers]).reshape(-1, width), axis=1))
        steps = np.concatenate(batches)
        steps = steps[draws.bits(self._seed, epoch, _BATCHES, start + np.arange(len(steps))).argsort()]
        return positions[np.concatenate([steps.ravel(), tail])]

    def _in_blocks(self, epoch: int, start: int, stop: int) -> np.ndarray:
        """Part of the list of all positions, block by block. The blocks start somewhere else in each epoch."""
        count, turns = self.length // self._block, len(self._bounds) - 1
        numbers, within = np.divmod(np.arange(start, stop), self._block)
        first_turn, last_turn = (
            min(((int(number) + 1) * turns - 1) // count, turns - 1) for number in numbers[[0, -1]]
        )
        blocks = [self._blocks_of(epoch, turn, count, turns) for turn in range(first_turn, last_turn + 1)]
        listed = np.concatenate([*blocks, [count]])  # What is over whole blocks is one more, which stays last.
        shift = int(draws.bits(self._seed, epoch, _OFFSET, np.arange(1))[0]) % self.length
        return (listed[numbers - first_turn * count // turns] * self._block + within + shift) % self.length

    def _blocks_of(self, epoch: int, turn: int, count: int, turns: int) -> np.ndarray:
        """One window's worth of the `count` blocks, in random order: one from each stretch of `turns` blocks.

        Spreading them evenly gives each window of data that is stored by class its share of every class.
        """
        first, end, stretches = turn * count // turns, (turn + 1) * count // turns, np.arange(count // turns)
        phases = (draws.bits(self._seed, epoch, _CANDIDATES, stretches) % np.uint64(turns)).astype(np.int64)
        blocks = stretches * turns + (turn + phases) % turns
        if end - first > len(stretches):  # Some turns also take a block of the last stretch, which is shorter.
            blocks = np.append(blocks, len(stretches) * turns + first - turn * len(stretches))
        return blocks[draws.bits(self._seed, epoch, _BLOCKS, np.arange(first, end)).argsort()]


def window_bounds(size: int, window: int, global_batch: int) -> np.ndarray:
    """The first step of each window, and then the number of steps. No window is much shorter than the others."""
    full_steps = size // global_batch
    count = max(-(-full_steps // max(window // global_batch, 1)), 1)
    return np.append(np.arange(count) * full_steps // count, -(-size // global_batch))


def _pick(samples: np.ndarray, lots: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The others, and the `count` samples of the lowest `lots`. Both keep their order."""
    is_picked = np.zeros(len(samples), bool)
    is_picked[lots[samples].argsort()[:count] if count else []] = True
    return samples[~is_picked], samples[is_picked]


class Packed(_Cached[tuple[np.ndarray, np.ndarray]]):
    """Batches of varying size, from what `grouping.pack` gives. Samples mix within their group, and steps mix."""

    def __init__(self, order: Order, groups: np.ndarray, counts: np.ndarray, shuffler: Shuffler) -> None:
        super().__init__()
        self.length, self.counts = order.length, counts
        self._order, self._groups, self._shuffler = order, groups, shuffler

    def take(self, epoch: int, start: int, stop: int) -> np.ndarray:
        return self._arranged(epoch)[0][start:stop].astype(np.int64)

    def span(self, epoch: int, step: int, rank: int) -> tuple[int, int]:
        """Where one rank's batch starts and stops in the order."""
        cuts, batch = self._arranged(epoch)[1], step * self.counts.shape[1] + rank
        return int(cuts[batch]), int(cuts[batch + 1])

    def _arrange(self, epoch: int) -> tuple[np.ndarray, np.ndarray]:
        order = self._order.take(epoch, 0, self.length).astype(np.min_scalar_type(self.length))
        order = order[np.argsort(self._groups[order], kind="stable")]
        # A step that leaves a rank without a sample stays last, where tail="drop" can leave it out.
        complete = int(np.count_nonzero(self.counts[:, -1]))
        steps = np.concatenate([self._shuffler(complete, epoch, _BATCHES), np.arange(complete, len(self.counts))])
        cuts = np.concatenate([[0], np.cumsum(self.counts[steps])])
        totals = self.counts.sum(axis=1)
        old_starts, new_starts = (np.cumsum(totals) - totals)[steps], cuts[: -1 : self.counts.shape[1]]
        sources = np.repeat(old_starts - new_starts, totals[steps])
        sources += np.arange(len(order))
        return order[sources], cuts
