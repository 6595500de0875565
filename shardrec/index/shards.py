"""Checked reads of the values in a shard."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from shardrec.errors import DamageError, ShardrecError
from shardrec.format.frames import FileId, mismatch
from shardrec.format.packing import crc
from shardrec.format.table import Cell
from shardrec.storage import Store


class DatasetFile:
    """A shard or an index, whose identity and size are checked on first use."""

    def __init__(self, store: Store, id: FileId, size: int) -> None:
        self.store, self.id, self.name, self.size = store, id, id.name, size
        self._identified = False

    def identify(self) -> None:
        if not self._identified:
            if (size := self.store.size(self.name)) != self.size:
                state = "cut short" if size < self.size else "too long"
                raise DamageError(f"the file is {state}: it has {size:,} bytes, not {self.size:,}.")
            if self.store.read(self.name, 0, len(self.id.preamble)) != self.id.preamble:
                raise DamageError("the file's first bytes are damaged, or it is another file under this name.")
            self._identified = True

    def read(self, offset: int, size: int) -> bytes:
        """Unchecked bytes."""
        self.identify()
        if offset + size > self.size:
            raise DamageError(f"a value is said to lie past the file's end, at byte {offset:,}.")
        return self.store.read(self.name, offset, size) if size else b""

    def read_values(self, cells: np.ndarray) -> list[bytes]:
        """Many small values, checked."""
        offsets, sizes = cells["offset"].tolist(), cells["size"].tolist()
        first, end = min(offsets), max(offsets) + max(sizes)
        if end - first <= 4 * sum(sizes) + self.store.gap:
            data = self.read(first, max(map(int.__add__, offsets, sizes)) - first)
            values = [data[offset - first : offset - first + size] for offset, size in zip(offsets, sizes)]
        else:
            self.read(max(offsets), 0)
            values = self.store.read_ranges(self.name, offsets, sizes)
        found, expected = list(map(crc, values)), cells["crc"].tolist()
        if found != expected:
            raise mismatch(next(offset for offset, a, b in zip(offsets, found, expected) if a != b))
        return values

    def blame(self, error: ShardrecError, **place: object) -> ShardrecError:
        """Say that an error is about this file."""
        if isinstance(error, DamageError):
            self.store.forget(self.name)
        return suggest_repair(error, self.store).at(file=self.store.path(self.name), **place)


def suggest_repair(error: ShardrecError, store: Store) -> ShardrecError:
    if isinstance(error, DamageError) and not error.hint:
        error.hint = f"Copy this file again, or run: shardrec repair {store.url}"
    return error


class Blob:
    """One stored value. Offsets count from its start, and whatever is read is checked."""

    __slots__ = "cell", "gap", "held", "shard", "slow"

    def __init__(self, shard: DatasetFile, cell: Cell) -> None:
        self.shard, self.cell = shard, cell
        self.gap, self.slow = shard.store.gap, shard.store.in_flight > 0
        self.held: Any = None

    def read(self) -> bytes:
        self.hold()
        return self.held

    def hold(self, data: bytes | None = None) -> None:
        """Have the whole value at hand, so that reading its parts costs nothing more."""
        if self.held is None:
            data = self.shard.read(self.cell.offset, self.cell.size) if data is None else data
            self.check(data, 0, 0, self.cell.crc)
            self.held = data

    def read_part(self, start: int, stop: int) -> bytes:
        """The one unchecked read: the caller must `check` it."""
        if start < 0:
            raise DamageError("a value is too small for its shape.")
        return self.held[start:stop] if self.held else self.shard.read(self.cell.offset + start, stop - start)

    def read_into(self, start: int, buffer: memoryview, crc_before: int, crc_after: int) -> None:
        self.shard.store.read_into(self.shard.name, self.cell.offset + start, buffer)
        self.check(buffer, start, crc_before, crc_after)

    def check(self, data: Any, start: int, crc_before: int, crc_after: int) -> None:
        if crc(data, crc_before) != crc_after:
            raise mismatch(self.cell.offset + start)


def hold_together(blobs: Iterable[Blob]) -> None:
    """Fetch neighbouring values with one request. Any that is damaged is left for its own read to report."""
    runs: list[list[Blob]] = []
    for blob in sorted(blobs, key=lambda blob: (blob.shard.name, blob.cell.offset)):
        last = runs[-1][-1] if runs else None
        if last and last.shard is blob.shard and blob.cell.offset - last.cell.offset - last.cell.size <= blob.gap:
            runs[-1].append(blob)
        else:
            runs.append([blob])
    for run in runs:
        first, end = run[0].cell.offset, max(blob.cell.offset + blob.cell.size for blob in run)
        try:
            data = run[0].shard.read(first, end - first)
            for blob in run:
                blob.hold(data[blob.cell.offset - first : blob.cell.offset - first + blob.cell.size])
        except DamageError:
            continue
