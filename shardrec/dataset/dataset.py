"""A dataset, or a view of one, as a sequence of samples."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self, TypeVar

import numpy as np

from shardrec.dataset import classes, joining, pandas_frames, remapping, saving, splitting, tasks, tiles
from shardrec.dataset.selection import Keys, Selection
from shardrec.dataset.statistics import Statistics, measure
from shardrec.dataset.view import View
from shardrec.errors import ShardrecError, UsageError, located, whole
from shardrec.fields import Field, Image, InstanceMasks, Raster, Schema
from shardrec.format.shard import Notes
from shardrec.format.values import StoredValue
from shardrec.index.files import notes
from shardrec.index.stored import TILES, StoredCatalog
from shardrec.pixels.window import Window
from shardrec.storage import Cache, Location, open_store

T = TypeVar("T")
F = TypeVar("F", bound=Field)


class Dataset(Sequence[Any]):
    """Samples as dicts of NumPy arrays, each at its own shape. It is picklable, and safe across threads and fork.

    An integer or a key gives a sample. A slice, positions, keys, booleans or a frame give a view.
    """

    def __init__(self, view: View) -> None:
        self._view = view

    def __len__(self) -> int:
        return len(self._view)

    def __repr__(self) -> str:
        return f"<Dataset {self.path!r}: {len(self):,} samples of {self.schema}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __getitem__(self, where: Any) -> Any:
        if isinstance(where, slice):
            return type(self)(self._view.take(where))
        if isinstance(where, str) or not isinstance(where, Iterable) or getattr(where, "ndim", 1) == 0:
            return self.read(where)
        if hasattr(where, "columns"):  # It is a pandas frame.
            return self[pandas_frames.samples_in(self._view, where)]
        if hasattr(where, "fillna"):  # It is a pandas Series.
            where = pandas_frames.entries_of(where)
        if isinstance(where, set | frozenset):
            where = sorted(where)
        elif not isinstance(where, np.ndarray):
            where = where.tolist() if hasattr(where, "tolist") else list(where)
        if len(where) and isinstance(where[0], str):
            rows = np.array([self._view.row_of(key) for key in where], np.int64)
            return type(self)(replace(self._view, selection=Selection(rows)))
        return type(self)(self._view.take(where))

    def __getitems__(self, positions: Sequence[int]) -> list[dict[str, Any]]:
        """Several samples at once. PyTorch's DataLoader looks for this."""
        return self._view.reader.samples(self._view.selection.take(positions).array())

    def __contains__(self, key: object) -> bool:
        return isinstance(key, str) and any(map(self._view.selection.holds, self._view.catalog.find(key)))

    def __iter__(self) -> Iterator[dict[str, Any]]:
        """Decodes ahead on threads."""
        return tasks.iterate(self._view)

    @property
    def schema(self) -> Schema:
        return self._view.schema

    @property
    def path(self) -> str:
        return self._view.path

    @property
    def metadata(self) -> dict[str, Any]:
        return dict(self._view.catalog.sources[0].manifest.metadata)

    @property
    def stored_bytes(self) -> int:
        """The size of all the shards and indexes behind this dataset or view."""
        return sum(part.bytes + part.index_bytes for each in self._view.catalog.sources for part in each.manifest.parts)

    @property
    def notes(self) -> Notes:
        """What conversion reported: the samples it `skipped`, and `counts` of odd but legal content."""
        return Notes.total(notes(source.indexes) for source in self._view.catalog.sources)

    def close(self) -> None:
        """Release the open files, which views share. Reading again opens them again."""
        for source in self._view.catalog.sources:
            source.store.close()

    def keys(self) -> Keys:
        return Keys(self._view.catalog.keys, self._view.selection, self.__contains__)

    def shapes(self, name: str) -> np.ndarray:
        """(N, 3) for images and (N, 2) for masks, as reading gives them, from the index alone. Zeros where absent."""
        self._field(name, Raster, "an Image or a Mask")
        return self._view.shapes(name)

    def column(self, name: str) -> Any:
        """A small field of all samples: an array (masked where absent) for single values, else a sequence.

        For boxes, labels and other per-object fields, the sequence also has `counts` and all `items` end to end.
        """
        if name == "key":
            return list(self.keys())
        field = self.schema[name]
        if field.height_axis is not None:
            raise UsageError("pixels are too large for a column.", field=name, hint="Iterate over the dataset.")
        if field.in_shard:
            return [sample[name] for sample in self.select(name)]
        column = self._view.items(name)
        if field.per_object:
            return column
        if len(column.items) == len(column):
            return column.items
        values = np.ma.masked_all((len(column), *column.items.shape[1:]), field.dtype)
        values[column.counts > 0] = column.items
        return values

    def to_pandas(self) -> Any:
        """A row for each sample, with all that the index has of it. `ds[frame]` is the view of a frame's rows."""
        return pandas_frames.to_frame(self._view)

    def read(self, where: int | str, region: Sequence[int] | None = None) -> dict[str, Any]:
        """One sample. With `region`, (top, left, height, width), it is cropped and only that part is decoded."""
        row = self._view.row_of(where)
        key = self._view.catalog.key(row)
        window = None if region is None else self._window(row, region, key)
        return {"key": key, **self._view.reader.sample(row, window)}

    def encoded(self, where: int | str, name: str, *, exact: bool = False) -> bytes | None:
        """A standard image file: the original if it was kept, else PNG or TIFF.

        With `exact`, any decoder gives the pixels that reading does: only a plain, unrotated JPEG is the original.
        """
        field = self._field(name, Raster, "an Image or a Mask")
        return self._use_stored(where, name, lambda value: field.as_file(value, exact))

    def outlines(self, where: int | str, name: str = "masks") -> list[Any] | None:
        """Per-object masks as they are stored: for each object, COCO polygons or RLE."""
        field = self._field(name, InstanceMasks, "InstanceMasks")
        return self._use_stored(where, name, lambda value: list(field.load(value)))

    def select(self, *names: str) -> Self:
        """A view with only these fields. The others are never read."""
        return type(self)(self._view.select(name for name in _flat(names) if name != "key"))

    def split(self, fraction: float, seed: int = 0) -> tuple[Self, Self]:
        """Two views: the rest, and about `fraction` of the samples. Each keeps the dataset's order.

        A sample's side depends on its key and the seed, so appending, repairing or reordering never moves it.
        """
        rest, held_out = splitting.split(self._view, fraction, whole("seed", seed))
        return type(self)(rest), type(self)(held_out)

    def remap(self, field: str, mapping: Mapping[Any, Any], *, names: Sequence[str] | None = None) -> Self:
        """A view in which classes have other names, are merged under one, or are dropped by mapping them to None.

        Dropping a class drops its samples, its objects or, in a mask, ignores its pixels. The classes that are left
        are numbered from 0 in their old order, or in that of `names`.
        """
        return type(self)(remapping.remap(self._view, field, mapping, names))

    def tiles(self, height: int, width: int | None = None, *, overlap: int | tuple[int, int] = 0) -> Self:
        """A view with a sample for each window of a grid over each image. Its keys end in "@top,left"."""
        return type(self)(tiles.cut(self._view, height, height if width is None else width, overlap))

    def stitch(
        self, predictions: Iterable[Any], *, channels_first: bool = False, padded: bool = False, fill: Any = None
    ) -> Iterator[tuple[str, np.ndarray]]:
        """From a prediction for each of these tiles, in order: each image's key, and its prediction at full size.

        Each pixel comes from the tile that it lies furthest inside, or is `fill` if this view lacks that tile.
        With `padded`, a prediction may be larger than its tile, and its bottom and right are then cut off.
        """
        return tiles.stitch(self._view, predictions, channels_first, padded, fill)

    def class_counts(self, name: str | None = None) -> classes.ClassCounts:
        """How many objects or pixels of each class each sample has, from the index alone."""
        name = classes.choose_field(self.schema, name)
        return classes.count(self.schema[name], self._view.items(name))

    def containing(self, *wanted: str | int, field: str | None = None) -> Self:
        """A view of the samples that hold any of these classes, in a mask or as a label."""
        with located(field=classes.choose_field(self.schema, field)):
            return self[self.class_counts(field).holders(_flat(wanted))]

    def balanced_weights(self, field: str | None = None, power: float = 1.0) -> np.ndarray:
        """Weights for a Loader: 1 / (the share of samples that hold the sample's rarest class) ** power."""
        return self.class_counts(field).weights(power)

    def statistics(self, field: str | None = None) -> Statistics:
        """The mean and the deviation of each channel of an image field, over all pixels, as `Normalize` takes them."""
        name = field or next((name for name, each in self.schema.items() if isinstance(each, Image)), "image")
        self._field(name, Image, "an Image")
        return measure(self._view, name)

    def save(self, path: Location, *, codec: str | None = None, **options: Any) -> Self:
        """Copy these samples and fields to a new dataset without decoding them. The options are `Writer`'s.

        With `codec`, images and masks are stored anew, as fields with that codec store them. No pixel changes.
        """
        metadata = {name: value for name, value in self.metadata.items() if name != "conversion"}
        if self._view.catalog.is_tiled:
            metadata[TILES] = True
        saving.save(self._view, path, codec, {"metadata": metadata, **options})
        return type(self)(view_of(open(path, storage_options=options.get("storage_options"))))

    def _field(self, name: str, kind: type[F], wording: str) -> F:
        field = self.schema[name]
        if not isinstance(field, kind):
            raise UsageError(f"this is not {wording}.", field=name)
        return field

    def _use_stored(self, where: int | str, name: str, use: Callable[[StoredValue], T]) -> T | None:
        row = self._view.row_of(where)
        value = self._view.stored(row, name)
        try:
            return None if value is None else use(value)
        except ShardrecError as error:
            raise self._view.reader.blame(error, value, name, row) from None

    def _window(self, row: int, region: Sequence[int], key: str) -> Window:
        if len(region) != 4:
            raise UsageError(f"a region is (top, left, height, width), not {region}.")
        top, left, height, width = (whole("each number of a region", number) for number in region)
        catalog, names = self._view.catalog, [name for name, field in self.schema.items() if isinstance(field, Raster)]
        own_sizes = [catalog.shapes(name, [row], 2)[0].tolist() for name in names]
        sizes = [size for size in own_sizes if any(size)] or catalog.sizes([row]).tolist()
        for rows, columns in sizes:
            if not (0 <= top < top + height <= rows and 0 <= left < left + width <= columns):
                raise UsageError(f"region {tuple(region)} is not inside the image, {rows}x{columns}.", key=key)
        return Window.crop(top, left, height, width)


