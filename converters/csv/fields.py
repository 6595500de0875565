"""From the columns of a table to fields, and from an image's rows to its sample."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import numpy as np

from shardrec import Array, Boxes, Field, Label, Labels, Text
from shardrec.conversion import RESERVED, File, Item, Sizes

from ..common.naming import class_order
from .boxes import BOX_HEADING, Box, BoxColumn
from .header import names_image, plain
from .labels import LabelColumn
from .table import Table
from .values import MISSING, Value, text_among_numbers, typed

Group = list[int]  # The rows of one image.

_TAKEN = *RESERVED, "image", "label", "labels", "boxes"
_DTYPES = {bool: "bool", int: "int64", float: "float64"}
_RUNS_HEADING = re.compile(r"encodedpixels|rle|rlemask|maskrle")
_MANY_NUMBERS = re.compile(r"(?:[^\d]{0,24}+[\d.]++[\s,;\])}]++){3}")


@dataclass(frozen=True)
class _Column:
    """A field, and what each row says of it."""

    field: Field
    values: Sequence[object]
    gather: Literal["one for the image", "one for each box", "all labels"] = "one for the image"


class Fields:
    """The fields that a table gives. Columns that are still in the table are kept under their own names."""

    def __init__(self, table: Table, groups: list[Group], boxes: BoxColumn | None, labels: LabelColumn | None) -> None:
        self._table, self._groups, self._boxes = table, groups, boxes
        self._columns: dict[str, _Column] = {}
        if boxes:
            self._columns["boxes"] = _Column(Boxes(), boxes.rows, "one for each box")
        if labels:
            self._add_labels(labels)
        for name, cells in table.columns.items():
            with table.reading_numbers([cells]):
                kind, values = typed(cells, table.decimal)
            column = self._beside_boxes(boxes, kind, values) if boxes else self._of_image(name, kind, values)
            self._columns[self._free_name(name)] = column
            if kind is str and (unread := _unread_content(table, name)):
                table.messages.append(f"The column {name} is kept as text. {unread}")
            elif kind is str and (cell := text_among_numbers(cells)):
                table.messages.append(f"The column {name} is kept as text, since {cell!r} is no number.")

    def _add_labels(self, labels: LabelColumn) -> None:
        single = [row[0] if row else None for row in labels.rows]
        if self._boxes:
            for row, box in enumerate(self._boxes.rows):
                if box and len(labels.rows[row] or ()) != 1:
                    self._table.fault(row, f"the box has {'several classes' if labels.rows[row] else 'no class'}.")
            self._columns["labels"] = _Column(Labels(labels.names, ids=labels.ids), single, "one for each box")
        elif labels.several or self._disagreements(single):
            self._columns["labels"] = _Column(Labels(labels.names, ids=labels.ids, of=None), labels.rows, "all labels")
        else:
            self._columns["label"] = _Column(Label(labels.names, ids=labels.ids), single)

    def _of_image(self, name: str, kind: type, values: list[Value]) -> _Column:
        """A column in a table without boxes, where the rows of an image have to agree."""
        table, disagreements = self._table, self._disagreements(values)
        unread = _unread_content(table, name) if kind is str else None
        for first, row in disagreements:
            cause = f"line {table.lines[first]} has the same image, with another {table.headings[name]}."
            # A rare disagreement is a slip. A common one means that the rows are objects of a kind that is not read.
            if unread or 100 * len(disagreements) > len(self._groups):
                reason = unread or "Only boxes and labels may differ between the rows of an image."
                raise table.unclear(row, cause, f"{reason}\nTo do without the column, give --skip-column {name}.")
            table.fault(row, cause)
        return _Column(Text() if kind is str else Array(_DTYPES[kind]), values)

    def _beside_boxes(self, boxes: BoxColumn, kind: type, values: list[Value]) -> _Column:
        """A column in a table of boxes. Numbers describe a box, unless a row without a box has one too."""
        in_row_without_box = any(not box and value is not None for box, value in zip(boxes.rows, values))
        if (kind is str or in_row_without_box) and not self._disagreements(values):
            return _Column(Text() if kind is str else Array(_DTYPES[kind]), values)
        if kind is str:
            texts = [str(value or "") for value in values]
            return _Column(Labels(class_order(texts)), texts, "one for each box")
        if any(box and value is None for box, value in zip(boxes.rows, values)):
            kind, values = float, [np.nan if value is None else float(value) for value in values]
        return _Column(Array(_DTYPES[kind], of="boxes"), values, "one for each box")

    def _disagreements(self, values: Sequence[object]) -> list[tuple[int, int]]:
        """For each image whose rows have different values: its first row, and the first that differs."""
        found = []
        for first, *others in self._groups:
            if others and (differing := [row for row in others if values[row] != values[first]]):
                found.append((first, differing[0]))
        return found

    def _free_name(self, name: str) -> str:
        """A field name that neither a batch nor another column uses."""
        while name in _TAKEN or name in self._columns or name.endswith(("_shape", "_present")):
            name += "_csv"
        return name

    def item(self, key: str, image: File | None, group: Group) -> Item:
        table, boxes, first = self._table, self._boxes, group[0]
        item = Item(key, {"image": image}, file=table.files[first], line=table.lines[first])
        item.error = next((table.faults[row] for row in group if row in table.faults), None)
        if item.error:
            return item
        for name, column in self._columns.items():
            if (value := self._gather(column, group)) is not None:
                item.values[name] = value
        if boxes and boxes.sizes:
            item.declared = boxes.sizes[first]
        if boxes and boxes.are_fractions and "boxes" in item.values:
            item.annotate = partial(_in_pixels, item.values["boxes"])
        return item

    def _gather(self, column: _Column, group: Group) -> object:
        values = [column.values[row] for row in group]
        if column.gather == "one for each box" and self._boxes:
            boxes = [self._boxes.rows[row] for row in group]
            return None if boxes[0] is None else [value for value, box in zip(values, boxes) if box]
        if column.gather == "all labels":
            lists = [labels for labels in values if isinstance(labels, tuple)]
            return list(dict.fromkeys(label for labels in lists for label in labels)) if lists else None
        return values[0]

    def schema(self, items: list[Item]) -> dict[str, Field]:
        """The fields that any of a split's samples has. Those that some lack are optional."""
        samples = [item.values for item in items if not item.error]
        schema = {}
        for name, column in self._columns.items():
            if count := sum(name in values for values in samples):
                schema[name] = replace(column.field, optional=count < len(samples))
        return schema


def _unread_content(table: Table, name: str) -> str | None:
    """A sentence about a column of text that seems to hold annotations, which as text do not follow a crop."""
    example = next((cell for cell in table.columns[name] if cell and cell not in MISSING and cell != "[]"), "")
    if _RUNS_HEADING.fullmatch(plain(name)):
        return "Run-length masks are not read, since datasets count their pixels in different ways."
    if names_image(example) and re.search("mask|seg|label|annot", name):
        return "For images with masks, use: shardrec convert pairs"
    if not _MANY_NUMBERS.match(example):
        return None
    if re.fullmatch(BOX_HEADING, plain(name)):
        return "To read one box from each cell, give --box-format xyxy, xywh or cxcywh."
    return "Its numbers are not read as boxes, points or masks."


def _in_pixels(boxes: list[Box], sizes: Sizes) -> dict[str, np.ndarray]:
    height, width = sizes.source
    return {"boxes": np.reshape(boxes, (-1, 4)) * (width, height, width, height)}
