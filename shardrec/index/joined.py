"""Catalogs end to end."""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, chain
from typing import Any, TypeVar

import numpy as np

from shardrec.fields import Schema
from shardrec.format.table import CELL, Ragged
from shardrec.index.catalog import Catalog, Tile
from shardrec.index.columns import Column, gather, gather_counts, pieces_of
from shardrec.index.stored import by_group
from shardrec.index.values import ShardValue

T = TypeVar("T")


class JoinedCatalog(Catalog):
    """`schema` has the fields that all the members have."""

    def __init__(self, schema: Schema, members: Sequence[Catalog]) -> None:
        *self.starts, rows = accumulate((member.rows for member in members), initial=0)
        super().__init__(schema, rows, [source for member in members for source in member.sources])
        self._members, self.is_tiled = members, any(member.is_tiled for member in members)

    def __reduce__(self) -> tuple[Any, ...]:
        return JoinedCatalog, (self.schema, self._members)

    def keys(self, rows: np.ndarray) -> list[str]:
        return self._from_each(rows, lambda member, own_rows: member.keys(own_rows))

    def find(self, key: str) -> Iterator[int]:
        return (start + row for start, member in zip(self.starts, self._members) for row in member.find(key))

    def key_hashes(self) -> np.ndarray:
        return np.concatenate([member.key_hashes() for member in self._members])

    def dataset_of(self, row: int) -> str:
        member, row = self._locate(row)
        return member.dataset_of(row)

    def identity(self) -> list[Any]:
        return [entry for member in self._members for entry in member.identity()]

    def value(self, name: str, row: int) -> ShardValue | None:
        member, row = self._locate(row)
        return member.value(name, row)

    def read_values(self, name: str, rows: np.ndarray) -> list[bytes]:
        return self._from_each(rows, lambda member, own_rows: member.read_values(name, own_rows))

    def tile(self, row: int) -> Tile | None:
        member, own_row = self._locate(row)
        tile = member.tile(own_row)
        return tile and tile._replace(first=tile.first + row - own_row)

    def alters(self, name: str) -> bool:
        return any(member.alters(name) for member in self._members)

    def _locate(self, row: int) -> tuple[Catalog, int]:
        number = bisect_right(self.starts, row) - 1
        return self._members[number], row - self.starts[number]

    def _from_each(self, rows: np.ndarray, read: Callable[[Catalog, np.ndarray], list[T]]) -> list[T]:
        numbers = np.searchsorted(self.starts, rows, "right") - 1
        return by_group(numbers, lambda number, places: read(self._members[number], rows[places] - self.starts[number]))

    def _load_cells(self, name: str) -> Column:
        pieces = chain.from_iterable(pieces_of(member.cells(name)) for member in self._members)
        return gather(CELL, self.rows, pieces, self.rows)

    def _load_items(self, name: str) -> Ragged:
        columns = [member.items(name) for member in self._members]
        counts = gather_counts(chain.from_iterable(pieces_of(column.counts) for column in columns), self.rows)
        dtype, length = np.dtype(self.schema[name].item_type), sum(len(column.items) for column in columns)
        pieces = chain.from_iterable(pieces_of(column.items) for column in columns)
        return Ragged(counts, gather(dtype, length, pieces, self.rows))
