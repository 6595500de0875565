"""YOLO datasets without a YAML file, as Darknet, LabelImg, CVAT and Label Studio write them."""

import re
from collections import defaultdict

from shardrec import InputError, Labels
from shardrec.conversion import File, Source

from ..common.images import is_image
from ..common.splits import is_split, splits_of
from ..common.text import filled_lines, head, some
from .description import Description

_ROW = re.compile(rb"\W*\d+(?:[ \t]+[01]?\.\d\S*|[ \t]+[01]){4}")
_TRIED = 32


def label_names(image: File) -> list[str]:
    """Where an image's label file belongs; failing that, it may lie beside the image."""
    beside = f"{image.folder}/{image.stem}.txt"
    return ["/labels/".join(f"/{beside}".rsplit("/images/", 1))[1:], beside]


def label_file(image: File, source: Source) -> File | None:
    return next(filter(None, map(source.get, label_names(image))), None)


def is_class_list(file: File) -> bool:
    return file.suffix == ".names" or file.base == "classes.txt"


def has_labels(source: Source) -> bool:
    """Whether some of a spread of the images have a text file that starts with a class and fractions."""
    images = list(filter(is_image, source.files))
    files = (label_file(image, source) for image in images[:: len(images) // _TRIED + 1])
    return any(_ROW.match(head(file, 256)) for file in files if file)


def infer_description(source: Source, messages: list[str]) -> Description | None:
    """From a file with a class on each line, and lists or folders that are named like splits."""
    files = list(filter(is_class_list, source.given())) or list(filter(is_class_list, source.files))
    if not files:
        return None
    tables = {file: [name for _, name in filled_lines(file)] for file in files}
    names = tables[files[0]]
    if other := next((file for file in files if tables[file] != names), None):
        raise InputError(f"{other} lists other classes.", file=files[0], hint="Give one of them as another SOURCE.")
    if not names:
        raise InputError("it lists no classes.", file=files[0])
    messages.append(f"Classes ({len(names):,}), from {files[0].inner}: {some(names)}.")
    splits = _lists(source) or _folders(source, messages)
    return Description(files[0], "", splits, Labels(names, ids=range(len(names))), None, 0)


def _lists(source: Source) -> dict[str, list[str | File]]:
    labels = {name for image in filter(is_image, source.files) if is_split(image.stem) for name in label_names(image)}
    splits: dict[str, list[str | File]] = defaultdict(list)
    for file in source.files:
        if file.suffix == ".txt" and is_split(file.stem) and file.name not in labels and filled_lines(file):
            splits[file.stem.lower()].append(file.name)
    return splits


def _folders(source: Source, messages: list[str]) -> dict[str, list[str | File]]:
    images = sorted(filter(is_image, source.files), key=lambda file: file.name)
    named = splits_of(image.folder for image in images)
    labelled = {image.folder for image in images if label_file(image, source)}
    splits: dict[str, list[str | File]] = defaultdict(list)
    for image in images:
        if named[image.folder] or image.folder in labelled or not labelled:
            splits[named[image.folder] or "train"].append(image)
    if left := sorted(folder for folder, split in named.items() if not split and labelled and folder not in labelled):
        messages.append(f"Folders of images without any label file, not converted: {some(left)}.")
    return splits
