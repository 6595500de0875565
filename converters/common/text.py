"""Reading annotation text, and writing messages."""

import math
from collections.abc import Iterable

from shardrec import InputError
from shardrec.conversion import File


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


def some(names: Iterable[object], most: int = 8) -> str:
    """The first few names with commas between, and a count of the rest, for a message."""
    names = list(names)
    return ", ".join(map(str, names[:most])) + (f" and {len(names) - most:,} more" if len(names) > most else "")
