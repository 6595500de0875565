"""Checked reads of the values in a shard."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import ParamSpec, TypeVar

import numpy as np

from shardrec.buffers import scratch
from shardrec.errors import DamageError, MissingFileError, ShardrecError
from shardrec.format.frames import FileId, mismatch
from shardrec.format.packing import crc
from shardrec.format.table import Cell
from shardrec.format.values import Span
from shardrec.storage import Store
from shardrec.storage.ranges import join_ranges

P = ParamSpec("P")
T = TypeVar("T")

SMALL_VALUE = 64 << 10  # A value of this many bytes is cheaper to read whole than in parts.


class DatasetFile:
    """A shard or an index, whose identity and size are checked on first use.

    Where reads wait, that would take two more requests, so it is done only once a read has failed its checksum.
    """

    def __init__(self, store: Store, id: FileId, size: int) -> None:
        self.store, self.id, self.name, self.size = store, id, id.name, size
        self.held: dict[int, bytes] = {}  # By offset, checked values that were fetched ahead.
        self._identified = store.reads_wait

    def with_retry(self, read: Callable[P, T], *arguments: P.args, **options: P.kwargs) -> T:
        """Make a checked read. If it finds damage, make it once more from the file as it is now.

        The user may have replaced the file since it was opened, or a cached copy of it may be what is damaged.
        """
        try:
            return read(*arguments, **options)
        except DamageError:
            self.store.forget(self.name)
            self._identified = False
        return read(*arguments, **options)

    def identify(self) -> None:
        if not self._identified:
            self.check_size()
            if self.store.read(self.name, 0, len(self.id.preamble)) != self.id.preamble:
                raise DamageError("the file's first bytes are damaged, or it is another file under this name.")
            self._identified = True

    def check_size(self) -> None:
        if (size := self.store.size(self.name)) != self.size:
            state = "cut short" if size < self.size else "too long"
            raise DamageError(f"the file is {state}: it has {size:,} bytes, not {self.size:,}.")

    def read(self, offset: int, size: int) -> bytes:
        """Unchecked bytes."""
        self.identify()
        if offset + size > self.size:
            raise DamageError(f"a value is said to lie past the file's end, at byte {offset:,}.")
        return self.store.read(self.name, offset, size) if size else b""

    def read_values(self, cells: np.ndarray) -> list[bytes]:
        """Many small values, checked."""
        if self.held:
            with suppress(KeyError):
                return [self.held[offset] for offset in cells["offset"].tolist()]
        return self.with_retry(self._read_values, cells)

    def _read_values(self, cells: np.ndarray) -> list[bytes]:
        offsets, sizes = cells["offset"].tolist(), cells["size"].tolist()
        first, end = min(offsets), max(offsets) + max(sizes)
        if end - first <= 4 * sum(sizes) + self.store.gap:  # They lie close enough for one read.
            data = self.read(first, max(map(int.__add__, offsets, sizes)) - first)
            values = [data[offset - first : offset - first + size] for offset, size in zip(offsets, sizes)]
        else:
            self.read(max(offsets), 0)  # This checks the file, and that the values start inside it.
            values = self.store.read_ranges(self.name, offsets, sizes)
        found, expected = list(map(crc, values)), cells["crc"].tolist()
        if found != expected:
            raise mismatch(next(offset for offset, a, b in zip(offsets, found, expected) if a != b))
        return values

    def blame(self, error: ShardrecError, **place: object) -> ShardrecError:
        """Say that an error is about this file."""
        if isinstance(error, DamageError):
            self.store.forget(self.name)  # On Windows, a file that is open could not be replaced.
        if isinstance(error, MissingFileError) and not error.hint:
            error.hint = "If the dataset has been overwritten or compacted since it was opened, open it again."
        return suggest_repair(error, self.store).at(file=self.store.path(self.name), **place)


def suggest_repair(error: ShardrecError, store: Store) -> ShardrecError:
    if isinstance(error, DamageError) and not error.hint:
        error.hint = f"Copy this file again, or run: shardrec repair {store.url}"
    return error


class ShardValue:
    """A `StoredValue` that reads from its shard."""

    __slots__ = "_whole", "cell", "kept", "relabels", "shard"

    def __init__(self, shard: DatasetFile, cell: Cell) -> None:
        self.shard, self.cell = shard, cell
        self.kept: np.ndarray | None = None
        self.relabels: tuple[Callable[[np.ndarray], None], ...] = ()
        self._whole = shard.held.get(cell.offset) if cell.size else None  # An empty value has its neighbour's offset.

    def hold(self) -> None:
        """If the value has been fetched, let all readers of its shard have it from memory until `release`."""
        if self._whole:
            self.shard.held[self.cell.offset] = self._whole

    def release(self) -> None:
        if self._whole:
            self.shard.held.pop(self.cell.offset, None)

    def read(self) -> bytes:
        if self._whole is None:
            return self.shard.with_retry(self._fetch_whole)
        return self._whole

    def accept(self, data: bytes) -> bytes:
        """Check the value's bytes, which the caller has read, and serve later reads from them."""
        self._check(data, 0, 0, self.cell.crc)
        self._whole = data
        return data

    def read_tail(self, size: int) -> bytes:
        start = self.cell.size - size
        if start < 0:
            raise DamageError("a value is too small for its shape.")
        if self._whole is not None or self.cell.size <= SMALL_VALUE:
            return self.read()[start:]
        return self.shard.with_retry(self._fetch_tail, start)

    def read_spans(self, spans: Sequence[Span]) -> np.ndarray:
        starts, sizes, end = [], [], 0
        for start, stop, _, _ in spans:
            if not end <= start <= stop <= self.cell.size:
                raise DamageError("an image's tile table is out of order.")
            starts.append(start)
            sizes.append(stop - start)
            end = stop
        if self._whole is not None:
            whole = memoryview(self._whole)
            return np.frombuffer(bytearray().join([whole[span.start : span.stop] for span in spans]), np.uint8)
        return self.shard.with_retry(self._fetch_spans, spans, starts, sizes)

    def expect_all(self) -> None:
        if self.shard.store.reads_wait:  # Each read waits, so one is better than two.
            self.read()

    def _fetch_whole(self) -> bytes:
        return self.accept(self.shard.read(self.cell.offset, self.cell.size))

    def _fetch_tail(self, start: int) -> bytes:
        tail = self.shard.read(self.cell.offset + start, self.cell.size - start)
        self._check(tail, start, int.from_bytes(tail[-4:], "little"), self.cell.crc)
        return tail

    def _fetch_spans(self, spans: Sequence[Span], starts: list[int], sizes: list[int]) -> np.ndarray:
        self.shard.identify()
        reads = join_ranges(starts, sizes, self.shard.store.gap)
        result = scratch("stored", sum([read.end - read.start for read in reads]))
        buffer, filled = result.data, 0
        for read in reads:
            fetched = buffer[filled : filled + read.end - read.start]
            self.shard.store.read_into(self.shard.name, self.cell.offset + read.start, fetched)
            self._check(fetched, read.start, spans[read.members[0]].crc_before, spans[read.members[-1]].crc_after)
            # The first span is in place. The others move up, over the gaps that were read with them.
            filled += sizes[read.members[0]]
            for member in read.members[1:]:
                start, size = starts[member] - read.start, sizes[member]
                buffer[filled : filled + size] = fetched[start : start + size]
                filled += size
        return result[:filled]

    def _check(self, data: bytes | memoryview, start: int, crc_before: int, crc_after: int) -> None:
        if crc(data, crc_before) != crc_after:
            raise mismatch(self.cell.offset + start)


def fetch_together(values: Sequence[ShardValue]) -> None:
    """Fetch neighbouring values with one read. One that is damaged is left for its own read to report."""
    by_shard: dict[DatasetFile, list[ShardValue]] = {}
    for value in values:
        if value._whole is None:
            by_shard.setdefault(value.shard, []).append(value)
    for shard, own in by_shard.items():
        offsets, sizes = [value.cell.offset for value in own], [value.cell.size for value in own]
        for read in join_ranges(offsets, sizes, shard.store.gap):
            try:
                data = shard.read(read.start, read.end - read.start)
            except (DamageError, MissingFileError):
                continue
            for member in read.members:
                start = offsets[member] - read.start
                with suppress(DamageError):
                    own[member].accept(data[start : start + sizes[member]])
