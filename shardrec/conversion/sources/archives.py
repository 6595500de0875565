"""Archives as lists of files: known by their content, and read without unpacking."""

import posixpath
import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from tarfile import RECORDSIZE

from shardrec.conversion.sources.files import Archive, File, cut_short, is_junk
from shardrec.conversion.sources.inflating import plain_start, unzipped
from shardrec.conversion.sources.tars import BLOCK, is_header, tar_members
from shardrec.conversion.sources.zips import Zip, zip_members
from shardrec.errors import InputError
from shardrec.storage.base import DANGLING

SUFFIXES = re.compile(r"(?<=.)\.(zip|tar|tgz|tar\.gz)$", re.IGNORECASE)
_UNSUPPORTED = {
    "bzip2": rb"BZh[1-9]1AY&SY",
    "xz": rb"\xfd7zXZ\x00",
    "zstd": rb"\x28\xb5\x2f\xfd(?!\x00{4})",
    "7z": rb"7z\xbc\xaf\x27\x1c",
    "rar": rb"Rar!\x1a\x07",
    "split zip": rb"PK\x07\x08PK",
}
_MAX_HOPS = 40  # The longest chain of links, as in Linux.
_MAX_LINKED = 1_000_000  # How many paths links to folders may add, beyond a few for each member.

# Each entry is a path as stored, with the file that is there or the target of its symbolic link.
_Entries = Iterable[tuple[str, File | str]]


class Members(list[File]):
    """What unpacking would give. `stored` also has those that a later member of the same path replaces."""

    stored: list[File]


def members(file: File, prefix: str | None = None) -> Members | None:
    """The files of an archive in stored order, or None if it is no archive.

    A name is `prefix` (by default the archive's name and "/") and then `File.inner`, the path in the archive.
    Each call on a tar.gz inflates it, as `unzipped` does.
    """
    prefix = f"{file.name}/" if prefix is None else prefix
    kind = archive_kind(file)
    if kind is None:
        return None
    holder = Zip(file, prefix) if kind == "zip" else Archive(unzipped(file) if kind == "tar.gz" else file, prefix)
    entries = list(_zip_entries(holder) if kind == "zip" else _tar_entries(holder))
    tree = _Tree(holder, entries)

    def named(pairs: Iterable[tuple[str, File | str]]) -> list[File]:
        return [
            found if found.inner == path else File(prefix + path, found.size, found.stamp, holder, found.place)
            for path, found in pairs
            if isinstance(found, File) and not is_junk(path)
        ]

    result = Members(named(tree.files()))
    repeats = len(tree.entries) < len(entries)
    result.stored = named((_inside(path), entry) for path, entry in entries) if repeats else list(result)
    return result


def archive_kind(file: File) -> str | None:
    """One of "zip", "tar" and "tar.gz", or None. An archive that cannot be read is an error."""
    start = file.read_range(0, RECORDSIZE)
    plain = plain_start(start, BLOCK)
    if is_header(start[:BLOCK]):
        return "tar"
    if start.startswith((b"PK\3\4", b"PK\5\6")):
        return "zip"
    if plain and is_header(plain):
        return "tar.gz"
    for kind, magic in _UNSUPPORTED.items():
        if re.match(magic, start):
            hint = "Unpack it first, or pack it as zip, tar or tar.gz."
            raise InputError(f"{kind} archives are not supported.", file=file, hint=hint)
    if not SUFFIXES.search(file.base) or (plain and len(plain) == BLOCK):
        return None
    # Passing over a failed download would lose its samples without a word.
    if file.size in (2 * BLOCK, RECORDSIZE) and not any(start):
        return "tar"
    if file.size < BLOCK:
        raise cut_short(file)
    raise InputError("this is named as an archive, but is none.", file=file, hint="Download or copy it again.")


def _zip_entries(holder: Archive) -> _Entries:
    for path, size, place, is_link in zip_members(holder.data):
        file = File(holder.prefix + path, size, f"{place.crc:08x}", holder, place)
        yield path, file.read_range(0, 4096).decode(errors="surrogateescape") if is_link else file


def _tar_entries(holder: Archive) -> _Entries:
    seen: dict[str, File | str] = {}
    for member in tar_members(holder.data):
        path = member.name
        if member.isfile():
            seen[path] = File(holder.prefix + path, member.size, holder.data.stamp, holder, member.offset_data)
        elif member.issym():
            seen[path] = member.linkname
        elif member.linkname in seen:
            seen[path] = seen[member.linkname]
        else:  # A hard link's target is counted from the archive's top, and a symbolic link's from its own folder.
            seen[path] = posixpath.join("../" * _inside(path).count("/"), member.linkname)
        yield path, seen[path]


def _inside(path: str) -> str:
    """A stored path without whatever would lead out of the archive."""
    return posixpath.normpath("/" + path).lstrip("/")


class _Tree:
    """What unpacking would give: a later member replaces one of the same path, and links lead somewhere."""

    def __init__(self, archive: Archive, entries: _Entries) -> None:
        self.archive = archive
        self.entries: dict[str, File | str] = {}
        for stored, entry in entries:
            path = _inside(stored)
            if path and not (path in self.entries and stored.startswith("../")):
                self.entries[path] = entry
        self.ordered = sorted(self.entries)
        self.allowance = _MAX_LINKED + 4 * len(self.entries)

    def files(self) -> Iterator[tuple[str, File]]:
        """Each path with its file. A link whose target is not in the archive gives a file that `dangles`."""
        for path, entry in self.entries.items():
            if isinstance(entry, File):
                yield path, entry
            else:
                for shown, file in self._follow(path, path, ()):
                    if shown == path or shown not in self.entries:  # A stored member wins over one reached by a link.
                        yield shown, file

    def _follow(self, shown: str, path: str, above: tuple[str, ...]) -> Iterator[tuple[str, File]]:
        """The files that `path` leads to, named as if under `shown`. `above` has the links followed so far."""
        self.allowance -= 1
        if self.allowance < 0 or len(above) > _MAX_HOPS:
            raise InputError("its links to folders lead to too many files.", file=self.archive.data)
        real = self._resolve(path)
        if real == "":
            return  # It leads to the archive's top, whose files are all listed anyway.
        if isinstance(entry := self.entries.get(real or ""), File):
            yield shown, entry
            return
        # The character "0" sorts right after "/".
        contents = self.ordered[bisect_left(self.ordered, f"{real}/") : bisect_left(self.ordered, f"{real}0")]
        if real is None or not contents:
            yield shown, File(self.archive.prefix + shown, *DANGLING, self.archive)
        elif not any(link.startswith(f"{real}/") for link in (*above, path)):
            for below in contents:
                yield from self._follow(shown + below[len(real) :], below, (*above, path))

    def _resolve(self, path: str) -> str | None:
        """The path without any links in it, or None if they loop or leave the archive."""
        done: list[str] = []
        rest, hops = path.split("/")[::-1], 0
        while rest:
            part = rest.pop()
            if part == "..":
                if not done:
                    return None
                done.pop()
            elif isinstance(target := self.entries.get("/".join([*done, part])), str):
                if (hops := hops + 1) > _MAX_HOPS or target.startswith("/"):
                    return None
                rest += target.split("/")[::-1]
            elif part not in ("", "."):
                done.append(part)
        return "/".join(done)
