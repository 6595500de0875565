"""shardrec cat DATASET"""

import base64
import json
import math
import sys
from collections.abc import Iterator
from typing import Any

import click
import numpy as np

import shardrec
from shardrec.cli.conventions import exit_on_closed_pipe, field_option
from shardrec.fields import InstanceMasks, Label, Raster

_AT_ONCE = 1024


@click.command("cat")
@click.argument("dataset")
@click.option("--key", "keys", multiple=True, metavar="KEY", help="Only this sample. May be repeated.")
@field_option
@click.option("--names", is_flag=True, help="Print labels as their class names.")
def command(dataset: str, keys: tuple[str, ...], fields: tuple[str, ...], names: bool) -> None:
    """Print each sample as a line of JSON, without pixels.

    Pixels are given by their shape, bytes are base64, and NaN and infinity are null. Per-object masks are
    printed, as polygons or RLE, only if --field names them.
    """
    ds = shardrec.open(dataset)
    usual = [name for name, field in ds.schema.items() if not isinstance(field, InstanceMasks)]
    ds = ds.select(*(fields or usual))
    with exit_on_closed_pipe(0):
        for record in _records(ds[keys] if keys else ds, names):
            sys.stdout.write(json.dumps(_plain(record), allow_nan=False) + "\n")
        sys.stdout.flush()


def _records(ds: shardrec.Dataset, names: bool) -> Iterator[dict[str, Any]]:
    small = [name for name, field in ds.schema.items() if field.height_axis is None]
    for start in range(0, len(ds), _AT_ONCE):
        chunk = ds[start : start + _AT_ONCE]
        shapes = {name: chunk.shapes(name).tolist() for name, field in ds.schema.items() if isinstance(field, Raster)}
        for position, sample in enumerate(chunk.select(*small)):
            for name, field in ds.schema.items():
                if name in shapes:
                    sample[name] = {"shape": shapes[name][position]} if shapes[name][position][0] else None
                elif isinstance(field, InstanceMasks):
                    sample[name] = chunk.outlines(position, name)
                elif names and isinstance(field, Label) and field.names and sample[name] is not None:
                    labels = sample[name].tolist()
                    sample[name] = [field.names[i] for i in labels] if field.per_object else field.names[labels]
            yield {name: sample[name] for name in ("key", *ds.schema)}


def _plain(value: Any) -> Any:
    """The value in the types that JSON has."""
    if isinstance(value, np.ndarray | np.generic):
        if value.dtype.kind != "f":
            return value.tolist()
        # By way of text, a float32 prints as 0.1 and not as 0.10000000149011612.
        decimals = value.astype(str).astype(float).astype(object)
        return np.where(np.isfinite(value), decimals, np.array(None)).tolist()
    if isinstance(value, dict):
        return {_plain(key): _plain(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(entry) for entry in value]
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    return None if isinstance(value, float) and not math.isfinite(value) else value
