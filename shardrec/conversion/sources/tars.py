"""The members of a tar file, in the ustar, GNU, pax and V7 formats.

`tarfile` is three times slower, and takes a cut or a damaged header for the end of the archive.
"""

import struct
from collections.abc import Iterator
from typing import BinaryIO

from shardrec.conversion.sources.files import File, Member, cut_short, damaged
from shardrec.errors import InputError

BLOCK = 512
_HEADER = struct.Struct("100s24x12s20xc100s6s82x155s12x")  # The name, size, type, link, magic and folder.
_FILE, _HARD_LINK, _SYMBOLIC_LINK, _SPARSE, _WITHOUT_DATA = b"\x0007", b"1", b"2", b"S", b"123456"
_EXTENSIONS = b"xXgLK"  # Headers of these types hold what does not fit into the next member's own.
_MAX_EXTENSION = 16 << 20


def is_header(block: bytes) -> bool:
    checksum = block[148:156]
    try:
        return len(block) == BLOCK and _number(checksum) == sum(block) - sum(checksum) + 8 * ord(" ")
    except ValueError:
        return False


def tar_members(tar: File) -> list[Member]:
    """The files and links in stored order, with those of any archives that were joined on behind the first."""
    with tar.open() as stream:
        try:
            return list(_members(tar, stream))
        except InputError:
            raise
        except ValueError:
            raise damaged(tar, f"a bad header before byte {stream.tell():,}") from None


def _members(tar: File, stream: BinaryIO) -> Iterator[Member]:
    extended: dict[bytes, bytes] = {}
    seen: dict[str, Member] = {}
    while header := _next_header(tar, stream):
        name, digits, kind, link, magic, folder = _HEADER.unpack(header)
        offset, size = stream.tell(), _number(digits)
        if kind in _EXTENSIONS:
            if not 0 <= size <= _MAX_EXTENSION:
                raise ValueError
            extended |= _extension(kind, stream.read(size))
        else:
            size = 0 if kind in _WITHOUT_DATA else int(extended.get(b"size", size))
            if magic == b"ustar\0" and folder[0]:
                name = folder.partition(b"\0")[0] + b"/" + name
            path, target = _text(extended.get(b"path", name)), _text(extended.get(b"linkpath", link))
            if kind == _SPARSE or b"GNU.sparse.major" in extended or b"GNU.sparse.size" in extended:
                raise InputError(f"'{path}' is stored as a sparse file.", file=tar, hint="Unpack the archive first.")
            if kind == _HARD_LINK and target in seen:
                yield seen[target]._replace(path=path)
            elif kind in _FILE + _HARD_LINK + _SYMBOLIC_LINK and not path.endswith("/"):
                link = None if kind in _FILE else target if kind == _SYMBOLIC_LINK else "/"  # "/" leads nowhere.
                seen[path] = Member(path, size, tar.stamp, offset, link)
                yield seen[path]
            extended = {}
        if size < 0:
            raise ValueError
        stream.seek(min(offset + size + -size % BLOCK, tar.size))


def _next_header(tar: File, stream: BinaryIO) -> bytes | None:
    """The next header, after any blocks of zeros. Only such blocks may end the file, and then it is None."""
    block, zeros = stream.read(BLOCK), bytes(BLOCK)
    if len(block) < BLOCK:
        raise cut_short(tar)
    while block == zeros:
        block = stream.read(BLOCK)
    if is_header(block):
        return block
    if any(block):
        raise ValueError
    return None


def _extension(kind: bytes, data: bytes) -> dict[bytes, bytes]:
    """GNU's long path or link, or pax's records, each of which is "<length> <key>=<value>\\n"."""
    if kind in b"LK":
        return {b"path" if kind == b"L" else b"linkpath": data}
    found, start = {}, 0
    while kind != b"g" and (space := data.find(b" ", start)) > 0:
        end = start + int(data[start:space])
        if end <= space:
            raise ValueError
        key, _, value = data[space + 1 : end - 1].partition(b"=")
        found[key], start = value, end
    return found


def _number(digits: bytes) -> int:
    if digits[0] == 0x80:  # This is GNU's form for 8 GiB and more.
        return int.from_bytes(digits[1:])
    return int(digits.partition(b"\0")[0].strip() or b"0", 8)


def _text(field: bytes) -> str:
    return field.partition(b"\0")[0].decode(errors="surrogateescape")
