"""What each field is like in a batch. Decoding, collating, the checks and TensorFlow's signature all read this."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from shardrec.dataset import View
from shardrec.errors import InputError, UsageError, whole
from shardrec.fields import Field, Raster
from shardrec.loader.bounds import SizeBounds
from shardrec.pixels.arrays import as_array, cast
from shardrec.pixels.drawing import needs_fill
from shardrec.transforms import Transform

Dims: TypeAlias = tuple[int | None, ...]  # A shape, with None for each side that varies.


def round_up(sides: Any, multiple: int) -> Any:
    return sides + -sides % multiple


@dataclass(frozen=True)
class Padding:
    """How far past its largest value a batch is padded: the options `pad_to`, `pad_multiple` and `max_objects`."""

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

    def size(self, largest: Sequence[int | None]) -> list[int | None]:
        """The padded height and width."""
        if self.to is not None and any((side or 0) > limit for side, limit in zip(largest, self.to)):
            raise UsageError(f"a sample can reach {largest[0]}x{largest[1]}, which is more than pad_to={self.to}.")
        return [side and round_up(side, self.multiple) for side in self.to or largest]

    def count(self, largest: int | None) -> int | None:
        """The padded number of objects."""
        if self.objects is not None and (largest or 0) > self.objects:
            raise UsageError(f"a sample has {largest} objects, and max_objects is {self.objects}.")
        return self.objects or largest


@dataclass(frozen=True)
class FieldSpec:
    """One field of a batch, or one entry that `map=` returns."""

    field: Field | None  # None for an entry that `map=` added.
    dtype: np.dtype | None  # None for values that a batch holds in a list, such as text.
    dims: Dims  # The shape of one value before padding.
    height_axis: int | None  # For pixels, where that shape has its (height, width).
    fill: Any  # What padding holds, or None if no value is safe.
    padding: Padding | None  # None under collate="list".
    moves: bool = False  # Whether transforms apply to it.
    bounds: SizeBounds | None = None  # For stored pixels, what the index proves of their height and width.
    # Whether `fill` is a stored value such as 114, of an image that `map=` made floats of.
    fill_is_stored: bool = False

    @property
    def per_object(self) -> bool:
        return self.field is not None and self.field.per_object

    @property
    def optional(self) -> bool:
        return self.field is not None and self.field.optional

    @property
    def channels(self) -> Dims:
        """An image's side for its channels, in a tuple. It is empty for anything else."""
        if len(self.dims) != 3 or self.per_object or self.height_axis is None:
            return ()
        return self.dims[:1] if self.height_axis else self.dims[2:]

    def in_order(self, shapes: np.ndarray) -> np.ndarray:
        """Shapes that have an image's channels last, in this spec's own order."""
        return shapes[..., [2, 0, 1]] if self.channels and self.height_axis else shapes

    def with_size(self, shape: Sequence[int | None], size: Sequence[int | None]) -> Dims:
        """A shape with another height and width, if it has any."""
        axis = self.height_axis
        return tuple(shape) if axis is None else (*shape[:axis], *size, *shape[axis + 2 :])

    def blank_shape(self, size: Sequence[int]) -> tuple[int, ...]:
        """The shape of a stand-in for a value that is missing from a sample of this size. It has no objects."""
        shape = [side or 0 for side in self.with_size(self.dims, size)]
        return tuple(shape) if self.height_axis is None or self.per_object else tuple(side or 1 for side in shape)

    def padded_shape(self, largest: Sequence[int | None]) -> tuple[Any, ...]:
        """The shape of each value in a batch. A side that is None stays so, unless an option fixes it."""
        shape, padding = tuple(largest), self.padding or Padding()
        if self.per_object and shape:
            shape = padding.count(shape[0]), *shape[1:]
        if (axis := self.height_axis) is not None:
            shape = self.with_size(shape, padding.size(shape[axis : axis + 2]))
        return shape

    def static_shape(self) -> Dims:
        """The padded shape that a value has in every batch, with None for each side that nothing proves."""
        return self.padded_shape(self.with_size(self.dims, self.bounds.fixed()) if self.bounds else self.dims)

    def fill_value(self) -> np.ndarray:
        """`fill` in the values' type, shaped to broadcast over one of them."""
        if self.fill is None:
            raise needs_fill("has to be padded")
        if self.fill_is_stored:
            raise UsageError(
                f"it has to be padded after map=, which made floats of it, and fill={self.fill!r} is a stored value.",
                hint="Give the value that padding should have in the batch, as a float: 114 / 255, say, or 114.0.",
            )
        try:
            value = cast(as_array(self.fill), np.dtype(self.dtype).name)
        except InputError as error:
            hint = "State a padding value that fits, with fill={name: value}."
            raise UsageError(f"it cannot be padded with {self.fill!r}: {error.cause}", hint=hint) from None
        channels_first = self.height_axis == 1 and not self.per_object
        channels = self.dims[0 if channels_first else 2] if len(self.dims) == 3 else 0
        if value.ndim > 1 or (value.ndim == 1 and channels not in (None, len(value))):
            raise UsageError(f"fill takes a number, or for an image one for each channel, not {self.fill!r}.")
        return value.reshape(-1, 1, 1) if channels_first and value.ndim else value

    def decoding_fill(self) -> np.ndarray | int | None:
        """What a crop is padded with. It is 0 for a fill that only suits what `map=` will make of the value."""
        if self.dtype is None or self.fill is None:
            return None
        try:
            return self.fill_value()
        except UsageError:
            return 0


def stored_specs(
    view: View,
    transforms: Sequence[Transform],
    left_whole: Collection[str],
    fills: Mapping[str, Any],
    padding: Padding | None,
) -> dict[str, FieldSpec]:
    """The spec of each field of a view, after geometric transforms."""
    moved_sizes, source_sizes = SizeBounds(view, transforms), SizeBounds(view)
    specs = {}
    for name, field in view.schema.items():
        stays_whole = name in left_whole
        moves = bool(transforms) and not stays_whole
        dims, bounds = field.dims, moved_sizes if moves else source_sizes
        if isinstance(field, Raster) and len(dims) == 3:
            fewest, most = view.channels(name)
            dims = None, None, fewest if fewest == most else None
            bounds = bounds if moves else SizeBounds(view, image=name)
        specs[name] = FieldSpec(
            field,
            np.dtype(field.dtype) if field.dtype else None,
            dims,
            field.height_axis,
            fills.get(name, field.fill),
            Padding(objects=padding.objects) if padding and stays_whole else padding,
            moves,
            None if field.height_axis is None else bounds,
        )
    return specs
