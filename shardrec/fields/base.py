"""What every field type can do."""

import copy
import dataclasses
import itertools
from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from shardrec.errors import DamageError, UsageError
from shardrec.format.table import Stored
from shardrec.format.values import StoredValue
from shardrec.pixels.window import Size, Window

_NONE: Any = None


class Survivors(NamedTuple):
    """What a window leaves of a sample's objects."""

    kept: np.ndarray  # For each object, whether its box has any area left.
    boxes_before: np.ndarray
    boxes_after: np.ndarray

    def rows_of(self, value: Any) -> Any:
        return kept_rows(value, self.kept)


def kept_rows(value: Any, kept: np.ndarray) -> Any:
    """The rows of the objects that are kept, from an array or a list with a row for each object."""
    if len(value) != len(kept):
        raise DamageError(f"there are {len(value)} rows for {len(kept)} boxes.")
    if isinstance(value, list):
        rows = copy.copy(value)  # A subclass keeps its attributes.
        rows[:] = itertools.compress(value, kept)
        return rows
    return value if kept.all() else value[kept]


@dataclass(frozen=True, repr=False)
class Field:
    """One entry of a schema. An `optional` field may be left out of a sample, and then reads as None.

    A type's options are its dataclass fields. The rest of it is for shardrec's own use, and `dir` leaves it out.
    """

    _: KW_ONLY
    optional: bool = False

    spatial: ClassVar[bool] = False  # Whether it holds pixels or coordinates, which refer to the sample's image.
    height_axis: ClassVar[int | None] = None  # For pixels, where a value's shape has its (height, width).

    # Each of these is an option of some field types, and a constant of the others.
    dtype = names = of = _NONE

    def __repr__(self) -> str:
        shown = []
        for option in sorted(dataclasses.fields(self), key=lambda option: option.kw_only is True):
            value = getattr(self, option.name)
            if value != option.default:
                is_long = isinstance(value, tuple) and len(value) > 6
                shown.append(f"{option.name}=<{len(value)}>" if is_long else f"{option.name}={value!r}")
        return f"{type(self).__name__}({', '.join(shown)})"

    def __dir__(self) -> list[str]:
        return [option.name for option in dataclasses.fields(self)]

    def options(self) -> dict[str, Any]:
        """The options as a manifest holds them."""
        return {option.name: getattr(self, option.name) for option in dataclasses.fields(self)}

    # What its values are like.

    @property
    def in_shard(self) -> bool:
        """Whether values are read from a shard, not from the index."""
        return True

    @property
    def item_type(self) -> np.dtype | None:
        """The type of the items that the field keeps in the index, if it keeps any."""
        return None

    @property
    def dims(self) -> tuple[int | None, ...]:
        """The shape of a value, with None where it varies."""
        return ()

    @property
    def per_object(self) -> bool:
        """Whether a value has one row for each object."""
        return self.of is not None

    @property
    def fill(self) -> float | None:
        """What a batch is padded with by default, or None if no value is safe."""
        return 0

    def blank(self, shape: tuple[int, ...], fill: Any) -> Any:
        """The value of a filler sample."""
        return np.full(shape, fill, self.dtype)[()]

    # Writing. `size` is that of the sample's image.

    def check(self, value: Any, size: Size | None) -> Any:
        """The value in normal form, sharing no memory with the caller's. `encode` must accept the result."""
        raise NotImplementedError

    def oddities(self, checked: Any, size: Size | None) -> dict[str, int]:
        """Counts of what is legal but worth a mention."""
        return {}

    def shrink(self, checked: Any, size: Size, new_size: Size) -> Any:
        """The checked value, for an image that is stored at `new_size`."""
        return checked

    def encode(self, checked: Any) -> Stored:
        raise NotImplementedError

    # Reading.

    def read(
        self, stored: StoredValue | np.ndarray, window: Window | None = None, survivors: Survivors | None = None
    ) -> Any:
        """The value as seen through a window. `stored` is the sample's items if the field is not `in_shard`."""
        value = self.decode_items(stored) if isinstance(stored, np.ndarray) else self.load(stored)
        if window is not None:
            value = self.follow(value, window)
        return value if survivors is None else survivors.rows_of(value)

    def load(self, stored: StoredValue) -> Any:
        """The decoded value, without the objects that a view has dropped."""
        value = self.decode(stored)
        return value if stored.kept is None else kept_rows(value, stored.kept)

    def decode(self, stored: StoredValue) -> Any:
        raise NotImplementedError

    def decode_items(self, items: np.ndarray) -> Any:
        raise NotImplementedError

    def follow(self, value: Any, window: Window) -> Any:
        """A decoded value in the window's coordinates."""
        return value

    def _set(self, **normalised: object) -> None:
        """Replace options with their normal form, although the dataclass is frozen."""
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
