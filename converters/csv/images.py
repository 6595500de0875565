"""Finding the image that a cell names, with or without its folder and its suffix."""

from functools import cached_property

from shardrec import InputError
from shardrec.conversion import File, Source

from ..common.images import is_image
from ..common.splits import splits_of
from ..common.text import some


class Images:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._files = [file for file in source.files if is_image(file)]
        self._splits = splits_of({file.folder for file in self._files})
        self._split_names = set(self._splits.values())
        self._indexes: dict[tuple[str | None, bool], dict[str, File | None]] = {}

    def find(self, path: str, near: str, split: str | None) -> File:
        """A bare name is sought in its split's folder, if there is one: train.csv's 1.jpg is never test/1.jpg."""
        if "/" not in path and "\\" not in path:
            within = split if split in self._split_names else None
            if file := self._index(within, False).get(path) or self._index(within, True).get(path):
                return file
            if within and not self._has(path, within) and self._has(path, None):
                raise InputError(f"the image {path} is missing from the folders of {split}.")
        if file := self._source.find(path, near):
            return file
        found = [file for suffix in self._suffixes if (file := self._source.find(path + suffix, near))]
        if len(found) > 1:
            raise InputError(f"'{path}' could be any of {some(found)}.", hint="Write its suffix.")
        if not found:
            raise InputError(f"the image {path} is missing.")
        return found[0]

    def may_hold(self, paths: list[str]) -> bool:
        return any(self._has(path.replace("\\", "/").rpartition("/")[2], None) for path in paths)

    def _has(self, name: str, split: str | None) -> bool:
        return name in self._index(split, False) or name in self._index(split, True)

    def _index(self, split: str | None, by_stem: bool) -> dict[str, File | None]:
        """The images of a split, or all. A name that several have leads to None."""
        if (split, by_stem) not in self._indexes:
            index = self._indexes[split, by_stem] = {}
            for file in self._files:
                if split is None or self._splits[file.folder] == split:
                    name = file.stem if by_stem else file.base
                    index[name] = None if name in index else file
        return self._indexes[split, by_stem]

    @cached_property
    def _suffixes(self) -> list[str]:
        return sorted({file.name[file.name.rfind(".") :] for file in self._files})
