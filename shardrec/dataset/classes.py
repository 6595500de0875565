"""Which classes each sample holds, from what the index gathered when it was written."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from shardrec.errors import UsageError, whole
from shardrec.fields import Mask, Schema
from shardrec.fields.labels import Classes
from shardrec.format.table import Ragged


@dataclass(frozen=True)
class ClassCounts:
    """Sample `samples[i]` has `amounts[i]` objects or pixels of class `labels[i]`. Ignored pixels are left out."""

    field: Classes
    size: int  # The number of samples.
    samples: np.ndarray
    labels: np.ndarray
    amounts: np.ndarray

    def totals(self) -> np.ndarray:
        """Objects or pixels, by label."""
        return np.bincount(self.labels, self.amounts, len(self.field.names or ())).astype(np.int64)

    def holders(self, wanted: Iterable[str | int]) -> np.ndarray:
        """For each sample, whether it holds any of these classes."""
        labels = [self.field.label(entry) if isinstance(entry, str) else whole("a class", entry) for entry in wanted]
        if self.field.names and (strays := [label for label in labels if not 0 <= label < len(self.field.names)]):
            raise UsageError(f"label {strays[0]} is outside the class table.")
        found = np.zeros(self.size, bool)
        found[self.samples[np.isin(self.labels, labels)]] = True
        return found

    def weights(self, power: float) -> np.ndarray:
        _, classes, holders = np.unique(self.labels, return_inverse=True, return_counts=True)
        weights = np.ones(self.size)
        np.maximum.at(weights, self.samples, (self.size / holders[classes]) ** power)
        return weights


def class_fields(schema: Schema) -> list[str]:
    """The fields whose classes the index knows."""
    return [name for name, field in schema.items() if isinstance(field, Classes) and field.item_type is not None]


def choose_field(schema: Schema, name: str | None) -> str:
    """The named field, else the one with a converter's name for classes, else the only one."""
    candidates = class_fields(schema)
    if name is None:
        usual = [usual for usual in ("label", "labels", "mask") if usual in candidates]
        name = usual[0] if usual else candidates[0] if len(candidates) == 1 else None
    if name is None or name not in candidates:
        raise UsageError(f"name one of the fields that hold classes: {', '.join(candidates) or 'there are none'}.")
    return name


def count(field: Any, column: Ragged) -> ClassCounts:
    samples = column.owners()
    if isinstance(field, Mask):
        counted = column.items["id"] != field.ignore
        labels, amounts = (column.items[part][counted].astype(np.int64) for part in ("id", "pixels"))
        return ClassCounts(field, len(column), samples[counted], labels, amounts)
    present, classes = np.unique(column.items, return_inverse=True)
    pairs, amounts = np.unique(samples * len(present) + classes, return_counts=True)
    samples, classes = np.divmod(pairs, max(len(present), 1))
    return ClassCounts(field, len(column), samples, present[classes], amounts)
