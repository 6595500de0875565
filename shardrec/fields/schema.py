"""A dataset's fields, by name and in order."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from shardrec.errors import NotFoundError, ShardrecError, UsageError
from shardrec.fields.arrays import Array
from shardrec.fields.base import Field
from shardrec.fields.labels import Label, Labels
from shardrec.fields.objects import Boxes, Keypoints
from shardrec.fields.opaque import Bytes, Json, Text, plain, utf8
from shardrec.fields.pixels import Image, InstanceMasks, Mask
from shardrec.format.packing import parsing
from shardrec.format.table import CELL, COUNT, KEY_LAYOUT

RESERVED = ("key", "index", "valid", "source_mapping", "source_size")
_TYPES = {
    kind.__name__: kind
    for kind in (Array, Boxes, Bytes, Image, InstanceMasks, Json, Keypoints, Label, Labels, Mask, Text)
}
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
        rasters = [name for kind in (Image, Mask) for name, field in self.items() if isinstance(field, kind)]
        # The field whose size is the sample's: annotations and geometry refer to it.
        self.frame = rasters[0] if rasters else None

    def __getitem__(self, name: str) -> Field:
        if name not in self._fields:
            raise NotFoundError(f"there is no field {name!r}. The fields are: {', '.join(self)}.")
        return self._fields[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._fields)

    def __len__(self) -> int:
        return len(self._fields)

    def items(self) -> Any:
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
            if isinstance(field, InstanceMasks) and self.frame is None:
                raise UsageError("InstanceMasks need an Image or a Mask to give their size.", field=name)

    def check_same(self, other: "Schema") -> None:
        """Refuse to mix samples whose values mean different things. How they are compressed may differ."""
        if set(self) != set(other):
            raise UsageError(f"the fields differ: {', '.join(self)} against {', '.join(other)}.")
        for name, field in self.items():
            ours, theirs = ({"type": type(f).__name__, **f.options(), "codec": None} for f in (field, other[name]))
            for option in ours:
                if ours[option] != theirs[option]:
                    what = "class tables" if option in ("names", "ids", "colors") else "fields"
                    values = f"{ours[option]!r:.200} against {theirs[option]!r:.200}"
                    raise UsageError(f"the {what} differ in {option}: {values}.", field=name)

    def layout(self) -> dict[str, np.dtype]:
        """The index columns of these fields."""
        columns = dict(KEY_LAYOUT)
        for name, field in self.items():
            if field.in_shard:
                columns[f"{name}/cells"] = CELL
            if field.item_type is not None:
                columns |= {f"{name}/counts": COUNT, f"{name}/items": field.item_type}
        return columns

    def specs(self) -> list[dict[str, Any]]:
        """The schema as it is stored."""
        return [{"name": name, "type": type(f).__name__, **plain(f.options())} for name, f in self.items()]

    @classmethod
    def parse(cls, specs: Iterable[Mapping[str, Any]]) -> "Schema":
        fields = {}
        with parsing("schema"):
            for spec in specs:
                options = dict(spec)
                name, kind = options.pop("name"), options.pop("type")
                if kind not in _TYPES:
                    raise ShardrecError(f"this dataset needs field type {kind!r}.", hint="Upgrade shardrec to read it.")
                fields[name] = _TYPES[kind](**options)
            return cls(fields)


def _field(name: str, field: Any) -> Field:
    if not isinstance(name, str) or not utf8(name):
        raise UsageError(f"a field's name must be a string that is not empty, not {name!r}.")
    if isinstance(field, type):
        field = _SHORTHANDS.get(field, field)
    if type(field) not in _TYPES.values():
        raise UsageError(f"{field!r} is not a field.", field=name, hint="Give one such as shardrec.Image(), or int.")
    return field
