"""One COCO annotation file, held compactly: parsed in full, train2017's would take several gigabytes."""

import json
import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgpack

from shardrec import InputError, Json
from shardrec.conversion import File, located

from ..common.text import head

Id = int | str
_LISTS = re.compile(rb'"(images|annotations|categories)"\s*:\s*\[')


class _Packed(NamedTuple):
    image: Any
    data: bytes


@dataclass(eq=False)
class Document:
    file: File
    images: dict[Id, dict[str, Any]] = field(default_factory=dict)
    categories: dict[Id, dict[str, Any]] = field(default_factory=dict)
    annotations: dict[Id, list[bytes]] | None = None  # By image, for `unpack`. None in a file that only lists images.
    about: dict[str, Any] = field(default_factory=dict)  # What it says of the whole dataset.
    keys: set[str] = field(default_factory=set)  # Those that any annotation gives a value for.
    points: dict[Id, int] = field(default_factory=dict)  # How many keypoints the objects of a category have.
    oddities: Counter[str] = field(default_factory=Counter)
    outlined: int = 0  # How many objects have a segmentation.
    numbered: bool = True  # Whether every annotation has a whole number as its id.


def is_coco(file: File) -> bool:
    start = head(file, 1 << 16) if file.suffix == ".json" else b""
    return not start.lstrip().startswith(b"[") and _LISTS.search(start) is not None


def identifier(value: Any) -> Id:
    """An id in the form that it is compared in: tools write one id as 7, 7.0 and "7"."""
    if type(value) is int:
        return value
    if isinstance(value, str):
        return int(value) if re.fullmatch(r"0|[1-9][0-9]{0,17}", value) else value
    if isinstance(value, float) and value.is_integer():
        return int(value)
    raise InputError(f"an id must be a whole number or a string, not {value!r:.40}.")


def _with_whole_id(entry: dict[str, Any]) -> dict[str, Any]:
    if isinstance(id := entry.get("id"), float) and id.is_integer():
        entry["id"] = int(id)
    return entry


def unpack(annotations: list[bytes]) -> list[dict[str, Any]]:
    return [msgpack.unpackb(data) for data in annotations]


def read_document(file: File) -> Document:
    document = Document(file)
    packer = _Packer(document)
    with located(file=file):
        top = _parse(file, packer)
        if not isinstance(top, dict) or "images" not in top:
            raise InputError("this is not a COCO annotation file: it has no `images`.")
        document.images = _by_id(top, "images", "file_name")
        document.categories = _by_id(top, "categories", "name")
        document.about = {key: top[key] for key in ("info", "licenses", "categories") if top.get(key)}
        Json().check(document.about, None)
        if top.get("annotations") is not None:
            grouped = defaultdict(list)
            for entry in _list(top, "annotations"):
                if not isinstance(entry, _Packed):
                    raise InputError(f"an annotation has no `image_id`: {entry!r:.80}")
                grouped[identifier(entry.image)].append(entry.data)
            document.annotations = dict(grouped)
    return document


def _parse(file: File, packer: "_Packer") -> Any:
    try:
        return json.loads(file.read(), object_hook=packer.pack)
    except InputError:
        raise
    except json.JSONDecodeError as error:
        raise InputError(f"this is not valid JSON: {error.msg}, at column {error.colno}.", line=error.lineno) from None
    except UnicodeDecodeError:
        raise InputError("this is not UTF-8 text.", hint="Save it as UTF-8.") from None
    except (ValueError, OverflowError, RecursionError) as error:
        raise InputError(f"this JSON cannot be read: {error}.") from None


def _list(top: dict[str, Any], key: str) -> list[Any]:
    if not isinstance(entries := top.get(key) or [], list):
        raise InputError(f"`{key}` must be a list.")
    return entries


def _by_id(top: dict[str, Any], key: str, name: str) -> dict[Id, dict[str, Any]]:
    found: dict[Id, dict[str, Any]] = {}
    for entry in _list(top, key):
        if not isinstance(entry, dict) or "id" not in entry or not isinstance(entry.get(name), str | int):
            raise InputError(f"each of `{key}` needs an `id` and a `{name}`, and this does not: {entry!r:.100}")
        entry[name] = str(_with_whole_id(entry)[name])
        if (twin := found.setdefault(identifier(entry["id"]), entry))[name] != entry[name]:
            raise InputError(f"two `{key}` have the id {entry['id']!r}: {twin[name]} and {entry[name]}.")
    return found


class _Packer:
    """Packs each annotation as the parser finishes it, and notes what the schema and the report need."""

    def __init__(self, document: Document) -> None:
        self.document, self._pack = document, msgpack.Packer().pack

    def pack(self, entry: dict[str, Any]) -> Any:
        if "segments_info" not in entry and "image_id" not in entry:
            return entry
        if "file_name" in entry and entry.keys().isdisjoint(("segments_info", "bbox", "segmentation")):
            return entry
        document, image = self.document, entry.pop("image_id", None)
        if outline := entry.get("segmentation"):
            entry["segmentation"] = outline = self._rings(outline) if isinstance(outline, list) else outline
            document.outlined += bool(outline)
        if (points := entry.get("keypoints")) and isinstance(points, list):
            document.points[identifier(entry.get("category_id"))] = len(points) // 3
        if not document.keys.issuperset(entry):
            document.keys.update(key for key, value in entry.items() if value not in (None, []))
        if type(id := entry.get("id")) is not int:
            if isinstance(id, str):
                entry["id"] = identifier(id)
            document.numbered &= type(_with_whole_id(entry).get("id")) is int
        return _Packed(image, self._pack(entry))

    def _rings(self, polygon: list[Any]) -> list[Any]:
        rings = polygon if isinstance(polygon[0], list) else [polygon]
        kept = [ring for ring in rings if not isinstance(ring, list) or len(ring) >= _least(ring)]
        if len(kept) < len(rings):
            self.document.oddities["polygon rings of under three points, dropped"] += len(rings) - len(kept)
        return kept


def _least(ring: list[Any]) -> int:
    return 3 if ring and isinstance(ring[0], list) else 6
