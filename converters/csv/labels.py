"""The classes in a table: one column of labels, or a column of 0 and 1 for each class."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from ..common.names import class_ids, class_order
from ..common.reporting import some
from .header import plain
from .table import Table
from .values import MISSING, are_flags, flag

_PLURAL_HEADINGS = "labels", "classes", "categories", "tags"
_HEADINGS = (  # In order of preference.
    "label", "class", "classname", "labelname", "category", "categoryname", *_PLURAL_HEADINGS,
    "classid", "labelid", "categoryid", "target",
)  # fmt: skip
_WHOLE = re.compile(r"(-?\d+)(?:[.,]0+)?")  # Spreadsheets write the class 3 as 3.0.
_FRACTIONAL = re.compile(r"-?\d*[.,]0*[1-9]\d*")
_QUOTED = re.compile(r"""'([^']*)'|"([^"]*)\"""")


@dataclass(frozen=True)
class LabelColumn:
    names: list[str]
    ids: list[int] | None
    rows: list[tuple[int, ...] | None]  # Each row's labels, or None where it is not labelled.
    several: bool  # Whether the column is one of lists, however long they are.

    def first_labels(self) -> list[int | None]:
        return [labels[0] if labels else None for labels in self.rows]


def take_labels(table: Table, headings: Sequence[str], separator: str | None, boxed: bool) -> LabelColumn | None:
    """Remove the columns of labels from the table, if it has any. Beside boxes, each row has one label."""
    names = [table.named(heading) for heading in headings] or _usual_columns(table, boxed)
    if not names:
        table.messages.append("No column was taken for labels. Name one with --label-column.")
        return None
    if len(names) > 1:
        labels, origin = _from_flags(table, names), "columns of 0 and 1"
    else:
        labels, origin = _from_text(table, names[0], "none" if boxed else separator), f"the column {names[0]}"
    table.messages.append(f"Classes ({len(labels.names):,}), from {origin}: {some(labels.names)}.")
    spellings = defaultdict(list)
    for name in labels.names:
        spellings[unicodedata.normalize("NFKC", name).casefold().rstrip(".")].append(repr(name))
    if alike := [" and ".join(group) for group in spellings.values() if len(group) > 1]:
        table.messages.append(f"Spelled nearly alike, and kept as different classes: {some(alike)}.")
    return labels


def _usual_columns(table: Table, boxed: bool) -> list[str]:
    for name in filter(None, map(table.find, _HEADINGS)):
        is_regression = name == "target" and any(map(_FRACTIONAL.fullmatch, table.distinct(name)))
        if not is_regression:
            return [name]
    flags = [] if boxed else [name for name, cells in table.columns.items() if are_flags(cells)]
    return flags if len(flags) > 1 else []


def _from_flags(table: Table, names: list[str]) -> LabelColumn:
    rows: list[tuple[int, ...] | None] = []
    for row, cells in enumerate(zip(*map(table.columns.pop, names))):
        flags = list(map(flag, cells))
        if None in flags:
            table.fault(row, f"expected 0 or 1, not {cells[flags.index(None)]!r}.")
        rows.append(tuple(label for label, is_set in enumerate(flags) if is_set) if any(cells) else None)
    several = any(labels is not None and len(labels) != 1 for labels in rows)
    return LabelColumn([table.headings[name] for name in names], None, rows, several)


def _from_text(table: Table, name: str, separator: str | None) -> LabelColumn:
    separator = separator or _separator(table, name)
    parts = {cell: _parts(cell, separator) for cell in dict.fromkeys(table.columns[name]) if cell}
    present = {cell: own for cell, own in parts.items() if cell not in MISSING}
    if class_ids({part for own in present.values() for part in own}):
        parts = present  # Among numbers, NA is no class.
    names = class_order(part for own in parts.values() for part in own)
    _refuse_other_content(table, name, parts, names)
    labels = {part: label for label, part in enumerate(names)}
    by_cell: dict[str | None, tuple[int, ...]] = {cell: tuple(map(labels.__getitem__, parts[cell])) for cell in parts}
    several = separator != "none"
    if several:
        by_cell[""] = ()
    return LabelColumn(names, class_ids(names), [by_cell.get(cell) for cell in table.columns.pop(name)], several)


def _separator(table: Table, name: str) -> str:
    """Commas and spaces occur within names, so they separate labels only under a heading such as `labels`."""
    cells = table.distinct(name)
    if cells and all(map(_is_list, cells)):
        return ","
    is_plural = plain(name) in _PLURAL_HEADINGS
    for separator in "|;," if is_plural else "|;":
        if any(separator in cell for cell in cells):
            return separator
    spaced = [cell for cell in cells if " " in cell]
    if not (is_plural and spaced):
        return "none"
    if all(cell.replace(" ", "").isdecimal() for cell in cells):
        return "space"
    row, hint = table.columns[name].index(spaced[0]), "Give --label-separator space or --label-separator none."
    raise table.unclear(row, f"{spaced[0]!r:.80} may be one label or several.", hint)


def _is_list(cell: str) -> bool:
    return cell.startswith("[") and cell.endswith("]")


def _parts(cell: str, separator: str) -> list[str]:
    """The labels in a cell. Python writes a list as ['a', 'b'] or [1, 2], and NumPy leaves out the commas."""
    cell = unicodedata.normalize("NFC", cell)
    if separator == "none":
        parts = [cell]
    elif _is_list(cell) and cell[1] in "'\"":
        parts = [single or double for single, double in _QUOTED.findall(cell)]
    elif re.fullmatch(r"\[[-\d.\s]*]", cell):
        parts = cell[1:-1].split()
    else:
        inside = cell[1:-1] if _is_list(cell) else cell
        parts = [part.strip(" '\"") for part in inside.split(None if separator == "space" else separator)]
    return [whole[1] if (whole := _WHOLE.fullmatch(part)) else part for part in parts if part]


def _refuse_other_content(table: Table, name: str, parts: dict[str, list[str]], names: list[str]) -> None:
    """Raise for cells that would be split into classes which they do not name."""
    are_vectors = names == ["0", "1"] and len({len(own) for own in parts.values()}) == 1
    for cell, own in parts.items():
        if cell.startswith(("{", "[{", "[[")):
            cause = f"the column {name} holds nested values, which are not read as labels."
        elif are_vectors and len(own) > 1:
            cause = f"{cell!r:.80} seems to have a 0 or a 1 for each class, which is read only from separate columns."
        else:
            continue
        hint = f"Name the labels' column with --label-column, or leave this one out with --skip-column {name}."
        raise table.unclear(table.columns[name].index(cell), cause, hint)
