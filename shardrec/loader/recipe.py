"""How a loader makes its batches, checked against the index when the loader is built."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from shardrec.dataset import Dataset
from shardrec.dataset.reader import Reader
from shardrec.errors import UsageError, located
from shardrec.fields import Image
from shardrec.fields.base import needs_fill
from shardrec.loader.collate import Padding, fill_for
from shardrec.loader.forecast import Forecast
from shardrec.loader.user_map import Function
from shardrec.transforms import Transform, compose


@dataclass(frozen=True)
class Recipe:
    dataset: Dataset
    reader: Reader
    transforms: Sequence[Transform]
    map: Function | None
    padding: Padding | None  # None for lists.
    seed: int
    tolerant: bool  # Whether a damaged sample becomes filler.
    task_size: int = dataclasses.field(init=False)  # How many samples one thread takes at a time.

    def __post_init__(self) -> None:
        rows, pixels = self.dataset.selection.take(slice(64)).array(), None
        if self.transforms and len(rows):
            draws = np.full((len(rows), sum(transform.draws for transform in self.transforms)), 0.5)
            sizes = np.maximum(self.dataset.catalog.sizes(rows), 1)
            pixels = int(compose(self.transforms, sizes, draws).size.prod(axis=1).mean())
        vars(self)["task_size"] = self.reader.task_size(rows, pixels) if len(rows) else 1

    def padding_of(self, name: str) -> Padding:
        """Fields left at full size are padded only as far as the batch needs."""
        padding = self.padding or Padding()
        return Padding(objects=padding.objects) if name in self.reader.full_size else padding

    def moves(self, name: str) -> bool:
        return bool(self.transforms) and name not in self.reader.full_size

    def forecast(self, name: str) -> Forecast:
        if self.moves(name):
            return Forecast(self.dataset, self.transforms)
        return Forecast(self.dataset, (), name if isinstance(self.dataset.schema[name], Image) else None)

    def channels(self, name: str) -> list[int]:
        """The different channel counts that reading gives."""
        if stated := self.dataset.schema[name].dims[2]:
            return [stated]
        counts = self.dataset.catalog.cells(name)["channels"][self.dataset.selection.indexer]
        present = counts if counts.all() else counts[counts > 0]
        return sorted({int(present.min()), int(present.max())}) if len(present) else [1]

    def dims(self, name: str) -> tuple[int | None, ...]:
        """The shape of a value in every batch, with None for each side that nothing proves."""
        field = self.dataset.schema[name]
        dims = list(field.dims)
        if field.height_axis is not None and self.map is None:
            dims[field.height_axis : field.height_axis + 2] = self.forecast(name).fixed()
        if isinstance(field, Image) and len(channels := self.channels(name)) == 1:
            dims[2] = channels[0]
        return self.padding_of(name).shape(field, dims)

    def check(self, batch_size: int, filler: bool) -> None:
        """Refuse now what would go wrong at some step."""
        schema, reader = self.dataset.schema, self.reader
        for name in reader.full_size:
            if (parent := schema[name].of) and parent in schema and parent not in reader.full_size:
                raise UsageError(f"it cannot stay at full size while {parent!r} loses objects.", field=name)
        if self.transforms:
            images = [name for name in reader.rasters if isinstance(schema[name], Image) and self.moves(name)]
            others = [name for name in images if name != self.dataset.catalog.schema.frame]
            Forecast(self.dataset, self.transforms).check_sizes(others)
        for name, field in schema.items():
            with located(field=name):
                if reader.fills[name] is None:
                    self._check_never_padded(name, batch_size, filler)
                elif field.dtype and (self.map is None or (name in reader.rasters and self.transforms)):
                    channels = self.channels(name)[:1] if isinstance(field, Image) else []
                    fill_for(np.empty((0, 0, *channels), field.dtype), reader.fills, name)
                if self.padding and self.map is None:
                    self._check_stacking(name, batch_size)

    def _check_stacking(self, name: str, batch_size: int) -> None:
        field, padding = self.dataset.schema[name], self.padding_of(name)
        if isinstance(field, Image) and batch_size > 1 and len(channels := self.channels(name)) > 1:
            raise UsageError(
                f"images have from {channels[0]} to {channels[1]} channels, so they cannot share a batch.",
                hint="Write them with Image(channels=3) or --channels 3, or use collate='list'.",
            )
        largest = list(field.dims)
        if field.height_axis is not None and padding.to is not None:
            largest[field.height_axis : field.height_axis + 2] = self.forecast(name).largest()
        if field.per_object and padding.objects is not None and (field.of or not field.in_shard):
            counts = self.dataset.catalog.items(field.of or name).counts
            largest[0] = int(counts[self.dataset.selection.indexer].max(initial=0))
        padding.shape(field, largest)

    def _check_never_padded(self, name: str, batch_size: int, filler: bool) -> None:
        field = self.dataset.schema[name]
        forecast = self.forecast(name)
        if filler and self.map is None:
            raise needs_fill("is needed in filler samples")
        if forecast.crops_pad():
            raise needs_fill("can be smaller than its crop")
        if self.padding and self.map is None:
            size, padding = forecast.fixed(), self.padding_of(name)
            uneven = None in size and (batch_size > 1 or padding.multiple > 1)
            if uneven or padding.shape(field, size) != size or not self.dataset.shapes(name).all():
                raise needs_fill("has to be padded")
