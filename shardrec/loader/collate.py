"""The last step of making a batch: padding and stacking. It reads nothing, and changes none of its arguments."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from shardrec.buffers import allocate
from shardrec.errors import ShardrecError, UsageError
from shardrec.loader.spec import FieldSpec


class Column(NamedTuple):
    """One field's values for a whole batch."""

    values: np.ndarray | list[Any]  # An array if they are stacked already. A list has None for each missing value.
    present: np.ndarray  # False for filler, and where an optional value is absent.
    shapes: np.ndarray | None = None  # Of stacked values before padding, if those can vary.

    @classmethod
    def of(cls, values: list[Any], valid: np.ndarray) -> "Column":
        return cls(values, valid & [value is not None for value in values])


class Extent(NamedTuple):
    """(N, 2) each: the outputs' sizes, and where their padding at the bottom and right starts."""

    size: np.ndarray
    stop: np.ndarray | None = None


def collate(
    specs: Mapping[str, FieldSpec], columns: Mapping[str, Column], valid: np.ndarray, moved: Extent, whole: Extent
) -> dict[str, Any]:
    """Each field's entries. `moved` is for the fields that transforms apply to, and `whole` for the others."""
    batch = {}
    for name, spec in specs.items():
        values, present, shapes = columns[name]
        extent = moved if spec.moves else whole
        if isinstance(values, list):
            try:
                values, shapes = _gather(spec, values, valid, extent.size)
            except ShardrecError as error:
                raise error.at(field=name) from None
        batch[name] = values
        if shapes is not None:
            batch[f"{name}_shape"] = unpadded = shapes.copy() if present.all() else shapes * present[:, None]
            if spec.height_axis is not None and extent.stop is not None:
                unpadded[present, spec.height_axis : spec.height_axis + 2] = extent.stop[present]
        if spec.optional:
            batch[f"{name}_present"] = present
    return batch


def stack(spec: FieldSpec, arrays: Sequence[np.ndarray], shape: tuple[int, ...]) -> np.ndarray:
    """Arrays padded to one shape, at the end of each axis."""
    out = allocate((len(arrays), *shape), spec.dtype or arrays[0].dtype)
    fill = spec.fill_value() if any(array.shape != shape for array in arrays) else None
    for place, array in enumerate(arrays):
        if array.shape != shape:
            out[place] = fill
        out[place, ...][tuple(map(slice, array.shape))] = array
    return out


def _gather(
    spec: FieldSpec, values: list[Any], valid: np.ndarray, sizes: np.ndarray
) -> tuple[np.ndarray | list[Any], np.ndarray | None]:
    """The values as a batch holds them, and their shapes if those can vary."""
    if spec.dtype is None:
        blank = spec.field.blank((), None) if spec.field else None
        return [blank if value is None and not is_valid else value for value, is_valid in zip(values, valid)], None
    arrays = [_blank(spec, sizes[place]) if value is None else np.asarray(value) for place, value in enumerate(values)]
    if len({array.ndim for array in arrays}) > 1:
        raise UsageError("the samples of a batch have different numbers of dimensions.")
    if None not in spec.dims:
        return stack(spec, arrays, arrays[0].shape), None
    shapes = np.array([array.shape for array in arrays], np.int64)
    if spec.padding is None:
        # An absent value stays None in a list, and filler does not.
        return [value if is_valid else array.copy() for value, array, is_valid in zip(values, arrays, valid)], shapes
    return stack(spec, arrays, spec.padded_shape(shapes.max(axis=0).tolist())), shapes


def _blank(spec: FieldSpec, size: np.ndarray) -> np.ndarray:
    """A stand-in for a missing value, which takes no memory."""
    shape = spec.blank_shape(size.tolist())
    needs_no_fill = 0 in shape or (spec.fill is None and spec.padding is None)
    return np.broadcast_to(np.zeros((), spec.dtype) if needs_no_fill else spec.fill_value(), shape)
