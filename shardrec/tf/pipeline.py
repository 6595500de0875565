"""The TensorFlow side of a tf.data dataset: a sequence of numbers, mapped in parallel to elements.

Each number says which epoch and which elements to load. All of an iterator's state is therefore in TensorFlow, where
`tf.train.Checkpoint` can save it, and the threads are tf.data's own.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from shardrec.cpus import cores
from shardrec.errors import require
from shardrec.feeding.passes import LONGEST_PEEK
from shardrec.tf.checkpoints import save_epoch_with_iterators
from shardrec.tf.elements import Elements
from shardrec.tf.lifetime import guard
from shardrec.threads import READ_AHEAD_BYTES

tf = require("tensorflow", "tf", "shardrec.tf")

_MOST_CALLS = 8  # Further threads share the calls' batches.
_LAST_NUMBER = 2**62
_NUMBER = tf.TensorSpec([], tf.int64)

_as_written = tf.autograph.experimental.do_not_convert


def pipeline(elements: Elements, endless_from: int | None) -> Any:
    """A dataset of one epoch for each iterator or, from the step `endless_from`, of one epoch after another."""
    numbering = _Numbering(elements)
    data = _loaded(elements, numbering, _numbers(elements, numbering, endless_from))
    if endless_from is not None:
        data = data.apply(tf.data.experimental.assert_cardinality(tf.data.INFINITE_CARDINALITY))
    else:
        data = tf.data.Dataset.zip(data, _counter(elements))
        data = data.map(_as_written(lambda element, _: element), synchronous=True)
        data = _with_length(data, numbering.count)
        save_epoch_with_iterators(data, elements.feed.passes)
    options = tf.data.Options()
    # A prefetch that tf.data added would not be bounded in bytes, and would make a peek look like a pass.
    options.experimental_optimization.inject_prefetch = False
    if elements.feed.loader.world_size != 1:
        options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF
    return data.with_options(options)


class _Numbering:
    """Numbers the elements of all epochs, with gaps so that each run starts at a multiple of the run length."""

    def __init__(self, elements: Elements) -> None:
        self._steps, self._per_step, self._run = len(elements.feed.loader), elements.per_step, elements.run_length
        self.count = self._steps * self._per_step  # The elements of an epoch.
        lone = elements.lone_steps * self._per_step
        self._first_lone_place = self.count - lone
        self._first_lone_number = self._first_lone_place + -self._first_lone_place % self._run
        self._numbers_per_epoch = self._first_lone_number + lone * self._run

    def span(self, first_step: int) -> tuple[int, int, int]:
        """The numbers of a step's first element, of the next run's first, and of the next epoch's first."""
        epoch, step = divmod(first_step, self._steps)
        number = place = step * self._per_step
        if place >= self._first_lone_place:
            number = self._first_lone_number + (place - self._first_lone_place) * self._run
        first = epoch * self._numbers_per_epoch + number
        return first, self._next_run(first), (epoch + 1) * self._numbers_per_epoch

    def run_from(self, number: int) -> tuple[int, range]:
        """The epoch of an element, and the places in that epoch from it to the end of its run."""
        epoch, number = divmod(number, self._numbers_per_epoch)
        if number < self._first_lone_number:
            return epoch, range(number, min(self._next_run(number), self._first_lone_place))
        place = self._first_lone_place + (number - self._first_lone_number) // self._run
        return epoch, range(place, place + 1)

    def _next_run(self, number: int) -> int:
        return number - number % self._run + self._run


def _numbers(elements: Elements, numbering: _Numbering, endless_from: int | None) -> Any:
    """The number of the first element of each run. An iterator asks Python once where it starts."""

    def begin(_: Any) -> list[np.int64]:
        first, second, end = numbering.span(elements.feed.begin(endless_from))
        return list(np.array([first, second, end if endless_from is None else _LAST_NUMBER], np.int64))

    @_as_written
    def runs(first: Any, second: Any, end: Any) -> Any:
        return tf.data.Dataset.from_tensors(first).concatenate(tf.data.Dataset.range(second, end, elements.run_length))

    return tf.data.Dataset.range(1).map(_in_python(begin, [_NUMBER] * 3), synchronous=True).flat_map(runs)


