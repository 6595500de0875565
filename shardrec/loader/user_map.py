"""Running the function given as `map=`, between decoding and collating, and working out what it returned."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Number
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from shardrec import draws
from shardrec.errors import MapError, UsageError, located
from shardrec.fields import Image, Measurement
from shardrec.loader.decode import Sample
from shardrec.loader.spec import FieldSpec, Padding
from shardrec.pixels.arrays import as_array, cast
from shardrec.pixels.drawing import pad
from shardrec.pixels.window import Size, Window

Function: TypeAlias = Callable[[Sample, np.random.Generator], Mapping[str, Any]]

_MAP_STREAM = 16


class Mapped(NamedTuple):
    """What the function made of one sample."""

    values: Sample
    specs: dict[str, FieldSpec]
    size: Size  # Of its image.
    keeps_size: bool  # Whether its image is as large as the one that it was given.


@dataclass(frozen=True)
class UserMap:
    function: Function
    stored: Mapping[str, FieldSpec]  # The specs of the fields that it is given.
    size_field: str | None
    fills: Mapping[str, Any]
    padding: Padding | None
    seed: int

    def run(self, sample: Sample, epoch: int, ordinal: np.ndarray, size: Size, window: Window | None) -> Mapped:
        """Map a sample of this `size`, which was read through `window`. `ordinal` seeds its generator."""
        rng = np.random.Generator(np.random.PCG64(draws.bits(self.seed, epoch, _MAP_STREAM, ordinal)))
        try:
            result = {**self.function(sample, rng)}
        except Exception as error:
            raise MapError(f"the function given as map= failed: {type(error).__name__}: {error}") from error
        result.pop("key", None)
        lost = [spec.field for name, spec in self.stored.items() if name not in result]
        lost_measurement = any(isinstance(field, Measurement) for field in lost)
        values, specs = {}, {}
        for name, value in result.items():
            values[name] = value if isinstance(value, np.ndarray) else self._as_array(name, value)
            specs[name] = self._spec(name, values[name], size, lost_measurement)
        self._check_objects(values)

        image = self.stored.get(self.size_field or "")
        image_stays_whole = window and image and not image.moves
        new_size = size if image_stays_whole else self._size_of(values, specs, size)
        if window and new_size == size:
            self._restore_padding(values, specs, window)
        return Mapped(values, specs, new_size, keeps_size=new_size == size)

    def _restore_padding(self, values: Sample, specs: Mapping[str, FieldSpec], window: Window) -> None:
        """Give a crop's padding the value that all other padding has, whatever the function made of it."""
        y, x = window
        if (y.stop - y.start, x.stop - x.start) == window.size:
            return
        pixels = {
            name: np.moveaxis(values[name], (spec.height_axis, spec.height_axis + 1), (0, 1))
            for name, spec in specs.items()
            if spec.height_axis is not None and values[name] is not None and (spec.moves or spec.field is None)
        }
        strips = np.s_[: y.start], np.s_[y.stop :], np.s_[:, : x.start], np.s_[:, x.stop :]
        # If the function moved pixels about, the strips now show the picture.
        if not all(
            value.shape[:2] == window.size and _is_flat(value[strip]) for value in pixels.values() for strip in strips
        ):
            return
        for name, value in pixels.items():
            spec = specs[name]
            is_padded_further = spec.padding is not None and spec.padding.enlarges
            if (name in self.fills or is_padded_further) and spec.fill is not None and not spec.fill_is_stored:
                with located(field=name):
                    pad(restored := value.copy(order="K"), window, spec.fill_value().squeeze())
                values[name] = np.moveaxis(restored, (0, 1), (spec.height_axis or 0, (spec.height_axis or 0) + 1))

    def _as_array(self, name: str, value: Any) -> Any:
        """Numbers as an array, whether they come as one, a tensor, a PIL image or a list. Other values as they are."""
        spec = self.stored.get(name)
        if spec and spec.dtype and isinstance(value, list | tuple):
            # A list has lost its field's type and, if it is empty, its shape.
            with located(field=name):
                array = cast(as_array(value), spec.dtype.name)
            return array.reshape([side or 0 for side in spec.dims]) if array.shape == (0,) else array
        is_array = hasattr(value, "__array__") or hasattr(value, "__array_interface__")
        stays_in_list = spec is not None and spec.dtype is None
        if stays_in_list or not (is_array or isinstance(value, Number)):
            return value
        try:
            array = np.asarray(value)
        except (TypeError, RuntimeError) as error:
            raise UsageError(f"the function given as map= returned no array: {error}", field=name) from None
        return array if array.dtype.kind in "biuf" else value

    def _spec(self, name: str, value: Any, size: Size, lost_measurement: bool) -> FieldSpec:
        stored = self.stored.get(name)
        if stored and (value is None or stored.dtype is None):
            return stored
        if not (isinstance(value, np.ndarray) and value.dtype.kind in "biuf"):
            return FieldSpec(stored.field if stored else None, None, (), None, None, self.padding)
        axis = _height_axis(value.shape, size, stored)
        if stored is None:
            # Whole numbers may be masks or labels, where 0 is a class.
            may_hold_classes = value.dtype.kind in "iu" and value.ndim in (1, 2)
            # One or two floats for each pixel may be a measurement under a new name, where 0 is a value.
            is_like_one = value.dtype.kind == "f" and axis is not None and value.size <= 2 * size[0] * size[1]
            fill = self.fills.get(name, None if may_hold_classes or (lost_measurement and is_like_one) else 0)
            return FieldSpec(None, value.dtype, (None,) * value.ndim, axis, fill, self.padding)
        fits = value.ndim == len(stored.dims) and all(
            side in (None, own) for side, own in zip(stored.dims, value.shape)
        )
        if fits and (value.dtype, axis) == (stored.dtype, stored.height_axis):
            return stored
        becomes_float = isinstance(stored.field, Image) and stored.dtype != value.dtype and value.dtype.kind == "f"
        fill_is_stored = becomes_float and np.asarray(stored.fill).dtype.kind in "iu" and np.max(stored.fill) > 1
        dims = stored.dims if fits and axis == stored.height_axis else (None,) * value.ndim
        return replace(
            stored, dtype=value.dtype, dims=dims, height_axis=axis, bounds=None, fill_is_stored=fill_is_stored
        )

    def _check_objects(self, values: Sample) -> None:
        for name, spec in self.stored.items():
            boxes = spec.field and spec.field.of
            if boxes and values.get(name) is not None and values.get(boxes) is not None:
                own, theirs = (_leading_shape(values[entry]) for entry in (name, boxes))
                if own[:1] != theirs[:1]:
                    cause = f"the function given as map= returned shape {own} for it, and {theirs} for {boxes!r}."
                    raise UsageError(cause, field=name)

    def _size_of(self, values: Sample, specs: Mapping[str, FieldSpec], size: Size) -> Size:
        """The size of the mapped sample's image, under its own name or, if that is gone, under a new one."""
        name = self.size_field
        if name is not None and values.get(name) is not None:
            return size if specs[name].height_axis is None else _sides(values[name], specs[name])
        new_images = [entry for entry, spec in specs.items() if spec.field is None and len(spec.dims) == 3]
        if name not in self.stored or name in values or not new_images:
            return size
        if any(specs[entry].height_axis is not None for entry in new_images):
            return size
        if self.padding and self.padding.enlarges:
            hint = f"Return it as {name!r}, or resize with transform= instead."
            raise UsageError("pad_to and pad_multiple cannot tell which entry of map= is the image.", hint=hint)
        height, width = values[new_images[0]].shape[:2]
        return height, width


