"""Batches for training and evaluation, planned from the index."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from shardrec.dataset import Dataset, view_of
from shardrec.errors import ShardrecError, UsageError, whole
from shardrec.loader import ranks, states
from shardrec.loader.damage import Tolerance
from shardrec.loader.engine import Engine
from shardrec.loader.maker import BatchMaker
from shardrec.loader.plan import Plan
from shardrec.loader.progress import Cursor
from shardrec.loader.samplers import USE_THE_LOADER, PositionSampler, SamplerMethod, StepSampler
from shardrec.loader.spec import Padding, round_up
from shardrec.loader.steps import Steps
from shardrec.loader.user_map import Function
from shardrec.transforms import Transform
from shardrec.transforms.pipeline import as_transforms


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
    shuffle_window: int | None = None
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
    channels_first: bool = False
    pad_to: Sequence[int] | None = None
    pad_multiple: int = 1
    max_objects: int | None = None
    fill: Mapping[str, Any] | None = None
    # How far ahead.
    threads: int | None = None
    prefetch: int = 2

    _rank_can_wait = False  # Whether several processes may build the loader before their group has started.

    def __post_init__(self) -> None:
        self._check_options()
        known = ranks.given(self.rank, self.world_size) or ranks.of_process_group()
        if not (known or self._rank_can_wait):
            ranks.check_alone()
        self._engine = Engine(self._build, known, self.threads, self.prefetch)
        self._show_rank()

    def __setattr__(self, name: str, value: Any) -> None:
        if "_engine" in vars(self) and name in Loader.__dataclass_fields__:
            raise UsageError(f"{name} is fixed once a loader is built.", hint="Build another.")
        super().__setattr__(name, value)

    def __repr__(self) -> str:
        # Keras shows this when it refuses a loader.
        advice = "; Keras takes shardrec.keras.dataset(...) instead" if "keras" in sys.modules else ""
        return f"<Loader of {len(self.dataset):,} samples in batches of {self.batch_size}{advice}>"

    def __len__(self) -> int:
        """Steps in an epoch, the same on every rank."""
        return len(engine_of(self).plan)

    def __iter__(self) -> Iterator[Any]:
        return engine_of(self).one_pass()

    def __getitem__(self, where: tuple[int, int]) -> Any:
        """The batch of (epoch, step), made on this thread."""
        if not isinstance(where, tuple):
            hint = (
                "Iterate over it, or give a DataLoader batch_size=None and sampler=loader.sampler().\n"
                f"Give Grain loader.steps(epochs) as its source.\n{USE_THE_LOADER}"
            )
            raise UsageError("a loader is not a dataset: it is indexed by (epoch, step).", hint=hint)
        return engine_of(self).batch_at(Cursor(*where))

    def steps(self, epochs: int | None = None) -> Sequence[Any]:
        """This rank's batches from the start of epoch 0, as a sequence. Without `epochs` its length is sys.maxsize."""
        engine = engine_of(self)
        count = len(self) * (sys.maxsize if epochs is None else whole("epochs", epochs, 0))
        description = f"rank {self.rank} of {self.world_size}, {states.inputs(engine)}"
        return Steps(engine, range(min(count, sys.maxsize)), description)

    @property
    def damaged(self) -> dict[str, ShardrecError]:
        """By key, the samples that on_damage="fill" has replaced."""
        tolerance = self._engine.maker.tolerance
        return tolerance.damaged if tolerance else {}

    @property
    def sampler(self) -> SamplerMethod:
        """`sampler()` gives (epoch, step) pairs, for a DataLoader that indexes this loader."""
        return SamplerMethod(StepSampler, self._engine)

    @property
    def batch_sampler(self) -> SamplerMethod:
        """`batch_sampler()` gives this rank's batches as lists of positions in the dataset, without filler."""
        return SamplerMethod(PositionSampler, self._engine)

    @property
    def epoch(self) -> int:
        """The epoch of the next pass."""
        return self._engine.progress.next.epoch

    def set_epoch(self, epoch: int) -> None:
        """From now on, only this changes the epoch. A loaded state still applies if it is of the same epoch."""
        self._engine.progress.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """Where the delivered batches end, as JSON. It is the same on every rank."""
        return states.save(engine_of(self))

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next pass carry on from there. The number of ranks may differ, but not the global batch size."""
        states.load(engine_of(self), state)

    def _show_rank(self) -> None:
        vars(self).update(rank=self._engine.rank, world_size=self._engine.plan.world_size)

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
            view,
            as_transforms(self.transform),
            full_size=list(full_size),
            fills=self.fill,
            padding=padding,
            channels_first=self.channels_first,
            function=self.map,
            seed=self.seed,
            tolerance=tolerance,
            # Tiles share their sample's bytes, and are read by region.
            in_blocks=self.shuffle_window is not None and not view.catalog.is_tiled,
            finish=self._convert,
        )

    def _build(self, world_size: int) -> tuple[BatchMaker, Plan]:
        maker, shapes = self._maker(world_size), None
        if self.max_pixels is not None and len(maker.branches) > 1:
            raise UsageError("max_pixels cannot limit the batches of MultiView.", hint="Lower batch_size instead.")
        if self.max_pixels is not None or self.buckets is not None:
            shapes = maker.bounds.each_largest()
        if self.max_pixels is not None and shapes is not None:
            shapes = shapes if self.pad_to is None else np.broadcast_to(self.pad_to, shapes.shape)
            shapes = round_up(shapes, self.pad_multiple)
        names = "shuffle", "shuffle_window", "seed", "tail", "buckets", "max_pixels", "weights", "epoch_size"
        options = {name: getattr(self, name) for name in names}
        return maker, Plan(len(self.dataset), self.batch_size, world_size, shapes=shapes, **options)


def engine_of(loader: Loader) -> Engine:
    """What is behind a loader, for the rest of shardrec. Its rank is settled."""
    engine = loader._engine.settled()
    loader._show_rank()
    return engine
