"""The keys of samples and the fields of splits, from the names in a source."""

import posixpath
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

from shardrec import Field
from shardrec.conversion import RESERVED, File, Item

_STEM = re.compile(r"(.*[^/])\.\w+", re.DOTALL)


def path_parts(path: str) -> list[str]:
    """The names in a path from any system, without its drive or its steps upwards."""
    return [part for part in re.split(r"[/\\]", path) if part not in ("", ".", "..") and not part.endswith(":")]


def is_bare(path: str) -> bool:
    """Whether a path from any system is only a name, with no folder in front."""
    return "/" not in path and "\\" not in path


def common_folder(folders: Iterable[str]) -> str:
    """The deepest folder that holds all of these, with a closing slash unless it is the top."""
    start = posixpath.commonprefix([f"{folder}/" for folder in folders])
    return start[: start.rfind("/") + 1]


def top_folders(folders: Iterable[str], among: Iterable[str]) -> list[str]:
    """The names that these folders have at the level where the paths of `among` first differ."""
    top = len(common_folder(among))
    return sorted({folder[top:].partition("/")[0] or "." for folder in folders})


def keys_of(files: Sequence[File], top: str | None = None) -> list[str]:
    """Each file's key: its path below `top`, or below the folder that holds them all."""
    start = len(common_folder({file.folder for file in files}) if top is None else top)
    return _without_suffixes([file.name[start:] for file in files])


def keys_of_paths(paths: Iterable[str]) -> list[str]:
    """The key for each path in an annotation file."""
    return _without_suffixes(["/".join(path_parts(path)) for path in paths])


def _without_suffixes(names: list[str]) -> list[str]:
    """The names without their suffixes, except those that differ in nothing else."""
    stems = [match[1] if (match := _STEM.fullmatch(name)) else name for name in names]
    if len(set(stems)) == len(stems):
        return stems
    counts = Counter(stem for stem, _ in set(zip(stems, names)))
    return [stem if counts[stem] == 1 else name for stem, name in zip(stems, names)]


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


def fields_in_use(fields: Mapping[str, Field], counts: Mapping[str, int], samples: int) -> dict[str, Field]:
    """A split's schema, given how many of its samples have each field. A field that some of them lack is optional."""
    used = {name: field for name, field in fields.items() if counts[name] or not samples}
    return {name: replace(field, optional=True) if counts[name] < samples else field for name, field in used.items()}


def name_items(items: Sequence[Item]) -> None:
    """Give each of a split's items that has an image the key of that image."""
    pictured = [item for item in items if item.values.get("image")]
    for item, key in zip(pictured, keys_of([item.values["image"] for item in pictured])):
        item.key = key
