"""One view of the folders, archives and files that a conversion reads."""

import hashlib
import os
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial

from shardrec.conversion.sources.archives import SUFFIXES, archive_kind, members
from shardrec.conversion.sources.files import ANNOTATION_SUFFIXES, IMAGE_SUFFIXES, File, Folder, is_junk
from shardrec.conversion.sources.locations import Located, StorageOptions, absolute, locate
from shardrec.conversion.sources.references import Finder
from shardrec.errors import UsageError

_TYPICAL_FILE_BYTES = 1 << 20
_MOST_PARALLEL_READS = 8


class _Contents:
    """The files of one folder or archive, listed on first use, and once however many locations lead to it."""

    def __init__(self, prefix: str, lister: Callable[[], list[File] | None]) -> None:
        self.prefix, self._lister = prefix, lister
        self.listed: list[File] = []

    @cached_property
    def by_name(self) -> dict[str, File]:
        self.listed = self._lister() or []
        return {file.name: file for file in self.listed if not _is_lost_link(file)}

    @cached_property
    def files(self) -> list[File]:
        return list(self.by_name.values())


@dataclass(frozen=True)
class Root:
    """One location. `given` is set where that is an ordinary file, not a folder or an archive."""

    label: str  # The location as it was typed, with "/" on every system.
    given: File | None
    _listing: _Contents = field(repr=False)

    @property
    def name(self) -> str:
        """The folder that the names of all its files start with."""
        return self._listing.prefix[:-1]

    @property
    def files(self) -> list[File]:
        """A folder's files by name, or an archive's in stored order. A given file's folder is listed on first use."""
        return self._listing.files

    @property
    def stored(self) -> list[File]:
        """`files`, and also a tar's members that a later one of the same path hides."""
        return [file for file in self._listing.listed if not _is_lost_link(file)]


class Source:
    """The files in some folders and archives, without junk and without the folder `exclude`.

    A name starts with that of its folder or archive. Where two locations have the same, the folder
    above each, or else a number, goes in front.
    """

    def __init__(
        self,
        locations: Sequence[str | os.PathLike[str]],
        storage_options: StorageOptions = None,
        exclude: str | None = None,
    ) -> None:
        if not locations:
            raise UsageError("no source was given.")
        found = [each for location in locations for each in locate(os.fspath(location), storage_options)]
        archives = [file if (file := each.file("")) and archive_kind(file) else None for each in found]
        paths = [f"{each.folder}/{each.base}" if archive else each.folder for each, archive in zip(found, archives)]
        prefixes = _prefixes({path: archive is not None for path, archive in zip(paths, archives)})
        # A folder that is given itself is not listed again as part of one that contains it.
        apart = {each.folder for each in found if not each.base}
        apart |= set() if exclude is None else {absolute(os.fspath(exclude), storage_options)}

        listings: dict[str, _Contents] = {}
        self.roots: list[Root] = []
        for each, archive, path in zip(found, archives, paths):
            prefix = prefixes[path]
            lister = partial(members, archive, prefix) if archive else partial(_walk, each, prefix, apart)
            listing = listings.setdefault(path, _Contents(prefix, lister))
            given = None if archive else each.file(prefix)
            self.roots.append(Root(each.store.path(each.base).replace(os.sep, "/"), given, listing))
        # Folders and archives are listed now, so that a broken one is refused whichever files a converter asks for.
        for root in self.roots:
            _ = root.given or root.files
        self._listings = {listing.prefix: listing for listing in listings.values()}
        parallel_reads = max(each.store.parallel_reads(_TYPICAL_FILE_BYTES) for each in found)
        self.parallel_reads = min(parallel_reads, _MOST_PARALLEL_READS)  # It is above 1 where reads have to wait.
        self._given = {root.given.name: root.given for root in self.roots if root.given}

    @property
    def label(self) -> str:
        """How messages refer to the whole source."""
        labels = [root.label for root in self.roots]
        return ", ".join(labels) if len(labels) <= 3 else f"{labels[0]} and {len(labels) - 1:,} more"

    @cached_property
    def files(self) -> list[File]:
        """The files of all roots, each once."""
        return [file for listing in self._listings.values() for file in listing.files]

    def given(self, *suffixes: str) -> list[File]:
        """The ordinary files that were named as locations; only those with these suffixes, if any are stated."""
        return [file for file in self._given.values() if not suffixes or file.suffix in suffixes]

    def get(self, name: str) -> File | None:
        """The file of exactly this name."""
        if name in self._given:
            return self._given[name]
        first, _, rest = name.partition("/")
        listing = self._listings.get(f"{first}/") or self._listings.get(f"{first}/{rest.partition('/')[0]}/")
        return listing.by_name.get(name) if listing else None

    def find(self, reference: str, near: str = "") -> File | None:
        """The file that a path in an annotation file means, on whatever system that was written.

        The path is tried from the folder `near` and from each one above it; then the file that shares the longest
        tail with it is taken. A tie is a `LayoutError`. Nothing outside the source is ever found.
        """
        return self._finder.find(reference, near)

    def lost_links(self) -> list[File]:
        """The links, in the folders listed so far, that lead nowhere and may have stood for whole folders.

        They are not among `files`. A dangling link that is named like an image or an annotation file is, and
        reading it fails.
        """
        return [file for listing in self._listings.values() for file in listing.listed if _is_lost_link(file)]

    def signature(self) -> str:
        """A hash of the names, sizes and stamps of the files given or listed so far."""
        digest = hashlib.sha256()
        for files in [self._given.values(), *(listing.listed for listing in self._listings.values())]:
            for file in files:
                digest.update(f"{file.name}\0{file.size}\0{file.stamp}\0".encode(errors="surrogatepass"))
        return digest.hexdigest()

    @cached_property
    def _finder(self) -> Finder:
        return Finder(self.files)


