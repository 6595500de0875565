"""Following `keras.distribution`, which shares a model among devices and processes."""

import sys
from collections.abc import Mapping
from typing import Any

from shardrec.dataset import Dataset
from shardrec.errors import UsageError
from shardrec.feeding.feed import Feed, has_step_without_samples
from shardrec.feeding.roles import Roles


def distributed_feed(ds: Dataset, batch_size: int, roles: Roles, options: Mapping[str, Any]) -> Feed:
    """A feed that suits the distribution that is set, if any.

    Processes that share one replica of a model get the same rank. JAX joins the processes' batches into one array and
    divides that among its devices, so its batches are always full, and have one shape in all processes.
    """
    keras, distribution = sys.modules.get("keras"), _current()
    if not keras or roles.x is None:
        return Feed(roles.loader(ds, batch_size, options), roles)
    has_processes = distribution is not None and distribution.num_processes > 1
    on_jax = distribution is not None and keras.config.backend() == "jax"
    defaults: dict[str, Any] = {"tail": "pad"} if on_jax else {}
    if has_processes and not options.keys() & {"rank", "world_size"}:
        defaults |= {"rank": distribution.data_shard_id, "world_size": distribution.num_data_shards}
    loader = roles.loader(ds, batch_size, {**defaults, **options})
    # Only on TensorFlow does Keras compute a loss for an empty batch.
    needs_rows = keras.config.backend() != "tensorflow" and has_step_without_samples(loader)
    feed = Feed(loader, roles, keep_rows=on_jax or needs_rows)
    for name, entry in feed.signature.items():
        if on_jax and has_processes and None in (shape := (feed.rows, *entry.dims)):
            cause = f"JAX needs one shape in all processes, and nothing fixes every side of {shape}."
            hint = "Use a crop, Resize or pad_to, with max_objects for objects, and tail='pad' or 'drop'."
            raise UsageError(cause, field=name, hint=hint)
    return feed


def keras_shards() -> tuple[int, int]:
    """The (rank, world_size) by which Keras is going to divide whatever dataset it is given."""
    distribution = _current()
    if distribution is None or not distribution.auto_shard_dataset or distribution.num_processes == 1:
        return 0, 1
    return distribution.data_shard_id, distribution.num_data_shards


def _current() -> Any:
    keras = sys.modules.get("keras")
    return keras and keras.distribution.distribution()
