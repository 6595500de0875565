"""The index of one dataset, or of several end to end, as columns over all rows."""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from typing import Any, TypeVar

import numpy as np

from shardrec.errors import DamageError
from shardrec.fields import Raster, Schema
from shardrec.format.manifest import Manifest
from shardrec.format.packing import crc
from shardrec.format.table import LOOKUP, Cell, Ragged, join, sizes_of
from shardrec.index.files import Index, read_manifest
from shardrec.index.values import DatasetFile, ShardValue
from shardrec.storage import Store

T = TypeVar("T")

_ROW_BITS = 2**32 - 1  # A look-up entry has a key's CRC in its high half, and the row in these bits.


class Catalog:
    """Finds values by field and row. Each column is loaded when it is first used.

    There is no lock, which a fork could leave held. Threads that race only load a column twice.
    """

    def __init__(self, schema: Schema, sources: Sequence[tuple[Store, Manifest]]) -> None:
        self.schema, self.sources = schema, tuple(sources)
        self.rows = 0
        self.parts: list[tuple[int, Index]] = []  # Each with its first row.
        self._key_parts: list[tuple[int, Index]] = []  # Those that brought new rows, not just new fields.
        for store, manifest in sources:
            parts = [(self.rows + part.start, Index(store, part)) for part in manifest.parts]
            self.parts += parts
            first_field = manifest.schema[0]["name"]
            self._key_parts += [(start, index) for start, index in parts if first_field in index.part.fields]
            self.rows += manifest.rows
        self._column_types = schema.column_types()
        self._loaded: dict[tuple[str, Any], Any] = {}

    @classmethod
    def open(cls, store: Store) -> "Catalog":
        manifest, schema = read_manifest(store)
        return cls(schema, [(store, manifest)])

    def __reduce__(self) -> tuple[Any, ...]:
        return Catalog, (self.schema, self.sources)

    def cells(self, name: str) -> np.ndarray:
        return self._once("cells", name, lambda name: self._column(name, "cells"))

    def items(self, name: str) -> Ragged:
        """What the index holds of a field, or of "key"."""
        return self._once("items", name, self._load_items)

    def key(self, row: int) -> str:
        return str(self.items("key")[row], "utf-8", "replace")

    def find(self, key: str) -> Iterator[int]:
        """The rows with this key: at most one for each source."""
        wanted = key.encode(errors="surrogatepass")
        lowest = crc(wanted) << 32
        highest = lowest | _ROW_BITS
        for start, index in self._key_parts:
            lookup = self._lookup(index)
            first, last = lookup.searchsorted(np.uint64(lowest)), lookup.searchsorted(np.uint64(highest), "right")
            for entry in lookup[first:last].tolist():
                if (row := entry & _ROW_BITS) < index.part.rows and self.key(start + row) == key:
                    yield start + row

    def key_hashes(self) -> np.ndarray:
        """The CRC of each row's key."""
        hashes = np.zeros(self.rows, np.uint32)
        for start, index in self._key_parts:
            own_hashes, rows = np.divmod(self._lookup(index), np.uint64(2**32))
            hashes[start : start + index.part.rows].put(rows.view(np.int64), own_hashes, mode="clip")
        return hashes

    def dataset_of(self, row: int) -> str:
        """The id of the dataset that a row comes from."""
        ends = list(accumulate(manifest.rows for _, manifest in self.sources))
        _, manifest = self.sources[bisect_right(ends, row)]
        return manifest.dataset

    def sizes(self, rows: Any) -> np.ndarray:
        """(height, width) of each sample's image or, lacking one, its mask. Zeros if it has neither."""
        masks = (name for name, field in self.schema.items() if isinstance(field, Raster) and not field.has_own_size)
        if self.schema.size_field is None:
            return np.broadcast_to(0, (self.rows, 2))[rows]
        sizes = self.shapes(self.schema.size_field, rows, 2)
        while not sizes.all() and (name := next(masks, None)):
            sizes = np.where(sizes > 0, sizes, self.shapes(name, rows, 2))
        return sizes

    def shapes(self, name: str, rows: Any, rank: int = 3) -> np.ndarray:
        """Stored (height, width, channels)."""
        cells = self.cells(name)
        sizes = sizes_of(cells, rows)
        shapes = np.empty((len(sizes), rank), np.int64)
        shapes[:, :2] = sizes
        if rank == 3:
            shapes[:, 2] = cells["channels"][rows]
        return shapes

    def value(self, name: str, row: int) -> ShardValue | None:
        cell = Cell._make(self.cells(name).item(row))
        if not cell.encoding:
            return None
        starts, shards = self._once("shards", name, self._load_shards)
        return ShardValue(shards[bisect_right(starts.data, row) - 1], cell)

    def read_values(self, name: str, rows: np.ndarray) -> list[bytes]:
        """The checked bytes of many small values."""
        starts, shards = self._once("shards", name, self._load_shards)
        cells, places = self.cells(name)[rows], starts.searchsorted(rows, "right") - 1
        if (places == places[0]).all():
            return shards[places[0]].read_values(cells)
        order = np.argsort(places, kind="stable")
        groups = np.split(order, np.flatnonzero(np.diff(places[order])) + 1)
        values = [value for group in groups for value in shards[places[group[0]]].read_values(cells[group])]
        return [values[i] for i in np.argsort(order).tolist()]

    def _once(self, kind: str, name: Any, load: Callable[[Any], T]) -> T:
        found = self._loaded.get((kind, name))
        if found is None:
            found = self._loaded[kind, name] = load(name)
        return found

    def _lookup(self, index: Index) -> np.ndarray:
        return self._once("lookup", index, lambda index: index.column("key/lookup", LOOKUP))

    def _parts_of(self, name: str) -> list[tuple[int, Index]]:
        if name == "key":
            return self._key_parts
        return [(start, index) for start, index in self.parts if name in index.part.fields]

    def _column(self, name: str, kind: str) -> np.ndarray:
        column = f"{name}/{kind}"
        dtype = self._column_types[column]
        values = join(dtype, [index.column(column, dtype) for _, index in self._parts_of(name)])
        values.flags.writeable = False
        return values

    def _load_items(self, name: str) -> Ragged:
        counts, items = self._column(name, "counts"), self._column(name, "items")
        field = self.schema.get(name)
        if field is None:
            is_possible = bool((counts >= 0).all())  # No key is absent.
        else:
            is_possible = field.in_shard or field.per_object or (np.abs(counts) == 1).all()
        if not is_possible:
            raise DamageError("the index has the wrong number of values.", file=self.sources[0][0].url, field=name)
        return Ragged(counts, items)

    def _load_shards(self, name: str) -> tuple[np.ndarray, list[DatasetFile]]:
        """The shards that hold a field, and the first row of each."""
        starts, shards = [], []
        for start, index in self._parts_of(name):
            rows = index.directory.shard_rows
            starts.append(start + np.cumsum(rows) - rows)
            shards += [index.shard(number) for number in range(len(rows))]
        return np.concatenate(starts), shards
