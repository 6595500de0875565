"""TFRecord files and the messages in them, without TensorFlow."""

import math
import struct
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any, BinaryIO, TypeAlias

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message, message_factory, text_format

from shardrec.errors import InputError
from shardrec.format.packing import crc

# A feature is a list of byte strings, or a flat array of int64 or float32.
Features: TypeAlias = dict[str, Any]

HEADER, FOOTER = 12, 4
_MAX_RECORD = 2**31 - 1  # No protocol buffer can be larger.
_TENSOR_TYPES = {
    1: "float32", 2: "float64", 3: "int32", 4: "uint8", 5: "int16", 6: "int8", 9: "int64", 10: "bool", 17: "uint16",
    19: "float16", 22: "uint32", 23: "uint64",
}  # fmt: skip
# The name, number and type of each message's fields. A type that ends in * repeats. A map is sent as a list of entries.
_MESSAGES = {
    "Example": [("features", 1, "Features"), ("feature_lists", 2, "bytes")],
    "Features": [("feature", 1, "Entry*")],
    "Entry": [("key", 1, "string"), ("value", 2, "Feature")],
    "Feature": [("bytes_list", 1, "Bytes"), ("float_list", 2, "Floats"), ("int64_list", 3, "Ints")],
    "Bytes": [("value", 1, "bytes*")],
    "Floats": [("value", 1, "float*")],
    "Ints": [("value", 1, "int64*")],
    "Tensor": [("dtype", 1, "int32"), ("shape", 2, "Shape"), ("content", 4, "bytes")],
    "Shape": [("dim", 2, "Dim*")],
    "Dim": [("size", 1, "int64")],
    "LabelMap": [("item", 1, "Item*")],
    "Item": [("name", 1, "string"), ("id", 2, "int32"), ("display_name", 3, "string")],
}


@cache
def _types() -> dict[str, Any]:
    """The message classes, in a pool of their own so that TensorFlow's can be loaded beside them."""
    file = descriptor_pb2.FileDescriptorProto(name="records.proto", syntax="proto3")
    known: Any = descriptor_pb2.FieldDescriptorProto
    for name, fields in _MESSAGES.items():
        described = file.message_type.add(name=name)
        for field, number, form in fields:
            kind, label = form.rstrip("*"), known.LABEL_REPEATED if "*" in form else known.LABEL_OPTIONAL
            typed: Any = {"type_name": kind} if kind in _MESSAGES else {"type": f"TYPE_{kind.upper()}"}
            described.field.add(name=field, number=number, label=label, **typed)
    return message_factory.GetMessages([file], descriptor_pool.DescriptorPool())


def _checksum(data: bytes) -> bytes:
    """TFRecord's masked CRC-32C."""
    value = crc(data)
    return struct.pack("<I", ((value >> 15 | value << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def frame(payload: bytes) -> bytes:
    """One record as it lies in a file."""
    length = struct.pack("<Q", len(payload))
    return b"".join([length, _checksum(length), payload, _checksum(payload)])


def is_header(start: bytes) -> bool:
    """Whether these bytes begin with a record's length and its checksum."""
    return start[8:HEADER] == _checksum(start[:8])


def records(stream: BinaryIO, size: int) -> Iterator[bytes]:
    """The framed records in `size` bytes. Where the next one cannot be found, raises InputError."""
    while size:
        header = stream.read(HEADER)
        if len(header) == HEADER and not is_header(header):
            raise InputError("its length is damaged, so the rest of the file cannot be read.")
        length = int.from_bytes(header[:8], "little")
        size -= HEADER + length + FOOTER
        if size < 0:
            raise InputError("the file is cut short.")
        if length > _MAX_RECORD:
            raise InputError(f"{length:,} bytes is over a record's limit of {_MAX_RECORD:,}.")
        yield header + stream.read(length + FOOTER)


def unframe(record: bytes) -> bytes:
    """A record's payload, checked."""
    payload = record[HEADER:-FOOTER]
    if _checksum(payload) != record[-FOOTER:]:
        raise InputError("checksum mismatch.")
    return payload


def parse(payload: bytes) -> Features:
    """The features of a tf.train.Example."""
    try:
        example = _types()["Example"].FromString(payload)
    except message.DecodeError:
        raise InputError("this is not a tf.train.Example.") from None
    if example.feature_lists:
        raise InputError("this is a tf.train.SequenceExample, and only tf.train.Example is read.")
    return {entry.key: _values(entry.value) for entry in example.features.feature}


def _values(feature: Any) -> Any:
    if feature.HasField("int64_list"):
        return np.array(feature.int64_list.value, np.int64)
    if feature.HasField("float_list"):
        return np.array(feature.float_list.value, np.float32)
    return list(feature.bytes_list.value)


def serialize(features: Mapping[str, Any]) -> bytes:
    """A tf.train.Example. Each feature is a list of byte strings, or numbers of any shape."""
    example = _types()["Example"]()
    for name, values in features.items():
        feature = example.features.feature.add(key=name).value
        if isinstance(values, list):
            feature.bytes_list.value.extend(values)
        elif (array := np.ravel(values)).dtype.kind == "f":
            feature.float_list.value.extend(array.tolist())
        else:
            feature.int64_list.value.extend(array.astype(np.int64).tolist())
    try:
        return example.SerializeToString()
    except message.EncodeError:
        raise InputError(f"the sample is over a record's limit of {_MAX_RECORD:,} bytes.") from None


def tensor(data: bytes) -> np.ndarray | None:
    """The array that tf.io.serialize_tensor made these bytes of, or None if they are something else."""
    # A serialised tensor starts with the tag of its type, one byte of type, and the tag of its shape.
    if data[:1] != b"\x08" or data[2:3] != b"\x12":
        return None
    try:
        found = _types()["Tensor"].FromString(data)
        array, shape = np.frombuffer(found.content, _TENSOR_TYPES[found.dtype]), [dim.size for dim in found.shape.dim]
        return array.reshape(shape) if math.prod(shape) == array.size else None
    except (message.DecodeError, KeyError, ValueError):
        return None


def label_map(text: str) -> dict[int, list[str]]:
    """The names of each id in an Object Detection API .pbtxt file, with a display name before the plain one."""
    try:
        items = text_format.Parse(text, _types()["LabelMap"](), allow_unknown_field=True).item
    except text_format.ParseError as error:
        raise InputError(f"this is not a label map: {error}") from None
    names: dict[int, list[str]] = {}
    for item in items:
        given = [name for name in (item.display_name, item.name) if name]
        names.setdefault(item.id, []).extend(given or [str(item.id)])
    return names
