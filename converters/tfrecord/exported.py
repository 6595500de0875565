"""The records of `shardrec export tfrecord`, which come with a schema.json."""

import json
from functools import partial
from typing import Any

import msgpack
import numpy as np

from shardrec import Bytes, Field, InstanceMasks, Json, Schema, Text
from shardrec.conversion import File, located, tfrecord

from ..common.reporting import expecting
from .rules import FieldRule, FieldRules

_ENDINGS = "encoded", "format", "height", "width", "channels", "raw", "shape", "outlines", "msgpack"


def add_exported(rules: FieldRules, file: File) -> bool:
    """Add the fields that were exported, and return whether `file` is the description of an export at all."""
    with expecting("JSON", file):
        described = json.loads(file.text())
    if not isinstance(described, dict) or "shardrec_fields" not in described:
        return False
    with located(file=file):
        schema = Schema.parse(described["shardrec_fields"])
    every_row = np.ones(len(rules.survey.records), bool)
    for name, field in schema.items():
        rules.used.update({name, *(f"{name}/{ending}" for ending in _ENDINGS)})
        rules.by_field[name] = FieldRule(field, partial(_value, name, field), every_row)
    return True


def _value(name: str, field: Field, features: tfrecord.Features) -> Any:
    own = {ending: features[f"{name}/{ending}"] for ending in _ENDINGS if f"{name}/{ending}" in features}
    if not own and name not in features:
        return None
    with expecting("a record that fits schema.json"):
        if isinstance(field, InstanceMasks):
            return json.loads(own["outlines"][0])
        if "format" in own:
            shape = [own[side][0] for side in ("height", "width", "channels")]
            return own["encoded"][0] if "encoded" in own else np.frombuffer(own["raw"][0], field.dtype).reshape(shape)
        if isinstance(field, Json):
            packed = own.get("msgpack")
            return msgpack.unpackb(packed[0], strict_map_key=False) if packed else json.loads(features[name][0])
        if isinstance(field, Bytes | Text):
            return features[name][0].decode() if isinstance(field, Text) else features[name][0]
        flat = np.frombuffer(own["raw"][0], field.dtype) if "raw" in own else features[name].astype(field.dtype)
        return flat.reshape(own.get("shape", ()))
