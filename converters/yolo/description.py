"""The YAML file that describes a YOLO dataset."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import yaml

from shardrec import InputError, Keypoints, Labels
from shardrec.conversion import File, located

from ..common.text import head

_MOST_BYTES = 1 << 20
_MOST_CLASSES = 100_000
_NULLS = "", "~", "null", "Null", "NULL"
_SPLITS = "train", "val", "valid", "validation", "minival", "test"


@dataclass(frozen=True)
class Description:
    file: File
    root: str
    splits: Mapping[str, Sequence[str | File]]  # The paths of the folders and list files of each, or its images.
    labels: Labels
    keypoints: Keypoints | None
    point_size: int  # 2, or 3 with visibility.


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
        return Description(file, root, splits, _labels(settings), *_keypoints(settings))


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
    """Aliases can make a small file stand for a huge value, so nothing looks inside one before this check."""
    texts = value if isinstance(value, list) else [value]
    if not all(isinstance(text, str) for text in texts):
        raise InputError(f"`{key}` must be plain text or a flat list.")
    if sum(map(len, texts)) > _MOST_BYTES:
        raise InputError(f"`{key}` is longer than {_MOST_BYTES:,} characters.")
    return texts


def _counts(value: Any, key: str) -> list[int]:
    texts = _texts(value, key)
    if not all(re.fullmatch(r"\d{1,9}", text) and int(text) <= _MOST_CLASSES for text in texts):
        raise InputError(f"`{key}` needs whole numbers from 0 to {_MOST_CLASSES:,}.")
    return list(map(int, texts))


def _labels(settings: dict[str, Any]) -> Labels:
    count = _counts(settings.get("nc", []), "nc")
    names = settings.get("names") or [str(id) for id in range(max(count, default=0))]
    if not names or isinstance(names, str):
        raise InputError("`names` must list the classes, such as [cat, dog].")
    ids = _counts(list(names), "names") if isinstance(names, dict) else range(len(names))
    table = dict(sorted(zip(ids, _texts(list(names.values()) if isinstance(names, dict) else names, "names"))))
    if count not in ([], [len(table)]):
        raise InputError(f"`nc` is {count[0]}, and `names` has {len(table)}.")
    return Labels(list(table.values()), ids=list(table))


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
    names = settings.get("kpt_names", [])
    names = _texts(next(iter(names.values())) if isinstance(names, dict) and len(names) == 1 else [], "kpt_names")
    pairs = [(a, b) for a, b in enumerate(mirrored) if a < b]
    return Keypoints(names if len(names) == len(points) else list(map(str, points)), pairs), shape[1]
