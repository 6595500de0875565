"""Finding the images that a YOLO dataset's paths mean, wherever the dataset was when they were written."""

import posixpath
from collections import defaultdict
from collections.abc import Sequence
from functools import partial

from shardrec import InputError
from shardrec.conversion import File, Item, LayoutError, Source

from ..common.images import is_image
from ..common.lists import LIST_SUFFIXES, image_paths, read_list
from ..common.naming import keys_of, path_parts
from ..common.splits import is_split
from .description import Description


class ImageFinder:
    def __init__(self, source: Source, description: Description) -> None:
        self.source, self.file, self.root = source, description.file, description.root
        self.below: dict[str, list[File]] = defaultdict(list)  # The images in each folder, at any depth.
        self.suffixes: set[str] = set()  # The suffixes of the images, as they are spelled.
        for image in sorted(filter(is_image, source.files), key=lambda file: file.name):
            self.suffixes.add(image.base[len(image.stem) :])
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
                self._add_listed(found, images, broken)
        images = list(dict.fromkeys(images))
        return [Item(key, {"image": image}) for key, image in zip(keys_of(images), images)] + broken

    def _add_listed(self, file: File, images: list[File], broken: list[Item]) -> None:
        for entry in read_list(file, partial(self._image, near=file.folder)):
            if entry.found:
                images.append(entry.found)
            else:
                error = entry.error or InputError(f"{entry.name} is missing.")
                broken.append(Item("/".join(path_parts(entry.name)), file=file, line=entry.line, error=error))

    def _image(self, name: str, near: str) -> File | None:
        """The image that a list names, with or without its suffix."""
        paths = [name] if image_paths(name) else [name + suffix for suffix in sorted(self.suffixes)]
        found = [image for path in paths if (image := self.source.find(path, near))]
        if len(found) > 1:
            raise LayoutError(f"{name} could be {found[0]} or {found[1]}.", hint="Write its suffix in the list.")
        return found[0] if found else None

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
