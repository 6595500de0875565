"""The manifest and the index files of a stored dataset."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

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

T = TypeVar("T")

PENDING = ".pending"  # The suffix of the file that marks a commit until it is published.
_ROWS_ON_TRUST = 1 << 22


def read_manifest(store: Store) -> tuple[Manifest, Schema]:
    """Callers allocate memory for each sample, so a large number is believed only if the index files are that large."""
    manifest, schema = parse_manifest(store)
    if manifest.rows > _ROWS_ON_TRUST:
        for part in manifest.parts:
            Index(store, part).identify()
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


def splits(store: Store, published: bool = True, most_names: int | None = None) -> list[str]:
    """The subfolders that hold a dataset. With `published=False`, also those whose manifest is lost or still to come.

    Each name in the folder costs one listing, and `most_names` limits how many are tried.
    """
    contents = ((name, listing(store.child(name))) for name in listing(store)[:most_names])
    return [name for name, inside in contents if (MANIFEST in inside if published else has_dataset_files(inside))]


def has_dataset_files(names: list[str]) -> bool:
    return any(name == MANIFEST or name.endswith(PENDING) or FileId.parse(name) for name in names)


def listing(store: Store) -> list[str]:
    """The names in a folder, or none if it cannot be listed."""
    try:
        return store.names()
    except StorageError:  # A file, or a server that does not list folders.
        return []


def not_a_dataset(store: Store) -> ShardrecError:
    """The error for a folder without a manifest, which says what the folder holds instead."""
    names = listing(store)
    if any(name.endswith(PENDING) for name in names):
        hint = "If it has stopped, run the same command again."
        return MissingFileError("this dataset's writer has not finished.", file=store.url, hint=hint)
    if any(map(FileId.parse, names)):
        return DamageError(f"{MANIFEST} is missing.", file=store.url, hint=f"Run: shardrec repair {store.url}")
    if found := splits(store, most_names=200):
        hint = f"Open one of them, such as {store.path(found[0])}."
        return MissingFileError(f"this folder holds the splits {', '.join(found)}.", file=store.url, hint=hint)
    return MissingFileError(f"there is no dataset here: {MANIFEST} is missing.", file=store.url)


class Directory(NamedTuple):
    """The metadata of an index file: where its columns lie, and what its shards hold."""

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
            frame = self._checked(lambda: read_frame(self.file.id, self.file.read, PREAMBLE.size, self.file.size))
            self._directory = self._checked(lambda: Directory.parse(frame, self.part))
        return self._directory

    def column(self, name: str, dtype: np.dtype) -> np.ndarray:
        directory = self.directory
        return self._checked(lambda: directory.column(self.file.read, name, dtype))

    def identify(self) -> None:
        self._checked(self.file.identify)

    def shard(self, number: int) -> DatasetFile:
        if number not in self._shards:
            size = int(self.directory.shard_sizes[number])
            self._shards[number] = DatasetFile(self.store, self.directory.origin.shard(number), size)
        return self._shards[number]

    def _checked(self, read: Callable[[], T]) -> T:
        try:
            return self.file.with_retry(read)
        except ShardrecError as error:
            raise self.file.blame(error) from None
