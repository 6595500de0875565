"""What a dataset holds, from its index alone."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from shardrec import dataset
from shardrec.dataset import Dataset, view_of
from shardrec.errors import MissingFileError
from shardrec.fields import Field, Keypoints, Mask, Raster
from shardrec.index import files as index
from shardrec.pixels.codecs import CODECS
from shardrec.storage import Location, open_store
from shardrec.viewing.units import counted, human_bytes

COLUMNS = "field", "type", "shape", "stored", "holds"
_ENCODINGS = {int(encoding): name for codec in CODECS for encoding, name in codec.encodings.items()}


def open_splits(path: Location) -> dict[str, Dataset]:
    """The datasets in the folders of `path` by name, test sets last. If `path` is one itself, its name is empty."""
    store = open_store(path)
    try:
        return {"": dataset.open(store)}
    except MissingFileError:
        if not (names := index.splits(store)):
            raise
    return {name: dataset.open(store.child(name)) for name in sorted(names, key=lambda name: "test" in name)}


@dataclass(frozen=True)
class FieldSummary:
    name: str
    field: Field
    present: int  # How many samples have a value.
    absent: int
    bytes: int
    encodings: list[str]
    smallest: list[int | None]  # Each side of a value at its least, or None where the index does not know it.
    largest: list[int | None]
    objects: int | None

    def row(self) -> tuple[str, ...]:
        """The text under each of `COLUMNS`."""
        shape = ", ".join(map(_span, self.smallest, self.largest))
        kind = f"{type(self.field).__name__} {self.field.dtype or ''}".strip()
        stored = f"{human_bytes(self.bytes)} {', '.join(self.encodings)}".strip()
        return self.name, kind, shape and f"({shape})", stored, ", ".join(self._contents())

    def json(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "field"}

    def _contents(self) -> list[str]:
        field, parts = self.field, []
        if self.objects is not None and field.of is None:
            parts.append(f"{self.objects:,} in all")
        if field.names:
            parts.append(counted(len(field.names), "point" if isinstance(field, Keypoints) else "class"))
        if isinstance(field, Mask) and field.ignore is not None:
            parts.append(f"ignore {field.ignore}")
        if field.of is not None:
            parts.append(f"tied to {field.of}")
        if self.absent:
            parts.append(f"absent from {self.absent:,}")
        return parts


def _span(low: int | None, high: int | None) -> str:
    if low is None:
        return "any"
    return f"{low}" if low == high else f"{low}..{high}"


def headline(ds: Dataset) -> str:
    """The number of samples and, unless this is a view of some, the size on disk."""
    view = view_of(ds)
    if len(ds) != view.stored_rows:
        return f"{counted(len(ds), 'sample')}, a view of {view.stored_rows:,}"
    return f"{counted(len(ds), 'sample')}, {human_bytes(ds.stored_bytes)} in {counted(view.shard_count, 'shard')}"


def summarize(ds: Dataset) -> list[FieldSummary]:
    return [_summarize(ds, name, field) for name, field in ds.schema.items()]


def _summarize(ds: Dataset, name: str, field: Field) -> FieldSummary:
    encodings, objects = [], None
    smallest, largest = list(field.dims), list(field.dims)
    if field.in_shard:
        cells = view_of(ds).cells(name)
        present, size = cells["encoding"] > 0, int(cells["size"].sum(dtype=np.int64))
        used = np.flatnonzero(np.bincount(cells["encoding"])).tolist()
        encodings = list(dict.fromkeys(_ENCODINGS[encoding] for encoding in used if encoding in _ENCODINGS))
    else:
        present = view_of(ds).present(name)
        counts = view_of(ds).counts(name)[present]
        size = int(counts.sum(dtype=np.int64)) * np.dtype(field.item_type).itemsize
        if field.per_object and len(counts):
            objects, smallest[0], largest[0] = int(counts.sum(dtype=np.int64)), int(counts.min()), int(counts.max())
    if isinstance(field, Raster) and present.any():
        sides = ds.shapes(name)[present].T
        smallest, largest = [int(side.min()) for side in sides], [int(side.max()) for side in sides]
    found = int(present.sum())
    return FieldSummary(name, field, found, len(ds) - found, size, encodings, smallest, largest, objects)
