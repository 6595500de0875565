"""The manifest and the index files of a stored dataset."""

from typing import Any, NamedTuple

import numpy as np

from shardrec.errors import DamageError, MissingFileError, ShardrecError, StorageError
from shardrec.fields import Schema
from shardrec.format.frames import PREAMBLE, FileId, mismatch, read_frame
from shardrec.format.manifest import MANIFEST, Manifest, Part
from shardrec.format.packing import crc, natural, parsing
from shardrec.format.shard import Notes
from shardrec.format.table import unpack_column
from shardrec.shards import DatasetFile, suggest_repair
from shardrec.storage import Store

PENDING = ".pending"  # Beside a commit's files until it is published.


def read_manifest(store: Store) -> tuple[Manifest, Schema]:
    try:
        manifest = Manifest.unpack(store.read_file(MANIFEST))
        schema = Schema.parse(manifest.schema)
        with parsing("schema"):
            schema.check_complete()
        return manifest, schema
    except MissingFileError:
        raise _not_a_dataset(store) from None
    except ShardrecError as error:
        raise suggest_repair(error, store).at(file=store.path(MANIFEST)) from None


def splits(store: Store) -> list[str]:
    """The folders directly inside that hold a dataset."""
    return [name for name in _names(store)[:200] if MANIFEST in _names(store.child(name))]


def _names(store: Store) -> list[str]:
    try:
        return store.names()
    except StorageError:  # A file, or a server that does not list folders.
        return []


def _not_a_dataset(store: Store) -> ShardrecError:
    names = _names(store)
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
                self._directory = self._read_directory()
            except ShardrecError as error:
                raise self.file.blame(error) from None
        return self._directory

    def column(self, name: str, dtype: np.dtype) -> np.ndarray:
        try:
            with parsing("index"):
                length, offset, size, expected = self.directory.columns[name]
            data = self.file.read(offset, size)
            if crc(data) != expected:
                raise mismatch(offset)
            return unpack_column(name, dtype, data, length, self.part.rows)
        except ShardrecError as error:
            raise self.file.blame(error) from None

    def shard(self, number: int) -> DatasetFile:
        if number not in self._shards:
            size = int(self.directory.shard_sizes[number])
            self._shards[number] = DatasetFile(self.store, FileId(self.part.commit, number), size)
        return self._shards[number]

    def _read_directory(self) -> Directory:
        frame = read_frame(self.file.id, self.file.read, PREAMBLE.size, self.file.size)
        with parsing("index"):
            columns = {
                name: (natural(length), frame.payload + natural(offset), natural(size), expected)
                for name, (length, offset, size, expected) in frame.meta["columns"].items()
            }
            shards = [(natural(rows), natural(size)) for rows, size in frame.meta["shards"]]
            if sum(rows for rows, _ in shards) != self.part.rows:
                raise ValueError("it does not have the manifest's number of samples")
            rows, sizes = np.array(shards, np.int64).reshape(-1, 2).T
            return Directory(columns, rows, sizes, Notes.parse(frame.meta))