def merged_specs(samples: Sequence[Mapped]) -> dict[str, FieldSpec]:
    """The spec of each entry, for a batch of these samples."""
    if any(sample.values.keys() != samples[0].values.keys() for sample in samples):
        raise UsageError("the function given as map= must return the same fields for every sample.")
    merged = {}
    for name, first in samples[0].specs.items():
        present = [sample for sample in samples if sample.values[name] is not None]
        spec = present[0].specs[name] if present else first
        if spec.dtype is not None and present:
            if any(sample.specs[name].dtype is None for sample in present):
                raise UsageError("the function given as map= returned numbers for only some samples.", field=name)
            # An empty array's type is often an accident.
            dtypes = [sample.values[name].dtype for sample in present if sample.values[name].size] or [spec.dtype]
            dims_agree = all(sample.specs[name].dims == spec.dims for sample in present)
            spec = replace(
                spec, dtype=np.result_type(*dtypes), dims=spec.dims if dims_agree else (None,) * len(spec.dims)
            )
        merged[name] = spec
    return merged


def filler_like(sample: Mapped, specs: Mapping[str, FieldSpec]) -> Sample:
    """Filler with the entries, types and shapes of a mapped sample."""
    filler: Sample = {}
    for name, value in sample.values.items():
        spec = specs[name]
        if spec.dtype is None or value is None:
            filler[name] = type(value)() if isinstance(value, str | bytes) else None
        elif spec.per_object:
            filler[name] = value[:0]
        else:
            with located(field=name):
                filler[name] = np.broadcast_to(spec.fill_value(), value.shape)
    return filler


def _height_axis(shape: tuple[int, ...], size: Size, stored: FieldSpec | None) -> int | None:
    """Where a returned array has its height and width, or None if it does not hold pixels."""
    if len(shape) < 2 or (stored and stored.height_axis is None):
        return None
    usual = stored.height_axis or 0 if stored else 0
    for axis in usual, len(shape) - 2:
        if shape[axis : axis + 2] == size:
            return axis
    if stored is None or len(shape) < usual + 2:
        return None
    # A field of pixels was resized, or is at full size. Few numbers on the first of three axes are channels.
    return 1 if len(shape) == 3 and shape[0] <= 4 < shape[2] else usual


def _sides(value: np.ndarray, spec: FieldSpec) -> Size:
    axis = spec.height_axis or 0
    return value.shape[axis], value.shape[axis + 1]


def _leading_shape(value: Any) -> tuple[int, ...]:
    return (len(value),) if isinstance(value, list) else np.shape(value)


def _is_flat(pixels: np.ndarray) -> bool:
    return np.array_equal(pixels, np.broadcast_to(pixels[:1, :1], pixels.shape), equal_nan=True)
