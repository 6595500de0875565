"""COCO's objects and panoptic segments as fields, with one class table for all splits."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from shardrec import Array, Boxes, InputError, InstanceMasks, Json, Keypoints, Labels, Mask
from shardrec.conversion import File, Picture, Sizes, located

from .document import Document, Id, identifier, unpack

# An annotation's other keys go to `attributes`. `num_keypoints` only counts what `keypoints` holds.
_KNOWN = {"category_id", "bbox", "area", "iscrowd", "segmentation", "keypoints", "num_keypoints"}
_PANOPTIC = {"file_name", "segments_info"}
_RUNS = re.compile(r"(?:[P-o]{0,6}[0-O])++")


@dataclass(frozen=True)
class Batch:
    """What one file says about one image."""

    file: File
    labels: dict[Id, int]  # By the file's own category ids.
    annotations: list[bytes]


class Table:
    """The categories of several files. A name means one class, even where the files number it differently."""

    def __init__(self, documents: Sequence[Document]) -> None:
        self.categories: dict[Id, dict[str, Any]] = {}
        self.renumbered: list[File] = []
        ids = {document: self._merge(document) for document in documents}
        self.categories = dict(sorted(self.categories.items(), key=lambda item: (isinstance(item[0], str), item[0])))
        labels = {id: label for label, id in enumerate(self.categories)}
        self.labels = {document: {own: labels[id] for own, id in ids[document].items()} for document in documents}

    def _merge(self, document: Document) -> dict[Id, Id]:
        by_name = {category["name"]: id for id, category in self.categories.items()}
        ids = {}
        for own, category in document.categories.items():
            id = own
            if self.categories.get(own, {}).get("name") != category["name"]:
                id = by_name.get(category["name"], own)
                if id == own and own in self.categories:
                    id = 1 + max(
                        (id for id in (*self.categories, *document.categories) if isinstance(id, int)), default=0
                    )
            self.categories[id] = category | self.categories.get(id, {})
            ids[own] = id
        if list(ids) != list(ids.values()):
            self.renumbered.append(document.file)
        return ids

    def options(self) -> dict[str, Any]:
        """The table as `Labels` and `Mask` take it."""
        categories = self.categories.values()
        colors = [category.get("color") for category in categories]
        usable = all(isinstance(c, list) and len(c) == 3 and all(v in range(256) for v in c) for c in colors)
        names = [category["name"] for category in categories]
        return {"names": names, "ids": list(self.categories), "colors": colors if colors and usable else None}


@dataclass(frozen=True)
class Objects:
    """One kind of object. Its fields' names start with `prefix`."""

    prefix: str
    fields: dict[str, Any]
    slots: dict[int, list[int]]  # For each label, which of the keypoints its objects have.

    @classmethod
    def of(cls, documents: Sequence[Document], table: Table, prefix: str, panoptic: bool) -> "Objects":
        boxes, keys = f"{prefix}boxes", {key for document in documents for key in document.keys}
        fields: dict[str, Any] = {"boxes": Boxes(), "labels": Labels(**table.options(), of=boxes)}
        if any(document.outlined for document in documents):
            fields["masks"] = InstanceMasks(of=boxes)
        names, slots = _keypoints(documents, table)
        if names:
            fields["keypoints"] = Keypoints(names, _flip_pairs(names), of=boxes)
        fields |= {"iscrowd": Array("bool", of=boxes), "area": Array("float64", of=boxes)}
        if panoptic or all(document.numbered for document in documents):
            fields["ids"] = Array("int64", of=boxes)
            keys.discard("id")
        if keys - _KNOWN - (_PANOPTIC if panoptic else set()):
            fields["attributes"] = Json()
        return cls(prefix, fields, slots)

    def schema(self) -> dict[str, Any]:
        return self._named(self.fields)

    def _named(self, values: dict[str, Any]) -> dict[str, Any]:
        return {(self.prefix or "object_" * (name == "ids")) + name: values[name] for name in self.fields}

    def values(self, batches: Sequence[Batch], sizes: Sizes | None = None) -> dict[str, Any]:
        """One image's objects. A later file adds its keypoints to the objects that it repeats."""
        rows: list[dict[str, Any]] = []
        for batch in batches:
            earlier = {(str(row["ids"]), row["labels"], *row["boxes"]): row for row in rows}
            with located(file=batch.file):
                for annotation in _entries(batch):
                    row = self._row(annotation, batch.labels)
                    if (twin := earlier.get((str(row["ids"]), row["labels"], *row["boxes"]))) is None:
                        rows.append(row)
                    elif annotation.get("keypoints"):
                        twin["keypoints"] = row["keypoints"]
        values: dict[str, Any] = {name: [row[name] for row in rows] for name in self.fields}
        if sizes and sizes.stored != sizes.source:
            values["area"] = np.multiply(values["area"], np.prod(sizes.stored) / np.prod(sizes.source))
        return self._named(values)

    def _row(self, annotation: dict[str, Any], labels: dict[Id, int]) -> dict[str, Any]:
        try:
            label = _label(annotation, labels)
            outline = annotation.get("segmentation") or []
            outline = [np.asarray(ring, float) for ring in outline] if isinstance(outline, list) else outline
            x, y, width, height = _box(annotation.get("bbox"), outline)
            if width < 0 or height < 0:
                raise InputError(f"its bbox {[x, y, width, height]} has a negative size.")
            area = annotation.get("area")
            used = _KNOWN | ({"id"} if "ids" in self.fields else set())
            return {
                "boxes": [x, y, x + width, y + height],
                "labels": label,
                "masks": outline,
                "keypoints": self._points(annotation, label) if "keypoints" in self.fields else None,
                "iscrowd": bool(int(annotation.get("iscrowd") or 0)),
                "area": width * height if area is None else float(area),
                "ids": annotation.get("id"),
                "attributes": {key: value for key, value in annotation.items() if key not in used},
            }
        except (TypeError, ValueError, OverflowError) as error:
            cause = error.cause if isinstance(error, InputError) else f"a value is not a number ({error})."
            raise InputError(f"annotation {annotation.get('id', 'without an id')}: {cause}") from None

    def _points(self, annotation: dict[str, Any], label: int) -> np.ndarray:
        points = np.zeros((len(self.fields["keypoints"].names), 3))
        if given := annotation.get("keypoints"):
            slots = self.slots.get(label, [])
            if np.size(given) != 3 * len(slots):
                raise InputError(f"its category has {len(slots)} keypoints, and it gives {np.size(given)} numbers.")
            points[slots] = np.reshape(given, (-1, 3))
        return points


