"""One change to a dataset, which readers see whole or not at all."""

import json
import re
import secrets
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import asdict
from typing import Any

from shardrec.errors import MissingFileError, ShardrecError, StorageError, UsageError, located
from shardrec.fields import Schema
from shardrec.fields.opaque import plain
from shardrec.format.frames import COMMIT, FileId
from shardrec.format.manifest import MANIFEST, Manifest, Part
from shardrec.format.shard import Origin, Summary, pack_index
from shardrec.index import PENDING, read_manifest
from shardrec.storage import Store
from shardrec.storage.local import LOCK

MODES = ("create", "overwrite", "append", "add")
_TEMPORARY = r"(?:\..+\.tmp)?"
_OF_COMMIT = re.compile(rf"({COMMIT})(?:-[0-9]+\.srec|\.index|\.pending){_TEMPORARY}")


class Commit:
    """Holds the folder's lock from construction until `close`.

    Its files have names of their own, so they are written in place and mean nothing until the manifest lists them.
    Until then `<commit>.pending` marks them as unfinished. An unfinished commit with the same `fingerprint` is
    carried on; any other is deleted.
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
        self.store, self.base = store, None
        with ExitStack() as stack, located(file=store.url):
            stack.enter_context(store.lock())
            if mode == "add" or (mode == "append" and MANIFEST in store.names()):
                self.base, existing = read_manifest(store)
                self.schema, self.whole_schema = _extend(existing, schema, mode)
            else:
                self._check_target(mode)
                self.schema = self.whole_schema = Schema({} if schema is None else schema)
            self.whole_schema.check_complete()
            unfinished = self._unfinished()
            resumed = [Origin.parse(m) for m in unfinished if fingerprint and m["fingerprint"] == fingerprint]
            self.restarted = bool(unfinished) and not resumed
            self.origin = resumed[0] if resumed else self._new_origin(mode, metadata or {})
            self._tidy(spare=self.origin.commit)
            if not resumed:
                replaces = sorted(self._commits()) if mode == "overwrite" else []
                marker = {"origin": asdict(self.origin), "fingerprint": fingerprint, "replaces": replaces}
                with store.create(self.origin.commit + PENDING) as file:
                    file.write(json.dumps(marker).encode())
            self._lock = stack.pop_all()

    def prepare(self, shards: Sequence[Summary]) -> Manifest:
        """Write the index. All that is left then is to `publish` the manifest."""
        part = write_index(self.store, self.origin, self.schema, shards)
        parts, rows = (*(self.base.parts if self.base else ()), part), part.start + part.rows
        return Manifest(self.origin.dataset, rows, self.origin.metadata, parts, self.whole_schema.specs())

    def publish(self, manifest: Manifest) -> None:
        with self.store.create(MANIFEST) as file:
            file.write(manifest.pack())

    def close(self, *, resumable: bool = False) -> None:
        """Delete what the published manifest, old or new, has no use for. What cannot go now, the next writer takes."""
        with self._lock, suppress(StorageError):
            self._tidy(spare=self.origin.commit if resumable else None)

    def _new_origin(self, mode: str, metadata: Mapping[str, Any]) -> Origin:
        base = self.base or Manifest(secrets.token_hex(8), 0, {}, (), [])
        try:
            merged = json.loads(json.dumps(base.metadata | plain(metadata), allow_nan=False))
        except (TypeError, ValueError) as error:
            raise UsageError(f"metadata must be JSON: {error}.") from None
        start, commit = base.rows if mode == "append" else 0, secrets.token_hex(8)
        return Origin(base.dataset, commit, len(base.parts), time.time_ns(), start, self.schema.specs(), merged)

    def _check_target(self, mode: str) -> None:
        names = [name for name in self.store.names() if not name.startswith(LOCK)]
        unfinished = {name.removesuffix(PENDING) for name in names if name.endswith(PENDING)}
        ours = any(file.commit not in unfinished for file in map(FileId.parse, names) if file)
        if MANIFEST in names and not ours and b"shardrec" not in self._published()[:32]:
            raise UsageError(f"this folder has another program's {MANIFEST}.", hint="Choose another folder.")
        if mode == "overwrite":
            return
        hint = "Choose another folder, or give mode='append' or mode='overwrite' (--overwrite on the command line)."
        if MANIFEST in names:
            raise UsageError("there is a dataset here already.", hint=hint)
        if ours:
            raise UsageError("this folder has shards but no manifest.", hint=f"Run: shardrec repair {self.store.url}")
        if any(not (_OF_COMMIT.fullmatch(name) or name.startswith((MANIFEST + ".", "."))) for name in names):
            raise UsageError("this folder is not empty.", hint="Choose another, or overwrite, which leaves your files.")

    def _published(self) -> bytes:
        try:
            return self.store.read_file(MANIFEST)
        except MissingFileError:
            return b""

    def _commits(self) -> dict[str, list[str]]:
        files: dict[str, list[str]] = {}
        for name in self.store.names():
            if match := _OF_COMMIT.fullmatch(name):
                files.setdefault(match[1], []).append(name)
        return files

    def _markers(self) -> dict[str, dict[str, Any]]:
        markers: dict[str, dict[str, Any]] = {}
        for commit, names in self._commits().items():
            if commit + PENDING in names:
                markers[commit] = {"fingerprint": None, "replaces": []}
                with suppress(ValueError, TypeError):
                    markers[commit] |= json.loads(self.store.read_file(commit + PENDING))
        return markers

    def _unfinished(self) -> list[dict[str, Any]]:
        published = self._published()
        return [marker for commit, marker in self._markers().items() if commit.encode() not in published]

    def _tidy(self, spare: str | None) -> None:
        published, files = self._published(), self._commits()
        doomed = [name for name in self.store.names() if re.fullmatch(rf"(?:{COMMIT}|manifest\.json).*\.tmp", name)]
        for commit, marker in self._markers().items():
            if commit.encode() in published:
                dead = [old for old in marker["replaces"] if old.encode() not in published]
            elif commit != spare:
                dead = [commit]
            else:
                continue
            # The marker goes last, so that a kill here leaves the same job for the next writer.
            doomed += [name for old in dead for name in files.get(old, ()) if name != commit + PENDING]
            doomed.append(commit + PENDING)
        for name in doomed:
            self.store.delete(name)


def write_index(store: Store, origin: Origin, schema: Schema, shards: Sequence[Summary]) -> Part:
    rows = sum(shard.rows for shard in shards)
    if rows >= 2**32:
        raise ShardrecError(f"one commit holds fewer than {2**32:,} samples.", hint="Write the rest by appending.")
    pieces = pack_index(origin, schema.layout(), shards)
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
