"""Numbers and arrays of numbers."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from shardrec.errors import DamageError, InputError, UsageError
from shardrec.fields.base import Field, dtype_name
from shardrec.format.packing import parsing
from shardrec.format.table import Stored
from shardrec.format.values import StoredValue
from shardrec.pixels.arrays import as_array, cast
from shardrec.pixels.window import Size
from shardrec.threads import cached_property

DTYPES = ("bool", "float16", "float32", "float64", *(f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64)))
_LARGEST_ITEM = 64  # Bytes. Larger rows stay out of the index, which every reader holds in memory.


@dataclass(frozen=True, repr=False)
class Numbers(Field):
    """Values of one `dtype` and of shape `dims`."""

    @cached_property
    def item_type(self) -> np.dtype | None:
        """Rows that are small and all of one shape are kept in the index."""
        row = self.dims[1:] if self.per_object else self.dims
        sides = tuple(side for side in row if side is not None)
        is_small = 0 < math.prod(sides) * np.dtype(self.dtype).itemsize <= _LARGEST_ITEM
        return np.dtype((self.dtype, sides)) if sides == row and is_small else None

    @property
    def in_shard(self) -> bool:
        return self.item_type is None

    def check(self, value: Any, size: Size | None) -> np.ndarray:
        array, dims = as_array(value), self.dims
        if self.per_object and array.shape == (0,):
            array = array.reshape([side or 0 for side in dims])
        if array.shape != dims and not self._fits(array.shape):
            expected = ", ".join("N" if side is None else str(side) for side in dims)
            raise InputError(f"expected shape ({expected}), not {array.shape}.")
        return cast(array, self.dtype)

    def encode(self, checked: np.ndarray) -> Stored:
        if self.in_shard:
            return Stored.of(np.array(checked.shape, "<u4").tobytes() + checked.tobytes())
        return Stored(items=checked if self.per_object else checked[None])

    def decode(self, stored: StoredValue) -> np.ndarray:
        data, rank = stored.read(), len(self.dims)
        with parsing("array"):
            shape = np.frombuffer(data, "<u4", rank)
            array = np.frombuffer(data, self.dtype, offset=shape.nbytes).reshape(shape)
        if not self._fits(array.shape):
            raise DamageError(f"an array has the wrong shape, {array.shape}.")
        return array.copy()

    def decode_items(self, items: np.ndarray) -> Any:
        return items.copy() if self.per_object else items[0].copy()

    def _fits(self, shape: tuple[int, ...]) -> bool:
        return len(shape) == len(self.dims) and all(want in (None, got) for want, got in zip(self.dims, shape))


@dataclass(frozen=True, repr=False)
class Array(Numbers):
    """A number, or an array with None in `shape` for each side that varies.

    With `of`, a sample holds one row of that shape for each object of the named field.
    """

    dtype: Any = "float32"
    shape: tuple[int | None, ...] = ()
    of: str | None = None

    def __post_init__(self) -> None:
        shape = (self.shape,) if isinstance(self.shape, int) else tuple(self.shape)
        if len(shape) > 16 or not all(side is None or (type(side) is int and 0 <= side < 2**32) for side in shape):
            raise UsageError(f"shape {shape} must be at most 16 sides, each a size or None.")
        self._set(dtype=dtype_name(self.dtype, DTYPES), shape=shape)

    @property
    def dims(self) -> tuple[int | None, ...]:
        return (None, *self.shape) if self.per_object else self.shape


@dataclass(frozen=True, repr=False)
class Coordinates(Numbers):
    """Rows of pixel coordinates, one for each object."""

    dtype = "float32"
    spatial = True

    @property
    def per_object(self) -> bool:
        return True

    def check(self, value: Any, size: Size | None) -> np.ndarray:
        array = super().check(value, size)
        if not np.isfinite(array).all():
            raise InputError("a coordinate is not a finite number.")
        return array
