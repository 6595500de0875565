"""A copy on the local disk of what has been read from another store."""

import hashlib
import math
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import BinaryIO, NamedTuple

from shardrec.errors import DamageError, UsageError
from shardrec.storage.base import Entry, Store
from shardrec.storage.cache_folder import CacheFolder
from shardrec.storage.ranges import read_joined

# A block is larger than most samples, so reading a crop of each brings the whole dataset in.
BLOCK = 8 << 20
_SMALLEST_BLOCK = _DISK_GAP = 32 << 10
_IDLE = 3600.0  # Seconds unused, after which a block of the folder being read may make way for another.


@dataclass(frozen=True)
class Cache:
    """Keep up to `max_bytes` of what is read under `folder`. Processes on one machine may share a folder."""

    folder: str | os.PathLike[str]
    max_bytes: float

    def __post_init__(self) -> None:
        if not isinstance(self.folder, str | os.PathLike) or "://" in os.fspath(self.folder):
            raise UsageError("a cache's folder must be a local path.")
        if not isinstance(self.max_bytes, Real) or not 1 <= self.max_bytes < math.inf:
            raise UsageError(f"a cache's max_bytes must be a positive number, such as 50e9, not {self.max_bytes!r}.")


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:24]


class CachedStore(Store):
    """Fetches whole blocks while there is room, and after that only what is asked for.

    Blocks in use are not evicted. An epoch reads everything once, so swapping one for another would gain
    no hits and cost a whole block for each miss.
    """

    def __init__(self, store: Store, folder: str | os.PathLike[str], max_bytes: float) -> None:
        self.store, self.folder, self.max_bytes = store, os.path.abspath(os.path.expanduser(folder)), int(max_bytes)
        self.url, self.gap, self.read_size = store.url, store.gap, store.read_size
        self._block = max(_SMALLEST_BLOCK, min(BLOCK, self.max_bytes // 4))
        # A local store's url may be relative. The number changes with the layout of entries.
        self._prefix = _digest("2 " + getattr(store, "root", store.url))
        self._sizes: dict[str, int] = {}
        # The cache has a subfolder of its own, so that eviction never meets the user's files.
        expendable = partial(_expendable, self._prefix, time.time())
        self._disk = CacheFolder(os.path.join(self.folder, "shardrec-cache"), self.max_bytes, expendable)

    def parallel_reads(self, value_bytes: float) -> int:
        return self.store.parallel_reads(value_bytes)

    def close(self) -> None:
        self.store.close()

    def child(self, name: str) -> Store:
        return CachedStore(self.store.child(name), self.folder, self.max_bytes)

    def read(self, name: str, offset: int, size: int) -> bytes:
        return self._read_runs(name, [int(offset)], [int(size)])[0] if size else b""

    def read_ranges(self, name: str, offsets: Sequence[int], sizes: Sequence[int]) -> list[bytes]:
        return read_joined(partial(self._read_runs, name), offsets, sizes, _DISK_GAP)

    def forget(self, name: str) -> None:
        self.store.forget(name)
        self._sizes.pop(name, None)
        self._disk.remove(self._entry(name, ""))

    def size(self, name: str) -> int:
        if (size := self._sizes.get(name)) is None:

            def fetch() -> bytes:
                return self.store.size(name).to_bytes(8, "little")

            entry = self._entry(name, "size")
            data = self._disk.read(entry, 0, 8) or self._disk.fill(entry, 8, 0, 8, fetch) or fetch()
            size = self._sizes[name] = int.from_bytes(data, "little")
        return size

    def read_file(self, name: str) -> bytes:
        return self.store.read_file(name)

    def names(self) -> list[str]:
        return self.store.names()

    def walk(self) -> dict[str, Entry]:
        return self.store.walk()

    def create(self, name: str) -> AbstractContextManager[BinaryIO]:
        self.forget(name)
        return self.store.create(name)

    def delete(self, name: str) -> None:
        self.forget(name)
        self.store.delete(name)

    def lock(self) -> AbstractContextManager[object]:
        return self.store.lock()

    def _entry(self, name: str, part: str) -> str:
        return f"{self._prefix}-{_digest(name)}-{part}"

    def _read_runs(self, name: str, offsets: list[int], sizes: list[int]) -> list[bytes]:
        for _ in range(2):
            total = self.size(name)
            if all(offset + size <= total for offset, size in zip(offsets, sizes)):
                with suppress(DamageError):
                    return self._assemble(name, total, offsets, sizes)
            self.forget(name)  # The size that was kept may be wrong.
        # The file is cut, and the store says so best.
        return self.store.read_ranges(name, offsets, sizes)

    def _assemble(self, name: str, total: int, offsets: list[int], sizes: list[int]) -> list[bytes]:
        runs = [list(self._stretches(total, offset, offset + size)) for offset, size in zip(offsets, sizes)]
        found = {stretch: self._read_stretch(name, stretch) for stretches in runs for stretch in stretches}
        if missing := [stretch for stretch, data in found.items() if data is None]:
            wanted = [stretch.offset for stretch in missing], [stretch.size for stretch in missing]
            found.update(zip(missing, self.store.read_ranges(name, *wanted)))
        return [b"".join(found[stretch] or b"" for stretch in stretches) for stretches in runs]

    def _stretches(self, total: int, offset: int, end: int) -> Iterator["_Stretch"]:
        # The last block includes the remainder. Alone, that might hold just the end of a sample, which no crop reads.
        last = max(total // self._block - 1, 0)
        while offset < end:
            number = min(offset // self._block, last)
            start = number * self._block
            length = total - start if number == last else self._block
            size = min(end, start + length) - offset
            yield _Stretch(start, length, offset, size)
            offset += size

    def _read_stretch(self, name: str, stretch: "_Stretch") -> bytes | None:
        """The stretch from the cache, after fetching its block if need be. None if there is no room for that."""
        entry, offset = self._entry(name, f"{stretch.start}-{stretch.length}"), stretch.offset - stretch.start
        fetch = partial(self.store.read, name, stretch.start, stretch.length)
        return self._disk.read(entry, offset, stretch.size) or self._disk.fill(
            entry, stretch.length, offset, stretch.size, fetch
        )


class _Stretch(NamedTuple):
    """A range of a file, inside the block of `length` bytes at `start`."""

    start: int
    length: int
    offset: int
    size: int


def _expendable(prefix: str, opened: float, entry: str, last_used: float) -> bool:
    """Whether an entry is unused since this store was opened, and is either another folder's or long idle."""
    return last_used < opened and (not entry.startswith(prefix) or last_used < opened - _IDLE)
