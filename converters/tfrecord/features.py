"""Reading the features of one record as numbers, text, tensors, sizes or bare pixels."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from shardrec import InputError
from shardrec.conversion import measure, sniff, tfrecord

Read = Callable[[tfrecord.Features], Any]

SHAPE_HINT = "Give --shape HEIGHT,WIDTH,CHANNELS, each a number or a feature's name; one may be ?."
_BITS_OF_ONE = 0x3F800000  # This is the float32 1.0, read as an integer.
_WHOLE_SHAPE = "shape|size|dims?"
_SIDES = "height|h|rows|n_?rows|num_rows", "width|w|cols|columns|n_?cols|num_cols", "(?:n|num|nb)?_?channels?|depth|c|d"


def numbers(name: str, features: tfrecord.Features) -> np.ndarray:
    values = features.get(name, [])
    if isinstance(values, list) and values:
        raise InputError(f"{name!r} holds strings, not numbers.")
    return np.asarray(values)


def plain(name: str, is_text: bool, features: tfrecord.Features) -> list[Any]:
    """A feature's values in Python's own types."""
    values = features.get(name, [])
    if not isinstance(values, list):
        return values.tolist()
    return [value.decode() for value in values] if is_text else values


def one_string(name: str, features: tfrecord.Features) -> bytes:
    if not isinstance(features[name], list) or len(features[name]) != 1:
        raise InputError(f"{name!r} does not hold one string of bytes.")
    return features[name][0]


def tensor(name: str, features: tfrecord.Features) -> np.ndarray:
    if (array := tfrecord.tensor(one_string(name, features))) is None:
        raise InputError(f"{name!r} is not a serialised tensor, as it is in other records.")
    return array


def first(read: Read, features: tfrecord.Features) -> Any:
    return next(iter(read(features)), None)


def stated_shape(features: tfrecord.Features, name: str) -> list[int | None]:
    """The height, width and channels that a record states for the feature `name`, under any of the usual names."""
    sides: list[int | None] = [None] * 3
    for feature, axis in _size_features(tuple(features), name):
        sizes = sizes_in(features[feature])
        if axis is None and len(sizes) > 1:
            sides[: len(sizes)] = sizes
        elif axis is not None and len(sizes) == 1:
            sides[axis] = sizes[0]
    return sides


def sizes_in(values: Any) -> list[int]:
    """Up to three sizes from a feature of integers, floats or digits. Any other feature gives none."""
    if len(values) > 3:
        return []
    if isinstance(values, list):
        numbers = [int(value) if len(value) < 10 and value.isdigit() else 0 for value in values]
    else:
        numbers = values.tolist()
    return list(map(int, numbers)) if all(0 < number < 2**31 and number % 1 == 0 for number in numbers) else []


@lru_cache(256)
def _size_features(names: tuple[str, ...], owner: str) -> list[tuple[str, int | None]]:
    """The features that may state sizes, each with its axis or with None for a whole shape.

    Those that are named after `owner` come last, so that they prevail.
    """
    short = re.sub(r"[/_.](raw|encoded|bytes|data|pixels)$", "", owner)
    prefixes = r"((image|img|im)[/_.-]?)?", rf"({re.escape(short)}|{re.escape(owner)})[/_.-]?"
    return [
        (name, axis)
        for prefix in prefixes
        for axis, ending in [(None, _WHOLE_SHAPE), *enumerate(_SIDES)]
        for name in names
        if re.fullmatch(f"{prefix}({ending})", name, re.IGNORECASE)
    ]


class PixelDepth(NamedTuple):
    values: int  # The bytes or numbers that each pixel has.
    channels: int | None  # The channels that the record or the user states.


@dataclass(frozen=True)
class BarePixels:
    """Reads one feature's pixels, which have no header and are bytes or a list of numbers."""

    name: str
    shape: tuple[str, ...]  # The sides as the user gave them. If it is empty, the record states them.
    dtype: str = "uint8"

    def __call__(self, features: tfrecord.Features) -> np.ndarray:
        values, (height, width, channels) = features[self.name], self._sides(features)
        if not (self.shape or (height and width)):
            raise InputError(f"the record gives no height and width for {self.name!r}.", hint=SHAPE_HINT)
        shape = height or -1, width or -1, channels or (-1 if height and width else 1)
        # The channels that a record states are its image's, and need not be its mask's. Only the user's are binding.
        binding = len(self.shape) == 3 or "?" in self.shape
        data = one_string(self.name, features) if isinstance(values, list) else None
        try:
            flat = np.frombuffer(data, self.dtype) if data else values
            return flat.reshape(shape if binding else (*shape[:2], -1))
        except ValueError:
            size = f"{len(data):,} bytes" if data else f"{len(values):,} values"
            sides = "x".join(str(side) if side > 0 else "?" for side in shape)
            raise InputError(f"{self.name!r} has {size}, which do not make {sides} pixels.") from None

    def ids(self, features: tfrecord.Features) -> np.ndarray:
        """The pixels of a mask."""
        ids = self(features)
        if ids.dtype.kind == "i" and ids.max() >= _BITS_OF_ONE:
            hint = f"Give --dtype {self.name}=float{8 * ids.itemsize}."
            raise InputError("the mask's ids look like floats.", hint=hint)
        return ids

    def depth(self, features: tfrecord.Features) -> PixelDepth | None:
        """How much each pixel holds, or None if the feature does not divide into pixels of the stated size."""
        values = features[self.name]
        size = len(values[0]) if isinstance(values, list) else len(values)
        try:
            height, width, channels = self._sides(features)
        except InputError:
            return None
        if "?" in self.shape[:2]:
            known = (height or 1) * (width or 1) * (channels or 1)
            return None if size % known else PixelDepth(channels or 1, channels)
        if not (height and width) or size % (height * width):
            return None
        return PixelDepth(size // (height * width), channels)

    def _sides(self, features: tfrecord.Features) -> list[int | None]:
        if self.shape:
            return [*(_side(features, side) for side in self.shape), None][:3]
        stated = stated_shape(features, self.name)
        if not (stated[0] and stated[1]):  # A bare mask may lie beside an image file, which has the size.
            strings = (values[0] for values in features.values() if isinstance(values, list) and values)
            file = next((data for data in strings if sniff(data) in ("jpeg", "png")), None)
            stated[:2] = measure(file)[:2] if file else (None, None)
        return stated


def _side(features: tfrecord.Features, side: str) -> int | None:
    """One side of --shape, which is ?, a number or the name of a feature."""
    if side == "?":
        return None
    sizes = sizes_in([side.encode()] if side.isdecimal() else features.get(side, []))
    if len(sizes) != 1:
        raise InputError(f"{side!r} gives no size for this record.")
    return sizes[0]
