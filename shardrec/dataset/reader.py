"""From rows of a catalog to samples."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from shardrec.codecs import coding
from shardrec.cpus import cores
from shardrec.dataset.tiny import TinyImages
from shardrec.errors import ShardrecError
from shardrec.fields import Boxes, Raster, Schema
from shardrec.format.table import Encoding
from shardrec.index.catalog import Catalog
from shardrec.index.shards import Blob, hold_together
from shardrec.pixels.codecs.tiles import TINY
from shardrec.pixels.window import Window

_TASK_VALUES = 6 << 20  # Work of a few milliseconds hides the cost of handing it to a thread.
_BYTES_IN_FLIGHT = 64 << 20


class Reader:
    """Reads some fields. Those in `full_size` ignore windows; `fills` pad masks."""

    def __init__(
        self, catalog: Catalog, schema: Schema, fills: Mapping[str, Any] | None = None, full_size: Iterable[str] = ()
    ) -> None:
        self.catalog, self.schema, self.full_size = catalog, schema, frozenset(full_size)
        self.fills = {name: field.padding for name, field in schema.items()} | dict(fills or {})
        self.codings = {name: coding(field) for name, field in schema.items()}
        self.rasters = [name for name, field in schema.items() if isinstance(field, Raster)]
        self._tiny = {name: TinyImages(catalog, name, self.codings[name]) for name in self.rasters}
        self._in_shard = {name for name, field in catalog.schema.items() if field.in_shard}

    def stored(self, name: str, row: int) -> Any:
        return self.catalog.blob(name, row) if name in self._in_shard else self.catalog.items(name)[row]

    def sample(
        self,
        row: int,
        window: Window | None = None,
        names: Iterable[str] | None = None,
        outs: Mapping[str, np.ndarray] | None = None,
    ) -> dict[str, Any]:
        """The values of one row. Images and masks are decoded into their entry of `outs`, if they have one."""
        values: dict[str, Any] = {}
        kept: dict[str, Any] = {}
        found = {name: self.stored(name, row) for name in (self.schema if names is None else names)}
        name, stored = next(iter(found.items()), (None, None))
        try:
            if self.catalog.in_flight:
                hold_together(blob for blob in found.values() if isinstance(blob, Blob) and _read_whole(blob, window))
            for name, stored in found.items():
                view = None if name in self.full_size else window
                if stored is None:
                    values[name] = None
                elif name in self.rasters:
                    values[name] = self.codings[name].decode(
                        stored, view, outs.get(name) if outs else None, self.fills[name]
                    )
                elif view and (keep := self._survivors(name, row, view, kept)) is not None:
                    values[name] = self.codings[name].decode_rows(stored, view, keep)
                else:
                    values[name] = self.codings[name].decode(stored, view)
        except ShardrecError as error:
            raise self.blame(error, stored, name, row) from None
        return values

    def blame(self, error: ShardrecError, stored: Any, name: str | None, row: int) -> ShardrecError:
        place = {"key": self.catalog.key(row), "field": name}
        return stored.shard.blame(error, **place) if isinstance(stored, Blob) else error.at(**place)

    def stacks(self, rows: np.ndarray, pixels: bool = True) -> dict[str, np.ndarray]:
        """The fields that can be read for all these rows at once: single values, and tiny images of one shape."""
        stacks = {}
        for name, field in self.schema.items():
            if name not in self._in_shard and not field.per_object:
                column = self.catalog.items(name)
                if len(column.items) == len(column):
                    stacks[name] = column.items[rows]
            elif pixels and name in self.rasters and (stack := self._tiny[name].stack(rows)) is not None:
                stacks[name] = stack
        return stacks

    def samples(self, rows: np.ndarray) -> list[dict[str, Any]]:
        """Whole samples, with their keys."""
        stacks = self.stacks(rows) if len(rows) > 4 else {}
        rest = [name for name in self.schema if name not in stacks]
        others = [self.sample(row, names=rest) for row in rows.tolist()] if rest else []
        columns = [stacks[name] if name in stacks else [other[name] for other in others] for name in self.schema]
        names = "key", *self.schema
        return [dict(zip(names, values)) for values in zip(self.catalog.items("key").texts(rows), *columns)]

    def is_light(self) -> bool:
        """Whether `stacks` is likely to do all the work, which then holds the GIL too much to share among threads."""
        for name, field in self.schema.items():
            if name in self.rasters:
                if self.catalog.shapes(name, slice(1024)).prod(axis=1).max(initial=0) > TINY:
                    return False
            elif field.in_shard or field.per_object:
                return False
        return not self.catalog.in_flight

    def threads(self) -> int:
        """All cores or, where reads wait on a network, as many reads as are worth having in flight."""
        if not (self.catalog.in_flight and self.catalog.rows):
            return 1 if self.is_light() else cores()
        size = sum(self.catalog.cells(name)["size"][:1024].mean() for name in self.rasters)
        return max(cores(), min(self.catalog.in_flight, int(_BYTES_IN_FLIGHT / (size + 1))))

    def task_size(self, rows: np.ndarray, window_pixels: int | None = None) -> int:
        """How many rows like these make one task for a thread."""
        values = 1000.0
        for name in self.rasters:
            shapes = self.catalog.shapes(name, rows[:64])
            values += window_pixels * shapes[:, 2].mean() if window_pixels else shapes.prod(axis=1).mean()
        # Where reads wait on a network, the more that wait at once the better.
        return 1 if self.catalog.in_flight and values > 1e4 else max(int(_TASK_VALUES / values), 1)

    def _survivors(self, name: str, row: int, window: Window, known: dict[str, Any]) -> np.ndarray | None:
        """Which of a field's objects are left in the window, or None if it has no boxes to say."""
        decider = self.schema[name].of or name
        if decider not in known:
            field, known[decider] = self.catalog.schema[decider], None
            if isinstance(field, Boxes) and (boxes := self.stored(decider, row)) is not None:
                known[decider] = field.survivors(boxes, window)
        return known[decider]


def _read_whole(blob: Blob, window: Window | None) -> bool:
    return window is None or blob.cell.encoding < Encoding.RAW_TILES or blob.cell.size < blob.gap
