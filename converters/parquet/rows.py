"""From one row to a sample's values."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from shardrec import Image, InputError, Mask
from shardrec.conversion import File, Sizes

from ..common.boxes import in_pixels
from .columns import Column
from .fields import Target
from .reading import Chunk, Row

Found = Mapping[Column, File | InputError]  # What the paths of a row's pictures lead to.


@dataclass(slots=True)
class RowReader:
    """Its methods are an item's `load` and `annotate`."""

    targets: Mapping[str, Target]
    chunk: Chunk
    row: int
    found: Found | None
    _fractions: Any = None

    def load(self) -> dict[str, Any]:
        row, values = self.chunk.take(self.row), {}
        for name, (column, _, field, convert) in self.targets.items():
            try:
                value = picture_in(row, column, self.found) if isinstance(field, Image | Mask) else column.value(row)
                values[name] = convert(value) if convert and value is not None else value
            except InputError as error:
                raise error.at(field=name) from None
        return values

    def load_fractions(self) -> dict[str, Any]:
        """As `load`, for boxes that `annotate` will turn into pixels."""
        values = self.load()
        self._fractions = values["boxes"]
        return values

    def annotate(self, sizes: Sizes) -> dict[str, Any]:
        fractions, self._fractions = self._fractions, None
        return {} if fractions is None else in_pixels(fractions, sizes)


def picture_in(row: Row, column: Column, found: Found | None) -> bytes | File | None:
    """The picture's bytes, or else the file that its path leads to."""
    value = column.value(row)
    data, path = (value["bytes"], value.get("path")) if isinstance(value, dict) else (value, value)
    if isinstance(data, bytes):
        return data
    if path is None:
        return None
    file = (found or {}).get(column)
    if isinstance(file, InputError):
        raise file
    if file is None:
        raise InputError(f"the file {path!r} is missing.", hint="Give the folder that holds it as another SOURCE.")
    return file
