"""One change to a dataset, which readers see whole or not at all."""

import json
import os
import secrets
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from typing import Any

from shardrec.errors import ShardrecError, StorageError, UsageError, located
from shardrec.fields import Schema
from shardrec.fields.opaque import plain
from shardrec.format.frames import FileId
from shardrec.format.manifest import MANIFEST, Manifest, Part
from shardrec.format.packing import pack
from shardrec.format.shard import Origin, Summary, pack_index
from shardrec.format.table import features_of
from shardrec.index.files import read_manifest
from shardrec.storage import Store
from shardrec.writer.ledger import Ledger, is_ours, mark, write_file

MODES = ("create", "overwrite", "append", "add")


class Commit:
    """A commit holds the folder's lock from its construction until `close`.

    Its files have new names, so they go straight into the dataset's folder. Readers ignore them until the manifest
    lists them, and until then `<commit>.pending` marks them as unfinished. If the folder has an unfinished commit with
    the same `fingerprint`, that one is carried on. Any other is deleted.

    `schema` has the fields that this commit writes, and `whole_schema` all that the dataset will have.
    """

    def __init__(
        self,
        store: Store,
        schema: Schema | None,
        mode: str = "create",
        metadata: Mapping[str, Any] | None = None,
        fingerprint: str | None = None,
    ) -> None:
        if mode not in MODES:
            raise UsageError(f"mode {mode!r} is not one of {', '.join(MODES)}.")
        self.store, self.base, self._process = store, None, os.getpid()
        with ExitStack() as stack, located(file=store.url):
            stack.enter_context(closing(store))
            stack.enter_context(store.lock())
            ledger = Ledger(store)
            if mode == "add" or (mode == "append" and ledger.manifest is not None):
                self.base, existing = read_manifest(store)
                self.schema, self.whole_schema = _extend(existing, schema, mode)
            else:
                _check_target(ledger, mode)
                self.schema = self.whole_schema = Schema({} if schema is None else schema)
            self.whole_schema.check_complete()
            resumed = ledger.resumable(fingerprint)
            self.restarted = bool(ledger.unfinished) and not resumed
            self.origin = resumed or self._new_origin(mode, metadata or {})
            ledger.tidy(spare=[self.origin.commit])
            replaces = sorted(ledger.commits.keys() - {self.origin.commit}) if mode == "overwrite" else []
            mark(store, self.origin, fingerprint, replaces)
            self._lock = stack.pop_all()

    @property
    def is_inherited(self) -> bool:
        """Whether this process is a forked child of the one that began the commit, and so must leave it alone."""
        return os.getpid() != self._process

    def prepare(self, shards: Sequence[Summary]) -> Manifest:
        """Write the index. All that is left then is to `publish` the manifest."""
        part = write_index(self.store, self.origin, self.schema, shards)
        parts, rows = (*(self.base.parts if self.base else ()), part), part.start + part.rows
        features = features_of(table for shard in shards for table in shard.tables)
        features |= self.base.features if self.base else frozenset()
        return Manifest(self.origin.dataset, rows, self.origin.metadata, parts, self.whole_schema.as_json(), features)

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

    def _new_origin(self, mode: str, metadata: Mapping[str, Any]) -> Origin:
        base = self.base or Manifest(secrets.token_hex(8), 0, {}, (), [])
        try:
            merged = json.loads(json.dumps(base.metadata | plain(metadata), allow_nan=False))
            pack(merged)  # Each shard holds the metadata too, as msgpack.
        except (TypeError, ValueError, OverflowError) as error:
            raise UsageError(f"metadata must be JSON: {error}.") from None
        start, commit = base.rows if mode == "append" else 0, secrets.token_hex(8)
        return Origin(base.dataset, commit, len(base.parts), time.time_ns(), start, self.schema.as_json(), merged)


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


def write_index(store: Store, origin: Origin, schema: Schema, shards: Sequence[Summary]) -> Part:
    rows = sum(shard.rows for shard in shards)
    if rows >= 2**32:
        raise ShardrecError(f"one commit holds fewer than {2**32:,} samples.", hint="Write the rest by appending.")
    pieces = pack_index(origin, schema.column_types(), shards)
    with store.create(FileId(origin.commit).name) as file:
        for piece in pieces:
            file.write(piece)
    sizes = sum(shard.size for shard in shards), sum(map(len, pieces))
    return Part(origin.commit, origin.start, rows, tuple(schema), len(shards), *sizes)


def _extend(existing: Schema, schema: Schema | None, mode: str) -> tuple[Schema, Schema]:
    """The fields that the commit writes, and all that the dataset will have."""
    if mode == "append":
        existing.check_same(schema := schema or existing)
        return schema.select(existing), existing
    if not schema:
        raise UsageError("mode='add' needs a schema of the fields to add.")
    if taken := [name for name in schema if name in existing]:
        raise UsageError("the dataset has this field already.", field=taken[0])
    return schema, Schema({**existing, **schema})
