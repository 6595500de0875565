"""Compressed files, read in any order.

A deflate stream has no way in but its start. Checkpoints of the inflater cost 40 KB each, so either memory
or the time of a read would grow with the file. Instead it is inflated once, into an anonymous temporary file.
"""

import os
import secrets
import shutil
import sys
import tempfile
import threading
import weakref
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from shardrec.conversion.sources.files import File, Holder, cut_short, damaged
from shardrec.errors import InputError, StorageError

GZIP_OR_ZLIB, BARE = 32 + zlib.MAX_WBITS, -zlib.MAX_WBITS
_PIECE = 1 << 20
_SPARE_DISK = 256 << 20  # Inflating stops when the disk has less than this free.
_KEEP_SECONDS = 600
_MOST_GROWTH, _GROWTH_ALLOWANCE = 100, 256 << 20


def unzipped(file: File) -> File:
    """A gzip or zlib file as its plain bytes, with a cheap `read_range`. Any other file is returned as it is.

    Each call inflates the whole file to temporary disk space, which is held while the result is.
    """
    if plain_start(file.read_range(0, 4096), 4096) is None:
        return file
    holder = inflated(file, GZIP_OR_ZLIB, None, new_token())
    return File(file.name, holder.fill()[2], file.stamp, holder)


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


def _pieces(packed: File, framing: int) -> Iterator[bytes]:
    """The plain bytes of one stream or of several joined ones, a bounded piece at a time."""
    inflater = zlib.decompressobj(framing)
    packed_size = plain_size = 0
    with packed.open() as stream:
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
                check_growth(packed, packed_size, plain_size)
                yield piece
                data = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
    yield inflater.flush()
    if not inflater.eof:
        raise cut_short(packed)


class Inflated(Holder):
    """The plain bytes of one compressed file. Each process that reads them inflates them once."""

    prefix, read_ahead = "", 16 << 10

    def __init__(self, packed: File, framing: int, crc: int | None, token: str) -> None:
        self.packed, self.framing, self.crc, self.token = packed, framing, crc, token
        self.filling = threading.Lock()
        self._extent: tuple[_Spool, int, int] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return inflated, (self.packed, self.framing, self.crc, self.token)

    def path(self, file: File) -> str:
        return str(self.packed)

    def read_range(self, file: File, offset: int, size: int) -> bytes:
        spool, start, length = self._extent or self.fill()
        if length != file.size:
            raise damaged(file, f"{length:,} bytes instead of {file.size:,}")
        return spool.read(start + offset, size)

    def fill(self) -> tuple["_Spool", int, int]:
        """Where the plain bytes lie: a spool, an offset and a size."""
        with self.filling:
            if self._extent is None:
                try:
                    self._extent = _spooled(self._checked())
                except zlib.error as error:
                    raise damaged(self.packed, error) from None
                except OSError as error:
                    raise StorageError(
                        f"cannot inflate it in {_temporary_folder()}: {error.strerror or error}.",
                        file=self.packed,
                        hint="Set TMPDIR to a folder with room for its unpacked size, or unpack it first.",
                    ) from None
            return self._extent

    def _checked(self) -> Iterator[bytes]:
        crc = 0
        for piece in _pieces(self.packed, self.framing):
            if self.crc is not None:
                crc = zlib.crc32(piece, crc)
            yield piece
        if self.crc not in (None, crc):
            raise damaged(self.packed, "checksum mismatch")


def _temporary_folder() -> str:
    # On Linux /tmp is often held in memory, and /var/tmp is the place for large files.
    if sys.platform == "linux" and "TMPDIR" not in os.environ and os.access("/var/tmp", os.W_OK):
        return "/var/tmp"
    return os.environ.get("TMPDIR") or tempfile.gettempdir()


class _Spool:
    """An anonymous temporary file, gone with its last user. Many files share one, to spare descriptors."""

    def __init__(self) -> None:
        self.folder = _temporary_folder()
        self.raw = tempfile.TemporaryFile(buffering=0, dir=self.folder)  # noqa: SIM115
        self.end, self.seeking = 0, threading.Lock()
        weakref.finalize(self, self.raw.close)

    def append(self, data: bytes) -> None:
        if shutil.disk_usage(self.folder).free < _SPARE_DISK:
            raise OSError("the disk is nearly full")
        rest = memoryview(data)
        with self.seeking:
            self.raw.seek(self.end)
            while rest:
                rest = rest[self.raw.write(rest) :]
        self.end += len(data)

    def read(self, offset: int, size: int) -> bytes:
        if size > 1 << 30:  # One system call returns under 2 GiB.
            return self.read(offset, size // 2) + self.read(offset + size // 2, size - size // 2)
        if hasattr(os, "pread"):
            return os.pread(self.raw.fileno(), size, offset)
        with self.seeking:
            self.raw.seek(offset)
            return self.raw.read(size)


def _spooled(pieces: Iterable[bytes]) -> tuple[_Spool, int, int]:
    """Append the pieces to a spool that no other thread is using. Returns it, with their offset and size."""
    spool = None
    with suppress(IndexError):
        while spool is None:
            spool = _process.idle.pop()()
    spool = spool or _Spool()
    start = spool.end
    try:
        for piece in pieces:
            spool.append(piece)
        return spool, start, spool.end - start
    except BaseException:
        with spool.seeking:
            spool.end = spool.raw.truncate(start)
        raise
    finally:
        _process.idle.append(weakref.ref(spool))


class _InflatedFiles:
    """What this process has inflated."""

    def __init__(self, alive: dict[str, Inflated]) -> None:
        self.token, self.lock = secrets.token_hex(8), threading.Lock()
        self.alive = weakref.WeakValueDictionary(alive)
        self.idle: list[weakref.ref[_Spool]] = []  # The spools that no thread is appending to.
        self.kept: set[Inflated] = set()
        self.timer: threading.Timer | None = None

    def keep(self, holder: Inflated) -> None:
        """Keep a file inflated for a worker's next task, until no task has come for a while."""
        self.kept.add(holder)
        if self.timer:
            self.timer.cancel()
        self.timer = threading.Timer(_KEEP_SECONDS, self.kept.clear)
        self.timer.daemon = True
        self.timer.start()


_process = _InflatedFiles({})


def new_token() -> str:
    """A name for some plain bytes that all processes can use."""
    return _process.token + secrets.token_hex(8)


def inflated(packed: File, framing: int, crc: int | None, token: str) -> Inflated:
    """This process's one holder for a token. Nothing is read yet."""
    with _process.lock:
        holder = _process.alive.setdefault(token, Inflated(packed, framing, crc, token))
        if not token.startswith(_process.token):
            _process.keep(holder)
        return holder


def _after_fork() -> None:
    """A child reads its parent's spools but appends to its own, and inherits no lock that is held."""
    global _process
    _process = _InflatedFiles(dict(_process.alive))
    for holder in _process.alive.values():
        holder.filling = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
