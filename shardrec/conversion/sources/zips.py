"""The members of a zip file. `zipfile` lists them; reading through it would put all threads behind one lock."""

import stat
import struct
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from shardrec.conversion.sources.files import Archive, File, Member, cut_short, damaged
from shardrec.conversion.sources.inflating import BARE, Inflated, check_growth
from shardrec.conversion.sources.keeping import KeptHolder
from shardrec.errors import InputError

_LOCAL_HEADER = struct.Struct("<4s22xHH")
_ENCRYPTED, _UTF8 = 0x1, 0x800
_START = 64 << 10  # A read this near a member's start inflates it again, and needs no temporary file.


class _Place(NamedTuple):
    """Where and how a member is stored."""

    header: int
    packed_size: int
    crc: int
    method: int
    flags: int


class Zip(Archive, KeptHolder):
    """Reads members by their position, so that any number of threads can read at once."""

    def __init__(self, data: File, prefix: str) -> None:
        Archive.__init__(self, data, prefix)
        KeptHolder.__init__(self, data, prefix)
        self._inflated: dict[_Place, Inflated] = {}  # The compressed members that were read by range.

    def members(self) -> Iterator[Member]:
        """The files and symbolic links in stored order."""
        try:
            with self.data.open() as stream, zipfile.ZipFile(stream) as archive:
                entries = sorted(archive.infolist(), key=lambda entry: entry.header_offset)
        except (zipfile.BadZipFile, NotImplementedError, UnicodeDecodeError, OSError) as error:
            # The list of members comes last, so a cut file does not look like a zip at all.
            raise (cut_short(self.data) if "not a zip" in str(error) else damaged(self.data, error)) from None
        if entries and entries[0].header_offset:  # Its start is missing, or this list is that of a zip inside it.
            raise cut_short(self.data)
        for entry in entries:
            path, link = entry.filename.replace("\\", "/"), None
            if not entry.flag_bits & _UTF8:
                with suppress(UnicodeError):  # macOS writes UTF-8 names without saying so.
                    path = path.encode("cp437").decode()
            place = _Place(entry.header_offset, entry.compress_size, entry.CRC, entry.compress_type, entry.flag_bits)
            if stat.S_ISLNK(entry.external_attr >> 16):
                target = File(self.prefix + path, entry.file_size, "", self, place).read_range(0, 4096)
                link = target.decode(errors="surrogateescape")
            if not path.endswith("/"):
                yield Member(path, entry.file_size, f"{entry.CRC:08x}", place, link)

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
        if place not in self._inflated:
            if end <= _START and len(start := self._start(file, min(place.packed_size, end + 4096), end)) == end:
                return start[offset:]
            bare = Archive(self.data, self.prefix)
            packed = File(file.name, place.packed_size, file.stamp, bare, self._locate(file, 0)[0])
            self._inflated.setdefault(place, Inflated(packed, place.crc))
        return self._inflated[place].read_range(file, offset, size)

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
        if place.flags & _ENCRYPTED:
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
