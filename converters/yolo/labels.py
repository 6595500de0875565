"""YOLO label files: where they lie, and the objects that their lines hold."""

import re
from collections.abc import Collection, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from shardrec import Array, Boxes, Field, InputError, InstanceMasks
from shardrec.conversion import File, LayoutError, Sizes, Source, located

from ..common.boxes import check_fractions, corners_of
from ..common.images import is_image, sampled
from ..common.keypoints import with_visibility
from ..common.text import filled_lines, head, number
from .description import Description

_CLASS_AND_FRACTIONS = re.compile(rb"\W*\d+(?:[ \t]+[01]?\.\d\S*|[ \t]+[01]){4}")
_IMAGE_FOLDERS = "/images/", "/JPEGImages/"  # Ultralytics uses the first, and Darknet both.
_TRACK_ID = re.compile(r"-1|[0-9]{1,18}")
_MOST_TRIED = 32


class YoloObject(NamedTuple):
    """One line of a label file. Coordinates are fractions of the image."""

    label: int
    corners: tuple[float, ...]
    polygon: np.ndarray | None  # (N, 2)
    keypoints: np.ndarray | None  # (K, 3)
    track: int  # -1 where the line gives none.


def label_names(image: File) -> list[str]:
    """The places where an image's label file may be: in a `labels` folder, or else beside the image."""
    beside = f"/{image.folder}/{image.stem}.txt"
    apart = ["/labels/".join(beside.rsplit(folder, 1)) for folder in _IMAGE_FOLDERS if folder in beside]
    return [name[1:] for name in (*apart, beside)]


def label_file(image: File, source: Source) -> File | None:
    return next(filter(None, map(source.get, label_names(image))), None)


def has_labels(source: Source) -> bool:
    """Whether any of a few images has a text file that starts with a class and four fractions."""
    files = sampled(list(filter(is_image, source.files)), partial(label_file, source=source), _MOST_TRIED)
    return any(_CLASS_AND_FRACTIONS.match(head(file, 256)) for file in files if file)


class LabelReader:
    """Reads the label files of one dataset. With `scores`, keypoints have scores in place of visibility."""

    def __init__(self, description: Description, scores: bool) -> None:
        self.labels: dict[Any, int] = {id: label for label, id in enumerate(description.labels.ids or ())}
        self.points = len(description.keypoints.names) if description.keypoints else 0
        self.point_size, self.scores = description.point_size, scores

    def read(self, file: File) -> list[YoloObject]:
        objects = []
        for line, text in filled_lines(file):
            with located(file=file, line=line):
                objects.append(self._object(*text.split()))
        return objects

    def _object(self, first: str, *words: str) -> YoloObject:
        try:
            label = self.labels[number(first)]
        except (InputError, KeyError):
            raise InputError(f"a row starts with the number of a class, not {first!r:.40}.") from None
        values = [number(word) for word in words]
        if not self.points:
            _refuse_keypoints(values)
        track = -1
        may_be_cut_polygon = not self.points and len(words) > 5 and words[-1] == "0"
        if self._fits(len(values) - 1) and _TRACK_ID.fullmatch(words[-1]) and not may_be_cut_polygon:
            track, values = int(words[-1]), values[:-1]
        if not self._fits(len(values)):
            posed = f"{4 + self.points * self.point_size} numbers after the class, as `kpt_shape` calls for"
            expected = posed if self.points else "a box of 4 numbers or a polygon of 3 points or more"
            raise InputError(f"expected {expected}, not {len(values)} numbers.")

        check_fractions(values[:4] if self.points else values)
        if len(values) > 4 and not self.points:
            polygon = np.reshape(values, (-1, 2))
            return YoloObject(label, (*polygon.min(axis=0), *polygon.max(axis=0)), polygon, None, track)
        keypoints = self._keypoints(values[4:]) if self.points else None
        return YoloObject(label, corners_of(values[:4], "cxcywh"), None, keypoints, track)

    def _fits(self, count: int) -> bool:
        """Whether this many numbers make a box, a polygon, or a box with the dataset's keypoints."""
        return count == 4 + self.points * self.point_size if self.points else count >= 4 and count % 2 == 0

    def _keypoints(self, values: list[float]) -> np.ndarray:
        points = np.reshape(values, (-1, self.point_size))
        check_fractions(points[:, :2].ravel().tolist())
        if self.point_size == 3:
            return with_visibility(points, self.scores)
        # Without visibility, tools write an unlabelled point as (0, 0) or with a negative coordinate.
        labelled = (points.min(axis=1) >= 0) & (points.max(axis=1) > 0)
        return np.column_stack([points, np.full(len(points), 2)]) * labelled[:, None]


def _refuse_keypoints(values: list[float]) -> None:
    """A box with keypoints could pass for a polygon, were it not for the visibility in every third place."""
    points, rest = divmod(len(values) - 4, 3)
    visibility = set(values[6::3])
    if points > 1 and not rest and 2 in visibility and visibility <= {0, 1, 2} and max(values) == 2:
        hint = f"Describe the dataset in a YAML file that has `kpt_shape: [{points}, 3]`."
        raise LayoutError("this row looks like a box with keypoints.", hint=hint)


def object_fields(description: Description, objects: Sequence[YoloObject]) -> dict[str, Field]:
    """The fields that hold all the objects of a dataset."""
    fields: dict[str, Field] = {"boxes": Boxes(), "labels": description.labels}
    if any(each.polygon is not None for each in objects):
        fields["masks"] = InstanceMasks()
    if description.keypoints:
        fields["keypoints"] = description.keypoints
    if any(each.track >= 0 for each in objects):
        fields["track_ids"] = Array("int64", of="boxes")
    return fields


def object_values(objects: Sequence[YoloObject], fields: Collection[str], sizes: Sizes) -> dict[str, Any]:
    """One image's values for these fields, in pixels."""
    scale = sizes.source[::-1]
    values = {
        "boxes": np.reshape([each.corners for each in objects], (-1, 4)) * (*scale, *scale),
        "labels": [each.label for each in objects],
        "masks": [[] if each.polygon is None else [(each.polygon * scale).ravel()] for each in objects],
        "keypoints": [each.keypoints * (*scale, 1) for each in objects if each.keypoints is not None],
        "track_ids": [each.track for each in objects],
    }
    return {name: values[name] for name in fields}
