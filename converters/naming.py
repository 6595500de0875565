"""What the names of files and folders say: splits, keys and the order of classes."""

import posixpath
import re
from collections import Counter
from collections.abc import Iterable, Sequence

from shardrec.conversion import File

_WORD = r"(?:train(?:ing|val|_extra|_aug)?|val(?:id(?:ation)?)?|test(?:ing)?|dev|eval)\d*"
_SPLIT = re.compile(rf"(?:^|[\W_])({_WORD})(?=$|[\W_]|set|data|annot|image|img|mask|label)", re.IGNORECASE)
_ONLY_SPLIT = re.compile(_WORD, re.IGNORECASE)


def is_split(name: str) -> bool:
    """Whether this is a split's name and nothing more, such as `val` or `train2017`."""
    return _ONLY_SPLIT.fullmatch(name) is not None


def split_in(name: str) -> str | None:
    """The split that a name mentions, such as `train` in `Train_labels`."""
    found = {word.lower() for word in _SPLIT.findall(name)}
    return found.pop() if len(found) == 1 else None


def split_of_list(file: File) -> str | None:
    """The split whose samples a file lists, from its name or its folder's."""
    folder = file.folder.rpartition("/")[2]
    return split_in(file.stem) or (folder.lower() if is_split(folder) else None)


def common_folder(folders: Iterable[str]) -> str:
    """The deepest folder that holds all of these, with a closing slash unless it is the top."""
    start = posixpath.commonprefix([f"{folder}/" for folder in folders])
    return start[: start.rfind("/") + 1]


def splits_of(folders: Iterable[str]) -> dict[str, str | None]:
    """The split of each folder. One that holds all the others counts only if it has a split's name and no more."""
    folders = set(folders)
    top = common_folder(folders)
    shared = next((part.lower() for part in reversed(top.split("/")) if is_split(part)), None)
    found = {folder: next(filter(None, map(split_in, folder[len(top) :].split("/"))), None) for folder in folders}
    return found if any(found.values()) else dict.fromkeys(folders, shared)


def keys_of(files: Sequence[File], top: str | None = None) -> list[str]:
    """Each file's path below `top`, or below the folder that holds them all. A suffix stays only to tell two apart."""
    start = len(common_folder({file.folder for file in files}) if top is None else top)
    keys = [file.name[start : len(file.name) - len(file.suffix)] for file in files]
    if len(counts := Counter(keys)) == len(keys):
        return keys
    return [key if counts[key] == 1 else file.name[start:] for key, file in zip(keys, files)]


def class_order(names: Iterable[str]) -> list[str]:
    """The distinct names: by value if all are whole numbers, or else sorted as text."""
    names = sorted(set(names))
    return sorted(names, key=int) if all(re.fullmatch(r"-?\d{1,18}", name) for name in names) else names


def overlap(splits: Iterable[Iterable[str]]) -> list[str]:
    """A message, if any of the images named in each split are in another too."""
    shared = [name for name, count in Counter(name for split in splits for name in set(split)).items() if count > 1]
    return [f"Images that are in more than one split ({len(shared):,}): {some(sorted(shared), 3)}."] if shared else []


def some(names: Iterable[object], most: int = 8) -> str:
    """The first few, for a message."""
    names = list(names)
    return ", ".join(map(str, names[:most])) + (f" and {len(names) - most:,} more" if len(names) > most else "")
