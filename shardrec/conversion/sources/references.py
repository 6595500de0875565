"""Finding the file that an annotation means by a path."""

import posixpath
import unicodedata
from collections.abc import Iterable

from shardrec.conversion.sources.files import File
from shardrec.errors import LayoutError


def _normal(path: str) -> str:
    return unicodedata.normalize("NFC", path).replace("\\", "/")


class Finder:
    """An index of a source's files by their names and by the ends of their paths. It serves `Source.find`."""

    def __init__(self, files: Iterable[File]) -> None:
        self._exact = {file.name: file for file in files}
        self._respelled = {plain: file for name, file in self._exact.items() if (plain := _normal(name)) != name}
        folders = {file.folder for file in self._exact.values()}
        self._folder_names = {part for folder in folders for part in _normal(folder).split("/")}
        # For each tail that was asked for, the files that end in it, by the component before it.
        self._before: dict[tuple[str, ...], dict[str, list[File]]] = {}

    def find(self, reference: str, near: str) -> File | None:
        path = posixpath.normpath(reference.replace("\\", "/"))
        if not path.startswith("/") and (file := self._around(near, path)):
            return file
        parts = [part for part in _normal(path).split("/") if part not in ("", ".", "..")]
        matches, length = self._longest_tail(parts)
        if not matches:
            return None
        if nearest := self._around(near, "/".join(parts[-length:])):
            matches = [nearest]
        if length < len(parts) and (folder := parts[-length - 1]) in self._folder_names:
            # That folder is here, so the path is not stale: val/a.jpg does not stand in for a missing train/a.jpg.
            matches = [file for file in matches if folder in _normal(file.folder).split("/")]
        # Locations that overlap hold one file under two names.
        paths = list(dict.fromkeys(map(str, matches[:6])))
        if len(paths) > 1:
            shown = ", ".join(paths[:5]) + (f" and {len(matches) - 5:,} more" if len(paths) > 5 else "")
            hint = "Write more of its path, or leave the others out of the source."
            raise LayoutError(f"'{reference}' could be any of {shown}.", hint=hint)
        return matches[0] if matches else None

    def _around(self, near: str, path: str) -> File | None:
        """The file at `path` from the folder `near`, or from the nearest folder above it."""
        parts = near.split("/")
        for depth in range(len(parts), -1, -1):
            name = posixpath.normpath(posixpath.join(*parts[:depth], path))
            if file := self._exact.get(name) or self._exact.get(plain := _normal(name)) or self._respelled.get(plain):
                return file
        return None

    def _longest_tail(self, parts: list[str]) -> tuple[list[File], int]:
        """The files that share the most trailing components with a path, and how many they share."""
        matches: list[File] = []
        tail: tuple[str, ...] = ()
        for part in reversed(parts):
            if tail not in self._before:
                groups: dict[str, list[File]] = {}
                for file in matches if tail else self._exact.values():
                    if len(own := _normal(file.name).split("/")) > len(tail):
                        groups.setdefault(own[-len(tail) - 1], []).append(file)
                self._before[tail] = groups
            if part not in self._before[tail]:
                break
            matches, tail = self._before[tail][part], (part, *tail)
        return matches, len(tail)
