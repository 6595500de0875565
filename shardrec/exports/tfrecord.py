"""TFRecord files that stock TensorFlow reads."""

from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from shardrec import imagefiles
from shardrec.errors import UsageError, whole
from shardrec.exports.job import ExportJob, as_json
from shardrec.fields import Bytes, InstanceMasks, Json, Raster, Text
from shardrec.format import tfrecord
from shardrec.format.packing import pack

SHARD_BYTES = 128 << 20


def write(job: ExportJob, name: str | None = None, shard_bytes: int = SHARD_BYTES) -> list[str]:
    name, count = job.name(name), 0
    shard_bytes = whole("shard_bytes", shard_bytes, least=1)
    shapes = {key: job.ds.shapes(key) for key, field in job.ds.schema.items() if isinstance(field, Raster)}
    records = job.each(partial(_record, job, shapes))
    for first in records if len(job.ds) else [b""]:
        with job.create(str(count)) as file:
            for record in chain([first], records):
                file.write(record)
                if file.tell() >= shard_bytes:
                    break
        count += 1
    for number in range(count):
        (job.folder / str(number)).rename(job.folder / f"{name}-{number:05}-of-{count:05}.tfrecord")
    job.save_schema()
    return []


def _record(job: ExportJob, shapes: dict[str, np.ndarray], position: int, sample: dict[str, Any]) -> bytes:
    features = {"key": [sample["key"].encode()]}
    for name, field in job.ds.schema.items():
        if isinstance(field, Raster):
            parts = _raster(job, position, name, [*shapes[name][position], 1][:3])
        elif isinstance(field, InstanceMasks):
            parts = _instances(job, position, name)
        else:
            parts = {} if sample[name] is None else _value(field, sample[name])
        for part, values in parts.items():
            if features.setdefault(name + part, values) is not values:
                raise UsageError(f"two fields need the feature {name + part!r}.", hint="Export only one of them.")
    return tfrecord.frame(tfrecord.serialize(features))


def _raster(job: ExportJob, position: int, name: str, shape: list[int]) -> tfrecord.Features:
    """JPEG or PNG, or bare values where neither can hold them: TensorFlow reads no TIFF."""
    if not shape[0]:
        return {}
    parts: tfrecord.Features = dict(zip(("/height", "/width", "/channels"), shape))
    if job.ds.schema[name].dtype not in ("uint8", "uint16") or shape[2] > 4:
        return parts | {"/format": [b"raw"], "/raw": [job.ds.select(name)[position][name].tobytes()]}
    data = job.ds.encoded(position, name, exact=True) or b""
    return parts | {"/format": [str(imagefiles.sniff(data)).encode()], "/encoded": [data]}


def _instances(job: ExportJob, position: int, name: str) -> tfrecord.Features:
    if (outlines := job.ds.outlines(position, name)) is None:
        return {}
    masks = job.ds.select(name)[position][name]
    return {"/encoded": list(map(imagefiles.encode, masks)), "/outlines": [as_json(outlines)]}


def _value(field: Any, value: Any) -> tfrecord.Features:
    if isinstance(field, Json):
        return {"": [text]} if (text := as_json(value)) else {"/msgpack": [pack(value)]}
    if isinstance(field, Bytes):
        return {"": [value.encode() if isinstance(field, Text) else value]}
    parts = {"": value} | ({"/shape": value.shape} if value.ndim else {})
    # A feature's floats have 32 bits.
    return parts | ({"/raw": [value.tobytes()]} if value.dtype == np.float64 else {})
