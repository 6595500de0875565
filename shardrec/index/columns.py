"""Columns in memory. Those of a large dataset are packed, and unpack only the rows that are asked for."""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np

from shardrec.errors import DamageError
from shardrec.format.table import COUNT, Ragged, join
from shardrec.format.zstd import compress, decompress

LARGE = 1 << 21  # From this many rows on, columns are packed. Unpacking adds some microseconds to each sample.
_PAGE = 128  # How many keys are compressed together.
_PIECE = 1 << 16


class NarrowColumn:
    """Stands in for a 1-D array of integers, or of records of them such as cells.

    Each part of a record is kept in the narrowest type that holds its values, or once if they are all the same.
    Indexing by rows gives an array of the full `dtype`, and indexing by a part's name gives that part as it is kept.
    """

    def __init__(self, dtype: np.dtype, length: int) -> None:
        self.dtype, self._length = dtype, length
        self._parts: dict[str, np.ndarray] = {}
        self._filled = 0  # Memory past this row has never been touched, and so costs nothing yet.

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, rows: Any) -> np.ndarray:
        if isinstance(rows, str):
            return self._parts[rows]
        if not self.dtype.names:
            return self._parts[""][rows].astype(self.dtype)
        taken = {name: part[rows] for name, part in self._parts.items()}
        records = np.empty(taken[self.dtype.names[0]].shape, self.dtype)
        for name, values in taken.items():
            records[name] = values
        return records

    take = __getitem__

    def item(self, row: int) -> tuple[int, ...]:
        return tuple([part.item(row) for part in self._parts.values()])

    def __setitem__(self, rows: slice | np.ndarray, values: np.ndarray) -> None:
        for name in self.dtype.names or [""]:
            own = np.ascontiguousarray(values[name]) if name else values
            if self._make_room(name, int(own.min()), int(own.max())):
                self._parts[name][rows] = own
        self._filled = max(self._filled, rows.stop) if isinstance(rows, slice) else self._length

    def _make_room(self, name: str, low: int, high: int) -> bool:
        """Widen a part so that it can hold these values. Returns False if it is still one value for all rows."""
        full_type = self.dtype[name] if name else self.dtype
        needed = np.min_scalar_type(high if low >= 0 else min(low, -high - 1))
        part = self._parts.setdefault(name, np.broadcast_to(np.array(low, needed), self._length))
        is_constant = not part.flags.writeable
        if is_constant and low == high == part[0]:
            return False
        wide = np.promote_types(part.dtype, needed)
        if is_constant or wide != part.dtype:
            self._parts[name] = np.empty(self._length, wide if wide.itemsize < full_type.itemsize else full_type)
            self._parts[name][: self._filled] = part[: self._filled]
        return True


Column: TypeAlias = np.ndarray | NarrowColumn


def gather(dtype: np.dtype, length: int, pieces: Iterable[np.ndarray], rows: int) -> Any:
    """One column of `length` entries from its consecutive pieces, for a dataset of this many `rows`."""
    if rows < LARGE or not length:
        return join(dtype, list(pieces))
    holds_integers = dtype.names is not None or dtype.kind in "iu"
    return fill(NarrowColumn(dtype, length) if holds_integers else np.empty(length, dtype), pieces)


def fill(column: Any, pieces: Iterable[np.ndarray]) -> Any:
    end = 0
    for piece in filter(len, pieces):
        column[end : end + len(piece)] = piece
        end += len(piece)
    return column


def gather_counts(pieces: Iterable[np.ndarray], rows: int) -> np.ndarray:
    """Counts are always an array. Where they are all the same, it takes no memory."""
    counts = gather(COUNT, rows, pieces, rows)
    if isinstance(counts, NarrowColumn):
        is_constant = not counts[""].flags.writeable
        return np.broadcast_to(counts[:1], rows) if is_constant else counts[:]
    return counts


def pieces_of(column: Column) -> Iterator[np.ndarray]:
    return (column[start : start + _PIECE] for start in range(0, len(column), _PIECE))


def sizes_of(cells: Column, rows: Any) -> np.ndarray:
    """(N, 2): the height and width in these rows."""
    if isinstance(cells, NarrowColumn):
        return np.stack([cells["height"][rows], cells["width"][rows]], axis=1)
    # The two share the third of a cell's four 8-byte words.
    return np.ascontiguousarray(cells.view("<u8")[2::4][rows]).view("<u4").reshape(-1, 2)


class PackedKeys:
    """Stands in for a `Ragged` of keys. Neighbouring keys are much alike, so they are compressed in pages."""

    def __init__(self, counts: np.ndarray, pieces: Iterable[np.ndarray]) -> None:
        self._counts = np.zeros((-(-len(counts) // _PAGE), _PAGE), np.min_scalar_type(counts.max()))
        self._counts.reshape(-1)[: len(counts)] = counts
        self._pages: list[bytes] = []
        page_ends, text, start = self._counts.sum(axis=1, dtype=np.int64).cumsum(), np.empty(0, np.uint8), 0
        for piece in pieces:
            text = np.concatenate([text, piece])  # It holds the bytes from `start` on.
            ends = (page_ends[len(self._pages) : page_ends.searchsorted(start + len(text), "right")] - start).tolist()
            self._pages += [compress(text[first:end]) for first, end in pairwise([0, *ends])]
            text, start = (text[ends[-1] :], start + ends[-1]) if ends else (text, start)
        if len(text) or len(self._pages) != len(page_ends):
            raise DamageError("a column's counts do not add up to its items.")

    def texts(self, rows: np.ndarray) -> list[str]:
        found: list[str] = []
        for start in range(0, len(rows), 4096):
            pages, places = np.divmod(rows[start : start + 4096], _PAGE)
            distinct, numbers = np.unique(pages, return_inverse=True)
            counts = self._counts[distinct].astype(COUNT).ravel()
            items = decompress(b"".join([self._pages[page] for page in distinct.tolist()]), int(counts.sum()))
            found += Ragged(counts, items).texts(numbers * _PAGE + places)
        return found
