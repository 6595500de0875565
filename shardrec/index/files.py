"""The manifest and the index files of a stored dataset."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import reduce
from typing import NamedTuple, TypeVar

import numpy as np

from shardrec.errors import DamageError, MissingFileError, ShardrecError, StorageError
from shardrec.fields import Schema
from shardrec.format.frames import INDEX, MERGED, PREAMBLE, FileId, Frame, mismatch, read_frame
from shardrec.format.manifest import MANIFEST, Manifest, Part
from shardrec.format.packing import crc, natural, parsing
from shardrec.format.shard import Notes, Origin
from shardrec.format.table import CHANGED_COLUMNS, unpack_column, unpack_pieces
from shardrec.format.zstd import BEST_RATIO
from shardrec.index.values import DatasetFile, suggest_repair
from shardrec.storage import Store
from shardrec.threads import LoadedOnce, ahead, cached_property

T = TypeVar("T")

PENDING = ".pending"  # The suffix of the file that marks a commit until it is published.
_ROWS_ON_TRUST = 1 << 22
_HEAD = 128 << 10  # This much of an index is read at once and kept. For a small commit, that is all of it.
_CHUNK = 4 << 20


def read_manifest(store: Store) -> tuple[Manifest, Schema]:
    """Callers allocate memory for each sample, so a large number is believed only if the index files are that large."""
    manifest, schema = parse_manifest(store)
    if manifest.rows > _ROWS_ON_TRUST:
        together(Index.check_size, indexes(store, manifest.parts))
    return manifest, schema


def indexes(store: Store, parts: Sequence[Part]) -> list["Index"]:
    """The fewest index files that describe these parts, in order."""
    found, end = [], len(parts)
    while end:
        merged = parts[end - 1].merged
        start = end - (merged[0] if merged else 1)
        found.append(Index(store, parts[start:end]))
        end = start
    return found[::-1]


def together(read: Callable[["Index"], T], files: Sequence["Index"]) -> list[T]:
    """`read` each index, all at once if that saves waiting."""
    threads = files[0].store.parallel_reads(_HEAD) if len(files) > 1 else 1
    return list(ahead(read, files, threads, depth=len(files)) if threads > 1 else map(read, files))


def notes(files: Sequence["Index"]) -> Notes:
    return Notes.total(together(lambda index: index.directory.notes, files))


def column_types(origin: Origin) -> dict[str, np.dtype]:
    """The columns that describe a commit's samples."""
    return {**Schema.parse(origin.schema).column_types(), **(CHANGED_COLUMNS if origin.is_update else {})}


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

    @property
    def shards(self) -> list[tuple[int, int]]:
        """The number of samples and the size of each."""
        return list(zip(self.shard_rows.tolist(), self.shard_sizes.tolist()))

    def place_of(self, name: str) -> tuple[int, int, int, int]:
        with parsing("index"):
            return self.columns[name]

    def column(self, read: Callable[[int, int], bytes], name: str, dtype: np.dtype) -> np.ndarray:
        length, offset, size, expected = self.place_of(name)
        data = read(offset, size)
        if crc(data) != expected:
            raise mismatch(offset)
        return unpack_column(name, dtype, data, length, int(self.shard_rows.sum()))


class Index:
    """The index of one part, or the merged index of several. Each column is read when it is asked for."""

    def __init__(self, store: Store, members: Sequence[Part]) -> None:
        self.store, self.members = store, members
        self.part = last = members[-1]  # The members as if they were one part.
        if last.merged:
            rows, shards = sum(part.rows for part in members), sum(part.shards for part in members)
            self.part = last._replace(start=members[0].start, rows=rows, shards=shards, index_bytes=last.merged[1])
        self.file = DatasetFile(store, FileId(last.commit, MERGED if last.merged else INDEX), self.part.index_bytes)
        self._head = b""
        self._directories = LoadedOnce(self._load_directory)

    @property
    def directory(self) -> Directory:
        return self._directories[None]

    @cached_property
    def shards(self) -> list[DatasetFile]:
        sizes = self.directory.shard_sizes.tolist()
        if self.part.merged:
            ids = [FileId(part.commit, number) for part in self.members for number in range(part.shards)]
        else:
            ids = list(map(self.directory.origin.shard, range(len(sizes))))
        return [DatasetFile(self.store, id, size) for id, size in zip(ids, sizes)]

    def check_size(self) -> None:
        self._checked(self.file.check_size)

    def length(self, name: str) -> int:
        """How many entries a column has."""
        directory = self.directory
        length, _, size, _ = self._checked(lambda: directory.place_of(name))
        if length > size * BEST_RATIO:
            raise self.file.blame(DamageError(f"{size:,} compressed bytes claim to hold {length:,} entries."))
        return length

    def column(self, name: str, dtype: np.dtype) -> np.ndarray:
        directory = self.directory
        return self._checked(lambda: directory.column(self._read, name, dtype))

    def pieces(self, name: str, dtype: np.dtype) -> Iterable[np.ndarray]:
        """A column in consecutive pieces. A small one is read now, and a large one as it is iterated over."""
        if self.length(name) * dtype.itemsize <= _CHUNK:
            return [self.column(name, dtype)]
        return self._stream(name, dtype)

    def _stream(self, name: str, dtype: np.dtype) -> Iterator[np.ndarray]:
        length, offset, size, expected = self.directory.place_of(name)

        def read_chunk(start: int) -> bytes:
            return self.file.read(offset + start, min(_CHUNK, size - start))

        def read_all() -> deque[bytes]:
            chunks = deque(ahead(read_chunk, range(0, size, _CHUNK), self.store.parallel_reads(_CHUNK)))
            if reduce(lambda so_far, chunk: crc(chunk, so_far), chunks, 0) != expected:
                raise mismatch(offset)
            return chunks

        chunks = self._checked(read_all)
        used_up = (chunks.popleft() for _ in range(len(chunks)))  # Their memory is freed as the column grows.
        try:
            yield from unpack_pieces(name, dtype, used_up, length, self.part.rows)
        except ShardrecError as error:
            raise self.file.blame(error) from None

    def _load_directory(self, _: None) -> Directory:
        def load() -> Directory:
            self._head = self.file.read(0, min(_HEAD, self.file.size))
            directory = Directory.parse(read_frame(self.file.id, self._read, PREAMBLE.size, self.file.size), self.part)
            if self.part.merged and len(directory.shard_rows) != self.part.shards:
                raise DamageError("invalid index: it does not have the manifest's shards.")
            return directory

        return self._checked(load)

    def _read(self, offset: int, size: int) -> bytes:
        data = self._head[offset : offset + size]
        return data if len(data) == size else self.file.read(offset, size)

    def _checked(self, read: Callable[[], T]) -> T:
        def attempt() -> T:
            try:
                return read()
            except DamageError:
                self._head = b""
                raise

        try:
            return self.file.with_retry(attempt)
        except ShardrecError as error:
            raise self.file.blame(error) from None
