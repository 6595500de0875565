"""Compressed files, read in any order.

A deflate stream can only be read from its start, so it is inflated once, into an anonymous temporary file.
"""

import os
import shutil
import sys
import tempfile
import threading
import weakref
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator

from shardrec.conversion.sources.files import File, cut_short, damaged
from shardrec.conversion.sources.keeping import KeptHolder
from shardrec.errors import InputError, StorageError

GZIP_OR_ZLIB, BARE = 32 + zlib.MAX_WBITS, -zlib.MAX_WBITS
_PIECE = 1 << 20
_SPARE_DISK = 256 << 20  # Inflating stops when the disk has less than this free.
_MOST_GROWTH, _GROWTH_ALLOWANCE = 100, 256 << 20

# The spools that nobody is appending to, by process id. A forked child must not append to its parent's.
_idle: "defaultdict[int, weakref.WeakSet[_Spool]]" = defaultdict(weakref.WeakSet)


def unzipped(file: File) -> File:
    """A gzip or zlib file as its plain bytes, with a cheap `read_range`. Any other file is returned as it is.

    Each call inflates the whole file to temporary disk space, which is held while the result is.
    """
    if plain_start(file.read_range(0, 4096), 4096) is None:
        return file
    holder = Inflated(file)
    return File(file.name, len(holder.fill()), file.stamp, holder)


def plain_start(start: bytes, size: int) -> bytes | None:
    """Up to `size` plain bytes from the start of a gzip or zlib stream, or None if it is neither."""
    try:
        return zlib.decompressobj(GZIP_OR_ZLIB).decompress(start, size) if len(start) > 1 else None
    except zlib.error:
        return None


def check_growth(file: File, packed_size: int, plain_size: int) -> None:
    """Refuse a file that inflates far more than real data does, before it takes the memory or the disk."""
    if plain_size > _MOST_GROWTH * packed_size + _GROWTH_ALLOWANCE:
        limit = f"{_MOST_GROWTH} times its packed size plus {_GROWTH_ALLOWANCE >> 20} MiB"
        raise InputError(f"it inflates to more than the limit of {limit}.", file=file, hint="Unpack it first.")


class Inflated(KeptHolder):
    """The plain bytes of a gzip or zlib file or, given their `crc`, of a zip member's bare deflate stream."""

    prefix, read_ahead = "", 16 << 10

    def __init__(self, packed: File, crc: int | None = None) -> None:
        super().__init__(packed, crc)
        self._packed, self._crc, self._filling = packed, crc, threading.Lock()
        self._extent: range | None = None

    def path(self, file: File) -> str:
        return str(self._packed)

    def read_range(self, file: File, offset: int, size: int) -> bytes:
        extent = self._extent or self.fill()
        if len(extent) != file.size:
            raise damaged(file, f"{len(extent):,} bytes instead of {file.size:,}")
        return self._spool.read(extent.start + offset, size)

    def fill(self) -> range:
        """Inflate the file unless that has been done, and return where its bytes lie in the spool."""
        with self._filling:
            if self._extent is None:
                try:
                    self._spool = _Spool.take()
                    self._extent = self._spool.append(self._pieces())
                except zlib.error as error:
                    raise damaged(self._packed, error) from None
                except OSError as error:
                    cause = f"cannot inflate it in {temporary_folder()}: {error.strerror or error}."
                    hint = "Set TMPDIR to a folder with room for its unpacked size, or unpack it first."
                    raise StorageError(cause, file=self._packed, hint=hint) from None
            return self._extent

    def _pieces(self) -> Iterator[bytes]:
        """The plain bytes of one stream or of several joined ones, a bounded piece at a time."""
        framing = GZIP_OR_ZLIB if self._crc is None else BARE
        inflater = zlib.decompressobj(framing)
        packed_size = plain_size = crc = 0
        with self._packed.open() as stream:
            while data := stream.read(_PIECE // 8):
                packed_size += len(data)
                while data:
                    if inflater.eof:
                        if not (data := data.lstrip(b"\0")):  # Zeros may pad the end of a stream.
                            break
                        inflater = zlib.decompressobj(framing)
                    piece = inflater.decompress(data, _PIECE)
                    plain_size += len(piece)
                    if b"ustar" in piece:  # This marks a tar's header. The limit applies to each member on its own.
                        packed_size, plain_size = len(data), 0
                    check_growth(self._packed, packed_size, plain_size)
                    if framing == BARE:
                        crc = zlib.crc32(piece, crc)
                    yield piece
                    data = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
        yield (rest := inflater.flush())
        if not inflater.eof:
            raise cut_short(self._packed)
        if self._crc not in (None, zlib.crc32(rest, crc)):
            raise damaged(self._packed, "checksum mismatch")


def temporary_folder() -> str:
    # On Linux /tmp is often held in memory, and /var/tmp is the place for large files.
    if sys.platform == "linux" and "TMPDIR" not in os.environ and os.access("/var/tmp", os.W_OK):
        return "/var/tmp"
    return os.environ.get("TMPDIR") or tempfile.gettempdir()


class _Spool:
    """An anonymous temporary file, gone with its last user. Many files share one, to spare descriptors."""

    def __init__(self) -> None:
        self._folder, self._seeking = temporary_folder(), threading.Lock()
        self._file = tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
        weakref.finalize(self, self._file.raw.close)

    @classmethod
    def take(cls) -> "_Spool":
        """A spool that only the caller may append to."""
        try:
            return _idle[os.getpid()].pop()
        except KeyError:
            return cls()

    def append(self, pieces: Iterable[bytes]) -> range:
        """Write the pieces at the end, leave the spool for others to take, and return where the pieces lie."""
        start = end = os.fstat(self._file.fileno()).st_size
        try:
            for piece in pieces:
                if shutil.disk_usage(self._folder).free < _SPARE_DISK:
                    raise OSError("the disk is nearly full")
                with self._seeking:
                    self._file.seek(end)
                    end += self._file.write(piece)
                    self._file.flush()
        except BaseException:
            self._file.raw.truncate(start)
            raise
        _idle[os.getpid()].add(self)
        return range(start, end)

    def read(self, offset: int, size: int) -> bytes:
        if size > 1 << 30:  # One system call returns under 2 GiB.
            return self.read(offset, size // 2) + self.read(offset + size // 2, size - size // 2)
        if hasattr(os, "pread"):
            return os.pread(self._file.fileno(), size, offset)
        with self._seeking:
            self._file.seek(offset)
            return self._file.read(size)
