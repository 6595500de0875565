"""Some rows and fields of a catalog, and what the index says of them. Code outside this package reads it here."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from shardrec.cpus import cores
from shardrec.dataset.reader import Reader
from shardrec.dataset.selection import Selection
from shardrec.errors import DamageError, MissingFileError, NotFoundError, StorageError, UsageError, whole
from shardrec.fields import Image, Raster, Schema
from shardrec.format.packing import crc
from shardrec.format.table import COUNT, Ragged, Stored
from shardrec.format.values import StoredValue, Unwritten
from shardrec.index.catalog import Catalog
from shardrec.index.files import read_manifest
from shardrec.pixels.codecs.tiles import TINY
from shardrec.threads import LoadedOnce, ahead, cached_property

_PIECE_ROWS = 1 << 18


@dataclass(frozen=True, eq=False)
class View:
    """What a `Dataset` shows. Arrays have one entry for each position, and only `stored` and `reader` read shards."""

    catalog: Catalog
    selection: Selection
    schema: Schema
    splits: int = 0  # How many calls of `split` led to it.

    def __len__(self) -> int:
        return len(self.selection)

    def take(self, where: Any) -> "View":
        """By a slice, positions or booleans."""
        return replace(self, selection=self.selection.take(where))

    def select(self, names: Iterable[str]) -> "View":
        return replace(self, schema=self.schema.select(names))

    # The whole stored dataset.

    @property
    def path(self) -> str:
        return ", ".join(source.store.url for source in self.catalog.sources)

    @property
    def stored_schema(self) -> Schema:
        """With the fields that are not selected. Its `size_field` gives the samples' sizes."""
        return self.catalog.schema

    @property
    def stored_samples(self) -> int:
        return sum(source.manifest.samples for source in self.catalog.sources)

    @property
    def shard_count(self) -> int:
        return sum(part.shards for source in self.catalog.sources for part in source.manifest.parts)

    @property
    def fingerprint(self) -> int:
        """Differs between views that hold other samples. Saved loader states hold it, so it must not change."""
        return crc(repr(self.catalog.identity()).encode(), self.selection.fingerprint())

    def check_still_there(self) -> None:
        """Raise if the dataset has been deleted or overwritten since it was opened."""
        for store, opened, _ in self.catalog.sources:
            try:
                is_same = read_manifest(store)[0].dataset == opened.dataset
            except MissingFileError:
                is_same = False
            except DamageError:  # The manifest is hurt, which shows nothing about the shards.
                is_same = True
            if not is_same:
                cause = "the dataset has been deleted or overwritten since it was opened."
                raise StorageError(cause, file=store.url, hint="Open it again.")

    # Columns of the index.

    def load_columns(self) -> None:
        """Load all that reading needs now, so that forked workers do not each load it for themselves."""
        if len(self):
            row = self.selection.row(0)
            self.catalog.key(row)
            for name, field in self.schema.items():
                (self.catalog.cells if field.in_shard else self.catalog.items)(name)

    def pieces(self) -> Iterator["View"]:
        """This view in consecutive parts, for working through the columns of a large one in little memory."""
        return (self.take(slice(start, start + _PIECE_ROWS)) for start in range(0, max(len(self), 1), _PIECE_ROWS))

    def cells(self, name: str) -> np.ndarray:
        """Of a field that is kept in shards."""
        return self.catalog.cells(name)[self.selection.indexer]

    def cell_part(self, name: str, part: str) -> np.ndarray:
        """One part of `cells`, such as "height", in any type that holds it."""
        return self.catalog.cells(name)[part][self.selection.indexer]

    def items(self, name: str) -> Ragged:
        """Of a field that keeps items in the index. Those of tiles are worked out, for a mask by reading it."""
        if self.catalog.is_tiled and self.catalog.alters(name):
            return self._tile_items[name]
        return self.catalog.items(name).take(self.selection.indexer)

    def counts(self, name: str) -> np.ndarray:
        """How many items each sample has, or -1 where the value is absent."""
        if self.catalog.is_tiled:
            return self.items(name).counts
        return self.catalog.items(name).counts[self.selection.indexer]

    def present(self, name: str) -> np.ndarray:
        """Whether each sample has a value."""
        if self.stored_schema[name].in_shard:
            return self.cell_part(name, "encoding") > 0
        return self.catalog.items(name).counts[self.selection.indexer] >= 0

    def sizes(self) -> np.ndarray:
        """(N, 2): the size of each sample's image or, lacking one, of its mask. Zeros if it has neither."""
        return self.catalog.sizes(self.selection.indexer)

    def shapes(self, name: str) -> np.ndarray:
        """The shapes that reading gives an image or a mask. Zeros where it is absent."""
        return self.reader.shapes(name, self.selection.indexer)

    def channels(self, name: str) -> tuple[int, int]:
        """The fewest and the most channels that an image field has when read."""
        if stated := self.schema[name].dims[2]:
            return stated, stated
        counts = self.cell_part(name, "channels")
        present = counts if counts.all() else counts[counts > 0]
        return (int(present.min()), int(present.max())) if len(present) else (1, 1)

    # Single samples.

    def row_of(self, where: int | str) -> int:
        """The row of a position or a key."""
        if not isinstance(where, str):
            return self.selection.row(whole("a position", where))
        rows = [row for row in self.catalog.find(where) if self.selection.holds(row)]
        if not rows:
            raise NotFoundError("there is no sample with this key.", file=self.path, key=where)
        if len(rows) > 1 and len(set(map(self.catalog.dataset_of, rows))) > 1:
            hint = "Index by position, or look the key up in one of the datasets."
            raise UsageError("several of the joined datasets have this key.", file=self.path, key=where, hint=hint)
        return rows[0]

    def stored(self, row: int, name: str) -> StoredValue | None:
        """The bytes of a value that is kept in a shard, as this view shows it. None if it is absent."""
        if self.catalog.alters(name):
            return Unwritten(anew) if (anew := self.stored_anew(row, name)).cell.encoding else None
        return self.catalog.value(name, row)

    def stored_anew(self, row: int, name: str) -> Stored:
        """A value that this view alters, as a writer would store it."""
        field = self.stored_schema[name]
        if field.per_object and not self.catalog.is_tiled and (stored := self.catalog.value(name, row)):
            return field.encode(field.load(stored))  # Polygons stay polygons.
        if (value := self.stored_reader.sample(row, names=[name])[name]) is None:
            return Stored()
        (height, width), *_ = self.catalog.sizes([row]).tolist()
        return field.encode(field.check(value, (height, width)))

    @cached_property
    def _tile_items(self) -> LoadedOnce[str, Ragged]:
        return LoadedOnce(self._load_tile_items)

    def _load_tile_items(self, name: str) -> Ragged:
        field, rows = self.stored_schema[name], self.selection.array().tolist()
        threads = self.threads() if field.in_shard else 1
        found = list(ahead(lambda row: self.stored_anew(row, name).items, rows, threads))
        counts = np.array([-1 if items is None else len(items) for items in found], COUNT)
        return Ragged(counts, np.concatenate([np.empty(0, field.item_type), *(x for x in found if x is not None)]))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_tile_items"}

    # Reading.

    @cached_property
    def reader(self) -> Reader:
        return Reader(self.catalog, self.schema)

    @cached_property
    def stored_reader(self) -> Reader:
        """It also reads the fields that are not selected."""
        return Reader(self.catalog, self.stored_schema)

    @cached_property
    def is_tiny(self) -> bool:
        """Whether all the fields are single numbers or tiny images, which are read for many rows at once."""
        for name, field in self.schema.items():
            if not isinstance(field, Raster):
                if field.in_shard or field.per_object:
                    return False
                continue
            # The first rows settle it for most datasets.
            for rows in self.take(slice(64)), self:
                largest = [int(rows.cell_part(name, side).max(initial=0)) for side in ("height", "width", "channels")]
                if math.prod(largest) * np.dtype(field.dtype).itemsize > TINY or self.catalog.alters(name):
                    return False
        return True

    @cached_property
    def parallel_reads(self) -> int:
        """How many samples are worth reading at once, whatever the cores. It is 1 where reads do not wait."""
        return max(source.store.parallel_reads(0) for source in self.catalog.sources)

    def threads(self) -> int:
        """How many threads reading can keep busy. Read-ahead's budget in bytes may leave some unstarted."""
        return max(cores(), self.parallel_reads)

    def check_one_size(self, names: Iterable[str], who_needs: str, hint: str = "Select other fields.") -> None:
        """Refuse a sample that has no size, or of whose fields `names` one has another."""
        others = [name for name in names if name != self.stored_schema.size_field]
        for piece in self.pieces():
            sizes = piece.sizes()
            if not sizes.all():
                key = self.catalog.key(piece.row_of(int(sizes.min(axis=1).argmin())))
                raise UsageError(f"{who_needs} an image or a mask, and this sample has none.", key=key)
            for name in others:
                own = piece.catalog.shapes(name, piece.selection.indexer, 2)
                if (differs := ((own != sizes) & (own > 0)).any(axis=1)).any():
                    key = self.catalog.key(piece.row_of(int(differs.argmax())))
                    raise UsageError(
                        "it differs in size from the sample's first image.", key=key, field=name, hint=hint
                    )

    def check_size_field(self, name: str | None) -> None:
        """Refuse to let annotations refer to another image than their own, unless it is just as large."""
        own = self.stored_schema.size_field
        annotated = any(field.spatial and not isinstance(field, Image) for field in self.schema.values())
        if not (annotated and own and name) or name == own:
            return
        if not np.array_equal(self.catalog.shapes(name, self.selection.indexer, 2), self.sizes()):
            raise UsageError(f"its annotations belong to {own!r}, and would be taken for {name!r}'s.", file=self.path)
