"""The height, width and channels that a record states for its pixels."""

import re
from functools import lru_cache
from typing import Any

from shardrec.conversion import tfrecord

_WHOLE_SHAPE = "shape|size|dims?"
_SIDES = "height|h|rows|n_?rows|num_rows", "width|w|cols|columns|n_?cols|num_cols", "(?:n|num|nb)?_?channels?|depth|c|d"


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
