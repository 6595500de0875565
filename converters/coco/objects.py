"""COCO's objects and panoptic segments as fields."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from shardrec import Areas, Array, Boxes, Field, InputError, InstanceMasks, Json, Keypoints, Labels
from shardrec.conversion import File, located

from ..common.boxes import corners_of, rotated_bounds
from ..common.keypoints import flip_pairs, with_visibility
from .categories import Categories
from .document import Document, Id, identifier, rotation_of, unpack

Annotation = dict[str, Any]

# An annotation's other keys go to `attributes`. `num_keypoints` only counts what `keypoints` holds.
_IN_OWN_FIELDS = {"category_id", "bbox", "area", "iscrowd", "segmentation", "keypoints", "num_keypoints"}
_ABOUT_PANOPTIC_IMAGE = {"file_name", "segments_info"}
_PACKED_RUNS = re.compile(r"(?:[P-o]{0,6}[0-O])++")


@dataclass(frozen=True)
class ImageAnnotations:
    """What one file says about one image."""

    file: File
    labels: dict[Id, int]  # The label of each of the file's category ids.
    packed: list[bytes]

    def objects(self) -> list[Annotation]:
        """The annotations, or the segments of a panoptic one."""
        objects = []
        for annotation in unpack(self.packed):
            segments = annotation.get("segments_info", [annotation])
            if not isinstance(segments, list) or not all(isinstance(segment, dict) for segment in segments):
                raise InputError("`segments_info` must be a list of segments.")
            objects += segments
        return objects

    def label(self, annotation: Annotation) -> int:
        id = annotation.get("category_id")
        if id is None or identifier(id) not in self.labels:
            raise InputError(f"its category_id, {id!r:.40}, is not among the file's `categories`.")
        return self.labels[identifier(id)]


@dataclass(frozen=True)
class ObjectFields:
    """The fields of one kind of object, and how annotations become their values."""

    prefix: str  # The schema has the names of `fields` with this in front.
    fields: dict[str, Any]
    points: dict[int, list[int]]  # For each label, the numbers of the keypoints that its objects have.
    scores: bool  # Whether keypoints have scores in place of visibility.

    @classmethod
    def of(
        cls, documents: Sequence[Document], categories: Categories, prefix: str, *, panoptic: bool, scores: bool
    ) -> "ObjectFields":
        boxes = f"{prefix}boxes"
        fields: dict[str, Field] = {"boxes": Boxes(), "labels": Labels(**categories.table(), of=boxes)}
        if any(document.outlined for document in documents):
            fields["masks"] = InstanceMasks(of=boxes)
        names, points = _keypoints(documents, categories)
        if names:
            fields["keypoints"] = Keypoints(names, flip_pairs(names), of=boxes)
        fields |= {"iscrowd": Array("bool", of=boxes), "area": Areas(of=boxes)}
        other_keys = {key for document in documents for key in document.keys} - _IN_OWN_FIELDS
        if panoptic or all(document.numbered for document in documents):
            fields["ids"] = Array("int64", of=boxes)
            other_keys.discard("id")
        if other_keys - (_ABOUT_PANOPTIC_IMAGE if panoptic else set()):
            fields["attributes"] = Json(of=boxes)
        return cls(prefix, fields, points, scores)

    def schema(self) -> dict[str, Field]:
        return {self._full_name(name): field for name, field in self.fields.items()}

    def values(self, by_file: Sequence[ImageAnnotations]) -> dict[str, list[Any]]:
        """One image's objects. Where a later file repeats an object, it only adds that object's keypoints."""
        objects: list[dict[str, Any]] = []
        for annotations in by_file:
            earlier = {_identity(each): each for each in objects}
            with located(file=annotations.file):
                for annotation in annotations.objects():
                    found = self._checked_object(annotation, annotations)
                    if (twin := earlier.get(_identity(found))) is None:
                        objects.append(found)
                    elif annotation.get("keypoints"):
                        twin["keypoints"] = found["keypoints"]
        return {self._full_name(name): [each[name] for each in objects] for name in self.fields}

    def _full_name(self, name: str) -> str:
        return "object_ids" if name == "ids" and not self.prefix else self.prefix + name

    def _checked_object(self, annotation: Annotation, annotations: ImageAnnotations) -> dict[str, Any]:
        which = f"annotation {annotation.get('id', 'without an id')}"
        try:
            return self._object(annotation, annotations.label(annotation))
        except InputError as error:
            raise type(error)(f"{which}: {error.cause}", hint=error.hint) from None
        except (TypeError, ValueError, OverflowError) as error:
            raise InputError(f"{which}: a value is not a number ({error}).") from None

    def _object(self, annotation: Annotation, label: int) -> dict[str, Any]:
        outline = annotation.get("segmentation") or []
        if isinstance(outline, list):
            outline = [np.asarray(ring, float) for ring in outline]
        box = annotation.get("bbox") or _bounds(outline)
        if not isinstance(box, list) or len(box) != 4:
            raise InputError(f"its bbox must be [x, y, width, height], not {box!r:.60}.")
        x, y, width, height = map(float, box)
        corners = corners_of([x, y, width, height], "xywh")
        stored_apart = _IN_OWN_FIELDS | ({"id"} if "ids" in self.fields else set())
        rest = {key: value for key, value in annotation.items() if key not in stored_apart}
        if degrees := rotation_of(annotation):
            corners = rotated_bounds(corners, degrees)
            # The rotation moves to another key, or reading a COCO export of this dataset would apply it again.
            rest["attributes"] |= {"rotation": 0, "rotated_bbox": [x, y, width, height, degrees]}
        area = annotation.get("area")
        return {
            "boxes": corners,
            "labels": label,
            "masks": outline,
            "keypoints": self._keypoints(annotation, label) if "keypoints" in self.fields else None,
            "iscrowd": bool(int(annotation.get("iscrowd") or 0)),
            "area": width * height if area is None else float(area),
            "ids": annotation.get("id"),
            "attributes": rest,
        }

    def _keypoints(self, annotation: Annotation, label: int) -> np.ndarray:
        points = np.zeros((len(self.fields["keypoints"].names), 3))
        if given := annotation.get("keypoints"):
            own = self.points.get(label, [])
            if np.size(given) != 3 * len(own):
                raise InputError(f"its category has {len(own)} keypoints, and it gives {np.size(given)} numbers.")
            points[own] = with_visibility(np.asarray(given, float).reshape(-1, 3), self.scores)
        return points


def _identity(found: dict[str, Any]) -> tuple[Any, ...]:
    return str(found["ids"]), found["labels"], *found["boxes"]


def _bounds(outline: Any) -> list[float] | None:
    """The bbox of polygons or of RLE."""
    if isinstance(outline, list) and outline:
        points = np.concatenate([np.reshape(ring, (-1, 2)) for ring in outline])
        return [*points.min(axis=0), *np.ptp(points, axis=0)]
    if not isinstance(outline, dict):
        return None
    from pycocotools import mask

    # pycocotools trusts its input: it divides by the height, and reads past a string that ends within a number.
    size: Any = outline.get("size")
    counts: Any = outline.get("counts")
    sized = isinstance(size, list) and len(size) == 2 and all(1 <= side < 2**31 for side in size)
    if not sized or not (isinstance(counts, list) or (isinstance(counts, str) and _PACKED_RUNS.fullmatch(counts))):
        raise InputError("it has no bbox, and its RLE is not valid.")
    runs: Any = {"size": size, "counts": counts}
    return mask.toBbox(mask.frPyObjects(runs, *size) if isinstance(counts, list) else runs).tolist()


def _keypoints(documents: Sequence[Document], categories: Categories) -> tuple[list[str], dict[int, list[int]]]:
    """The names of the keypoints of all categories, and for each label the numbers of those that it has."""
    numbers: dict[tuple[str, int], int] = {}
    points: dict[int, list[int]] = {}
    for document in documents:
        for id, count in document.point_counts.items():
            if not (category := document.categories.get(id)):
                continue
            given = category.get("keypoints")
            names = list(map(str, given if given and isinstance(given, list) else range(count)))
            # Categories share a point by its name. Where one repeats a name, its places tell the points apart.
            places = range(len(names)) if len(set(names)) < len(names) else [0] * len(names)
            own = [numbers.setdefault(point, len(numbers)) for point in zip(names, places)]
            if points.setdefault(categories.labels[document][id], own) != own:
                cause = f"{category['name']!r} has other keypoints here than in the file before."
                raise InputError(cause, file=document.file)
    return [name for name, _ in numbers], points
