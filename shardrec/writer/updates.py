"""Changes to samples that a dataset has, checked against the values that stay."""

from array import array
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from shardrec.errors import DamageError, InputError, MissingFileError, UsageError
from shardrec.fields import Boxes, Field, Raster, Schema
from shardrec.format.table import CHANGED, Record, Stored
from shardrec.index.stored import StoredCatalog
from shardrec.pixels.window import Size
from shardrec.writer.encoder import Encoder, Known, stored_key
from shardrec.writer.rows import known_of, live_row


class _Tied(NamedTuple):
    """What ties a sample's values together, as this update has left them so far.

    A mask must have its image's size, and labels a row for each box. So the image or the boxes can change in
    those respects only together with every such value that the sample has.
    """

    known: Known  # Its size, and the number of boxes in each of its Boxes fields.
    present: frozenset[str]  # Its values that give those, or depend on them.
    rewritten: frozenset[str] = frozenset()  # Those that this update has changed.


class Updates:
    """`schema` is the dataset's afterwards, and `added` names its new fields. `rows` has the row of each change."""

    def __init__(self, existing: StoredCatalog, schema: Schema, added: list[str], exif: str) -> None:
        self.rows = array("q")
        self._existing, self._encoder = existing, Encoder(schema, exif, partial=True)
        self._stored = Schema({name: field for name, field in schema.items() if name not in added})
        self._numbers = {name: number for number, name in enumerate(schema)}
        self._absent = dict.fromkeys(schema, Stored())
        self._tied_fields = frozenset(name for name, field in schema.items() if field.spatial or field.of)
        self._tied: dict[int, _Tied] = {}  # By row, where this update has changed one of those fields.
        self._removed = set(existing.removed().tolist())
        self._unwritten = {name: np.ones(existing.rows, bool) for name in added if not schema[name].optional}
        self._check_size_field(schema)

    def change(self, key: str, values: dict[str, Any]) -> dict[str, Any]:
        """Accept some values of a sample, and return those that have to be stored, checked."""
        row = self._row_of(key)
        if self._tied_fields.isdisjoint(values):
            checked, _ = self._encoder.check(values, None)
        else:
            checked = self._change_tied(row, values)
        for name in self._unwritten.keys() & checked.keys():
            self._unwritten[name][row] = False
        self.rows.append(row)
        return checked

    def record(self, key: str, checked: Mapping[str, Any]) -> Record:
        """What a shard holds of a change. Any thread may call this."""
        numbers = np.array([self._numbers[name] for name in checked], "<u4")
        return self._absent | self._encoder.encode(checked, key) | {CHANGED: Stored(items=numbers)}

    def remove(self, key: str) -> Record:
        row = self._row_of(key)
        self._removed.add(row)
        self.rows.append(row)
        return self._absent | {"key": stored_key(key), CHANGED: Stored()}

    def check_complete(self) -> None:
        for name, unwritten in self._unwritten.items():
            unwritten[list(self._removed)] = False
            if unwritten.any():
                key = self._existing.key(int(unwritten.argmax()))
                hint = "Write a new field for every sample, or declare it with optional=True."
                raise InputError("the value is missing.", key=key, field=name, hint=hint)

    def _row_of(self, key: str) -> int:
        if not isinstance(key, str):
            raise InputError(f"a sample is named by its key, which is a string, not by {key!r}.")
        return live_row(self._existing, self._removed, key)

    def _change_tied(self, row: int, values: dict[str, Any]) -> dict[str, Any]:
        before, schema = self._tied.get(row) or self._tied_as_stored(row), self._encoder.schema
        same = [name for name in values if name not in before.rewritten and self._is_stored(row, name, values[name])]
        given = {name: value for name, value in values.items() if name not in same}
        # A new first image gives the sample its size, and new boxes give it its number of objects.
        objects = dict(before.known.objects)
        objects |= {name: None for name, value in given.items() if name in objects and value is None}
        known = Known(None if given.get(schema.size_field or "") is not None else before.known.size, objects)
        opened, sizes = self._encoder.open(given, known=known)
        checked, _ = self._encoder.check(opened, sizes, known)

        tied = {name: value for name, value in checked.items() if name in self._tied_fields}
        counts = {name: len(value) for name, value in tied.items() if name in objects and value is not None}
        after = Known(sizes and sizes.stored, objects | counts)
        staying = before.present - tied.keys()
        misfits = {name: cause for name in sorted(staying) if (cause := _misfit(schema[name], before.known, after))}
        for name, cause in misfits.items():
            raise InputError(cause, field=name, hint=f"Write {', '.join(misfits)} too, in the same call.")
        present = staying | {name for name, value in tied.items() if value is not None}
        self._tied[row] = _Tied(after, present, before.rewritten | tied.keys())
        return checked

    def _tied_as_stored(self, row: int) -> _Tied:
        existing, known = self._existing, known_of(self._existing, self._stored, row)
        boxes = {name: None for name, field in self._encoder.schema.items() if isinstance(field, Boxes)}
        present = [
            name
            for name in self._tied_fields.intersection(self._stored)
            if (existing.value(name, row) if self._stored[name].in_shard else existing.items(name)[row]) is not None
        ]
        return _Tied(known._replace(objects=boxes | dict(known.objects)), frozenset(present))

    def _is_stored(self, row: int, name: str, value: Any) -> bool:
        """Whether these are the very pixels that reading gives, as when a whole sample is written back."""
        field = self._stored.get(name)
        if field is None or field.height_axis is None or not isinstance(value, np.ndarray):
            return False
        stored = self._existing.value(name, row)
        if stored and value.shape[field.height_axis :][:2] == stored.cell.shape[:2]:
            with suppress(DamageError, MissingFileError):
                return np.array_equal(field.read(stored), value, equal_nan=value.dtype.kind == "f")
        return False

    def _check_size_field(self, schema: Schema) -> None:
        """Refuse to let annotations come to refer to another image than their own, unless it is just as large."""
        existing, old, new = self._existing, self._existing.schema.size_field, schema.size_field
        if not (new and new != old and new in self._stored and any(map(_refers_to_image, self._stored.values()))):
            return
        is_image = not _refers_to_image(schema[new])
        if is_image and not np.array_equal(existing.shapes(new, slice(None), 2), existing.sizes(slice(None))):
            raise UsageError(f"the annotations belong to {old!r}, and would be taken for {new!r}'s.")


def _misfit(field: Field, before: Known, after: Known) -> str | None:
    """Why a value that stays would no longer suit its sample."""
    if field.of and before.objects[field.of] != after.objects[field.of]:
        return f"it has {before.objects[field.of]} rows, and {field.of!r} would have {after.objects[field.of]}."
    if _refers_to_image(field) and before.size and before.size != after.size:
        return f"it is of an image of {_sides(before.size)}, not {_sides(after.size)}."
    return None


def _refers_to_image(field: Field) -> bool:
    return field.spatial and not (isinstance(field, Raster) and field.has_own_size)


def _sides(size: Size | None) -> str:
    return f"{size[0]}x{size[1]}" if size else "no size"
