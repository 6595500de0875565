"""One change to a dataset, which readers see whole or not at all."""

import json
import os
import secrets
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from typing import Any

import numpy as np

from shardrec.errors import ShardrecError, StorageError, UsageError, located
from shardrec.fields import Schema
from shardrec.fields.opaque import plain
from shardrec.format.frames import FileId
from shardrec.format.manifest import MANIFEST, Manifest, Part
from shardrec.format.packing import pack
from shardrec.format.shard import Notes, Origin, Summary, pack_index
from shardrec.format.table import CHANGED, features_of
from shardrec.index.files import Index, column_types, not_a_dataset
from shardrec.index.stored import StoredCatalog
from shardrec.storage import Store
from shardrec.writer.ledger import Ledger, is_ours, manifest_bytes, mark, write_file
from shardrec.writer.merging import merged
from shardrec.writer.schemas import extend, without

MODES = ("create", "overwrite", "append", "add", "update")


class Commit:
    """A commit holds the folder's lock from its construction until `close`.

    Its files have new names, so they go straight into the dataset's folder. Readers ignore them until the manifest
    lists them, and until then `<commit>.pending` marks them as unfinished. If the folder has an unfinished commit with
    the same `fingerprint`, that one is carried on. Any other is deleted.

    `schema` has the fields that this commit writes, and `whole_schema` all that the dataset will have. `base`
    is the dataset that it adds to or updates, if any.
    """

    def __init__(
        self,
        store: Store,
        schema: Schema | None,
        mode: str = "create",
        metadata: Mapping[str, Any] | None = None,
        fingerprint: str | None = None,
        remove_fields: Sequence[str] = (),
    ) -> None:
        if mode not in MODES:
            raise UsageError(f"mode {mode!r} is not one of {', '.join(MODES)}.")
        if remove_fields and mode != "update":
            raise UsageError("remove_fields needs mode='update'.")
        self.store, self._mode, self._process = store, mode, os.getpid()
        self.base: StoredCatalog | None = None
        with ExitStack() as stack, located(file=store.url):
            stack.enter_context(closing(store))
            if mode in ("add", "update") and manifest_bytes(store) is None:  # Locking would make the folder.
                raise not_a_dataset(store)
            stack.enter_context(store.lock())
            ledger, drops = Ledger(store), None
            if mode in ("add", "update") or (mode == "append" and ledger.manifest is not None):
                self.base = StoredCatalog.open(store)
                existing = self.base.schema
                if mode == "update":
                    drops, existing = existing.select(remove_fields).as_json(), without(existing, remove_fields)
                self.schema, self.whole_schema = extend(existing, schema, mode)
            else:
                _check_target(ledger, mode)
                self.schema = self.whole_schema = Schema({} if schema is None else schema)
            self.whole_schema.check_complete()
            resumed = ledger.resumable(fingerprint)
            self.restarted = bool(ledger.unfinished) and not resumed
            self.origin = resumed or self._new_origin(metadata or {}, drops)
            ledger.tidy(spare=[self.origin.commit])
            replaces = sorted(ledger.commits.keys() - {self.origin.commit}) if mode == "overwrite" else []
            mark(store, self.origin, fingerprint, replaces)
            self._lock = stack.pop_all()

    @property
    def is_inherited(self) -> bool:
        """Whether this process is a forked child of the one that began the commit, and so must leave it alone."""
        return os.getpid() != self._process

    @property
    def changes_description(self) -> bool:
        """Whether the schema or the metadata will be other than they were."""
        if not self.base or self.origin.drops:
            return True
        return (self.whole_schema, self.origin.metadata) != (self.base.schema, self.base.manifest.metadata)

    def prepare(self, shards: Sequence[Summary], changed_rows: np.ndarray | None = None) -> Manifest:
        """Write the index. All that is left then is to `publish` the manifest. An update has `changed_rows`."""
        part = write_index(self.store, self.origin, shards, changed_rows)
        parts, features = [part], features_of(table for shard in shards for table in shard.tables)
        if self.base:
            parts, features = [*self.base.manifest.parts, part], features | self.base.manifest.features
            if self._mode == "append":
                parts = merged([*self.base.indexes, Index(self.store, [part])], self.origin)
        rows, schema = part.start + (0 if part.is_update else part.rows), self.whole_schema.as_json()
        return Manifest(self.origin.dataset, rows, self.origin.metadata, tuple(parts), schema, features)

    def publish(self, manifest: Manifest) -> None:
        write_file(self.store, MANIFEST, manifest.pack())

    def close(self, *, resumable: bool = False) -> None:
        """Delete the files that the published manifest does not need. Any that cannot go are left to the next writer.

        With `resumable`, this commit's files are kept even if it is not published.
        """
        if self.is_inherited:
            return
        with self._lock, suppress(StorageError):
            Ledger(self.store).tidy(spare=[self.origin.commit] if resumable else [])

    def _new_origin(self, metadata: Mapping[str, Any], drops: list[dict[str, Any]] | None) -> Origin:
        base = self.base.manifest if self.base else Manifest(secrets.token_hex(8), 0, {}, (), [])
        try:
            combined = json.loads(json.dumps(base.metadata | plain(metadata), allow_nan=False))
            pack(combined)  # Each shard holds the metadata too, as msgpack.
        except (TypeError, ValueError, OverflowError) as error:
            raise UsageError(f"metadata must be JSON: {error}.") from None
        start, commit, schema = 0 if self._mode == "add" else base.rows, secrets.token_hex(8), self.schema.as_json()
        return Origin(base.dataset, commit, len(base.parts), time.time_ns(), start, schema, combined, drops=drops)


