"""The manifest and the index files of a stored dataset."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from shardrec.errors import DamageError, MissingFileError, ShardrecError, StorageError
from shardrec.fields import Schema
from shardrec.format.frames import PREAMBLE, FileId, Frame, mismatch, read_frame
from shardrec.format.manifest import MANIFEST, Manifest, Part
from shardrec.format.packing import crc, natural, parsing
from shardrec.format.shard import Notes, Origin
from shardrec.format.table import unpack_column
from shardrec.index.values import DatasetFile, suggest_repair
from shardrec.storage import Store

PENDING = ".pending"  # Beside a commit's files until it is published.
_ROWS_ON_TRUST = 1 << 22


def read_manifest(store: Store) -> tuple[Manifest, Schema]:
    """Callers allocate by the number of samples, so a large one must be backed by index files of the stated size."""
    manifest, schema = parse_manifest(store)
    for part in manifest.parts if manifest.rows > _ROWS_ON_TRUST else ():
        file = Index(store, part).file
        try:
            file.identify()
        except ShardrecError as error:
            raise file.blame(error) from None
    return manifest, schema


def parse_manifest(store: Store) -> tuple[Manifest, Schema]:
    try:
        manifest = Manifest.unpack(store.read_file(MANIFEST))
        schema = Schema.parse(manifest.schema)
        with parsing("schema"):
            schema.check_complete()
        return manifest, schema
    except MissingFileError:
        raise not_a_dataset(store) from None
    except ShardrecError as error:
        raise suggest_repair(error, store).at(file=store.path(MANIFEST)) from None


def splits(store: Store) -> list[str]:
    """The folders directly inside that hold a dataset."""
    return [name for name in listing(store)[:200] if MANIFEST in listing(store.child(name))]


def listing(store: Store) -> list[str]:
    """The names in a folder, if they can be had."""
    try:
        return store.names()
    except StorageError:  # A file, or a server that does not list folders.
        return []


def not_a_dataset(store: Store) -> ShardrecError:
    names = listing(store)
    if any(name.endswith(PENDING) for name in names):
        hint = "If it has stopped, run the same command again."
        return MissingFileError("this dataset's writer has not finished.", file=store.url, hint=hint)
    if any(map(FileId.parse, names)):
        return DamageError(f"{MANIFEST} is missing.", file=store.url, hint=f"Run: shardrec repair {store.url}")
    if found := splits(store):
        hint = f"Open one of them, such as {store.path(found[0])}."
        return MissingFileError(f"this folder holds the splits {', '.join(found)}.", file=store.url, hint=hint)
    return MissingFileError(f"there is no dataset here: {MANIFEST} is missing.", file=store.url)


class Directory(NamedTuple):
    columns: dict[str, tuple[int, int, int, int]]  # Length, offset in the file, size and CRC.
    shard_rows: np.ndarray
    shard_sizes: np.ndarray
    notes: Notes
    origin: Origin

    @classmethod
    def parse(cls, frame: Frame, part: Part | None = None) -> "Directory":
        with parsing("index"):
            columns = {
                name: (natural(length), frame.payload + natural(offset), natural(size), expected)
                for name, (length, offset, size, expected) in frame.meta["columns"].items()
            }
            shards = [(natural(rows), natural(size)) for rows, size in frame.meta["shards"]]
            origin, total = Origin.parse(frame.meta), natural(sum(rows for rows, _ in shards))
            if part and (total, origin.commit) != (part.rows, part.commit):
                raise ValueError("it does not have the manifest's samples")
            if len(origin.holders) not in (0, len(shards)):
                raise ValueError("it has two different numbers of shards")
            rows, sizes = np.array(shards, np.int64).reshape(-1, 2).T
            return cls(columns, rows, sizes, Notes.parse(frame.meta), origin)

    def column(self, read: Callable[[int, int], bytes], name: str, dtype: np.dtype) -> np.ndarray:
        with parsing("index"):
            length, offset, size, expected = self.columns[name]
        data = read(offset, size)
        if crc(data) != expected:
            raise mismatch(offset)
        return unpack_column(name, dtype, data, length, int(self.shard_rows.sum()))


class Index:
    """One part's index. Each column is read when it is asked for."""

    def __init__(self, store: Store, part: Part) -> None:
        self.store, self.part = store, part
        self.file = DatasetFile(store, FileId(part.commit), part.index_bytes)
        self._directory: Directory | None = None
        self._shards: dict[int, DatasetFile] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Index, (self.store, self.part)

    @property
    def directory(self) -> Directory:
        if self._directory is None:
            try:
                frame = read_frame(self.file.id, self.file.read, PREAMBLE.size, self.file.size)
                self._directory = Directory.parse(frame, self.part)
            except ShardrecError as error:
                raise self.file.blame(error) from None
        return self._directory

    def column(self, name: str, dtype: np.dtype) -> np.ndarray:
        try:
            return self.directory.column(self.file.read, name, dtype)
        except ShardrecError as error:
            raise self.file.blame(error) from None

    def shard(self, number: int) -> DatasetFile:
        if number not in self._shards:
            size = int(self.directory.shard_sizes[number])
            self._shards[number] = DatasetFile(self.store, self.directory.origin.shard(number), size)
        return self._shards[number]
