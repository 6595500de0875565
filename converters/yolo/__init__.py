"""YOLO labels: boxes, polygons or keypoints.

SOURCE is the dataset's YAML, or a folder or archive that holds it. Paths in the YAML may be stale. Without a YAML,
classes.txt or obj.names names the classes. An image without a label file is background.
"""

import posixpath
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from shardrec import Boxes, InputError, InstanceMasks
from shardrec.conversion import File, Item, Listing, Sizes, Source, Split, located

from ..common.images import image_field, is_image
from ..common.naming import keys_of, path_parts
from ..common.splits import is_split, overlap
from ..common.text import filled_lines, number
from .description import Description, is_description, read_description
from .plain import has_labels, infer_description, is_class_list, label_file, label_names

_LARGEST_FRACTION = 2  # An object may reach past the edge; values beyond this are pixels.


@dataclass(frozen=True)
class Options:
    pass


class _Row(NamedTuple):
    label: int
    values: np.ndarray
    polygon: bool


def recognises(source: Source) -> bool:
    return any(map(is_description, source.files)) or has_labels(source)


def describe(source: Source, options: Options) -> Listing:
    listing = Listing({}, exif="apply")
    description = _describe_files(source, listing.messages)
    layout = _Layout(source, description)
    rows: dict[str, list[list[_Row]]] = {}
    for name, entries in description.splits.items():
        items = layout.items(entries)
        if name == "test" and not any(item.values for item in items):
            listing.messages.append(f"The test images that {description.file.base} names are not here.")
            continue
        listing.splits[name] = split = Split({}, items)
        if not any(item.values for item in items):
            error = (items and items[0].error) or InputError(f"it names no images for {name}.")
            split.error = error.at(file=description.file)
        if (found := _read_labels(name, split, source, description)) is not None:
            rows[name] = found
    images = [[item.values["image"] for item in split.items if item.values] for split in listing.splits.values()]
    listing.messages += overlap([file.name for file in own] for own in images)
    polygons = any(row.polygon for split in rows.values() for objects in split for row in objects)
    image = {"image": image_field([file for own in images for file in own])}
    objects: dict[str, Any] = {"boxes": Boxes(), "labels": description.labels}
    objects |= {"masks": InstanceMasks()} if polygons else {}
    objects |= {"keypoints": description.keypoints} if description.keypoints else {}
    for name, split in listing.splits.items():
        split.schema = image | (objects if name in rows else {})
        for item, own in zip(split.items, rows.get(name, ())):
            item.annotate = partial(_values, own, polygons, description.point_size)
            if polygons:
                split.oddities["objects without a polygon, whose mask is empty"] += sum(not row.polygon for row in own)
    return listing


def _describe_files(source: Source, messages: list[str]) -> Description:
    given = source.given(".yaml", ".yml")
    found = given or list(filter(is_description, source.files)) or [f for f in source.files if f.base == "data.yaml"]
    if not found:
        if inferred := infer_description(source, messages):
            return inferred
        hint = "Write data.yaml beside the images, such as: {train: images/train, val: images/val, names: [cat, dog]}"
        raise InputError(
            "there is no YAML file with `names` and `train` here, and no classes.txt.", file=source.label, hint=hint
        )
    if other := next((file for file in found if file.read() != found[0].read()), None):
        raise InputError(f"{other} describes a dataset too.", file=found[0], hint="Give one of them as the SOURCE.")
    return read_description(found[0])


class _Layout:
    """Finds the images that the YAML's paths mean, wherever the dataset was when they were written."""

    def __init__(self, source: Source, description: Description) -> None:
        self.source, self.file, self.root = source, description.file, description.root
        self.below: dict[str, list[File]] = defaultdict(list)  # The images in each folder, at any depth.
        for image in sorted(filter(is_image, source.files), key=lambda file: file.name):
            folder = image.name
            while folder := folder.rpartition("/")[0]:
                self.below[folder].append(image)

    def items(self, entries: Sequence[str | File]) -> list[Item]:
        items: list[Item] = []
        for entry in entries:
            try:
                if isinstance(entry, File):
                    items.append(Item("", {"image": entry}))
                elif entry.lower().endswith(".txt"):
                    items += self._listed(entry)
                else:
                    items += [Item("", {"image": image}) for image in self.below[self._folder(entry)]]
            except InputError as error:
                items.append(Item(str(entry), file=self.file, error=error))
        found = {item.values["image"]: item for item in items if item.values}
        for key, item in zip(keys_of(list(found)), found.values()):
            item.key = key
        return [*found.values(), *(item for item in items if item.error)]

    def _listed(self, entry: str) -> list[Item]:
        file, items = self._file(entry, self.file.folder), []
        for line, path in filled_lines(file):
            try:
                items.append(Item("", {"image": self._file(path, file.folder)}))
            except InputError as error:
                items.append(Item("/".join(path_parts(path)), file=file, line=line, error=error))
        return items

    def _file(self, path: str, near: str) -> File:
        if file := self.source.find(path, near):
            return file
        raise InputError(f"{path} is missing.")

    def _folder(self, entry: str) -> str:
        here, entry = self.file.folder, entry.replace("\\", "/")
        for path in (posixpath.join(self.root.replace("\\", "/"), entry), entry, "/".join(path_parts(entry))):
            if (folder := posixpath.normpath(posixpath.join(here, path))) in self.below:
                return folder
        parts = path_parts(self.root) + path_parts(entry)
        for start in range(len(parts)):
            tail = "/".join(parts[start:])
            if f"{here}/{tail}" in self.below:
                return f"{here}/{tail}"
            if matches := [folder for folder in self.below if f"/{folder}".endswith(f"/{tail}")]:
                if len(matches) > 1:
                    raise InputError(f"{entry} could be {matches[0]} or {matches[1]}.", hint="Write more of its path.")
                return matches[0]
            # train/images does not stand in for a missing val/images.
            if is_split(parts[start]) and not any(map(is_split, parts[start + 1 :])):
                break
        hint = "Correct the path, or give the dataset's folder as another SOURCE."
        raise InputError(f"there is no folder of images at {entry}.", hint=hint)


