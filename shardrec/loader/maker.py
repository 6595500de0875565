"""Making batches. Every batch is laid out, decoded, perhaps mapped, and collated, and `_Job` takes those steps."""

import itertools
import math
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from shardrec.dataset import View
from shardrec.dataset.reader import Costs, Reader
from shardrec.dataset.tasks import Piece, divide
from shardrec.errors import DamageError, MissingFileError, ShardrecError
from shardrec.fields import Schema
from shardrec.loader import checks
from shardrec.loader.bounds import SizeBounds
from shardrec.loader.collate import Column, Extent, collate
from shardrec.loader.damage import Tolerance
from shardrec.loader.decode import Decoding, Sample
from shardrec.loader.layout import lay_out
from shardrec.loader.plan import Step
from shardrec.loader.pytree import register_with_jax
from shardrec.loader.spec import FieldSpec, Padding, stored_specs
from shardrec.loader.user_map import Function, Mapped, UserMap, filler_like, merged_specs
from shardrec.pixels.codecs.tiles import TINY
from shardrec.threads import READ_AHEAD_BYTES, ahead, cached_property
from shardrec.transforms import Transform

Request: TypeAlias = tuple[int, Step]  # An epoch, and a step of it.
Finish: TypeAlias = Callable[[dict[str, Any]], dict[str, Any]]

_UNMOVED = np.array([[1.0, 1.0, 0.0, 0.0]])  # The source mapping without transforms.


class Batch(dict[str, Any]):
    """A batch, plus what `shardrec.show` needs to draw it: the schema with its class names and colours."""

    schema: Schema
    full_size: frozenset[str]  # The fields that transforms left in source coordinates.

    def __init__(self, *entries: Any, **named: Any) -> None:
        super().__init__(*entries, **named)
        register_with_jax(type(self))


@dataclass(eq=False)
class BatchMaker:
    """Makes the batch of any step, as a pure function of these options. docs/loader.md describes them."""

    view: View
    transforms: Sequence[Transform] = ()
    full_size: Sequence[str] = ()
    fills: Mapping[str, Any] | None = None
    padding: Padding | None = None  # None gives lists.
    function: Function | None = None
    seed: int = 0
    tolerance: Tolerance | None = None  # Without it, damage raises.
    finish: Finish | None = None  # A framework's last step, which runs on the thread that completes a batch.

    def __post_init__(self) -> None:
        view, fills = self.view, self.fills or {}
        self.specs = stored_specs(view, self.transforms, self.full_size, fills, self.padding)
        self.unmoved = frozenset(name for name, spec in self.specs.items() if self.transforms and not spec.moves)
        self.user_map = None
        if self.function:
            self.user_map = UserMap(
                self.function, self.specs, view.stored_schema.size_field, fills, self.padding, self.seed
            )
            fills = self.user_map.decoding_fills()
        self.reader = Reader(view.catalog, view.schema, fills, self.unmoved)

    def check(self, batch_size: int, has_filler: bool) -> None:
        """Refuse now what would go wrong at some step. Little is known beforehand of what `map=` returns."""
        if self.transforms:
            checks.check_geometry(self.view, self.specs)
            checks.check_crops(self.specs)
        if not self.function:
            checks.check_padding(self.view, self.specs, batch_size, has_filler)

    @cached_property
    def bounds(self) -> SizeBounds:
        """The sizes of the outputs."""
        return SizeBounds(self.view, self.transforms)

    @property
    def is_light(self) -> bool:
        """Whether a batch takes less time to make than to hand to a thread."""
        return not self.function and self.view.is_tiny and self.view.parallel_reads == 1

    def batch_bytes(self, epoch: int, step: Step) -> int:
        """About the most memory that making this batch on one thread takes."""
        costs = _Job(self, epoch, step, divided=False).costs()
        return int(costs.result.sum() + costs.working.max())

    def make(self, epoch: int, step: Step, threads: int = 1) -> Batch:
        """One batch, on this thread or shared among several."""
        job = _Job(self, epoch, step, divided=threads > 1)
        if len(job.pieces) > 1:
            (batch,) = _run([job], threads, prefetch=1)
            return batch
        job.run(job.pieces[0])
        return job.batch

    def stream(self, requests: Iterable[Request], threads: int | None, prefetch: int) -> Generator[Batch, None, None]:
        """The batches in order, made ahead on threads, within the larger of `prefetch` batches and 256 MiB."""
        if threads is None and self.is_light:
            return (self.make(epoch, step) for epoch, step in requests)
        jobs = (_Job(self, epoch, step, divided=True) for epoch, step in requests)
        return _run(jobs, threads or self.view.threads(), prefetch)


