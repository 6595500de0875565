"""The first step of making a batch: which pixels of which samples go where. It reads only the index."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from shardrec import draws
from shardrec.dataset import View
from shardrec.loader.plan import Step
from shardrec.transforms.base import Transform, compose, count_draws
from shardrec.transforms.geometry import Geometry

_FIRST_TRANSFORM_STREAM = 17


class BatchLayout(NamedTuple):
    """There is one entry for each output. An output's patches after its first are in `further`."""

    step: Step
    rows: np.ndarray
    source_sizes: np.ndarray
    geometry: Geometry | None  # None without transforms.
    # Where outputs have more than one patch: the output, the row and the geometry of each further patch.
    further: tuple[np.ndarray, np.ndarray, Geometry] | None = None

    def sizes(self, moved: bool) -> np.ndarray:
        """(N, 2): the size of each output, for a field that transforms move or for one that they leave alone."""
        return self.geometry.size if self.geometry and moved else self.source_sizes


def lay_out(view: View, transforms: Sequence[Transform], seed: int, epoch: int, step: Step) -> BatchLayout:
    rows = view.selection.rows(step.positions)
    sizes = view.reader.sizes(rows)
    if not transforms:
        return BatchLayout(step, rows, sizes, None)
    streams = _FIRST_TRANSFORM_STREAM + np.arange(count_draws(transforms))
    uniform = draws.uniform(seed, epoch, streams, step.ordinals[:, None])
    patches = compose(transforms, view, step.positions, sizes, uniform)
    if patches.positions is step.positions and patches.outputs is patches.owners:  # Each sample is one output.
        return BatchLayout(step, rows, sizes, patches.geometry)

    is_first = np.diff(patches.outputs, prepend=-1) > 0
    rows, owners = view.selection.rows(patches.positions), patches.owners[is_first]
    outputs = Step(patches.positions[is_first], step.valid[owners], step.ordinals[owners])
    further = patches.outputs[~is_first], rows[~is_first], patches.geometry.take(~is_first)
    first_rows, geometry = rows[is_first], patches.geometry.take(is_first)
    return BatchLayout(
        outputs, first_rows, view.reader.sizes(first_rows), geometry, None if is_first.all() else further
    )
