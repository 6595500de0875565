"""tf.data datasets, fed by the same engine as `Loader`."""

import itertools
import json
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from shardrec.buffers import adopt_thread
from shardrec.cpus import cores
from shardrec.dataset import Dataset, view_of
from shardrec.errors import UsageError, located, require
from shardrec.fields import Bytes, Json
from shardrec.loader import Loader
from shardrec.loader.signature import signature
from shardrec.pixels.arrays import cast
from shardrec.tf.collector import guard_this_thread
from shardrec.tf.roles import Names, Roles

tf = require("tensorflow", "tf", "shardrec.tf")

__all__ = ["dataset", "input_fn"]

_MOST_BATCHES = 8  # In the making at once. More cores than this share batches, so that memory stays bounded.
_BYTES_PER_CALL = 4 << 20


def dataset(
    ds: Dataset,
    batch_size: int | None = None,
    *,
    x: Names | None = None,
    y: Names | None = None,
    repeat: bool = False,
    start_step: int = 0,
    **options: Any,
) -> Any:
    """A `tf.data.Dataset` of `Loader`'s batches or, without `batch_size`, of single samples.

    Each iterator that is read takes a fresh epoch. With `repeat`, element i is step `start_step + i` of an
    endless run. `x` and `y` name the fields for Keras, as docs/frameworks.md describes.
    """
    _check_start(repeat, start_step)
    roles = Roles(x, y)
    loader = roles.loader(ds, 1 if batch_size is None else batch_size, options)
    if batch_size is None:
        return roles.arrange(_samples(loader, repeat, start_step), loader, batched=False)
    return roles.arrange(_batches(loader, [loader.rank or 0], repeat, start_step), loader)