def _loaded(elements: Elements, numbering: _Numbering, numbers: Any) -> Any:
    """The elements, read ahead within the larger of `prefetch` runs and `READ_AHEAD_BYTES`."""
    feed, maker, prefetch = elements.feed, elements.feed.engine.maker, elements.feed.loader.prefetch
    all_threads = feed.loader.threads or (1 if maker.is_light else maker.threads())
    affordable = max(READ_AHEAD_BYTES // (elements.bytes * elements.run_length), prefetch, 1)
    calls = min(all_threads, cores(), _MOST_CALLS, affordable)
    threads = -(-all_threads // calls)
    leading_dims = (None,) * elements.is_stacked + elements.leading_dims
    specs = [
        tf.TensorSpec(leading_dims + entry.dims, tf.string if entry.dtype is None else entry.dtype)
        for entry in feed.signature.values()
    ]

    def load(number: np.int64) -> list[np.ndarray]:
        return elements.load(*numbering.run_from(int(number)), threads)

    def pack(tensors: Sequence[Any]) -> Any:
        return feed.pack(dict(zip(feed.signature, tensors)))

    def load_in_full(number: np.int64) -> list[Any]:
        """The length of a run that is not stacked, and its arrays, which are repeated to make up a full run."""
        arrays = load(number)
        repeated = itertools.islice(itertools.cycle(arrays), len(specs) * elements.run_length)
        return [np.int64(len(arrays) // len(specs)), *repeated]

    @_as_written
    def split(length: Any, *tensors: Any) -> Any:
        starts = range(0, len(tensors), len(specs))
        singles = [tf.data.Dataset.from_tensors(pack(tensors[start : start + len(specs)])) for start in starts]
        return functools.reduce(tf.data.Dataset.concatenate, singles).take(length)

    def read_ahead(function: Callable[[Any], Any]) -> Any:
        runs, waiting = numbers.map(_as_written(function), calls, deterministic=True), min(prefetch, affordable - calls)
        return runs.prefetch(waiting) if waiting else runs

    if elements.run_length > 1 and not elements.is_stacked:
        runs = read_ahead(_in_python(load_in_full, [_NUMBER, *specs * elements.run_length]))
        return runs.flat_map(split)
    loaded = _in_python(load, specs, checked=feed.loader.map is not None)
    data = read_ahead(lambda number: pack(loaded(number)))
    return data.unbatch() if elements.is_stacked else data


def _counter(elements: Elements) -> Any:
    """One item for each element, which tells the feed how far a pass has come at the steps where that matters.

    It lies after the read-ahead, so it counts what was delivered. Restoring a checkpoint repeats its latest report.
    """
    passes, steps_per_epoch = elements.feed.passes, len(elements.feed.loader)

    def report(first_step: np.int64, delivered: np.int64, length: np.int64) -> list[np.int64]:
        passes.count_delivered(int(first_step), int(delivered))
        return [length]

    @_as_written
    def stretch(first_step: Any, delivered: Any, length: Any) -> Any:
        return tf.data.Dataset.range(*_in_python(report, [_NUMBER])(first_step, delivered, length))

    def stretches(_: Any) -> list[np.ndarray]:
        last = steps_per_epoch - passes.latest % steps_per_epoch
        steps = np.unique(np.minimum([1, 2, LONGEST_PEEK + 1, last], last))
        return [np.full_like(steps, passes.latest), steps, np.diff(steps, append=last + 1) * elements.per_step]

    begin = _in_python(stretches, [tf.TensorSpec([None], tf.int64)] * 3)
    return tf.data.Dataset.range(1).map(begin, synchronous=True).unbatch().flat_map(stretch)


def _with_length(data: Any, length: int) -> Any:
    """The dataset with a known length. Unlike `assert_cardinality`, this lets a resumed epoch be shorter.

    tf.data counts anything followed by an endless repeat as infinite, though a repeat of nothing ends at once.
    """
    nothing = data.take(0).filter(_as_written(lambda *_: False))
    return data.concatenate(nothing.repeat()).take(length)


def _in_python(
    function: Callable[..., Sequence[Any]], specs: Sequence[Any], checked: bool = False
) -> Callable[..., tuple[Any, ...]]:
    """A function of tensors that calls a function of arrays. With `checked`, it verifies their shapes on each call."""
    call = guard().watch(function)

    @_as_written
    def traced(*arguments: Any) -> tuple[Any, ...]:
        # A checkpoint can hold an iterator only if all its functions are stateless.
        results = tf.nest.flatten(tf.numpy_function(call, arguments, [spec.dtype for spec in specs], stateful=False))
        if checked:
            return tuple(tf.ensure_shape(result, spec.shape) for result, spec in zip(results, specs))
        for result, spec in zip(results, specs):
            result.set_shape(spec.shape)
        return tuple(results)

    return traced
