"""What the columns of CSV files mean: boxes, labels, splits, and values that are only kept."""

import re
import unicodedata
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

from shardrec import InputError, UsageError
from shardrec.conversion import File

from ..common.naming import class_ids, class_order
from ..common.splits import split_in
from ..common.text import some
from .table import Table, field_name, role
from .values import MISSING, AmbiguousNumberError, are_flags, flag, numbers, spoiler, typed

_PREFIX = "(?:bbox|box)?"
_STARTS = "xmin|minx|x1|left|x", "ymin|miny|y1|top|y"
_SIDES = "(?:bbox|box)(?:w|width)|w", "(?:bbox|box)(?:h|height)|h"
_CENTRES = "xc|cx|xcent(?:er|re)|cent(?:er|re)x", "yc|cy|ycent(?:er|re)|cent(?:er|re)y"
_BOXES = [
    ("corners", ("x0", "y0", "x1", "y1")),
    ("corners", (*_STARTS, "xmax|maxx|x2|right", "ymax|maxy|y2|bottom")),
    ("centre", (*_CENTRES, *_SIDES)),
    ("corner", (*_STARTS, *_SIDES)),
    ("centre", (*_CENTRES, "width", "height")),
    ("corner", (*_STARTS, "width", "height")),
]
_LABELS = "label", "class", "classname", "labelname", "category", "categoryname"
_LISTS = "labels", "classes", "categories", "tags"
_IDS = "classid", "labelid", "categoryid", "target"
_SPLITS = "split", "subset", "set", "partition", "dataset", "usage", "phase"

Box = tuple[float, float, float, float]


@dataclass(frozen=True)
class Classes:
    names: list[str]
    ids: list[int] | None
    rows: list[tuple[int, ...] | None]  # Each row's labels, or None where it is not labelled.
    several: bool  # Whether the column is one of lists, however long they are.
    origin: str