class _Job:
    """One batch in the making. Once each of its `pieces` has been `run`, in any order, it has its `batch`."""

    batch: Batch

    def __init__(self, maker: BatchMaker, epoch: int, step: Step, divided: bool) -> None:
        self._maker, self._epoch = maker, epoch
        self._layout = layout = lay_out(maker.view, maker.transforms, maker.seed, epoch, step)
        stacked = maker.padding is not None and not maker.user_map
        on_damage = partial(maker.tolerance.admit, epoch) if maker.tolerance else None
        self._decoding = Decoding(maker.reader, maker.specs, layout, stacked, on_damage)
        self._keys = maker.reader.keys(layout.rows)
        self._mapped: list[Mapped | None] = [None] * len(layout.rows)
        if divided and not (maker.view.is_tiny and stacked):
            self.pieces = divide(self.costs(), reads_wait=maker.view.parallel_reads > 1)
        else:
            self.pieces = [Piece(range(len(layout.rows)), TINY * len(layout.rows) * len(maker.specs))]
        self._finished = itertools.count(1)

    def costs(self) -> Costs:
        layout, padding = self._layout, self._maker.padding
        sizes = layout.sizes(moved=True)
        if padding and not self._maker.user_map:  # Every output then takes as much memory as the largest.
            pixels = math.prod(padding.to or sizes.max(axis=0).tolist())
        else:
            pixels = sizes[:, 0] * sizes[:, 1]
        return self._maker.reader.costs(layout.rows, layout.geometry is not None, pixels)

    def run(self, piece: Piece) -> None:
        if self._maker.user_map:
            for place in piece.places:  # One at a time, while its pixels are still in the processor's cache.
                self._decoding.decode(range(place, place + 1))
                if (sample := self._decoding.samples[place]) is not None:
                    self._mapped[place], self._decoding.samples[place] = self._map(sample, place), None
        else:
            self._decoding.decode(piece.places)
        if next(self._finished) == len(self.pieces):
            self.batch = self._collate()

    def _map(self, sample: Sample, place: int) -> Mapped:
        user_map, key = self._maker.user_map, self._keys[place]
        assert user_map
        height, width = self._layout.sizes(moved=True)[place].tolist()
        ordinal = self._layout.step.ordinals[place : place + 1]
        window = self._decoding.window(place)
        try:
            return user_map.run({"key": key, **sample}, self._epoch, ordinal, (height, width), window)
        except ShardrecError as error:
            error.at(file=self._maker.view.path, key=key)
            raise

    def _collate(self) -> Batch:
        maker, layout, valid = self._maker, self._layout, self._decoding.valid
        mapping = layout.geometry.mapping() if layout.geometry else _UNMOVED.repeat(len(valid), axis=0)
        whole = Extent(layout.source_sizes)
        if maker.user_map:
            specs, columns, sizes = self._mapped_columns()
            moved = Extent(sizes)
            whole = whole if layout.geometry else moved
            mapping[[sample is not None and not sample.keeps_size for sample in self._mapped]] = np.nan
        else:
            specs, columns = maker.specs, self._decoding.columns()
            moved = Extent(layout.geometry.size, layout.geometry.stop) if layout.geometry else whole

        keys, index = self._keys, layout.step.positions.copy()
        if not valid.all():
            keys = [key if is_valid else "" for key, is_valid in zip(keys, valid)]
            index[~valid] = -1
        entries = {"key": keys, **collate(specs, columns, valid, moved, whole), "index": index, "valid": valid}
        if maker.view.stored_schema.size_field:
            entries |= {"source_mapping": mapping, "source_size": layout.source_sizes}
        batch = Batch(maker.finish(entries) if maker.finish else entries)
        batch.schema, batch.full_size = maker.view.schema, maker.unmoved
        return batch

    def _mapped_columns(self) -> tuple[dict[str, FieldSpec], dict[str, Column], np.ndarray]:
        """The specs, columns and sizes of what `map=` returned. Filler is made to look like a mapped sample."""
        real = [sample for sample in self._mapped if sample is not None] or [self._map(self._stand_in(), 0)]
        specs = merged_specs(real)
        filler = {} if self._decoding.valid.all() else filler_like(real[0], specs)
        samples = [filler if sample is None else sample.values for sample in self._mapped]
        columns = {name: Column.of([sample[name] for sample in samples], self._decoding.valid) for name in specs}
        return specs, columns, np.array([(sample or real[0]).size for sample in self._mapped])

    def _stand_in(self) -> Sample:
        """Something to map for a batch that is all filler: the sample that the filler repeats, or else blanks."""
        specs, layout = self._maker.specs, self._layout
        try:
            return self._decoding.read(0, list(specs))
        except (DamageError, MissingFileError):
            shapes = {name: spec.blank_shape(layout.sizes(spec.moves)[0].tolist()) for name, spec in specs.items()}
            return {name: field.blank(shapes[name], field.fill or 0) for name, field in self._maker.view.schema.items()}


def _run(jobs: Iterable[_Job], threads: int, prefetch: int) -> Generator[Batch, None, None]:
    def run(task: tuple[_Job, Piece]) -> _Job | None:
        job, piece = task
        job.run(piece)
        return job if piece is job.pieces[-1] else None

    jobs = iter(jobs)
    if (first := next(jobs, None)) is None:
        return
    depth = max(2 * threads, prefetch * len(first.pieces))
    budget = max(READ_AHEAD_BYTES, prefetch * int(first.costs().result.sum()))
    tasks = ((job, piece) for job in itertools.chain(iter([first]), jobs) for piece in job.pieces)
    del first
    finished = ahead(run, tasks, threads, depth, size_of=lambda task: task[1].bytes, budget=budget, droppable=True)
    with closing(finished):
        # Results come in order, so all of a batch's pieces are done when its last one is.
        yield from (job.batch for job in finished if job)
