"""Batches as Keras takes them: inputs, targets and sample weights."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from shardrec.dataset import Dataset, view_of
from shardrec.errors import UsageError, require
from shardrec.fields import Label, Raster
from shardrec.loader import Loader

tf = require("tensorflow", "tf", "shardrec.tf")

Names: TypeAlias = str | Sequence[str] | Mapping[str, str]


@dataclass(frozen=True)
class Roles:
    """Which entries of a batch are Keras's inputs and targets."""

    x: Names | None
    y: Names | None

    def __post_init__(self) -> None:
        if self.x is None and self.y is not None:
            raise UsageError("y needs x.")

    @property
    def targets(self) -> list[str]:
        return [] if self.y is None else tf.nest.flatten(self.y)

    def loader(self, ds: Dataset, batch_size: int, options: dict[str, Any]) -> Loader:
        """Without the fields that nothing would use, and the samples that have none of the targets."""
        if self.x is None or options.get("map") or not isinstance(ds, Dataset):
            return Loader(ds, batch_size, **options)
        if self.targets and all(name in ds.schema and ds.schema[name].optional for name in self.targets):
            labelled = np.any([view_of(ds).present(name) for name in self.targets], axis=0)
            if np.shape(options.get("weights", ())) == labelled.shape:
                options = options | {"weights": np.asarray(options["weights"])[labelled]}
            ds = ds[labelled]
        named = {*tf.nest.flatten([self.x, self.y, options.get("full_size")]), *(options.get("fill") or ())}
        used = [name for name in ds.schema if {name, f"{name}_shape", f"{name}_present"} & named]
        return Loader(ds.select(*used), batch_size, **options)

    def arrange(self, data: Any, loader: Loader, batched: bool = True) -> Any:
        """x alone, (x, y) or, where some rows must not count, (x, y, sample weights)."""
        if self.x is None:
            return data
        for name in [*tf.nest.flatten(self.x), *self.targets]:
            if name not in data.element_spec:
                fields = view_of(loader.dataset).stored_schema
                raise UsageError(f"there is no field {name!r}. The dataset has: {', '.join(fields)}.")
        schema, x, y = loader.dataset.schema, self.x, self.y
        # Keras's `metrics` ignore weights, so evaluation is exact only without filler. But cutting it can leave
        # a replica's batch empty, which in training would turn batch normalisation's averages to NaN.
        cut = loader.has_filler and batched and not loader.shuffle
        gaps = {name for name in self.targets if name in schema and schema[name].optional}
        gaps = {name for name in gaps if loader.map or not view_of(loader.dataset).present(name).all()}

        @tf.autograph.experimental.do_not_convert
        def arranged(batch: dict[str, Any]) -> Any:
            if cut:
                batch = {name: values[batch["valid"]] for name, values in batch.items()}
            if y is None:
                return _pick(batch, x) if isinstance(x, str) else (_pick(batch, x),)
            if not gaps and (cut or not loader.has_filler):
                return _pick(batch, x), _pick(batch, y)
            weights = {name: _weight(batch, name, isinstance(schema.get(name), Raster)) for name in self.targets}
            # A loss is NaN for the label -1, even where its weight is 0.
            safe = {name: tf.nn.relu(batch[name]) for name in self.targets if type(schema.get(name)) is Label}
            return _pick(batch, x), _pick(batch | safe, y), _pick(weights, y)

        return data.map(arranged)


def _pick(batch: Mapping[str, Any], names: Names) -> Any:
    return tf.nest.map_structure(batch.get, tuple(names) if isinstance(names, list) else names)


def _weight(batch: Mapping[str, Any], name: str, per_pixel: bool) -> Any:
    """1 where the target counts. Keras's IoU metrics cannot spread a sample's weight over its pixels themselves."""
    weight = tf.cast(batch.get(f"{name}_present", batch["valid"]), tf.float32)
    if not per_pixel:
        return weight
    return tf.broadcast_to(weight[..., None, None], tf.shape(batch[name])[: weight.shape.rank + 2])
