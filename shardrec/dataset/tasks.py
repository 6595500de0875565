"""Dividing samples among threads."""

import math
from collections.abc import Iterator
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np

from shardrec.dataset.reader import Costs
from shardrec.dataset.view import View
from shardrec.pixels.codecs.tiles import TINY
from shardrec.threads import ahead

_PIECE_BYTES = 6 << 20  # Decoding this much takes a few milliseconds, which hides the cost of handing it to a thread.
_SAMPLE_OVERHEAD = 1000  # Any sample takes about as long as this many bytes do.
_WORTH_ITS_OWN_READ = 10_000
_PLANNED_AT_ONCE = 1024


class Piece(NamedTuple):
    """Consecutive samples that one thread decodes, and the most memory that this takes."""

    places: range
    bytes: int


def divide(costs: Costs, reads_wait: bool, views: int = 1) -> list[Piece]:
    """Cut samples into pieces of about equal work. Each of several `views` adds to what any piece costs."""
    work = costs.result // min(views, 4) + _SAMPLE_OVERHEAD
    if reads_wait:  # The more reads wait at once, the better.
        work[work > _WORTH_ITS_OWN_READ] = _PIECE_BYTES
    ends = work.cumsum()
    total = int(ends[-1])
    if total <= _PIECE_BYTES or len(work) == 1:
        return [Piece(range(len(work)), sum(costs.result.tolist()) + max(costs.working.tolist()))]
    count = math.ceil(total / _PIECE_BYTES)
    # Each sample goes to the piece in which its middle lies.
    piece_of_sample = ((ends - work / 2) * (count / total)).astype(np.int64)
    starts = [0, *(np.flatnonzero(piece_of_sample[1:] != piece_of_sample[:-1]) + 1).tolist()]
    memory = np.add.reduceat(costs.result, starts) + np.maximum.reduceat(costs.working, starts)
    return list(map(Piece, map(range, starts, [*starts[1:], len(work)]), memory.tolist()))


def iterate(view: View) -> Iterator[dict[str, Any]]:
    """Every sample in order, decoded ahead on threads."""

    def tasks() -> Iterator[tuple[np.ndarray, int]]:
        for start in range(0, len(view), _PLANNED_AT_ONCE):
            rows = view.selection.take(slice(start, start + _PLANNED_AT_ONCE)).array()
            if view.is_tiny:
                yield rows, TINY * len(rows) * len(view.schema)
                continue
            for places, size in divide(view.reader.costs(rows), view.parallel_reads > 1):
                yield rows[places.start : places.stop], size

    # Tiny samples hold the GIL too much for more threads to help.
    threads = view.parallel_reads if view.is_tiny else view.threads()
    read = view.reader.samples
    pieces = ahead(lambda task: read(task[0]), tasks(), threads, size_of=lambda task: task[1], droppable=True)
    with closing(pieces):
        for samples in pieces:
            yield from samples