def _read_labels(name: str, split: Split, source: Source, description: Description) -> list[list[_Row]] | None:
    """The rows of each item that has an image, or None for a test split without labels."""
    items = [item for item in split.items if item.values]
    files = [label_file(item.values["image"], source) for item in items]
    if items and not any(files):
        if name == "test":
            return None
        cause = f"no image of {name} has a label file. The first would be {label_names(items[0].values['image'])[0]}."
        raise InputError(cause, file=description.file, hint="Put a `labels` folder beside the `images` folder.")
    split.oddities["images without a label file, taken as background"] = sum(file is None for file in files)
    labels = {id: label for label, id in enumerate(description.labels.ids or ())}
    rows: list[list[_Row]] = [[] for _ in items]
    for item, file, own in zip(items, files, rows):
        item.file = file
        try:
            for line, text in filled_lines(file) if file else ():
                with located(file=file, line=line):
                    own.append(_row(text.split(), labels, description))
        except InputError as error:
            item.error = error.with_traceback(None)
    split.oddities["label files without an image"] = _orphans(source, {file.folder for file in files if file})
    return rows


def _orphans(source: Source, folders: set[str]) -> int:
    expected = {name for file in source.files if is_image(file) for name in label_names(file)}
    labels = (file for file in source.files if file.folder in folders and file.suffix == ".txt")
    return sum(file.name not in expected and not is_class_list(file) and not is_split(file.stem) for file in labels)


def _row(words: list[Any], labels: dict[Any, int], description: Description) -> _Row:
    try:
        label = labels[number(words[0])]
    except (InputError, KeyError):
        raise InputError(f"a row starts with the number of a class, not {words[0]!r:.40}.") from None
    fractions = values = np.array([number(word) for word in words[1:]])
    polygon = not description.keypoints and len(values) >= 6 and len(values) % 2 == 0
    if description.keypoints:
        if len(values) != (expected := 4 + len(description.keypoints.names) * description.point_size):
            raise InputError(f"`kpt_shape` calls for {expected} numbers after the class, not {len(values)}.")
        fractions = np.append(values[:4], values[4:].reshape(-1, description.point_size)[:, :2])
    elif len(values) != 4 and not polygon:
        raise InputError(f"expected a box of 4 numbers or a polygon of 3 points or more, not {len(values)} numbers.")
    if (largest := np.abs(fractions).max()) > _LARGEST_FRACTION:
        raise InputError(f"{largest:g} looks like pixels. Coordinates are fractions of the image, from 0 to 1.")
    if not polygon and min(values[2:4]) < 0:
        raise InputError("the box has a negative size.")
    return _Row(label, values, polygon)


def _values(rows: list[_Row], polygons: bool, point_size: int, sizes: Sizes) -> dict[str, Any]:
    scale = np.array(sizes.source[::-1])
    values: dict[str, Any] = {"boxes": [(_corners(row) * scale).ravel() for row in rows]}
    values["labels"] = [row.label for row in rows]
    if polygons:
        values["masks"] = [[(row.values.reshape(-1, 2) * scale).ravel()] if row.polygon else [] for row in rows]
    if point_size:
        values["keypoints"] = [_points(row.values[4:].reshape(-1, point_size), scale) for row in rows]
    return values


def _corners(row: _Row) -> np.ndarray:
    points = row.values[: None if row.polygon else 4].reshape(-1, 2)
    if row.polygon:
        return np.array([points.min(axis=0), points.max(axis=0)])
    return points[0] + np.outer([-0.5, 0.5], points[1])


def _points(points: np.ndarray, scale: np.ndarray) -> np.ndarray:
    if points.shape[1] == 3:
        return points * (*scale, 1)
    labelled = (points.min(axis=1) >= 0) & (points.max(axis=1) > 0)
    return np.column_stack([points * scale, np.full(len(points), 2)]) * labelled[:, None]
