"""List files for `pairs`: lines of `image mask`, or of the names that belong to a split."""

import re
from collections import defaultdict

from shardrec import InputError
from shardrec.conversion import File, Source

from ..common.images import SUFFIXES
from ..common.splits import is_split, split_in, split_of_list
from ..common.text import filled_lines, some
from .matching import Pair, Pairing

_LISTS = ".txt", ".lst", ".list"
_SUFFIX = "|".join(map(re.escape, sorted(SUFFIXES)))
_PATH = rf"""["']?([^\s"',;|].*?(?:{_SUFFIX}))["']?"""
_LINE = re.compile(rf"[\s,;|]*{_PATH}(?:[\s,;|]+{_PATH})?[\s,;|]*", re.I)
_LONGEST_LINE, _MOST_LISTS = 4096, 64


def lists_among(files: list[File]) -> list[File]:
    """The files named after a split that list pairs, and those beside them that list images alone."""
    named = [file for file in files if file.name.endswith(_LISTS) and split_in(file.stem)]
    widths = {file: width(file) for file in named[:_MOST_LISTS]}
    folders = {file.folder for file, paths in widths.items() if paths == 2}
    return _without_unions([file for file, paths in widths.items() if paths and file.folder in folders])


def split_lists_among(files: list[File]) -> list[File]:
    """Files such as train.txt and val.txt."""
    lists = [file for file in files if file.name.endswith(_LISTS) and is_split(file.stem)]
    if len({file.folder for file in lists}) > 1 and len({file.stem for file in lists}) < len(lists):
        raise InputError(f"several lists name the splits: {some(lists)}.\nGive the ones to use as further SOURCEs.")
    return _without_unions(lists)


def width(file: File) -> int:
    """The most paths on any of its first lines."""
    lines = file.read_range(0, _LONGEST_LINE).decode(errors="replace").splitlines()
    return max((paths.lastindex or 0 for paths in map(_LINE.fullmatch, lines) if paths), default=0)


def _without_unions(lists: list[File]) -> list[File]:
    both = {"train", "val"} <= {split_in(file.stem) for file in lists}
    return [file for file in lists if not (both and re.search(r"train_?val", file.stem, re.I))]


def _lines(file: File) -> list[tuple[int, str]]:
    return [(number, line) for number, line in filled_lines(file) if line.strip(' \t,;|"') and line[0] != "#"]


def _split(file: File, lists: list[File]) -> str:
    return split_of_list(file) or (file.stem if len(lists) > 1 else "train")


def listed(lists: list[File], source: Source) -> Pairing:
    pairing = Pairing(messages=[f"Pairs are those in {some(file.inner for file in lists)}."])
    for file in lists:
        pairs, needed, started = pairing.splits[_split(file, lists)], width(file), False
        for number, line in _lines(file):
            if started := started or bool(re.search(_SUFFIX, line, re.I)):  # Below any heading.
                try:
                    pairs.append(_pair(line, needed, file.folder, source))
                except InputError as error:
                    pairs.append(Pair(None, None, error.at(file=file, line=number).with_traceback(None)))
        if not started:
            raise InputError("this is not a list of `image mask` lines.", file=file)
    return pairing


def _pair(line: str, needed: int, near: str, source: Source) -> Pair:
    paths = _LINE.fullmatch(line) if len(line) <= _LONGEST_LINE else None
    if not paths or (needed == 2 and not paths[2]):
        raise InputError("expected the path of an image and that of its mask.")
    image, mask = found = [source.find(path, near) if path else None for path in paths.groups()]
    for path, file in zip(paths.groups(), found):
        if path and not file:
            raise InputError(f"{path} is missing.", hint="If it lies elsewhere, give its folder as another SOURCE.")
    return Pair(image, mask)


def regrouped(pairing: Pairing, lists: list[File]) -> Pairing:
    """The pairs whose images the lists name, in the lists' splits."""
    by_name = defaultdict(list)
    pairs = [pair for split in pairing.splits.values() for pair in split]
    for pair in pairs:
        for name in {pair.image.stem, pair.image.base} if pair.image else ():
            by_name[name].append(pair)
    result = Pairing(messages=[*pairing.messages, f"Splits are those in {some(file.inner for file in lists)}."])
    for file in lists:
        for number, line in _lines(file):
            found = by_name.get(line.replace("\\", "/").rpartition("/")[2], [])
            if len(found) != 1:
                cause = f"{'several images are' if found else 'no image is'} named {line!r}."
                found = [Pair(None, None, InputError(cause, file=file, line=number))]
            result.splits[_split(file, lists)] += found
    used = {id(pair) for split in result.splits.values() for pair in split}
    if unused := [left.base for pair in pairs if id(pair) not in used and (left := pair.image or pair.mask)]:
        result.messages.append(f"In no list, and not converted ({len(unused):,}): {some(unused, 3)}.")
    return result
