"""The members of a tar file. `tarfile` takes a cut or a damaged header for the end, so the end is checked here."""

import tarfile
from collections.abc import Iterator
from itertools import islice
from typing import BinaryIO

from shardrec.conversion.sources.files import File, cut_short, damaged
from shardrec.errors import InputError

BLOCK = tarfile.BLOCKSIZE
_AT_ONCE = 4096  # A `TarFile` keeps every member it has seen, so a new one takes over after this many.


def is_header(block: bytes) -> bool:
    try:
        return bool(tarfile.TarInfo.frombuf(block, "utf-8", "surrogateescape"))
    except tarfile.HeaderError:
        return False


def tar_members(tar: File) -> Iterator[tarfile.TarInfo]:
    """The files and links in stored order, with those of any archives that were joined on behind the first."""
    with tar.open() as stream:
        while _skip_to_header(tar, stream):
            for member in _next_members(tar, stream):
                if member.issparse():
                    cause = f"'{member.name}' is stored as a sparse file."
                    raise InputError(cause, file=tar, hint="Unpack the archive first.")
                if member.isfile() or member.islnk() or member.issym():
                    yield member


def _next_members(tar: File, stream: BinaryIO) -> list[tarfile.TarInfo]:
    """At least one member. The stream is left behind the last."""
    try:
        with tarfile.TarFile(fileobj=stream, encoding="utf-8") as archive:
            members = list(islice(archive, _AT_ONCE))
    except (tarfile.TarError, ValueError, OverflowError, MemoryError, RecursionError) as error:
        raise (cut_short(tar) if stream.tell() >= tar.size else damaged(tar, error)) from None
    if any(member.size < 0 for member in members):
        raise damaged(tar, "a negative size")
    last = members[-1]
    has_data = not (last.isdir() or last.islnk() or last.issym() or last.isdev())
    padded_size = last.size + -last.size % BLOCK if has_data else 0
    stream.seek(min(last.offset_data + padded_size, tar.size))
    return members


def _skip_to_header(tar: File, stream: BinaryIO) -> bool:
    """Move past any blocks of zeros, and say whether a header follows. Only such blocks may end the file."""
    block, zeros = stream.read(BLOCK), bytes(BLOCK)
    if len(block) < BLOCK:
        raise cut_short(tar)
    while block == zeros:
        block = stream.read(BLOCK)
    if is_header(block):
        stream.seek(stream.tell() - BLOCK)
        return True
    if any(block):
        raise damaged(tar, f"a bad header before byte {stream.tell():,}")
    return False
