"""Reading a Parquet file through `File`, a few rows at a time, and each row group once."""

import pickle
import tempfile
import threading
import weakref
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from shardrec import InputError, ShardrecError, StorageError
from shardrec.conversion import File, temporary_folder

from .card import Path

Row = dict[str, Any]

_CHUNK_BYTES = 8 << 20  # Smaller row groups are joined up to this size.
_READ_BYTES = 4 << 20
_BATCH_ROWS = 256
_COPY_AGAIN = "Download or copy it again."


@dataclass(frozen=True, eq=False)
class Table:
    """One file, and its footer."""

    file: File
    footer: pq.FileMetaData

    @classmethod
    def open(cls, file: File) -> "Table":
        if file.size < 1024 and file.read().startswith(b"version https://git-lfs"):
            raise InputError("this is a Git LFS pointer, and not the data.", file=file, hint="Run: git lfs pull")
        with _parsing(file):
            return cls(file, pq.ParquetFile(_Stream(file)).metadata)

    def __reduce__(self) -> tuple[Any, ...]:
        return Table, (self.file, self.footer)  # The schema may have types that only `datasets` can unpickle.

    @cached_property
    def schema(self) -> pa.Schema:
        with _parsing(self.file):
            return pq.ParquetFile(_Stream(self.file), metadata=self.footer).schema_arrow

    def leaves(self, path: Path) -> list[int]:
        """The numbers of the stored columns of plain values that make up the column at this path."""
        return [number for number, leaf in enumerate(self._leaf_paths) if leaf[: len(path)] == path]

    @cached_property
    def _leaf_paths(self) -> list[Path]:
        return [path for field in self.schema for path in _leaf_paths(field.type, (field.name,))]

    def batches(self, groups: Sequence[int], leaves: Collection[int]) -> Iterator[list[Row]]:
        """The rows of some row groups, with only these leaves."""
        footers = [self.footer.row_group(group) for group in groups]
        parts = [footer.column(leaf) for footer in footers for leaf in leaves]
        row_bytes = sum(part.total_uncompressed_size for part in parts) // sum(each.num_rows for each in footers)
        stream = _Stream(self.file)
        with _parsing(self.file):
            start, end = _span(parts)
            if end - start <= 2 * min(sum(part.total_compressed_size for part in parts), _CHUNK_BYTES):
                stream.hold(start, end)  # One request then serves them all.
            # Arrow's threads stay out of it: one that calls into Python while that exits ends the process.
            options = {"pre_buffer": False, "buffer_size": _READ_BYTES, "page_checksum_verification": True}
            reader = pq.ParquetFile(stream, metadata=self.footer, **options).reader
            size = min(_READ_BYTES // (row_bytes + 1) + 1, _BATCH_ROWS)
            for batch in reader.iter_batches(size, groups, sorted(leaves), use_threads=False):
                yield batch.to_pylist()

    def chunks(self, leaves: Collection[int]) -> list["Chunk"]:
        chunks: list[Chunk] = []
        for group in range(self.footer.num_row_groups):
            footer = self.footer.row_group(group)
            size = sum(footer.column(leaf).total_uncompressed_size for leaf in leaves)
            if footer.num_rows and chunks and chunks[-1].size + size <= _CHUNK_BYTES:
                last = chunks.pop()
                chunks.append(Chunk(self, [*last.groups, group], leaves, last.rows + footer.num_rows, last.size + size))
            elif footer.num_rows:
                chunks.append(Chunk(self, [group], leaves, footer.num_rows, size))
        return chunks


class Chunk:
    """Some row groups, whose rows any threads may take in any order.

    Parquet can only be read from a row group's start, and two shards may share one. So rows are read as far as anyone
    has asked, and wait in a temporary file, which goes once all have been taken.
    """

    def __init__(self, table: Table, groups: list[int], leaves: Collection[int], rows: int, size: int) -> None:
        self.table, self.groups, self.leaves, self.rows, self.size = table, groups, leaves, rows, size
        self._lock, self._untaken = threading.Lock(), rows
        self._spool: _Spool | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Chunk, (self.table, self.groups, self.leaves, self.rows, self.size)

    def peek(self, row: int) -> Row:
        with self._lock:
            if not self._spool:
                self._spool = _Spool(self.table.batches(self.groups, self.leaves))
            try:
                return self._spool.row(row)
            except InputError:
                raise  # The spool remembers damage, so that it is not read again for each row.
            except BaseException:
                self._spool = None  # Its reader has ended, so whoever comes next starts again.
                raise

    def take(self, row: int) -> Row:
        try:
            return self.peek(row)
        finally:
            with self._lock:
                self._untaken -= 1
                if not self._untaken:
                    self._spool = None


class _Spool:
    """The rows that some batches have given so far."""

    def __init__(self, batches: Iterator[list[Row]]) -> None:
        self._batches, self._starts = batches, [0]
        self._why_ended = "it has fewer rows than its footer says."
        self._file: IO[bytes] = tempfile.SpooledTemporaryFile(2 * _CHUNK_BYTES, dir=temporary_folder())  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def row(self, number: int) -> Row:
        try:
            while len(self._starts) <= number + 1:
                self._extend()
            self._file.seek(self._starts[number])
            return pickle.loads(self._file.read(self._starts[number + 1] - self._starts[number]))
        except OSError as error:
            cause = f"cannot keep a row group in {temporary_folder()}: {error.strerror}."
            raise StorageError(cause, hint="Set TMPDIR to a folder with room.") from None

    def _extend(self) -> None:
        try:
            rows = next(self._batches, [])
        except InputError as error:
            rows, self._why_ended = [], error.cause
        if not rows:
            raise InputError(self._why_ended, hint=_COPY_AGAIN)
        self._file.seek(self._starts[-1])
        for row in rows:
            self._starts.append(self._starts[-1] + self._file.write(pickle.dumps(row)))


class _Stream:
    """A file as Arrow reads it. Unlike `File.open`, it fetches only the bytes that are asked for."""

    closed = False

    def __init__(self, file: File) -> None:
        self._file, self._position = file, 0
        self._held, self._held_from = b"", 0

    def hold(self, start: int, end: int) -> None:
        self._held, self._held_from = self._file.read_range(start, end - start), start

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = offset + (0, self._position, self._file.size)[whence]
        return self._position

    def tell(self) -> int:
        return self._position

    def read(self, size: int) -> bytes:
        start = self._position - self._held_from
        is_held = 0 <= start <= len(self._held) - size
        data = self._held[start : start + size] if is_held else self._file.read_range(self._position, size)
        self._position += len(data)
        return data


def _span(parts: list[Any]) -> tuple[int, int]:
    """From where to where some column chunks lie."""
    starts = [part.dictionary_page_offset or part.data_page_offset for part in parts]
    return min(starts), max(start + part.total_compressed_size for start, part in zip(starts, parts))


def _leaf_paths(type: pa.DataType, path: Path) -> Iterator[Path]:
    type = getattr(type, "storage_type", type)
    if not type.num_fields:
        yield path
    for member in map(type.field, range(type.num_fields)):
        yield from _leaf_paths(member.type, (*path, member.name) if pa.types.is_struct(type) else path)


@contextmanager
def _parsing(file: File) -> Iterator[None]:
    try:
        yield
    except (ShardrecError, MemoryError):
        raise
    except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
        cause = f"this is not a sound Parquet file: {' '.join(str(error).split()).rstrip('.')}."
        raise InputError(cause, file=file, hint=_COPY_AGAIN) from None