def _is_lost_link(file: File) -> bool:
    return file.dangles and file.suffix not in IMAGE_SUFFIXES | ANNOTATION_SUFFIXES


def _prefixes(is_archive: dict[str, bool]) -> dict[str, str]:
    """For each path, what its files' names start with: its own name and, where that is shared, one more level."""
    parents, bases = {}, {}
    for path, archive in is_archive.items():
        *_, parents[path], base = ["", *path.split("/")]
        bases[path] = (SUFFIXES.sub("", base) if archive else base) or "root"
    base_counts, pair_counts = Counter(bases.values()), Counter(zip(parents.values(), bases.values()))
    prefixes = {}
    for number, (path, base) in enumerate(bases.items(), 1):
        above = parents[path]
        if not above or pair_counts[above, base] > 1 or above in base_counts or above.isdigit():
            above = str(number)
            while above in base_counts:
                above = "0" + above
        prefixes[path] = f"{base}/" if base_counts[base] == 1 else f"{above}/{base}/"
    return prefixes


def _walk(located: Located, prefix: str, apart: set[str]) -> list[File]:
    holder = Folder(located.store, prefix)
    excluded = tuple(way for inside in apart for way in _ways_into(located.folder, inside))
    return [
        File(prefix + name, size, stamp, holder)
        for name, (size, stamp) in sorted(located.store.walk().items())
        if not is_junk(name) and not name.startswith(excluded)
    ]


def _ways_into(folder: str, inside: str) -> tuple[str, ...]:
    """What the names in `folder` start with if they lie in `inside`, as typed and with links followed."""
    pairs = [(folder, inside)]
    if "://" not in folder + inside:
        pairs.append((os.path.realpath(folder).replace(os.sep, "/"), os.path.realpath(inside).replace(os.sep, "/")))
    return tuple(f"{inner[len(outer) + 1 :]}/" for outer, inner in pairs if inner.startswith(f"{outer}/"))
