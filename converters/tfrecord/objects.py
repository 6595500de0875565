"""Objects: the features that have a value for each box, and those of the Object Detection API in particular."""

from functools import partial
from typing import Any

import numpy as np

from shardrec import Areas, Array, Boxes, Field, InputError, InstanceMasks, Json, Keypoints, Labels
from shardrec.conversion import Picture, tfrecord

from ..common.boxes import check_fractions
from ..common.keypoints import flip_message, flip_pairs, with_visibility
from .classes import ClassReader, LabelMap
from .features import Read, numbers, plain, stated_shape
from .rules import FieldRule, FieldRules
from .survey import OBJECT_LABEL, TEXT_OF_LABEL

_CORNERS = tuple(f"image/object/bbox/{corner}" for corner in ("xmin", "ymin", "xmax", "ymax"))
_X, _Y, _VISIBILITY, _POINT_NAMES = (f"image/object/keypoint/{part}" for part in ("x", "y", "visibility", "text"))
_MASKS = "image/object/mask"


class ObjectRules:
    """Adds fields that belong to the objects of the field `boxes`. `counts` is how many each record has."""

    def __init__(self, rules: FieldRules, boxes: str, counts: np.ndarray) -> None:
        self.rules, self.survey, self.boxes, self.counts = rules, rules.survey, boxes, np.maximum(counts, 0)

    def add(self, name: str, field: Field, read: Read, *features: str, relative: bool = False) -> None:
        """A record that has none of `features` has no value, or an empty one if it has no objects either."""
        has_values = np.any([self.survey.counts(feature) > 0 for feature in features], axis=0)
        rows = self.rules.by_field[self.boxes].rows & (has_values | (self.counts == 0))
        self.rules.add(name, FieldRule(field, read, rows, relative), *features)

    def add_rest(self, prefix: str, field_prefix: str = "") -> None:
        """Add the unused features below `prefix` that have one value for each object."""
        for feature in self.rules.unused():
            counts, summary = self.survey.counts(feature), self.survey.features[feature]
            if not (feature.startswith(prefix) and summary.kind and (counts == self.counts)[counts > 0].all()):
                continue
            short = feature.removeprefix(prefix).replace("is_crowd", "iscrowd")
            if summary.kind == "bytes":
                self.add(field_prefix + short, Json(of=self.boxes), partial(plain, feature, summary.is_text), feature)
            else:
                field = Areas(of=self.boxes) if short == "area" else Array(summary.kind, of=self.boxes)
                self.add(field_prefix + short, field, partial(numbers, feature), feature)


def add_detections(rules: FieldRules, label_map: LabelMap, relative: bool) -> None:
    """Add the Object Detection API's objects. In a split that has any, a record without the features has none."""
    survey = rules.survey
    if not survey.features.keys() >= set(_CORNERS):
        return
    counts, splits = survey.counts(_CORNERS[0]), np.array(survey.splits)
    annotated = np.isin(splits, splits[counts >= 0])
    rules.add("boxes", FieldRule(Boxes(), partial(_boxes, relative), annotated, relative), *_CORNERS)
    objects = ObjectRules(rules, "boxes", counts)
    if survey.classes[OBJECT_LABEL]:
        reader, text = ClassReader.of(rules, OBJECT_LABEL, label_map), TEXT_OF_LABEL[OBJECT_LABEL]
        features = [OBJECT_LABEL, text] if text in rules.used else [OBJECT_LABEL]
        objects.add("labels", Labels(reader.names, ids=reader.ids), reader, *features)
    if _MASKS in survey.features and survey.features[_MASKS].kind:
        objects.add("masks", InstanceMasks(), _masks, _MASKS)
    _add_keypoints(objects)
    objects.add_rest("image/object/")


def _boxes(relative: bool, features: tfrecord.Features) -> np.ndarray:
    corners = [numbers(name, features) for name in _CORNERS]
    if len(set(map(len, corners))) > 1:
        raise InputError(f"xmin, ymin, xmax and ymax have {', '.join(str(len(each)) for each in corners)} values.")
    boxes = np.stack(corners, axis=1)
    if relative:
        check_fractions(boxes.ravel().tolist(), "Give --pixel-boxes.")
    return boxes


def _masks(features: tfrecord.Features) -> Any:
    values = features.get(_MASKS, [])
    if isinstance(values, list) or not len(values):
        return [Picture.open(data, ids=True).pixels[:, :, 0] for data in values]
    height, width, _ = stated_shape(features, "image")
    if not (height and width) or len(values) % (height * width):
        raise InputError(f"{_MASKS} does not fit the image's stated size.")
    return values.reshape(-1, height, width)


def _add_keypoints(objects: ObjectRules) -> None:
    """Add keypoints if every object that has any has the same number. They are in the same units as the boxes."""
    survey, counts = objects.survey, objects.survey.counts(_X)
    per_object = set((counts / np.maximum(objects.counts, 0.5))[counts > 0].tolist())
    if len(per_object) != 1 or not (count := per_object.pop()).is_integer():
        return
    example = survey.holding(_X)[0].features()
    has_names = _POINT_NAMES in example and survey.features[_POINT_NAMES].is_text
    names = plain(_POINT_NAMES, True, example)[: int(count)] if has_names else []
    names = list(map(str, names if len(names) == count else range(int(count))))
    field, relative = Keypoints(names, flip_pairs(names)), objects.rules.by_field["boxes"].relative
    objects.add("keypoints", field, partial(_keypoints, names, relative), _X, _Y, relative=relative)
    objects.rules.used |= {_VISIBILITY, _POINT_NAMES}
    objects.rules.messages.append(flip_message(field))


def _keypoints(names: list[str], relative: bool, features: tfrecord.Features) -> np.ndarray:
    x, y, visibility = (numbers(name, features) for name in (_X, _Y, _VISIBILITY))
    if not len(visibility):  # The API then writes NaN for a point that is not labelled.
        visibility = np.where(np.isnan(x), 0, 2)
    if not len(x) == len(y) == len(visibility):
        raise InputError(f"the keypoints' x, y and visibility have {len(x)}, {len(y)} and {len(visibility)} values.")
    own_names = features.get(_POINT_NAMES, [])
    if len(own_names) == len(x) and list(own_names) != [name.encode() for name in names] * (len(x) // len(names)):
        raise InputError("its keypoints have other names, or another order, than those of the first record.")
    points = with_visibility(np.stack([x, y, visibility], axis=1, dtype=np.float32), scores=False)
    if relative:
        check_fractions(points[:, :2].ravel().tolist())
    return points.reshape(-1, len(names), 3)
