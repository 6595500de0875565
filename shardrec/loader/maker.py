"""Making batches. Every batch is laid out, decoded, perhaps mapped, and collated, and `_Job` takes those steps."""

import itertools
import math
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from shardrec.cpus import cores
from shardrec.dataset import View
from shardrec.dataset.reader import Costs
from shardrec.dataset.tasks import Piece, divide
from shardrec.errors import DamageError, MissingFileError, ShardrecError, UsageError
from shardrec.fields import Schema
from shardrec.loader import checks
from shardrec.loader.bounds import SizeBounds
from shardrec.loader.branch import Branch
from shardrec.loader.collate import Column, Extent, collate
from shardrec.loader.damage import Tolerance
from shardrec.loader.decode import Decoding, Sample, Targets
from shardrec.loader.layout import BatchLayout, lay_out
from shardrec.loader.plan import Step
from shardrec.loader.pytree import register_with_jax
from shardrec.loader.spec import FieldSpec, Padding
from shardrec.loader.user_map import Function, Mapped, UserMap, filler_like, merged_specs
from shardrec.pixels.codecs.tiles import TINY
from shardrec.threads import READ_AHEAD_BYTES, ahead, cached_property
from shardrec.transforms import Transform
from shardrec.transforms.pipeline import pipelines

Request: TypeAlias = tuple[int, Step]  # An epoch, and a step of it.
Finish: TypeAlias = Callable[[dict[str, Any]], dict[str, Any]]

_DECODED_AT_ONCE = 16  # The pixels of more samples would leave the processor's cache before they are finished.
_UNMOVED = np.array([[1.0, 1.0, 0.0, 0.0]])  # The source mapping without transforms.


