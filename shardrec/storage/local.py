"""A folder on a local or mounted disk."""

import errno
import io
import os
import secrets
import sys
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from io import BufferedWriter
from itertools import repeat
from typing import Any, BinaryIO

from shardrec.errors import MissingFileError, StorageError
from shardrec.storage.base import DANGLING, LOCK, Entry, Store

_WRITE_BEHIND = 4 << 20
# Network, FUSE and container file systems give these errors for a sync that they do not implement.
_CANNOT_SYNC = {errno.EINVAL, errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP, errno.EBADF, errno.EROFS, errno.EISDIR}


def _descriptor_budget() -> int:
    if sys.platform == "win32":
        return 128
    import resource

    soft = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return 4096 if soft < 0 else min(soft // 4, 4096)


class _OpenFile:
    """A file that is open for reading. It closes with its last reference, so dropping it never breaks a read."""

    def __init__(self, path: str) -> None:
        self.path, self.raw = path, io.FileIO(path)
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
    """A file that only the process which opened it writes to."""

    def __init__(self, path: str) -> None:
        super().__init__(path, "w")
        self.process, self._sent_to_disk = os.getpid(), 0

    def write(self, data: Any) -> int:
        if os.getpid() != self.process:
            return len(data)  # A forked child is flushing its copy of the buffer, which the parent will write.
        count, end = super().write(data), self.tell()
        if end - self._sent_to_disk >= _WRITE_BEHIND and hasattr(os, "posix_fadvise"):
            # This advice makes the disk start writing, so that the sync at the end has little left to wait for.
            with suppress(OSError):
                os.posix_fadvise(self.fileno(), self._sent_to_disk, end - self._sent_to_disk, os.POSIX_FADV_DONTNEED)
            self._sent_to_disk = end
        return count


@contextmanager
def temporary_file(path: str) -> Iterator[BinaryIO]:
    """A file to write, which is deleted when the block ends unless it was renamed. A forked child leaves it alone."""
    output = _Output(path)
    try:
        with BufferedWriter(output) as file:
            yield file
    finally:
        if os.getpid() == output.process:
            with suppress(OSError):
                os.unlink(path)


# All stores share this table, because the limit on open files applies to the process. It has no lock, which a fork
# could leave held: each dict operation is atomic, and a race only opens a file twice.
_open_files: dict[tuple[object, str], _OpenFile] = {}


def _close_files(owner: object = None, path: str | None = None) -> None:
    """Close the files that one store has open, or one file in all stores."""
    for key, file in _open_files.copy().items():
        if key[0] is owner or file.path == path:
            _open_files.pop(key, None)


class LocalStore(Store):
    """`url` is the folder as the user wrote it, and `root` is its absolute path."""

    def __init__(self, url: str, root: str | None = None) -> None:
        shown = url.replace("/", os.sep)
        self.url = shown.rstrip(os.sep) or shown
        self.root = root or os.path.abspath(os.path.expanduser(url))
        self._owner = object()
        weakref.finalize(self, _close_files, self._owner)

    def __reduce__(self) -> tuple[Any, ...]:
        return LocalStore, (self.url, self.root)

    def path(self, name: str) -> str:
        return self.url.rstrip(os.sep) + os.sep + name.replace("/", os.sep) if name else self.url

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
        # Either the system has no `pread`, or a read came back short.
        buffers = [bytearray(size) for size in sizes]
        for offset, buffer in zip(offsets, buffers):
            self.read_into(name, offset, memoryview(buffer))
        return list(map(bytes, buffers))

    def read_into(self, name: str, offset: int, buffer: memoryview) -> None:
        done = 0
        try:
            while done < len(buffer):
                count = self._open(name).read_into(offset + done, buffer[done:])
                if not count:
                    raise self.cut_short(name, offset + len(buffer))
                done += count
        except OSError as error:
            raise self._failure(error, name) from None

    def forget(self, name: str) -> None:
        _open_files.pop((self._owner, name), None)

    def close(self) -> None:
        _close_files(self._owner)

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
                    # A link to a folder is followed, unless it leads back to a folder above.
                    elif entry.is_dir() and (real := os.path.realpath(entry.path)) not in above:
                        folders.append((f"{folder}{entry.name}/", above | {real}))
        return found

    @contextmanager
    def create(self, name: str) -> Iterator[BinaryIO]:
        path = self._locate(name)
        folder, temporary = os.path.dirname(path), f"{path}.{secrets.token_hex(4)}.tmp"
        with self._errors(name):
            os.makedirs(folder, exist_ok=True)
            with temporary_file(temporary) as file:
                yield file
                file.flush()
                with _if_supported():
                    os.fsync(file.fileno())
                file.close()
                self._displace(name, lambda: os.replace(temporary, path))
            _sync_folder(folder)

    def delete(self, name: str) -> None:
        with self._errors(name), suppress(FileNotFoundError):
            self._displace(name, lambda: os.unlink(self._locate(name)))

    @contextmanager
    def lock(self) -> Iterator[object]:
        from shardrec.storage.file_lock import ProcessLock  # Importing filelock installs hooks that readers never need.

        lock = ProcessLock(self._locate(LOCK), thread_local=False)
        with self._errors(""):
            os.makedirs(self.root, exist_ok=True)
            if not lock.take():
                raise StorageError("another writer has this dataset open.", file=self.url)
        try:
            yield lock
        finally:
            lock.release()

    def _locate(self, name: str) -> str:
        return os.path.join(self.root, name.replace("/", os.sep))

    def _open(self, name: str) -> _OpenFile:
        file = _open_files.get((self._owner, name))
        if file is None:
            if excess := max(0, len(_open_files) + 1 - _descriptor_budget()):
                for oldest in list(_open_files)[:excess]:
                    _open_files.pop(oldest, None)
            file = _open_files[self._owner, name] = _OpenFile(self._locate(name))
        return file

    def _displace(self, name: str, change: Callable[[], None]) -> None:
        """Replace or delete a file. Windows refuses while it is open, so this process's readers then let go of it."""
        self.forget(name)
        try:
            change()
        except PermissionError:
            _close_files(path=self._locate(name))
            change()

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


@contextmanager
def _if_supported() -> Iterator[None]:
    """Pass over a sync that the file system does not offer. One that fails means lost data, and is raised."""
    try:
        yield
    except OSError as error:
        if error.errno not in _CANNOT_SYNC and not isinstance(error, PermissionError):
            raise


def _sync_folder(path: str) -> None:
    """Make a rename durable, where a folder can be opened for that. On Windows it cannot."""
    with _if_supported():
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
