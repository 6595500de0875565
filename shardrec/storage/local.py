"""A folder on a local or mounted disk."""

import io
import os
import secrets
import sys
import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from io import BufferedWriter
from itertools import repeat
from typing import Any, BinaryIO

from shardrec.errors import MissingFileError, StorageError
from shardrec.storage.base import DANGLING, LOCK, Entry, Store


def _descriptor_budget() -> int:
    if sys.platform == "win32":
        return 128
    import resource

    soft = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return 4096 if soft < 0 else min(soft // 4, 4096)


class _File:
    """An open file. It closes when its last user lets go, so leaving the cache never breaks a read."""

    def __init__(self, path: str) -> None:
        self.raw = io.FileIO(path)
        self.descriptor = self.raw.fileno()
        self.seeking = threading.Lock()
        weakref.finalize(self, self.raw.close)

    def read_into(self, offset: int, buffer: memoryview) -> int:
        if hasattr(os, "preadv"):
            return os.preadv(self.descriptor, [buffer], offset)
        with self.seeking:
            self.raw.seek(offset)
            return self.raw.readinto(buffer) or 0


class _Output(io.FileIO):
    """Has the disk start on what is written, so that little is left for the sync at the end to wait for."""

    _started = 0

    def write(self, data: Any) -> int:
        count, end = super().write(data), self.tell()
        if end - self._started >= 4 << 20 and hasattr(os, "posix_fadvise"):
            os.posix_fadvise(self.fileno(), self._started, end - self._started, os.POSIX_FADV_DONTNEED)
            self._started = end
        return count


# One cache for the process, since that is what the descriptor limit applies to. It takes no lock,
# which a fork could leave held: each dict operation is atomic, and a race only opens a file twice.
_open_files: dict[tuple[object, str], _File] = {}


def _forget(owner: object) -> None:
    for key in list(_open_files):
        if key[0] is owner:
            _open_files.pop(key, None)


class LocalStore(Store):
    def __init__(self, url: str, root: str | None = None) -> None:
        self.url = url.rstrip("/") or url
        self.root = root or os.path.abspath(os.path.expanduser(url))
        self._owner = object()
        weakref.finalize(self, _forget, self._owner)

    def __reduce__(self) -> tuple[Any, ...]:
        return LocalStore, (self.url, self.root)

    def child(self, name: str) -> Store:
        return LocalStore(self.path(name), self._locate(name))

    def read(self, name: str, offset: int, size: int) -> bytes:
        return self.read_ranges(name, (offset,), (size,))[0]

    def read_ranges(self, name: str, offsets: Sequence[int], sizes: Sequence[int]) -> list[bytes]:
        if hasattr(os, "pread"):
            try:
                file = self._open(name)
                pieces = list(map(os.pread, repeat(file.descriptor), sizes, offsets))
            except OSError as error:
                raise self._failure(error, name) from None
            if sum(map(len, pieces)) == sum(sizes):
                return pieces
        buffers = [bytearray(size) for size in sizes]
        for offset, buffer in zip(offsets, buffers):
            self.read_into(name, offset, memoryview(buffer))
        return list(map(bytes, buffers))

    def read_into(self, name: str, offset: int, buffer: memoryview) -> None:
        try:
            file, done = self._open(name), 0
            while done < len(buffer):
                count = file.read_into(offset + done, buffer[done:])
                if not count:
                    raise self.cut_short(name, offset + len(buffer))
                done += count
        except OSError as error:
            raise self._failure(error, name) from None

    def forget(self, name: str) -> None:
        _open_files.pop((self._owner, name), None)

    def close(self) -> None:
        _forget(self._owner)

    def read_file(self, name: str) -> bytes:
        with self._errors(name), open(self._locate(name), "rb") as file:
            return file.read()

    def size(self, name: str) -> int:
        with self._errors(name):
            return os.path.getsize(self._locate(name))

    def names(self) -> list[str]:
        with self._errors(""):
            return sorted(os.listdir(self.root)) if os.path.exists(self.root) else []

    def walk(self) -> dict[str, Entry]:
        found = {}
        folders = [("", frozenset([os.path.realpath(self.root)]))]
        while folders:
            folder, above = folders.pop()
            with self._errors(folder), os.scandir(self._locate(folder)) as entries:
                for entry in entries:
                    if entry.is_symlink() and _dangles(entry.path):
                        found[folder + entry.name] = DANGLING
                    elif entry.is_file():
                        status = entry.stat()
                        found[folder + entry.name] = Entry(status.st_size, str(status.st_mtime_ns))
                    # Linked folders are followed, except round a loop.
                    elif entry.is_dir() and (real := os.path.realpath(entry.path)) not in above:
                        folders.append((f"{folder}{entry.name}/", above | {real}))
        return found

    @contextmanager
    def create(self, name: str) -> Iterator[BinaryIO]:
        path = self._locate(name)
        temporary = f"{path}.{secrets.token_hex(4)}.tmp"
        with self._errors(name):
            os.makedirs(os.path.dirname(path), exist_ok=True)
            try:
                with BufferedWriter(_Output(temporary, "x")) as file:
                    yield file
                    file.flush()
                    os.fsync(file.fileno())
                os.replace(temporary, path)
            except BaseException:
                with suppress(OSError):
                    os.unlink(temporary)
                raise
            _sync_folder(os.path.dirname(path))

    def delete(self, name: str) -> None:
        _open_files.pop((self._owner, name), None)
        with self._errors(name), suppress(FileNotFoundError):
            os.unlink(self._locate(name))

    @contextmanager
    def lock(self) -> Iterator[object]:
        import filelock

        # The system drops this lock when its process dies, so a kill leaves nothing to clean up.
        lock = filelock.FileLock(self._locate(LOCK), timeout=0, thread_local=False)
        with self._errors(""):
            os.makedirs(self.root, exist_ok=True)
            try:
                lock.acquire()
            except filelock.Timeout:
                raise StorageError("another writer has this dataset open.", file=self.url) from None
        try:
            yield lock
        finally:
            lock.release()

    def _locate(self, name: str) -> str:
        return os.path.join(self.root, name)

    def _open(self, name: str) -> _File:
        file = _open_files.get((self._owner, name))
        if file is None:
            if excess := max(0, len(_open_files) + 1 - _descriptor_budget()):
                for oldest in list(_open_files)[:excess]:
                    _open_files.pop(oldest, None)
            file = _open_files[self._owner, name] = _File(self._locate(name))
        return file

    def _failure(self, error: OSError, name: str) -> StorageError:
        if _dangles(path := self._locate(name)):
            cause = f"this is a link to {os.readlink(path)}, which is not there."
            return MissingFileError(cause, file=self.path(name))
        kind = MissingFileError if isinstance(error, FileNotFoundError) else StorageError
        return kind(f"{error.strerror or error}.", file=self.path(name))

    @contextmanager
    def _errors(self, name: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise self._failure(error, name) from None


def _dangles(path: str) -> bool:
    return os.path.islink(path) and not os.path.exists(path)


def _sync_folder(path: str) -> None:
    """Make a rename durable. Windows cannot open a folder for this."""
    if sys.platform != "win32":
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
