"""Numbers and arrays of numbers."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from shardrec.errors import DamageError, InputError, UsageError
from shardrec.fields.base import Field, Size, as_array, cast, dtype_name
from shardrec.format.packing import parsing
from shardrec.format.table import Stored
from shardrec.pixels.window import Window

DTYPES = ("bool", "float16", "float32", "float64", *(f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64)))
_LARGEST_ITEM = 64  # Bytes. Larger rows stay out of the index, which every reader holds in memory.


@dataclass(frozen=True, repr=False)
class Numbers(Field):
    """Values of one `dtype` and of shape `dims`."""

    def __post_init__(self) -> None:
        row = self.dims[1:] if self.per_object else self.dims
        sides = tuple(side for side in row if side is not None)
        small = sides == row and 0 < math.prod(sides) * np.dtype(self.dtype).itemsize <= _LARGEST_ITEM
        self._set(_item_type=np.dtype((self.dtype, sides)) if small else None)

    @property
    def item_type(self) -> np.dtype | None:
        return self.__dict__["_item_type"]

    @property
    def in_shard(self) -> bool:
        return self.item_type is None

    def check(self, value: Any, frame: Size | None) -> np.ndarray:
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

    def decode(self, stored: Any, window: Window | None) -> Any:
        if self.in_shard:
            data, rank = stored.read(), len(self.dims)
            with parsing("array"):
                array = np.frombuffer(data, self.dtype, offset=4 * rank).reshape(np.frombuffer(data, "<u4", rank))
            if not self._fits(array.shape):
                raise DamageError(f"an array has the wrong shape, {array.shape}.")
            return array.copy()
        return stored.copy() if self.per_object else stored[0].copy()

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
        super().__post_init__()

    @property
    def per_object(self) -> bool:
        return self.of is not None

    @property
    def dims(self) -> tuple[int | None, ...]:
        return (None, *self.shape) if self.per_object else self.shape
