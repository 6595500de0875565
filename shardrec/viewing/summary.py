"""What a dataset holds, from its index alone."""

from collections.abc import Iterator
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


def _span(low: int | None, high: int | None) -> str:
    if low is None:
        return "any"
    return f"{low}" if low == high else f"{low}..{high}"


def headline(ds: Dataset) -> str:
    """The number of samples and, unless this is a view of some, the size on disk."""
    view = view_of(ds)
    if len(ds) != view.stored_samples:
        return f"{counted(len(ds), 'sample')}, a view of {view.stored_samples:,}"
    return f"{counted(len(ds), 'sample')}, {human_bytes(ds.stored_bytes)} in {counted(view.shard_count, 'shard')}"


def facts(ds: Dataset, name: str) -> dict[str, Any]:
    """What `shardrec info --json` says of a field. A side of `smallest` or `largest` is None if it is not known."""
    view, field = view_of(ds), ds.schema[name]
    present = view.present(name)
    found: dict[str, Any] = {"present": int(present.sum()), "absent": int((~present).sum()), "encodings": []}
    smallest, largest, objects = list(field.dims), list(field.dims), None
    if field.in_shard:
        cells = view.cells(name)
        used = np.flatnonzero(np.bincount(cells["encoding"])).tolist()
        found["encodings"] = list(dict.fromkeys(_ENCODINGS[encoding] for encoding in used if encoding in _ENCODINGS))
        found["bytes"] = int(cells["size"].sum(dtype=np.int64))
    else:
        counts = view.counts(name)[present].astype(np.int64)
        found["bytes"] = int(counts.sum()) * np.dtype(field.item_type).itemsize
        if field.per_object and len(counts):
            objects, smallest[0], largest[0] = int(counts.sum()), int(counts.min()), int(counts.max())
    if isinstance(field, Raster) and present.any():
        shapes = ds.shapes(name)[present]
        smallest, largest = shapes.min(axis=0).tolist(), shapes.max(axis=0).tolist()
    return found | {"smallest": smallest, "largest": largest, "objects": objects}


def rows(ds: Dataset) -> Iterator[tuple[str, ...]]:
    """For each field, the text under each of `COLUMNS`."""
    for name, field in ds.schema.items():
        found = facts(ds, name)
        shape = ", ".join(map(_span, found["smallest"], found["largest"]))
        kind = f"{type(field).__name__} {field.dtype or ''}".strip()
        stored = f"{human_bytes(found['bytes'])} {', '.join(found['encodings'])}".strip()
        yield name, kind, shape and f"({shape})", stored, ", ".join(_contents(field, found))


def _contents(field: Field, found: dict[str, Any]) -> Iterator[str]:
    if found["objects"] is not None and field.of is None:
        yield f"{found['objects']:,} in all"
    if field.names:
        yield counted(len(field.names), "point" if isinstance(field, Keypoints) else "class")
    if isinstance(field, Mask) and field.ignore is not None:
        yield f"ignore {field.ignore}"
    if field.of is not None:
        yield f"tied to {field.of}"
    if found["absent"]:
        yield f"absent from {found['absent']:,}"
