"""The second step of making a batch: reading its values, in pieces that threads can share."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np

from shardrec.buffers import allocate
from shardrec.dataset.reader import Reader
from shardrec.errors import DamageError, MissingFileError, ShardrecError, located
from shardrec.fields import Raster
from shardrec.loader.collate import Column
from shardrec.loader.layout import BatchLayout
from shardrec.loader.spec import FieldSpec
from shardrec.pixels.drawing import draw_each
from shardrec.pixels.window import Window
from shardrec.threads import cached_property
from shardrec.transforms.geometry import Geometry

Sample: TypeAlias = dict[str, Any]


class Decoding:
    """The values of one batch as they are read. Pieces may be decoded in any order, on any threads.

    With `stacked`, a field whose padded shape the index gives goes straight into the batch's array, so that no pixel
    is copied. If there is an `on_damage` and it does not raise, a damaged sample becomes filler.
    """

    def __init__(
        self,
        reader: Reader,
        specs: Mapping[str, FieldSpec],
        layout: BatchLayout,
        stacked: bool,
        on_damage: Callable[[ShardrecError], None] | None,
    ) -> None:
        self._reader, self._specs, self._layout, self._on_damage = reader, specs, layout, on_damage
        self.valid = layout.step.valid.copy()
        self.samples: list[Sample | None] = [None] * len(self.valid)  # Of the fields that are read one at a time.
        self._arrays: dict[str, np.ndarray] = {}
        self._shapes: dict[str, np.ndarray] = {}  # Of the images and masks among `_arrays`, before padding.
        for name, spec in specs.items() if stacked else ():
            if isinstance(spec.field, Raster):
                self._shapes[name] = shapes = self._planned_shapes(name, spec)
                with located(field=name):
                    padded = spec.padded_shape(shapes.max(axis=0).tolist())
                    self._arrays[name] = allocate((len(shapes), *padded), spec.field.dtype)
            elif (column := reader.column(name, layout.rows)) is not None:
                self._arrays[name] = column

    def decode(self, places: range) -> None:
        """Read these outputs."""
        unread = [name for name in self._specs if name not in self._arrays]
        for name in self._shapes:
            was_tiny = self._decode_at_once(name, slice(places.start, places.stop))
            if not was_tiny:
                unread.append(name)
        if self._arrays and not unread:  # With no fields at all, `map=` still needs its empty samples.
            return
        for place in places:
            if self.valid[place]:
                try:
                    self.samples[place] = self.read(place, unread)
                except (DamageError, MissingFileError) as error:
                    if self._on_damage is None:
                        raise
                    self._on_damage(error)
                    self.valid[place] = False

    def read(self, place: int, names: list[str]) -> Sample:
        """One output's values, from each of its patches in turn."""
        outs = {name: self._arrays[name][place] for name in self._shapes}
        sample = self._reader.sample(int(self._layout.rows[place]), self.window(place), names, outs)
        for row, window in self._further_patches.get(place, ()):
            moved = [name for name in names if self._specs[name].moves and sample[name] is not None]
            for name, value in self._reader.sample(row, window, moved, outs=sample, pad=False).items():
                if self._specs[name].per_object and value is not None:
                    sample[name] = _joined(sample[name], value)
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

    def _planned_shapes(self, name: str, spec: FieldSpec) -> np.ndarray:
        """The shapes of an image or a mask. One that is absent is planned as large as its sample."""
        sizes, channels = self._layout.sizes(spec.moves), spec.dims[2:]
        if all(channels) and (spec.moves or name == self._reader.size_field):
            shapes = np.full((len(sizes), len(spec.dims)), spec.dims[-1] or 0, np.int64)
            shapes[:, :2] = sizes
            return shapes
        shapes = self._reader.shapes(name, self._layout.rows)
        absent = shapes[:, 0] == 0
        shapes[absent, 2:] = [count or 1 for count in channels]
        shapes[:, :2] = np.where(absent[:, None] | spec.moves, sizes, shapes[:, :2])
        return shapes

    def _decode_at_once(self, name: str, places: slice) -> bool:
        """Read tiny images of one shape without any work for each. False if they are not such."""
        layout, spec = self._layout, self._specs[name]
        images = None if layout.further else self._reader.column(name, layout.rows[places])
        if images is None:
            return False
        out = self._arrays[name][places]
        if not spec.moves and images.shape == out.shape:
            if len(out) == len(self.valid):
                self._arrays[name] = images
            else:
                out[...] = images
            return True
        moved = layout.geometry.take(places) if layout.geometry and spec.moves else None
        geometry = moved or Geometry.whole(self._shapes[name][places, :2])
        assert isinstance(spec.field, Raster)
        with located(field=name):
            if (geometry.stop - geometry.start != out.shape[1:3]).any():
                out[...] = spec.fill_value()
            if out.ndim == 3:
                images, out = images[..., None], out[..., None]
            draw_each(images, geometry.axes(), out, ids=spec.field.holds_ids)
        return True

    @cached_property
    def _windows(self) -> list[Window]:
        return self._layout.geometry.windows() if self._layout.geometry else []

    @cached_property
    def _further_patches(self) -> dict[int, list[tuple[int, Window]]]:
        patches: dict[int, list[tuple[int, Window]]] = {}
        if self._layout.further:
            places, rows, geometry = self._layout.further
            for place, row, window in zip(places.tolist(), rows.tolist(), geometry.windows()):
                patches.setdefault(place, []).append((row, window))
        return patches


def _joined(first: Any, second: Any) -> Any:
    """The objects of two patches, as arrays or as lists."""
    return first + second if isinstance(first, list) else np.concatenate([first, second])
