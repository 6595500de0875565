"""Making one batch, in pieces that threads can share."""

import copy
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from shardrec import draws
from shardrec.buffers import allocate
from shardrec.errors import DamageError, MissingFileError, ShardrecError, UsageError, located
from shardrec.fields import Image, Schema
from shardrec.loader.collate import as_arrays, fill_for, stack
from shardrec.loader.plan import Step
from shardrec.loader.recipe import Recipe
from shardrec.loader.user_map import filler_like, mapped
from shardrec.pixels.drawing import draw_each
from shardrec.pixels.window import Window
from shardrec.transforms import compose
from shardrec.transforms.geometry import Geometry

_MAP_STREAM, _FIRST_TRANSFORM_STREAM = 16, 17


class Batch(dict[str, Any]):
    """A dict that also knows what drawing it needs."""

    schema: Schema
    full_size: frozenset[str]  # The fields that transforms left in source coordinates.


class Assembly:
    """Once each of `pieces` has been `run`, in any order and on any threads, `result` holds the batch."""

    def __init__(
        self, recipe: Recipe, epoch: int, step: Step, convert: Callable[[dict[str, Any]], dict[str, Any]]
    ) -> None:
        self._recipe, self._reader, self._convert = recipe, recipe.reader, convert
        self._epoch, self._step, self._valid = epoch, step, step.valid.copy()
        self._rows = recipe.dataset.selection.rows(step.indices)
        catalog, count = recipe.reader.catalog, len(self._rows)
        self._keys = catalog.items("key").texts(self._rows)
        self._sizes = catalog.sizes(self._rows)
        self._geometry = self._draw() if recipe.transforms else None
        self._windows: Sequence[Window | None] = [None] * count
        self._samples: list[dict[str, Any]] = [{}] * count
        self._stacks: dict[str, np.ndarray] = {}  # Read for all rows at once.
        self._canvases: dict[str, np.ndarray] = {}  # Decoded in place.
        self._shapes: dict[str, np.ndarray] = {}

        pieces = -(-count // recipe.task_size)
        self.pieces = [range(count * i // pieces, count * (i + 1) // pieces) for i in range(pieces)]
        self._finished = itertools.count(1)
        self.damaged: dict[str, ShardrecError] = {}
        self.result: Any = None
        if pieces > 1:
            self._lay_out()

    def run(self, piece: range) -> None:
        if len(self.pieces) == 1:
            self._lay_out()
        if names := [name for name in self._reader.schema if name not in self._stacks]:
            for place in piece:
                self._samples[place] = self._sample(place, names)
        if next(self._finished) == len(self.pieces):
            self.result = Batch(self._convert(self._collate()))
            self.result.schema = self._reader.schema
            self.result.full_size = self._reader.full_size if self._geometry else frozenset()

    def _draw(self) -> Geometry:
        transforms = self._recipe.transforms
        streams = _FIRST_TRANSFORM_STREAM + np.arange(sum(transform.draws for transform in transforms))
        uniform = draws.uniform(self._recipe.seed, self._epoch, streams, self._step.positions[:, None])
        return compose(transforms, self._sizes, uniform)

    def _lay_out(self) -> None:
        """Where the final shapes are known beforehand, spare the copy from samples into a batch."""
        recipe, reader = self._recipe, self._reader
        if recipe.padding and not recipe.map:
            self._stacks = reader.stacks(self._rows, pixels=len(self.pieces) == 1)
            for name in reader.rasters:
                if name not in self._stacks:
                    self._canvases[name] = self._canvas(name)
                elif recipe.transforms or recipe.padding_of(name).enlarges:
                    self._stacks[name] = self._redrawn(name, self._stacks[name])
        if self._geometry and len(self._stacks) < len(reader.schema):
            self._windows = self._geometry.windows()

    def _canvas(self, name: str) -> np.ndarray:
        field, shapes = self._reader.schema[name], self._planned_shapes(name)
        self._shapes[name] = shapes
        with located(field=name):
            shape = self._recipe.padding_of(name).shape(field, shapes.max(axis=0).tolist())
        return allocate((len(shapes), *shape), field.dtype)

    def _redrawn(self, name: str, images: np.ndarray) -> np.ndarray:
        """A stack of tiny images, transformed and padded all at once."""
        out, planar = self._canvas(name), images.ndim == 3
        geometry = (
            self._geometry if self._geometry and self._recipe.moves(name) else Geometry.whole(self._shapes[name][:, :2])
        )
        with located(field=name):
            if (geometry.high > images.shape[1:3]).any():
                raise DamageError("the values do not have their images' shape.")
            if (geometry.stop - geometry.start != out.shape[1:3]).any():
                out[...] = fill_for(out[0], self._reader.fills, name)
        views = [array[..., None] if planar else array for array in (images, out)]
        draw_each(views[0], geometry.axes(), views[1], smooth=not planar)
        return out

    def _size(self, name: str) -> np.ndarray:
        """(N, 2): how large the samples are, as this field sees them."""
        return self._geometry.size if self._geometry and self._recipe.moves(name) else self._sizes

    def _planned_shapes(self, name: str) -> np.ndarray:
        """Of an image or a mask. One that is absent is planned as large as its sample."""
        field = self._reader.schema[name]
        if self._geometry and self._recipe.moves(name) and None not in field.dims[2:]:
            shapes = np.empty((len(self._rows), len(field.dims)), np.int64)
            shapes[:, :2], shapes[:, 2:] = self._geometry.size, field.dims[-1] or 0
            return shapes
        shapes = self._reader.catalog.shapes(name, self._rows, len(field.dims))
        if (absent := shapes[:, 0] == 0).any():
            shapes[absent, :2] = self._sizes[absent]
            shapes[absent, 2:] = self._recipe.channels(name)[0] if shapes.shape[1] == 3 else 0
        if self._recipe.moves(name):
            shapes[:, :2] = self._size(name)
        shapes[:, 2:] = self._reader.codings[name].channels(shapes[:, 2:])
        return shapes

    def _sample(self, place: int, names: list[str]) -> dict[str, Any]:
        outs, sample = {name: canvas[place] for name, canvas in self._canvases.items()}, None
        if self._valid[place]:
            try:
                sample = self._reader.sample(int(self._rows[place]), self._windows[place], names, outs)
            except (DamageError, MissingFileError) as error:
                if not self._recipe.tolerant:
                    raise
                # A copy has no traceback, which would keep this batch's memory alive.
                self.damaged[self._keys[place]], self._valid[place] = copy.copy(error), False
        for name, out in outs.items():
            if sample is None or sample[name] is None:
                out[...] = self._blank_fill(name)
        if self._recipe.map:
            return {} if sample is None else self._mapped(sample, place)
        return sample or {name: None if name in outs else self._blank(name, place) for name in names}

    def _blank(self, name: str, place: int) -> Any:
        return self._reader.schema[name].blank(self._blank_shape(name, place), self._blank_fill(name))

    def _blank_fill(self, name: str) -> Any:
        return 0 if (fill := self._reader.fills[name]) is None else fill

    def _blank_shape(self, name: str, place: int) -> tuple[int, ...]:
        field = self._reader.schema[name]
        shape = [side or 0 for side in field.dims]
        if name in self._reader.rasters:
            shape = self._planned_shapes(name)[place].tolist()
        elif field.height_axis is not None:
            shape[field.height_axis : field.height_axis + 2] = self._size(name)[place].tolist()
        return tuple(shape)

    def _mapped(self, sample: dict[str, Any], place: int) -> dict[str, Any]:
        assert self._recipe.map
        seed = draws.bits(self._recipe.seed, self._epoch, _MAP_STREAM, self._step.positions[place : place + 1])
        with located(file=self._recipe.dataset.path, key=self._keys[place]):
            return mapped(self._recipe.map, {"key": self._keys[place], **sample}, seed, self._reader.schema)

    def _complete_mapped(self, filler: list[int]) -> None:
        """Only a mapped sample shows what filler must look like."""
        schema, real = self._reader.schema, [self._samples[place] for place in np.flatnonzero(self._valid)]
        if any(sample.keys() != real[0].keys() for sample in real):
            raise UsageError("the function given as map= must return the same fields for every sample.")
        if not real:
            try:
                real.append(self._mapped(self._reader.sample(int(self._rows[0]), self._windows[0]), 0))
            except (DamageError, MissingFileError):
                real.append(self._mapped({name: self._blank(name, 0) for name in schema}, 0))
        for place in filler:
            self._samples[place] = filler_like(real[0], schema, self._reader.fills)

    def _collate(self) -> dict[str, Any]:
        valid, filler = self._valid, np.flatnonzero(~self._valid).tolist()
        batch: dict[str, Any] = {"key": self._keys}
        if self._recipe.map:
            self._complete_mapped(filler)
        for name in self._samples[0] if self._recipe.map else self._reader.schema:
            with located(field=name):
                batch[name], shapes, present = self._column(name, filler)
            if shapes is not None:
                batch[f"{name}_shape"] = shapes if present.all() else shapes * present[:, None]
            if name in self._reader.schema and self._reader.schema[name].optional:
                batch[f"{name}_present"] = present
        for place in filler:
            self._keys[place] = ""
        batch |= {"index": np.where(valid, self._step.indices, -1), "valid": valid}
        if self._reader.catalog.schema.frame:
            identity = np.repeat([[1.0, 1.0, 0.0, 0.0]], len(valid), axis=0)
            batch["source_mapping"] = self._geometry.mapping() if self._geometry else identity
            batch["source_size"] = self._sizes
        return batch

    def _column(self, name: str, filler: list[int]) -> tuple[Any, np.ndarray | None, np.ndarray]:
        """A field's values, their shapes if those can vary, and which of them are present."""
        field, recipe, fills = self._reader.schema.get(name), self._recipe, self._reader.fills
        if name in self._stacks:
            values = self._stacks[name]
            if filler:
                values[filler] = fill_for(values[0], fills, name)
            if name in self._shapes:
                return values, self._unpadded(name, self._shapes[name]), self._valid.copy()
            shapes = np.repeat([values.shape[1:]], len(values), axis=0) if name in self._reader.rasters else None
            return values, shapes, self._valid.copy()
        listed: Any = [sample[name] for sample in self._samples]
        present = self._valid & [value is not None for value in listed]
        if name in self._canvases:
            return self._canvases[name], self._unpadded(name, self._shapes[name]), present
        if (arrays := as_arrays(listed, field)) is None:
            return listed, None, present
        shapes = np.array([array.shape for array in arrays], np.int64)
        if shapes.shape[1] == 0 or (
            field is not None and field.dims == arrays[0].shape and (shapes == shapes[0]).all()
        ):
            return stack(arrays, arrays[0].shape, fills, name), None, present
        if recipe.padding:
            if (
                recipe.padding.enlarges
                and recipe.map
                and isinstance(field, Image)
                and shapes[0, 0] <= 4 < shapes[0, -1]
            ):
                raise UsageError("pad_to and pad_multiple need (height, width, channels), which map= has transposed.")
            listed = stack(arrays, recipe.padding_of(name).shape(field, self._largest(name, shapes)), fills, name)
        return listed, self._unpadded(name, shapes), present

    def _largest(self, name: str, shapes: np.ndarray) -> list[int]:
        """An absent mask counts as being as large as its image."""
        largest, schema = shapes.max(axis=0), self._reader.schema
        axis = schema[name].height_axis if name in schema and len(schema[name].dims) == len(largest) else None
        for place, sample in enumerate(self._samples):
            if axis is not None and sample[name] is None:
                planned = self._blank_shape(name, place)
                mapped_size = np.shape(sample.get(schema.frame or "", 0))[:2] if self._recipe.map else ()
                size = mapped_size or planned[axis : axis + 2]
                largest = np.maximum(largest, (*planned[:axis], *size, *planned[axis + 2 :]))
        return largest.tolist()

    def _unpadded(self, name: str, shapes: np.ndarray) -> np.ndarray:
        """Without what a crop added at the bottom and right."""
        axis = None if self._recipe.map else self._reader.schema[name].height_axis
        if axis is not None and self._geometry and self._recipe.moves(name):
            shapes[:, axis : axis + 2] = self._geometry.stop
        return shapes
