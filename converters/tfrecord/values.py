"""Boxes, classes, and every feature that is left."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from shardrec import Array, Boxes, Bytes, InputError, InstanceMasks, Json, Label, Labels, Text
from shardrec.conversion import Picture, tfrecord

from .pixels import tensor
from .survey import CLASSES, SHORT, Plan, Rule, stated_shape

OBJECT_LABEL = "image/object/class/label"
_CORNERS = tuple(f"image/object/bbox/{corner}" for corner in ("xmin", "ymin", "xmax", "ymax"))
_OBJECT_MASK = "image/object/mask"


class Objects:
    """The boxes of a plan, and the features that have a row for each."""

    def __init__(self, plan: Plan, counts: np.ndarray, annotated: np.ndarray) -> None:
        self.plan, self.counts, self.annotated = plan, np.maximum(counts, 0), annotated

    def add(self, name: str, field: Any, read: Callable[[tfrecord.Features], Any], feature: str) -> None:
        rows = self.annotated & ((self.plan.survey.counts(feature) > 0) | (self.counts == 0))
        self.plan.add(name, Rule(field, partial(_rows_or_none, feature, read), rows), feature)

    def add_numbers(self, prefix: str) -> None:
        for name in self.plan.left():
            counts, kind = self.plan.survey.counts(name), self.plan.survey.columns[name].kind
            if name.startswith(prefix) and kind in ("int64", "float32") and (counts == self.counts)[counts > 0].all():
                short = name.removeprefix(prefix).replace("is_crowd", "iscrowd")
                self.add(short, Array(kind, of="boxes"), partial(numbers, name), name)


def _rows_or_none(name: str, read: Callable[[tfrecord.Features], Any], features: tfrecord.Features) -> Any:
    return read(features) if len(features.get(name, ())) else None


def add_detections(plan: Plan, splits: np.ndarray, label_map: Mapping[int, str], relative: bool) -> None:
    """The Object Detection API's objects. In a split that has any, a record without the features has none."""
    survey = plan.survey
    if not survey.columns.keys() >= {*_CORNERS}:
        return
    counts = survey.counts(_CORNERS[0])
    objects = Objects(plan, counts, np.isin(splits, splits[counts >= 0]))
    plan.add("boxes", Rule(Boxes(), partial(_corners, relative), objects.annotated, relative), *_CORNERS)
    if survey.classes[OBJECT_LABEL]:
        table, read, feature = _classes(plan, OBJECT_LABEL, label_map)
        objects.add("labels", Labels(**table), read, feature)
    if _OBJECT_MASK in survey.columns and survey.columns[_OBJECT_MASK].kind:
        objects.add("masks", InstanceMasks(), _object_masks, _OBJECT_MASK)
    objects.add_numbers("image/object/")


def _corners(relative: bool, features: tfrecord.Features) -> np.ndarray:
    corners = [numbers(name, features) for name in _CORNERS]
    if len({*map(len, corners)}) > 1:
        raise InputError(f"xmin, ymin, xmax and ymax have {', '.join(str(len(c)) for c in corners)} values.")
    boxes = np.stack(corners, axis=1)
    if relative and boxes.max(initial=0) > 2:
        raise InputError(
            f"a box reaches {boxes.max():g}, which is no fraction of the image.", hint="Give --pixel-boxes."
        )
    return boxes


def _object_masks(features: tfrecord.Features) -> Any:
    if isinstance(values := features[_OBJECT_MASK], list):
        return [Picture.open(data, ids=True).pixels[:, :, 0] for data in values]
    height, width, _ = stated_shape(features, "image")
    if not (height and width) or len(values) % (height * width):
        raise InputError(f"{_OBJECT_MASK} does not fit the image's stated size.")
    return values.reshape(-1, height, width)


def add_label(plan: Plan, label_map: Mapping[int, str]) -> None:
    """The class of the whole image."""
    for name in [name for name in CLASSES if name != OBJECT_LABEL and name in plan.left()]:
        column, seen = plan.survey.columns[name], plan.survey.classes[name]
        is_class = column.low >= 0 if column.kind == "int64" else column.is_text and 0 < column.high <= SHORT
        if seen and is_class and max(column.counts) == 1 and "label" not in plan.rules:
            # Bare numbers stay what they are.
            named = label_map or any(text for _, text in seen)
            table, read = _classes(plan, name, label_map)[:2] if named else ({}, partial(numbers, name))
            plan.add("label", Rule(Label(**table), partial(_single, read), plan.survey.counts(name) > 0), name)


