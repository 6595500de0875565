"""What is behind a `Loader`: it joins the plan, the batch maker, this process's rank and its progress."""

from collections.abc import Callable, Generator, Iterable
from contextlib import closing, nullcontext
from functools import partial
from typing import Any

from shardrec.errors import UsageError
from shardrec.loader import ranks, uneven
from shardrec.loader.blocks import Blocks
from shardrec.loader.maker import Batch, BatchMaker, Request
from shardrec.loader.plan import Plan, Step
from shardrec.loader.progress import Cursor, Progress
from shardrec.loader.pytree import register_with_jax


class IncompleteBatch(Batch):
    """A batch that has boxes, but not its dataset's `iscrowd` or `image_id`, so `detection_targets` refuses it.

    It is a subclass and not a flag, because a trainer's copy of a batch keeps its class but drops its attributes.
    """


class Engine:
    """`build(world_size)` gives the maker and the plan. `known` is the (rank, world_size), or None if none is yet."""

    def __init__(
        self,
        build: Callable[[int], tuple[BatchMaker, Plan]],
        known: tuple[int, int] | None,
        threads: int | None,
        prefetch: int,
    ) -> None:
        self._build, self._threads, self._prefetch = build, threads, prefetch
        self.progress = Progress()
        self.map_batch: Callable[[Batch], Any] = _unchanged  # It runs on the thread that takes the batch.
        self._take_rank(known)

    def settled(self) -> "Engine":
        """This engine, with the rank of any process group that has started since it was built."""
        if self._rank_is_known:
            return self
        if known := ranks.of_process_group():
            if self.progress.next.step and known != (0, 1):
                raise UsageError("a state was loaded before the process group started.", hint="Load it afterwards.")
            self._take_rank(known)
        else:
            ranks.check_alone()
        return self

    @property
    def has_filler(self) -> bool:
        """Whether any batch of any rank may hold filler."""
        return self.plan.has_filler or self.maker.tolerance is not None

    def request(self, cursor: Cursor) -> Request:
        return cursor.epoch, self.plan.step(cursor.epoch, cursor.step, self.rank, cursor.last_size)

    def batch_at(self, cursor: Cursor) -> Any:
        """One batch, made on this thread."""
        return self.map_batch(self._marked(self.maker.make(*self.request(cursor))))

    def batches_at(self, cursors: Iterable[Cursor]) -> Generator[Any, None, None]:
        """The batches in order, made ahead on threads."""
        with closing(self.stream(map(self.request, cursors))) as batches:
            yield from map(self.map_batch, batches)

    def stream(self, requests: Iterable[Request]) -> Generator[Batch, None, None]:
        """The batches of any requests, before `map_batch`."""
        make = partial(self.maker.stream, threads=self._threads, prefetch=self._prefetch)
        with closing(self._blocks.stream(make, requests) if self._blocks else make(requests)) as batches:
            yield from map(self._marked, batches)

    def make(self, epoch: int, step: Step, threads: int) -> Batch:
        """One batch, for a caller whose own threads go through an epoch's steps roughly in order."""
        with self._blocks.held(epoch, step) if self._blocks else nullcontext():
            return self.maker.make(epoch, step, threads)

    def one_pass(self) -> Generator[Any, None, None]:
        """The rest of the epoch. Which epoch is decided at the first batch, since Lightning sets it after `iter`."""
        start = self.settled().progress.next
        with closing(self.batches_at(self.progress.rest(start))) as batches:
            yield from uneven.guarded(self.plan, self.progress.rest(start), self.progress.count(start, batches))

    def _take_rank(self, known: tuple[int, int] | None) -> None:
        self.rank, world_size = known or (0, 1)
        self.maker, self.plan = self._build(world_size)
        self.maker.check(self.plan.batch_size, self.has_filler)
        self.maker.view.load_columns()
        self._blocks = Blocks(self.maker.view, self.plan, self.rank) if self.maker.in_blocks else None
        self.progress.steps, self._rank_is_known = len(self.plan), known is not None
        self.progress.is_shared = world_size > 1 and self.plan.is_random

    def _marked(self, batch: Batch) -> Batch:
        stored = self.maker.view.stored_schema
        if "boxes" in batch and any(name in stored and name not in batch for name in ("iscrowd", "image_id")):
            batch.__class__ = IncompleteBatch
            register_with_jax(IncompleteBatch)
        return batch


def _unchanged(batch: Batch) -> Batch:
    return batch
