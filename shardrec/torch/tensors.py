"""The loader whose batches are tensors."""

import sys
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, NoReturn

import numpy as np

from shardrec.dataset import Dataset
from shardrec.errors import require
from shardrec.loader import Loader, engine_of
from shardrec.loader.uneven import running_accelerate
from shardrec.threads import cached_property
from shardrec.torch import accelerated

torch = require("torch", "torch", "shardrec.torch")


class _Absent:
    """Hides an inherited class attribute."""

    def __get__(self, instance: object, owner: type) -> NoReturn:
        raise AttributeError


class TorchLoader(Loader):
    """A `Loader` whose arrays are tensors on the same memory. Trainers take it in place of a DataLoader."""

    prefetch_factor = None  # With `batch_sampler` and `collate_fn`, this is for `accelerate.skip_first_batches`.

    # Lightning takes apart every dataclass that it hands to spawned processes.
    __dataclass_fields__: ClassVar[Any] = _Absent()
    _rank_can_wait = True  # Lightning starts the process group only inside `fit`.
    _is_accelerate_prepared = True  # So `accelerator.prepare` notes this loader, and does not wrap it.
    _pin_memory = False
    _gpu: int | None = None

    def __iter__(self) -> Iterator[Any]:
        # A new thread starts on GPU 0, where pinning would make every rank open a context.
        self._gpu = torch.cuda.current_device() if self._pin_memory and torch.cuda.is_available() else None
        return accelerated.one_pass(engine_of(self)) if running_accelerate() else super().__iter__()

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """`accelerator.prepare` passes over all but a DataLoader. Lightning would rebuild one, so it is not told."""
        is_accelerator = sys._getframe(1).f_globals.get("__name__") == "accelerate.accelerator"
        return torch.utils.data.DataLoader if is_accelerator else type(self)

    @property
    def use_stateful_dataloader(self) -> bool:
        """Whether `accelerator.save_state` and `load_state` include this loader. An evaluation must start afresh."""
        return self._engine.plan.is_random

    @cached_property
    def batch_sampler(self) -> accelerated.Skipping:
        return accelerated.Skipping(self._engine)

    @property
    def collate_fn(self) -> Callable[[list[Any]], Any]:
        return self.batch_sampler.collate

    def _convert(self, batch: dict[str, Any]) -> dict[str, Any]:
        return {name: self._tensors(values) for name, values in batch.items()}

    def _tensors(self, values: Any) -> Any:
        if isinstance(values, list):
            return [self._tensors(value) if isinstance(value, np.ndarray) else value for value in values]
        # A tensor can be neither read-only nor a view that runs backwards, as a flip in `map` gives.
        usable = values.flags.writeable and min(values.strides, default=0) >= 0
        tensor = torch.from_numpy(values if usable else values.copy())
        if self._gpu is None:
            return tensor
        with torch.cuda.device(self._gpu):
            return tensor.pin_memory()


def loader(
    ds: Dataset,
    batch_size: int = 1,
    *,
    map_batch: Callable[[dict[str, Any]], Any] | None = None,
    pin_memory: bool = False,
    **options: Any,
) -> TorchLoader:
    """`Loader`'s batches as tensors. Images are (N, H, W, C): `permute(0, 3, 1, 2)` gives channels-last NCHW.

    `map_batch` turns each batch into what a trainer takes, as it is delivered.
    `pin_memory` pins on the worker threads. Without a GPU it does nothing, as in PyTorch's DataLoader.
    """
    result = TorchLoader(ds, batch_size, **options)
    result._pin_memory = pin_memory
    if map_batch:
        result._engine.map_batch = map_batch
    return result
