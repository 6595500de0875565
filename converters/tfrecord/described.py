"""Records that come with a description: TFDS's features.json, or the schema.json of `shardrec export`."""

import json
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import msgpack
import numpy as np

from shardrec import (
    Array,
    Boxes,
    Bytes,
    Field,
    Image,
    InputError,
    InstanceMasks,
    Json,
    Label,
    Labels,
    Mask,
    Schema,
    Text,
)
from shardrec.conversion import File, Source, located, tfrecord

from .survey import Plan, Rule
from .values import Objects, numbers

_PARTS = "encoded", "format", "height", "width", "channels", "raw", "shape", "outlines", "msgpack"
_TFDS_KINDS = {"image": "Image", "classLabel": "ClassLabel", "boundingBox": "BBoxFeature", "tensor": "Tensor"}


@contextmanager
def _expecting(what: str, file: File | None = None) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(f"this is not {what}: {error}.", file=file) from None


def add_exported(plan: Plan, file: File) -> bool:
    """The fields that were exported, if `file` is their description."""
    with _expecting("JSON", file):
        described = json.loads(file.text())
    if not isinstance(described, dict) or "shardrec_fields" not in described:
        return False
    with located(file=file):
        schema = Schema.parse(described["shardrec_fields"])
    for name, field in schema.items():
        plan.used.update({name, *(f"{name}/{part}" for part in _PARTS)})
        plan.rules[name] = Rule(field, partial(_exported, name, field), np.ones(len(plan.survey.records), bool))
    return True


def _exported(name: str, field: Field, features: tfrecord.Features) -> Any:
    own = {part: features[f"{name}/{part}"] for part in _PARTS if f"{name}/{part}" in features}
    if not own and name not in features:
        return None
    with _expecting("a record that fits schema.json"):
        if isinstance(field, InstanceMasks):
            return json.loads(own["outlines"][0])
        if isinstance(field, Image | Mask):
            shape = [own[side][0] for side in ("height", "width", "channels")]
            return own["encoded"][0] if "encoded" in own else np.frombuffer(own["raw"][0], field.dtype).reshape(shape)
        if isinstance(field, Json):
            packed = own.get("msgpack")
            return msgpack.unpackb(packed[0], strict_map_key=False) if packed else json.loads(features[name][0])
        if isinstance(field, Bytes):
            return features[name][0].decode() if isinstance(field, Text) else features[name][0]
        flat = np.frombuffer(own["raw"][0], field.dtype) if "raw" in own else features[name].astype(field.dtype)
        return flat.reshape(own.get("shape", ()))


@dataclass(frozen=True)
class Leaf:
    """One feature as TFDS declares it."""

    kind: str
    dtype: str
    shape: tuple[int | None, ...]  # With None in front for each sequence that it lies in.
    box_format: str
    names: list[str] | None


def tfds_features(source: Source, file: File) -> dict[str, Leaf]:
    leaves = {}
    with _expecting("a description of TFDS features", file):
        for name, kind, spec, depth in _leaves(json.loads(file.text()), "", 0):
            shape = spec.get("shape") or []
            sides = shape.get("dimensions", []) if isinstance(shape, dict) else shape
            dims = (None,) * depth + tuple(None if side is None or int(side) < 0 else int(side) for side in sides)
            labels = source.get(f"{file.folder}/{name.replace('/', '-')}.labels.txt")
            names = [line.strip() for line in labels.text().split("\n") if line.strip()] if labels else None
            leaves[name] = Leaf(kind, spec.get("dtype", ""), dims, spec.get("bboxFormat", "REL_YXYX"), names)
    return leaves


def _leaves(node: dict[str, Any], name: str, depth: int) -> Iterator[tuple[str, str, dict[str, Any], int]]:
    """Newer files spell a protocol buffer, and older ones give each feature a `type` and a `content`."""
    if "content" in node:
        kind, spec = node["type"].rpartition(".")[2], node["content"]
        spec = json.loads(spec) if isinstance(spec, str) else spec
    else:
        key = next((key for key in node if key != "pythonClassName" and isinstance(node[key], dict)), "")
        kind, spec = _TFDS_KINDS.get(key, key[:1].upper() + key[1:]), node.get(key, {})
    if kind == "FeaturesDict":
        wrapped = "features" in spec and "content" not in spec["features"]
        for child, inner in (spec["features"] if wrapped else spec).items():
            yield from _leaves(inner, f"{name}/{child}" if name else child, depth)
    elif kind == "Sequence":
        yield from _leaves(spec["feature"], name, depth + 1)
    else:
        yield name, kind, spec, depth


def add_tfds(plan: Plan, leaves: dict[str, Leaf]) -> None:
    """The boxes, classes and shaped arrays that TFDS declares."""
    survey = plan.survey
    leaves = {
        name: leaf for name, leaf in leaves.items() if name in plan.left() and survey.columns[name].kind != "bytes"
    }
    boxes = [name for name, leaf in leaves.items() if leaf.kind == "BBoxFeature" and leaf.shape.count(None) < 2]
    for name in boxes:
        form, counts = leaves[name].box_format, survey.counts(name)
        rule = Rule(Boxes(), partial(_boxes, name, form), counts >= 0, relative=form.startswith("REL"))
        plan.add("boxes" if name == boxes[0] else name, rule, name)
    if boxes and "/" in boxes[0]:
        prefix, counts = boxes[0].rpartition("/")[0] + "/", survey.counts(boxes[0])
        objects = Objects(plan, counts // 4, counts >= 0)
        for name, leaf in leaves.items():
            if name.startswith(prefix) and leaf.kind == "ClassLabel" and survey.columns[name].low >= 0:
                short = "labels" if name == f"{prefix}label" else name.removeprefix(prefix)
                objects.add(short, Labels(leaf.names), partial(numbers, name), name)
        objects.add_numbers(prefix)
    for name in [name for name in leaves if name not in plan.used]:
        _add_leaf(plan, name, leaves[name])


def _add_leaf(plan: Plan, name: str, leaf: Leaf) -> None:
    column, rows = plan.survey.columns[name], plan.survey.counts(name) >= 0
    if leaf.kind == "ClassLabel" and not leaf.shape:
        rows[column.negative] = False  # TFDS writes -1 where there is no label.
        plan.add(name, Rule(Label(leaf.names), partial(_label, name), rows), name)
    elif leaf.kind == "ClassLabel" and leaf.shape == (None,) and column.low >= 0:
        plan.add(name, Rule(Labels(leaf.names, of=None), partial(_shaped, name, leaf.shape), rows), name)
    elif leaf.kind == "Tensor" and column.kind and leaf.shape.count(None) < 2:
        field = Array("bool" if leaf.dtype == "bool" else column.kind, leaf.shape)
        plan.add(name, Rule(field, partial(_shaped, name, leaf.shape), rows), name)


def _label(name: str, features: tfrecord.Features) -> int | None:
    return next((label for label in numbers(name, features).tolist() if label >= 0), None)


def _shaped(name: str, shape: tuple[int | None, ...], features: tfrecord.Features) -> np.ndarray | None:
    if name not in features:
        return None
    values, row = numbers(name, features), math.prod(side or 1 for side in shape)
    with _expecting("a record that fits features.json"):
        return values.reshape([len(values) // row if side is None else side for side in shape])


def _boxes(name: str, form: str, features: tfrecord.Features) -> np.ndarray | None:
    if (boxes := _shaped(name, (None, 4), features)) is None:
        return None
    if form.endswith("XYWH"):
        return np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]])
    return boxes[:, [1, 0, 3, 2]] if form.endswith("YXYX") else boxes
