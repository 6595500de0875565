"""Class labels and their tables."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from shardrec.errors import InputError, UsageError
from shardrec.fields.arrays import Numbers
from shardrec.fields.base import Field, name_list
from shardrec.pixels.window import Size
from shardrec.threads import cached_property


@dataclass(frozen=True, repr=False)
class Classes(Field):
    """A class table: label i is `names[i]`, was `ids[i]` in the source, and is drawn in `colors[i]`."""

    names: Sequence[str] | None = None
    _: KW_ONLY
    ids: Sequence[int | str] | None = None
    colors: Sequence[Sequence[int]] | None = None

    def _check_table(self) -> None:
        if self.names is not None:
            self._set(names=name_list(self.names))
        if self.ids is not None:
            self._set(ids=tuple(id if isinstance(id, str) else int(id) for id in self.ids))
        if self.colors is not None:
            colors = tuple(tuple(map(int, color)) for color in self.colors)
            if any(len(color) != 3 or not 0 <= min(color) <= max(color) <= 255 for color in colors):
                raise UsageError("each of colors must be (red, green, blue), from 0 to 255.")
            self._set(colors=colors)
        if len({len(column) for column in (self.names, self.ids, self.colors) if column is not None}) > 1:
            raise UsageError("names, ids and colors must be equally long.")

    def label(self, name: str) -> int:
        """The label of a class name."""
        labels = self._labels_by_name.get(name, [])
        if len(labels) != 1:
            raise InputError(f"{'more than one' if labels else 'no'} class is named {name!r}.")
        return labels[0]

    @cached_property
    def _labels_by_name(self) -> dict[str, list[int]]:
        labels: dict[str, list[int]] = {}
        for label, name in enumerate(self.names or ()):
            labels.setdefault(name, []).append(label)
        return labels


@dataclass(frozen=True, repr=False)
class Label(Classes, Numbers):
    """One class, written as its name or its number, and read as an int64 from 0."""

    dtype = "int64"

    def __post_init__(self) -> None:
        self._check_table()

    @property
    def fill(self) -> int:
        return -1

    def check(self, value: Any, size: Size | None) -> np.ndarray:
        if isinstance(value, str):
            value = self.label(value)
        elif isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.dtype.kind in "UO"):
            value = [self.label(entry) if isinstance(entry, str) else entry for entry in value]
        labels = super().check(value, size)
        limit = 2**63 if self.names is None else len(self.names)
        for label in labels.ravel().tolist():
            if not 0 <= label < limit:
                table = "labels start at 0" if self.names is None else f"labels run from 0 to {limit - 1}"
                raise InputError(f"label {label} is outside the class table: {table}.")
        return labels


@dataclass(frozen=True, repr=False)
class Labels(Label):
    """One class for each object of the field `of`. With `of=None`, any number of classes for the sample."""

    of: str | None = "boxes"

    @property
    def per_object(self) -> bool:
        return True

    @property
    def dims(self) -> tuple[int | None, ...]:
        return (None,)