def input_fn(
    ds: Dataset,
    global_batch_size: int,
    *,
    x: Names | None = None,
    y: Names | None = None,
    repeat: bool = False,
    start_step: int = 0,
    **options: Any,
) -> Callable[[Any], Any]:
    """For `strategy.distribute_datasets_from_function`. Each replica is a rank; the options are `dataset`'s."""
    _check_start(repeat, start_step)
    roles = Roles(x, y)
    if options.keys() & {"rank", "world_size"}:
        raise UsageError("input_fn takes rank and world_size from the strategy.")

    def build(context: Any) -> Any:
        replicas = context.num_replicas_in_sync
        local, uneven = divmod(replicas, context.num_input_pipelines)
        if uneven:
            hint = "Use shardrec.tf.dataset with rank and world_size."
            raise UsageError("input_fn needs a synchronous strategy, with as many replicas on each worker.", hint=hint)
        if global_batch_size % replicas:
            raise UsageError(f"a global batch of {global_batch_size} cannot be shared by {replicas} replicas.")
        first = context.input_pipeline_id * local
        loader = roles.loader(ds, global_batch_size // replicas, options | {"rank": first, "world_size": replicas})
        # A strategy deals a pipeline's elements to its replicas in turn.
        return roles.arrange(_batches(loader, range(first, first + local), repeat, start_step), loader)

    return build


def _check_start(repeat: bool, start_step: int) -> None:
    if start_step < 0 or (start_step and not repeat):
        raise UsageError("start_step counts from 0, and needs repeat=True.")


def _samples(loader: Loader, repeat: bool, start_step: int) -> Any:
    grouped = replace(loader, batch_size=_samples_per_call(loader))
    epoch, place = divmod(start_step, len(loader) or 1)
    step, skipped = divmod(place, grouped.batch_size)
    if grouped.batch_size == 1:
        return _batches(loader, [loader.rank or 0], repeat, start_step, single=True)
    data = _batches(grouped, [loader.rank or 0], repeat, epoch * len(grouped) + step)
    count = tf.data.INFINITE_CARDINALITY if repeat else len(loader)
    return data.unbatch().skip(skipped).apply(tf.data.experimental.assert_cardinality(count))


def _samples_per_call(loader: Loader) -> int:
    """Samples of one shape can cross into TensorFlow many at a time, without any of them changing."""
    ds = loader.dataset
    shapes: list[Any] = [spec.static_shape() for spec in loader.maker.specs.values()]
    regrouped = loader.world_size != 1 or loader.tail != "short" or loader.buckets or loader.max_pixels or loader.map
    if regrouped or any(None in shape for shape in shapes) or any(field.optional for field in ds.schema.values()):
        return 1
    size = sum(map(math.prod, shapes))
    if any(isinstance(field, Bytes) for field in ds.schema.values()):  # Their shapes say nothing of their size.
        size += ds.stored_bytes // max(view_of(ds).stored_rows, 1)
    return min(max(_BYTES_PER_CALL // max(size, 1), 1), 256)


def _batches(loader: Loader, ranks: Sequence[int], repeat: bool, start_step: int, single: bool = False) -> Any:
    """Each step gives one element for each of `ranks`. tf.data's own threads do the work, so none is ours to end."""
    if loader.collate != "pad":
        raise UsageError("tf.data needs collate='pad'.", hint="For samples at their own shapes, give no batch_size.")
    if not len(loader):
        raise UsageError("there are no samples to make a batch of.", file=loader.dataset.path)
    specs, schema, epochs = _signature(loader), loader.dataset.schema, itertools.count()
    count = len(loader) * len(ranks)
    all_threads = loader.threads or (1 if loader.maker.is_light else loader.maker.view.threads())
    calls = min(all_threads, cores(), _MOST_BATCHES)
    threads = -(-all_threads // calls)
    together = 0 if single else _batches_per_call(loader, specs)

    def load(number: int) -> list[np.ndarray]:
        epoch, place = divmod(number, count)
        batch = loader.load(epoch, place // len(ranks), ranks[place % len(ranks)], threads)
        return [_tensor_ready(batch, name, spec, isinstance(schema.get(name), Json)) for name, spec in specs.items()]

    def call(numbers: np.ndarray) -> list[np.ndarray]:
        guard_this_thread()
        adopt_thread()
        if together:
            return list(map(np.stack, zip(*map(load, numbers.tolist()))))
        return [values[0, ...] for values in load(int(numbers))] if single else load(int(numbers))

    @tf.autograph.experimental.do_not_convert
    def element(numbers: Any) -> dict[str, Any]:
        values = tf.numpy_function(call, [numbers], [spec.dtype for spec in specs.values()], stateful=False)
        shapes = [numbers.shape + spec.shape[int(single) :] for spec in specs.values()]
        return dict(zip(specs, map(tf.ensure_shape, values, shapes)))

    @tf.autograph.experimental.do_not_convert
    def fresh_epoch(_: Any) -> Any:
        epoch = tf.reshape(tf.numpy_function(lambda: np.int64(next(epochs)), [], tf.int64), ())
        return tf.data.Dataset.range(epoch * count, (epoch + 1) * count)

    if repeat:
        numbers = tf.data.Dataset.counter(start_step * len(ranks))
    else:
        numbers = tf.data.Dataset.range(1).flat_map(fresh_epoch)
    data = (numbers.batch(together) if together else numbers).map(element, calls, deterministic=True)
    data = data.prefetch(loader.prefetch).unbatch() if together else data.prefetch(loader.prefetch)
    data = data.apply(tf.data.experimental.assert_cardinality(tf.data.INFINITE_CARDINALITY if repeat else count))
    settings = tf.data.Options()
    if loader.world_size != 1:
        settings.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF
    return data.with_options(settings)


def _batches_per_call(loader: Loader, specs: Mapping[str, Any]) -> int:
    """How many batches of tiny images to stack for one crossing into TensorFlow, or 0 to send each as it is."""
    if loader.map or not loader.maker.is_light or not all(s.shape.is_fully_defined() for s in specs.values()):
        return 0
    together = min(_BYTES_PER_CALL // sum(spec.shape.num_elements() for spec in specs.values()), 32)
    return together if together > 1 else 0


def _signature(loader: Loader) -> dict[str, Any]:
    """Names and types come from an example; sides are static only where the index proves them."""
    sizes = {loader.plan.batch_sizes(rank) for rank in range(loader.world_size or 1)}
    size = sizes.pop() if len(sizes) == 1 else None
    return {
        name: tf.TensorSpec([size, *dims], tf.string if dtype is None else tf.as_dtype(dtype))
        for name, (dtype, dims) in signature(loader.maker).items()
    }


def _tensor_ready(batch: Mapping[str, Any], name: str, spec: Any, as_json: bool) -> np.ndarray:
    values = batch[name]
    if name == "key":
        return np.array(values, object)
    if not isinstance(values, list):
        with located(field=name):  # Only `map` can change a type between batches.
            return values if values.dtype == spec.dtype.as_numpy_dtype else cast(values, spec.dtype.name)
    if as_json or not all(isinstance(value, str | bytes | None) for value in values):
        values = [json.dumps(value, default=_json_ready) for value in values]
    return np.array([value or b"" for value in values], object)


def _json_ready(value: Any) -> Any:
    return value.decode("latin-1") if isinstance(value, bytes) else value.tolist()
