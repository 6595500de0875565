"""Noticing annotations of any format, which a conversion of the images alone would lose."""

import re

from shardrec.conversion import ANNOTATION_SUFFIXES, File

from ..common.lists import LIST_SUFFIXES
from ..common.splits import split_in
from ..common.text import head

_MOST_READ, _HEAD_BYTES = 64, 1 << 16
_TABLES = ".csv", ".tsv", *LIST_SUFFIXES
_DATA = {*ANNOTATION_SUFFIXES, *_TABLES, ".cls", ".ndjson", ".pts", ".shp"}
_PROSE = re.compile(r"readme|licen[cs]e|credit|attribution|md5|sha\d|checksum", re.IGNORECASE)
_LABELS = re.compile(r"label|anno|ground.?truth|(?<![a-z])gt(?![a-z])", re.IGNORECASE)
_NAME_END = re.compile(r"""[\r\n\t/\\"',;|<>]""")


def unread_annotations(others: list[File], images: list[File], has_classes: bool, splits: int) -> list[File]:
    """Those of `others` that are named after an image, or that say something about images which the folders do not."""
    candidates = [file for file in others if file.suffix in _DATA and not _PROSE.search(file.stem)]
    if not candidates:
        return []
    bases, stems = {image.base for image in images}, {image.stem for image in images}
    if named_after_images := [file for file in candidates if file.stem in stems or file.stem in bases]:
        return named_after_images
    found = []
    for file in candidates[:_MOST_READ]:
        if not has_classes and any(map(_LABELS.search, file.inner.split("/")[-2:])):
            matters = True
        elif file.suffix not in _TABLES:
            matters = _mentions(file, bases)
        elif split_in(file.stem) and splits == 1 and file.suffix in LIST_SUFFIXES:
            matters = _mentions(file, bases | stems)  # Without this list, held-out images would be trained on.
        else:
            matters = not has_classes and _mentions(file, bases)  # Beside class folders, a table often repeats them.
        if matters:
            found.append(file)
    return found


def _mentions(file: File, names: set[str]) -> bool:
    """Whether the start of a file holds any of these names, alone or at the end of a path."""
    pieces = _NAME_END.split(head(file, _HEAD_BYTES).decode("utf-8-sig", "replace"))
    return any(piece.strip() in names or not names.isdisjoint(piece.split()) for piece in pieces)
