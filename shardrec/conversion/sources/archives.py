"""Archives as lists of files: known by their content, and read without unpacking."""

import posixpath
import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from itertools import accumulate

from shardrec.conversion.sources.files import Archive, File, Member, cut_short, is_junk
from shardrec.conversion.sources.inflating import plain_start, unzipped
from shardrec.conversion.sources.tars import BLOCK, is_header, tar_members
from shardrec.conversion.sources.zips import Zip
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
_TAR_RECORD = 20 * BLOCK


def members(file: File, prefix: str | None = None) -> list[File] | None:
    """The files of an archive in stored order, or None if it is no archive. A name may occur more than once.

    A name is `prefix` (by default the archive's name and "/") and then `File.inner`, the path in the archive.
    Each call on a tar.gz inflates it, as `unzipped` does.
    """
    prefix = f"{file.name}/" if prefix is None else prefix
    kind = archive_kind(file)
    if kind is None:
        return None
    holder = Zip(file, prefix) if kind == "zip" else Archive(unzipped(file) if kind == "tar.gz" else file, prefix)
    tree = _Tree(file, holder.members() if isinstance(holder, Zip) else tar_members(holder.data))
    return [
        File(prefix + path, member.size, member.stamp, holder, member.place)
        for path, member in tree.files()
        if not is_junk(path)
    ]


def archive_kind(file: File) -> str | None:
    """One of "zip", "tar" and "tar.gz", or None. An archive that cannot be read is an error."""
    start = file.read_range(0, _TAR_RECORD)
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
    if file.size in (2 * BLOCK, _TAR_RECORD) and not any(start):
        return "tar"
    if file.size < BLOCK:
        raise cut_short(file)
    raise InputError("this is named as an archive, but is none.", file=file, hint="Download or copy it again.")


class _Tree:
    """An archive's members by their paths, so that its symbolic links can be followed."""

    def __init__(self, archive: File, stored: Iterable[Member]) -> None:
        self._archive = archive
        self._stored: list[tuple[str, Member]] = []
        self._by_path: dict[str, Member] = {}
        for member in stored:
            path = posixpath.normpath("/" + member.path).lstrip("/")  # This drops whatever leads out of the archive.
            if path and not (path in self._by_path and member.path.startswith("../")):
                self._stored.append((path, member))
                self._by_path[path] = member
        self._ordered = sorted(self._by_path)
        self._allowance = _MAX_LINKED + 4 * len(self._by_path)

    def files(self) -> Iterator[tuple[str, Member]]:
        """Each path with the file that it leads to. That is a dangling one if a link's target is not in the archive."""
        for path, member in self._stored:
            if member.link is None:
                yield path, member
            else:
                yield from self._follow(path, path, ())

    def _follow(self, shown: str, path: str, above: tuple[str, ...]) -> Iterator[tuple[str, Member]]:
        """The files that `path` leads to, named as if under `shown`. `above` has the links followed so far."""
        self._allowance -= 1
        if self._allowance < 0 or len(above) > _MAX_HOPS:
            raise InputError("its links to folders lead to too many files.", file=self._archive)
        real = self._resolve(path)
        # These are the paths inside the folder `real`, since the character "0" sorts right after "/".
        contents = self._ordered[bisect_left(self._ordered, f"{real}/") : bisect_left(self._ordered, f"{real}0")]
        if real in self._by_path:
            yield shown, self._by_path[real]
        elif not contents and real != ".":  # A link to the archive's top is sound, and adds no files.
            yield shown, Member(path, *DANGLING, None, None)
        elif not any(link.startswith(f"{real}/") for link in (*above, path)):
            for below in contents:
                if (alias := shown + below[len(real) :]) not in self._by_path:
                    yield from self._follow(alias, below, (*above, path))

    def _resolve(self, path: str) -> str:
        """The path without any links in it. Links that loop give an empty one."""
        for _ in range(_MAX_HOPS):
            starts = accumulate(path.split("/"), "{}/{}".format)
            link = next((start for start in starts if start in self._by_path), None)
            if link is None or (target := self._by_path[link].link) is None:
                return path
            path = posixpath.normpath(posixpath.join(posixpath.dirname(link), target + path[len(link) :]))
        return ""
