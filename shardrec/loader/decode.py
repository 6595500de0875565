"""The second step of making a batch: reading its values, in pieces that threads can share."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np

from shardrec.buffers import allocate
from shardrec.errors import DamageError, MissingFileError, ShardrecError, located
from shardrec.fields import InstanceMasks, Raster
from shardrec.fields.raster import SharedPixels
from shardrec.loader.branch import Branch
from shardrec.loader.collate import Column
from shardrec.loader.layout import BatchLayout
from shardrec.loader.spec import FieldSpec
from shardrec.pixels.drawing import draw_each
from shardrec.pixels.window import Window
from shardrec.threads import cached_property
from shardrec.transforms.geometry import Geometry

Sample: TypeAlias = dict[str, Any]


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
        self._reader, self._specs = branch.reader, branch.specs
        self.samples: list[Sample | None] = [None] * len(valid)  # Of the fields that are read one at a time.
        self._arrays: dict[str, np.ndarray] = {}
        self._shapes: dict[str, np.ndarray] = {}  # Of the pixels among `_arrays`, before padding.
        for name, spec in self._specs.items() if stacked else ():
            if (shapes := self._planned_shapes(name, spec)) is not None:
                self._shapes[name] = shapes
                with located(field=name):
                    padded = spec.padded_shape(shapes.max(axis=0).tolist())
                    self._arrays[name] = allocate((len(shapes), *padded), np.dtype(spec.dtype))
            elif (column := self._reader.column(name, layout.rows)) is not None:
                self._arrays[name] = column

    def decode(self, places: range, shared: Mapping[str, SharedPixels] | None = None) -> None:
        """Read these outputs. `shared` is for a single output, whose pixels are decoded already."""
        unread = [name for name in self._specs if name not in self._arrays]
        for name in self._shapes:
            was_tiny = not shared and self._decode_at_once(name, slice(places.start, places.stop))
            if not was_tiny:
                unread.append(name)
        if self._arrays and not unread:  # With no fields at all, `map=` still needs its empty samples.
            return
        for place in places:
            if self.valid[place]:
                try:
                    self.samples[place] = self.read(place, unread, shared)
                except (DamageError, MissingFileError) as error:
                    if self._on_damage is None:
                        raise
                    self._on_damage(error)
                    self.valid[place] = False

    def read(self, place: int, names: list[str], shared: Mapping[str, SharedPixels] | None = None) -> Sample:
        """One output's values, from each of its patches in turn."""
        finishers = self.branch.finishers
        outs = {name: self._arrays[name][place] for name in self._shapes if name not in finishers}
        sample = self._reader.sample(int(self.layout.rows[place]), self.window(place), names, outs, shared=shared)
        for row, window in self._further_patches.get(place, ()):
            self._add_patch(sample, row, window, outs)
        for name, out in outs.items():
            if self._specs[name].per_object and sample.get(name) is not None:
                out[len(sample[name]) :] = self._specs[name].fill_value()
        for name in finishers:
            if sample.get(name) is not None:
                sample[name] = self._finished(name, place, sample[name])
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
            columns[name] = Column(array, present, self._shapes.get(name))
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
        return shapes[:, [2, 0, 1]] if spec.height_axis else shapes

    def _count_objects(self, name: str, place: int) -> int:
        patches = [(int(self.layout.rows[place]), self.window(place))]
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

    def _finished(self, name: str, place: int, image: np.ndarray) -> np.ndarray:
        """An image after its pixel transforms, as the batch holds it."""
        finisher, images, places = self.branch.finishers[name], image[None], slice(place, place + 1)
        outs = self._arrays[name][places] if name in self._arrays else finisher.new_output(image)[None]
        moves = self._specs[name].moves
        first = self._regions[places] if moves else np.array([[0, image.shape[0], 0, image.shape[1]]])
        further = [window.region for _, window in self._further_patches.get(place, ()) if moves]
        try:
            finisher.change(images, _around(first, further) if further else first, self.layout.plans, places)
        except ShardrecError as error:
            raise self._reader.blame(error, None, name, int(self.layout.rows[place])) from error.__cause__
        finisher.write(images, first, outs)
        for region in further:
            finisher.write(images, np.array([region]), outs, pad=False)
        return outs[0]

    def _decode_at_once(self, name: str, places: slice) -> bool:
        """Read tiny images of one shape without any work for each. False if they are not such."""
        layout, spec, finisher = self.layout, self._specs[name], self.branch.finishers.get(name)
        one_by_one = layout.further or (finisher and finisher.needs_single_images)
        images = None if one_by_one else self._reader.column(name, layout.rows[places])
        if images is None:
            return False
        out = self._arrays[name][places]
        if not (spec.moves or finisher) and images.shape == out.shape:
            if len(out) == len(self.valid):
                self._arrays[name] = images
            else:
                out[...] = images
            return True
        moved = layout.geometry.take(places) if layout.geometry and spec.moves else None
        geometry = moved or Geometry.whole(np.full((len(images), 2), images.shape[1:3]))
        assert isinstance(spec.field, Raster)
        with located(field=name):
            if finisher:
                if moved:
                    sources, images = images, allocate((len(out), *moved.size.max(0), images.shape[3]), images.dtype)
                    draw_each(sources, moved.axes(), images, ids=False)
                finisher.change(images, geometry.regions(), layout.plans, places)
                finisher.write(images, geometry.regions(), out)
                return True
            if (geometry.stop - geometry.start != out.shape[1:3]).any():
                out[...] = spec.fill_value()
            if out.ndim == 3:
                images, out = images[..., None], out[..., None]
            draw_each(images, geometry.axes(), out, ids=spec.field.holds_ids)
        return True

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


def _around(first: np.ndarray, further: list[tuple[int, int, int, int]]) -> np.ndarray:
    """The smallest region that holds those of these that are not empty."""
    regions = np.vstack([first, further])
    shown = regions[(regions[:, 0] < regions[:, 1]) & (regions[:, 2] < regions[:, 3])]
    if not len(shown):
        return first
    (top, _, left, _), (_, bottom, _, right) = shown.min(axis=0), shown.max(axis=0)
    return np.array([[top, bottom, left, right]])
