"""The catalog of one stored dataset: its parts end to end, with the changes that updates have made."""

from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, chain
from typing import Any, NamedTuple, TypeVar

import numpy as np

from shardrec.errors import DamageError
from shardrec.fields import Schema
from shardrec.format.manifest import Manifest, parts_by_field
from shardrec.format.packing import crc
from shardrec.format.table import CELL, COUNT, LOOKUP, Cell, Ragged, join
from shardrec.index import columns, updates
from shardrec.index.catalog import Catalog, StoredDataset
from shardrec.index.columns import Column, PackedKeys, gather, gather_counts
from shardrec.index.files import Index, indexes, read_manifest, together
from shardrec.index.values import DatasetFile, ShardValue
from shardrec.storage import Store
from shardrec.threads import LoadedOnce

T = TypeVar("T")

TILES = "shardrec_tiles"  # This entry of the metadata marks saved tiles, which a split keeps together by image.
_ROW_BITS = 2**32 - 1  # A look-up entry has a key's CRC in its high half, and the row in these bits.


class _Shards(NamedTuple):
    """Where a field's values are."""

    files: list[DatasetFile]
    numbers: np.ndarray  # For each row, a place in `files`.


class StoredCatalog(Catalog):
    """Samples that an update has removed keep their rows. `removed` lists them, and views leave them out."""

    def __init__(self, store: Store, manifest: Manifest, schema: Schema) -> None:
        self.store, self.manifest, self.indexes = store, manifest, indexes(store, manifest.parts)
        super().__init__(schema, manifest.rows, [StoredDataset(store, manifest, self.indexes)])
        by_field = parts_by_field([index.part for index in self.indexes])
        self._parts = {name: [self.indexes[number] for number in numbers] for name, numbers in by_field.items()}
        self._column_types = schema.column_types()
        self._keys, self._lookups = LoadedOnce(self._load_keys), LoadedOnce(self._load_lookups)
        self._shards, self._changes = LoadedOnce(self._load_shards), LoadedOnce(self._load_changes)

    @classmethod
    def open(cls, store: Store) -> "StoredCatalog":
        return cls(store, *read_manifest(store))

    def __reduce__(self) -> tuple[Any, ...]:
        return StoredCatalog, (self.store, self.manifest, self.schema)

    def removed(self) -> np.ndarray:
        removing = [index for index in self.indexes if index.part.removes]
        return np.concatenate([np.empty(0, np.int64), *together(updates.removed_rows, removing)])

    def keys(self, rows: np.ndarray) -> list[str]:
        return self._keys[None].texts(rows)

    def key(self, row: int) -> str:
        keys = self._keys[None]
        return str(keys[row], "utf-8", "replace") if isinstance(keys, Ragged) else super().key(row)

    def find(self, key: str) -> Iterator[int]:
        lowest = crc(key.encode(errors="surrogatepass")) << 32
        bounds = np.array([lowest, lowest | _ROW_BITS], LOOKUP)  # No row has all those bits set.
        for index, lookup in zip(self._parts["key"], self._lookups[None]):
            first, last = lookup.searchsorted(bounds).tolist()
            for entry in lookup[first:last].tolist():
                if (row := entry & _ROW_BITS) < index.part.rows and self.key(index.part.start + row) == key:
                    yield index.part.start + row

    def key_hashes(self) -> np.ndarray:
        if self.manifest.metadata.get(TILES):
            keys = self.keys(np.arange(self.rows))
            return np.array([crc((key.rpartition("@")[0] or key).encode()) for key in keys], np.uint32)
        hashes = np.zeros(self.rows, np.uint32)
        for index in self._parts["key"]:
            own = hashes[index.part.start : index.part.start + index.part.rows]
            for piece in index.pieces("key/lookup", LOOKUP):
                rows, piece_hashes = piece.view("<u4").reshape(-1, 2).T
                own.put(rows, piece_hashes, mode="clip")
        return hashes

    def dataset_of(self, row: int) -> str:
        return self.manifest.dataset

    def identity(self) -> list[Any]:
        return [(self.manifest.dataset, self.rows)]

    def value(self, name: str, row: int) -> ShardValue | None:
        cell = Cell._make(self._cells[name].item(row))
        if not cell.encoding:
            return None
        files, numbers = self._shards[name]
        return ShardValue(files[numbers.item(row)], cell)

    def read_values(self, name: str, rows: np.ndarray) -> list[bytes]:
        (files, numbers), cells = self._shards[name], self._cells[name].take(rows)
        return by_group(numbers[rows], lambda number, places: files[number].read_values(cells[places]))

    # Loading. A field's values come from the parts that wrote its rows, and then from the updates since.

    def _written(self, name: str) -> tuple[int, list[Index]]:
        """How many rows there were when an update added the field, if one did, and the parts that hold the others."""
        parts = self._parts[name]
        absent = parts[0].part.start if parts and parts[0].part.is_update else 0
        return absent, [index for index in parts if not index.part.is_update]

    def _pieces(self, name: str, kind: str, dtype: np.dtype) -> Iterator[np.ndarray]:
        _, parts = self._written(name)
        return chain.from_iterable(together(lambda index: index.pieces(f"{name}/{kind}", dtype), parts))

    def _load_changes(self, name: str) -> list[updates.Change]:
        changing = [index for index in self._parts[name] if name in (index.part.changes or ())]
        return together(lambda index: updates.changes(index, name), changing)

    def _load_cells(self, name: str) -> Column:
        absent = columns.pieces_of(np.broadcast_to(np.zeros(1, CELL), self._written(name)[0]))
        cells = gather(CELL, self.rows, chain(map(np.array, absent), self._pieces(name, "cells", CELL)), self.rows)
        changes = self._changes[name]
        for change, new in zip(changes, together(lambda index: index.column(f"{name}/cells", CELL), _files(changes))):
            cells[change.rows] = new[change.places]
        return cells

    def _load_items(self, name: str) -> Ragged:
        dtype, (absent, parts) = self._column_types[f"{name}/items"], self._written(name)
        counts = gather_counts(chain([np.full(absent, -1, COUNT)], self._pieces(name, "counts", COUNT)), self.rows)
        length = sum(index.length(f"{name}/items") for index in parts)
        column = Ragged(counts, gather(dtype, length, self._pieces(name, "items", dtype), self.rows))
        if changes := self._changes[name]:
            new = together(lambda index: updates.items(index, name, dtype), _files(changes))
            column = updates.with_changes(column, changes, new)
        field = self.schema[name]
        if not (field.in_shard or field.per_object or column.one_each or (np.abs(column.counts) == 1).all()):
            raise DamageError("the index has the wrong number of values.", file=self.store.url, field=name)
        return column

    def _load_keys(self, _: None) -> Ragged | PackedKeys:
        counts = gather_counts(self._pieces("key", "counts", COUNT), self.rows)
        if counts.min(initial=0) < 0:
            raise DamageError("the index has the wrong number of values.", file=self.store.url, field="key")
        pieces = self._pieces("key", "items", np.dtype(np.uint8))
        if self.rows >= columns.LARGE:
            return PackedKeys(counts, pieces)
        return Ragged(counts, join(np.dtype(np.uint8), list(pieces)))

    def _load_lookups(self, _: None) -> list[np.ndarray]:
        def load(index: Index) -> np.ndarray:
            return columns.fill(np.empty(index.part.rows, LOOKUP), index.pieces("key/lookup", LOOKUP))

        return together(load, self._parts["key"])

    def _load_shards(self, name: str) -> _Shards:
        (absent, parts), changes = self._written(name), self._changes[name]
        sources = [*parts, *_files(changes)]
        files = [file for shards in together(lambda index: index.shards, sources) for file in shards]
        number_type = np.min_scalar_type(len(files))
        each_row = [
            np.arange(first, first + len(index.shards), dtype=number_type).repeat(index.directory.shard_rows)
            for index, first in zip(sources, accumulate((len(index.shards) for index in sources), initial=0))
        ]
        numbers = np.concatenate([np.zeros(absent, number_type), *each_row[: len(parts)]])
        for change, own in zip(changes, each_row[len(parts) :]):
            numbers[change.rows] = own[change.places]
        return _Shards(files, numbers)


def _files(changes: Sequence[updates.Change]) -> list[Index]:
    return [change.file for change in changes]


def by_group(groups: np.ndarray, read: Callable[[int, Any], list[T]]) -> list[T]:
    """One result for each entry of `groups`, from a call of `read(group, places)` for each different one."""
    if not len(groups) or (groups == groups[0]).all():
        return read(int(groups[0]), slice(None)) if len(groups) else []
    order = np.argsort(groups, kind="stable")
    runs = np.split(order, np.flatnonzero(np.diff(groups[order])) + 1)
    results = [result for places in runs for result in read(int(groups[places[0]]), places)]
    return [results[place] for place in np.argsort(order).tolist()]
