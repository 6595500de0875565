"""What every transform can do, and how a list of them is composed."""

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np

from shardrec.dataset import View
from shardrec.errors import ShardrecError, UsageError
from shardrec.fields.base import Survivors
from shardrec.limits import MAX_IMAGE_VALUES
from shardrec.pixels.window import BICUBIC, BILINEAR, Size, Window
from shardrec.transforms.geometry import Geometry

T = TypeVar("T", bound="Transform")

_REACHES = {"bilinear": BILINEAR, "bicubic": BICUBIC}


class Patches(NamedTuple):
    """The windows of a batch: each shows part of one sample, in one output. An output's patches are consecutive.

    Each sample of a step gives one output, whose first patch shows it. Only a mosaic has further patches.
    """

    geometry: Geometry
    positions: np.ndarray  # In the dataset, of the sample that each patch shows.
    outputs: np.ndarray  # The place in the batch that each is drawn at.


@dataclass(frozen=True)
class Transform:
    """A transform's options are its dataclass fields. The rest is for shardrec's own use, and `dir` leaves it out.

    Draws of 0 must give its smallest output and draws near 1 its largest, so that sizes are known beforehand.
    """

    draws: ClassVar[int] = 0  # How many random numbers it needs for each sample.
    patches_per_output: ClassVar[int] = 1
    reads_shards: ClassVar[bool] = False  # Whether `arrange` does, which is then run on threads.

    def __post_init__(self) -> None:
        pass

    def __dir__(self) -> list[str]:
        return [option.name for option in dataclasses.fields(self)]

    def check(self, view: View, earlier: list["Transform"]) -> None:
        """Refuse a dataset, or a place in the list, where this cannot work."""

    def apply(self, geometry: Geometry, draws: np.ndarray) -> Geometry:
        """Change each window by itself. `draws` has a row for each, uniform in [0, 1)."""
        raise NotImplementedError

    def arrange(self, patches: Patches, draws: np.ndarray, view: View) -> Patches:
        """Override this too to add patches, or to look at the dataset. `apply` then only gives sizes."""
        return patches._replace(geometry=self.apply(patches.geometry, draws))

    def describe(self) -> list[Any]:
        """As JSON, the same however its numbers were typed. Saved loader states hold this.

        A keyword option is left out while it has its default, so that a new option keeps old states valid.
        """
        described: list[Any] = [type(self).__name__]
        for option in dataclasses.fields(self):
            value = getattr(self, option.name)
            if not option.kw_only:
                described.append(_as_json(value))
            elif _as_json(value) != _as_json(option.default):
                described.append({option.name: _as_json(value)})
        return described

    def _require(self, holds: Any, rule: str) -> None:
        if not holds:
            raise UsageError(f"{self}: {rule}.")

    def _require_ranges(self, *pairs: Any) -> None:
        are_ranges = all(np.shape(pair) == (2,) and 0 < pair[0] <= pair[1] < np.inf for pair in pairs)
        self._require(are_ranges, "ranges are (low, high), above 0")

    def _set(self, **normalised: object) -> None:
        """Replace options with their normal form, although the dataclass is frozen."""
        vars(self).update(normalised)


@dataclass(frozen=True)
class FixedSize(Transform):
    """A transform with a height and a width. One number gives both."""

    height: int
    width: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(width=self.height if self.width is None else self.width)
        self._require(are_sizes([self.height, self.width]), "height and width must be whole numbers from 1")
        self._require(self._size[0] * self._size[1] <= MAX_IMAGE_VALUES, "that is over the limit for an image")

    @property
    def _size(self) -> Size:
        return int(self.height), int(self.width or self.height)


@dataclass(frozen=True)
class Resampling(Transform):
    """A transform that resizes."""

    _: KW_ONLY
    interpolation: str = "bilinear"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require(self.interpolation in _REACHES, "interpolation is 'bilinear' or 'bicubic'")

    @property
    def _reach(self) -> float:
        return _REACHES[self.interpolation]


@dataclass(frozen=True)
class ObjectFilter(Transform):
    """A transform that drops objects. It looks at the final window, wherever it stands among the geometry."""

    def apply(self, geometry: Geometry, draws: np.ndarray) -> Geometry:
        return geometry

    def keeps(self, survivors: Survivors, window: Window) -> np.ndarray:
        """For each of a sample's boxes, whether it stays."""
        raise NotImplementedError


class ImageFailure(Exception):
    """What `PixelTransform.change` raises, so that the loader can name the sample of this image of the stack."""

    def __init__(self, number: int, error: ShardrecError) -> None:
        self.number, self.error = number, error


@dataclass(frozen=True)
class PixelTransform(Transform):
    """A transform of the values of images: of all that transforms apply to, or of those named in `fields`."""

    _: KW_ONLY
    fields: Sequence[str] | None = None

    def __post_init__(self) -> None:
        self._set(fields=(self.fields,) if isinstance(self.fields, str) else self.fields and tuple(self.fields))

    def check_image(self, dtype: str, channels: set[int]) -> None:
        """Refuse a field of this type, whose images have these numbers of channels, if this cannot change it."""

    def settings(self, draws: np.ndarray) -> np.ndarray:
        """What `change` needs for each sample, worked out for a whole batch."""
        return draws

    def change(self, images: np.ndarray, regions: np.ndarray, settings: np.ndarray) -> None:
        """Change a stack of (H, W, C) images in place, inside the top, bottom, left and right in `regions`."""
        raise NotImplementedError


def count_draws(transforms: Sequence[Transform]) -> int:
    return sum(transform.draws for transform in transforms)


def compose(
    transforms: Sequence[Transform], view: View, positions: np.ndarray, sizes: np.ndarray, draws: np.ndarray
) -> Patches:
    """The patches of a step's samples. `draws` has a row for each sample, and a column for each transform's draw."""
    patches = Patches(Geometry.whole(sizes), positions, np.arange(len(positions)))
    for transform, own_draws in with_draws(transforms, draws):
        patches = transform.arrange(patches, own_draws[patches.outputs], view)
    return patches


def apply_all(transforms: Sequence[Transform], sizes: np.ndarray, draws: np.ndarray) -> Geometry:
    """What `compose` does to sizes, without needing any samples."""
    geometry = Geometry.whole(sizes)
    for transform, own_draws in with_draws(transforms, draws):
        geometry = transform.apply(geometry, own_draws)
    return geometry


def are_sizes(values: Sequence[Any]) -> bool:
    return all(isinstance(value, int | np.integer) and value >= 1 for value in values)


def between(low: Any, high: Any, draws: np.ndarray) -> np.ndarray:
    return low + (high - low) * draws


def _as_json(value: Any) -> Any:
    array = np.array(0 if value is None else value)
    return array.astype(float).tolist() if array.dtype.kind in "biuf" else str(value)


def with_draws(transforms: Sequence[T], draws: np.ndarray) -> Iterator[tuple[T, np.ndarray]]:
    """Each transform with its own columns of `draws`."""
    used = 0
    for transform in transforms:
        yield transform, draws[:, used : used + transform.draws]
        used += transform.draws
