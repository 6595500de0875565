"""A loader's batches in the form that each of Keras's back ends reads best."""

from collections.abc import Iterator
from typing import Any

import keras

from shardrec.dataset import Dataset
from shardrec.errors import UsageError
from shardrec.feeding.distribution import distributed_feed, keras_shards
from shardrec.feeding.feed import Feed, feeds
from shardrec.feeding.keras_call import running_call
from shardrec.feeding.roles import Names, Roles
from shardrec.fields import Mask


def dataset(
    ds: Dataset,
    batch_size: int,
    *,
    x: Names,
    y: Names | None = None,
    sample_weight: bool | None = None,
    **options: Any,
) -> Any:
    """Batches for `fit`, `evaluate` and `predict`, in a new order each epoch. The options are `Loader`'s.

    `x` and `y` each take a field's name, or a list or a dict of names. Sample weights follow them if a target is a
    mask or a measurement, or some rows must not count, unless `sample_weight` says otherwise. On TensorFlow the result
    is a `tf.data.Dataset`, and otherwise a `keras.utils.PyDataset`.
    """
    schema = ds.schema if isinstance(ds, Dataset) else {}
    if sample_weight is None and any(isinstance(schema.get(name), Mask) for name in Roles(x, y, None).targets):
        sample_weight = True
    if keras.config.backend() == "tensorflow":
        # There Keras would take a PyDataset's shapes from its first two batches, and fail on the next of another size.
        import shardrec.tf

        return shardrec.tf.dataset(ds, batch_size, x=x, y=y, sample_weight=sample_weight, **options)
    return KerasBatches(distributed_feed(ds, batch_size, Roles(x, y, sample_weight), options))


class KerasBatches(keras.utils.PyDataset):
    """Between `on_epoch_begin` and `on_epoch_end`, indexing gives the next batch of the plan, whatever the index.

    Keras shuffles the indices by a count that a restart loses, and deals them out to its processes. The plan has done
    both already, and keeping to its order lets batches be read ahead.
    """

    def __init__(self, feed: Feed) -> None:
        super().__init__()
        for name, entry in feed.signature.items():
            if entry.dtype is None:
                hint = "Turn it into numbers with map=."
                raise UsageError(f"Keras on {keras.config.backend()} takes only numbers.", field=name, hint=hint)
        self._feed = feeds[self] = feed
        self._pass: Iterator[Any] | None = None  # The one that Keras is reading.
        self._pass_length = self._remaining = 0

    def __len__(self) -> int:
        return len(self._feed.loader)

    def __iter__(self) -> Iterator[Any]:
        """One epoch."""
        return self._feed.deliver(self._feed.begin())

    def __getitem__(self, index: int) -> Any:
        if self._pass is None or not self._remaining:
            return self._feed.peek(range(self.num_batches)[index] % len(self))
        self._remaining -= 1
        try:
            return next(self._pass)
        except BaseException:  # Keras will not end this pass.
            self._pass = None
            raise

    @property
    def num_batches(self) -> int:
        """Keras divides this among its processes, and each must be left with all its steps."""
        steps = len(self) if self._pass is None else self._pass_length
        return steps * keras_shards()[1]

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("workers", "use_multiprocessing"):
            raise UsageError("this dataset reads ahead on threads of its own.", hint="Give it threads= instead.")
        super().__setattr__(name, value)

    def on_epoch_begin(self) -> None:
        loader, (rank, world_size) = self._feed.loader, keras_shards()
        if world_size > 1 and (rank, world_size) != (loader.rank, loader.world_size):
            cause = f"this is rank {loader.rank} of {loader.world_size}, and Keras's is {rank} of {world_size}."
            raise UsageError(cause, hint="Set the distribution before making the dataset, and give no rank.")
        if not self._carries_on():
            first_step = self._feed.begin()
            self._pass = self._feed.deliver(first_step)
            self._pass_length = self._remaining = len(self) - first_step % len(self)

    def on_epoch_end(self) -> None:
        if not self._carries_on():
            self._pass = None

    def _carries_on(self) -> bool:
        """With `steps_per_epoch`, Keras spreads one pass over several of its epochs."""
        if self._pass is None or not self._remaining:
            return False
        call = running_call()
        return bool(call and call.steps_per_epoch and call.epoch is not None)
