"""How small and how large outputs can be, proved from the index before any pixel is read."""

from collections.abc import Sequence

import numpy as np

from shardrec.dataset import View
from shardrec.pixels.window import Size
from shardrec.threads import cached_property
from shardrec.transforms.base import Transform, apply_all, count_draws
from shardrec.transforms.geometry import Geometry

_LARGEST_DRAW = 1 - 2.0**-53


class SizeBounds:
    """The sizes of a view's samples after some transforms. With `image`, they are those of that image instead."""

    def __init__(self, view: View, transforms: Sequence[Transform] = (), image: str | None = None) -> None:
        self._view, self._transforms, self._image = view, transforms, image

    def each_largest(self) -> np.ndarray:
        """(N, 2): the largest output of each sample."""
        if not self._transforms:
            return self._sources(self._view)
        return self._largest.size[self._distinct.searchsorted(_packed(self._sources(self._view)))]

    def largest(self) -> Size:
        height, width = self._largest.size.max(axis=0, initial=0).tolist()
        return height, width

    def fixed(self) -> tuple[int | None, int | None]:
        """The height and the width that every output has, or None for one that varies."""
        heights, widths = map(set, np.concatenate([self._smallest.size, self._largest.size]).T.tolist())
        return heights.pop() if len(heights) == 1 else None, widths.pop() if len(widths) == 1 else None

    def crops_pad(self) -> bool:
        """Whether a crop can be larger than what it is cut from."""
        return self._smallest.has_padding() or self._largest.has_padding()

    def _sources(self, view: View) -> np.ndarray:
        return view.shapes(self._image)[:, :2] if self._image else view.sizes()

    @cached_property
    def _distinct(self) -> np.ndarray:
        """The different source sizes, packed and in order. Absent values do not count."""
        packed = _unique(np.concatenate([_unique(_packed(self._sources(piece))) for piece in self._view.pieces()]))
        return packed[packed > 0] if packed.any() else packed

    @cached_property
    def _smallest(self) -> Geometry:
        return self._with_every_draw(0.0)

    @cached_property
    def _largest(self) -> Geometry:
        return self._with_every_draw(_LARGEST_DRAW)

    def _with_every_draw(self, draw: float) -> Geometry:
        sizes = np.stack(np.divmod(self._distinct, 2**32), axis=1)
        return apply_all(self._transforms, sizes, np.broadcast_to(draw, (len(sizes), count_draws(self._transforms))))


def _unique(numbers: np.ndarray) -> np.ndarray:
    """`np.unique` hashes, which takes several times as long."""
    numbers = np.sort(numbers)
    return numbers[np.flatnonzero(np.diff(numbers, prepend=-1))]


def _packed(sizes: np.ndarray) -> np.ndarray:
    """Each size as one number, which sorts far quicker than a pair."""
    return sizes[:, 0] << 32 | sizes[:, 1]
