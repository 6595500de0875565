"""The functions that make tf.data datasets."""

import functools
from collections.abc import Callable
from typing import Any, NoReturn

from shardrec.dataset import Dataset
from shardrec.errors import UsageError, whole
from shardrec.feeding.distribution import distributed_feed, keras_shards
from shardrec.feeding.feed import Feed, feeds
from shardrec.feeding.keras_call import is_called_by_keras, running_call
from shardrec.feeding.roles import Names, Roles
from shardrec.tf.elements import Batches, Samples
from shardrec.tf.pipeline import pipeline


def dataset(
    ds: Dataset,
    batch_size: int | None = None,
    *,
    x: Names | None = None,
    y: Names | None = None,
    sample_weight: bool | None = None,
    repeat: bool = False,
    start_step: int = 0,
    **options: Any,
) -> Any:
    """A `tf.data.Dataset` of `Loader`'s batches or, without `batch_size`, of single samples.

    Each iterator gives the next epoch. With `repeat`, element i is step `start_step + i` of an endless run.
    `x`, `y` and `sample_weight` are as in `shardrec.keras.dataset`, except that masks alone add no weights.
    """
    endless_from, roles = _endless_from(repeat, start_step), Roles(x, y, sample_weight)
    if x is not None:
        _check_keras_does_not_shard()
    if batch_size is None:
        feed = Feed(roles.loader(ds, 1, options), roles, keep_rows=True)
        data = pipeline(Samples(feed), endless_from)
    else:
        feed = distributed_feed(ds, batch_size, roles, options)
        data = pipeline(Batches(feed, [feed.engine.rank]), endless_from)
        if not repeat:
            feeds[data] = feed
        if feed.has_mask_target and not feed.weightings and sample_weight is None:
            _give_keras_weights(data, lambda: pipeline(Batches(feed.with_weights(), [feed.engine.rank]), endless_from))
    if feed.loader.world_size != 1:
        _refuse_more_sharding(data)
    return data


def input_fn(
    ds: Dataset,
    global_batch_size: int,
    *,
    x: Names | None = None,
    y: Names | None = None,
    sample_weight: bool | None = None,
    repeat: bool = False,
    start_step: int = 0,
    **options: Any,
) -> Callable[[Any], Any]:
    """For `strategy.distribute_datasets_from_function`. Each replica is a rank; the options are `dataset`'s."""
    endless_from, roles = _endless_from(repeat, start_step), Roles(x, y, sample_weight)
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
        feed = Feed(loader, roles)
        feed.passes.is_shared &= context.num_input_pipelines > 1  # The replicas of one pipeline keep together.
        # A strategy deals a pipeline's elements to its replicas in turn.
        return pipeline(Batches(feed, range(first, first + local)), endless_from)

    return build


def _endless_from(repeat: bool, start_step: int) -> int | None:
    start_step = whole("start_step", start_step, 0)
    if start_step and not repeat:
        raise UsageError("start_step needs repeat=True.")
    return start_step if repeat else None


def _check_keras_does_not_shard() -> None:
    if (shards := keras_shards()[1]) > 1:
        cause = f"Keras would divide each of these batches again, among its {shards} processes."
        raise UsageError(cause, hint="Use shardrec.keras.dataset, which takes the same options.")


def _give_keras_weights(data: Any, build_weighted: Callable[[], Any]) -> None:
    """Make a dataset of (x, y) give (x, y, weights) to a Keras model that has weighted metrics, and to nothing else."""
    weighted, kind = functools.cache(build_weighted), type(data)

    def iterate(self: Any) -> Any:
        call = running_call() if is_called_by_keras() else None
        return iter(weighted()) if call and call.compile_config().get("weighted_metrics") else kind.__iter__(self)

    data.__class__ = type(kind.__name__, (kind,), {"__iter__": iterate})


def _refuse_more_sharding(data: Any) -> None:
    """For a dataset that is one rank's share already. Keras begins its own sharding with `rebatch`."""
    own_rebatch = data.rebatch

    def shard(*_: Any, **__: Any) -> NoReturn:
        raise UsageError("this dataset is one rank's share already.", hint="Leave out .shard().")

    def rebatch(*arguments: Any, **options: Any) -> Any:
        _check_keras_does_not_shard()
        return own_rebatch(*arguments, **options)

    data.shard, data.rebatch = shard, rebatch
