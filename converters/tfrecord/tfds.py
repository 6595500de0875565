"""The records of TensorFlow Datasets, which come with a features.json."""

import json
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from shardrec import Array, Boxes, InputError, Label, Labels
from shardrec.conversion import File, Source, tfrecord

from ..common.boxes import check_fractions
from ..common.names import read_names
from ..common.reporting import expecting
from .features import first, numbers
from .objects import ObjectRules
from .rules import FieldRule, FieldRules

BOX_FORMATS = "REL_YXYX", "REL_XYXY", "YXYX", "XYXY", "XYWH"

Shape = tuple[int | None, ...]

_KINDS = {"boundingBox": "BBoxFeature"}  # The other kinds are their key with a capital letter.
_NAMES_IDS = re.compile(r"instance|semantic|class|category|trimap|(^|[_/])ids?($|[_/])", re.IGNORECASE)


@dataclass(frozen=True)
class TfdsFeature:
    kind: str  # The name of its class in TFDS, such as ClassLabel.
    shape: Shape  # It starts with None for each sequence that the feature lies in.
    names: list[str] | None  # Its classes.
    spec: dict[str, Any]  # All that features.json says about it.

    def holds_ids(self, name: str) -> bool:
        """TFDS calls masks images too. It marks some by their class or a colour map, and others only by their name."""
        marked = self.spec.get("useColormap") or self.spec.get("use_colormap") or _NAMES_IDS.search(name)
        is_plane_of_integers = self.shape[-1:] == (1,) and self.spec.get("dtype") != "float32"
        return self.kind == "LabeledImage" or bool(marked and is_plane_of_integers)


def tfds_features(source: Source, file: File) -> dict[str, TfdsFeature]:
    """The features that a features.json declares, by their names in the records."""
    features = {}
    with expecting("a description of TFDS features", file):
        for path, kind, spec, depth in _leaves(json.loads(file.text()), (), 0):
            shape = spec.get("shape") or []
            sides = shape.get("dimensions", []) if isinstance(shape, dict) else shape
            dims = (None,) * depth + tuple(None if side is None or int(side) < 0 else int(side) for side in sides)
            stem = "-".join(name.replace("/", ".") for name in path)
            labels = source.get(f"{file.folder}/{stem}.labels.txt")
            names = read_names(labels, skip_blank=True) if labels and labels.text().strip() else None
            features["/".join(path)] = TfdsFeature(kind, dims, names, spec)
    return features


def _leaves(node: Any, path: tuple[str, ...], depth: int) -> Iterator[tuple[tuple[str, ...], str, dict[str, Any], int]]:
    """The path, kind and description of each feature below a node, and the number of sequences that it lies in."""
    if "content" in node:  # Older files give each feature a `type` and a `content`.
        kind, spec = node["type"].rpartition(".")[2], node["content"]
        spec = json.loads(spec) if isinstance(spec, str) else spec
    else:  # Newer files spell out a protocol buffer.
        key = next((key for key in node if isinstance(node[key], dict)), "")
        kind, spec = _KINDS.get(key, key[:1].upper() + key[1:]), node.get(key, {})
        if str(node.get("pythonClassName")).endswith("LabeledImage"):
            kind = "LabeledImage"
    if kind == "FeaturesDict":
        wrapped = "features" in spec and "content" not in spec["features"]
        for name, child in (spec["features"] if wrapped else spec).items():
            yield from _leaves(child, (*path, name), depth)
    elif kind == "Sequence":
        yield from _leaves(spec["feature"], path, depth + 1)
    else:
        yield path, kind, spec, depth


def add_tfds(rules: FieldRules, declared: dict[str, TfdsFeature], box_format: str | None, pixels: bool) -> None:
    """Add the boxes, classes and shaped arrays that TFDS declares. `box_format` and `pixels` are the user's word."""
    survey, unused = rules.survey, rules.unused()
    declared = {name: each for name, each in declared.items() if name in unused}
    declared = {name: each for name, each in declared.items() if survey.features[name].kind != "bytes"}
    boxes = [name for name, each in declared.items() if each.kind == "BBoxFeature" and each.shape.count(None) < 2]
    # Where there are several kinds of object, the main one is called `objects`.
    boxes.sort(key=lambda name: not name.startswith("objects/"))
    fields = {}
    for name in boxes:
        # Older releases of TFDS wrote no format, and knew only REL_YXYX.
        form = box_format or declared[name].spec.get("bboxFormat") or ("YXYX" if pixels else "REL_YXYX")
        if form not in BOX_FORMATS:
            raise InputError(f"{name} has the unknown box format {form!r}.", hint="Give --box-format.")
        rule = FieldRule(Boxes(), partial(_boxes, name, form), survey.counts(name) >= 0, form.startswith("REL"))
        fields[name] = rules.add("boxes" if name == boxes[0] else name, rule, name)
    for name in (name for name in boxes if "/" in name):
        _add_objects(ObjectRules(rules, fields[name], survey.counts(name) // 4), name.rpartition("/")[0], declared)
    for name in (name for name in declared if name not in rules.used):
        _add_plain(rules, name, declared[name])


def _add_objects(objects: ObjectRules, sequence: str, declared: dict[str, TfdsFeature]) -> None:
    """Add the features that lie in one sequence with some boxes. Those of the main boxes lose the sequence's name."""
    prefix, main = f"{sequence}/", objects.boxes == "boxes"
    for name in objects.rules.unused():
        feature = declared.get(name) if name.startswith(prefix) else None
        if feature and feature.kind == "ClassLabel" and feature.shape.count(None) < 2:
            short = "labels" if name == f"{prefix}label" else name.removeprefix(prefix)
            if objects.survey.features[name].low >= 0:
                field = Labels(feature.names, of=objects.boxes)
                objects.add(short if main else name, field, partial(numbers, name), name)
    objects.add_rest(prefix, "" if main else prefix)


def _add_plain(rules: FieldRules, name: str, feature: TfdsFeature) -> None:
    summary, rows = rules.survey.features[name], rules.survey.counts(name) >= 0
    shaped = partial(_shaped, name, feature.shape)
    if feature.kind == "ClassLabel" and not feature.shape:
        rows[summary.negative] = False  # TFDS writes -1 where there is no label.
        rules.add(name, FieldRule(Label(feature.names), partial(first, partial(numbers, name)), rows), name)
    elif feature.kind == "ClassLabel" and feature.shape == (None,) and summary.low >= 0:
        rules.add(name, FieldRule(Labels(feature.names, of=None), shaped, rows), name)
    elif feature.kind == "Tensor" and summary.kind and feature.shape.count(None) < 2:
        field = Array("bool" if feature.spec.get("dtype") == "bool" else summary.kind, feature.shape)
        rules.add(name, FieldRule(field, shaped, rows), name)


def _shaped(name: str, shape: Shape, features: tfrecord.Features) -> np.ndarray:
    values, known = numbers(name, features), math.prod(side or 1 for side in shape)
    with expecting("a record that fits features.json"):
        return values.reshape([len(values) // known if side is None else side for side in shape])


def _boxes(name: str, form: str, features: tfrecord.Features) -> np.ndarray:
    boxes = _shaped(name, (None, 4), features)
    if form.startswith("REL"):
        check_fractions(boxes.ravel().tolist(), "Give the order of the pixels: --box-format YXYX, XYXY or XYWH.")
    if form == "XYWH":
        return np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]])
    return boxes[:, [1, 0, 3, 2]] if form.endswith("YXYX") else boxes