def _entries(batch: Batch) -> list[dict[str, Any]]:
    entries = []
    for annotation in unpack(batch.annotations):
        segments = annotation.get("segments_info", [annotation])
        if not isinstance(segments, list) or not all(isinstance(segment, dict) for segment in segments):
            raise InputError("`segments_info` must be a list of segments.")
        entries += segments
    return entries


def _label(annotation: dict[str, Any], labels: dict[Id, int]) -> int:
    id = annotation.get("category_id")
    if id is None or identifier(id) not in labels:
        raise InputError(f"its category_id, {id!r:.40}, is not among the file's `categories`.")
    return labels[identifier(id)]


def _box(box: Any, outline: Any) -> list[float]:
    if not box and outline and isinstance(outline, list):
        points = np.concatenate([np.reshape(ring, (-1, 2)) for ring in outline])
        box = [*points.min(axis=0), *np.ptp(points, axis=0)]
    elif not box and isinstance(outline, dict):
        box = _bounds(outline.get("size"), outline.get("counts"))
    if not isinstance(box, list) or len(box) != 4:
        raise InputError(f"its bbox must be [x, y, width, height], not {box!r:.60}.")
    return [float(value) for value in box]


def _bounds(size: Any, counts: Any) -> list[float]:
    from pycocotools import mask

    # pycocotools trusts its input: it divides by the height, and reads past a string that ends within a number.
    sized = isinstance(size, list) and len(size) == 2 and all(1 <= side < 2**31 for side in size)
    if not sized or not (isinstance(counts, list) or (isinstance(counts, str) and _RUNS.fullmatch(counts))):
        raise InputError("it has no bbox, and its RLE is not valid.")
    runs = {"size": size, "counts": counts}
    return mask.toBbox(mask.frPyObjects(runs, *size) if isinstance(counts, list) else runs).tolist()


def _keypoints(documents: Sequence[Document], table: Table) -> tuple[list[str], dict[int, list[int]]]:
    """The names of all categories' keypoints, and which of them each label has."""
    places: dict[tuple[str, int], int] = {}
    slots: dict[int, list[int]] = {}
    for document in documents:
        for id, count in document.points.items():
            if id in document.categories:
                given = document.categories[id].get("keypoints")
                names = list(map(str, given if given and isinstance(given, list) else range(count)))
                repeats = len(set(names)) < len(names)
                own = [places.setdefault((name, i * repeats), len(places)) for i, name in enumerate(names)]
                if slots.setdefault(table.labels[document][id], own) != own:
                    cause = f"{document.categories[id]['name']!r} has other keypoints here than in the file before."
                    raise InputError(cause, file=document.file)
    return [name for name, _ in places], slots


def _flip_pairs(names: list[str]) -> list[tuple[int, int]]:
    sides = {"left": "right", "Left": "Right", "LEFT": "RIGHT", "l": "r", "L": "R"}
    pattern = r"left|Left|LEFT|(?<![a-zA-Z])[lL](?![a-z])"
    places, pairs = {name: i for i, name in enumerate(names)}, {}
    for i, name in enumerate(names):
        if (other := re.sub(pattern, lambda match: sides[match[0]], name)) != name and other in places:
            pairs[places[other]] = i
    return [(left, right) for right, left in pairs.items()]


def panoptic_fields(table: Table) -> dict[str, Mask]:
    dtype = "uint8" if len(table.categories) < 256 else "uint16"
    mask = Mask(**table.options(), ignore=np.iinfo(dtype).max, dtype=dtype)
    return {"mask": mask, "instances": Mask(ignore=0, dtype="int32")}


def panoptic_masks(png: File, batch: Batch, void: int) -> dict[str, Picture]:
    """Each pixel's class and segment id."""
    picture = Picture.open(png)
    if picture.lossy or picture.pixels.dtype != np.uint8 or picture.pixels.shape[2] < 3:
        raise InputError("a panoptic mask must be an 8-bit RGB PNG.", file=png)
    ids = picture.pixels[:, :, :3] @ np.array([1, 1 << 8, 1 << 16], np.int32)
    with located(file=batch.file):
        segments = {identifier(each.get("id")): _label(each, batch.labels) for each in _entries(batch)} | {0: void}
    present = np.unique(ids)
    if strays := [id for id in present.tolist() if id not in segments]:
        raise InputError(f"it holds segments {strays[:8]}, which `segments_info` does not list.", file=png)
    labels = np.array([segments[id] for id in present.tolist()], np.min_scalar_type(void))
    return {"mask": picture.with_pixels(labels[np.searchsorted(present, ids)]), "instances": picture.with_pixels(ids)}
