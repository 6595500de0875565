"""A user's list of transforms, sorted into the pipelines that a loader runs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from shardrec.errors import UsageError
from shardrec.transforms.base import PixelTransform, Transform, count_draws

_FIRST_STREAM = 17  # Of `draws`. Those below it are for the order and for `map=`.
_STREAMS_PER_VIEW = 1 << 16


@dataclass(frozen=True, init=False)
class MultiView(Transform):
    """Several views of each sample from one decode. Each argument is the list of transforms of one view.

    A batch then has `image_0`, `image_1` and so on. Transforms before this one are drawn once for all views, and those
    after it for each.
    """

    views: tuple[tuple[Transform, ...], ...]

    def __init__(self, *views: Transform | Sequence[Transform]) -> None:
        self._set(views=tuple(map(as_transforms, views)))
        self._require(views, "it needs a list of transforms for each view")

    def describe(self) -> list[Any]:
        return [type(self).__name__, *([transform.describe() for transform in view] for view in self.views)]


class Pipeline(NamedTuple):
    """The transforms that make one output of a sample. There is one pipeline, unless `MultiView` makes several."""

    suffix: str  # Of its entries in a batch.
    geometric: list[Transform]
    pixel: list[PixelTransform]
    streams: np.ndarray  # One for each draw of those transforms, in order.


def as_transforms(given: Any) -> tuple[Transform, ...]:
    transforms = tuple(given) if isinstance(given, list | tuple) else () if given is None else (given,)
    for transform in transforms:
        if not isinstance(transform, Transform):
            hint = "Wrap a function of an image in EachImage, and give a function of a sample as map=."
            raise UsageError(f"{transform!r} is not from shardrec.transforms.", hint=hint)
    return transforms


def pipelines(transforms: Sequence[Transform]) -> list[Pipeline]:
    for at, transform in enumerate(transforms):
        if isinstance(transform, MultiView):
            shared, after = transforms[:at], transforms[at + 1 :]
            return [_pipeline(f"_{i}", shared, [*own, *after], i + 1) for i, own in enumerate(transform.views)]
    return [_pipeline("", transforms, [], 0)]


def _pipeline(suffix: str, shared: Sequence[Transform], own: Sequence[Transform], number: int) -> Pipeline:
    geometric: list[Transform] = []
    pixel: list[PixelTransform] = []
    for transform in *shared, *own:
        if isinstance(transform, MultiView):
            raise UsageError("a list of transforms can have only one MultiView.")
        if isinstance(transform, PixelTransform):
            pixel.append(transform)
        elif pixel:
            raise UsageError(f"{transform} comes after {pixel[-1]}.", hint="Put geometry first, and then pixels.")
        else:
            geometric.append(transform)
    streams = np.r_[np.arange(count_draws(shared)), number * _STREAMS_PER_VIEW + np.arange(count_draws(own))]
    return Pipeline(suffix, geometric, pixel, _FIRST_STREAM + streams)