class Batch(dict[str, Any]):
    """A batch, plus what `shardrec.show` needs to draw it: the schema with its class names and colours."""

    schema: Schema
    full_size: frozenset[str]  # The fields that transforms left in source coordinates.
    channels_first: bool
    scaling: dict[str, tuple[np.ndarray, np.ndarray]]  # By entry, the scale and the offset that `Normalize` applied.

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
    channels_first: bool = False
    function: Function | None = None
    seed: int = 0
    tolerance: Tolerance | None = None  # Without it, damage raises.
    in_blocks: bool = False  # Whether each sample's values are fetched before its batch is asked for.
    finish: Finish | None = None  # A framework's last step, which runs on the thread that completes a batch.

    def __post_init__(self) -> None:
        view, fills = self.view, self.fills or {}
        options = self.full_size, fills, self.padding, self.channels_first
        numbered = enumerate(pipelines(self.transforms))
        self.branches = [Branch(view, pipeline, *options, is_first=number == 0) for number, pipeline in numbered]
        self.specs = {branch.entry(name): spec for branch in self.branches for name, spec in branch.specs.items()}
        if len(self.specs) < sum(len(branch.specs) for branch in self.branches):
            raise UsageError("a field has the name that MultiView gives another's view.", hint="Leave it out.")
        self.user_map = None
        if self.function:
            if self.branches[0].pipeline.suffix:
                raise UsageError("map= cannot follow MultiView.", hint="Put EachImage in each view instead.")
            fills = {name: self.specs[name].fill if name in self.specs else fill for name, fill in fills.items()}
            size_field = view.stored_schema.size_field
            self.user_map = UserMap(self.function, self.specs, size_field, fills, self.padding, self.seed)

    def check(self, batch_size: int, has_filler: bool) -> None:
        """Refuse now what would go wrong at some step. Little is known beforehand of what `map=` returns."""
        for branch in self.branches:
            if geometric := branch.pipeline.geometric:
                for number, transform in enumerate(geometric):
                    transform.check(branch.view, geometric[:number])
                checks.check_geometry(branch.view, branch.specs)
                checks.check_crops(branch.specs)
                checks.check_flips(branch.specs, geometric)
            if not self.function:
                patches = math.prod(transform.patches_per_output for transform in geometric)
                checks.check_padding(branch.view, branch.specs, batch_size, has_filler, patches)

    @cached_property
    def bounds(self) -> SizeBounds:
        """The sizes of the outputs, or of the first view's."""
        return SizeBounds(self.view, self.branches[0].pipeline.geometric)

    @cached_property
    def batch_attributes(self) -> dict[str, Any]:
        """Those of each `Batch`."""
        finishers = {branch.entry(name): each for branch in self.branches for name, each in branch.finishers.items()}
        normalised = {name: each for name, each in finishers.items() if each.normalises}
        return {
            "schema": self.view.schema,
            "full_size": frozenset().union(*(branch.unmoved for branch in self.branches)),
            "channels_first": self.channels_first and not self.function,
            "scaling": {name: (each.scale, each.offset) for name, each in normalised.items()},
        }

    @property
    def is_light(self) -> bool:
        """Whether a batch takes less time to make than to hand to a thread."""
        has_work_for_each = self.function or any(branch.pipeline.pixel for branch in self.branches)
        return not has_work_for_each and self.view.is_tiny and not self.reads_wait

    @cached_property
    def reads_wait(self) -> bool:
        """Whether making a batch waits for storage. A mosaic's other samples are never fetched ahead."""
        geometric = [transform for branch in self.branches for transform in branch.pipeline.geometric]
        has_all = self.in_blocks and all(transform.patches_per_output == 1 for transform in geometric)
        return self.view.parallel_reads > 1 and not has_all

    def threads(self) -> int:
        """How many threads making batches can keep busy."""
        return self.view.threads() if self.reads_wait else cores()

    def batch_bytes(self, epoch: int, step: Step) -> int:
        """About the most memory that making this batch on one thread takes."""
        costs = _Job(self, *self._laid_out((epoch, step)), divided=False).costs()
        return int(costs.result.sum() + costs.working.max())

    def make(self, epoch: int, step: Step, threads: int = 1) -> Batch:
        """One batch, on this thread or shared among several."""
        job = _Job(self, *self._laid_out((epoch, step)), divided=threads > 1)
        if len(job.pieces) > 1:
            (batch,) = _run([job], threads, prefetch=1)
            return batch
        job.run(job.pieces[0])
        return job.batch

    def stream(self, requests: Iterable[Request], threads: int | None, prefetch: int) -> Generator[Batch, None, None]:
        """The batches in order, made ahead on threads, within the larger of `prefetch` batches and 256 MiB."""
        if threads is None and self.is_light:
            return (self.make(epoch, step) for epoch, step in requests)
        return self._stream(requests, threads or self.threads(), prefetch)

    def _stream(self, requests: Iterable[Request], threads: int, prefetch: int) -> Generator[Batch, None, None]:
        if any(transform.reads_shards for branch in self.branches for transform in branch.pipeline.geometric):
            layouts = ahead(self._laid_out, requests, threads, depth=threads, droppable=True)
        else:
            layouts = (self._laid_out(request) for request in requests)
        with closing(layouts):
            yield from _run((_Job(self, *each, divided=True) for each in layouts), threads, prefetch)

    def _laid_out(self, request: Request) -> tuple[int, list[BatchLayout]]:
        epoch, step = request
        return epoch, [lay_out(self.view, branch.pipeline, self.seed, epoch, step) for branch in self.branches]


