"""Which features hold pixels, and how: as image files, as serialised tensors, or bare."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from shardrec import Image, InputError, Mask, UsageError
from shardrec.conversion import Picture, measure, option, sniff, tfrecord

from ..common.images import image_field
from ..common.records import PictureOptions
from .survey import SHORT, Plan, Record, Rule, sizes_in, stated_shape

DEEPLAB = "image/segmentation/class/encoded"
_DTYPES = "uint8", "uint16", "int16", "int32", "int64", "float16", "float32", "float64"
_MASK_DTYPES = {1: "uint8", 2: "uint16", 3: "uint8", 4: "int32", 8: "int64"}  # By bytes per pixel.
_SHAPE_HINT = "Give --shape HEIGHT,WIDTH,CHANNELS, each a number or a feature's name; one may be ?."
_TRIED, _FEWEST_VALUES = 12, 32


@dataclass(frozen=True)
class PixelOptions(PictureOptions):
    shape: tuple[str, ...] = option(
        (), "[FEATURE=]HEIGHT,WIDTH[,CHANNELS] of bare pixels. Each is a number or a feature's name; one may be ?."
    )
    dtype: tuple[str, ...] = option((), "[FEATURE=]TYPE of bare pixels, such as uint16. Floats are stored as float32.")


@dataclass(frozen=True)
class _Bare:
    """Pixels without a header."""

    name: str
    shape: tuple[str, ...]  # As given, or empty to go by the record.
    dtype: str = "uint8"

    def sides(self, features: tfrecord.Features) -> list[int | None]:
        if self.shape:
            return [*(_side(features, side) for side in self.shape), None][:3]
        stated = stated_shape(features, self.name)
        if not (stated[0] and stated[1]):  # A bare mask beside an image file.
            files = [v[0] for v in features.values() if isinstance(v, list) and v and sniff(v[0]) in ("jpeg", "png")]
            stated[:2] = measure(files[0])[:2] if files else (None, None)
        return stated

    def depth(self, features: tfrecord.Features) -> tuple[int, int | None] | None:
        """Bytes or numbers per pixel, if that is whole, and the channels stated."""
        values = features[self.name]
        size = len(values[0]) if isinstance(values, list) else len(values)
        try:
            height, width, channels = self.sides(features)
        except InputError:
            return None
        if "?" in self.shape[:2]:
            return None if size % ((height or 1) * (width or 1) * (channels or 1)) else (channels or 1, channels)
        return (size // (height * width), channels) if height and width and size % (height * width) == 0 else None

    def __call__(self, features: tfrecord.Features) -> np.ndarray:
        values, (height, width, channels) = features[self.name], self.sides(features)
        if not (self.shape or (height and width)):
            raise InputError(f"the record gives no height and width for {self.name!r}.", hint=_SHAPE_HINT)
        given = self.shape[2:] or "?" in self.shape
        shape = height or -1, width or -1, channels or (-1 if height and width else 1)
        data = _file(self.name, features) if isinstance(values, list) else None
        size = f"{len(data):,} bytes" if data else f"{len(values):,} values"
        try:
            flat = np.frombuffer(data, self.dtype) if data else values
            # A record's own channel count is its image's, and need not be its mask's.
            return flat.reshape(shape if given else (*shape[:2], -1))
        except ValueError:
            sides = "x".join(str(side) if side > 0 else "?" for side in shape)
            raise InputError(f"{self.name!r} has {size}, which do not make {sides} pixels.") from None


def _side(features: tfrecord.Features, side: str) -> int | None:
    if side == "?":
        return None
    if len(found := sizes_in([side.encode()] if side.isdecimal() else features.get(side, []))) != 1:
        raise InputError(f"{side!r} gives no size for this record.")
    return found[0]


def _file(name: str, features: tfrecord.Features) -> bytes:
    if not isinstance(features[name], list) or len(features[name]) != 1:
        raise InputError(f"{name!r} does not hold one string of bytes.")
    return features[name][0]


def tensor(name: str, features: tfrecord.Features) -> np.ndarray:
    if (array := tfrecord.tensor(_file(name, features))) is None:
        raise InputError(f"{name!r} is not a serialised tensor, as it is in other records.")
    return array


def _float_file(name: str, features: tfrecord.Features) -> np.ndarray:
    """TFDS stores the four bytes of a float as the channels of a PNG."""
    pixels = Picture.open(_file(name, features)).pixels
    if pixels.shape[2] * pixels.itemsize != 4:
        raise InputError(f"{name!r} does not hold float32 pixels.")
    return pixels.view("<f4")


def _if_filled(name: str, read: Callable[[tfrecord.Features], Any], features: tfrecord.Features) -> Any:
    values = features.get(name, [])
    return read(features) if len(values) and not (isinstance(values, list) and values == [b""]) else None


def _bare_ids(bare: _Bare, features: tfrecord.Features) -> np.ndarray:
    ids = bare(features)
    if ids.dtype.kind == "i" and ids.max() >= 0x3F800000:  # The bits of 1.0.
        raise InputError("the mask's ids look like floats.", hint=f"Give --dtype {bare.name}=float{8 * ids.itemsize}.")
    return ids


@dataclass(frozen=True)
class _Stored:
    """An image file in a record, read when it is wanted."""

    record: Record
    name: str

    def read(self) -> bytes:
        return _file(self.name, self.record.features())


class Pictures:
    """Finds the images and masks. `declared` is the dtype of each feature that TFDS calls an image."""

    def __init__(self, plan: Plan, options: PixelOptions, declared: Mapping[str, str]) -> None:
        self.plan, self.survey, self.options, self.declared = plan, plan.survey, options, declared
        self.shapes = {name: tuple(map(str.strip, text.split(","))) for name, text in _by_feature(options.shape)}
        self.dtypes = dict(_by_feature(options.dtype))
        for shape in self.shapes.values():
            if len(shape) not in (2, 3) or shape.count("?") > 1:
                raise UsageError(f"{','.join(shape)!r} is not a shape.", hint=_SHAPE_HINT)
            options.check_names(self.survey.columns, *(side for side in shape if side != "?" and not side.isdecimal()))
        if unknown := {*self.dtypes.values()} - {*_DTYPES}:
            raise UsageError(f"dtype {min(unknown)!r} is not one of {', '.join(_DTYPES)}.")
        named = [name for name in (*self.shapes, *self.dtypes) if name]
        options.check_names(self.survey.columns, *named)
        self.named = {*options.image, *options.mask, *named}

    def add(self) -> None:
        forms = {name: form for name in self.plan.left() if (form := self._form(name))}
        if not forms:
            raise self._none_found()
        photographs = {name for name, form in forms.items() if form == "jpeg"} | {*self.declared, "image/encoded"}
        images, masks = self.options.roles(list(forms), photographs)
        for name in images:
            field, read = self._image(name, forms[name])
            rule = Rule(field, partial(_if_filled, name, read), self.survey.filled(name), required=len(images) == 1)
            self.plan.add("image" if name == images[0] else name, rule, name)
        for name in masks:
            dtype, read = self._mask(name, forms[name])
            ignore = 255 if name == DEEPLAB and self.options.ignore is None else self.options.ignore
            rule = Rule(Mask(ignore=ignore, dtype=dtype), partial(_if_filled, name, read), self.survey.filled(name))
            is_main = name == masks[0] and (len(masks) == 1 or self.options.mask or name == DEEPLAB)
            self.plan.add("mask" if is_main else name, rule, name)

    def _tried(self, name: str, test: Callable[[tfrecord.Features], Any]) -> list[Any]:
        return [test(record.features()) for record in self.survey.spread(name, _TRIED)]

    def _bare(self, name: str, dtype: str = "uint8") -> _Bare:
        return _Bare(name, self.shapes.get(name) or self.shapes.get("", ()), dtype)

    def _form(self, name: str) -> str | None:
        """A file format, "tensor" or "bare", by what most of a spread of records hold."""
        column, named = self.survey.columns[name], name in self.named
        if column.kind == "bytes":
            likely = max(column.counts) == 1 and column.high >= (SHORT if column.is_text else _FEWEST_VALUES)
        else:
            likely = column.kind is not None and max(column.counts) >= 2 * _FEWEST_VALUES and not self.declared
        if not (likely or named):
            return None
        forms = self._tried(name, partial(self._form_in, name))
        found = [form for form in forms if form]
        if found and 2 * len(found) >= len(forms):
            return max(found, key=found.count)
        return "bare" if named else None

    def _form_in(self, name: str, features: tfrecord.Features) -> str | None:
        values = features[name]
        if isinstance(values, list):
            if format := sniff(values[0]):
                return format
            if (array := tfrecord.tensor(values[0])) is not None:
                is_picture = array.ndim == 3 or (array.ndim == 2 and array.dtype.kind != "f" and min(array.shape) > 8)
                return "tensor" if name in self.named or (is_picture and array.dtype != np.float64) else None
        return "bare" if self._bare(name).depth(features) else None

    def _depths(self, name: str) -> list[tuple[int, int | None]]:
        return [depth for depth in self._tried(name, self._bare(name).depth) if depth]

    def _image(self, name: str, form: str) -> tuple[Image, Callable[[tfrecord.Features], Any]]:
        read: Callable[[tfrecord.Features], Any]
        if self.declared.get(name) == "float32":
            return Image(1, "float32"), partial(_float_file, name)
        if form not in ("tensor", "bare"):
            return image_field([_Stored(record, name) for record in self.survey.spread(name, 256)]), partial(
                _file, name
            )
        read = partial(tensor, name) if form == "tensor" else self._bare(name, self._image_dtype(name))
        seen = [found for found in self._tried(name, partial(_outline, read)) if found]
        dtype = _narrowest(seen, self.survey.columns[name].high if self.survey.columns[name].kind == "int64" else 0)
        stored = "float32" if dtype.kind == "f" else "uint8" if dtype == np.uint8 else "uint16"
        return Image(3 if any(channels == 3 for _, channels, _ in seen) else None, stored), read

    def _image_dtype(self, name: str) -> str:
        if given := self.dtypes.get(name) or self.dtypes.get(""):
            return given
        depths = self._depths(name) if self.survey.columns[name].kind == "bytes" else []
        if not depths or any(depth == channels or (depth in (1, 3) and not channels) for depth, channels in depths):
            return "uint8"
        depth, channels = depths[0]
        choices = [
            f"--dtype {dtype} for {depth // size} channel{'s' * (depth > size)}"
            for dtype, size in {"uint8": 1, "uint16": 2, "float32": 4, "float64": 8}.items()
            if depth % size == 0 and (channels in (None, depth // size) or depth % channels)
        ]
        hint = f"Give {', or '.join(choices) or '--dtype'}."
        raise InputError(f"{name!r} has {depth} bytes a pixel, and nothing says of what type.", hint=hint)

    def _mask(self, name: str, form: str) -> tuple[str, Callable[[tfrecord.Features], Any]]:
        column = self.survey.columns[name]
        read: Callable[[tfrecord.Features], Any] = partial(tensor, name)
        if form not in ("tensor", "bare"):
            return "int32" if form == "tiff" else "uint16" if column.is_deep else "uint8", partial(_file, name)
        if form == "bare":
            shape = self.shapes.get(name) or self.shapes.get("", ())[:2]
            depths = [depth[0] for depth in self._tried(name, _Bare(name, shape).depth) if depth]
            dtype = self.dtypes.get(name) or _MASK_DTYPES.get(min(depths, default=1), "uint8")
            read = partial(_bare_ids, _Bare(name, shape, dtype))
        if column.kind == "int64":
            return "uint8" if column.low >= 0 and column.high < 256 else "int32", read
        found = {dtype.name for dtype, _, _ in filter(None, self._tried(name, partial(_outline, read)))}
        return min(found) if len(found) == 1 and found <= {"uint8", "uint16", "int16"} else "int32", read

    def _none_found(self) -> InputError:
        features = ", ".join(
            f"{name} (up to {column.high:,} bytes)" if column.kind == "bytes" else name
            for name, column in sorted(self.survey.columns.items())
        )
        return InputError(
            f"no feature holds image files, or pixels that fit a stated height and width. There are: {features}.",
            hint=f"{_SHAPE_HINT} Name the feature with --image.",
        )


def _by_feature(settings: Sequence[str]) -> list[tuple[str, str]]:
    return [setting.rpartition("=")[::2] for setting in settings]


def _outline(
    read: Callable[[tfrecord.Features], np.ndarray], features: tfrecord.Features
) -> tuple[np.dtype, int, float] | None:
    """The type, the channels and the largest value of a record's pixels, if they can be read."""
    try:
        pixels = read(features)
    except InputError:
        return None
    return pixels.dtype, math.prod(pixels.shape[2:]), pixels.max(initial=0)


def _narrowest(seen: list[tuple[np.dtype, int, float]], highest: int) -> np.dtype:
    """Wide integers are how 8-bit pixels often travel. A later value that does not fit is refused, never wrapped."""
    dtype = seen[0][0] if seen else np.dtype("uint8")
    fits = dtype.kind in "ib" and dtype.itemsize != 2 and max(highest, *(high for _, _, high in seen)) < 256
    return np.dtype("uint8") if fits else dtype