class Columns:
    """The rows of all files as one table, with None where a file lacks a column. Methods remove what they explain."""

    def __init__(self, tables: list[Table], decimal: str | None) -> None:
        # Semicolons are a sign of the locales that write a thousand as 1.000.
        either = "either" if any(table.separator == ";" for table in tables) else None
        self._tables, self._decimal = tables, decimal or either
        self._starts = [0, *accumulate(len(table.paths) for table in tables)]
        self._headings: dict[str, str] = {}
        self._cells: dict[str, list[Any]] = {}
        self.faults: dict[int, InputError] = {}
        self.messages: list[str] = []
        for table, start in zip(tables, self._starts):
            for heading, cells in table.columns.items():
                if (name := field_name(heading)) not in self._cells:
                    self._headings[name], self._cells[name] = heading, [None] * self._starts[-1]
                self._cells[name][start : start + len(cells)] = cells
            for row, cause in table.faults.items():
                self.fault(start + row, cause)

    def place(self, row: int) -> tuple[File, int]:
        number = bisect_right(self._starts, row) - 1
        table = self._tables[number]
        return table.file, table.lines[row - self._starts[number]]

    def error(self, row: int, cause: str, hint: str | None = None) -> InputError:
        file, line = self.place(row)
        return InputError(cause, file=file, line=line, hint=hint)

    def fault(self, row: int, cause: str, hint: str | None = None) -> None:
        self.faults.setdefault(row, self.error(row, cause, hint))

    def splits(self, heading: str | None) -> list[str | None] | None:
        if not heading and "is_valid" in self._cells and not self._find("split"):  # As fastai writes it.
            kinds = {"true": "valid", "1": "valid", "false": "train", "0": "train"}
            return [cell and kinds.get(cell.lower(), "") for cell in self._cells.pop("is_valid")]
        for name in [self._named(heading)] if heading else filter(None, map(self._find, _SPLITS)):
            if heading or name == "split" or any(cell and split_in(cell) for cell in set(self._cells[name])):
                cells = self._cells.pop(name)
                names = {cell: cell.lower() if cell and split_in(cell) else cell for cell in set(cells)}
                return [names[cell] for cell in cells]
        return None

    def boxes(self) -> tuple[list[Box | tuple[()] | None], str] | None:
        """Each row's corners, or () where its cells are blank; and how the columns were read."""
        for kind, patterns in _BOXES:
            names = [name for pattern in patterns if (name := self._find(f"{_PREFIX}(?:{pattern})"))]
            if len(names) == 4:
                columns = [self._cells.pop(name) for name in names]
                with self._placing(columns):
                    values = numbers((cell for cells in columns for cell in cells if cell), self._decimal)
                meaning = "two corners" if kind == "corners" else f"the {kind} and the size"
                boxes = [self._box(row, cells, values, kind) for row, cells in enumerate(zip(*columns))]
                return boxes, f"{', '.join(names)}, as {meaning}"
        return None

    def _box(self, row: int, cells: tuple[Any, ...], values: dict[str, Any], kind: str) -> Box | tuple[()] | None:
        try:
            a, b, c, d = map(values.__getitem__, cells)
        except KeyError:
            if MISSING.issuperset(cells):
                return ()
            if any(cells):
                self.fault(row, f"the box {list(cells)} is not four numbers.")
            return None
        if kind == "centre":
            a, b = a - c / 2, b - d / 2
        if kind != "corners":
            c, d = a + c, b + d
        if c < a or d < b:
            self.fault(row, f"the box {', '.join(cells)} ends before it starts.")
        return a, b, c, d

    def sizes(self) -> list[tuple[int, int] | None] | None:
        """The (height, width) that each row claims for its image."""
        names = [name for side in ("height|h", "width|w") if (name := self._find(f"(?:image|img)?(?:{side})"))]
        if len(names) < 2:
            return None
        heights, widths = columns = [self._cells.pop(name) for name in names]
        with self._placing(columns):
            sides = {cell: n for cell, n in numbers(filter(None, heights + widths), self._decimal).items() if n < 2**31}
        return [(int(sides[h]), int(sides[w])) if h in sides and w in sides else None for h, w in zip(heights, widths)]

    def classes(self, headings: Sequence[str], separator: str | None, boxed: bool) -> Classes | None:
        names = [self._named(heading) for heading in headings]
        if len(names) > 1:
            return self._one_hot(names)
        for name in names or filter(None, map(self._find, (*_LABELS, *_LISTS, *_IDS))):
            cells = set(filter(None, self._cells[name]))
            if names or name != "target" or not any(re.fullmatch(r"-?\d*[.,]0*[1-9]\d*", cell) for cell in cells):
                return self._labelled(name, "none" if boxed else separator)
        flags = [] if boxed else [name for name, cells in self._cells.items() if are_flags(cells)]
        return self._one_hot(flags) if len(flags) > 1 else None

    def _labelled(self, name: str, separator: str | None) -> Classes:
        cells = self._cells.pop(name)
        distinct = [cell for cell in dict.fromkeys(cells) if cell]
        separator = separator or self._separator(name, cells, distinct)
        parts = {cell: _parts(cell, separator) for cell in distinct}
        if any(re.fullmatch(r"-?\d+", cell) for own in parts.values() for cell in own):
            known = {cell for cell in distinct if cell not in MISSING}
            if all(re.fullmatch(r"-?\d+", part) for cell in known for part in parts[cell]):
                parts = {cell: parts[cell] for cell in known}  # Among numbers, NA is no class.
        names = class_order(part for own in parts.values() for part in own)
        labels = {name: label for label, name in enumerate(names)}
        rows: dict[Any, Any] = {cell: tuple(labels[part] for part in own) for cell, own in parts.items()}
        if several := separator != "none":
            rows[""] = ()
        return Classes(names, class_ids(names), list(map(rows.get, cells)), several, f"the column {name}")

    def _separator(self, name: str, cells: list[Any], distinct: list[str]) -> str:
        """Commas and spaces occur within names, so they part labels only under a heading such as `labels`."""
        plural = role(name) in _LISTS
        if distinct and all(cell[0] + cell[-1] == "[]" for cell in distinct):
            return ","
        for separator in "|;," if plural else "|;":
            if any(separator in cell for cell in distinct):
                return separator
        if plural and (spaced := next((cell for cell in distinct if " " in cell), None)):
            if all(cell.replace(" ", "").isdecimal() for cell in distinct):
                return "space"
            advice = "Give --label-separator space or --label-separator none."
            raise self.error(cells.index(spaced), f"{spaced!r} may be one label or several.\n{advice}")
        return "none"

    def _one_hot(self, columns: list[str]) -> Classes:
        rows: list[tuple[int, ...] | None] = []
        for row, cells in enumerate(zip(*map(self._cells.pop, columns))):
            flags = list(map(flag, cells))
            if None in flags:
                self.fault(row, f"expected 0 or 1, not {cells[flags.index(None)]!r}.")
            rows.append(tuple(label for label, on in enumerate(flags) if on) if any(cells) else None)
        names = [self._headings[name] for name in columns]
        return Classes(names, None, rows, any(row is not None and len(row) != 1 for row in rows), "columns of 0 and 1")

    def rest(self) -> Iterator[tuple[str, type, list[Any]]]:
        """The name, type and values of each column that is left."""
        for name, cells in self._cells.items():
            with self._placing([cells]):
                kind, values = typed([cell or "" for cell in cells], self._decimal)
            if kind is str and (cell := spoiler(values)):
                self.messages.append(f"The column {name} is kept as text, since {cell!r} is no number.")
            yield name, kind, values

    def _find(self, pattern: str) -> str | None:
        return next((name for name in self._cells if re.fullmatch(pattern, role(name))), None)

    def _named(self, heading: str) -> str:
        if name := self._find(re.escape(role(heading))):
            return name
        raise UsageError(
            f"there is no column {heading!r}. There are: {some(map(self._headings.get, self._cells), 40)}."
        )

    @contextmanager
    def _placing(self, columns: Iterable[list[Any]]) -> Iterator[None]:
        try:
            yield
        except AmbiguousNumberError as error:
            row = min(cells.index(error.cell) for cells in columns if error.cell in cells)
            raise self.error(row, error.cause) from None


def _parts(cell: str, separator: str) -> list[str]:
    """The labels in a cell. Spreadsheets write the class 3 as 3.0, and Python writes lists as ['a', 'b']."""
    cell = unicodedata.normalize("NFC", cell)
    if separator == "none":
        parts = [cell]
    else:
        inside = cell[1:-1] if cell[0] + cell[-1] == "[]" else cell
        parts = [part.strip(" '\"") for part in inside.split(None if separator == "space" else separator)]
    return [re.sub(r"^(-?\d+)[.,]0+$", r"\1", part) for part in parts if part]