D = TypeVar("D", bound=Dataset)


def view_of(dataset: Dataset) -> View:
    """What is behind a dataset, for the rest of shardrec."""
    return dataset._view


def open(path: Location, *, storage_options: Mapping[str, Any] | None = None, cache: Cache | None = None) -> Dataset:
    catalog = StoredCatalog.open(open_store(path, storage_options, cache))
    removed = catalog.removed()
    rows = np.delete(np.arange(catalog.rows), removed) if len(removed) else range(catalog.rows)
    return Dataset(View(catalog, Selection(rows), catalog.schema))


def concat(datasets: Iterable[D], *, classes: str = "same") -> D:
    """Datasets with the same fields, end to end, as a view. Classes are matched by name and numbered as in the first.

    With `classes="union"` they may have different classes, and those that the first lacks follow its own.
    """
    listed = [] if isinstance(datasets, Dataset) else list(datasets)
    if not listed or not all(isinstance(dataset, Dataset) for dataset in listed):
        raise UsageError("concat takes a list of datasets.")
    return type(listed[0])(joining.join(list(map(view_of, listed)), classes))


def _flat(arguments: Sequence[Any]) -> list[Any]:
    """Several arguments, or the one collection that holds them."""
    is_collection = len(arguments) == 1 and isinstance(arguments[0], Iterable) and not isinstance(arguments[0], str)
    return list(arguments[0] if is_collection else arguments)
