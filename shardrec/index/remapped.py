"""A catalog with one field's classes renumbered, merged or dropped."""

from typing import Any

import numpy as np

from shardrec.fields import Mask, Schema
from shardrec.fields.labels import Classes
from shardrec.format.table import Ragged
from shardrec.index.catalog import Catalog
from shardrec.index.derived import DerivedCatalog
from shardrec.index.values import ShardValue

DROPPED = -1
_NO_ID = -(2**40)  # It stands for `ignore=None` in a compiled loop.


class RemappedCatalog(DerivedCatalog):
    """The field `name` becomes `field`, and its label i becomes `table[i]`. Labels past the table's end stay.

    What is `DROPPED` is ignored in a mask, and left out of a list of labels, with all else that its object has.
    A single label becomes -1.
    """

    def __init__(self, base: Catalog, name: str, field: Classes, table: np.ndarray) -> None:
        super().__init__(Schema({**base.schema, name: field}), base)
        self._name, self._field, self._table = name, field, table
        self._changes_pixels = False
        self._losing_objects: set[str] = set()
        if isinstance(field, Mask) and isinstance(old := base.schema[name], Mask):
            self._ignores = [_NO_ID if each.ignore is None else each.ignore for each in (old, field)]
            self._ids = np.where(table == DROPPED, self._ignores[1], table)
            moves_ignore = old.ignore not in (None, field.ignore)
            self._changes_pixels = moves_ignore or (self._ids != np.arange(len(table))).any()
        elif field.of and DROPPED in table:
            self._losing_objects = {field.of, *(other for other, each in base.schema.items() if each.of == field.of)}

    def __reduce__(self) -> tuple[Any, ...]:
        return RemappedCatalog, (self.base, self._name, self._field, self._table)

    def value(self, name: str, row: int) -> ShardValue | None:
        value = self.base.value(name, row)
        if value and name == self._name and self._changes_pixels:
            value.relabels += (self._relabel,)
        elif value and name in self._losing_objects and (labels := self.base.items(self._name)[row]) is not None:
            kept = self._looked_up(labels) != DROPPED
            if value.kept is None:
                value.kept = kept
            else:
                value.kept[value.kept] = kept
        return value

    def alters(self, name: str) -> bool:
        loses_rows = name in self._losing_objects and self.schema[name].in_shard
        return loses_rows or (name == self._name and self._changes_pixels) or self.base.alters(name)

    def _relabel(self, ids: np.ndarray) -> None:
        import shardrec.pixels.id_loops as loops

        contiguous = np.ascontiguousarray(ids)
        loops.relabel(contiguous.reshape(-1), self._ids, *self._ignores)
        if contiguous is not ids:
            ids[...] = contiguous

    def _looked_up(self, labels: np.ndarray) -> np.ndarray:
        return np.where(labels < len(self._table), self._table.take(labels, mode="clip"), labels)

    def _load_items(self, name: str) -> Ragged:
        column = self.base.items(name)
        if name != self._name:
            return self._without_dropped_objects(column) if name in self._losing_objects else column
        if isinstance(self._field, Mask):
            return self._histograms(column)
        labels = column.items[:]
        new = Ragged(column.counts, np.where(labels < 0, labels, self._looked_up(labels)))
        if not self._field.per_object:
            return new
        kept = new.items != DROPPED
        if not self._field.of:  # A sample that had two classes which are now one has it once.
            kept &= labels == labels[_first_alike(new.owners(), new.items)]
        return new.where(kept)

    def _without_dropped_objects(self, column: Ragged) -> Ragged:
        labels = self.base.items(self._name)
        both = labels.counts == column.counts  # Either may be absent from a sample.
        kept = np.ones(len(column.items), bool)
        kept[both[column.owners()]] = self._looked_up(labels.items[:][both[labels.owners()]]) != DROPPED
        return column.where(kept)

    def _histograms(self, column: Ragged) -> Ragged:
        if not self._changes_pixels:
            return column
        entries, owners = np.array(column.items[:]), column.owners()
        self._relabel(entries["id"])
        first = _first_alike(owners, entries["id"])
        entries["pixels"] = np.bincount(first, entries["pixels"], len(entries))
        merged = Ragged(column.counts, entries).where(first == np.arange(len(entries)))
        in_order = np.lexsort((merged.items["id"], merged.owners()))
        return Ragged(merged.counts, merged.items[in_order])


def _first_alike(owners: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """For each item, the place of its sample's first item with the same label."""
    _, dense = np.unique(labels, return_inverse=True)
    _, first, group = np.unique(owners * (dense.max(initial=0) + 1) + dense, return_index=True, return_inverse=True)
    return first[group]
