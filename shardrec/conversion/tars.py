"""The members of a tar file.

`tarfile` takes a cut or a damaged header for the end of the archive, and is about three times slower.
"""

import struct
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

from shardrec.conversion.files import File, cut_short, damaged
from shardrec.errors import InputError

BLOCK = 512
RECORD = 20 * BLOCK  # An archive is padded to a multiple of this.
_HEADER = struct.Struct("100s24x12s20xc100s6s82x155s12x")
_MAX_EXTENSION = 16 << 20


class Member(NamedTuple):
    path: str
    offset: int
    size: int
    hard_link: str | None
    soft_link: str | None


def is_header(block: bytes) -> bool:
    try:
        return len(block) == BLOCK and _number(block[148:156]) == sum(block) - sum(block[148:156]) + 8 * ord(" ")
    except ValueError:
        return False


def tar_members(tar: File) -> Iterator[Member]:
    """Files and links in stored order, from the ustar, GNU, pax and V7 formats."""
    with tar.open() as stream:
        try:
            yield from _members(tar, stream)
        except InputError:
            raise
        except ValueError:
            raise damaged(tar, f"a bad header before byte {stream.tell():,}") from None


def _members(tar: File, stream: BinaryIO) -> Iterator[Member]:
    extended: dict[bytes, bytes] = {}  # What earlier headers said of the next member.
    while header := _next_header(tar, stream):
        name, digits, kind, link, magic, folder = _HEADER.unpack(header)
        is_extension = kind in b"xXgLK"
        offset, size = stream.tell(), _number(digits)
        if not is_extension:
            size = 0 if kind in b"123456" else int(extended.get(b"size", size))
        if size < 0 or (is_extension and size > _MAX_EXTENSION):
            raise ValueError
        if offset + size > tar.size:
            raise cut_short(tar)
        if is_extension:
            extended |= _extension(kind, stream.read(size))
        else:
            if magic == b"ustar\0" and folder[0]:
                name = folder.partition(b"\0")[0] + b"/" + name
            path, target = _text(extended.get(b"path", name)), _text(extended.get(b"linkpath", link))
            if kind == b"S" or b"GNU.sparse.major" in extended or b"GNU.sparse.size" in extended:
                raise InputError(f"'{path}' is stored as a sparse file.", file=tar, hint="Unpack the archive first.")
            if kind in b"\x000127" and not path.endswith("/"):
                yield Member(path, offset, size, target if kind == b"1" else None, target if kind == b"2" else None)
            extended = {}
        stream.seek(offset + size + -size % BLOCK)


def _next_header(tar: File, stream: BinaryIO) -> bytes | None:
    """None at the end. Zeros mark it, unless another archive was joined on behind them."""
    block, zeros = stream.read(BLOCK), bytes(BLOCK)
    if len(block) < BLOCK:
        raise cut_short(tar)
    ended = block == zeros
    while block == zeros:
        block = stream.read(BLOCK)
    if is_header(block):
        return block
    if ended and not block.strip(b"\0"):
        return None
    raise ValueError


def _extension(kind: bytes, data: bytes) -> dict[bytes, bytes]:
    if kind in b"LK":
        return {b"path" if kind == b"L" else b"linkpath": data}
    found, start = {}, 0
    while kind != b"g" and start < len(data) and data[start]:  # Each record is "<length> <key>=<value>\n".
        space = data.index(b" ", start)
        end = start + int(data[start:space])
        if end <= space:
            raise ValueError
        key, _, value = data[space + 1 : end - 1].partition(b"=")
        found[key], start = value, end
    return found


def _number(digits: bytes) -> int:
    if digits[0] == 0x80:  # GNU's form for 8 GiB and more.
        return int.from_bytes(digits[1:])
    return int(digits.partition(b"\0")[0].strip() or b"0", 8)


def _text(field: bytes) -> str:
    return field.partition(b"\0")[0].decode(errors="surrogateescape")
