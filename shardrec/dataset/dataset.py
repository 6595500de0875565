"""A dataset, or a view of one, as a sequence of samples."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from itertools import accumulate
from typing import Any

import numpy as np

from shardrec import draws
from shardrec.dataset import classes
from shardrec.dataset.reader import Reader
from shardrec.dataset.selection import Keys, Selection
from shardrec.errors import NotFoundError, ShardrecError, UsageError, located, whole
from shardrec.fields import Field, Image, InstanceMasks, Raster, Schema
from shardrec.format.packing import crc
from shardrec.format.shard import Notes
from shardrec.format.table import Stored
from shardrec.index.catalog import Catalog
from shardrec.pixels.window import Window
from shardrec.storage import Cache, Location, open_store
from shardrec.threads import ahead
from shardrec.writer import Writer


def open(path: Location, *, storage_options: Mapping[str, Any] | None = None, cache: Cache | None = None) -> "Dataset":
    """Open the dataset in a folder or at an fsspec URL. Only its manifest is read."""
    catalog = Catalog.open(open_store(path, storage_options, cache))
    return Dataset(catalog, Selection(range(catalog.rows)), catalog.schema)


def concat(datasets: Iterable["Dataset"]) -> "Dataset":
    """Datasets end to end, as a view. They must have the same fields and class tables."""
    datasets = [] if isinstance(datasets, Dataset) else list(datasets)
    if not datasets or not all(isinstance(dataset, Dataset) for dataset in datasets):
        raise UsageError("concat takes a list of datasets.")
    catalogs = list(dict.fromkeys(dataset.catalog for dataset in datasets))
    starts = dict(zip(catalogs, accumulate((catalog.rows for catalog in catalogs), initial=0)))
    for dataset in datasets:
        datasets[0].schema.check_same(dataset.schema)
    # Geometry needs the image's size and the boxes, even where they are not selected.
    stored = datasets[0].catalog.schema
    shared = {n: f for n, f in stored.items() if all(type(c.schema.get(n)) is type(f) for c in starts)}
    catalog = Catalog(Schema(shared), [source for catalog in starts for source in catalog.sources])
    for dataset in datasets:
        dataset._check_frame(catalog.schema.frame)
    return Dataset(catalog, Selection.join([(starts[d.catalog], d.selection) for d in datasets]), datasets[0].schema)


def _flat(arguments: Sequence[Any]) -> list[Any]:
    """Several arguments, or one collection of them."""
    return (
        list(arguments[0])
        if len(arguments) == 1 and isinstance(arguments[0], list | tuple | set | np.ndarray)
        else list(arguments)
    )


class Dataset(Sequence[Any]):
    """Samples as dicts of NumPy arrays, each at its own shape. It is picklable, and safe across threads and fork.

    An integer or a key gives a sample. A slice, positions, keys or booleans give a view, which reads nothing.
    """

    def __init__(self, catalog: Catalog, selection: Selection, schema: Schema) -> None:
        self.catalog, self.selection, self.schema = catalog, selection, schema
        self._reader = Reader(catalog, schema)

    def __len__(self) -> int:
        return len(self.selection)

    def __repr__(self) -> str:
        return f"<Dataset {self.path!r}: {len(self):,} samples of {self.schema}>"

    def __getitem__(self, where: Any) -> Any:
        if isinstance(where, set | frozenset):
            where = sorted(where)
        if isinstance(where, str) or (np.ndim(where) == 0 and not isinstance(where, slice)):
            return self.read(where)
        if not isinstance(where, slice) and len(where) and isinstance(where[0], str):
            return Dataset(self.catalog, Selection(np.array([self._row(key) for key in where])), self.schema)
        return Dataset(self.catalog, self.selection.take(where), self.schema)

    def __getitems__(self, positions: Sequence[int]) -> list[dict[str, Any]]:
        """Several samples at once. PyTorch's DataLoader looks for this."""
        return self._reader.samples(self.selection.take(positions).array())

    def __contains__(self, key: object) -> bool:
        return isinstance(key, str) and any(map(self.selection.holds, self.catalog.find(key)))

    def __iter__(self) -> Iterator[dict[str, Any]]:
        """Decodes ahead on threads."""

        def tasks() -> Iterator[np.ndarray]:
            start = 0
            while start < len(self):
                rows = self.selection.take(slice(start, start + 1024)).array()
                size = self._reader.task_size(rows)
                yield from (rows[i : i + size] for i in range(0, len(rows), size))
                start += len(rows)

        with closing(ahead(self._reader.samples, tasks(), self._reader.threads(), droppable=True)) as results:
            for samples in results:
                yield from samples

    @property
    def path(self) -> str:
        return ", ".join(store.url for store, _ in self.catalog.sources)

    @property
    def metadata(self) -> dict[str, Any]:
        return dict(self.catalog.sources[0][1].metadata)

    @property
    def stored_bytes(self) -> int:
        """The size of all the shards and indexes behind this dataset or view."""
        return sum(index.part.bytes + index.part.index_bytes for _, index in self.catalog.parts)

    @property
    def notes(self) -> Notes:
        """What conversion reported: the samples it `skipped`, and `counts` of odd but legal content."""
        return Notes.total(index.directory.notes for _, index in self.catalog.parts)

    @property
    def fingerprint(self) -> int:
        """Differs between datasets or views that hold other samples."""
        sources = [(manifest.dataset, manifest.rows) for _, manifest in self.catalog.sources]
        return crc(repr(sources).encode(), self.selection.fingerprint())

    def keys(self) -> Keys:
        return Keys(self.catalog.items("key"), self.selection, self.__contains__)

    def shapes(self, name: str) -> np.ndarray:
        """(N, 3) for images and (N, 2) for masks, as reading gives them, from the index alone. Zeros where absent."""
        rank = len(self._field(name, Raster, "an Image or a Mask").dims)
        shapes = self.catalog.shapes(name, self.selection.indexer, rank)
        if rank == 3:
            shapes[:, 2] = np.where(shapes[:, 2], self._reader.codings[name].channels(shapes[:, 2]), 0)
        return shapes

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
        column = self.catalog.items(name).take(self.selection.indexer)
        if field.per_object:
            return column
        if len(column.items) == len(column):
            return column.items
        values = np.ma.masked_all((len(column), *column.items.shape[1:]), field.dtype)
        values[column.counts > 0] = column.items
        return values

    def read(self, where: int | str, region: Sequence[int] | None = None) -> dict[str, Any]:
        """One sample. With `region`, (top, left, height, width), it is cropped and only that part is decoded."""
        row = self._row(where)
        key = self.catalog.key(row)
        window = None if region is None else self._window(row, region, key)
        return {"key": key, **self._reader.sample(row, window)}

    def encoded(self, where: int | str, name: str, *, exact: bool = False) -> bytes | None:
        """A standard image file: the original if it was kept, else PNG or TIFF.

        With `exact`, any decoder gives the pixels that reading does: only a plain, unrotated JPEG is the original.
        """
        self._field(name, Raster, "an Image or a Mask")
        return self._with_blob(where, name, lambda blob: self._reader.codings[name].file(blob, exact))

    def outlines(self, where: int | str, name: str = "masks") -> list[Any] | None:
        """Per-object masks as they are stored: for each object, COCO polygons or RLE."""
        self._field(name, InstanceMasks, "InstanceMasks")
        return self._with_blob(where, name, lambda blob: list(self._reader.codings[name].outlines(blob)))

    def show(self, where: Any = None, **options: Any) -> Any:
        """A picture of one sample or several, with their masks, boxes and names."""
        from shardrec import viewing

        return viewing.show_samples(self, where, **options)

    def _repr_html_(self) -> str:
        from shardrec import viewing

        return viewing.card(self)

    def select(self, *names: str) -> "Dataset":
        """A view with only these fields. The others are never read."""
        return Dataset(self.catalog, self.selection, self.schema.select(name for name in _flat(names) if name != "key"))

    def split(self, fraction: float, seed: int = 0) -> tuple["Dataset", "Dataset"]:
        """Two views: the rest, and a random `fraction` of the samples. Each keeps the dataset's order."""
        if np.ndim(fraction) or not 0 <= fraction <= 1:
            raise UsageError(f"the fraction must be one number from 0 to 1, not {fraction}.")
        held_out = np.zeros(len(self), bool)
        held_out[draws.permutation(len(self), seed, 0, 15, 0, round(fraction * len(self)))] = True
        return self[~held_out], self[held_out]

    def class_counts(self, name: str | None = None) -> classes.ClassCounts:
        """How many objects or pixels of each class each sample has, from the index alone."""
        name = classes.choose_field(self.schema, name)
        return classes.count(self.schema[name], self.catalog.items(name).take(self.selection.indexer))

    def containing(self, *wanted: str | int, field: str | None = None) -> "Dataset":
        """A view of the samples that hold any of these classes, in a mask or as a label."""
        with located(field=classes.choose_field(self.schema, field)):
            return self[self.class_counts(field).holders(_flat(wanted))]

    def balanced_weights(self, field: str | None = None, power: float = 1.0) -> np.ndarray:
        """Weights for a Loader: 1 / (the share of samples that hold the sample's rarest class) ** power."""
        return self.class_counts(field).weights(power)

    def save(self, path: Location, **options: Any) -> "Dataset":
        """Copy these samples and fields to a new dataset without decoding them. The options are `Writer`'s."""

        def copy(position: int) -> tuple[str, dict[str, Stored]]:
            row = self.selection.row(position)
            return self.catalog.key(row), {name: self._stored(position, name) for name in self.schema}

        metadata = {name: value for name, value in self.metadata.items() if name != "conversion"}
        schema = self.schema.select(name for name in self.catalog.schema if name in self.schema)
        self._check_frame(schema.frame)
        with Writer(path, schema, **{"metadata": metadata, **options}) as writer:
            copies = ahead(copy, range(len(self)), self.catalog.in_flight) if self.catalog.in_flight else None
            for key, record in copies or map(copy, range(len(self))):
                writer.write_stored(key, record)
        return open(path, storage_options=options.get("storage_options"))

    def _check_frame(self, frame: str | None) -> None:
        """Refuse to let annotations refer to another image than theirs, unless it is just as large."""
        own = self.catalog.schema.frame
        annotated = any(field.spatial and not isinstance(field, Image) for field in self.schema.values())
        if annotated and own and frame and frame != own:
            rows = self.selection.indexer
            if not np.array_equal(self.catalog.shapes(frame, rows, 2), self.catalog.sizes(rows)):
                raise UsageError(
                    f"its annotations belong to {own!r}, and would be taken for {frame!r}'s.", file=self.path
                )

    def _stored(self, position: int, name: str) -> Stored:
        field, stored = self.schema[name], Stored()
        if field.in_shard:
            stored = self._with_blob(position, name, lambda blob: Stored(blob.cell, blob.read())) or stored
        if field.item_type is None:
            return stored
        return stored._replace(items=self.catalog.items(name)[self.selection.row(position)])

    def _row(self, where: int | str) -> int:
        if not isinstance(where, str):
            return self.selection.row(whole("a position", where))
        for row in self.catalog.find(where):
            if self.selection.holds(row):
                return row
        raise NotFoundError("there is no sample with this key.", file=self.path, key=where)

    def _field(self, name: str, kind: type, wording: str) -> Field:
        if not isinstance(self.schema[name], kind):
            raise UsageError(f"this is not {wording}.", field=name)
        return self.schema[name]

    def _with_blob(self, where: int | str, name: str, use: Any) -> Any:
        row = self._row(where)
        blob = self.catalog.blob(name, row)
        try:
            return blob and use(blob)
        except ShardrecError as error:
            raise self._reader.blame(error, blob, name, row) from None

    def _window(self, row: int, region: Sequence[int], key: str) -> Window:
        if len(region) != 4:
            raise UsageError(f"a region is (top, left, height, width), not {region}.")
        top, left, height, width = (whole("each number of a region", number) for number in region)
        sizes = [self.catalog.cells(name).item(row)[3:5] for name in self._reader.rasters]
        for size in [size for size in sizes if size[0]] or self.catalog.sizes([row]).tolist():
            if not (0 <= top < top + height <= size[0] and 0 <= left < left + width <= size[1]):
                raise UsageError(f"region {tuple(region)} is not inside the image, {size[0]}x{size[1]}.", key=key)
        return Window.crop(top, left, height, width)
