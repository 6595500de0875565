"""Stacking values of different shapes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Number
from typing import Any

import numpy as np

from shardrec.buffers import allocate
from shardrec.errors import InputError, UsageError, whole
from shardrec.fields import Field
from shardrec.fields.base import as_array, cast, needs_fill


@dataclass(frozen=True)
class Padding:
    """How far past its largest value a batch is padded."""

    to: Sequence[int] | None = None
    multiple: int = 1
    objects: int | None = None

    def __post_init__(self) -> None:
        if self.to is not None and np.shape(self.to) != (2,):
            raise UsageError(f"pad_to is (height, width), not {self.to!r}.")
        vars(self).update(
            to=None if self.to is None else tuple(whole("each side of pad_to", side, 1) for side in self.to),
            multiple=whole("pad_multiple", self.multiple, 1),
            objects=None if self.objects is None else whole("max_objects", self.objects, 1),
        )

    @property
    def enlarges(self) -> bool:
        """Whether images can be padded further than the largest of a batch."""
        return self.to is not None or self.multiple > 1

    def shape(self, field: Field | None, largest: Sequence[int | None]) -> tuple[Any, ...]:
        """The shape of each value in a batch. A side that is None stays so, unless an option fixes it."""
        shape = list(largest)
        if field is None or len(shape) != len(field.dims):
            return tuple(shape)
        if field.per_object and self.objects is not None:
            if (shape[0] or 0) > self.objects:
                raise UsageError(f"a sample has {shape[0]} objects, and max_objects is {self.objects}.")
            shape[0] = self.objects
        if (axis := field.height_axis) is not None:
            size = shape[axis : axis + 2]
            if self.to is not None and any((side or 0) > limit for side, limit in zip(size, self.to)):
                raise UsageError(f"a sample can reach {size[0]}x{size[1]}, which is more than pad_to={self.to}.")
            sides = size if self.to is None else self.to
            shape[axis : axis + 2] = [side and side + -side % self.multiple for side in sides]
        return tuple(shape)


def as_arrays(values: Sequence[Any], field: Field | None) -> list[np.ndarray] | None:
    """The values as arrays, with absent ones empty; None if they are not numbers."""
    present = [value for value in values if value is not None]
    if field is None and not (present and isinstance(present[0], np.ndarray | np.generic | Number)):
        return None
    if field is not None and field.dtype is None:
        return None
    example = np.asarray(present[0]) if present or field is None else np.zeros((0,) * len(field.dims), field.dtype)
    if example.dtype.kind not in "biuf":
        return None
    dims = field.dims if field is not None and len(field.dims) == example.ndim else (None,) * example.ndim
    empty = np.full([side or 0 for side in dims], field.padding or 0 if field else 0).astype(example.dtype)
    arrays = [empty if value is None else np.asarray(value) for value in values]
    if len({array.ndim for array in arrays}) > 1:
        raise UsageError("the samples of a batch have different numbers of dimensions.")
    return arrays


def stack(arrays: Sequence[np.ndarray], shape: tuple[int, ...], fills: Mapping[str, Any], name: str) -> np.ndarray:
    dtypes = {array.dtype for array in arrays if array.size} or {arrays[0].dtype}
    out = allocate((len(arrays), *shape), np.result_type(*dtypes))
    fill = fill_for(out[0], fills, name) if any(array.shape != shape for array in arrays) else 0
    for place, array in enumerate(arrays):
        if array.shape != shape:
            out[place] = fill
        out[place, ...][tuple(map(slice, array.shape))] = array
    return out


def fill_for(like: np.ndarray, fills: Mapping[str, Any], name: str) -> np.ndarray:
    """What pads a value of this type. Whole numbers that `map=` added may be masks or labels, where 0 is a class."""
    fill = fills.get(name, None if like.dtype.kind in "iu" and like.ndim in (1, 2) else 0)
    if fill is None:
        raise needs_fill("has to be padded")
    try:
        value = cast(as_array(fill), like.dtype.name)
    except InputError as error:
        hint = "State a padding value that fits, with fill={name: value}."
        raise UsageError(f"it cannot be padded with {fill!r}: {error.cause}", hint=hint) from None
    if value.shape not in ((), like.shape[2:]):
        raise UsageError(f"fill takes a number, or for an image one for each channel, not {fill!r}.")
    return value