def _check_target(ledger: Ledger, mode: str) -> None:
    """Refuse a folder in which a new dataset would replace, or mix with, something of the user's."""
    has_data = any(FileId.parse(name) for commit in ledger.finished() for name in ledger.commits[commit])
    if ledger.manifest is not None and not has_data and b"shardrec" not in ledger.manifest[:32]:
        raise UsageError(f"this folder has another program's {MANIFEST}.", hint="Choose another folder.")
    if mode == "overwrite":
        return
    if ledger.manifest is not None:
        hint = "Choose another folder, or give mode='append' or mode='overwrite' (--overwrite on the command line)."
        raise UsageError("there is a dataset here already.", hint=hint)
    if has_data:
        raise UsageError("this folder has shards but no manifest.", hint=f"Run: shardrec repair {ledger.store.url}")
    if not all(is_ours(name) or name.startswith(".") for name in ledger.names):
        raise UsageError("this folder is not empty.", hint="Choose another, or overwrite, which leaves your files.")


def write_index(store: Store, origin: Origin, shards: Sequence[Summary], changed_rows: np.ndarray | None) -> Part:
    if sum(shard.rows for shard in shards) >= 2**32:
        raise ShardrecError(f"one commit holds fewer than {2**32:,} samples.", hint="Write the rest by appending.")
    id, tables = FileId(origin.commit), [table for shard in shards for table in shard.tables]
    sizes, notes = [(shard.rows, shard.size) for shard in shards], Notes.total(shard.notes for shard in shards)
    pieces = pack_index(id, origin, column_types(origin), tables, sizes, notes, changed_rows)
    with store.create(id.name) as file:
        for piece in pieces:
            file.write(piece)
    return part_of(origin, shards, sum(map(len, pieces)))


def part_of(origin: Origin, shards: Sequence[Summary], index_bytes: int) -> Part:
    """What the manifest says of a commit."""
    rows, size = sum(shard.rows for shard in shards), sum(shard.size for shard in shards)
    part = Part(origin.commit, origin.start, rows, origin.fields, len(shards), size, index_bytes)
    if not origin.is_update:
        return part
    tables = [table for shard in shards for table in shard.tables]
    numbers = {number for table in tables for number in np.unique(table[f"{CHANGED}/items"]).tolist()}
    changes = tuple(name for number, name in enumerate(origin.fields) if number in numbers)
    removes = sum(int(np.count_nonzero(table[f"{CHANGED}/counts"] < 0)) for table in tables)
    return part._replace(drops=origin.drops, changes=changes, removes=removes)
