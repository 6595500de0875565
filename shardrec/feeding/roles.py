"""Which entries of a batch are a model's inputs and targets."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from shardrec.dataset import Dataset, view_of
from shardrec.errors import UsageError
from shardrec.loader import Loader
from shardrec.transforms.pipeline import as_transforms, pipelines

Names: TypeAlias = str | Sequence["Names"] | Mapping[str, "Names"]


@dataclass(frozen=True)
class Roles:
    """The options `x`, `y` and `sample_weight`. Without `x`, a batch stays a dict of all its entries."""

    x: Names | None
    y: Names | None
    sample_weight: bool | None

    def __post_init__(self) -> None:
        if self.x is None and self.y is not None:
            raise UsageError("y needs x.")
        if not isinstance(self.sample_weight, bool | None) or (self.sample_weight and self.y is None):
            raise UsageError("sample_weight is True, False or None, and True needs y.")

    @property
    def inputs(self) -> list[str]:
        return _flat(self.x)

    @property
    def targets(self) -> list[str]:
        return _flat(self.y)

    def loader(self, ds: Dataset, batch_size: int, options: Mapping[str, Any]) -> Loader:
        """A loader without the fields that nothing would use, and without the samples that have none of the targets."""
        if self.x is None or options.get("map") or not isinstance(ds, Dataset):
            return Loader(ds, batch_size, **options)
        if self.targets and all(name in ds.schema and ds.schema[name].optional for name in self.targets):
            labelled = np.any([view_of(ds).present(name) for name in self.targets], axis=0)
            if np.shape(options.get("weights", ())) == labelled.shape:
                options = {**options, "weights": np.asarray(options["weights"])[labelled]}
            ds = ds[labelled]
        named = {*self.inputs, *self.targets, *_flat(options.get("full_size")), *(options.get("fill") or ())}
        named |= {name.removesuffix("_shape").removesuffix("_present") for name in named}
        named |= {re.sub(r"_\d+$", "", name) for name in named}  # `MultiView` numbers its entries.
        for pipeline in pipelines(as_transforms(options.get("transform"))):
            named.update(*(transform.fields or () for transform in pipeline.pixel))
        used = [name for name in ds.schema if name in named]
        return Loader(ds.select(*used), batch_size, **options)


def nested(names: Names, value_of: Callable[[str], Any]) -> Any:
    """The values of the names, nested as the names are. Lists become tuples, which tf.data does not stack."""
    if isinstance(names, str):
        return value_of(names)
    if isinstance(names, Mapping):
        return {key: nested(part, value_of) for key, part in names.items()}
    return tuple(nested(part, value_of) for part in names)


def _flat(names: Names | None) -> list[str]:
    found: list[str] = []
    nested(names or (), found.append)
    return found
