"""Which Parquet files make up which config and which split."""

import posixpath
import re
from collections import defaultdict
from fnmatch import fnmatchcase

from shardrec import UsageError
from shardrec.conversion import File, LayoutError

from ..common.naming import common_folder
from ..common.reporting import some
from ..common.splits import split_in, splits_of
from .card import Card

Splits = dict[str, list[File]]

_NUMBERED = re.compile(r"(?P<split>[\w.]+)-\d{5}-of-\d{5}")  # As `push_to_hub` names the files of any split.
_NO_SPLIT = "data", "dataset", "part", "shard", "chunk"
# The Hub's own conversion writes train/0000.parquet. The folder is partial-train if it stopped early, and train-part0
# if there are very many files.
_HUB_NAME, _HUB_MARKS = re.compile(r"\d{4}"), re.compile(r"^partial-|-part\d+$")


def choose(files: list[File], card: Card | None, wanted: str | None, messages: list[str]) -> tuple[str, Splits]:
    """One config's name and its files: the `wanted` one, or else the default or only one."""
    configs = (card and _as_card_says(files, card)) or _by_names(files)
    if wanted and wanted not in configs:
        raise UsageError(f"the source has no config {wanted!r}. It has: {some(configs, 40)}.")
    defaults = [wanted, card and card.default_config(), "default", *(configs if len(configs) == 1 else ())]
    if not (name := next((name for name in defaults if name and name in configs), None)):
        raise LayoutError(f"there are several configs: {some(configs, 40)}.", hint="Choose one with --config.")
    if len(configs) > 1:
        messages.append(f"This is the config {name}. --config chooses among {some(configs)}.")
    used = {file for splits in configs.values() for split in splits.values() for file in split}
    if unused := [file.inner for file in files if file not in used]:
        messages.append(f"In no config of README.md, and not converted ({len(unused):,}): {some(unused, 3)}.")
    if partial := [split for split, files in configs[name].items() if "/partial-" in files[0].folder]:
        messages.append(f"The Hub has converted only the start of {some(partial)} to Parquet.")
    return name, configs[name]


def _as_card_says(files: list[File], card: Card) -> dict[str, Splits]:
    configs: dict[str, Splits] = defaultdict(dict)
    inside = {file: file.name.removeprefix(f"{card.file.folder}/").split("/") for file in files}
    for config, splits in card.patterns().items():
        for split, patterns in splits.items():
            paths = [posixpath.normpath(pattern).split("/") for pattern in patterns]
            if matches := list(dict.fromkeys(file for path in paths for file in files if _matches(inside[file], path))):
                configs[config] |= {split: matches} if split else by_split(matches)
    return configs


def _matches(names: list[str], pattern: list[str]) -> bool:
    if not names or not pattern:
        return not names and not pattern
    if pattern[0] == "**":
        return _matches(names, pattern[1:]) or _matches(names[1:], pattern) or len(pattern) == 1
    return fnmatchcase(names[0], pattern[0]) and _matches(names[1:], pattern[1:])


def _by_names(files: list[File]) -> dict[str, Splits]:
    """A config is what remains of a file's folder without the part that names its split."""
    places = _places(files)
    top = len(common_folder(folder for folder, _ in places.values()))
    configs: dict[str, Splits] = defaultdict(dict)
    for file, (folder, split) in places.items():
        below = "/".join(part for part in folder[top:].split("/") if part != "data")
        configs[below or "default"].setdefault(split, []).append(file)
    if len(configs) == 1:  # One config's folder may have been given, or be the only one that was downloaded.
        return {posixpath.basename(folder.removesuffix("/data")) or "default": configs["default"]}
    return configs


def by_split(files: list[File]) -> Splits:
    splits = defaultdict(list)
    for file, (_, split) in _places(files).items():
        splits[split].append(file)
    return splits


def _places(files: list[File]) -> dict[File, tuple[str, str]]:
    """Each file's folder up to the part that names its split, and that split."""
    named = splits_of(file.folder for file in files)
    # Beside train/0000.parquet, unlabeled/0000.parquet is a split too.
    parents = {posixpath.dirname(folder) for folder in named if named[folder] and split_in(posixpath.basename(folder))}
    # A folder does not name the split if its files name others.
    named |= {file.folder: None for file in files if split_in(file.stem) not in (None, named[file.folder])}
    places = {}
    for file in files:
        parent, last = posixpath.split(file.folder)
        if _HUB_NAME.fullmatch(file.stem) and parent in parents:
            places[file] = parent, _HUB_MARKS.sub("", last)
        elif split := named[file.folder]:
            parts = file.folder.split("/")
            places[file] = "/".join(parts[: list(map(split_in, parts)).index(split)]), split
        elif (numbered := _NUMBERED.match(file.base)) and numbered["split"] not in _NO_SPLIT:
            places[file] = file.folder, numbered["split"]
        else:
            places[file] = file.folder, split_in(file.stem) or "train"
    return places
