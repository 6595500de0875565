"""A reference to one source file, wherever its bytes lie."""

import io
import os
import re
import sys
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, BinaryIO, NamedTuple

from shardrec import limits
from shardrec.errors import InputError, ShardrecError
from shardrec.storage import Store
from shardrec.storage.base import DANGLING

# A file's bytes say what it is, and its suffix says whether it was meant as an image. Formats that cannot be read
# are listed too, so that such a file is reported and not passed over.
IMAGE_SUFFIXES = frozenset([
    ".avif", ".bmp", ".gif", ".j2c", ".j2k", ".jfif", ".jp2", ".jpe", ".jpeg", ".jpf", ".jpg", ".jpx", ".mpo", ".pbm",
    ".pgm", ".png", ".pnm", ".ppm", ".tif", ".tiff", ".webp",
    ".arw", ".cr2", ".cr3", ".dcm", ".dng", ".exr", ".heic", ".heif", ".hif", ".jxl", ".jxr", ".nef", ".orf", ".pcx",
    ".pef", ".qoi", ".raf", ".rw2", ".srw", ".tga",
])  # fmt: skip
ANNOTATION_SUFFIXES = frozenset([
    ".csv", ".geojson", ".h5", ".json", ".jsonl", ".mat", ".npy", ".npz", ".parquet", ".pkl", ".tsv", ".txt", ".xls",
    ".xlsx", ".xml", ".yaml", ".yml",
])  # fmt: skip
_JUNK = re.compile(r"(?:^|/)(?:\._[^/]*|__MACOSX|\.ipynb_checkpoints|\.git|\.DS_Store|[Tt]humbs\.db)(?:/|$)")


def is_junk(path: str) -> bool:
    """Whether a system or a tool left this file behind."""
    return _JUNK.search(path) is not None


@dataclass(frozen=True, slots=True, repr=False)
class File:
    """One file of a source. It is small, picklable, and safe across threads and fork."""

    name: str  # The "/" path within the source.
    size: int
    stamp: str  # Changes when the file does.
    holder: "Holder" = field(compare=False)
    place: Any = field(default=None, compare=False)  # What the holder needs to find the bytes.
    suffix: str = field(init=False, compare=False)  # In lower case, with its dot. It is kept because it is used often.

    def __post_init__(self) -> None:
        stem, dot, suffix = self.name.rpartition("/")[2].rpartition(".")
        object.__setattr__(self, "suffix", sys.intern(dot + suffix.lower()) if stem else "")

    def __reduce__(self) -> tuple[Any, ...]:
        return File, (self.name, self.size, self.stamp, self.holder, self.place)

    def __str__(self) -> str:
        return self.holder.path(self)

    def __repr__(self) -> str:
        return f"File({self.name!r})"

    @property
    def base(self) -> str:
        return self.name.rpartition("/")[2]

    @property
    def folder(self) -> str:
        return self.name.rpartition("/")[0]

    @property
    def stem(self) -> str:
        return self.base.rpartition(".")[0] or self.base

    @property
    def inner(self) -> str:
        """The path inside the folder or archive that was listed."""
        return self.name[len(self.holder.prefix) :]

    @property
    def dangles(self) -> bool:
        """Whether this is a link that leads nowhere. Reading one is an error."""
        return self.stamp == DANGLING.stamp

    def dangling_error(self) -> InputError:
        return InputError("this link leads nowhere.", file=self, hint="Restore what it links to, or remove the link.")

    def read(self) -> bytes:
        if self.dangles:
            raise self.dangling_error()
        if self.size > limits.MAX_VALUE_BYTES:
            raise InputError(f"{self.size:,} bytes is over the limit of {limits.MAX_VALUE_BYTES:,}.", file=self)
        try:
            return self.holder.read(self)
        except MemoryError:
            raise ShardrecError(f"there is not enough memory to read its {self.size:,} bytes.", file=self) from None

    def read_range(self, offset: int, size: int) -> bytes:
        """These bytes, or fewer where the file ends sooner."""
        if self.dangles:
            raise self.dangling_error()
        size = min(size, self.size - offset)
        return self.holder.read_range(self, offset, size) if size > 0 else b""

    def open(self) -> BinaryIO:
        """A buffered, seekable stream, for one thread."""
        if self.size <= 4 << 20:
            return io.BytesIO(self.read())
        return io.BufferedReader(_Stream(self), self.holder.read_ahead)

    def text(self) -> str:
        """The file as UTF-8, without a byte-order mark and with "\\n" for every line end."""
        try:
            text = self.read().decode("utf-8-sig")
        except UnicodeDecodeError as error:
            line = error.object.count(b"\n", 0, error.start) + 1
            raise InputError("this is not UTF-8 text.", file=self, line=line, hint="Save it as UTF-8.") from None
        return text.replace("\r\n", "\n").replace("\r", "\n")


class Holder(ABC):
    """A folder or an archive. It does not know its files, so that each pickles without the others."""

    prefix: str  # What the names of its files start with.
    read_ahead: int  # How many bytes are worth fetching at once.

    @abstractmethod
    def path(self, file: File) -> str:
        """How messages refer to a file."""

    @abstractmethod
    def read_range(self, file: File, offset: int, size: int) -> bytes:
        """Exactly these bytes, which lie inside the file."""

    def read(self, file: File) -> bytes:
        return self.read_range(file, 0, file.size)


class Folder(Holder):
    def __init__(self, store: Store, prefix: str) -> None:
        self.store, self.prefix = store, prefix
        self.read_ahead = 4 << 20 if store.reads_wait else store.gap

    def path(self, file: File) -> str:
        return self.store.path(file.inner)

    def read_range(self, file: File, offset: int, size: int) -> bytes:
        return self.store.read(file.inner, offset, size)

    def read(self, file: File) -> bytes:
        return self.store.read_file(file.inner)


class Archive(Holder):
    """Files that lie in `data` as they are, each from the offset that is its `place`."""

    def __init__(self, data: File, prefix: str) -> None:
        self.data, self.prefix, self.read_ahead = data, prefix, data.holder.read_ahead

    def path(self, file: File) -> str:
        path = f"{self.data}/{file.inner}"
        return path if "://" in path else path.replace("/", os.sep)

    def read_range(self, file: File, offset: int, size: int) -> bytes:
        return self.data.read_range(file.place + offset, size)


class Member(NamedTuple):
    """What an archive says of one of its files."""

    path: str
    size: int
    stamp: str
    place: Any
    link: str | None  # The target, if this is a symbolic link.


def cut_short(file: File) -> InputError:
    return InputError(f"{file} is cut short.", hint="Download or copy it again.")


def damaged(file: File, cause: object) -> InputError:
    return InputError(f"the data is damaged ({cause}).", file=file, hint="Download or copy it again.")


class _Stream(io.RawIOBase):
    """A file as a stream, through `File.read_range`."""

    def __init__(self, file: File) -> None:
        self.file, self.position = file, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self.position, self.file.size)[whence]
        if position < 0:
            raise OSError("cannot seek before the start of a file")
        self.position = position
        return position

    def readinto(self, buffer: Any) -> int:
        data = self.file.read_range(self.position, len(buffer))
        buffer[: len(data)] = data
        self.position += len(data)
        return len(data)

    def readall(self) -> bytes:
        """The rest in one read. The inherited method would make one for every few kilobytes."""
        start, self.position = self.position, max(self.position, self.file.size)
        return self.file.read_range(start, self.file.size)
