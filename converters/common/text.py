"""Reading annotation text."""

import math
from collections.abc import Sequence

from shardrec import InputError
from shardrec.conversion import File, LayoutError


def head(file: File, size: int) -> bytes:
    """The start of a file, to recognise it by. Zero bytes are removed so that UTF-16 text is recognised too."""
    return file.read_range(0, size).replace(b"\0", b"")


def filled_lines(file: File) -> list[tuple[int, str]]:
    """The lines that are not blank, stripped, each with its number."""
    return [(line, text) for line, text in enumerate(map(str.strip, file.text().split("\n")), 1) if text]


def number(text: str) -> float:
    """The finite number that a text spells."""
    try:
        if "_" not in text and math.isfinite(value := float(text)):
            return value
    except ValueError:
        pass
    raise InputError(f"{text!r:.40} is not a number.")


def only_one(files: Sequence[File], difference: str) -> File:
    """The first of some files that serve one purpose. Copies are passed over, and any other file is refused."""
    first, *others = files
    for other in others:
        if [text for _, text in filled_lines(other)] != [text for _, text in filled_lines(first)]:
            raise LayoutError(f"{other} {difference}.", file=first, hint="Give one of them as a SOURCE.")
    return first
