"""Fetching the samples of a `shuffle_window` ahead, in large reads.

A rank's samples in one window are runs of neighbours. Each run is fetched with one read, and its values are held by
their shards until they have been used. A value that is not held is simply read by itself, so nothing here can change
a batch.
"""

import itertools
import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, contextmanager
from typing import Any, NamedTuple

import numpy as np

from shardrec.dataset import View
from shardrec.errors import UsageError
from shardrec.index.values import ShardValue, fetch_together
from shardrec.loader.maker import Batch, Request
from shardrec.loader.plan import Plan, Step
from shardrec.storage.ranges import LONGEST_READ
from shardrec.threads import ahead, holding

_BYTES_UNDER_WAY = 64 << 20
_WIDEST_GAP = 8  # Rows. Samples no further apart are in one run.
_OUT_OF_ORDER = 64  # How many steps from the furthest a thread may ask for, without that being a new pass.


class _Neighbours(NamedTuple):
    """A run of rows that lie close together."""

    rows: np.ndarray
    bytes: int
    due: int  # It must be in memory for the sample of this ordinal.


class Blocks:
    """What one rank needs to fetch blocks. Steps come in order through `stream`, or from any thread through `held`."""

    def __init__(self, view: View, plan: Plan, rank: int) -> None:
        self.view, self.plan, self.rank = view, plan, rank
        self.names = [name for name, field in view.schema.items() if field.in_shard]
        self._passes: dict[tuple[int, int], _Pass] = {}  # By process and epoch.
        self._locks: dict[int, threading.Lock] = {}
        self._check_memory()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_passes": {}, "_locks": {}}

    def stream(
        self, make: Callable[[Iterable[Request]], Generator[Batch, None, None]], requests: Iterable[Request]
    ) -> Generator[Batch, None, None]:
        """The batches that `make` makes of these requests, each of which it gets once its values are in memory."""
        passes: list[_Pass] = []
        unfinished: deque[tuple[_Pass, Step]] = deque()

        def fetched() -> Iterator[Request]:
            for epoch, step in requests:
                if not (passes and passes[-1].epoch == epoch and passes[-1].is_near(step)):
                    passes.append(_Pass(self, epoch, step))
                passes[-1].fetch_for(step)
                unfinished.append((passes[-1], step))
                yield epoch, step

        try:
            with closing(make(fetched())) as batches:
                for batch in batches:
                    own_pass, step = unfinished.popleft()
                    own_pass.release(step)
                    while passes[0] is not own_pass:
                        passes.pop(0).close()
                    yield batch
        finally:
            for each in passes:
                each.close()

    @contextmanager
    def held(self, epoch: int, step: Step) -> Iterator[None]:
        """Have a step's values in memory, for a caller that asks for an epoch's steps roughly in order."""
        process = os.getpid()
        with holding(self._locks.setdefault(process, threading.Lock())):
            current = self._passes.get((process, epoch))
            if current is None or not current.is_near(step):
                # The epoch before may still be ending.
                for key in [key for key in self._passes if key[0] == process and key[1] != epoch - 1]:
                    self._passes.pop(key).close()
                current = self._passes[process, epoch] = _Pass(self, epoch, step)
            current.fetch_for(step)
        try:
            yield
        finally:
            current.release(step)

    def runs(self, epoch: int, first_step: int) -> Iterator[_Neighbours]:
        """The runs of the rest of an epoch, in the order in which they are due.

        Those of the first window are due when they are first used. Each later window is fetched at an even pace
        during the one before, as that one's memory is freed.
        """
        before = None
        for steps in self.plan.windows(first_step):
            own = [self.plan.step(epoch, number, self.rank) for number in steps]
            valid = np.concatenate([step.valid for step in own])
            rows = self.view.selection.rows(np.concatenate([step.positions for step in own])[valid])
            ordinals = np.concatenate([step.ordinals for step in own])[valid]
            runs = sorted(self._cut(rows, ordinals), key=lambda run: run.due)
            if before is not None and len(before):
                runs = [run._replace(due=int(before[i * len(before) // len(runs)])) for i, run in enumerate(runs)]
            yield from runs
            before = ordinals

    def fetch(self, run: _Neighbours) -> dict[int, list[ShardValue]]:
        catalog = self.view.catalog
        values = {row: [each for name in self.names if (each := catalog.value(name, row))] for row in run.rows.tolist()}
        fetch_together([value for own in values.values() for value in own])
        return values

    def _sizes(self, rows: np.ndarray) -> np.ndarray:
        cells = (self.view.catalog.cells(name) for name in self.names)
        return sum((column["size"][rows] for column in cells), np.zeros(len(rows), np.int64))

    def _cut(self, rows: np.ndarray, ordinals: np.ndarray) -> Iterator[_Neighbours]:
        order = np.argsort(rows)
        rows, ordinals = rows[order], ordinals[order]
        start, size, sizes, numbers = 0, 0, self._sizes(rows).tolist(), rows.tolist()
        for end, own_size in enumerate(sizes, 1):
            size += own_size
            if end == len(sizes) or numbers[end] - numbers[end - 1] > _WIDEST_GAP or size + sizes[end] > LONGEST_READ:
                yield _Neighbours(rows[start:end], size, int(ordinals[start:end].min()))
                start, size = end, 0

    def _check_memory(self) -> None:
        if not (len(self.view) and hasattr(os, "sysconf")):
            return
        spread = self.view.selection.rows(np.linspace(0, len(self.view) - 1, 1000).astype(np.int64))
        needed = self._sizes(spread).mean() * min(self.plan.window or 0, len(self.view)) / self.plan.world_size
        if needed > (memory := os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")):
            cause = f"shuffle_window would hold {needed / 1e9:,.0f} GB on each rank, of {memory / 1e9:,.0f} GB here."
            raise UsageError(cause, hint="Give a smaller window.")


class _Pass:
    """Fetches for one epoch, from one step on."""

    def __init__(self, blocks: Blocks, epoch: int, first: Step) -> None:
        self.epoch, self._blocks, self._furthest = epoch, blocks, blocks.plan.number_of(first)
        runs, self._upcoming = itertools.tee(blocks.runs(epoch, self._furthest))
        threads = max(blocks.view.parallel_reads, 2)
        budget = _BYTES_UNDER_WAY
        self._fetched = ahead(blocks.fetch, runs, threads, size_of=lambda run: run.bytes, budget=budget, droppable=True)
        self._next: _Neighbours | None = next(self._upcoming, None)
        self._held: dict[int, list[ShardValue]] = {}

    def is_near(self, step: Step) -> bool:
        """Whether a step can be of this pass, and not of another one through the same epoch."""
        is_over = self._next is None and not self._held
        return not is_over and abs(self._blocks.plan.number_of(step) - self._furthest) <= _OUT_OF_ORDER

    def fetch_for(self, step: Step) -> None:
        """Wait until all that is due by this step is held."""
        self._furthest = max(self._furthest, self._blocks.plan.number_of(step))
        last = step.ordinals.max()
        try:
            while self._next and self._next.due <= last:
                for row, values in next(self._fetched).items():
                    self._held[row] = values
                    for value in values:
                        value.hold()
                self._next = next(self._upcoming, None)
        except BaseException:
            self.close()
            raise
        if self._next is None:
            self._fetched.close()

    def release(self, step: Step) -> None:
        self._release(self._blocks.view.selection.rows(step.positions).tolist())

    def close(self) -> None:
        self._next = None
        self._fetched.close()
        self._release(list(self._held))

    def _release(self, rows: list[int]) -> None:
        for row in rows:
            for value in self._held.pop(row, ()):
                value.release()
