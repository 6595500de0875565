"""The mean and the deviation of an image field's pixels."""

from contextlib import closing
from typing import NamedTuple

import numpy as np

from shardrec.dataset.tasks import divide
from shardrec.dataset.view import View
from shardrec.errors import UsageError
from shardrec.pixels.colour import white
from shardrec.threads import ahead


class Statistics(NamedTuple):
    """One number for each channel, as `Normalize` takes them."""

    mean: tuple[float, ...]
    std: tuple[float, ...]


def measure(view: View, name: str) -> Statistics:
    """Every pixel counts once. Integers are scaled to [0, 1]."""
    import shardrec.pixels.colour_loops as loops

    view = view.select([name]).take(view.present(name))
    fewest, most = view.channels(name)
    if not len(view):
        raise UsageError("there are no images.", file=view.path, field=name)
    if fewest != most:
        hint = "Write them with Image(channels=3) or --channels 3."
        raise UsageError(f"images have from {fewest} to {most} channels.", file=view.path, field=name, hint=hint)
    rows = view.selection.array()

    def sums(places: range) -> np.ndarray:
        samples = view.reader.samples(rows[places.start : places.stop])
        return np.sum([loops.moments(sample[name]) for sample in samples], axis=0)

    pieces = divide(view.reader.costs(rows), view.parallel_reads > 1)
    with closing(ahead(lambda piece: sums(piece.places), pieces, view.threads(), size_of=lambda p: p.bytes)) as parts:
        mean, mean_square = sum(parts, np.zeros((2, most))) / view.shapes(name)[:, :2].prod(axis=1).sum()
    unit, deviation = white(view.schema[name].dtype), np.sqrt(np.maximum(mean_square - mean**2, 0))
    return Statistics(tuple((mean / unit).tolist()), tuple((deviation / unit).tolist()))
