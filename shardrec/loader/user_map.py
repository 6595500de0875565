"""Running the function given as `map=`, and checking what comes back."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np

from shardrec.errors import MapError, UsageError, located
from shardrec.fields import Schema
from shardrec.fields.base import as_array, cast
from shardrec.loader.collate import fill_for

Function: TypeAlias = Callable[[dict[str, Any], np.random.Generator], Mapping[str, Any]]


def mapped(function: Function, sample: dict[str, Any], seed: np.ndarray, schema: Schema) -> dict[str, Any]:
    try:
        result = {**function(sample, np.random.Generator(np.random.PCG64(seed)))}
    except Exception as error:
        raise MapError(f"the function given as map= failed: {type(error).__name__}: {error}") from error
    result.pop("key", None)
    known = {name: field for name, field in schema.items() if result.get(name) is not None}
    for name, field in known.items():
        if field.dtype and isinstance(
            result[name], list | tuple
        ):  # Lists have lost their type, and if empty their shape.
            with located(field=name):
                array = cast(as_array(result[name]), field.dtype)
            result[name] = array.reshape([side or 0 for side in field.dims]) if array.shape == (0,) else array
    for name, field in known.items():
        if field.of in known and np.shape(result[name])[:1] != np.shape(result[field.of])[:1]:
            counts = f"shape {np.shape(result[name])} for it, and {np.shape(result[field.of])} for {field.of!r}"
            raise UsageError(f"the function given as map= returned {counts}.", field=name)
    return result


def filler_like(sample: Mapping[str, Any], schema: Schema, fills: Mapping[str, Any]) -> dict[str, Any]:
    """Filler with the entries and types of a mapped sample. The function never sees filler, so cannot relabel it."""
    filler: dict[str, Any] = {}
    for name, value in sample.items():
        field = schema.get(name)
        if not isinstance(value, np.ndarray | np.generic | int | float):
            filler[name] = type(value)() if isinstance(value, str | bytes) else None
        elif field and field.per_object:
            filler[name] = np.asarray(value)[:0]
        else:
            with located(field=name):
                filler[name] = np.full_like(value, fill_for(np.asarray(value), fills, name))[()]
    return filler
