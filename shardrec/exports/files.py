"""A folder of ordinary files for each field, and one line of JSON for each sample."""

import io
import json
from typing import Any

import numpy as np

from shardrec.exports.job import ExportJob, as_json
from shardrec.exports.paths import stems, suffix_of
from shardrec.fields import Bytes, InstanceMasks, Json, Raster
from shardrec.format.packing import pack

_LARGEST_INLINE = 4096  # An array of more numbers than this gets a file of its own.


def write(job: ExportJob) -> list[str]:
    folders, paths = stems(name.replace("/", "_") for name in job.ds.schema), stems(job.ds.keys())

    def line(position: int, sample: dict[str, Any]) -> bytes:
        files, values = {}, {}
        for name, folder in zip(job.ds.schema, folders):
            value, suffix = _value(job, position, name, sample.get(name))
            if suffix:
                files[name] = job.save(f"{folder}/{paths[position]}{suffix}", value)
            else:
                values[name] = value
        return json.dumps({"key": sample["key"], "files": files, "values": values}).encode() + b"\n"

    with job.create("samples.jsonl") as file:
        file.writelines(job.each(line))
    job.save_schema()
    return []


def _value(job: ExportJob, position: int, name: str, value: Any) -> tuple[Any, str | None]:
    """Something that JSON holds exactly, or else a file's bytes and its suffix."""
    field = job.ds.schema[name]
    if isinstance(field, Raster):
        image = job.ds.encoded(position, name, exact=True)
        return image, suffix_of(image) if image else None
    if isinstance(field, InstanceMasks):
        return job.ds.outlines(position, name), None
    if isinstance(field, Json):
        return (value, None) if as_json(value) else (pack(value), ".msgpack")
    if value is None or isinstance(field, Bytes):
        return value, ".bin" if isinstance(value, bytes) else None
    if (field.per_object or value.size <= _LARGEST_INLINE) and np.isfinite(value).all():
        return value.tolist(), None
    np.save(file := io.BytesIO(), value)
    return file.getvalue(), ".npy"
