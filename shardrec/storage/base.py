"""What shardrec needs from a place that holds files."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import BinaryIO, NamedTuple

from shardrec.errors import DamageError

LOCK = ".shardrec-lock"


class Entry(NamedTuple):
    size: int
    stamp: str  # Changes when the file does: a modification time or an ETag.


DANGLING = Entry(0, "dangling link")  # What `Store.walk` gives for a link that leads nowhere.


class Store(ABC):
    """One folder. It is picklable, and safe across threads and fork.

    Names are relative and use "/". Failures are `StorageError`s that name the file.
    """

    url: str  # The folder as messages show it, without credentials.
    gap = 128 << 10  # Ranges no further apart than this are cheaper to read as one.
    read_size = 1 << 20  # The best number of bytes to read at a time when going through a whole file.

    @property
    def reads_wait(self) -> bool:
        """Whether a read takes long however few bytes it has, as over a network."""
        return self.parallel_reads(0) > 1

    def parallel_reads(self, value_bytes: float) -> int:
        """How many reads of this size are worth having under way at once. It is 1 where reads do not wait."""
        return 1

    def path(self, name: str) -> str:
        """How messages refer to a file."""
        return f"{self.url}/{name}" if name else self.url

    @abstractmethod
    def child(self, name: str) -> "Store":
        """A subfolder, which need not exist."""

    @abstractmethod
    def read(self, name: str, offset: int, size: int) -> bytes:
        """Exactly these bytes of a file that never changes. A file that ends sooner is a `DamageError`."""

    def read_into(self, name: str, offset: int, buffer: memoryview) -> None:
        """`read`, into a buffer of bytes."""
        buffer[:] = self.read(name, offset, len(buffer))

    def read_ranges(self, name: str, offsets: Sequence[int], sizes: Sequence[int]) -> list[bytes]:
        """`read`, for many small ranges."""
        return [self.read(name, offset, size) for offset, size in zip(offsets, sizes)]

    def forget(self, name: str) -> None:  # noqa: B027
        """Drop the open handle or cached copy of a file, so that the next read sees the file as it is now."""

    def close(self) -> None:  # noqa: B027
        """Release the files that this store holds open. A later read opens them again."""

    @abstractmethod
    def read_file(self, name: str) -> bytes:
        """A whole file as it is now, never from a cache."""

    @abstractmethod
    def size(self, name: str) -> int: ...

    def entry(self, name: str) -> Entry:
        """A file's size and stamp. The stamp is empty where the store has none to give."""
        return Entry(self.size(name), "")

    @abstractmethod
    def names(self) -> list[str]:
        """The files and folders directly inside, sorted. A missing folder has none."""

    @abstractmethod
    def walk(self) -> dict[str, Entry]:
        """Every file inside, at any depth. A link that leads nowhere is `DANGLING`, and reading it fails."""

    @abstractmethod
    def create(self, name: str) -> AbstractContextManager[BinaryIO]:
        """Write a file that appears whole and durable when the block ends, or not at all.

        It replaces any file of that name. A killed process may leave `name.<anything>.tmp` behind.
        """

    @abstractmethod
    def delete(self, name: str) -> None:
        """Remove a file, if it is there."""

    @abstractmethod
    def lock(self) -> AbstractContextManager[object]:
        """Be the folder's only writer until the block ends. Raises at once if there is another."""

    def cut_short(self, name: str, end: int) -> DamageError:
        return DamageError(f"the file is cut short: it ends before byte {end:,}.", file=self.path(name))
