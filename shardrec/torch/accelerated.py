"""What Accelerate, and so the Hugging Face Trainer, expects of a loader that it has not wrapped itself."""

import sys
from collections.abc import Generator, Iterator
from contextlib import closing
from typing import Any

import numpy as np

from shardrec.errors import UsageError
from shardrec.loader import uneven
from shardrec.loader.engine import Engine
from shardrec.loader.maker import Request
from shardrec.loader.plan import Plan, Step
from shardrec.loader.progress import Cursor
from shardrec.loader.samplers import PositionSampler, SamplerMethod


def one_pass(engine: Engine) -> Generator[Any, None, None]:
    """Yield an epoch's batches on the accelerator's device, and tell Accelerate which is the last.

    Accelerate ends gradient accumulation at the last batch, and `gather_for_metrics` cuts that batch's results
    down to the first `remainder` rows. It can only gather batches of one size, so for a loader in the stored order
    the last step is filled up, and its real samples come first.
    """
    accelerate, plan, rank, progress = sys.modules["accelerate"], engine.plan, engine.rank, engine.progress
    processes, start = accelerate.PartialState(), progress.next
    evaluating = not plan.is_random and plan.world_size == processes.num_processes
    filling = evaluating and plan.world_size > 1
    if filling and plan.is_packed:
        hint = "Evaluate with buckets, or with a fixed batch size."
        raise UsageError("Accelerate cannot gather batches whose sizes vary, as they do under max_pixels.", hint=hint)
    if filling:
        start = start._replace(last_size=start.last_size or plan.left_over)
    last_size, last_step = start.last_size or plan.last_size, len(plan) - 1

    def request(cursor: Cursor) -> Request:
        if filling and cursor.step == last_step:
            return cursor.epoch, _filled_last_step(plan, cursor, rank)
        return engine.request(cursor)

    status = accelerate.data_loader.DataLoaderStateMixin()
    status.gradient_state = accelerate.state.GradientState()
    status.begin()
    status.remainder = last_size if evaluating else 0
    try:
        with closing(engine.stream(map(request, progress.rest(start)))) as batches:
            delivered = progress.count(start, batches)
            if not filling:
                delivered = uneven.guarded(plan, progress.rest(start), delivered)
            for step, batch in enumerate(delivered, start.step):
                status.end_of_dataloader = step == last_step
                if filling and step == last_step:
                    batch["valid"][max(last_size - rank * plan.batch_size, 0) :] = False
                batch.update(accelerate.utils.send_to_device(dict(batch), processes.device))
                yield engine.map_batch(batch)
    finally:
        status.end()


def _filled_last_step(plan: Plan, cursor: Cursor, rank: int) -> Step:
    """A full batch for each rank in turn, until the samples run out.

    With a short tail the further rows repeat samples, as in Accelerate's own loaders, since a model that computes
    its loss would fail on filler's label.
    """
    shares = [plan.step(cursor.epoch, cursor.step, each, cursor.last_size) for each in range(plan.world_size)]
    positions, valid, ordinals = map(np.concatenate, zip(*shares))
    real = np.flatnonzero(valid)
    own = real[rank * plan.batch_size : (rank + 1) * plan.batch_size]
    rows = np.resize(own if len(own) else real[-1:], plan.batch_size)
    decoded = np.arange(plan.batch_size) < (len(own) if plan.tail == "pad" else plan.batch_size)
    return Step(positions[rows], decoded, ordinals[rows])


class Skipping(SamplerMethod):
    """`loader.batch_sampler`, in the form that `accelerate.skip_first_batches` needs to resume in mid-epoch.

    That function builds a DataLoader from the loader's `dataset`, `batch_sampler` and `collate_fn`, and drops the
    sampler's first lists. These lists are empty, so the DataLoader reads nothing itself. `collate` then hands it the
    loader's own batches, from the first step that was not dropped.
    """

    even_batches = False  # `accelerator.join_uneven_inputs` reads this of every prepared loader.

    def __init__(self, engine: Engine) -> None:
        super().__init__(PositionSampler, engine)
        self._batches: Iterator[Any] | None = None

    def __len__(self) -> int:
        return len(self._engine.settled().plan)

    def __iter__(self) -> Iterator[list[int]]:
        progress = self._engine.settled().progress
        start, self._batches = progress.next, None
        try:
            for step in range(progress.steps):
                self._cursor = start if step == start.step else Cursor(start.epoch, step)
                yield []
            self._cursor = Cursor(start.epoch, progress.steps)
            next(self._started(), None)  # Asking for a batch past the last ends the loader's pass.
        finally:
            self._batches = None

    def collate(self, nothing: list[Any]) -> Any:
        return next(self._started())

    def _started(self) -> Iterator[Any]:
        if self._batches is None:
            self._engine.progress.move_to(self._cursor)
            self._batches = one_pass(self._engine)
        return self._batches
