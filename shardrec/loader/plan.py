"""Which samples each rank takes at each step of an epoch, worked out from their sizes alone."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from shardrec.errors import UsageError, whole
from shardrec.format.packing import crc
from shardrec.loader import grouping
from shardrec.loader.orders import Bucketed, EachOnce, Order, Packed, Shuffler, Weighted, Windowed, window_bounds
from shardrec.threads import cached_property

MAX_EPOCH_SIZE = 10**10
MAX_BUCKETED_EPOCH_SIZE = 10**8  # Buckets hold the whole epoch in memory.


class Step(NamedTuple):
    """One rank's batch. Filler comes last, and repeats a sample of the same global batch, ordinal and all."""

    positions: np.ndarray  # Each sample's position in the dataset.
    valid: np.ndarray  # False for filler.
    ordinals: np.ndarray  # Each sample's number in the epoch's order, which seeds its random draws.


class Plan:
    """The steps of every epoch, cut from one of the orders in `orders`. docs/loader.md describes the options.

    A step depends on the options and its own arguments alone, and any thread may ask for any step. With `weights`,
    `buckets` or `max_pixels`, the order caches two epochs under a lock. `shapes` is each sample's (height, width),
    which those last two need.
    """

    def __init__(
        self,
        size: int,
        batch_size: int,
        world_size: int = 1,
        *,
        shuffle: bool = False,
        shuffle_window: int | None = None,
        seed: int = 0,
        tail: str = "short",
        buckets: int | Sequence[float] | None = None,
        max_pixels: int | None = None,
        weights: np.ndarray | Sequence[float] | None = None,
        epoch_size: int | None = None,
        shapes: np.ndarray | None = None,
    ) -> None:
        self.batch_size, self.world_size = whole("batch_size", batch_size, 1), whole("world_size", world_size, 1)
        self.tail, self._global_batch = tail, self.batch_size * self.world_size
        seed = whole("seed", seed)
        max_pixels = None if max_pixels is None else whole("max_pixels", max_pixels, 1)
        epoch_size = None if epoch_size is None else _checked_epoch_size(epoch_size, size, buckets is not None)
        _check_combination(tail, max_pixels is not None, weights is not None, epoch_size is not None)
        self.window = None if shuffle_window is None else _checked_window(shuffle_window, self._global_batch)
        if self.window and (max_pixels is not None or weights is not None):
            hint = "Use a cache instead, or buckets in place of max_pixels."
            raise UsageError("shuffle_window cannot be combined with max_pixels or weights.", hint=hint)

        self.is_random, self.is_packed = bool(shuffle) or weights is not None, max_pixels is not None
        shuffler = Shuffler(seed if self.is_random else None)
        self._order: Order = EachOnce(size, shuffler)
        if weights is not None:
            weights = _checked_weights(weights, size)
            self._order = Weighted((epoch_size or size) if size else 0, weights, seed)
        grouped_by = None
        if self.window and shuffle and size:
            groups = None if buckets is None else grouping.by_ratio(_sides(np.asarray(shapes)), buckets)
            self._order = Windowed(size, self.window, self._global_batch, groups, seed)
            grouped_by = None if groups is None else crc(groups.tobytes())
        elif buckets is not None or max_pixels is not None:
            grouped_by = self._group(np.asarray(shapes), 1 if buckets is None else buckets, max_pixels, shuffler)
        if size and not len(self):
            raise UsageError(
                f"tail='drop' leaves no batch of {epoch_size or size} samples with batch_size={batch_size} "
                f"and world_size={world_size}.",
                hint="Use a smaller batch_size, fewer ranks, or tail='short'.",
            )
        # Plans of one dataset that agree in these plain JSON values put the same samples in the same order.
        self.inputs: dict[str, Any] = {
            "global_batch_size": self._global_batch,
            "shuffle": bool(shuffle),
            "shuffle_window": self.window if shuffle else None,
            "seed": seed,
            "tail": tail,
            "buckets": None if buckets is None else np.array(buckets).tolist(),
            "max_pixels": max_pixels and [max_pixels, self.world_size],
            "weights": None if weights is None else [crc(np.asarray(weights).tobytes()), epoch_size],
            "grouping": grouped_by,
        }

    def __len__(self) -> int:
        """The number of steps, on every rank and in every epoch."""
        if isinstance(self._order, Packed):
            counts = self._order.counts
            return len(counts) - int(self.tail == "drop" and counts[-1, -1] == 0)
        full, rest = divmod(self._order.length, self._global_batch)
        return full + (rest > 0 and self.tail != "drop")

    @property
    def left_over(self) -> int:
        """How many samples the last step would have if all before it were full. It is 0 under `max_pixels`."""
        if self.is_packed:
            return 0
        return min(self._order.length - (len(self) - 1) * self._global_batch, self._global_batch)

    @cached_property
    def last_size(self) -> int:
        """How many samples the last step has, on all ranks together.

        Where a rank would get none of those left over, a short tail shares the last two steps evenly.
        """
        can_share = self.tail == "short" and len(self) > 1 and self.batch_size > 1
        if can_share and 0 < self.left_over < self.world_size:
            return (self._global_batch + self.left_over) // 2
        return self.left_over

    @property
    def has_filler(self) -> bool:
        """Whether any batch of any rank holds filler."""
        if not len(self):
            return False
        if isinstance(self._order, Packed):
            return not self._order.counts[len(self) - 1, -1]
        return self.last_size < (self._global_batch if self.tail == "pad" else self.world_size)

    def step(self, epoch: int, step: int, rank: int = 0, last_size: int | None = None) -> Step:
        """The batch of one rank. `last_size` overrides the plan's own, for a run that began on other ranks."""
        if not (0 <= step < len(self) and 0 <= rank < self.world_size):
            raise UsageError(f"No step {step} on rank {rank}: there are {len(self)} steps and {self.world_size} ranks.")
        if isinstance(self._order, Packed):
            start, stop = self._order.span(epoch, int(step), int(rank))
        else:
            start, stop = self._span(int(step), int(rank), last_size or self.last_size)
        count = stop - start
        if not count:
            start, stop = self._order.length - 1, self._order.length
        positions, ordinals = self._order.take(epoch, start, stop), np.arange(start, stop, dtype=np.int64)
        if self.tail == "pad" and count < self.batch_size:
            positions, ordinals = np.resize(positions, self.batch_size), np.resize(ordinals, self.batch_size)
        return Step(positions, np.arange(len(positions)) < count, ordinals)

    def number_of(self, step: Step) -> int:
        """About which step of its epoch this is. It does not apply under `max_pixels`."""
        return min(int(step.ordinals[0]) // self._global_batch, len(self) - 1)

    def windows(self, first_step: int) -> list[range]:
        """The steps of each window of `shuffle_window`, from this step on."""
        assert self.window
        bounds = window_bounds(self._order.length, self.window, self._global_batch).clip(first_step, len(self))
        return [range(start, stop) for start, stop in pairwise(bounds.tolist()) if start < stop]

    def batch_sizes(self, rank: int = 0) -> int | None:
        """The number of entries in this rank's batches, filler included, or None if it varies."""
        if isinstance(self._order, Packed):
            counts = self._order.counts[: len(self), rank].tolist()
        elif self.tail == "short" and len(self):
            # Only the last two steps can differ from the ones before them.
            spans = [self._span(step, rank, self.last_size) for step in range(len(self))[-3:]]
            counts = [stop - start for start, stop in spans]
        else:
            return self.batch_size
        sizes = {max(count, 1) for count in counts}
        return sizes.pop() if len(sizes) == 1 else None

    def _span(self, step: int, rank: int, last_size: int) -> tuple[int, int]:
        """Where a rank's samples start and stop in the order. The ranks share each step as evenly as they can."""
        end = min(self._order.length, len(self) * self._global_batch)
        if step == len(self) - 1:
            first, size = end - last_size, last_size
        else:
            first = step * self._global_batch
            size = min(self._global_batch, end - last_size - first)
        each, extra = divmod(size, self.world_size)
        start = first + rank * each + min(rank, extra)
        return start, start + each + (rank < extra)

    def _group(self, shapes: np.ndarray, buckets: int | Sequence[float], budget: int | None, shuffler: Shuffler) -> int:
        """Rearrange the order so that samples of like size go together, and return a checksum of the groups."""
        sides = _sides(shapes)
        groups = grouping.by_ratio(sides, buckets)
        if budget is None or not len(groups):
            self._order = Bucketed(self._order, groups, self._global_batch, self.tail == "drop", shuffler)
            return crc(groups.tobytes())
        groups, counts = grouping.pack(sides, groups, budget, self.batch_size, self.world_size)
        self._order = Packed(self._order, groups, counts, shuffler)
        return crc(counts.tobytes(), crc(groups.tobytes()))


def _sides(shapes: np.ndarray) -> np.ndarray:
    return shapes.T.astype(np.int32, order="C").clip(1)  # An absent image counts as one pixel.


def _checked_window(value: int, global_batch: int) -> int:
    if (window := whole("shuffle_window", value, 1)) < global_batch:
        raise UsageError(f"shuffle_window={window:,} is less than the {global_batch:,} samples of one step.")
    return window


def _check_combination(tail: str, has_budget: bool, has_weights: bool, has_epoch_size: bool) -> None:
    if tail not in ("short", "pad", "drop"):
        raise UsageError(f"tail must be 'short', 'pad' or 'drop', not {tail!r}.")
    if has_epoch_size and not has_weights:
        raise UsageError("epoch_size needs weights.", hint="To draw all samples alike, give equal weights.")
    if has_budget and has_weights:
        raise UsageError(
            "max_pixels and weights cannot be combined: the number of steps would change with each draw.",
            hint="Use buckets with weights.",
        )
    if has_budget and tail == "pad":
        raise UsageError(
            "max_pixels and tail='pad' cannot be combined: filler would take batches over the limit.",
            hint="Use tail='short'.",
        )


def _checked_epoch_size(value: int, size: int, bucketed: bool) -> int:
    limit = max(size, MAX_BUCKETED_EPOCH_SIZE if bucketed else MAX_EPOCH_SIZE)
    if (epoch_size := whole("epoch_size", value, 1)) > limit:
        raise UsageError(
            f"epoch_size={epoch_size:,} is over the limit of {limit:,}{' with buckets' if bucketed else ''}.",
            hint="Run more epochs: each one is a new draw.",
        )
    return epoch_size


def _checked_weights(values: object, size: int) -> np.ndarray:
    weights = grouping.checked_numbers("weights", values)
    if len(weights) != size:
        raise UsageError(f"There are {len(weights)} weights for {size} samples.", hint="Give one weight per sample.")
    if size and not weights.any():
        raise UsageError("All weights are zero, so no sample can be drawn.")
    # Scaling by a power of two is exact, and keeps the sum finite.
    return np.ldexp(weights, -np.frexp(weights.max(initial=0))[1], out=weights)
