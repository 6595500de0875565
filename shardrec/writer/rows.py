"""Which row and key each written sample gets: a new one, or that of a sample which gains fields."""

from shardrec.errors import InputError
from shardrec.fields import Boxes, Schema
from shardrec.index.catalog import Catalog
from shardrec.writer.encoder import NEW_SAMPLE, Known

LOST_UNNAMED = "samples lost to damage whose keys are unknown"  # A repair counts these in the dataset's notes.


class NewRows:
    """Gives samples unique keys, after the samples of `existing`.

    The default key counts the samples written before, including those that a repair has since dropped. So a key
    never comes to mean another sample.
    """

    def __init__(self, existing: Catalog | None) -> None:
        self._existing = existing
        self._written: set[str] = set()
        indexes = [index.directory for _, index in existing.parts] if existing else []
        repairs = [index.notes for index in indexes if index.origin.holders]
        self._lost = {key for notes in repairs for note in notes.skipped if (key := str(note.get("key"))).isdecimal()}
        unnamed = sum(notes.counts.get(LOST_UNNAMED, 0) for notes in repairs)
        self._first_number = (existing.rows if existing else 0) + len(self._lost) + unnamed

    def known(self, key: str | None, row: int) -> Known:
        """What the dataset already holds of the sample."""
        return NEW_SAMPLE

    def default_key(self, row: int) -> str:
        return str(self._first_number + row)

    def claim(self, key: str | None, row: int) -> list[str]:
        """The keys of the rows from `row`, which is the commit's next, up to this sample's own."""
        if key is None:
            key = self._free_default_key(row)
        elif self._is_stored(key):
            raise InputError("another sample has this key.", key=key)
        if key in self._written:
            raise InputError("another sample has this key.", key=key)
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

    def __init__(self, existing: Catalog, added: Schema) -> None:
        self._existing, self._may_skip = existing, all(field.optional for field in added.values())

    def known(self, key: str | None, row: int) -> Known:
        existing, row = self._existing, self._row_of(key, row)
        height, width = existing.sizes([row])[0].tolist()
        boxes = {name: existing.items(name)[row] for name, field in existing.schema.items() if isinstance(field, Boxes)}
        counts = {name: None if value is None else len(value) for name, value in boxes.items()}
        return Known((height, width) if height else None, counts)

    def default_key(self, row: int) -> str:
        return self._existing.key(row) if row < self._existing.rows else str(row)

    def claim(self, key: str | None, row: int) -> list[str]:
        own_row = self._row_of(key, row)
        return [*self._skipped(row, own_row), self._existing.key(own_row)]

    def remaining(self, row: int) -> list[str]:
        return self._skipped(row, self._existing.rows)

    def _row_of(self, key: str | None, next_row: int) -> int:
        row = next_row if key is None else next(self._existing.find(key), None)
        if row is None:
            raise InputError("the dataset has no sample with this key.", key=key)
        if row >= self._existing.rows:
            raise InputError(f"the dataset has only {self._existing.rows} samples.")
        return row

    def _skipped(self, start: int, stop: int) -> list[str]:
        if stop < start or (stop > start and not self._may_skip):
            key = self._existing.key(min(start, stop))
            hint = "Write every sample once, in the dataset's order. Only optional fields may skip samples."
            raise InputError("this sample came twice, late or not at all.", key=key, hint=hint)
        return [self._existing.key(row) for row in range(start, stop)]
