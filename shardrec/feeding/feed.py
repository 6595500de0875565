"""A loader's batches as a trainer takes them."""

import copy
import weakref
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from shardrec.errors import UsageError
from shardrec.feeding.keras_call import KerasCall, running_call
from shardrec.feeding.metrics import MetricCheck
from shardrec.feeding.passes import Passes
from shardrec.feeding.roles import Roles, nested
from shardrec.feeding.weights import MeasurementWeighting, Weighting, without_nan
from shardrec.fields import Label, Measurement
from shardrec.loader import Loader, engine_of
from shardrec.loader.plan import Step
from shardrec.loader.signature import EntryType, signature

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
        self.passes = Passes(len(loader), loader.world_size or 1, self.engine.progress.is_shared)
        self._cuts_filler = roles.x is not None and self.engine.has_filler and not (loader.shuffle or keep_rows)
        self._possible_weightings = [Weighting.of(loader, name, bool(roles.sample_weight)) for name in roles.targets]
        is_weighted = self._some_targets_are_missing() if roles.sample_weight is None else roles.sample_weight
        self.weightings = self._possible_weightings if is_weighted else []
        self._checks: list[MetricCheck] = []
        self.signature = self._signature()
        sizes = {self.engine.plan.batch_sizes(rank) for rank in range(loader.world_size or 1)}
        self.rows = sizes.pop() if len(sizes) == 1 and not self._cuts_filler else None  # In every batch, if fixed.

    @property
    def has_mask_target(self) -> bool:
        return any(weighting.is_mask for weighting in self._possible_weightings)

    def begin(self, endless_from: int | None = None) -> int:
        """The first step of a new pass, which is over one epoch unless it is given a step to go on from for ever."""
        call = running_call()
        self._checks = self._checks_for(call) if call else []
        return self.passes.begin(call) if endless_from is None else self.passes.begin_endless(call, endless_from)

    def make(self, epoch: int, step: Step, threads: int = 1) -> dict[str, Any]:
        """The entries of `signature` for one step."""
        return self._entries(self.engine.make(epoch, step, threads), epoch)

    def peek(self, step_number: int) -> Any:
        """One packed batch of the next epoch, outside any pass."""
        self._checks, epoch = [], self.passes.next_epoch  # The last pass's checks may be of another model.
        return self.pack(self.make(epoch, self.engine.plan.step(epoch, step_number, self.engine.rank)))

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

    def with_weights(self) -> "Feed":
        """A feed with sample weights, which shares this one's epochs."""
        feed = Feed(self.loader, replace(self._roles, sample_weight=True), keep_rows=not self._cuts_filler)
        feed.passes = self.passes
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

    def _checks_for(self, call: KerasCall) -> list[MetricCheck]:
        """Refuse what this call of Keras's is sure to get wrong, and return the checks that depend on the batches."""
        if call.backs_up_in_mid_epoch:
            cause = "BackupAndRestore would go back to the start of an epoch with the weights of its middle."
            hint = "Give it save_freq='epoch', or use shardrec.keras.Checkpoint(..., every=steps) in its place."
            raise UsageError(cause, hint=hint)
        if self._cuts_filler and call.updates_batch_norm and has_step_without_samples(self.loader):
            cause = "a rank's last batch is empty, which would turn batch normalisation's averages to NaN."
            raise UsageError(cause, hint="Train with shuffle=True or tail='drop'.")
        y, is_weighted = self._roles.y, bool(self.weightings)
        if y is None or self._roles.sample_weight is False or not (is_weighted or self.has_mask_target):
            return []
        config = call.compile_config()
        checks = [MetricCheck(config, y, weighting, is_weighted) for weighting in self._possible_weightings]
        # Shuffled batches are for training, where a few copies do a metric no harm.
        if self.engine.plan.has_filler and not (self._cuts_filler or self.loader.shuffle):
            for check in checks:
                check.refuse_filler()
        return checks

    def _some_targets_are_missing(self) -> bool:
        if any(isinstance(weighting, MeasurementWeighting) for weighting in self._possible_weightings):
            return True
        schema, view = self.loader.dataset.schema, self.engine.maker.view
        optional = [name for name in self._roles.targets if name in schema and schema[name].optional]
        keeps_filler = self.engine.has_filler and not self._cuts_filler
        return keeps_filler or any(self.loader.map or not view.present(name).all() for name in optional)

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
            entries |= weighting.types(entries[weighting.target])
        return entries

    def _entries(self, batch: dict[str, Any], epoch: int) -> dict[str, Any]:
        if self._roles.x is None:
            return batch
        if self.engine.has_filler and not batch["valid"].all():
            batch = _rows(batch, np.flatnonzero(batch["valid"])) if self._cuts_filler else self._copied(batch, epoch)
        entries = {name: batch[name] for name in [*self._roles.inputs, *self._roles.targets]}
        for name in self._roles.inputs:
            if (spec := self.engine.maker.specs.get(name)) and isinstance(spec.field, Measurement):
                entries[name] = without_nan(batch[name])
        for weighting in self.weightings:
            entries |= weighting.entries(batch)
            if type(self.loader.dataset.schema.get(weighting.target)) is Label:
                # A loss is NaN for the label -1, even where its weight is 0.
                entries[weighting.target] = np.maximum(batch[weighting.target], 0)
        for check in self._checks:
            check.check(batch)
        return entries

    def _copied(self, batch: dict[str, Any], epoch: int) -> dict[str, Any]:
        """The batch with copies of real samples as its filler. If it has none, they are the epoch's first."""
        valid = batch["valid"]
        donor = batch if valid.any() else self.engine.maker.make(epoch, self.engine.plan.step(epoch, 0, 0))
        if not donor["valid"].any():
            return batch
        rows = np.where(valid, np.arange(len(valid)), np.resize(np.flatnonzero(donor["valid"]), len(valid)))
        return _rows(donor, rows) | {"valid": valid}


def has_step_without_samples(loader: Loader) -> bool:
    """Whether some rank has a batch that is all filler."""
    plan = engine_of(loader).plan
    if loader.tail != "pad" or not plan.has_filler:
        return plan.has_filler
    return not plan.step(0, len(plan) - 1, plan.world_size - 1).valid.any()


def _rows(batch: Mapping[str, Any], rows: np.ndarray) -> dict[str, Any]:
    return {
        name: [values[row] for row in rows] if isinstance(values, list) else values[rows]
        for name, values in batch.items()
    }
