"""The columns that describe samples in a block or an index: cells, counts and items."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from enum import IntEnum
from itertools import pairwise
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from shardrec.errors import DamageError, ShardrecError
from shardrec.format.packing import crc, natural
from shardrec.format.zstd import compress, decompress, decompress_pieces
from shardrec.limits import MAX_IMAGE_VALUES
from shardrec.threads import cached_property

_PIECE_BYTES = 512 << 10  # This much stays in the processor's cache.


class Encoding(IntEnum):
    ABSENT = 0
    BYTES = 1  # Anything but pixels. The field's type says what the bytes mean.
    FILE = 2
    JPEG = 3  # A FILE that libjpeg-turbo decodes as it is.
    RAW_TILES = 4
    ZSTD_TILES = 5
    GRADIENT_TILES = 6
    NEWER_FILE = 7  # An AVIF or JPEG 2000 file.
    JPEG_TILES = 8  # A JPEG file's coefficients, from which the file can be rebuilt.


# The encodings that not every version reads. A manifest lists the feature of each one that its dataset uses,
# so that an older version refuses the dataset by that name.
FEATURES = {
    Encoding.NEWER_FILE: "avif-jpeg2000",
    Encoding.JPEG_TILES: "jpeg-tiles",
}


class Cell(NamedTuple):
    """Where one value lies in its shard and, for pixels, their shape and layout."""

    offset: int = 0
    size: int = 0
    crc: int = 0
    height: int = 0
    width: int = 0
    channels: int = 0
    tile_height: int = 0
    tile_width: int = 0
    encoding: int = Encoding.ABSENT
    orientation: int = 1

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.height, self.width, self.channels


CELL = np.dtype(list(zip(Cell._fields, ["<u8", "<u4", "<u4", "<u4", "<u4", "<u2", "<u2", "<u2", "u1", "u1"])))
COUNT = np.dtype("<i4")  # The number of a sample's items, or -1 where the value is absent.
LOOKUP = np.dtype("<u8")  # The CRC of a key, then its row, in 32 bits each.
ROW = np.dtype("<i8")

Table: TypeAlias = dict[str, np.ndarray]
ColumnTypes: TypeAlias = Mapping[str, np.dtype]  # The type of each column.
KEY_COLUMNS: ColumnTypes = {"key/counts": COUNT, "key/items": np.dtype("u1")}
# An update lists, for each of its samples, the numbers of the fields that it changes. A removed sample has no list.
CHANGED = "valid"  # No field can have this name.
CHANGED_COLUMNS: ColumnTypes = {f"{CHANGED}/counts": COUNT, f"{CHANGED}/items": np.dtype("<u4")}


def are_alike(cells: np.ndarray) -> bool:
    """Whether all have one shape, tiling and encoding, which are a cell's last two words."""
    words = cells.view("<u8").reshape(len(cells), -1)[:, 2:]
    return bool((words == words[0]).all())


class Stored(NamedTuple):
    """One encoded value: a payload for the shard, items for the index, both, or (if absent) neither."""

    cell: Cell = Cell()
    payload: bytes = b""
    items: np.ndarray | None = None

    @classmethod
    def of(cls, payload: bytes, encoding: int = Encoding.BYTES, **shape: int) -> "Stored":
        return cls(Cell(0, len(payload), crc(payload), encoding=encoding, **shape), payload)


Record: TypeAlias = Mapping[str, Stored]  # One sample's encoded values, by field.


class Ragged(Sequence[Any]):
    """A number of items for each sample, end to end in `items`. A count of -1 is an absent value, read as None."""

    def __init__(self, counts: np.ndarray, items: Any) -> None:
        self.counts, self.items = counts, items
        fewest = counts.min(initial=1)
        if (np.maximum(counts, 0) if fewest < 0 else counts).sum(dtype=np.int64) != len(items):
            raise DamageError("a column's counts do not add up to its items.")
        self.one_each = fewest == 1 and len(items) == len(counts)

    @classmethod
    def joined(cls, pieces: Sequence["Ragged"]) -> "Ragged":
        return cls(np.concatenate([each.counts for each in pieces]), np.concatenate([each.items[:] for each in pieces]))

    @cached_property
    def starts(self) -> np.ndarray:
        """Where each sample's items start, and where the last one's end."""
        starts = np.zeros(len(self) + 1, np.int64 if len(self.items) >= 2**31 else np.int32)
        np.cumsum(np.maximum(self.counts, 0), dtype=starts.dtype, out=starts[1:])
        return starts

    def __len__(self) -> int:
        return len(self.counts)

    def __getitem__(self, row: Any) -> Any:
        if not isinstance(row, int | np.integer):
            return self.take(row)
        count, row = self.counts[row], row % len(self.counts)
        start = row if self.one_each else self.starts[row]
        return None if count < 0 else self.items[start : start + count]

    def __repr__(self) -> str:
        return f"<{len(self.items):,} items of {len(self):,} samples>"

    def take(self, rows: Any) -> "Ragged":
        counts = np.array(self.counts[rows])
        if self.one_each:
            return Ragged(counts, np.array(self.items[rows]))
        sizes = np.maximum(counts, 0)
        shifts = self.starts[:-1][rows] - (np.cumsum(sizes) - sizes)
        return Ragged(counts, self.items[np.repeat(shifts, sizes) + np.arange(sizes.sum())])

    def where(self, kept: np.ndarray) -> "Ragged":
        """Without the items that are not `kept`."""
        lost = np.bincount(self.owners()[~kept], minlength=len(self))
        return Ragged((self.counts - lost).astype(COUNT), self.items[:][kept])

    def owners(self) -> np.ndarray:
        """For each item, the position of its sample."""
        return np.repeat(np.arange(len(self)), np.maximum(self.counts, 0))

    def texts(self, rows: np.ndarray) -> list[str]:
        """These samples' items, as UTF-8 text."""
        if len(rows) >= 64 and len(self.items):
            # For many rows it is quicker to join the texts with a zero byte after each, decode once, and split.
            sizes = self.counts[rows] + 1
            ends = np.cumsum(sizes)
            shifts = self.starts[rows] - (ends - sizes)
            joined = self.items.take(np.repeat(shifts, sizes) + np.arange(ends[-1]), mode="clip")
            joined[ends - 1] = 0
            texts = str(joined.data[:-1], "utf-8", "replace").split("\0")
            if len(texts) == len(rows):  # Otherwise a text holds a zero byte itself.
                return texts
        data, spans = self.items.data, zip(self.starts[rows].tolist(), self.starts[rows + 1].tolist())
        return [str(data[start:end], "utf-8", "replace") for start, end in spans]

    def key_hashes(self) -> Iterator[int]:
        data = self.items.data
        return (crc(data[start:end]) for start, end in pairwise(self.starts.data))


