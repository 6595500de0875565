"""Batches for training and evaluation, planned from the index."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from shardrec.dataset import Dataset, view_of
from shardrec.errors import ShardrecError, UsageError
from shardrec.loader import ranks
from shardrec.loader.damage import Tolerance
from shardrec.loader.maker import BatchMaker
from shardrec.loader.plan import Plan
from shardrec.loader.progress import Progress
from shardrec.loader.spec import Padding
from shardrec.loader.user_map import Function
from shardrec.transforms import Transform


@dataclass(eq=False, repr=False)
class Loader:
    """Iterating gives one epoch of batches. Each is a pure function of the options, the seed, the epoch and the step.

    docs/loader.md describes the options and what a batch holds.
    """

    dataset: Dataset
    batch_size: int = 1
    _: KW_ONLY
    # Which samples go together.
    shuffle: bool = False
    seed: int = 0
    tail: str = "short"
    buckets: int | Sequence[float] | None = None
    max_pixels: int | None = None
    weights: np.ndarray | Sequence[float] | None = None
    epoch_size: int | None = None
    rank: int | None = None
    world_size: int | None = None
    # What is done to each.
    transform: Transform | Sequence[Transform] | None = None
    full_size: Sequence[str] = ()
    map: Function | None = None
    on_damage: str = "raise"
    # How they are stacked.
    collate: str = "pad"
    pad_to: Sequence[int] | None = None
    pad_multiple: int = 1
    max_objects: int | None = None
    fill: Mapping[str, Any] | None = None
    # How far ahead.
    threads: int | None = None
    prefetch: int = 2

    def __post_init__(self) -> None:
        self._check_options()
        self.rank, self.world_size = ranks.resolve(self.rank, self.world_size)
        self.maker = self._maker(self.world_size)
        self.plan = self._plan(self.world_size)
        self.has_filler = self.plan.has_filler or self.on_damage == "fill"
        self.maker.check(self.batch_size, self.has_filler)
        self._progress = Progress(len(self.plan))

    def __setattr__(self, name: str, value: Any) -> None:
        if "_progress" in vars(self) and name in self.__dataclass_fields__:
            raise UsageError(f"{name} is fixed once a loader is built.", hint="Build another.")
        super().__setattr__(name, value)

    def __len__(self) -> int:
        """Steps in an epoch, the same on every rank."""
        return len(self.plan)

    def __iter__(self) -> Iterator[Any]:
        epoch, steps = self._progress.remaining()
        requests = ((epoch, self.plan.step(epoch, step, self.rank or 0)) for step in steps)
        made = self.maker.stream(requests, self.threads, self.prefetch)
        with closing(made) as results:
            for result, _ in zip(results, self._progress.deliver(epoch, steps)):
                yield result

    def __getitem__(self, where: tuple[int, int]) -> Any:
        """The batch of (epoch, step), made on this thread."""
        if not isinstance(where, tuple):
            raise UsageError("a loader is indexed by (epoch, step).", hint="Iterate over it, or index the dataset.")
        return self.load(*where)

    def load(self, epoch: int, step: int, rank: int | None = None, threads: int = 1) -> Any:
        """Any one batch, of this rank or another."""
        planned = self.plan.step(epoch, step, (self.rank or 0) if rank is None else rank)
        return self.maker.make(epoch, planned, threads)

    @property
    def damaged(self) -> dict[str, ShardrecError]:
        """By key, the samples that on_damage="fill" has replaced."""
        return self.maker.tolerance.damaged if self.maker.tolerance else {}

    def sampler(self) -> "Sampler":
        """(epoch, step) pairs, for a loader elsewhere that indexes this one. They follow this loader's state."""
        return Sampler(self, lambda epoch, step: (epoch, step))

    def batch_sampler(self) -> "Sampler":
        """This rank's batches as lists of positions in the dataset, without filler."""
        if len(self) and not self.plan.step(0, len(self) - 1, (self.world_size or 1) - 1).valid.any():
            raise UsageError("a rank would get an empty batch.", hint="Use tail='drop', or sampler().")

        def positions(epoch: int, step: int) -> list[int]:
            planned = self.plan.step(epoch, step, self.rank or 0)
            return planned.indices[planned.valid].tolist()

        return Sampler(self, positions)

    @property
    def epoch(self) -> int:
        """The epoch of the next pass."""
        return self._progress.next[0]

    def set_epoch(self, epoch: int) -> None:
        """From now on, only this changes the epoch. A loaded state still applies if it is of the same epoch."""
        self._progress.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """Where the delivered batches end, as JSON. It is the same on every rank."""
        epoch, step = self._progress.reached
        return {"epoch": epoch, "step": step, **self._identity()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next pass carry on from there. The number of ranks may differ, but not the global batch size."""
        for name, value in self._identity().items():
            if state.get(name) != value:
                raise UsageError(f"this state is of another loader: {name} was {state.get(name)!r}, and is {value!r}.")
        self._progress.resume(state["epoch"], state["step"])

    def _convert(self, batch: dict[str, Any]) -> dict[str, Any]:
        """A subclass's last step, on the worker thread."""
        return batch

    def _check_options(self) -> None:
        if not isinstance(self.dataset, Dataset):
            raise UsageError(f"expected a dataset from shardrec.open, not {type(self.dataset).__name__}.")
        for name, allowed in {"collate": ("pad", "list"), "on_damage": ("raise", "fill")}.items():
            if getattr(self, name) not in allowed:
                raise UsageError(f"{name} must be {allowed[0]!r} or {allowed[1]!r}, not {getattr(self, name)!r}.")
        if self.collate == "list" and (self.pad_to is not None or self.max_objects or self.pad_multiple != 1):
            raise UsageError("collate='list' does not pad, so pad_to, pad_multiple and max_objects cannot apply.")
        if (self.threads is not None and self.threads < 1) or self.prefetch < 0:
            raise UsageError("threads must be at least 1, and prefetch at least 0.")

    def _maker(self, world_size: int) -> BatchMaker:
        transforms = tuple(self.transform) if isinstance(self.transform, list | tuple) else (self.transform,)
        transforms = () if self.transform is None else transforms
        for transform in transforms:
            if not isinstance(transform, Transform):
                raise UsageError(f"{transform!r} is not from shardrec.transforms.", hint="Give your own code as map=.")
        schema = self.dataset.schema
        full_size = schema.select([self.full_size] if isinstance(self.full_size, str) else self.full_size or ())
        if not isinstance(self.fill or {}, Mapping):
            raise UsageError(f"fill is a dict of a value for each field, not {self.fill!r}.")
        if self.map is None:
            schema.select(self.fill or ())
        padding = Padding(self.pad_to, self.pad_multiple, self.max_objects) if self.collate == "pad" else None
        view, own_samples = view_of(self.dataset), (self.epoch_size or len(self.dataset)) // world_size
        tolerance = Tolerance(view, own_samples) if self.on_damage == "fill" else None
        return BatchMaker(
            view, transforms, list(full_size), self.fill, padding, self.map, self.seed, tolerance, self._convert
        )

    def _plan(self, world_size: int) -> Plan:
        shapes = None
        if self.max_pixels is not None or self.buckets is not None:
            shapes = self.maker.bounds.each_largest()
        if self.max_pixels is not None and shapes is not None:
            shapes = shapes if self.pad_to is None else np.broadcast_to(self.pad_to, shapes.shape)
            shapes = shapes + -shapes % self.pad_multiple
        order = {name: getattr(self, name) for name in ("shuffle", "seed", "tail", "buckets", "max_pixels", "weights")}
        return Plan(len(self.dataset), self.batch_size, world_size, shapes=shapes, epoch_size=self.epoch_size, **order)

    def _identity(self) -> dict[str, Any]:
        return {
            "dataset": view_of(self.dataset).fingerprint,
            **self.plan.inputs,
            "transform": [transform.describe() for transform in self.maker.transforms],
        }


class Sampler:
    def __init__(self, loader: Loader, describe: Callable[[int, int], Any]) -> None:
        self._loader, self._describe = loader, describe

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[Any]:
        progress = self._loader._progress
        epoch, steps = progress.remaining()
        for step in progress.deliver(epoch, steps):
            yield self._describe(epoch, step)

    def set_epoch(self, epoch: int) -> None:
        self._loader.set_epoch(epoch)
