"""WIDER FACE, from its folders or straight from its zips.

Give wider_face_split and any of WIDER_train, WIDER_val and WIDER_test. Each face has a box, and its `blur`,
`expression`, `illumination`, `invalid`, `occlusion` and `pose`. The test split has images only.
"""

import re
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from shardrec import Array, Boxes, Image, InputError, Labels
from shardrec.conversion import IMAGE_SUFFIXES, File, Item, Listing, Sizes, Source, Split, located

from .common.images import images_of
from .common.lists import lists_by_split
from .common.naming import keys_of_paths
from .common.reporting import blaming
from .common.text import filled_lines, number

_LIST = re.compile(r"wider_face_(?P<split>.+)_(?:bbx_gt|filelist)\.txt")
_ATTRIBUTES = "blur", "expression", "illumination", "invalid", "occlusion", "pose"
_FACES = {"boxes": Boxes(), "labels": Labels(["face"])} | {name: Array("uint8", of="boxes") for name in _ATTRIBUTES}
_Lines = list[tuple[int, str]]  # Each line comes with its number.


@dataclass(frozen=True)
class Options:
    pass


def recognises(source: Source) -> bool:
    return any(_LIST.fullmatch(file.base) for file in source.files)


def describe(source: Source, options: Options) -> Listing:
    listing = Listing({})
    lists = _lists(source)
    folders = {part for folder in {file.folder for file in source.files} for part in folder.split("/")}
    for name in ("train", "val", "test"):
        if f"WIDER_{name}" in folders and name not in lists:
            listing.messages.append(f"WIDER_{name} has no list, so it was not converted.")
    for name, file in lists.items():
        split = _split(source, name, file)
        if images_of(split):
            listing.splits[name] = split
        else:
            listing.messages.append(f"None of the images in {file.base} is here, so {name} was not converted.")
    if not listing.splits:
        hint = "Give WIDER_train, WIDER_val or WIDER_test, as a folder or a zip, as another SOURCE."
        raise InputError("none of the listed images is here.", file=source.label, hint=hint)
    return listing


def _lists(source: Source) -> dict[str, File]:
    files = source.given(".txt") or [file for file in source.files if _LIST.fullmatch(file.base)]
    if not files:
        hint = "Give wider_face_split, as a folder or a zip, as another SOURCE."
        raise InputError("there is no wider_face_*_bbx_gt.txt here.", file=source.label, hint=hint)
    matches = {file: _LIST.fullmatch(file.base) for file in sorted(files, key=lambda file: file.base)}
    return lists_by_split((match["split"] if match else "train", file) for file, match in matches.items())


def _split(source: Source, name: str, file: File) -> Split:
    entries, labelled = _entries(file), not file.base.endswith("_filelist.txt")
    split = Split({"image": Image(3)} | (_FACES if labelled else {}))
    paths = [lines[0][1] for lines in entries]
    for key, ((line, path), *lines) in zip(keys_of_paths(paths), entries):
        split.items.append(item := Item(key, file=file, line=line))
        with blaming(item):
            if not (image := source.find(f"WIDER_{name}/images/{path}", file.folder)):
                raise InputError(f"the image {path} is missing.")
            item.values["image"] = image
            if labelled:
                faces = _faces(lines, file)
                item.annotate = partial(_values, faces)
                split.oddities["negative sizes stored as 0"] += int((faces[:, 2:4] < 0).sum())
    return split


def _entries(file: File) -> list[_Lines]:
    """For each image, the line with its path and the lines below that.

    The list is divided at its paths and not by its counts, so that a wrong count spoils only its own image.
    """
    entries: list[_Lines] = []
    for line, text in filled_lines(file):
        if text[text.rfind(".") :].lower() in IMAGE_SUFFIXES:
            entries.append([(line, text)])
        elif entries:
            entries[-1].append((line, text))
        else:
            raise InputError(f"expected an image's path, not {text!r:.60}.", file=file, line=line)
    if not entries:
        raise InputError("the list is empty.", file=file)
    return entries


def _faces(lines: _Lines, file: File) -> np.ndarray:
    if not lines or not lines[0][1].isdecimal():
        raise InputError("the number of faces must follow the image's path.")
    faces = []
    for line, text in lines[1:]:
        with located(file=file, line=line):
            faces.append(face := [number(word) for word in text.split()])
            if len(face) != 10 or not all(value.is_integer() and 0 <= value < 256 for value in face[4:]):
                raise InputError(f"expected x, y, width, height and six attributes, not {text!r:.80}.")
    count = number(lines[0][1])
    if count == 0 and faces == [[0] * 10]:
        faces = []
    if len(faces) != count:
        raise InputError(f"the count is {count:.0f}, and {len(faces)} faces follow.", file=file, line=lines[0][0])
    return np.array(faces).reshape(-1, 10)


def _values(faces: np.ndarray, sizes: Sizes) -> dict[str, Any]:
    starts, sides = faces[:, :2], faces[:, 2:4]
    # A few official boxes lie outside their image and have a negative size, which later editions of the list give as 0.
    inside = (starts > 0) & (starts < sizes.source[::-1])
    backwards = (inside & (sides < 0)).any(axis=1)
    if backwards.any():
        raise InputError(f"the box {faces[backwards][0, :4].tolist()} has a negative size.")
    boxes = np.hstack([starts, starts + np.maximum(sides, 0)])
    return {"boxes": boxes, "labels": np.zeros(len(faces), np.int64), **dict(zip(_ATTRIBUTES, faces[:, 4:].T))}
