"""Finding the image that a cell names, with or without its folder and its suffix."""

from collections import defaultdict

from shardrec import InputError
from shardrec.conversion import File, LayoutError, Source

from ..common.images import is_image
from ..common.naming import path_parts
from ..common.splits import splits_of
from ..common.text import some


class Images:
    def __init__(self, source: Source) -> None:
        self._source = source
        files = list(filter(is_image, source.files))
        self._folder_splits = splits_of({file.folder for file in files})
        self._splits = set(self._folder_splits.values())
        self._by_name: dict[str, list[File]] = defaultdict(list)  # Each file is here with and without its suffix.
        for file in files:
            self._by_name[file.base].append(file)
            self._by_name[file.stem].append(file)

    def find(self, path: str, near: str, split: str | None) -> File:
        """A bare name is sought in its split's folders, if there are any: train.csv's 1.jpg is never test/1.jpg."""
        if not path:
            raise InputError("the row names no image.")
        namesakes = self.named_like(path)
        if "/" not in path and "\\" not in path:
            if split and split in self._splits and namesakes:
                namesakes = [file for file in namesakes if self._folder_splits[file.folder] == split]
                if not namesakes:
                    raise InputError(f"the image {path} is missing from the folders of {split}.")
            if len(namesakes) == 1:
                return namesakes[0]
        if file := self._source.find(path, near):
            return file
        suffixes = sorted({file.base.removeprefix(file.stem) for file in namesakes})
        found = [file for suffix in suffixes if (file := self._source.find(path + suffix, near))]
        if len(found) > 1:
            raise LayoutError(f"'{path}' could be any of {some(found)}.", hint="Write its suffix.")
        if not found:
            raise InputError(f"the image {path} is missing.")
        return found[0]

    def named_like(self, path: str) -> list[File]:
        """The images, in any folder, that have the last name in this path."""
        return self._by_name.get("".join(path_parts(path)[-1:]), [])
