"""Keeping an output folder to one conversion, so that its splits share their classes and no samples."""

import os
from collections.abc import Collection, Mapping
from contextlib import closing, suppress

from shardrec import dataset
from shardrec.conversion.listing import Split
from shardrec.dataset import Dataset
from shardrec.errors import ShardrecError
from shardrec.fields import Schema
from shardrec.format.frames import FileId
from shardrec.format.manifest import MANIFEST
from shardrec.index.files import splits
from shardrec.storage import Store
from shardrec.storage.base import LOCK
from shardrec.storage.local import LocalStore
from shardrec.writer.commit import Commit


def other_splits(out: Store, chosen: Collection[str]) -> dict[str, Dataset]:
    """The splits in `out`, besides the chosen ones, that a conversion wrote there.

    A dataset that was written by other means, or that has been renamed, is the user's own and is not among them.
    """
    found = {}
    for name in splits(out):
        if name not in chosen:
            with suppress(ShardrecError):
                ds = dataset.open(out.child(name))
                conversion = ds.metadata.get("conversion")
                if isinstance(conversion, dict) and conversion.get("split", name) == name:
                    found[name] = ds
    return found


def check_belongs(ds: Dataset, listed: Split | None, chosen: Mapping[str, Split]) -> None:
    """Refuse to write the chosen splits beside `ds`, unless that agrees with what the source now lists for it."""
    if conflict := _conflict(ds, listed, chosen):
        hint = "Choose another folder, delete this split, or replace all splits with --overwrite and without --split."
        raise ShardrecError(f"this split is from another conversion: {conflict}.", file=ds.path, hint=hint)


def _conflict(ds: Dataset, listed: Split | None, chosen: Mapping[str, Split]) -> str | None:
    if listed is None or not (listed.items or listed.error):
        return "the source has no such split"
    departed = set(ds.keys()) - {item.key for item in listed.items}
    for name, split in chosen.items():
        for field_name, field in Schema(split.schema).items():
            old = ds.schema.get(field_name)
            if old is not None and old.names != field.names:
                return f"its field {field_name!r} has other classes"
        if moved := next((item.key for item in split.items if item.key in departed), None):
            return f"its sample '{moved}' is now in {name}"
    return None


def remove(store: Store) -> None:
    """Delete the dataset in a folder, and the folder too if nothing else is in it."""
    ds = dataset.open(store)
    # Overwriting with no samples removes them all in one step. After a kill, the next run finds what is left.
    with closing(Commit(store, ds.schema, "overwrite", ds.metadata)) as commit:
        commit.publish(commit.prepare([]))
    store.delete(FileId(commit.origin.commit).name)
    store.delete(MANIFEST)
    store.delete(LOCK)
    if isinstance(store, LocalStore):
        with suppress(OSError):
            os.rmdir(store.root)
