"""List files for `pairs`: lines of `image mask`, or of the names that belong to a split."""

import re
from collections import defaultdict
from functools import partial
from itertools import chain

from shardrec import InputError
from shardrec.conversion import File, LayoutError, Source

from ..common.lists import LIST_SUFFIXES, image_paths, is_comment, list_lines, lists_by_split, read_list
from ..common.naming import path_parts
from ..common.reporting import some
from ..common.splits import is_split, split_in, split_of_list
from .matching import Pair, Pairing
from .roles import MASK_STEM, names_masks

_HEAD_BYTES, _MOST_LISTS = 4096, 64
_HEADING = re.compile(r"((image|img|file)[ _]?)?(image|file|name|path|id)s?([\s,;|]|$)", re.IGNORECASE)


def path_lists_among(files: list[File]) -> list[File]:
    """The files named after a split that list pairs, and those beside them that list images alone."""
    named = [file for file in files if file.suffix in LIST_SUFFIXES and split_in(file.stem)]
    widths = {file: paths_per_line(file) for file in named[:_MOST_LISTS]}
    folders = {file.folder for file, width in widths.items() if width > 1}
    return _without_unions([file for file, width in widths.items() if width and file.folder in folders])


def name_lists_among(files: list[File]) -> list[File]:
    """Files such as train.txt and val.txt. A train.csv counts only beside another split's, as it may list anything."""
    lists = [file for file in files if file.suffix in LIST_SUFFIXES and is_split(file.stem)]
    tables = [file for file in files if file.suffix == ".csv" and is_split(file.stem)]
    lists = lists or (tables if len(tables) > 1 else [])
    return _without_unions(list(lists_by_split((file.stem, file) for file in lists).values()))


def paths_per_line(file: File) -> int:
    """The most paths of image files on any of its first lines."""
    lines = file.read_range(0, _HEAD_BYTES).decode(errors="replace").splitlines()
    return max((len(image_paths(text)) for text in lines if not is_comment(text)), default=0)


def _without_unions(lists: list[File]) -> list[File]:
    """These lists without trainval.txt, if train and val have their own."""
    if {"train", "val"} <= {split_in(file.stem) for file in lists}:
        return [file for file in lists if not re.search(r"train_?val", file.stem, re.IGNORECASE)]
    return lists


def _split(file: File, lists: list[File]) -> str:
    return split_of_list(file) or (file.stem if len(lists) > 1 else "train")


def from_paths(lists: list[File], source: Source, messages: list[str]) -> Pairing:
    """The pairs in lists of `image mask` lines."""
    messages.append(f"Pairs are those in {some(file.inner for file in lists)}.")
    pairing: Pairing = defaultdict(list)
    first_listed: dict[tuple[str, str], tuple[File, File | None]] = {}
    for file in lists:
        split, width = _split(file, lists), paths_per_line(file)
        for line, paths in _path_lines(file):
            try:
                image, mask = _found(paths, width, file.folder, source)
                other_list, other_mask = first_listed.setdefault((split, image.name), (file, mask))
                if (other_list, other_mask) != (file, mask):
                    cause = f"{other_list} lists {paths[0]} for {split} too."
                    raise LayoutError(cause, hint="Give the lists to use as SOURCE.")
                pair = Pair(image, mask)
            except InputError as error:
                pair = Pair(None, None, error.at(file=file, line=line).with_traceback(None))
            pairing[split].append(pair)
    return pairing


def _path_lines(file: File) -> list[tuple[int, list[str]]]:
    """The paths on each line below any heading, with the line's number."""
    lines = [(line, image_paths(text)) for line, text in list_lines(file) if not is_comment(text)]
    start = next((position for position, (_, paths) in enumerate(lines) if paths), None)
    if start is None:
        raise InputError("this is not a list of `image mask` lines.", file=file)
    line, paths = lines[start]
    if len(paths) > 2:
        cause = f"the line has {len(paths)} paths, and nothing says which is the mask."
        raise LayoutError(cause, file=file, line=line, hint="Keep only the image's path and the mask's on each line.")
    pairs = [paths for _, paths in lines if len(paths) == 2]
    if pairs and all(_is_mask_path(first) and not _is_mask_path(second) for first, second in pairs):
        raise LayoutError("the masks seem to come first.", file=file, hint="Write each line as `image mask`.")
    return lines[start:]


def _is_mask_path(path: str) -> bool:
    *folders, base = path_parts(path)
    return any(map(names_masks, folders)) or bool(MASK_STEM.search(base.rpartition(".")[0]))


def _found(paths: list[str], width: int, near: str, source: Source) -> tuple[File, File | None]:
    if not max(width, 1) <= len(paths) <= 2:
        raise InputError("expected the path of an image and that of its mask.")
    files = []
    for path in paths:
        if not (file := source.get(f"{near}/{path}") or source.find(path, near)):  # The first is much quicker.
            raise InputError(f"{path} is missing.", hint="If it lies elsewhere, give its folder as another SOURCE.")
        files.append(file)
    if len(files) == 2 and files[0] is files[1]:
        raise LayoutError(f"both paths lead to {files[0]}.", hint="Give the masks' folder as another SOURCE.")
    return files[0], files[1] if len(files) == 2 else None


def regrouped(pairs: list[Pair], lists: list[File], messages: list[str]) -> Pairing:
    """The pairs whose images the lists name, in the lists' splits."""
    by_name = defaultdict(list)
    for pair in pairs:
        for name in {pair.image.stem, pair.image.base} if pair.image else ():
            by_name[name].append(pair)
    messages.append(f"Splits are those in {some(file.inner for file in lists)}.")
    pairing: Pairing = defaultdict(list)
    for file in lists:
        entries = read_list(file, partial(_named, by_name))
        if entries and not entries[0].found and _HEADING.match(entries[0].name):
            del entries[0]
        pairing[_split(file, lists)] += [entry.found or Pair(None, None, entry.error) for entry in entries]
    if not any(pairing.values()):
        raise InputError("the list is empty.", file=lists[0])
    listed = {pair.image for pair in chain(*pairing.values()) if pair.image}
    unlisted = [pair.image or pair.mask for pair in pairs if pair.image not in listed]
    if names := [file.base for file in unlisted if file]:
        messages.append(f"In no list, and not converted ({len(names):,}): {some(names, 3)}.")
    return pairing


def _named(by_name: dict[str, list[Pair]], path: str) -> Pair | None:
    """The pair whose image has this name. Folders in front of the name choose among namesakes."""
    *folders, name = path_parts(path) or [""]
    found = by_name.get(name, [])
    if len(found) > 1 and folders:
        tail = "/".join(["", *folders])
        found = [pair for pair in found if pair.image and f"/{pair.image.folder}".endswith(tail)]
    if len(found) > 1:
        raise LayoutError(f"several images are named {path!r}.", hint="Write the image's folder in front of its name.")
    return found[0] if found else None
