"""Stacking values of different shapes."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Number
from typing import Any

import numpy as np

from shardrec.errors import UsageError
from shardrec.fields import Field
from shardrec.memory import allocate


@dataclass(frozen=True)
class Padding:
    """How far past its largest value a batch is padded."""

    to: Sequence[int] | None = None
    multiple: int = 1
    objects: int | None = None

    def __post_init__(self) -> None:
        if self.to is not None and (np.shape(self.to) != (2,) or min(self.to) < 1):
            raise UsageError(f"pad_to is (height, width), not {self.to!r}.")
        if self.multiple < 1 or (self.objects is not None and self.objects < 1):
            raise UsageError("pad_multiple and max_objects must be at least 1.")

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
    example = next((np.asarray(value) for value in present if np.shape(value) != (0,)), None)
    if example is None:
        example = np.zeros([side or 0 for side in field.dims], field.dtype) if field else present[0]
    if example.dtype.kind not in "biuf":
        return None
    dims = field.dims if field is not None and len(field.dims) == example.ndim else (None,) * example.ndim
    empty = np.full([side or 0 for side in dims], field.padding or 0 if field else 0, example.dtype)
    arrays = [empty if value is None else np.asarray(value) for value in values]
    # Libraries return [] for no boxes, which has lost the other sides and the type.
    arrays = [empty if array.shape == (0,) and len(dims) > 0 else array for array in arrays]
    if len({array.ndim for array in arrays}) > 1:
        raise UsageError("the samples of a batch have different numbers of dimensions.")
    return arrays


def stack(arrays: Sequence[np.ndarray], shape: tuple[int, ...], fill: Any) -> np.ndarray:
    dtypes = {array.dtype for array in arrays if array.size} or {arrays[0].dtype}
    out = allocate((len(arrays), *shape), np.result_type(*dtypes))
    for place, array in enumerate(arrays):
        if array.shape != shape:
            if fill is None:
                raise needs_fill("has to be padded")
            out[place] = fill
        out[place, ...][tuple(map(slice, array.shape))] = array
    return out


def needs_fill(reason: str) -> UsageError:
    return UsageError(
        f"this mask {reason}, and has no ignore value, so padding would pass for a class.",
        hint="State the value with fill={name: value}, or leave the field out with select().",
    )
