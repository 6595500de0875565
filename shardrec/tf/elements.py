"""The Python side of a tf.data dataset: its elements as arrays that TensorFlow can take.

A call from TensorFlow costs about as much as a small element does, so elements cross in runs where they can.
"""

import json
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from shardrec.errors import located
from shardrec.feeding.feed import Feed
from shardrec.fields import Json
from shardrec.loader.plan import Step
from shardrec.loader.spec import Padding
from shardrec.pixels.arrays import cast

_BYTES_PER_STACK = 4 << 20
_MOST_BATCHES_PER_STACK = 32
_MOST_SAMPLES_PER_STACK = 256
_BYTES_PER_LOOSE_RUN = 16 << 20
_MOST_LOOSE_SAMPLES = 8


class Elements(ABC):
    """Loads runs of up to `run_length` elements.

    A stacked run is one array for each entry, with an axis for the elements. Any other run is the arrays of its first
    element, then those of the second, and so on.
    """

    per_step = 1  # Elements.
    run_length = 1
    is_stacked = False
    lone_steps = 0  # At the end of each epoch, whose elements have shapes of their own and so cross one at a time.
    leading_dims: tuple[int | None, ...] = ()  # An element's axes before those in the feed's signature.

    def __init__(self, feed: Feed) -> None:
        self.feed = feed
        self.bytes = _bytes(feed, 1)  # The most that one element takes.

    @abstractmethod
    def load(self, epoch: int, places: range, threads: int) -> list[np.ndarray]:
        """The run of the elements at these places in an epoch."""

    def _allow_runs(self, most_bytes: int, most_elements: int) -> bool:
        self.run_length = min(max(most_bytes // self.bytes, 1), most_elements)
        return self.run_length > 1


class Batches(Elements):
    """Each step is one element for each of `ranks`."""

    def __init__(self, feed: Feed, ranks: Sequence[int]) -> None:
        super().__init__(feed)
        self._ranks, self.per_step, self.leading_dims = ranks, len(ranks), (feed.rows,)
        loader = feed.loader
        if feed.engine.maker.is_light and _has_one_shape(feed) and not (feed.engine.has_filler or loader.max_pixels):
            self.is_stacked = self._allow_runs(_BYTES_PER_STACK, _MOST_BATCHES_PER_STACK)
            self.lone_steps = 0 if feed.rows else min(2, len(loader))  # The plan shares out its last two steps.

    def load(self, epoch: int, places: range, threads: int) -> list[np.ndarray]:
        plan = self.feed.engine.plan
        steps = [plan.step(epoch, place // self.per_step, self._ranks[place % self.per_step]) for place in places]
        # A sample's random draws follow its place in the epoch, so a run can be made as one large batch.
        arrays = _arrays(self.feed, self.feed.make(epoch, Step(*map(np.concatenate, zip(*steps))), threads))
        if not self.is_stacked:
            return arrays
        return [array.reshape(len(steps), len(steps[0].positions), *array.shape[1:]) for array in arrays]


class Samples(Elements):
    """Each step is one sample, without a batch's axis. A run is made as one batch."""

    def __init__(self, feed: Feed) -> None:
        super().__init__(feed)
        self._runs = feed
        if not _can_regroup(feed):
            return
        if _has_one_shape(feed):
            self.is_stacked = self._allow_runs(_BYTES_PER_STACK, _MOST_SAMPLES_PER_STACK)
            self._runs = feed.changed(batch_size=self.run_length)
        elif feed.engine.maker.padding == Padding() and not feed.weightings:
            # A few huge images must not make all the others cross one at a time.
            self.run_length = min(max(_BYTES_PER_LOOSE_RUN // _bytes(feed, 0.9), 1), _MOST_LOOSE_SAMPLES)
            self._runs = feed.changed(batch_size=self.run_length, collate="list")

    def load(self, epoch: int, places: range, threads: int) -> list[np.ndarray]:
        runs = self._runs
        step, skipped = divmod(places.start, self.run_length)
        columns = _arrays(runs, runs.make(epoch, runs.engine.plan.step(epoch, step, runs.engine.rank), threads))
        if self.is_stacked:
            return [column[skipped:] for column in columns]
        rows = range(skipped, skipped + len(places))
        return [column[row] if isinstance(column, list) else column[row, ...] for row in rows for column in columns]


def _has_one_shape(feed: Feed) -> bool:
    return all(None not in entry.dims for entry in feed.signature.values())


def _can_regroup(feed: Feed) -> bool:
    """Whether larger batches would hold the very samples that batches of one do, in the same order."""
    loader = feed.loader
    order_changes = loader.world_size != 1 or loader.tail != "short" or loader.buckets or loader.max_pixels
    return not (order_changes or loader.map or any(spec.optional for spec in feed.engine.maker.specs.values()))


def _bytes(feed: Feed, quantile: float) -> int:
    """About the memory of a batch whose samples are all as large as this quantile of the dataset's."""
    view, step = feed.engine.maker.view, feed.engine.plan.step(0, 0, 0)
    costs = view.reader.costs(view.selection.array())
    rank = int(quantile * (len(view) - 1))
    largest = np.full_like(step.positions, np.argpartition(costs.result + costs.working, rank)[rank])
    return max(feed.engine.maker.batch_bytes(0, Step(largest, step.valid, step.ordinals)), 1)


def _arrays(feed: Feed, entries: Mapping[str, Any]) -> list[Any]:
    """The entries in the signature's order and types. Under collate="list", some are lists of arrays."""
    arrays = []
    for name, entry in feed.signature.items():
        values = entries[name]
        if entry.dtype is None:
            values = np.array(values if name == "key" else _texts(values, feed, name), object)
        elif feed.loader.map and values.dtype != entry.dtype:
            with located(field=name):
                values = cast(values, entry.dtype.name)
        arrays.append(values)
    return arrays


def _texts(values: list[Any], feed: Feed, name: str) -> list[str | bytes]:
    """Text and bytes as they are, and metadata or any other objects as JSON."""
    is_text = all(isinstance(value, str | bytes | None) for value in values)
    if is_text and not isinstance(feed.loader.dataset.schema.get(name), Json):
        return [value or b"" for value in values]
    return [json.dumps(value, default=_json_ready) for value in values]


def _json_ready(value: Any) -> Any:
    return value.decode("latin-1") if isinstance(value, bytes) else value.tolist()