def _classes(plan: Plan, name: str, label_map: Mapping[int, str]) -> tuple[dict[str, Any], Any, str]:
    """A class table, how to read labels into it, and the feature that they come from."""
    seen = {(id, text.decode(errors="backslashreplace") if text else None) for id, text in plan.survey.classes[name]}
    if all(id is None for id, _ in seen):
        feature = name if name in plan.survey.columns and plan.survey.columns[name].kind else CLASSES[name]
        ids = sorted(label_map)
        names = [label_map[id] for id in ids] or sorted(text or "" for _, text in seen)
        labels: dict[Any, int] = {text.encode(): label for label, text in enumerate(names)}
        return {"names": names, "ids": ids or None}, partial(_looked_up, feature, labels), feature
    named = sorted((id, text) for id, text in seen if text and id is not None)
    table = dict(label_map) or {id: str(id) for id, _ in seen if id is not None} | dict(named)
    if all(table.get(id) == text for id, text in named) and all(id is not None for id, _ in seen):
        plan.used.add(CLASSES[name])
    elif not label_map:
        raise InputError(
            f"{name} and {CLASSES[name]} do not pair one name with each id.", hint="Give the names with --label-map."
        )
    ids = sorted(table)
    labels = {id: label for label, id in enumerate(ids)}
    return {"names": [table[id] for id in ids], "ids": ids}, partial(_looked_up, name, labels), name


def _looked_up(name: str, labels: Mapping[Any, int], features: tfrecord.Features) -> list[int]:
    values = features.get(name, [])
    try:
        return [labels[value] for value in (values if isinstance(values, list) else values.tolist())]
    except KeyError as error:
        raise InputError(f"class {error.args[0]!r} is not in the label map.") from None


def add_rest(plan: Plan) -> None:
    """Each feature that is left, as the plainest field that holds all its values."""
    for name in plan.left():
        column, counts = plan.survey.columns[name], plan.survey.counts(name)
        single, fixed = counts.max() == 1, len({*column.counts}) == 1
        read: Callable[[tfrecord.Features], Any]
        field: Any
        if column.kind in ("int64", "float32"):
            field = Array(column.kind, () if single else (int(counts.max()) if fixed else None,))
            read = partial(numbers, name)
        else:
            single = single and column.kind == "bytes"
            field, read = (
                (Text() if column.is_text else Bytes()) if single else Json(),
                partial(_plain, name, column.is_text),
            )
        if isinstance(field, Bytes) and single and not column.is_text and (array := _tensor_field(plan, name)):
            plan.add(name, Rule(array, partial(_rows_or_none, name, partial(tensor, name)), counts > 0), name)
        else:
            if single and not column.is_text and column.kind == "bytes" and column.high > SHORT:
                plan.messages.append(
                    f"{name!r} is kept as bytes. If it holds pixels, give --shape {name}=HEIGHT,WIDTH."
                )
            read = partial(_single, read) if single else partial(_if_present, name, read)
            plan.add(name, Rule(field, read, counts > 0 if single else counts >= 0), name)


def _tensor_field(plan: Plan, name: str) -> Array | None:
    arrays = [tfrecord.tensor(record.features()[name][0]) for record in plan.survey.spread(name, 4)]
    forms = {None if array is None else (array.dtype.name, array.ndim) for array in arrays}
    return Array(form[0], (None,) * form[1]) if len(forms) == 1 and (form := forms.pop()) else None


def numbers(name: str, features: tfrecord.Features) -> np.ndarray:
    values = features.get(name, [])
    if isinstance(values, list) and values:
        raise InputError(f"{name!r} holds strings, not numbers.")
    return np.asarray(values)


def _plain(name: str, is_text: bool, features: tfrecord.Features) -> list[Any]:
    values = features.get(name, [])
    return [value.decode() if is_text else value for value in values] if isinstance(values, list) else values.tolist()


def _single(read: Callable[[tfrecord.Features], Any], features: tfrecord.Features) -> Any:
    return next(iter(read(features)), None)


def _if_present(name: str, read: Callable[[tfrecord.Features], Any], features: tfrecord.Features) -> Any:
    return read(features) if name in features else None