class _Job:
    """One batch in the making. Once each of its `pieces` has been `run`, in any order, it has its `batch`."""

    batch: Batch

    def __init__(self, maker: BatchMaker, epoch: int, layouts: list[BatchLayout], divided: bool) -> None:
        self._maker, self._epoch = maker, epoch
        self._layout = layout = layouts[0]
        stacked, valid = maker.padding is not None and not maker.user_map, layout.step.valid.copy()
        on_damage = partial(maker.tolerance.admit, epoch) if maker.tolerance else None
        self._decodings = [Decoding(*each, valid, stacked, on_damage) for each in zip(maker.branches, layouts)]
        self._decoding = self._decodings[0]
        self._keys = maker.view.reader.keys(layout.rows)
        self._mapped: list[Mapped | None] = [None] * len(layout.rows)
        if divided and not (maker.view.is_tiny and stacked):
            self.pieces = divide(self.costs(), maker.reads_wait, len(layouts))
        else:
            self.pieces = [Piece(range(len(layout.rows)), TINY * len(layout.rows) * len(maker.specs))]
        self._finished = itertools.count(1)

    def costs(self) -> Costs:
        padding, each_cost = self._maker.padding, []
        for decoding in self._decodings:
            layout, branch = decoding.layout, decoding.branch
            sizes = layout.sizes(moved=True)
            if padding and not self._maker.user_map:  # Every output then takes as much memory as the largest.
                pixels = math.prod(padding.to or sizes.max(axis=0).tolist())
            else:
                pixels = sizes[:, 0] * sizes[:, 1]
            dtypes = {name: finisher.spec.dtype for name, finisher in branch.finishers.items()}
            each_cost.append(branch.reader.costs(layout.rows, layout.geometry is not None, pixels, dtypes))
        return Costs(np.sum([costs.result for costs in each_cost], axis=0), each_cost[0].working)

    def run(self, piece: Piece) -> None:
        if self._maker.user_map:
            for place in piece.places:  # One at a time, while its pixels are still in the processor's cache.
                self._decode(range(place, place + 1))
                if (sample := self._decoding.samples[place]) is not None:
                    self._mapped[place], self._decoding.samples[place] = self._map(sample, place), None
        else:
            count = len(piece.places) if self._maker.view.is_tiny else _DECODED_AT_ONCE
            for start in range(0, len(piece.places), count):
                self._decode(piece.places[start : start + count])
        if next(self._finished) == len(self.pieces):
            self.batch = self._collate()

    def _decode(self, places: range) -> None:
        begun = [(decoding, decoding.begin(places)) for decoding in self._decodings]
        if len(places) * len(begun) > 1:
            self._draw_together(places, begun)
        if any(targets.unread for _, targets in begun) or self._maker.user_map:
            for place in places:
                shared = None
                if len(begun) > 1 and (names := begun[-1][1].names(place)):
                    row, windows = int(self._layout.rows[place]), [each.window(place) for each in self._decodings]
                    shared = self._decodings[-1].branch.reader.decode_for(row, windows, names)
                for decoding, targets in begun:
                    decoding.read_into(targets, place, shared)
        for decoding, targets in begun:
            decoding.end(targets)

    def _draw_together(self, places: range, begun: list[tuple[Decoding, Targets]]) -> None:
        """Decode what can be for all these outputs in one call, which holds the GIL far less than a call for each."""
        reader, rows = self._decoding.branch.reader, self._layout.rows[places.start : places.stop]
        for name in begun[0][1].unread:
            views = [axes for decoding, targets in begun if (axes := decoding.axes(targets, name)) is not None]
            if len(views) == len(begun) and (cutouts := reader.cutouts(name, rows, np.stack(views, axis=1))):
                for decoding, targets in begun:
                    decoding.draw(targets, name, cutouts)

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
        keys, index = self._keys, layout.step.positions.copy()
        if not valid.all():
            keys = [key if is_valid else "" for key, is_valid in zip(keys, valid)]
            index[~valid] = -1
        entries: dict[str, Any] = {"key": keys}
        mappings = {}
        for decoding in self._decodings:
            fields, mappings[f"source_mapping{decoding.branch.pipeline.suffix}"] = self._collate_branch(decoding)
            entries |= fields
        entries |= {"index": index, "valid": valid}
        if maker.view.stored_schema.size_field:
            entries |= {**mappings, "source_size": layout.source_sizes}
        batch = Batch(maker.finish(entries) if maker.finish else entries)
        vars(batch).update(maker.batch_attributes)
        return batch

    def _collate_branch(self, decoding: Decoding) -> tuple[dict[str, Any], np.ndarray]:
        """A branch's entries, and the way from its outputs back to their sources."""
        layout, branch, valid = decoding.layout, decoding.branch, decoding.valid
        mapping = layout.geometry.mapping() if layout.geometry else _UNMOVED.repeat(len(valid), axis=0)
        moved = whole = Extent(layout.source_sizes)
        if self._maker.user_map:
            specs, columns, sizes = self._mapped_columns()
            moved = Extent(sizes)
            whole = whole if layout.geometry else moved
            mapping[[sample is not None and not sample.keeps_size for sample in self._mapped]] = np.nan
        else:
            specs = {branch.entry(name): spec for name, spec in branch.specs.items()}
            columns = {branch.entry(name): column for name, column in decoding.columns().items()}
            if layout.geometry:  # A mosaic's padding can lie anywhere, so its shape is the whole output's.
                moved = Extent(layout.geometry.size, None if layout.further else layout.geometry.stop)
        return collate(specs, columns, valid, moved, whole), mapping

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
        specs, schema, layout = self._maker.specs, self._maker.view.schema, self._layout
        try:
            return self._decoding.read(0, list(specs), {})
        except (DamageError, MissingFileError):
            shapes = {name: spec.blank_shape(layout.sizes(spec.moves)[0].tolist()) for name, spec in specs.items()}
            blanks = {name: field.blank(shapes[name], field.fill or 0) for name, field in schema.items()}
            return blanks | {name: blanks[name].astype(specs[name].dtype) for name in self._decoding.branch.finishers}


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
