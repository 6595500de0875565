"""The one reader of list files, such as train.txt, which name a sample on each line.

A line is a name or a path, which may hold spaces. More columns may follow it: `pug_10 26 2 16`, `a.jpg a_mask.png`.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Generic, TypeVar

from shardrec import InputError
from shardrec.conversion import IMAGE_SUFFIXES, File

from .naming import is_bare
from .text import filled_lines, only_one

Found = TypeVar("Found")

LIST_SUFFIXES = ".txt", ".lst", ".list"

_GAP = r"[\s,;|]"
_WORD = re.compile(r"[^\s,;|]+")
_SUFFIX = "|".join(map(re.escape, sorted(IMAGE_SUFFIXES)))
_IMAGE_PATH = re.compile(rf"""{_GAP}*+["']?(.+?(?:{_SUFFIX}))["']?(?={_GAP}|$)""", re.IGNORECASE)
_MOST_COLUMNS = 8


@dataclass(frozen=True, slots=True)
class ListEntry(Generic[Found]):
    """One line of a list, and what its name was found to mean."""

    name: str
    found: Found | None = None
    error: InputError | None = None  # Why nothing was found.


def list_lines(file: File) -> list[tuple[int, str]]:
    """The lines that hold more than separators, each with its number. Comments are among them."""
    return [(line, text) for line, text in filled_lines(file) if text.strip(' \t,;|"')]


def lists_by_split(lists: Iterable[tuple[str, File]]) -> dict[str, File]:
    """The one list of each split, from pairs of a split's name and a file."""
    grouped = defaultdict(list)
    for split, file in lists:
        grouped[split].append(file)
    return {split: only_one(files, f"is another list for {split}") for split, files in grouped.items()}


def is_comment(text: str) -> bool:
    return text.startswith("#")


def image_paths(text: str) -> list[str]:
    """The paths of image files that a line starts with: two for `image mask`, and none for a bare name."""
    paths, start = [], 0
    while match := _IMAGE_PATH.match(text, start):
        paths.append(match[1])
        start = match.end()
    return paths


def read_list(file: File, lookup: Callable[[str], Found | None]) -> list[ListEntry[Found]]:
    """An entry for each line, with what `lookup` gives for the name that the line starts with.

    A name without an image's suffix has no visible end. All lines are therefore read with the same number of further
    columns: the smallest with which the most names are found. So a missing `photo 2` is not taken for `photo`.
    """
    # A path that is commented out would still be found by its tail. Any other comment may be a name such as #1.jpg.
    lines = [(line, text) for line, text in list_lines(file) if is_bare(text) or not is_comment(text)]
    widest = max((len(_WORD.findall(text)) for _, text in lines if not image_paths(text)), default=1)
    readings = []
    for columns in (*range(min(widest - 1, _MOST_COLUMNS)), widest - 1):  # The last reading takes first words.
        entries = [_entry(file, line, _names(text, columns), lookup) for line, text in lines]
        readings.append([entry for entry in entries if entry.found or not is_comment(entry.name)])
        if all(entry.found for entry in readings[-1]):
            break
    return min(readings, key=lambda entries: sum(not entry.found for entry in entries))


def _names(text: str, columns: int) -> list[str]:
    """The names that a line may start with, the longest first."""
    if paths := image_paths(text):
        # `a.jpg copy.jpg` may be one name. With a slash after the first path, the line's tail would find the mask.
        one_name = paths[0] != text and is_bare(text[len(paths[0]) :])
        return [text, paths[0]] if one_name else paths[:1]
    words = list(_WORD.finditer(text))
    kept = words[: max(len(words) - columns, 1)]
    name = text[: kept[-1].end()] if kept else text
    return [name.strip('"')]


def _entry(file: File, line: int, names: list[str], lookup: Callable[[str], Found | None]) -> ListEntry[Found]:
    for name in names:
        try:
            if found := lookup(name):
                return ListEntry(name, found)
        except InputError as error:
            return ListEntry(name, error=error.at(file=file, line=line).with_traceback(None))
    return ListEntry(names[-1], error=InputError(f"the image {names[-1]} is missing.", file=file, line=line))
