"""The names of samples, classes and fields."""

import posixpath
import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from shardrec.conversion import RESERVED, File

_SUFFIX = re.compile(r"\.(?<=[^/]\.)\w+$")


def path_parts(path: str) -> list[str]:
    """The names in a path from any system, without its drive or its steps upwards."""
    return [part for part in re.split(r"[/\\]", path) if part not in ("", ".", "..") and not part.endswith(":")]


def common_folder(folders: Iterable[str]) -> str:
    """The deepest folder that holds all of these, with a closing slash unless it is the top."""
    start = posixpath.commonprefix([f"{folder}/" for folder in folders])
    return start[: start.rfind("/") + 1]


def keys_of(files: Sequence[File], top: str | None = None) -> list[str]:
    """Each file's key: its path below `top`, or below the folder that holds them all."""
    start = len(common_folder({file.folder for file in files}) if top is None else top)
    return _without_suffixes([file.name[start:] for file in files])


def keys_of_paths(paths: Iterable[str]) -> list[str]:
    """The key for each path in an annotation file."""
    return _without_suffixes(["/".join(path_parts(path)) for path in paths])


def _without_suffixes(names: list[str]) -> list[str]:
    """The names without their suffixes, except those that differ in nothing else."""
    stems = [_SUFFIX.sub("", name) for name in names]
    if len(set(stems)) == len(stems):
        return stems
    counts = Counter(stem for stem, _ in set(zip(stems, names)))
    return [stem if counts[stem] == 1 else name for stem, name in zip(stems, names)]


def class_ids(names: Collection[str]) -> list[int] | None:
    """The names as numbers, if all are whole numbers."""
    return list(map(int, names)) if all(re.fullmatch(r"-?\d{1,18}", name) for name in names) else None


def class_order(names: Iterable[str]) -> list[str]:
    """The distinct names: by value if all are whole numbers, or else sorted as text."""
    names = sorted(set(names))
    return sorted(names, key=int) if class_ids(names) else names


def free_name(wanted: str, taken: Collection[str]) -> str:
    """A name that a schema with the fields `taken` can still use."""
    name = re.sub(r"[/.]", "_", wanted) or "value"
    while (
        name in (*RESERVED, *taken)
        or re.sub("_(shape|present)$", "", name) in taken
        or any(f"{name}_{ending}" in taken for ending in ("shape", "present"))
    ):
        name += "_"
    return name
