"""A dataset's fields, by name and in order."""

import dataclasses
from collections.abc import ItemsView, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from shardrec.errors import NotFoundError, UsageError
from shardrec.fields import types
from shardrec.fields.base import Field
from shardrec.fields.opaque import plain, utf8
from shardrec.fields.raster import Raster
from shardrec.fields.types import Array, Boxes, Bytes, InstanceMasks, Json, Text
from shardrec.format.packing import parsing
from shardrec.format.table import CELL, COUNT, KEY_COLUMNS, needs_upgrade

RESERVED = ("key", "index", "valid", "source_mapping", "source_size")
FIELD_TYPES: dict[str, type[Field]] = {name: kind for name, kind in vars(types).items() if isinstance(kind, type)}
_SHORTHANDS: dict[Any, Field] = {
    bool: Array("bool"),
    int: Array("int64"),
    float: Array("float64"),
    str: Text(),
    bytes: Bytes(),
    dict: Json(),
    list: Json(),
}


class Schema(Mapping[str, Field]):
    """Fields by name. `int`, `float`, `bool`, `str`, `bytes`, `dict` and `list` stand for the obvious fields."""

    def __init__(self, fields: Mapping[str, Any]) -> None:
        if not isinstance(fields, Mapping):
            raise UsageError("a schema is a dict of fields, such as {'image': shardrec.Image()}.")
        self._fields = {name: _field(name, field) for name, field in fields.items()}
        rasters = {name: field for name, field in self.items() if isinstance(field, Raster)}
        # The field that gives a sample's size, to which its annotations refer: the first image, or else the first mask.
        self.size_field = min(rasters, key=lambda name: not rasters[name].has_own_size, default=None)

    def __getitem__(self, name: str) -> Field:
        if name not in self._fields:
            raise NotFoundError(f"there is no field {name!r}. The fields are: {', '.join(self)}.")
        return self._fields[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._fields)

    def __len__(self) -> int:
        return len(self._fields)

    def __dir__(self) -> list[str]:
        return dir(Mapping)

    def items(self) -> ItemsView[str, Field]:
        return self._fields.items()

    def __repr__(self) -> str:
        return repr(self._fields)

    def select(self, names: Iterable[str]) -> "Schema":
        return Schema({name: self[name] for name in names})

    def check_complete(self) -> None:
        """Refuse what cannot be the whole schema of a stored dataset."""
        if not self:
            raise UsageError("a schema needs at least one field.")
        for name, field in self.items():
            if name in RESERVED or any(name in (f"{other}_shape", f"{other}_present") for other in self):
                raise UsageError("batches use this name, so a schema cannot.", field=name)
            if field.of is not None and not isinstance(self.get(field.of), Boxes):
                hint = "Add one, name another with of=, or give of=None."
                raise UsageError(f"it belongs to {field.of!r}, which is not a Boxes field.", field=name, hint=hint)
            if isinstance(field, InstanceMasks) and self.size_field is None:
                raise UsageError("InstanceMasks need an Image or a Mask to give their size.", field=name)

    def check_same(self, other: "Schema") -> None:
        """Refuse to mix samples whose values mean different things. How they are compressed may differ."""
        if set(self) != set(other):
            shared = ", ".join(repr(name) for name in self if name in other)
            cause = f"the fields differ: {', '.join(self)} against {', '.join(other)}."
            raise UsageError(cause, hint=f"Both have {shared}." if shared else None)
        for name, field in self.items():
            if type(field) is not type(other[name]):
                raise UsageError(f"the fields differ in type: {field!r} against {other[name]!r}.", field=name)
            for option in dataclasses.fields(field):
                ours, theirs = getattr(field, option.name), getattr(other[name], option.name)
                if ours != theirs and option.compare and option.name != "codec":
                    what = "class tables" if option.name in ("names", "ids", "colors") else "fields"
                    cause = f"the {what} differ in {option.name}: {ours!r:.200} against {theirs!r:.200}."
                    raise UsageError(cause, field=name)

    def column_types(self) -> dict[str, np.dtype]:
        """The index columns of these fields."""
        columns = dict(KEY_COLUMNS)
        for name, field in self.items():
            if field.in_shard:
                columns[f"{name}/cells"] = CELL
            if field.item_type is not None:
                columns |= {f"{name}/counts": COUNT, f"{name}/items": field.item_type}
        return columns

    def as_json(self) -> list[dict[str, Any]]:
        """The schema as it is stored."""
        return [{"name": name, "type": type(f).__name__, **plain(f.options())} for name, f in self.items()]

    @classmethod
    def parse(cls, specs: Iterable[Mapping[str, Any]]) -> "Schema":
        fields = {}
        with parsing("schema"):
            for spec in specs:
                options = dict(spec)
                name, kind = options.pop("name"), options.pop("type")
                if kind not in FIELD_TYPES:
                    raise needs_upgrade(f"field type {kind!r}")
                if unknown := options.keys() - {option.name for option in dataclasses.fields(FIELD_TYPES[kind])}:
                    raise needs_upgrade(f"the option {min(unknown)!r} of {kind}")
                fields[name] = FIELD_TYPES[kind](**options)
            return cls(fields)


def _field(name: str, field: Any) -> Field:
    if not isinstance(name, str) or not utf8(name):
        raise UsageError(f"a field's name must be a string that is not empty, not {name!r}.")
    if isinstance(field, type):
        field = _SHORTHANDS.get(field, field)
    if type(field) not in FIELD_TYPES.values():
        hint = "Give one such as shardrec.Image(), or int. Every reader must know a type, so subclasses cannot serve."
        raise UsageError(f"{field!r} is not a field.", field=name, hint=hint)
    return field
