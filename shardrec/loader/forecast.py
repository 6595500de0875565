"""What the index proves about every batch, before any pixel is read."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from shardrec.dataset import Dataset
from shardrec.errors import UsageError
from shardrec.transforms import Transform, compose
from shardrec.transforms.geometry import Geometry


class Forecast:
    """Output sizes after some transforms, of the samples' images or of the named image or mask."""

    def __init__(self, dataset: Dataset, transforms: Sequence[Transform], name: str | None = None) -> None:
        self._dataset, self._transforms, self._name = dataset, transforms, name

    def sources(self) -> np.ndarray:
        catalog, rows = self._dataset.catalog, self._dataset.selection.indexer
        return catalog.shapes(self._name, rows, 2) if self._name else catalog.sizes(rows)

    def each_largest(self) -> np.ndarray:
        """(N, 2): the largest output of each sample."""
        if not self._transforms:
            return self.sources()
        return self._extremes[1].size[self._distinct.searchsorted(_packed(self.sources()))]

    def largest(self) -> tuple[int, int]:
        height, width = self._extremes[1].size.max(axis=0, initial=0).tolist()
        return height, width

    def fixed(self) -> tuple[int | None, int | None]:
        """The height and the width that every output has, or None for one that varies."""
        sizings = [transform.sizing for transform in self._transforms if transform.sizing != "follows"]
        sizes = self._extremes[1].size
        if sizings[-1:] == ["random"] or not len(sizes):
            return None, None
        height, width = (int(side[0]) if (side == side[0]).all() else None for side in sizes.T)
        return height, width

    def crops_pad(self) -> bool:
        """Whether a crop can be larger than what it is cut from."""
        return any((geometry.stop - geometry.start != geometry.size).any() for geometry in self._extremes)

    def check_sizes(self, names: Sequence[str]) -> None:
        """Refuse samples that transforms have no single size for."""
        sizes = self.sources()
        if not sizes.all():
            key = self._dataset.keys()[int(sizes.min(axis=1).argmin())]
            raise UsageError("transforms need an image or a mask, and this sample has none.", key=key)
        for name in names:
            own = self._dataset.shapes(name)[:, :2]
            if (differs := ((own != sizes) & (own > 0)).any(axis=1)).any():
                key, hint = self._dataset.keys()[int(differs.argmax())], "Name it in full_size, or select other fields."
                raise UsageError("it differs in size from the sample's first image.", key=key, field=name, hint=hint)

    @cached_property
    def _distinct(self) -> np.ndarray:
        packed = np.sort(_packed(self.sources()))
        packed = packed[np.flatnonzero(np.diff(packed, prepend=-1))]
        return packed[packed > 0] if packed.any() else packed

    @cached_property
    def _extremes(self) -> list[Geometry]:
        sizes = np.stack(np.divmod(self._distinct, 2**32), axis=1)
        shape = len(sizes), sum(transform.draws for transform in self._transforms)
        return [compose(self._transforms, sizes, np.broadcast_to(draw, shape)) for draw in (0.0, 1 - 2.0**-53)]


def _packed(sizes: np.ndarray) -> np.ndarray:
    return sizes[:, 0] << 32 | sizes[:, 1]
