"""A loader's plan as samplers for PyTorch's DataLoader. They follow the loader's epoch and state.

Lightning and Accelerate shard any sampler that they are given, and these are sharded already. So each is either
left as it is, or refuses to be wrapped. Nothing here imports a framework.
"""

import functools
import inspect
import sys
from collections.abc import Iterator
from itertools import repeat
from types import FrameType
from typing import Any, NoReturn

from shardrec.errors import UsageError
from shardrec.loader import lightning, uneven
from shardrec.loader.engine import Engine
from shardrec.loader.progress import Cursor

USE_THE_LOADER = (
    "Give Lightning or accelerator.prepare() a shardrec.torch.loader(ds, ...) itself, without a DataLoader. For the "
    "Hugging Face Trainer, return it from get_train_dataloader() and get_eval_dataloader()."
)


class PlanSampler:
    """Yields `describe(cursor)` for each step of an epoch."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def __len__(self) -> int:
        lightning.prepare_for_fit(self._engine.settled(), sys._getframe(1))
        return len(self._engine.plan)

    def __iter__(self) -> Iterator[Any]:
        accelerate = sys.modules.get("accelerate.state")
        if accelerate and getattr(accelerate.GradientState().active_dataloader, "batch_sampler", None) is self:
            _refuse_wrapping()
        return _Draws(self, self._engine.settled(), _drawn_ahead(getattr(inspect.currentframe(), "f_back", None)))

    def __reduce__(self) -> tuple[Any, ...]:
        kind = StepSampler if isinstance(self, StepSampler) else PositionSampler
        return SamplerMethod(kind, self._engine), ()

    def set_epoch(self, epoch: int) -> None:
        self._engine.progress.set_epoch(epoch)

    def describe(self, cursor: Cursor) -> Any:
        raise NotImplementedError


class StepSampler(PlanSampler):
    """(epoch, step) pairs, which index the loader."""

    def describe(self, cursor: Cursor) -> tuple[int | None, ...]:
        return cursor[:2] if cursor.last_size in (None, self._engine.plan.last_size) else cursor

    @property
    def sampler(self) -> NoReturn:
        """Accelerate reads this as it prepares a DataLoader."""
        _refuse_wrapping()


class PositionSampler(PlanSampler):
    """Lists of positions in the dataset, without filler."""

    batch_size = None  # The lists vary in length.

    def __init__(self, engine: Engine) -> None:
        super().__init__(engine)
        if len(plan := engine.plan):
            self._positions(Cursor(0, len(plan) - 1), plan.world_size - 1)  # Only this batch can be empty.

    def describe(self, cursor: Cursor) -> list[int]:
        return self._positions(cursor, self._engine.rank)

    @property
    def sampler(self) -> PlanSampler:
        """Lightning looks here for a batch sampler's `set_epoch`."""
        return self

    @property
    def drop_last(self) -> NoReturn:
        """Accelerate and Lightning read this as they shard a batch sampler."""
        _refuse_wrapping()

    def _positions(self, cursor: Cursor, rank: int) -> list[int]:
        step = self._engine.plan.step(cursor.epoch, cursor.step, rank, cursor.last_size)
        if not step.valid.any():
            raise UsageError("a rank would get an empty batch.", hint="Use tail='drop', or sampler().")
        return step.positions[step.valid].tolist()


class SamplerMethod:
    """`loader.sampler` or `loader.batch_sampler`. Calling it gives the sampler.

    Trainers take these attributes for a DataLoader's samplers, and announce each epoch by calling `set_epoch` on them.
    """

    def __init__(self, kind: type[PlanSampler], engine: Engine) -> None:
        self._kind, self._engine = kind, engine

    def __call__(self) -> PlanSampler:
        kind: type = self._kind
        return (_with_torch_bases(kind) if "torch" in sys.modules else kind)(self._engine)

    def set_epoch(self, epoch: int) -> None:
        self._engine.progress.set_epoch(epoch)


class _Draws(Iterator[Any]):
    """One pass of a sampler. A step counts as delivered `ahead` draws later, and draws past the end count too."""

    def __init__(self, sampler: PlanSampler, engine: Engine, ahead: int) -> None:
        self._sampler, self._progress, self._plan, self._ahead = sampler, engine.progress, engine.plan, ahead
        self._drawn = 0

    def __next__(self) -> Any:
        progress = self._progress
        if not self._drawn:
            self._start = progress.next
            self._cursors, self._deliveries = progress.rest(self._start), progress.count(self._start, repeat(None))
            self._guard = uneven.guarded(self._plan, progress.rest(self._start), repeat(None))
        elif self._drawn == self._ahead and progress.next != self._start:
            raise UsageError("the epoch was set after a DataLoader had begun to read another.", hint=USE_THE_LOADER)
        self._drawn += 1
        # A DataLoader with workers draws nothing to end its pass, and so nothing at all to end an empty one.
        if self._drawn > self._ahead:
            next(self._deliveries, None)
            next(self._guard, None)
        if self._ahead and self._start.step + max(self._drawn - self._ahead, 0) == progress.steps:
            next(self._deliveries, None)
            self._ahead = 0
        return self._sampler.describe(next(self._cursors))


def _drawn_ahead(caller: FrameType | None) -> int:
    """How many steps the caller draws before it delivers the first. After that, it draws one for each it delivers.

    A DataLoader tells its sampler nothing, so its options can only be found among the calling function's variables.
    """
    if caller is None or not caller.f_globals.get("__name__", "").startswith("torch."):
        return 0
    for value in caller.f_locals.values():
        if isinstance(value, sys.modules["torch"].utils.data.DataLoader) and value.num_workers:
            if not getattr(value, "in_order", True):
                raise UsageError("with in_order=False, no state can say what was delivered.", hint="Leave it out.")
            return int(value.num_workers * value.prefetch_factor)
    return 0


@functools.cache
def _with_torch_bases(kind: type) -> type:
    """Lightning leaves a `DistributedSampler` as it is, and Accelerate looks only into a `BatchSampler`."""
    data = sys.modules["torch"].utils.data
    return type(kind.__name__, (kind, data.DistributedSampler, data.BatchSampler), {})


def _refuse_wrapping() -> NoReturn:
    raise UsageError("this sampler has its own ranks and epochs, so a trainer must not wrap it.", hint=USE_THE_LOADER)
