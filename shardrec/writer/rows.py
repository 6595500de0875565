"""Which row and key each written sample gets: a new one, or that of a sample which gains fields."""

from bisect import bisect_left
from collections.abc import Container, Sequence

import numpy as np

from shardrec.errors import InputError
from shardrec.fields import Boxes, Schema
from shardrec.index.catalog import StoredDataset
from shardrec.index.files import together
from shardrec.index.stored import StoredCatalog
from shardrec.writer.encoder import NEW_SAMPLE, Known

# A repair counts the first of these in the dataset's notes, and a compaction the second.
LOST_UNNAMED = "samples lost to damage whose keys are unknown"
GONE = "samples removed or lost before the last compaction"


def known_of(existing: StoredCatalog, schema: Schema, row: int) -> Known:
    """What a dataset holds of a sample. `schema` has the fields that it keeps."""
    height, width = existing.sizes([row])[0].tolist()
    boxes = {name: existing.items(name)[row] for name, field in schema.items() if isinstance(field, Boxes)}
    counts = {name: None if value is None else len(value) for name, value in boxes.items()}
    return Known((height, width) if height else None, counts)


def live_row(existing: StoredCatalog, removed: Container[int], key: str) -> int:
    """The row of the sample with this key, which must not be among the `removed` rows."""
    row = next(existing.find(key), None)
    if row is None or row in removed:
        raise InputError("the dataset has no sample with this key.", key=key)
    return row


def samples_ever_written(source: StoredDataset) -> int:
    lost, unnamed = _losses(source)
    return source.manifest.rows + len(lost) + unnamed


def _losses(source: StoredDataset) -> tuple[set[str], int]:
    """Of the samples that have no row any more: the keys that were numbers, and how many have no known key."""
    directories = together(lambda index: index.directory, source.indexes)
    repairs = [directory.notes for directory in directories if directory.origin.holders]
    keys = {key for notes in repairs for note in notes.skipped if (key := str(note.get("key"))).isdecimal()}
    unnamed = sum(notes.counts.get(LOST_UNNAMED, 0) for notes in repairs)
    return keys, unnamed + sum(directory.notes.counts.get(GONE, 0) for directory in directories)


class NewRows:
    """Gives samples unique keys, after the samples of `existing`.

    The default key counts the samples written before, including those that have since been lost or removed. So a
    key never comes to mean another sample.
    """

    def __init__(self, existing: StoredCatalog | None) -> None:
        self._existing = existing
        self._written: set[str] = set()
        self._lost = _losses(existing.sources[0])[0] if existing else set()
        self._first_number = samples_ever_written(existing.sources[0]) if existing else 0

    def position(self, row: int) -> int:
        """How many samples come before this row of the commit."""
        return row

    def known(self, key: str | None, position: int) -> Known:
        """What the dataset already holds of the sample."""
        return NEW_SAMPLE

    def default_key(self, position: int) -> str:
        return str(self._first_number + position)

    def claim(self, key: str | None, row: int) -> list[str]:
        """The keys of the rows from `row`, which is the commit's next, up to this sample's own."""
        if key is None:
            key = self._free_default_key(row)
        elif self._existing and (stored := next(self._existing.find(key), None)) is not None:
            if stored in self._existing.removed():
                hint = f"To free the key, run: shardrec compact {self._existing.store.url}"
                raise InputError("a removed sample has this key.", key=key, hint=hint)
            raise InputError("another sample has this key.", key=key)
        if key in self._written:
            hint = "Keys are unique in a dataset. For joined datasets that share keys, give each sample a new one."
            raise InputError("another sample has this key.", key=key, hint=hint)
        self._written.add(key)
        return [key]

    def remaining(self, row: int) -> list[str]:
        """The keys of the rows that the commit must still hold if it ends before `row`."""
        return []

    def _free_default_key(self, row: int) -> str:
        while (key := self.default_key(row)) in self._lost or self._is_stored(key):
            self._first_number += 1
        return key

    def _is_stored(self, key: str) -> bool:
        return self._existing is not None and next(self._existing.find(key), None) is not None


class ExistingRows:
    """Matches samples with those of `existing`, which gain the fields of `added`. Its methods are `NewRows`'s."""

    def __init__(self, existing: StoredCatalog, added: Schema) -> None:
        self._existing, self._may_skip = existing, all(field.optional for field in added.values())
        self._removed = set(existing.removed().tolist())
        self._live: Sequence[int] = range(existing.rows)
        if self._removed:
            self._live = np.delete(np.arange(existing.rows), list(self._removed)).tolist()

    def position(self, row: int) -> int:
        return bisect_left(self._live, row)

    def known(self, key: str | None, position: int) -> Known:
        return known_of(self._existing, self._existing.schema, self._row_of(key, position))

    def default_key(self, position: int) -> str:
        return self._existing.key(self._live[position]) if position < len(self._live) else str(position)

    def claim(self, key: str | None, row: int) -> list[str]:
        own_row = self._row_of(key, self.position(row))
        return [*self._skipped(row, own_row), self._existing.key(own_row)]

    def remaining(self, row: int) -> list[str]:
        return self._skipped(row, self._existing.rows)

    def _row_of(self, key: str | None, position: int) -> int:
        if key is None:
            if position >= len(self._live):
                raise InputError(f"the dataset has only {len(self._live)} samples.")
            return self._live[position]
        return live_row(self._existing, self._removed, key)

    def _skipped(self, start: int, stop: int) -> list[str]:
        """Samples that an update has removed are always skipped."""
        first = self.position(start)
        if stop < start or (first < self.position(stop) and not self._may_skip):
            key = self._existing.key(stop) if stop < start else self.default_key(first)
            hint = "Write every sample once, in the dataset's order. Only optional fields may skip samples."
            raise InputError("this sample came twice, late or not at all.", key=key, hint=hint)
        return [self._existing.key(row) for row in range(start, stop)]
