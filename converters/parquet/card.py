"""What a Hugging Face dataset says about itself: in a file's metadata, in README.md's YAML, and in id2label.json."""

import json
import re
from collections.abc import Iterator
from typing import Any

import yaml

from shardrec import InputError
from shardrec.conversion import File

from ..common.reporting import expecting

Path = tuple[str, ...]  # The names that lead to a column. Lists on the way do not count.
Declared = dict[Path, dict[str, Any]]  # The `_type` of each feature, such as ClassLabel, with its parameters.

_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)\n---", re.DOTALL)
_LISTS = "sequence", "list", "large_list"
_MOST_CLASSES = 1 << 16


def declared_in_file(metadata: bytes | None, file: File) -> Declared:
    """The features in the schema metadata that `datasets` writes."""
    with expecting("metadata from `datasets`", file):
        return dict(_from_json(json.loads(metadata or "{}").get("info", {}).get("features") or {}, ()))


def _from_json(feature: Any, path: Path) -> Iterator[tuple[Path, dict[str, Any]]]:
    if isinstance(feature, list):
        yield from _from_json(feature[0], path)
    elif not isinstance(feature.get("_type"), str):
        for name, member in feature.items():
            yield from _from_json(member, (*path, name))
    elif "feature" in feature:  # Sequence, List and LargeList.
        yield from _from_json(feature["feature"], path)
    else:
        yield path, feature


class Card:
    """The YAML at the top of a dataset's README.md."""

    def __init__(self, file: File) -> None:
        self.file = file
        match = _FRONT_MATTER.match(file.text())
        try:
            # This loader leaves every value as text, so that a class named `no` or `007` keeps its name.
            top = yaml.load(match[1], yaml.BaseLoader) if match else None
        except (yaml.YAMLError, RecursionError) as error:
            raise InputError(f"its YAML cannot be read: {' '.join(str(error).split())}.", file=file) from None
        self._top = top if isinstance(top, dict) else {}

    def patterns(self) -> dict[str, dict[str | None, list[str]]]:
        """The patterns of each config's files, by split. They are under None if the card leaves splits to names."""
        found: dict[str, dict[str | None, list[str]]] = {}
        with expecting("a dataset card", self.file):
            for name, config in self._by_config("configs").items():
                folder, splits = config.get("data_dir") or ".", found.setdefault(name, {})
                for entry in _as_list(config.get("data_files") or "**"):
                    split, paths = (None, entry) if isinstance(entry, str) else (entry["split"], entry["path"])
                    splits.setdefault(split, []).extend(f"{folder}/{path}" for path in _as_list(paths))
        return found

    def default_config(self) -> str | None:
        configs = self._by_config("configs")
        return next((name for name in configs if str(configs[name].get("default")).lower() == "true"), None)

    def declared(self, config: str) -> Declared:
        infos = self._by_config("dataset_info")
        # Without `configs`, the config is named after a folder, which the card need not mention.
        is_only = len(infos) == 1 and not self._by_config("configs")
        info = next(iter(infos.values())) if is_only else infos.get(config, {})
        with expecting("a dataset card", self.file):
            return {path: kind for each in info.get("features") or () for path, kind in _from_yaml(each, ())}

    def _by_config(self, key: str) -> dict[str, dict[str, Any]]:
        entries = [entry for entry in _as_list(self._top.get(key)) if isinstance(entry, dict)]
        return {str(entry.get("config_name", "default")): entry for entry in entries}


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _from_yaml(feature: Any, path: Path) -> Iterator[tuple[Path, dict[str, Any]]]:
    if isinstance(feature, list):
        for member in feature:
            yield from _from_yaml(member, path)
    elif isinstance(feature, str):
        yield path, {"_type": feature.capitalize()}
    else:
        path = (*path, feature["name"]) if "name" in feature else path
        kind = next(key for key in feature if key != "name")
        if kind in ("dtype", "struct", *_LISTS):
            yield from _from_yaml(feature[kind], path)
        elif kind == "class_label":
            names = feature[kind]["names"]
            yield path, {"_type": "ClassLabel", "names": names if isinstance(names, list) else _by_id(names)}
        elif kind == "image":
            yield path, {"_type": "Image", **(feature[kind] or {})}


def read_id2label(file: File) -> list[str]:
    with expecting("a table of class names by id", file):
        return _by_id(json.loads(file.text()))


def _by_id(table: dict[str, Any]) -> list[str]:
    """The names from id 0. An id that the table leaves out is named by its number."""
    names = {int(id): str(name) for id, name in table.items() if int(id) >= 0}
    if max(names) >= _MOST_CLASSES:
        raise ValueError(f"the id {max(names)} is too large")
    return [names.get(id, str(id)) for id in range(max(names) + 1)]
