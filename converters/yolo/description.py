"""The YAML file that describes a YOLO dataset."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import yaml

from shardrec import InputError, Keypoints, Labels
from shardrec.conversion import File, located

from ..common.keypoints import flip_pairs
from ..common.names import class_name
from ..common.text import head

_MOST_BYTES = 1 << 20
_MOST_CLASSES = 100_000
_NULLS = "", "~", "null", "Null", "NULL"
_SPLITS = "train", "val", "valid", "validation", "minival", "test"


@dataclass(frozen=True)
class Description:
    """A dataset's classes, and where the images of its splits are said to be."""

    file: File
    splits: Mapping[str, Sequence[str | File]]  # For each split, the paths of folders and lists, or files themselves.
    labels: Labels
    root: str = ""  # The folder that the paths start from.
    channels: int | None = None  # How many channels the images have, if the dataset says so.
    keypoints: Keypoints | None = None
    point_size: int = 0  # How many numbers each keypoint has: 2, or 3 with visibility.


def is_description(file: File) -> bool:
    if file.suffix not in (".yaml", ".yml"):
        return False
    start = head(file, _MOST_BYTES)
    return all(re.search(rb"\b(%b)[\"' ]*:" % keys, start) for keys in (b"names|nc", b"train|val|test"))


def read_description(file: File) -> Description:
    with located(file=file):
        settings = {key: value for key, value in _parse(file).items() if value not in _NULLS}
        splits = {name: list(dict.fromkeys(_texts(settings[name], name))) for name in _SPLITS if settings.get(name)}
        if not splits:
            raise InputError("it names no train, val or test images.")
        root = "/".join(_texts(settings.get("path", []), "path"))
        channels = max(_counts(settings.get("channels", []), "channels"), default=None)
        return Description(file, splits, _labels(settings), root, channels, *_keypoints(settings))


def _parse(file: File) -> dict[str, Any]:
    if file.size > _MOST_BYTES:
        raise InputError(f"a dataset's YAML is at most {_MOST_BYTES:,} bytes.")
    try:
        # This loader builds only strings, lists and dicts, so classes named `no` or `007` keep their names.
        settings = yaml.load(file.text(), yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else None
        raise InputError(f"this is not valid YAML: {error.problem}.", line=line) from None
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"this is not valid YAML: {error}") from None
    if not isinstance(settings, dict):
        raise InputError("expected YAML with `names` and `train`.")
    return settings


def _texts(value: Any, key: str) -> list[str]:
    """A setting as a list of strings. Every value passes through here, since aliases can make a small file huge."""
    texts = value if isinstance(value, list) else [value]
    if not all(isinstance(text, str) for text in texts):
        raise InputError(f"`{key}` must be plain text or a flat list.")
    if sum(map(len, texts)) > _MOST_BYTES:
        raise InputError(f"`{key}` is longer than {_MOST_BYTES:,} characters.")
    return texts


def _counts(value: Any, key: str) -> list[int]:
    texts = _texts(value, key)
    if not all(re.fullmatch(r"\d{1,9}(\.0*)?", text) and float(text) <= _MOST_CLASSES for text in texts):
        raise InputError(f"`{key}` needs whole numbers from 0 to {_MOST_CLASSES:,}.")
    return [int(float(text)) for text in texts]


def _labels(settings: dict[str, Any]) -> Labels:
    count = _counts(settings.get("nc", []), "nc")
    names = settings.get("names") or [str(id) for id in range(max(count, default=0))]
    if not names or isinstance(names, str):
        raise InputError("`names` must list the classes, such as [cat, dog].")
    if isinstance(names, dict):
        table = dict(sorted(zip(_counts(list(names), "names"), _texts(list(names.values()), "names"))))
    else:
        table = dict(enumerate(_texts(names, "names")))
    if count not in ([], [len(table)]):
        raise InputError(f"`nc` is {count[0]}, and `names` has {len(table)}.")
    return Labels(list(map(class_name, table.values())), ids=list(table))


def _keypoints(settings: dict[str, Any]) -> tuple[Keypoints | None, int]:
    if "kpt_shape" not in settings:
        return None, 0
    shape = _counts(settings["kpt_shape"], "kpt_shape")
    if len(shape) != 2 or not shape[0] or shape[1] not in (2, 3):
        raise InputError("`kpt_shape` must be [points, 2] or [points, 3].")
    points = list(range(shape[0]))
    mirrored = _counts(settings.get("flip_idx", []), "flip_idx") or points
    if sorted(mirrored) != points or [mirrored[i] for i in mirrored] != points:
        raise InputError(f"`flip_idx` must swap pairs of the {shape[0]} points.")
    names = _point_names(settings.get("kpt_names", []))
    if len(names) != len(points):
        names = list(map(str, points))
    pairs = [(point, partner) for point, partner in enumerate(mirrored) if point < partner]
    return Keypoints(names, pairs or flip_pairs(names)), shape[1]


def _point_names(by_class: Any) -> list[str]:
    """The names of the keypoints, if every class gives the same."""
    first, *others = by_class.values() if isinstance(by_class, dict) and by_class else [by_class]
    names = _texts(first, "kpt_names")
    return names if all(other == names for other in others) else []
