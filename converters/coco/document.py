"""One COCO annotation file. Its annotations are kept packed, since train2017's would take gigabytes as dicts."""

import json
import re
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import msgpack

from shardrec import InputError, Json
from shardrec.conversion import File, located

from ..common.boxes import ROTATED
from ..common.names import class_name
from ..common.naming import path_parts
from ..common.text import head, number

Id = int | str

_COCO_LIST = re.compile(rb'"(images|annotations|categories)"\s*:\s*\[')
_HEAD_BYTES = 1 << 16


class _PackedAnnotation(NamedTuple):
    image_id: Any
    data: bytes


@dataclass(eq=False)
class Document:
    file: File
    images: dict[Id, dict[str, Any]] = field(default_factory=dict)
    categories: dict[Id, dict[str, Any]] = field(default_factory=dict)
    annotations: dict[Id, list[bytes]] = field(default_factory=dict)  # By image id. `unpack` reads each list.
    annotated: bool = False  # False for a file that only lists images.
    about: dict[str, Any] = field(default_factory=dict)  # What the file says about the whole dataset.
    keys: set[str] = field(default_factory=set)  # The keys for which any annotation has a value.
    used_categories: set[Id] = field(default_factory=set)  # The category ids that any of its objects has.
    point_counts: dict[Id, int] = field(default_factory=dict)  # How many keypoints each category's objects have.
    oddities: Counter[str] = field(default_factory=Counter)
    outlined: int = 0  # How many objects have a segmentation.
    numbered: bool = True  # Whether every annotation has a whole number as its id.


def is_coco(file: File) -> bool:
    start = head(file, _HEAD_BYTES) if file.suffix == ".json" else b""
    return not start.lstrip().startswith(b"[") and _COCO_LIST.search(start) is not None


def identifier(value: Any) -> Id:
    """The form in which ids are compared. Tools write the same id as 7, 7.0 and "7"."""
    if type(value) is int:
        return value
    if isinstance(value, str):
        return int(value) if re.fullmatch(r"0|[1-9][0-9]{0,17}", value) else value
    if isinstance(value, float) and value.is_integer():
        return int(value)
    raise InputError(f"an id must be a whole number or a string, not {value!r:.40}.")


def rotation_of(annotation: dict[str, Any]) -> float:
    """The degrees by which CVAT turns a rectangle's bbox. The bbox of a polygon or a mask already holds it whole."""
    attributes = annotation.get("attributes")
    if isinstance(attributes, dict) and attributes.get("rotation") and not annotation.get("segmentation"):
        with suppress(InputError):  # A value that is no number is an attribute of the user's own.
            return number(str(attributes["rotation"]))
    return 0


def unpack(annotations: list[bytes]) -> list[dict[str, Any]]:
    return [msgpack.unpackb(data) for data in annotations]


def read_document(file: File) -> Document:
    document = Document(file)
    with located(file=file):
        top = _parse(document)
        if not isinstance(top, dict) or "images" not in top:
            raise InputError("this is not a COCO annotation file: it has no `images`.")
        for image in _list(top, "images"):
            # LVIS gives a URL in place of a file's name.
            if isinstance(image, dict) and not image.get("file_name"):
                image["file_name"] = next(reversed(path_parts(str(image.get("coco_url") or ""))), None)
        document.images = _by_id(top, "images", "file_name")
        document.categories = _by_id(top, "categories", "name")
        for category in document.categories.values():
            category["name"] = class_name(category["name"])
        document.about = {key: top[key] for key in ("info", "licenses", "categories") if top.get(key)}
        Json().check(document.about, None)
        grouped = defaultdict(list)
        for entry in _list(top, "annotations"):
            if not isinstance(entry, _PackedAnnotation):
                raise InputError(f"an annotation has no `image_id`: {entry!r:.80}")
            grouped[identifier(entry.image_id)].append(entry.data)
        document.annotations, document.annotated = dict(grouped), top.get("annotations") is not None
    return document


def _parse(document: Document) -> Any:
    try:
        return json.loads(document.file.read(), object_hook=partial(_packed, document, msgpack.Packer()))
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
    """The entries of the list `key`, each of which must have an id and a value for `name`."""
    found: dict[Id, dict[str, Any]] = {}
    for entry in _list(top, key):
        if not isinstance(entry, dict) or "id" not in entry or not isinstance(entry.get(name), str | int):
            raise InputError(f"each of `{key}` needs an `id` and a `{name}`, and this does not: {entry!r:.100}")
        id, entry[name] = identifier(entry["id"]), str(entry[name])
        if isinstance(entry["id"], float):
            entry["id"] = id
        if (twin := found.setdefault(id, entry))[name] != entry[name]:
            raise InputError(f"two `{key}` have the id {entry['id']!r}: {twin[name]} and {entry[name]}.")
    return found


def _packed(document: Document, packer: msgpack.Packer, entry: dict[str, Any]) -> Any:
    """A JSON hook that packs each annotation as soon as it is parsed, and notes what the schema and report need."""
    if "category_id" in entry:
        with suppress(InputError):  # The conversion reports a bad id with its sample.
            document.used_categories.add(identifier(entry["category_id"]))
    is_image = "file_name" in entry and entry.keys().isdisjoint(("bbox", "segmentation"))
    if "segments_info" not in entry and (is_image or "image_id" not in entry):
        return entry
    image_id = entry.pop("image_id", None)
    if outline := entry.get("segmentation"):
        entry["segmentation"] = outline = _rings(outline, document.oddities) if isinstance(outline, list) else outline
        document.outlined += bool(outline)
    if "attributes" in entry and rotation_of(entry):
        document.oddities[ROTATED] += 1
    if (points := entry.get("keypoints")) and isinstance(points, list):
        count = len(points) if isinstance(points[0], list) else len(points) // 3
        document.point_counts[identifier(entry.get("category_id"))] = count
    if not document.keys.issuperset(entry):
        document.keys.update(key for key, value in entry.items() if value not in (None, []))
    if type(entry.get("id")) is not int:
        with suppress(KeyError, InputError):
            entry["id"] = identifier(entry["id"])
        document.numbered &= type(entry.get("id")) is int
    return _PackedAnnotation(image_id, packer.pack(entry))


def _rings(polygon: list[Any], oddities: Counter[str]) -> list[Any]:
    """A polygon's rings, without those that have fewer than three points."""
    rings = polygon if isinstance(polygon[0], list) else [polygon]
    kept = [ring for ring in rings if not isinstance(ring, list) or _count_points(ring) >= 3]
    if len(kept) < len(rings):
        oddities["polygon rings of under three points, dropped"] += len(rings) - len(kept)
    return kept


def _count_points(ring: list[Any]) -> int:
    """A ring is a list of pairs, or a flat list of x and y in turn."""
    return len(ring) if ring and isinstance(ring[0], list) else len(ring) // 2
