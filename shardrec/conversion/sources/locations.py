"""From the paths, URLs and patterns that people type to the folders and files they mean."""

import fnmatch
import glob
import os
import re
import stat
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from shardrec.conversion.sources.files import File, Folder, is_junk
from shardrec.errors import InputError, MissingFileError, StorageError
from shardrec.storage import Entry, Store, open_parent, open_store
from shardrec.storage.urls import is_web, split_query

_RANGE = re.compile(r"\{(\d+)\.\.(\d+)\}")
StorageOptions = Mapping[str, Any] | None


@dataclass(frozen=True)
class Located:
    """A folder, or one file in it."""

    store: Store
    folder: str  # Absolute, with "/", and without credentials.
    base: str = ""
    entry: Entry | None = None

    def file(self, prefix: str) -> File | None:
        return self.entry and File(prefix + self.base, *self.entry, Folder(self.store, prefix))


def locate(location: str, options: StorageOptions) -> Iterator[Located]:
    """Everything that a location names, with `{0..9}` and `*` expanded. What is absent is an error."""
    if "://" not in location:
        location = location.replace(os.sep, "/")
    path, _ = split_query(location)
    if "://" not in location and os.path.exists(location):
        yield _inspect(location, options)
    elif numbers := _RANGE.search(path):
        first, last = int(numbers[1]), int(numbers[2])
        step = 1 if first <= last else -1
        width = max(len(end) if end.startswith("0") else 1 for end in numbers.groups())
        for number in range(first, last + step, step):
            yield from locate(f"{location[: numbers.start()]}{number:0{width}}{location[numbers.end() :]}", options)
    elif "*" in path:
        url = open_store(location, options).url  # This refuses a query that the patterns below would lose.
        matches = list(_matches(path, options))
        if not matches:
            raise MissingFileError("nothing matches this pattern.", file=url)
        yield from (_inspect(match, options) for match in matches)
    else:
        yield _inspect(location, options)


def absolute(location: str, options: StorageOptions) -> str:
    if "://" in location:
        return open_store(location, options).url.rstrip("/")
    return os.path.abspath(os.path.expanduser(location)).replace(os.sep, "/").rstrip("/")


def _split(location: str) -> tuple[str, str]:
    """A location's folder and its last name. A root, such as / or C:/, keeps its slash."""
    folder, slash, base = location.rpartition("/")
    is_root = not folder or folder.endswith(":")
    return (folder + slash if is_root else folder) or ".", base


def _matches(pattern: str, options: StorageOptions) -> Iterator[str]:
    folder, base = _split(pattern.rstrip("/"))
    wanted = "*".join(map(glob.escape, base.split("*")))
    for parent in _matches(folder, options) if "*" in folder else [folder]:
        if "://" in parent or os.path.isdir(os.path.expanduser(parent)):
            for name in open_store(parent, options).names():
                hidden = is_junk(name) or (name.startswith(".") and not base.startswith("."))
                if fnmatch.fnmatchcase(name, wanted) and not hidden:
                    yield name if parent == "." else f"{parent.removesuffix('/')}/{name}"


def _inspect(location: str, options: StorageOptions) -> Located:
    whole = Located(open_store(location, options), absolute(location, options))
    folder, base = _split(split_query(location)[0])
    if "://" not in location:
        store, entry = open_store(folder, options), _local_entry(location)
    elif base and not folder.endswith("/"):
        store, base = open_parent(location, options)
        entry = _remote_entry(store, base)
    else:
        return whole
    return whole if entry is None else Located(store, absolute(folder, options), base, entry)


def _local_entry(path: str) -> Entry | None:
    """The size and stamp of a file, or None for a folder."""
    try:
        status = os.stat(os.path.expanduser(path))
    except (FileNotFoundError, NotADirectoryError):
        raise MissingFileError("there is no such file or folder.", file=path) from None
    except OSError as error:
        raise StorageError(f"{error.strerror}.", file=path) from None
    if stat.S_ISDIR(status.st_mode):
        return None
    if not stat.S_ISREG(status.st_mode):
        raise InputError("a pipe or a device cannot be a source.", file=path, hint="Save it as a file first.")
    return Entry(status.st_size, str(status.st_mtime_ns))


def _remote_entry(store: Store, name: str) -> Entry | None:
    """The size and stamp of a file, or None for a folder."""
    try:
        size, stamp = store.entry(name)
    except MissingFileError:
        size, stamp = 0, ""
    if not size:
        if is_web(store.url):
            hint = "A folder cannot be listed over HTTP: name an archive, or each file."
            raise MissingFileError("there is no such file, or it is empty.", file=store.path(name), hint=hint)
        if not store.child(name).names():
            raise MissingFileError("there is no such file or folder, or it is empty.", file=store.path(name))
        return None
    return Entry(size, stamp or _checksum(store, name, size))


def _checksum(store: Store, name: str, size: int) -> str:
    """The stamp of a file whose server gives neither an ETag nor a time."""
    checksum = 0
    for offset in range(0, size, store.read_size):
        checksum = zlib.crc32(store.read(name, offset, min(store.read_size, size - offset)), checksum)
    return str(checksum)
