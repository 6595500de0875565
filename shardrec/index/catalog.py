"""The rows of a dataset, as columns. `StoredCatalog` reads them from a folder, and views make others from that."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from shardrec.fields import Raster, Schema
from shardrec.format.manifest import Manifest
from shardrec.format.table import Ragged
from shardrec.index.columns import Column, sizes_of
from shardrec.index.files import Index
from shardrec.index.values import ShardValue
from shardrec.pixels.window import Size, Window
from shardrec.storage import Store
from shardrec.threads import LoadedOnce


class StoredDataset(NamedTuple):
    """One of the datasets that a catalog's rows come from."""

    store: Store
    manifest: Manifest
    indexes: list[Index]


class Tile(NamedTuple):
    """A row that shows only a part of a stored sample."""

    first: int  # The row of the sample's first tile.
    total: int  # How many tiles the sample has.
    size: Size  # Of the whole sample.
    window: Window  # The crop that the row shows.
    own: tuple[slice, slice]  # The sample's pixels that lie further inside this tile than inside any other.


class Catalog(ABC):
    """Finds values by field and row. Each column is loaded once, when it is first used."""

    is_tiled = False  # Whether any row has a `tile`.

    def __init__(self, schema: Schema, rows: int, sources: Sequence[StoredDataset]) -> None:
        self.schema, self.rows, self.sources = schema, rows, sources
        self._cells, self._items = LoadedOnce(self._load_cells), LoadedOnce(self._load_items)

    def cells(self, name: str) -> Column:
        """Of a field that is kept in shards."""
        return self._cells[name]

    def items(self, name: str) -> Ragged:
        """Of a field that keeps items in the index. For a tile, they are those of its whole sample."""
        return self._items[name]

    def key(self, row: int) -> str:
        return self.keys(np.array([row]))[0]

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

    @abstractmethod
    def keys(self, rows: np.ndarray) -> list[str]: ...

    @abstractmethod
    def find(self, key: str) -> Iterator[int]:
        """The rows with this key: at most one for each source."""

    @abstractmethod
    def key_hashes(self) -> np.ndarray:
        """The CRC of each row's key or, for a tile, of its sample's."""

    @abstractmethod
    def dataset_of(self, row: int) -> str:
        """The id of the dataset that a row comes from."""

    @abstractmethod
    def identity(self) -> list[Any]:
        """Plain values that differ between catalogs of other samples. They are part of a saved loader state."""

    @abstractmethod
    def value(self, name: str, row: int) -> ShardValue | None:
        """None where it is absent."""

    @abstractmethod
    def read_values(self, name: str, rows: np.ndarray) -> list[bytes]:
        """The checked bytes of many small values."""

    def tile(self, row: int) -> Tile | None:
        return None

    def in_sample(self, row: int, window: Window | None) -> Window | None:
        """A window on a row, or None for all of it, as a window on the stored sample."""
        if not (self.is_tiled and (tile := self.tile(row))):
            return window
        return tile.window if window is None else window.inside(tile.window)

    def alters(self, name: str) -> bool:
        """Whether a field's stored bytes and `items`, taken alone, may differ from the values that the rows have."""
        return False

    @abstractmethod
    def _load_cells(self, name: str) -> Column: ...

    @abstractmethod
    def _load_items(self, name: str) -> Ragged: ...
