"""What every field type can do."""

import dataclasses
from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, TypeAlias

import numpy as np

from shardrec.errors import DamageError, InputError, UsageError
from shardrec.format.table import Stored
from shardrec.pixels.window import Window

Size: TypeAlias = tuple[int, int]
_NONE: Any = None


class Coding:
    """How values become stored bytes and back. Pixel fields have theirs in `codecs`; other fields are their own."""

    def check(self, value: Any, frame: Size | None) -> Any:
        """The value in normal form, sharing no memory with the caller's. Only this step may refuse it.

        `frame` is the size of the sample's image.
        """
        raise NotImplementedError

    def shrink(self, checked: Any, frame: Size, size: Size) -> Any:
        """The checked value, for an image stored at `size` instead of `frame`."""
        return checked

    def encode(self, checked: Any) -> Stored:
        raise NotImplementedError

    def decode(self, stored: Any, window: Window | None) -> Any:
        """The value seen through `window`. `stored` is a blob if the field is `in_shard`, else its index items."""
        raise NotImplementedError

    def decode_rows(self, stored: Any, window: Window, keep: np.ndarray) -> Any:
        """Only the objects for which `keep` is true."""
        return kept_rows(self.decode(stored, window), keep)


def kept_rows(rows: Any, keep: np.ndarray) -> Any:
    if len(rows) != len(keep):
        raise DamageError(f"there are {len(rows)} rows for {len(keep)} boxes.")
    return rows if keep.all() else rows[keep]


@dataclass(frozen=True, repr=False)
class Field(Coding):
    """One entry of a schema. An `optional` field may be left out of a sample, and then reads as None."""

    _: KW_ONLY
    optional: bool = False

    spatial: ClassVar[bool] = False  # Whether geometry changes it.
    height_axis: ClassVar[int | None] = None  # Where values have their (height, width).

    # Each of these is an option of some field types, and a constant of the others.
    dtype = names = of = _NONE

    def __repr__(self) -> str:
        shown = [
            f"{option.name}=<{len(value)}>"
            if isinstance(value, tuple) and len(value) > 6
            else f"{option.name}={value!r}"
            for option in sorted(dataclasses.fields(self), key=lambda option: option.kw_only is True)
            if option.init and (value := getattr(self, option.name)) != option.default
        ]
        return f"{type(self).__name__}({', '.join(shown)})"

    @property
    def in_shard(self) -> bool:
        """Whether values are read from a shard, not from the index."""
        return True

    @property
    def item_type(self) -> np.dtype | None:
        """The type of what the field keeps in the index, beside any cells."""
        return None

    @property
    def dims(self) -> tuple[int | None, ...]:
        """The shape of a value, with None where it varies."""
        return ()

    @property
    def per_object(self) -> bool:
        """Whether a value has one row for each object."""
        return False

    @property
    def padding(self) -> Any:
        """What a batch is padded with; None if no value is safe."""
        return 0

    def blank(self, shape: tuple[int, ...], fill: Any) -> Any:
        """The value of a filler sample."""
        return np.full(shape, fill, self.dtype)[()]

    def oddities(self, checked: Any, frame: Size | None) -> dict[str, int]:
        """Counts of what is legal but worth a mention."""
        return {}

    def options(self) -> dict[str, Any]:
        return {option.name: getattr(self, option.name) for option in dataclasses.fields(self) if option.init}

    def _set(self, **normalised: object) -> None:
        for name, value in normalised.items():
            object.__setattr__(self, name, value)


def dtype_name(dtype: Any, allowed: tuple[str, ...]) -> str:
    name = dtype
    if not isinstance(dtype, str):
        name = np.dtype(dtype).name if isinstance(dtype, type | np.dtype) else None
    if name not in allowed:
        raise UsageError(f"dtype {dtype!r} is not one of {', '.join(allowed)}.")
    return str(name)


def name_list(names: Any) -> tuple[str, ...]:
    if isinstance(names, str | set | frozenset | dict) or not isinstance(names, Iterable):
        raise UsageError(f"names must be a list of strings, in order, not {names!r:.60}.")
    return tuple(map(str, names))


def as_array(value: Any) -> np.ndarray:
    try:
        array = np.asarray(value)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"the value is not an array: {error}") from None
    if array.dtype.kind not in "biuf":
        raise InputError(f"expected numbers, not {value!r:.60}.")
    return array


def cast(array: np.ndarray, dtype: str) -> np.ndarray:
    """A copy in `dtype`. Floats round to a float type; any other change of value is refused."""
    if array.dtype == dtype or (array.dtype.kind != "i" and np.can_cast(array.dtype, dtype) and dtype[0] != "f"):
        return array.astype(dtype, order="C")
    with np.errstate(all="ignore"):
        result = array.astype(dtype, order="C")
    changed = np.isfinite(result) != np.isfinite(array) if result.dtype.kind == "f" else result != array
    if changed.any():
        raise InputError(f"{dtype} cannot hold the value {array[changed].flat[0]}.", hint="Declare a wider dtype.")
    return result


def needs_fill(reason: str) -> UsageError:
    return UsageError(
        f"it {reason}, and has no ignore value, so padding would pass for a class.",
        hint="State the value with fill={name: value}, or leave the field out with select().",
    )
