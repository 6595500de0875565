"""tf.data datasets, fed by the same engine as `Loader`."""

import itertools
import json
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from shardrec.dataset import Dataset
from shardrec.errors import UsageError, require
from shardrec.fields import Json, Label
from shardrec.loader import Loader
from shardrec.threads import cores

tf = require("tensorflow", "tf", "shardrec.tf")

__all__ = ["dataset", "input_fn"]

Names: TypeAlias = str | Sequence[str] | Mapping[str, str]
_MOST_BATCHES = 8  # In the making at once. More cores than this share batches, so that memory stays bounded.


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
    endless run. `x` and `y` name the fields for Keras; where filler can occur, `valid` follows as the sample weight.
    """
    loader = Loader(_needed(ds, x, y, options), 1 if batch_size is None else batch_size, **options)
    if batch_size is not None:
        return _keras(_pipeline(loader, [loader.rank or 0], repeat, start_step), loader, x, y)
    together = 1 if repeat or start_step else _samples_per_call(loader)
    data = _pipeline(replace(loader, batch_size=together), [loader.rank or 0], repeat, start_step).unbatch()
    count = tf.data.INFINITE_CARDINALITY if repeat and len(loader) else len(loader)
    return _keras(data.apply(tf.data.experimental.assert_cardinality(count)), loader, x, y)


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

    def build(context: Any) -> Any:
        replicas = context.num_replicas_in_sync
        local = replicas // context.num_input_pipelines
        if global_batch_size % replicas or not local:
            raise UsageError(f"a global batch of {global_batch_size} cannot be shared by {replicas} replicas.")
        first = context.input_pipeline_id * local
        size = global_batch_size // replicas
        loader = Loader(_needed(ds, x, y, options), size, rank=first, world_size=replicas, **options)
        return _keras(_pipeline(loader, range(first, first + local), repeat, start_step), loader, x, y)

    return build


def _needed(ds: Dataset, x: Names | None, y: Names | None, options: Mapping[str, Any]) -> Dataset:
    """Without the fields that nothing would use."""
    if x is None and y is not None:
        raise UsageError("y needs x.")
    if x is None or options.get("map") or not isinstance(ds, Dataset):
        return ds
    named = [*tf.nest.flatten([x, y, options.get("full_size")]), *(options.get("fill") or ())]
    return ds.select(*(name for name in ds.schema if {name, f"{name}_shape", f"{name}_present"} & set(named)))


def _samples_per_call(loader: Loader) -> int:
    """Samples of one shape can cross into TensorFlow many at a time, without any of them changing."""
    schema = loader.dataset.schema
    shapes: list[Any] = [loader.recipe.dims(name) for name in schema]
    plain = (
        loader.world_size == 1 and loader.tail == "short" and not (loader.buckets or loader.max_pixels or loader.map)
    )
    if not plain or any(None in shape for shape in shapes) or any(field.optional for field in schema.values()):
        return 1
    return int(np.clip((2 << 20) // max(sum(map(math.prod, shapes)), 1), 1, 256))


def _pipeline(loader: Loader, ranks: Sequence[int], repeat: bool, start_step: int) -> Any:
    """Each step gives one element for each of `ranks`."""
    if loader.collate != "pad":
        raise UsageError("tf.data needs collate='pad'.", hint="For samples at their own shapes, give no batch_size.")
    if start_step < 0 or (start_step and not repeat):
        raise UsageError("start_step counts from 0, and needs repeat=True.")
    specs, steps, epochs = _signature(loader), len(loader), itertools.count()
    calls = min(loader.threads or 1, cores(), _MOST_BATCHES)
    threads = -(-(loader.threads or 1) // calls)
    schema = loader.dataset.schema

    def load(number: np.ndarray) -> list[np.ndarray]:
        step, place = divmod(int(number), len(ranks))
        batch = loader.load(*divmod(step, steps), ranks[place], threads)
        return [_tensor_ready(batch[name], spec, isinstance(schema.get(name), Json)) for name, spec in specs.items()]

    def element(number: Any) -> dict[str, Any]:
        values = tf.numpy_function(load, [number], [spec.dtype for spec in specs.values()], stateful=False)
        return {name: tf.ensure_shape(value, spec.shape) for (name, spec), value in zip(specs.items(), values)}

    def fresh_epoch(_: Any) -> Any:
        epoch = tf.reshape(tf.numpy_function(lambda: np.int64(next(epochs)), [], tf.int64), ())
        return tf.data.Dataset.range(epoch * count, (epoch + 1) * count)

    count = steps * len(ranks)
    if repeat and steps:
        numbers = tf.data.Dataset.counter(start_step * len(ranks))
    else:
        numbers = tf.data.Dataset.range(1).flat_map(fresh_epoch).apply(tf.data.experimental.assert_cardinality(count))
    data = numbers.map(element, num_parallel_calls=calls, deterministic=True).prefetch(loader.prefetch)
    settings = tf.data.Options()
    if loader.world_size != 1:
        settings.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF
    return data.with_options(settings)


def _signature(loader: Loader) -> dict[str, Any]:
    """Names and types come from an example; sides are static only where the index proves them."""
    sizes = {loader.plan.batch_sizes(rank) for rank in range(loader.world_size or 1)}
    size, schema, specs = sizes.pop() if len(sizes) == 1 else None, loader.dataset.schema, {}
    if not len(loader):
        raise UsageError("the dataset is empty.", file=loader.dataset.path)
    for name, values in loader.example().items():
        if isinstance(values, list):
            specs[name] = tf.TensorSpec([size], tf.string)
            continue
        dims = values.shape[1:]
        if name in schema and len(schema[name].dims) == len(dims):
            dims = tuple(proven and seen for proven, seen in zip(loader.recipe.dims(name), dims))
        elif name.removesuffix("_shape") == name and not name.startswith("source_"):
            dims = (None,) * len(dims)
        specs[name] = tf.TensorSpec([size, *dims], tf.as_dtype(values.dtype))
    return specs


def _tensor_ready(values: Any, spec: Any, as_json: bool) -> np.ndarray:
    if not isinstance(values, list):
        return values.astype(spec.dtype.as_numpy_dtype, copy=False)
    if as_json:
        values = [json.dumps(value, default=lambda data: data.decode("latin-1")) for value in values]
    texts = np.empty(len(values), object)
    texts[:] = [b"" if value is None else value for value in values]
    return texts


def _keras(data: Any, loader: Loader, x: Names | None, y: Names | None) -> Any:
    if x is None:
        return data
    for name in tf.nest.flatten([x, y]):
        if name is not None and name not in data.element_spec:
            raise UsageError(f"there is no field {name!r}. A batch has: {', '.join(data.element_spec)}.")
    schema, targets = loader.dataset.schema, [] if y is None else tf.nest.flatten(y)
    flags = [f"{name}_present" for name in targets if name in schema and schema[name].optional]
    flags += ["valid"] if loader.has_filler else []

    def pick(batch: dict[str, Any], names: Names) -> Any:
        return tf.nest.map_structure(batch.get, tuple(names) if isinstance(names, list) else names)

    def arrange(batch: dict[str, Any]) -> Any:
        if y is None:
            return pick(batch, x) if isinstance(x, str) else (pick(batch, x),)
        if not flags:
            return pick(batch, x), pick(batch, y)
        # A loss fails on the label -1 even where its weight is 0.
        safe = batch | {name: tf.maximum(batch[name], 0) for name in targets if type(schema.get(name)) is Label}
        weight = tf.cast(tf.reduce_all([batch[flag] for flag in flags], axis=0), tf.float32)

        def weigh(name: str) -> Any:
            """Keras broadcasts a weight against the loss, which for a mask has a value for each pixel."""
            pixels = name in schema and schema[name].height_axis == 0
            return weight[..., None, None] if pixels else weight

        return pick(batch, x), pick(safe, y), pick({name: weigh(name) for name in targets}, y)

    return data.map(arrange)
