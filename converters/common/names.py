"""Class names: their spelling, their order, and the files that hold one on each line, such as obj.names."""

import os
import re
import unicodedata
from collections.abc import Collection, Iterable

from shardrec import InputError
from shardrec.conversion import File, Source

from .text import filled_lines


def class_name(text: str) -> str:
    """A class's name in one spelling, so that stray spaces or a decomposed accent do not make a second class."""
    return unicodedata.normalize("NFC", text.strip())


def read_names(file: File, *, skip_blank: bool = False) -> list[str]:
    """The class names in the order of their ids, which count from 0.

    Darknet gives a blank line an id and CVAT passes over it, so one that comes before a name is refused. `skip_blank`
    is for a format whose own reader is known to pass over them.
    """
    lines = filled_lines(file)
    if not lines:
        raise InputError("it lists no classes.", file=file)
    for expected, (line, name) in enumerate(lines, 1):
        if line != expected and not skip_blank:
            cause = f"this line is blank. Tools disagree on whether it is a class, so the id of {name!r} is unclear."
            hint = "Delete the line, or write a name such as 'unused' on it if it holds an id."
            raise InputError(cause, file=file, line=expected, hint=hint)
    return [class_name(name) for _, name in lines]


def file_at(path: str) -> File | None:
    """The file, if an option's value is the path of one."""
    if os.path.isfile(path) or path.lower().endswith((".txt", ".csv", ".names")):
        return next(iter(Source([path]).given()), None)
    return None


def given_names(given: str | Iterable[str] | None) -> list[str]:
    """The names in the value of `--names`: a file's path, text with commas between, or a list."""
    if not isinstance(given, str):
        return list(given or ())
    return read_names(file) if (file := file_at(given)) else [name.strip() for name in given.split(",")]


def class_ids(names: Collection[str]) -> list[int] | None:
    """The names as numbers, if all are whole numbers."""
    return list(map(int, names)) if all(re.fullmatch(r"-?\d{1,18}", name) for name in names) else None


def class_order(names: Iterable[str]) -> list[str]:
    """The distinct names: by value if all are whole numbers, or else sorted as text."""
    names = sorted(set(names))
    return sorted(names, key=int) if class_ids(names) else names
