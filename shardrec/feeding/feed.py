"""A loader's batches as a trainer takes them."""

import copy
import weakref
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from shardrec.errors import UsageError
from shardrec.feeding.keras_call import running_call
from shardrec.feeding.passes import Passes
from shardrec.feeding.roles import Roles, nested
from shardrec.feeding.weights import Weighting
from shardrec.fields import Label, Mask
from shardrec.loader import Loader, engine_of
from shardrec.loader.plan import Step
from shardrec.loader.signature import EntryType, signature

# Keras's names for the metrics that take an ignored pixel for a mistake.
_ACCURACIES = {
    *("accuracy", "acc", "sparse_categorical_accuracy", "binary_accuracy", "sparse_top_k_categorical_accuracy"),
    *("Accuracy", "SparseCategoricalAccuracy", "BinaryAccuracy", "SparseTopKCategoricalAccuracy"),
}

feeds: weakref.WeakKeyDictionary[Any, "Feed"] = weakref.WeakKeyDictionary()  # By the framework's dataset.


class Feed:
    """Gives the entries of a batch that have a role, with their weights, and knows where each pass starts.

    Keras's `metrics` ignore weights, so evaluation is exact only without filler, which is therefore cut from
    unshuffled batches. Shuffled ones keep their rows, since an empty batch would turn batch normalisation's
    averages to NaN; so do all batches with `keep_rows`. Filler is then a copy of a real sample, of weight 0.
    """

    def __init__(self, loader: Loader, roles: Roles, keep_rows: bool = False) -> None:
        if loader.collate != "pad":
            hint = "For samples at their own shapes, give no batch_size to shardrec.tf.dataset."
            raise UsageError("tf.data and Keras need collate='pad'.", hint=hint)
        if not len(loader):
            raise UsageError("there are no samples to make a batch of.", file=loader.dataset.path)
        self.loader, self.engine, self._roles = loader, engine_of(loader), roles
        self.passes = Passes(len(loader), loader.world_size or 1)
        self._cuts_filler = roles.x is not None and self.engine.has_filler and not (loader.shuffle or keep_rows)
        weightings = [Weighting.of(loader, name) for name in roles.targets]
        is_weighted = roles.sample_weight
        if is_weighted is None:
            keeps_filler = self.engine.has_filler and not self._cuts_filler
            is_weighted = keeps_filler or any(weighting.can_be_zero(loader) for weighting in weightings)
        self.weightings = weightings if is_weighted else []
        self._unweighted_metrics: list[str] = []
        self.signature = self._signature()
        sizes = {self.engine.plan.batch_sizes(rank) for rank in range(loader.world_size or 1)}
        self.rows = sizes.pop() if len(sizes) == 1 and not self._cuts_filler else None  # In every batch, if fixed.

    def begin(self, endless_from: int | None = None) -> int:
        """The first step of a new pass, which is over one epoch unless it is given a step to go on from for ever."""
        call = running_call()
        is_scoring = call and call.method != "predict" and self.weightings
        self._unweighted_metrics = call.unweighted_metrics() if call and is_scoring else []
        return self.passes.begin(call) if endless_from is None else self.passes.begin_endless(call, endless_from)

    def make(self, epoch: int, step: Step, threads: int = 1) -> dict[str, Any]:
        """The entries of `signature` for one step."""
        return self._entries(self.engine.maker.make(epoch, step, threads), epoch)

    def deliver(self, first_step: int) -> Iterator[Any]:
        """The packed batches from this step to the end of its epoch, read ahead."""
        epoch = first_step // len(self.loader)
        for delivered, batch in enumerate(self.loader.steps(epoch + 1)[first_step:], 1):
            self.passes.count_delivered(first_step, delivered)
            yield self.pack(self._entries(batch, epoch))

    def changed(self, **options: Any) -> "Feed":
        """The same entries, from a loader with other options."""
        feed = copy.copy(self)
        feed.loader = replace(self.loader, **options)
        feed.engine = engine_of(feed.loader)
        return feed

    def pack(self, entries: Mapping[str, Any]) -> Any:
        """The entries as x alone, (x, y) or (x, y, weights), or as they are if they have no roles."""
        x, y = self._roles.x, self._roles.y
        if x is None:
            return entries
        inputs = nested(x, entries.__getitem__)
        if y is None:
            return inputs if isinstance(x, str) else (inputs,)
        targets = nested(y, entries.__getitem__)
        weights = {weighting.target: entries[weighting.name] for weighting in self.weightings}
        return (inputs, targets, nested(y, weights.__getitem__)) if weights else (inputs, targets)

    def _signature(self) -> dict[str, EntryType]:
        entries = signature(self.engine.maker)
        if self._roles.x is None:
            return entries
        names = [*self._roles.inputs, *self._roles.targets]
        for name in names:
            if name not in entries:
                fields = ", ".join(self.engine.maker.view.stored_schema)
                raise UsageError(f"there is no field {name!r}. The dataset has: {fields}.")
        entries = {name: entries[name] for name in names}
        for weighting in self.weightings:
            dims = entries[weighting.target].dims[: 2 * weighting.per_pixel]
            entries[weighting.name] = EntryType(np.dtype(weighting.dtype), dims)
        return entries

    def _entries(self, batch: dict[str, Any], epoch: int) -> dict[str, Any]:
        if self._roles.x is None:
            return batch
        if self.engine.has_filler and not batch["valid"].all():
            batch = _rows(batch, np.flatnonzero(batch["valid"])) if self._cuts_filler else self._copied(batch, epoch)
        entries = {name: batch[name] for name in [*self._roles.inputs, *self._roles.targets]}
        for weighting in self.weightings:
            entries[weighting.name] = weighting.weights(batch)
            if type(self.loader.dataset.schema.get(weighting.target)) is Label:
                # A loss is NaN for the label -1, even where its weight is 0.
                entries[weighting.target] = np.maximum(batch[weighting.target], 0)
            if self._unweighted_metrics:
                self._check_metrics(weighting, entries[weighting.name], batch["valid"])
        return entries

    def _copied(self, batch: dict[str, Any], epoch: int) -> dict[str, Any]:
        """The batch with copies of real samples as its filler. If it has none, they are the epoch's first."""
        valid = batch["valid"]
        donor = batch if valid.any() else self.engine.maker.make(epoch, self.engine.plan.step(epoch, 0, 0))
        if not donor["valid"].any():
            return batch
        rows = np.where(valid, np.arange(len(valid)), np.resize(np.flatnonzero(donor["valid"]), len(valid)))
        return _rows(donor, rows) | {"valid": valid}

    def _check_metrics(self, weighting: Weighting, weights: np.ndarray, valid: np.ndarray) -> None:
        """Refuse the metrics that Keras would get wrong for this batch, because it gives them no weights."""
        hint = "Give it to compile() in weighted_metrics= instead of metrics=."
        if not (valid.all() or self.loader.shuffle):
            raise UsageError(f"Keras would count filler in {self._unweighted_metrics[0]!r}.", hint=hint)
        accuracies = sorted(_ACCURACIES.intersection(self._unweighted_metrics))
        is_mask = isinstance(self.loader.dataset.schema.get(weighting.target), Mask)
        if accuracies and is_mask and len(self.weightings) == 1 and not weights[valid].all():
            cause = f"Keras would count padding and ignored pixels as mistakes in {accuracies[0]!r}."
            raise UsageError(cause, field=weighting.target, hint=hint)


def _rows(batch: Mapping[str, Any], rows: np.ndarray) -> dict[str, Any]:
    return {
        name: [values[row] for row in rows] if isinstance(values, list) else values[rows]
        for name, values in batch.items()
    }
