"""Which split the names of files and folders mean."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from itertools import chain

from shardrec.conversion import File

from .naming import common_folder, top_folders
from .reporting import some

_WORD = r"(?:train(?:ing|val|_extra|_aug)?|val(?:id(?:ation)?)?|minival|test(?:ing)?|dev|eval)\d*"
_SPLIT = re.compile(rf"(?:^|[\W_])({_WORD})(?=$|[\W_]|set|data|annot|image|img|mask|label)", re.IGNORECASE)
_HELD_OUT = re.compile("val|test|dev", re.IGNORECASE)  # Each split but `train` has one of these in its name.
_ONLY_SPLIT = re.compile(_WORD, re.IGNORECASE)


def is_split(name: str) -> bool:
    """Whether this is a split's name and nothing more, such as `val` or `train2017`."""
    return _ONLY_SPLIT.fullmatch(name) is not None


def split_in(name: str) -> str | None:
    """The split that a name mentions, such as `train` in `Train_labels`."""
    found = {word.lower() for word in _SPLIT.findall(name)}
    return found.pop() if len(found) == 1 else None


def split_folder(folder: str) -> str | None:
    """The innermost part of a path that is named like a split."""
    return next((part for part in reversed(folder.split("/")) if is_split(part)), None)


def split_of_list(file: File) -> str | None:
    """The split whose samples a file lists, from its name or its own folder's."""
    return split_in(file.stem) or split_folder(file.folder.rpartition("/")[2].lower())


def split_of_shard(path: str) -> str:
    """The split that a record file's name mentions, or else that a folder above it is named for."""
    folder, _, base = path.lower().rpartition("/")
    named = split_in(re.sub("test[-_]?dev", "test", base)) or split_folder(folder) or "train"
    return named.rstrip("0123456789")  # Closing digits, as in train03.tfrec, number the files.


def splits_of(folders: Iterable[str]) -> dict[str, str | None]:
    """The split that each folder's path mentions.

    The part of the path that all folders share counts only where it is a split's name and nothing more.
    """
    folders = set(folders)
    top = common_folder(folders)
    shared = split_folder(top.lower())
    found = {folder: next(filter(None, map(split_in, folder[len(top) :].split("/"))), None) for folder in folders}
    return found if any(found.values()) else dict.fromkeys(folders, shared)


def overlap(splits: Collection[Iterable[File]]) -> list[str]:
    """A message for the report if any image is in two splits. Each split is given as its images."""
    counts = Counter(name for images in splits if len(splits) > 1 for name in {image.name for image in images})
    shared = sorted(name for name, count in counts.items() if count > 1)
    return [f"Images that are in more than one split ({len(shared):,}): {some(shared, 3)}."] if shared else []


def joined_train(splits: Mapping[str, Iterable[File | str]]) -> list[str]:
    """Messages for the report if what became `train` for want of another name may hold other splits.

    Each split is given as the files or the paths of its samples.
    """
    paths = {name: [each if isinstance(each, str) else each.name for each in split] for name, split in splits.items()}
    by_split = {name: {path.rpartition("/")[0] for path in split} for name, split in paths.items()}
    named = splits_of(chain(*by_split.values()))
    unnamed = {folder for folder in by_split.get("train", ()) if not str(named[folder]).startswith("train")}
    if not unnamed:
        return []
    messages = []
    if len(top_folders(named, named)) > 1:
        examples = some(top_folders(unnamed, named))
        messages.append(f"Taken as `train`, since nothing else names their split: {examples}.")
    bases = [base for folder, _, base in (path.rpartition("/") for path in paths["train"]) if folder in unnamed]
    if held_out := [base for base in bases if _HELD_OUT.search(base) and split_in(base)]:
        count, examples = len(held_out), some(held_out, 3)
        messages.append(f"Taken as `train`, though their own names mention another split ({count:,}): {examples}.")
    return messages
