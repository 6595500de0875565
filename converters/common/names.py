"""The one reader of names files, which hold a class on each line: obj.names, classes.txt, labels.txt."""

import unicodedata

from shardrec import InputError
from shardrec.conversion import File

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
