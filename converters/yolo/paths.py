"""Finding the images that a YOLO dataset's paths mean, wherever the dataset was when they were written."""

import posixpath
from collections import defaultdict
from collections.abc import Sequence
from functools import partial

from shardrec import InputError
from shardrec.conversion import File, Item, LayoutError, Source

from ..common.images import ImageIndex, is_image
from ..common.lists import LIST_SUFFIXES, read_list
from ..common.naming import keys_of, path_parts
from ..common.splits import is_split
from .description import Description


class ImageFinder:
    def __init__(self, source: Source, description: Description) -> None:
        self.source, self.file, self.root = source, description.file, description.root
        self.below: dict[str, list[File]] = defaultdict(list)  # The images in each folder, at any depth.
        self.index = ImageIndex(source)
        for image in sorted(self.index.files, key=lambda file: file.name):
            folder = image.name
            while folder := folder.rpartition("/")[0]:
                self.below[folder].append(image)

    def items(self, places: Sequence[str | File]) -> list[Item]:
        """An item for each image in these folders and lists, and then a broken one for each that is missing."""
        images: list[File] = []
        broken: list[Item] = []
        for place in places:
            try:
                found = self._locate(place) if isinstance(place, str) else place
            except InputError as error:
                broken.append(Item(str(place), file=self.file, error=error))
                continue
            if isinstance(found, str):
                images += self.below[found]
            elif is_image(found):
                images.append(found)
            else:
                entries = read_list(found, partial(self.index.find, near=found.folder))
                images += [entry.found for entry in entries if entry.found]
                broken += [
                    Item("/".join(path_parts(entry.name)), error=entry.error) for entry in entries if entry.error
                ]
        images = list(dict.fromkeys(images))
        return [Item(key, {"image": image}) for key, image in zip(keys_of(images), images)] + broken

    def _locate(self, path: str) -> File | str:
        """The list file, or the name of the folder of images, that a path means."""
        if not path.lower().endswith(LIST_SUFFIXES):
            return self._folder(path)
        here = self.file.folder
        if file := self.source.get(posixpath.normpath(f"{here}/{self.root}/{path}")) or self.source.find(path, here):
            return file
        raise LayoutError(f"the list {path} is missing.")

    def _folder(self, path: str) -> str:
        here, path = self.file.folder, path.replace("\\", "/")
        for whole in (posixpath.join(self.root.replace("\\", "/"), path), path, "/".join(path_parts(path))):
            if (folder := posixpath.normpath(posixpath.join(here, whole))) in self.below:
                return folder
        parts = path_parts(self.root) + path_parts(path)
        for start in range(len(parts)):
            tail = "/".join(parts[start:])
            if f"{here}/{tail}" in self.below:
                return f"{here}/{tail}"
            if matches := [folder for folder in self.below if f"/{folder}".endswith(f"/{tail}")]:
                if len(matches) > 1:
                    raise LayoutError(f"{path} could be {matches[0]} or {matches[1]}.", hint="Write more of its path.")
                return matches[0]
            # The split's name is never dropped, so that train/images cannot stand in for a missing val/images.
            if is_split(parts[start]) and not any(map(is_split, parts[start + 1 :])):
                break
        hint = "Correct the path, or give the dataset's folder as another SOURCE."
        raise LayoutError(f"there is no folder of images at {path}.", hint=hint)
