"""What every transform can do, and how a list of them is composed."""

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from shardrec.dataset import View
from shardrec.errors import UsageError
from shardrec.limits import MAX_IMAGE_VALUES
from shardrec.transforms.geometry import Geometry


class Patches(NamedTuple):
    """The windows of a batch: each shows part of one sample, in one output. An output's patches are consecutive.

    Usually each sample of a step gives one output, through one patch. A mosaic has several patches in an output, and
    several views of a sample are several outputs.
    """

    geometry: Geometry
    positions: np.ndarray  # In the dataset, of the sample that each patch shows.
    outputs: np.ndarray  # The place in the batch that each is drawn at.
    owners: np.ndarray  # For each patch, the step's sample that gives its random draws and its `valid`.


@dataclass(frozen=True)
class Transform:
    """A transform's options are its dataclass fields. The rest is for shardrec's own use, and `dir` leaves it out.

    Draws of 0 must give its smallest output and draws near 1 its largest, so that sizes are known beforehand.
    """

    draws: ClassVar[int] = 0  # How many random numbers it needs for each sample.

    def __dir__(self) -> list[str]:
        return [option.name for option in dataclasses.fields(self)]

    def apply(self, geometry: Geometry, draws: np.ndarray) -> Geometry:
        """Change each window by itself. `draws` has a row for each, uniform in [0, 1)."""
        raise NotImplementedError

    def arrange(self, patches: Patches, draws: np.ndarray, view: View) -> Patches:
        """Override this too to add patches or outputs, or to look at the dataset. `apply` then only gives sizes."""
        return patches._replace(geometry=self.apply(patches.geometry, draws))

    def describe(self) -> list[Any]:
        """As JSON, the same however its numbers were typed. Saved loader states hold this."""
        return [type(self).__name__, *(np.array(value or 0, float).tolist() for value in dataclasses.astuple(self))]

    def _require(self, holds: Any, rule: str) -> None:
        if not holds:
            raise UsageError(f"{self}: {rule}.")


@dataclass(frozen=True)
class FixedSize(Transform):
    """A transform whose outputs all have one size."""

    height: int
    width: int

    def __post_init__(self) -> None:
        self._require(are_sizes([self.height, self.width]), "height and width must be whole numbers from 1")
        self._require(int(self.height) * int(self.width) <= MAX_IMAGE_VALUES, "that is over the limit for an image")

    def _sizes(self, geometry: Geometry) -> np.ndarray:
        return np.full(geometry.size.shape, (self.height, self.width), np.int64)


def count_draws(transforms: Sequence[Transform]) -> int:
    return sum(transform.draws for transform in transforms)


def compose(
    transforms: Sequence[Transform], view: View, positions: np.ndarray, sizes: np.ndarray, draws: np.ndarray
) -> Patches:
    """The patches of a step's samples. `draws` has a row for each sample, and a column for each transform's draw."""
    places = np.arange(len(positions))
    patches = Patches(Geometry.whole(sizes), positions, places, places)
    for transform, own_draws in _with_draws(transforms, draws):
        patches = transform.arrange(patches, own_draws if patches.owners is places else own_draws[patches.owners], view)
    return patches


def apply_all(transforms: Sequence[Transform], sizes: np.ndarray, draws: np.ndarray) -> Geometry:
    """What `compose` does to sizes, without needing any samples."""
    geometry = Geometry.whole(sizes)
    for transform, own_draws in _with_draws(transforms, draws):
        geometry = transform.apply(geometry, own_draws)
    return geometry


def are_sizes(values: Sequence[Any]) -> bool:
    return all(isinstance(value, int | np.integer) and value >= 1 for value in values)


def between(low: float, high: float, draws: np.ndarray) -> np.ndarray:
    return low + (high - low) * draws


def _with_draws(transforms: Sequence[Transform], draws: np.ndarray) -> Iterator[tuple[Transform, np.ndarray]]:
    used = 0
    for transform in transforms:
        yield transform, draws[:, used : used + transform.draws]
        used += transform.draws
