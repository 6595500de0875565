"""From rows of a catalog to values."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from shardrec.dataset.tiny import TinyImages
from shardrec.errors import DamageError, MissingFileError, ShardrecError
from shardrec.fields import Boxes, InstanceMasks, Raster, Schema
from shardrec.fields.base import Survivors
from shardrec.fields.raster import SharedPixels
from shardrec.index.catalog import Catalog
from shardrec.index.values import SMALL_VALUE, ShardValue, fetch_together
from shardrec.pixels.codecs import CODEC_OF
from shardrec.pixels.drawing import Cutouts
from shardrec.pixels.window import Window

_SMALLEST_OUTLINE = 32  # About the fewest bytes that one object's mask is stored in.


class Costs(NamedTuple):
    """The bytes that reading each of some rows takes."""

    result: np.ndarray  # Of its decoded values.
    working: np.ndarray  # Besides, while it is being read.


class Reader:
    """Reads the fields of `schema`. Windows leave those in `full_size` alone, and pad pixels with their `fills`.

    Each of `filters` says which objects stay, of those that a window leaves.
    """

    def __init__(
        self,
        catalog: Catalog,
        schema: Schema,
        fills: Mapping[str, Any] | None = None,
        full_size: Collection[str] = (),
        filters: Sequence[Callable[[Survivors, Window], np.ndarray]] = (),
    ) -> None:
        self._filters = filters
        self._catalog, self._fields, self._full_size = catalog, dict(schema), full_size
        self.size_field = catalog.schema.size_field
        self._fills = {name: field.fill for name, field in schema.items()} | dict(fills or {})
        self._in_shard = {name for name, field in catalog.schema.items() if field.in_shard}
        self._reads_wait = any(source.store.reads_wait for source in catalog.sources)
        self._rasters = {name: field for name, field in schema.items() if isinstance(field, Raster)}
        self._tiny = {name: TinyImages(catalog, name, field) for name, field in self._rasters.items()}
        self._altered = set(filter(catalog.alters, schema))

    def sample(
        self,
        row: int,
        window: Window | None = None,
        names: Iterable[str] | None = None,
        outs: Mapping[str, np.ndarray] | None = None,
        pad: bool = True,
        shared: Mapping[str, SharedPixels] | None = None,
    ) -> dict[str, Any]:
        """The values of one row, or only those of `names`. An absent value is None.

        Pixels are drawn into their entry of `outs`, if they have one. Without `pad`, the rest of an image's or a
        mask's entry is left alone. `shared` has what `decode_for` gave for this row.
        """
        names, shared = self._fields if names is None else names, shared or {}
        whole = None
        if self._catalog.is_tiled:
            window, whole = self._catalog.in_sample(row, window), self._catalog.in_sample(row, None)
        found: dict[str, Any] = {name: shared.get(name) or self._find(name, row) for name in names}
        values: dict[str, Any] = dict.fromkeys(found)
        survivors: dict[str, Survivors | None] = {}
        name, stored = next(iter(found.items()), (None, None))  # What an error before the loop is blamed on.
        try:
            if self._reads_wait:
                in_shards = [value for value in found.values() if isinstance(value, ShardValue)]
                fetch_together([value for value in in_shards if window is None or _is_read_whole(value)])
            for name, stored in found.items():
                if stored is None:
                    continue
                own_window = whole if name in self._full_size else window
                out = outs.get(name) if outs else None
                if name in self._rasters:
                    if pad or out is None:
                        values[name] = self._rasters[name].render(stored, own_window, self._fills[name], out)
                    elif own_window:
                        self._rasters[name].draw(stored, own_window, out)
                    continue
                field = self._fields[name]
                left = self._survivors(name, row, own_window, survivors) if own_window else None
                if isinstance(field, InstanceMasks) and isinstance(stored, ShardValue):
                    values[name] = field.render(stored, own_window, left, out)
                else:
                    values[name] = field.read(stored, own_window, left)
        except ShardrecError as error:
            raise self.blame(error, stored, name, row) from None
        return values

    def cutouts(self, name: str, rows: np.ndarray, axes: np.ndarray) -> Cutouts | None:
        """What windows need of many images at once, if their codec can. One that fails is left for `sample`."""

        def read(number: int) -> bytes:
            try:
                return stored.read() if (stored := self._catalog.value(name, rows.item(number))) else b""
            except (DamageError, MissingFileError):
                return b""
            except ShardrecError as error:
                raise self.blame(error, None, name, rows.item(number)) from None

        if name in self._altered or name not in self._rasters:
            return None
        return self._rasters[name].read_cutouts(self._catalog.cells(name).take(rows), read, axes)

    def decode_for(self, row: int, windows: Sequence[Window | None], names: Collection[str]) -> dict[str, SharedPixels]:
        """A row's images and masks, decoded once for several windows. One that fails is left for `sample` to report."""
        shared, windows = {}, [self._catalog.in_sample(row, window) for window in windows]
        for name, field in self._rasters.items():
            if name in names and name not in self._full_size and (stored := self._catalog.value(name, row)):
                with suppress(ShardrecError):
                    shared[name] = field.decode_for(stored, windows)
        return shared

    def count_objects(self, name: str, row: int, window: Window | None) -> int:
        """How many objects `sample` gives a field that belongs to boxes, from the index alone."""
        window = self._catalog.in_sample(row, None if name in self._full_size else window)
        if window and (left := self._survivors(name, row, window, {})):
            return int(np.count_nonzero(left.kept))
        return max(int(self._catalog.items(self._fields[name].of).counts[row]), 0)

    def column(self, name: str, rows: np.ndarray) -> np.ndarray | None:
        """A field's whole values as one array, if they can be read at once: single values, or tiny images alike."""
        if name in self._altered:
            return None
        if name in self._tiny:
            return self._tiny[name].stack(rows)
        if name in self._in_shard or self._fields[name].per_object:
            return None
        column = self._catalog.items(name)
        if column.one_each:
            return column.items[rows]
        return column.items[column.starts[rows]] if (column.counts[rows] == 1).all() else None

    def samples(self, rows: np.ndarray) -> list[dict[str, Any]]:
        """Whole samples, with their keys."""
        columns: dict[str, Any] = {name: self.column(name, rows) if len(rows) > 4 else None for name in self._fields}
        if remaining := [name for name, column in columns.items() if column is None]:
            singly = [self.sample(row, names=remaining) for row in rows.tolist()]
            columns |= {name: [sample[name] for sample in singly] for name in remaining}
        names = "key", *columns
        return [dict(zip(names, values)) for values in zip(self.keys(rows), *columns.values())]

    def keys(self, rows: np.ndarray) -> list[str]:
        return self._catalog.keys(rows)

    def sizes(self, rows: np.ndarray) -> np.ndarray:
        return self._catalog.sizes(rows)

    def shapes(self, name: str, rows: np.ndarray | slice) -> np.ndarray:
        """The shapes of an image's or a mask's whole values. Zeros where it is absent."""
        dims = self._fields[name].dims
        shapes = self._catalog.shapes(name, rows, len(dims))
        if len(dims) == 3 and dims[2]:
            shapes[shapes[:, 2] > 0, 2] = dims[2]
        return shapes

    def costs(
        self,
        rows: np.ndarray,
        windowed: bool = False,
        output_pixels: np.ndarray | int | None = None,
        dtypes: Mapping[str, Any] | None = None,
    ) -> Costs:
        """An estimate from the index. `output_pixels` and `dtypes` are the outputs' own, where those differ."""
        result, working = np.zeros(len(rows), np.int64), np.zeros(len(rows), np.int64)
        for name, field in self._fields.items():
            if name not in self._in_shard:  # The index holds it already, and its rows are small.
                continue
            cells = self._catalog.cells(name).take(rows)
            working += cells["size"]
            if field.height_axis is None:
                result += cells["size"]
                continue
            pixel_bytes = self._planes(name, rows, cells) * np.dtype((dtypes or {}).get(name, field.dtype)).itemsize
            source_pixels = np.multiply(cells["height"], cells["width"], dtype=np.int64)
            if output_pixels is None or name in self._full_size:
                result += source_pixels * pixel_bytes
            else:  # Without a window, an image may be larger than the one that gives the sample's size.
                result += (output_pixels if windowed else np.maximum(output_pixels, source_pixels)) * pixel_bytes
            if windowed:  # A window may need its whole source decoded first. Objects' masks are drawn one at a time.
                working += source_pixels * (1 if field.per_object else pixel_bytes)
        return Costs(result, working)

    def blame(self, error: ShardrecError, stored: object, name: str | None, row: int) -> ShardrecError:
        """Add the file, the sample and the field to an error."""
        place = {"key": self._catalog.key(row), "field": name}
        return stored.shard.blame(error, **place) if isinstance(stored, ShardValue) else error.at(**place)

    def _find(self, name: str, row: int) -> ShardValue | np.ndarray | None:
        return self._catalog.value(name, row) if name in self._in_shard else self._catalog.items(name)[row]

    def _planes(self, name: str, rows: np.ndarray, cells: np.ndarray) -> np.ndarray | int:
        """How many numbers a pixel has in each row: one for each channel, or for each object."""
        field = self._fields[name]
        if not field.per_object:
            return 1 if len(field.dims) == 2 else field.dims[2] or cells["channels"].astype(np.int64)
        if field.of:
            return np.maximum(self._catalog.items(field.of).counts[rows], 0)
        return cells["size"] // _SMALLEST_OUTLINE + 1

    def _survivors(self, name: str, row: int, window: Window, known: dict[str, Survivors | None]) -> Survivors | None:
        """Which of a field's objects the window leaves, or None if it has no boxes to say. `known` is a cache."""
        boxes_name = self._fields[name].of or name
        if boxes_name not in known:
            field = self._catalog.schema[boxes_name]
            known[boxes_name] = None
            if isinstance(field, Boxes) and (boxes := self._catalog.items(boxes_name)[row]) is not None:
                known[boxes_name] = left = field.survivors(boxes, window)
                for keeps in () if name in self._full_size else self._filters:
                    left.kept[~keeps(left, window)] = False
        return known[boxes_name]


def _is_read_whole(value: ShardValue) -> bool:
    """Whether all of a value's bytes are read even for a window."""
    codec = CODEC_OF.get(value.cell.encoding)
    return codec is None or not codec.reads_regions or value.cell.size <= max(SMALL_VALUE, value.shard.store.gap)
