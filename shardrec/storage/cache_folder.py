"""Files in a folder of bounded size, which the processes of one machine share.

An entry gets its name only once it is written, so readers take no lock. Entries have no checksum of their own:
whatever is read from a dataset is checked by its reader, which has the cache forget a file that fails.
"""

import errno
import os
import threading
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from shardrec.errors import StorageError
from shardrec.threads import POLL, check_stop

_RESERVED = ".part"  # The suffix of an entry that is being fetched.
_FILLS = 16  # How many entries a machine fetches at once. Each is in memory meanwhile.
_PATIENCE = 120.0  # Seconds to wait for another process's fetch. That process may be suspended.

# The keys are (process id, path), so that a forked child never waits for a lock that its parent held.
_thread_locks: dict[tuple[int, str], threading.Lock] = {}


def _on_disk(size: int) -> int:
    return -(-size // 4096) * 4096


class CacheFolder:
    """`expendable(name, last_used)` says which entries may make way for new ones."""

    def __init__(self, root: str, max_bytes: int, expendable: Callable[[str, float], bool]) -> None:
        self._root, self._max_bytes, self._expendable = root, max_bytes, expendable
        self._entries = os.path.join(root, "entries")
        self._no_room = (0, 0.0)  # A length that did not fit, and the time until which not to try again.

    def read(self, name: str, offset: int, size: int) -> bytes | None:
        """Part of an entry, or None if that part is missing."""
        path = os.path.join(self._entries, name)
        try:
            with open(path, "rb", buffering=0) as file:
                file.seek(offset)
                data = file.read(size)
        except OSError:
            return None
        self._touch(path)
        return data if len(data) == size else None

    def fill(self, name: str, length: int, offset: int, size: int, fetch: Callable[[], bytes]) -> bytes | None:
        """Store the `length` bytes of `fetch()` as an entry, and return part of it. Returns None if there is no room.

        Nothing is fetched if another thread or process has just stored the entry.
        """
        path = os.path.join(self._entries, name)
        refused_length, until = self._no_room
        if length >= refused_length and time.monotonic() < until and not os.path.exists(path + _RESERVED):
            return None
        with self._errors(), self._lock(f"fill-{zlib.crc32(name.encode()) % _FILLS}") as locked:
            if (data := self.read(name, offset, size)) is not None:
                return data
            if not (locked and self._reserve(name, length)):
                return None
            try:
                data = fetch()
                self._write(path, data)
            finally:
                self._unlink(name + _RESERVED)
            return data[offset : offset + size]
        return None

    def remove(self, prefix: str) -> None:
        for _, _, name in self._list():
            if name.startswith(prefix):
                self._unlink(name)

    def _write(self, path: str, data: bytes) -> None:
        # A reservation that was evicted meanwhile has lost its room, and must not be made again.
        with suppress(FileNotFoundError, PermissionError):
            with open(path + _RESERVED, "r+b") as file:
                file.write(data)
            with self._lock("tally"):  # A count that ran meanwhile could see the entry under both names, or neither.
                os.replace(path + _RESERVED, path)
        self._touch(path)

    def _reserve(self, name: str, length: int) -> bool:
        """Make an empty file of the entry's size, if it fits.

        The file "tally" holds the bytes in use. It may be too high after a crash or a removal, but never too low.
        When it leaves no room, the entries are counted again.
        """
        need, tally = _on_disk(length), os.path.join(self._root, "tally")
        with self._lock("tally") as locked:
            if not locked:
                return False
            self._unlink(name)  # The entry may be there, but cut short.
            used, began = self._max_bytes, time.monotonic()
            with suppress(FileNotFoundError, ValueError), open(tally, "rb") as file:
                first, second = map(int, file.read().split())  # The number is written twice, so that damage shows.
                used = first if first == second else used
            if used + need > self._max_bytes:
                used = self._evict(need)
            fits = used + need <= self._max_bytes
            with open(tally, "wb") as file:
                file.write(b"%d " % (used + need if fits else used) * 2)
            if fits:
                with open(reserved := os.path.join(self._entries, name + _RESERVED), "wb") as file:
                    file.truncate(length)
                self._touch(reserved)
            else:
                # Counting a large folder is slow, so it may take only a hundredth of the time.
                self._refuse(length, 100 * (time.monotonic() - began))
            return fits

    def _evict(self, need: int) -> int:
        """Remove entries, least recently used first, and return the bytes left."""
        entries = sorted(self._list())
        used = sum(size for _, size, _ in entries)
        # A little more than needed is freed, so that the folder is not counted again for each new entry.
        goal = self._max_bytes - need - (self._max_bytes // 20 if used + need > self._max_bytes else 0)
        for last_used, size, name in entries:
            should_go = used > self._max_bytes or (used > goal and self._expendable(name, last_used))
            if should_go and self._unlink(name):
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
        """Treat a full disk as a full cache, and report any other failure."""
        try:
            yield
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise StorageError(f"the cache cannot be written: {error.strerror}.", file=self._root) from None
            self._refuse(0, 60)