def tabulate(column_types: ColumnTypes, samples: Sequence[Record]) -> Table:
    """The columns of some samples, with offsets as if their payloads lay end to end from 0, sample by sample."""
    table: Table = {}
    for column, dtype in column_types.items():
        name, _, kind = column.rpartition("/")
        values = [sample[name] for sample in samples]
        if kind == "cells":
            table[column] = np.array([value.cell for value in values], CELL)
        elif kind == "counts":
            table[column] = np.array([-1 if value.items is None else len(value.items) for value in values], COUNT)
        else:
            items = b"".join([value.items.tobytes() for value in values if value.items is not None])
            table[column] = np.frombuffer(items, dtype)
    if cells := cell_columns(table):
        sizes = np.stack([column["size"] for column in cells], axis=1).astype(np.uint64)
        offsets = np.cumsum(sizes).reshape(sizes.shape) - sizes
        for place, cell_column in enumerate(cells):
            cell_column["offset"] = offsets[:, place]
    return table


def cell_columns(table: Table) -> list[np.ndarray]:
    return [values for column, values in table.items() if column.endswith("/cells")]


def features_of(tables: Iterable[Table]) -> frozenset[str]:
    """The features that a reader of these samples needs."""
    columns = (cells["encoding"] for table in tables for cells in cell_columns(table))
    return frozenset(name for column in columns for encoding, name in FEATURES.items() if encoding.value in column)


def needs_upgrade(what: str) -> ShardrecError:
    """The error for something that a later version wrote. It is not damage, so no repair drops it."""
    return ShardrecError(f"this dataset needs {what}.", hint="Upgrade shardrec to read it.")


def join(dtype: np.dtype, pieces: Sequence[np.ndarray]) -> np.ndarray:
    return pieces[0] if len(pieces) == 1 else np.concatenate([np.empty(0, dtype), *pieces])


def pack_column(values: np.ndarray) -> bytes:
    return compress(np.ascontiguousarray(values).reshape(-1).view(np.uint8))


def unpack_column(column: str, dtype: np.dtype, data: bytes, length: int, rows: int) -> np.ndarray:
    _check_length(column, length, rows)
    return _checked(np.frombuffer(decompress(data, natural(length) * dtype.itemsize), dtype))


def unpack_pieces(column: str, dtype: np.dtype, chunks: Iterable[bytes], length: int, rows: int) -> Iterator[Any]:
    """`unpack_column` for a column that is too large to hold whole. Its bytes come in `chunks`."""
    _check_length(column, length, rows)
    piece_bytes = max(_PIECE_BYTES // dtype.itemsize, 1) * dtype.itemsize
    for piece in decompress_pieces(chunks, length * dtype.itemsize, piece_bytes):
        yield _checked(np.frombuffer(piece, dtype))


def _check_length(column: str, length: int, rows: int) -> None:
    if length != rows and not column.endswith("/items"):
        raise DamageError(f"column '{column}' has {length} entries for {rows} samples.")


def _checked(values: np.ndarray) -> np.ndarray:
    if values.dtype == CELL and len(values):
        _check_cells(values)
    return values


def _check_cells(cells: np.ndarray) -> None:
    if (encoding := cells["encoding"].max()) > max(Encoding):
        raise needs_upgrade(f"encoding {encoding}")
    if cells["orientation"].max() > 8:
        raise DamageError("a cell has an unknown orientation.")
    sides = cells["height"], cells["width"], cells["channels"]
    if np.prod([float(side.max()) for side in sides]) > MAX_IMAGE_VALUES:
        largest = (sides[0].astype(np.float64) * sides[1] * sides[2]).max()
        if largest > MAX_IMAGE_VALUES:
            raise DamageError(f"an image claims {largest:,.0f} values, over the limit of {MAX_IMAGE_VALUES:,}.")
