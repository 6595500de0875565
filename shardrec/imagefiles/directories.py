"""TIFF's tag directories, which EXIF uses too."""

import io
import struct
from collections.abc import Collection, Iterator

import numpy as np

from shardrec.imagefiles.decoded import take

Tags = dict[int, np.ndarray]

ORIENTATION = 274
_MAX_ENTRIES = 4096
_TEXT, _LONG, _RATIONAL, _BYTES = 2, 4, 5, 7
# These are the types of value that hold integers or text, by their numbers in the TIFF standard.
_TYPES = {1: "u1", 2: "u1", 3: "u2", 4: "u4", 5: "2u4", 7: "u1", 8: "u2", 9: "u4", 13: "u4", 16: "u8", 18: "u8"}


def byte_order(data: bytes) -> str:
    return "<" if data[:2] == b"II" else ">"


def read(data: bytes, wanted: Collection[int], first: int | None = None) -> Iterator[Tags]:
    """The wanted tags of each directory, as arrays of unsigned integers. The chain starts at byte `first`, if given."""
    order = byte_order(data)
    big = b"+" in data[2:4]
    word = struct.Struct(order + ("Q" if big else "I"))
    counter = struct.Struct(order + ("Q" if big else "H"))
    entry = struct.Struct(order + ("HHQ8s" if big else "HHI4s"))
    start = first or word.unpack(take(data, word.size, word.size))[0]
    seen = {0}
    while start not in seen:
        seen.add(start)
        (entries,) = counter.unpack(take(data, start, counter.size))
        if entries > _MAX_ENTRIES:
            raise ValueError(f"a directory claims {entries} tags")
        tags = {}
        for tag, kind, count, value in entry.iter_unpack(take(data, start + counter.size, entries * entry.size)):
            if tag in wanted and kind in _TYPES and count:
                dtype = np.dtype(order + _TYPES[kind])
                size, (offset,) = count * dtype.itemsize, word.unpack(value)
                if size > word.size:
                    if kind == _TEXT and offset + size > len(data):  # No pixel depends on text.
                        continue
                    value = take(data, offset, size)
                tags[tag] = np.frombuffer(value, dtype, count)
        yield tags
        (start,) = word.unpack(take(data, start + counter.size + entries * entry.size, word.size))


def replace(file: io.BytesIO, tags: Tags) -> None:
    """Make `tags` the only directory of a TIFF file, and rewind it. No pixels move, so their offsets stay true."""
    signature = file.getvalue()[:2]
    order, entries = byte_order(signature), []
    file.seek(0, io.SEEK_END)
    for tag, array in sorted(tags.items()):
        is_bytes = array.itemsize == 1 and len(array) > 8
        kind = _BYTES if is_bytes else _RATIONAL if array.ndim == 2 else _LONG
        value = array.astype("u1" if is_bytes else order + "u4").tobytes()
        if len(value) > 4:
            value = struct.pack(order + "I", _append(file, value))
        entries.append(struct.pack(order + "HHI4s", tag, kind, len(array), value))
    start = _append(file, struct.pack(order + "H", len(entries)) + b"".join(entries) + bytes(4))
    file.seek(0)
    file.write(signature + struct.pack(order + "HI", 42, start))
    file.seek(0)


def _append(file: io.BytesIO, value: bytes) -> int:
    """Write at the next even offset, as TIFF requires, and return that offset."""
    file.write(bytes(file.tell() % 2) + value)
    return file.tell() - len(value)


def orientation(tags: Tags) -> int:
    value = int(tags[ORIENTATION].flat[0]) if ORIENTATION in tags else 1
    return value if 1 <= value <= 8 else 1


def exif_orientation(exif: bytes | memoryview) -> int:
    """The orientation in an EXIF block; 1 if it has none or is broken."""
    if not exif:
        return 1
    try:
        return orientation(next(read(bytes(exif).removeprefix(b"Exif\0\0"), [ORIENTATION]), {}))
    except (EOFError, ValueError):
        return 1
