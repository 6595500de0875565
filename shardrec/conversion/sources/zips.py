"""The members of a zip file. `zipfile` lists them; reading through it would put all threads behind one lock."""

import stat
import struct
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from shardrec.conversion.sources.files import Archive, File, cut_short, damaged
from shardrec.conversion.sources.inflating import BARE, Inflated, check_growth, inflated, new_token
from shardrec.errors import InputError

_LOCAL_HEADER = struct.Struct("<4s22xHH")
_ENCRYPTED, _UTF8 = 0x1, 0x800
_START = 64 << 10  # A read this near a member's start inflates it again, and needs no temporary file.


class ZipPlace(NamedTuple):
    """Where and how a member is stored."""

    header: int
    packed_size: int
    crc: int
    method: int
    encrypted: bool


def zip_members(data: File) -> Iterator[tuple[str, int, ZipPlace, bool]]:
    """Each file's path, size and place, and whether it is a symbolic link, in stored order."""
    try:
        with data.open() as stream, zipfile.ZipFile(stream) as archive:
            entries = sorted(archive.infolist(), key=lambda entry: entry.header_offset)
    except (zipfile.BadZipFile, NotImplementedError, UnicodeDecodeError, OSError) as error:
        # The list of members comes last, so a cut file does not look like a zip at all.
        raise (cut_short(data) if "not a zip" in str(error) else damaged(data, error)) from None
    if entries and entries[0].header_offset > 0:  # That was the list of a zip stored inside this one.
        raise cut_short(data)
    if entries and entries[0].header_offset < 0:
        raise damaged(data, "its start is missing")
    for entry in entries:
        path = entry.filename.replace("\\", "/")
        if not entry.flag_bits & _UTF8:
            with suppress(UnicodeError):  # macOS writes UTF-8 names without saying so.
                path = path.encode("cp437").decode()
        if not path.endswith("/"):
            encrypted = bool(entry.flag_bits & _ENCRYPTED)
            place = ZipPlace(entry.header_offset, entry.compress_size, entry.CRC, entry.compress_type, encrypted)
            yield path, entry.file_size, place, stat.S_ISLNK(entry.external_attr >> 16)


class Zip(Archive):
    """Reads members by their position, so that any number of threads can read at once."""

    def __init__(self, data: File, prefix: str, token: str | None = None) -> None:
        super().__init__(data, prefix)
        self.token = token or new_token()
        self.inflated: dict[ZipPlace, Inflated] = {}  # The compressed members that were read by range.

    def __reduce__(self) -> tuple[Any, ...]:
        return Zip, (self.data, self.prefix, self.token)

    def read(self, file: File) -> bytes:
        data = self._start(file, file.place.packed_size, file.size + 1)
        if len(data) != file.size or zlib.crc32(data) != file.place.crc:
            raise damaged(file, "checksum mismatch")
        return data

    def read_range(self, file: File, offset: int, size: int) -> bytes:
        place, end = file.place, offset + size
        if size == file.size:
            return self.read(file)
        if place.method == zipfile.ZIP_STORED:
            return self.data.read_range(self._locate(file, 0)[0] + offset, size)
        if place not in self.inflated:
            if end <= _START and len(start := self._start(file, min(place.packed_size, end + 4096), end)) == end:
                return start[offset:]
            bare = Archive(self.data, self.prefix)
            packed = File(file.name, place.packed_size, file.stamp, bare, self._locate(file, 0)[0])
            self.inflated[place] = inflated(packed, BARE, place.crc, f"{self.token}-{place.header}")
        return self.inflated[place].read_range(file, offset, size)

    def _start(self, file: File, packed_size: int, limit: int) -> bytes:
        """At most `limit` plain bytes, from the first `packed_size` stored ones."""
        data = self._locate(file, packed_size)[1]
        if file.place.method == zipfile.ZIP_STORED:
            return bytes(data)
        try:
            return zlib.decompressobj(BARE).decompress(data, limit)
        except zlib.error as error:
            raise damaged(file, error) from None

    def _locate(self, file: File, size: int) -> tuple[int, memoryview]:
        """Where a member's stored bytes start, and the first `size` of them: as a rule in one request."""
        place = file.place
        if place.encrypted:
            raise InputError("the file is encrypted.", file=file, hint="Unpack the archive with its password first.")
        if place.method not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            cause = f"zip compression method {place.method} is not supported."
            raise InputError(cause, file=file, hint="Unpack the archive first.")
        check_growth(file, place.packed_size, file.size)
        data = self.data.read_range(place.header, size + 512)
        if len(data) < _LOCAL_HEADER.size or not data.startswith(b"PK\3\4"):
            raise damaged(file, "a bad header")
        skip = _LOCAL_HEADER.size + sum(_LOCAL_HEADER.unpack_from(data)[1:])
        if len(data) < skip + size:
            data = self.data.read_range(place.header, skip + size)
        return place.header + skip, memoryview(data)[skip : skip + size]
