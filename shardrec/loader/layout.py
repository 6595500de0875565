"""The first step of making a batch: which pixels of which samples go where."""

from typing import NamedTuple

import numpy as np

from shardrec import draws
from shardrec.dataset import View
from shardrec.loader.plan import Step
from shardrec.transforms.base import compose, count_draws, with_draws
from shardrec.transforms.geometry import Geometry
from shardrec.transforms.pipeline import Pipeline


class BatchLayout(NamedTuple):
    """There is one entry for each output. An output's patches after its first are in `further`."""

    step: Step
    rows: np.ndarray
    source_sizes: np.ndarray
    geometry: Geometry | None = None  # None without geometric transforms.
    settings: tuple[np.ndarray, ...] = ()  # Of each pixel transform.
    # Where outputs have more than one patch: the output, the row and the geometry of each further patch.
    further: tuple[np.ndarray, np.ndarray, Geometry] | None = None

    def sizes(self, moved: bool) -> np.ndarray:
        """(N, 2): the size of each output, for a field that transforms move or for one that they leave alone."""
        return self.geometry.size if self.geometry and moved else self.source_sizes


def lay_out(view: View, pipeline: Pipeline, seed: int, epoch: int, step: Step) -> BatchLayout:
    rows = view.selection.rows(step.positions)
    sizes = view.reader.sizes(rows)
    if not (pipeline.geometric or pipeline.pixel):
        return BatchLayout(step, rows, sizes)
    uniform = draws.uniform(seed, epoch, pipeline.streams, step.ordinals[:, None])
    for_pixels = uniform[:, count_draws(pipeline.geometric) :]
    settings = tuple(transform.settings(own) for transform, own in with_draws(pipeline.pixel, for_pixels))
    if not pipeline.geometric:
        return BatchLayout(step, rows, sizes, None, settings)
    patches = compose(pipeline.geometric, view, step.positions, sizes, uniform)
    if patches.positions is step.positions:  # Each sample is one patch.
        return BatchLayout(step, rows, sizes, patches.geometry, settings)

    is_first = np.diff(patches.outputs, prepend=-1) > 0
    others = ~is_first
    further = patches.outputs[others], view.selection.rows(patches.positions[others]), patches.geometry.take(others)
    return BatchLayout(step, rows, sizes, patches.geometry.take(is_first), settings, further)
