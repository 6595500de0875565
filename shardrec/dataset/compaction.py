"""Writing a dataset anew, without what updates have replaced or removed."""

from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from shardrec.dataset import saving
from shardrec.dataset.dataset import open, view_of
from shardrec.storage import Location, open_store
from shardrec.writer import CopyingWriter
from shardrec.writer.rows import GONE, samples_ever_written


@dataclass(frozen=True)
class Compaction:
    path: str
    samples: int
    bytes_before: int
    bytes_after: int


def compact(path: Location, *, storage_options: Mapping[str, Any] | None = None) -> Compaction:
    """Replace a dataset, in one step, with a copy of its present values. One of a single commit is left alone."""
    store = open_store(path, storage_options)
    ds = open(store)
    view, (source,) = view_of(ds), view_of(ds).catalog.sources
    if len(source.manifest.parts) > 1:
        notes = ds.notes
        if gone := samples_ever_written(source) - len(ds):
            notes.counts[GONE] = gone
        with CopyingWriter(store, ds.schema, mode="overwrite", metadata=ds.metadata) as writer:
            writer.keep_notes(notes)
            with closing(ds):  # Windows cannot delete files that are open.
                saving.copy(view, writer, {}, threads=None)
    return Compaction(store.url, len(ds), ds.stored_bytes, open(store).stored_bytes)
