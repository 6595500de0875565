"""Checksummed entries in a folder of bounded size, shared by the processes of one machine.

An entry is pages, each followed by a CRC that also covers the entry's name and the page's number. So a page that is
unwritten, torn, changed or misplaced reads as missing, and neither readers nor a crash need any care from writers.
"""

import errno
import os
import threading
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from fastcrc import crc32

from shardrec.errors import StorageError
from shardrec.threads import POLL, check_stop

PAGE = 32 << 10
_STRIDE = PAGE + 4
_FILLS = 16  # Entries being fetched at once on a machine. Each is in memory meanwhile.
_PATIENCE = 120.0  # Seconds to wait for another's fetch. It may be a suspended process's.

# The keys are (process id, path), so that a forked child never waits for a lock that its parent held.
_thread_locks: dict[tuple[int, str], threading.Lock] = {}


def _checksum(page: memoryview, name: str, number: int) -> bytes:
    return (crc32.iscsi(page) ^ zlib.crc32(f"{name}/{number}".encode())).to_bytes(4, "little")


def _stored(size: int) -> int:
    return size + -(-size // PAGE) * 4


def _on_disk(size: int) -> int:
    return -(-size // 4096) * 4096


class CacheFolder:
    """`expendable(name, last_used)` says which entries may make way for new ones."""

    def __init__(self, root: str, max_bytes: int, expendable: Callable[[str, float], bool]) -> None:
        self._root, self._max_bytes, self._expendable = root, max_bytes, expendable
        self._entries = os.path.join(root, "entries")
        self._no_room = (0, 0.0)  # A size that was refused, and until when not to ask again.

    def read(self, name: str, length: int, offset: int, size: int) -> bytes | None:
        """Part of an entry of `length` bytes, or None if that part is missing or damaged."""
        first, end = offset // PAGE, min(-(-(offset + size) // PAGE) * PAGE, length)
        wanted, path = _stored(end) - first * _STRIDE, os.path.join(self._entries, name)
        try:
            with open(path, "rb", buffering=0) as file:
                file.seek(first * _STRIDE)
                stored = memoryview(file.read(wanted))
        except OSError:
            return None
        if len(stored) != wanted:
            return None
        pages = []
        for number, start in enumerate(range(0, wanted, _STRIDE), first):
            page = stored[start : start + _STRIDE]
            if page[-4:] != _checksum(page[:-4], name, number):
                return None
            pages.append(page[:-4][max(0, offset - number * PAGE) : offset + size - number * PAGE])
        self._touch(path)
        return b"".join(pages)

    def fill(self, name: str, length: int, offset: int, size: int, fetch: Callable[[], bytes]) -> bytes | None:
        """`read`, after storing `fetch()` as the entry unless another has just done so. None if there is no room."""
        path = os.path.join(self._entries, name)
        refused, until = self._no_room
        if length >= refused and time.monotonic() < until and not os.path.exists(path):
            return None
        with self._errors(), self._lock(f"fill-{zlib.crc32(name.encode()) % _FILLS}") as locked:
            if (data := self.read(name, length, offset, size)) is not None:
                return data
            if locked and self._reserve(path, length):
                try:
                    data = fetch()
                    self._write(path, name, memoryview(data))
                except BaseException:
                    self._unlink(name)
                    raise
                return data[offset : offset + size]
        return None

    def remove(self, prefix: str) -> None:
        for _, _, name in self._list():
            if name.startswith(prefix):
                self._unlink(name)

    def _write(self, path: str, name: str, data: memoryview) -> None:
        # An entry that was evicted meanwhile has lost its room, and must not be made again.
        with suppress(FileNotFoundError), open(path, "r+b", buffering=1 << 20) as file:
            for number, start in enumerate(range(0, len(data), PAGE)):
                page = data[start : start + PAGE]
                file.writelines((page, _checksum(page, name, number)))
        self._touch(path)

    def _reserve(self, path: str, length: int) -> bool:
        """Make an empty entry at its full size, if it fits.

        The tally may run high, after a crash or a removal, but never low. When it says "full", the files are counted.
        """
        need, tally = _on_disk(_stored(length)), os.path.join(self._root, "tally")
        with self._lock("tally") as locked:
            if not locked:
                return False
            self._unlink(os.path.basename(path))  # A damaged entry may have any size.
            used, began = self._max_bytes, time.monotonic()
            with suppress(FileNotFoundError, ValueError), open(tally, "rb") as file:
                first, second = map(int, file.read().split())  # Written twice, so that damage shows.
                used = first if first == second else used
            if used + need > self._max_bytes:
                used = self._evict(need)
            fits = used + need <= self._max_bytes
            with open(tally, "wb") as file:
                file.write(b"%d " % (used + need * fits) * 2)
            if fits:
                with open(path, "wb") as file:
                    file.truncate(_stored(length))
                self._touch(path)
            else:
                self._refuse(length, 100 * (time.monotonic() - began))
            return fits

    def _evict(self, need: int) -> int:
        """Remove entries, least recently used first, and return the bytes left."""
        entries = sorted(self._list())
        used = sum(size for _, size, _ in entries)
        # Some slack, so that the folder is not counted again for each new entry.
        goal = self._max_bytes - need - (self._max_bytes // 20 if used + need > self._max_bytes else 0)
        for last_used, size, name in entries:
            if (used > self._max_bytes or (used > goal and self._expendable(name, last_used))) and self._unlink(name):
                used -= size
        return used

    def _refuse(self, length: int, seconds: float) -> None:
        self._no_room = (length, time.monotonic() + max(seconds, 10))

    def _list(self) -> Iterator[tuple[float, int, str]]:
        with suppress(FileNotFoundError), os.scandir(self._entries) as entries:
            for entry in entries:
                with suppress(FileNotFoundError):
                    status = entry.stat()
                    yield status.st_mtime, _on_disk(status.st_size), entry.name

    def _unlink(self, name: str) -> bool:
        with suppress(OSError):
            os.unlink(os.path.join(self._entries, name))
            return True
        return False

    def _touch(self, path: str) -> None:
        with suppress(OSError):
            os.utime(path, (time.time(),) * 2)

    @contextmanager
    def _lock(self, name: str) -> Iterator[bool]:
        """Exclude other threads and processes, or yield False after too long a wait."""
        from shardrec.storage.file_lock import ProcessLock  # Importing filelock installs hooks.

        os.makedirs(self._root, 0o700, exist_ok=True)
        os.makedirs(self._entries, exist_ok=True)
        path, deadline = os.path.join(self._root, f"{name}.lock"), time.monotonic() + _PATIENCE

        def wait_for(take: Callable[[], bool], release: Callable[[], None]) -> bool:
            while not take():
                check_stop()
                if time.monotonic() > deadline:
                    return False
            held.callback(release)
            return True

        # Threads queue at a lock of their own first, because a file lock can only be polled.
        threads, processes = _thread_locks.setdefault((os.getpid(), path), threading.Lock()), ProcessLock(path)
        with ExitStack() as held:
            my_turn = wait_for(lambda: threads.acquire(timeout=POLL), threads.release)
            yield my_turn and wait_for(lambda: processes.take(POLL), processes.release)

    @contextmanager
    def _errors(self) -> Iterator[None]:
        """A full disk is a full cache. Any other failure is the user's to hear of."""
        try:
            yield
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise StorageError(f"the cache cannot be written: {error.strerror}.", file=self._root) from None
            self._refuse(0, 60)
