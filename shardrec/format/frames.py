"""Shards and indexes have one shape: a preamble, then frames of msgpack metadata and payload."""

import re
import struct
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from shardrec.errors import DamageError
from shardrec.format.packing import crc, pack, unpack

VERSION = 1
MAGIC = b"\x89SREC\r\n\x1a"
MARKER = b"SRFR"
PREAMBLE = struct.Struct("<8sII8s")  # magic, version, file number, commit
HEAD = struct.Struct("<4sIQII")  # marker, metadata size, payload size, metadata CRC, CRC of those four
INDEX = 2**32 - 1  # The file number of a commit's index.
MERGED = 2**32 - 2  # That of one index for a commit and several before it.
_SUFFIXES = {INDEX: ".index", MERGED: ".merged"}

COMMIT = "[0-9a-f]{16}"
_COMMIT = re.compile(COMMIT)
_NAME = re.compile(rf"({COMMIT})(?:-([0-9]{{5,9}})\.srec|\.index)")


@dataclass(frozen=True, order=True)
class FileId:
    """Identifies a shard or an index. Its name, preamble and checksums depend on this, so files cannot be mixed up."""

    commit: str
    number: int = INDEX

    @classmethod
    def parse(cls, name: str) -> "FileId | None":
        match = _NAME.fullmatch(name)
        return cls(match[1], int(match[2] or INDEX)) if match else None

    @property
    def name(self) -> str:
        return self.commit + _SUFFIXES.get(self.number, f"-{self.number:05d}.srec")

    @property
    def preamble(self) -> bytes:
        return PREAMBLE.pack(MAGIC, VERSION, self.number, bytes.fromhex(self.commit))


class Frame(NamedTuple):
    meta: dict[str, Any]
    payload: int  # Where in the file the payload starts.
    end: int


def frame_start(file: FileId, meta: dict[str, Any], payload_size: int = 0) -> bytes:
    """The head and the metadata of a frame. Its payload is written after them."""
    packed = pack(meta)
    head = HEAD.pack(MARKER, len(packed), payload_size, crc(packed), 0)[:-4]
    return head + struct.pack("<I", crc(file.preamble + head)) + packed


def read_frame(file: FileId, read: Callable[[int, int], bytes], offset: int, file_size: int) -> Frame:
    """Read the frame at `offset` with `read(offset, size)`. Its payload is not read, and may be cut short."""
    start = offset + HEAD.size
    if start > file_size:
        raise DamageError(f"the file is cut short at byte {file_size:,}.")
    head = read(offset, HEAD.size)
    marker, meta_size, payload_size, meta_crc, head_crc = HEAD.unpack(head)
    if marker != MARKER or crc(file.preamble + head[:-4]) != head_crc:
        raise mismatch(offset)
    if start + meta_size > file_size:
        raise DamageError(f"the file is cut short at byte {file_size:,}.")
    packed = read(start, meta_size)
    if crc(packed) != meta_crc:
        raise mismatch(start)
    meta = unpack(packed)
    if not isinstance(meta, dict):
        raise DamageError(f"the frame at byte {offset:,} has no metadata.")
    return Frame(meta, start + meta_size, start + meta_size + payload_size)


def commit_id(value: Any) -> str:
    """Check a commit inside `parsing`. File names are made from it, so it must not be able to leave the folder."""
    if not _COMMIT.fullmatch(value):
        raise ValueError(f"{value!r} is not a commit")
    return value


def mismatch(offset: int) -> DamageError:
    return DamageError(f"checksum mismatch at byte {offset:,}.")
