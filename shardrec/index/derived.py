"""The base of catalogs whose every row shows one row of another."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from shardrec.fields import Schema
from shardrec.format.table import Ragged
from shardrec.index.catalog import Catalog, Tile
from shardrec.index.columns import Column
from shardrec.index.values import ShardValue


class DerivedCatalog(Catalog):
    """Row i shows row `base_rows[i]` of `base`, or without `base_rows` its row i. Subclasses change some of that."""

    def __init__(self, schema: Schema, base: Catalog, base_rows: np.ndarray | None = None) -> None:
        super().__init__(schema, base.rows if base_rows is None else len(base_rows), base.sources)
        self.base, self._base_rows, self.is_tiled = base, base_rows, base.is_tiled

    def in_base(self, rows: Any) -> Any:
        return rows if self._base_rows is None else self._base_rows[rows]

    def keys(self, rows: np.ndarray) -> list[str]:
        return self.base.keys(self.in_base(rows))

    def find(self, key: str) -> Iterator[int]:
        return self.base.find(key)

    def key_hashes(self) -> np.ndarray:
        return self.base.key_hashes()[self.in_base(slice(None))]

    def dataset_of(self, row: int) -> str:
        return self.base.dataset_of(self.in_base(row))

    def identity(self) -> list[Any]:
        return self.base.identity()

    def value(self, name: str, row: int) -> ShardValue | None:
        return self.base.value(name, self.in_base(row))

    def read_values(self, name: str, rows: np.ndarray) -> list[bytes]:
        return self.base.read_values(name, self.in_base(rows))

    def tile(self, row: int) -> Tile | None:
        return self.base.tile(row)

    def alters(self, name: str) -> bool:
        return self.base.alters(name)

    def _load_cells(self, name: str) -> Column:
        return self.base.cells(name) if self._base_rows is None else self.base.cells(name)[self._base_rows]

    def _load_items(self, name: str) -> Ragged:
        return self.base.items(name) if self._base_rows is None else self.base.items(name).take(self._base_rows)
