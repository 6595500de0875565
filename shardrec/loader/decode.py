"""The second step of making a batch: reading its values, in pieces that threads can share."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from shardrec.buffers import allocate, scratch
from shardrec.errors import DamageError, MissingFileError, ShardrecError, located
from shardrec.fields import InstanceMasks, Raster
from shardrec.fields.raster import SharedPixels
from shardrec.loader.branch import Branch
from shardrec.loader.collate import Column
from shardrec.loader.layout import BatchLayout
from shardrec.loader.spec import FieldSpec
from shardrec.pixels.drawing import Cutouts, draw_each, pad
from shardrec.pixels.window import Window
from shardrec.threads import cached_property
from shardrec.transforms.base import ImageFailure
from shardrec.transforms.geometry import Geometry

Sample: TypeAlias = dict[str, Any]


class Targets(NamedTuple):
    """Where some consecutive outputs are decoded to."""

    places: range
    stacks: dict[str, np.ndarray]  # For each field of pixels, an entry for each of the places.
    unread: list[str]  # The fields that are read for one output at a time.
    drawn: dict[str, list[bool]]  # For some of those, whether each output has been drawn with others after all.

    def names(self, place: int) -> list[str]:
        """The fields of an output that are still to be read."""
        number = place - self.places.start
        return [name for name in self.unread if not (name in self.drawn and self.drawn[name][number])]


class Decoding:
    """One branch's values for a batch, as they are read. Pieces may be decoded in any order, on any threads.

    With `stacked`, a field whose padded shape the index gives goes straight into the batch's array, so that no pixel
    is copied. If there is an `on_damage` and it does not raise, a damaged sample becomes filler in `valid`.
    """

    def __init__(
        self,
        branch: Branch,
        layout: BatchLayout,
        valid: np.ndarray,
        stacked: bool,
        on_damage: Callable[[ShardrecError], None] | None,
    ) -> None:
        self.branch, self.layout, self.valid, self._on_damage = branch, layout, valid, on_damage
        self._reader, self._specs, self._rows = branch.reader, branch.specs, layout.rows.tolist()
        self.samples: list[Sample | None] = [None] * len(valid)  # Of the fields that are read one at a time.
        self._arrays: dict[str, np.ndarray] = {}
        self._shapes: dict[str, np.ndarray] = {}  # Of the pixels among `_arrays`, before padding, with channels last.
        for name, spec in self._specs.items() if stacked else ():
            if (shapes := self._planned_shapes(name, spec)) is not None:
                self._shapes[name] = shapes
                with located(field=name):
                    padded = spec.padded_shape(spec.in_order(shapes.max(axis=0)).tolist())
                    self._arrays[name] = allocate((len(shapes), *padded), np.dtype(spec.dtype))
            elif (column := self._reader.column(name, layout.rows)) is not None:
                self._arrays[name] = column
        self._object_stacks = [name for name in self._shapes if self._specs[name].per_object]

    def begin(self, places: range) -> Targets:
        """Read what can be read for all these outputs at once. `read_into` does the rest for each, and then `end`."""
        own = slice(places.start, places.stop)
        stacks, unread = {}, [name for name in self._specs if name not in self._arrays]
        for name, shapes in self._shapes.items():
            stacks[name] = self._arrays[name][own]
            if name in self.branch.finishers:  # These are decoded into a stack of their own, and finished together.
                shape = len(places), *shapes[own].max(axis=0).tolist()
                dtype = np.dtype(self.branch.view.schema[name].dtype)
                memory = scratch(f"unfinished {self.branch.entry(name)}", math.prod(shape) * dtype.itemsize)
                stacks[name] = memory.view(dtype).reshape(shape)
            was_tiny = self._decode_at_once(name, own, stacks[name])
            if not was_tiny:
                unread.append(name)
        return Targets(places, stacks, unread, {})

    def axes(self, targets: Targets, name: str) -> np.ndarray | None:
        """The windows of a field that is still to be read, if `Cutouts` could be drawn through them."""
        is_rgb = name in targets.stacks and targets.stacks[name].shape[3:] == (3,)
        if not (is_rgb and self._specs[name].moves and name in targets.unread) or self.layout.further:
            return None
        return self._axes[targets.places.start : targets.places.stop]

    def draw(self, targets: Targets, name: str, cutouts: Cutouts) -> None:
        own, stack = slice(targets.places.start, targets.places.stop), targets.stacks[name]
        axes = self._axes[own]
        targets.drawn[name] = cutouts.draw(axes, stack).tolist()
        if name not in self.branch.finishers:  # A finisher pads for itself.
            for number in np.flatnonzero((axes[:, :, 1] - axes[:, :, 0] != stack.shape[1:3]).any(axis=1)).tolist():
                pad(stack[number], self._windows[own.start + number], self._specs[name].decoding_fill())

    def read_into(self, targets: Targets, place: int, shared: Mapping[str, SharedPixels] | None = None) -> None:
        """Read one output. `shared` has those of its sample's pixels that are decoded already."""
        names = targets.names(place)
        # With no fields at all, `map=` still needs its empty samples.
        if not self.valid[place] or (self._specs and not names):
            return
        outs = {name: stack[place - targets.places.start] for name, stack in targets.stacks.items()}
        try:
            self.samples[place] = self.read(place, names, outs, shared)
        except (DamageError, MissingFileError) as error:
            if self._on_damage is None:
                raise
            self._on_damage(error)
            self.valid[place] = False

    def end(self, targets: Targets) -> None:
        own = slice(targets.places.start, targets.places.stop)
        for name, stack in targets.stacks.items():
            if name in self.branch.finishers:
                self._finish(name, own, stack, self._shapes[name][own, :2], self._arrays[name][own])

    def read(
        self,
        place: int,
        names: list[str],
        outs: Mapping[str, np.ndarray],
        shared: Mapping[str, SharedPixels] | None = None,
    ) -> Sample:
        """One output's values, from each of its patches in turn. Pixels go into `outs`, if they have a place there."""
        sample = self._reader.sample(self._rows[place], self.window(place), names, outs, shared=shared)
        for row, window in self._further_patches.get(place, ()):
            self._add_patch(sample, row, window, outs)
        for name in self._object_stacks:
            if sample[name] is not None:
                outs[name][len(sample[name]) :] = 0
        for name, finisher in self.branch.finishers.items():
            if name not in outs and (image := sample[name]) is not None:
                sample[name] = out = finisher.new_output(image)
                self._finish(name, slice(place, place + 1), image[None], np.array([image.shape[:2]]), out[None])
        return sample

    def window(self, place: int) -> Window | None:
        """That of an output's first patch, if there are transforms."""
        return self._windows[place] if self._windows else None

    def columns(self) -> dict[str, Column]:
        """Each field's values, once every piece has been decoded."""
        columns = {}
        for name, spec in self._specs.items():
            if name not in self._arrays:
                columns[name] = Column.of([sample and sample[name] for sample in self.samples], self.valid)
                continue
            array, present = self._arrays[name], self.valid.copy()
            if spec.optional:
                present &= [sample is None or sample.get(name, True) is not None for sample in self.samples]
            if not present.all():
                with located(field=name):
                    array[~present] = spec.fill_value()
            columns[name] = Column(array, present, spec.in_order(self._shapes[name]) if name in self._shapes else None)
        return columns

    def _planned_shapes(self, name: str, spec: FieldSpec) -> np.ndarray | None:
        """The shapes of a field of pixels, if the index gives them. An absent image is as large as its sample."""
        sizes = self.layout.sizes(spec.moves)
        if isinstance(spec.field, InstanceMasks) and spec.field.of and spec.fill == 0:
            return np.column_stack([[self._count_objects(name, place) for place in range(len(sizes))], sizes])
        if not isinstance(spec.field, Raster):
            return None
        if all(spec.channels) and (spec.moves or name == self._reader.size_field):
            shapes = np.empty((len(sizes), len(spec.dims)), np.int64)
            shapes[:, :2], shapes[:, 2:] = sizes, np.array(spec.channels)
        else:
            shapes = self._reader.shapes(name, self.layout.rows)
            absent = shapes[:, 0] == 0
            shapes[absent, 2:] = [count or 1 for count in spec.channels]
            shapes[:, :2] = np.where(absent[:, None] | spec.moves, sizes, shapes[:, :2])
        return shapes

    def _count_objects(self, name: str, place: int) -> int:
        patches = [(self._rows[place], self.window(place))]
        patches += self._further_patches.get(place, ()) if self._specs[name].moves else ()
        return sum(self._reader.count_objects(name, row, window) for row, window in patches)

    def _add_patch(self, sample: Sample, row: int, window: Window, batch_outs: Mapping[str, np.ndarray]) -> None:
        """Draw another sample's pixels into this one's, and append its objects."""
        if window.is_empty:
            return
        specs = {name: self._specs[name] for name, value in sample.items() if value is not None}
        names = [name for name, spec in specs.items() if spec.moves and name in self.branch.own]
        outs = {name: sample[name] for name in names if not specs[name].per_object}
        in_batch = [name for name in names if specs[name].per_object and name in batch_outs]
        outs |= {name: batch_outs[name][len(sample[name]) :] for name in in_batch}
        for name, value in self._reader.sample(row, window, names, outs, pad=False).items():
            if name in in_batch:
                sample[name] = batch_outs[name][: len(sample[name]) + len(value)]
            elif specs[name].per_object:
                sample[name] = _joined(sample[name], value)

    def _finish(self, name: str, places: slice, images: np.ndarray, sizes: np.ndarray, out: np.ndarray) -> None:
        """Put a stack of images through their pixel transforms, and into `out`."""
        finisher, geometry = self.branch.finishers[name], self.layout.geometry if self._specs[name].moves else None
        regions = self._regions[places].copy() if geometry else Geometry.whole(sizes).regions()
        if self._specs[name].optional or not self.valid.all():
            is_absent = self._reader.shapes(name, self.layout.rows[places])[:, 0] == 0
            regions[is_absent | ~self.valid[places]] = 0
        whole_regions, further = regions.copy(), {}
        for i, place in enumerate(range(places.start, places.stop) if geometry and self.layout.further else ()):
            if self.valid[place]:
                further[i] = [window.region for _, window in self._further_patches[place]]
                whole_regions[i] = _around([regions[i], *further[i]])
        try:
            finisher.change(images, whole_regions, [each[places] for each in self.layout.settings])
        except ImageFailure as failure:
            error = failure.error
            raise self._reader.blame(error, None, name, self._rows[places.start + failure.number]) from error.__cause__
        finisher.write(images, regions, out)
        for i, others in further.items():
            for region in others:
                finisher.write(images[i : i + 1], np.array([region]), out[i : i + 1], pad=False)

    def _decode_at_once(self, name: str, places: slice, out: np.ndarray) -> bool:
        """Read tiny images of one shape without any work for each. False if they are not such."""
        layout, spec, is_finished = self.layout, self._specs[name], name in self.branch.finishers
        images = None if layout.further else self._reader.column(name, layout.rows[places])
        if images is None:
            return False
        if not spec.moves and images.shape == out.shape:
            if len(out) == len(self.valid) and not is_finished:
                self._arrays[name] = images
            else:
                out[...] = images
            return True
        moved = layout.geometry.take(places) if layout.geometry and spec.moves else None
        geometry = moved or Geometry.whole(self._shapes[name][places, :2])
        assert isinstance(spec.field, Raster)
        with located(field=name):
            if not is_finished and (geometry.stop - geometry.start != out.shape[1:3]).any():
                out[...] = spec.fill_value()
            if out.ndim == 3:
                images, out = images[..., None], out[..., None]
            draw_each(images, geometry.axes(), out, ids=not spec.field.blends)
        return True

    @cached_property
    def _axes(self) -> np.ndarray:
        assert self.layout.geometry
        return self.layout.geometry.axes()

    @cached_property
    def _regions(self) -> np.ndarray:
        assert self.layout.geometry
        return self.layout.geometry.regions()

    @cached_property
    def _windows(self) -> list[Window]:
        return self.layout.geometry.windows() if self.layout.geometry else []

    @cached_property
    def _further_patches(self) -> dict[int, list[tuple[int, Window]]]:
        patches: dict[int, list[tuple[int, Window]]] = {}
        if self.layout.further:
            places, rows, geometry = self.layout.further
            for place, row, window in zip(places.tolist(), rows.tolist(), geometry.windows()):
                patches.setdefault(place, []).append((row, window))
        return patches


def _joined(first: Any, second: Any) -> Any:
    """The objects of two patches, as arrays or as lists."""
    return first + second if isinstance(first, list) else np.concatenate([first, second])


def _around(regions: list[Any]) -> tuple[int, int, int, int]:
    """The smallest region that holds those of these that are not empty."""
    shown = [region for region in regions if region[0] < region[1] and region[2] < region[3]]
    tops, bottoms, lefts, rights = zip(*shown or [(0, 0, 0, 0)])
    return min(tops), max(bottoms), min(lefts), max(rights)
