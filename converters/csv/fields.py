"""From the columns of a table to fields, each with a value for every image."""

import re
from collections.abc import Collection, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from shardrec import Array, Boxes, Field, Label, Labels, Text
from shardrec.conversion import RESERVED

from ..common.names import class_order
from .boxes import BOX_HEADING, BoxColumn
from .header import names_image, plain
from .labels import LabelColumn
from .table import Table
from .values import CODE, MISSING, TRUTH, is_number

_TAKEN = *RESERVED, "image", "label", "labels", "boxes"
_RUNS_HEADING = re.compile(r"encodedpixels|rle|rlemask|maskrle")
_MANY_NUMBERS = re.compile(r"(?:[^\d]{0,24}+[\d.]++[\s,;\])}]++){3}")


Group = list[int]  # The rows of one image.


class Column(NamedTuple):
    field: Field
    values: list[Any]  # There is one for each group of rows. It is None where the image has none.


def columns_of_images(table: Table, groups: list[Group], labels: LabelColumn | None) -> dict[str, Column]:
    """The fields of a table without boxes. The rows of an image have to agree in everything but their labels."""
    columns = {}
    if labels and (labels.several or _disagreements(groups, labels.rows)):
        joined = [_joined([labels.rows[row] for row in group]) for group in groups]
        columns["labels"] = Column(Labels(labels.names, ids=labels.ids, of=None), joined)
    elif labels:
        columns["label"] = Column(Label(labels.names, ids=labels.ids), _of_first_rows(groups, labels.first_labels()))
    for name in table.columns:
        dtype, values = _typed(table, name)
        disagreements = _disagreements(groups, values)
        unread = None if dtype else _unread_content(table, name)
        for first, row in disagreements:
            cause = f"line {table.lines[first]} has the same image, with another {table.headings[name]}."
            # A rare disagreement is a slip. A common one means that the rows are objects of a kind that is not read.
            if unread or 100 * len(disagreements) > len(groups):
                reason = unread or "Only boxes and labels may differ between the rows of an image."
                raise table.unclear(row, cause, f"{reason}\nTo do without the column, give --skip-column {name}.")
            table.fault(row, cause)
        columns[_free_name(name, columns)] = Column(Array(dtype) if dtype else Text(), _of_first_rows(groups, values))
    return columns


def columns_with_boxes(
    table: Table, groups: list[Group], boxes: BoxColumn, labels: LabelColumn | None
) -> dict[str, Column]:
    """The fields of a table of boxes. Numbers describe a box, unless a row without a box has one too."""
    box_rows = [None if boxes.rows[rows[0]] is None else [row for row in rows if boxes.rows[row]] for rows in groups]

    def of_boxes(field: Field, values: Sequence[object]) -> Column:
        return Column(field, [None if rows is None else [values[row] for row in rows] for rows in box_rows])

    columns = {"boxes": of_boxes(Boxes(), boxes.rows)}
    if labels:
        for row, (box, own) in enumerate(zip(boxes.rows, labels.rows)):
            if box and len(own or ()) != 1:
                table.fault(row, f"the box has {'several classes' if own else 'no class'}.")
        columns["labels"] = of_boxes(Labels(labels.names, ids=labels.ids), labels.first_labels())
    for name in table.columns:
        dtype, values = _typed(table, name)
        in_row_without_box = any(not box and value is not None for box, value in zip(boxes.rows, values))
        if (in_row_without_box or not dtype) and not _disagreements(groups, values):
            column = Column(Array(dtype) if dtype else Text(), _of_first_rows(groups, values))
        elif not dtype:
            texts = [text or "" for text in values]
            column = of_boxes(Labels(class_order(texts)), texts)
        elif any(box and value is None for box, value in zip(boxes.rows, values)):
            column = of_boxes(Array("float64", of="boxes"), np.array(values, float).tolist())  # None becomes NaN.
        else:
            column = of_boxes(Array(dtype, of="boxes"), values)
        columns[_free_name(name, columns)] = column
    return columns


def _of_first_rows(groups: list[Group], values: Sequence[Any]) -> list[Any]:
    return [values[group[0]] for group in groups]


def _joined(labels_by_row: list[tuple[int, ...] | None]) -> list[int] | None:
    labelled = [labels for labels in labels_by_row if labels is not None]
    return list(dict.fromkeys(chain(*labelled))) if labelled else None


def _disagreements(groups: list[Group], values: Sequence[object]) -> list[tuple[int, int]]:
    """For each image whose rows have different values: its first row, and the first that differs."""
    found = []
    for first, *others in (group for group in groups if len(group) > 1):
        if differing := [row for row in others if values[row] != values[first]]:
            found.append((first, differing[0]))
    return found


def _free_name(name: str, taken: Collection[str]) -> str:
    """A field name that neither a batch nor another column uses."""
    while name in _TAKEN or name in taken or name.endswith(("_shape", "_present")):
        name += "_csv"
    return name


def _typed(table: Table, name: str) -> tuple[str | None, list[Any]]:
    """The simplest type that loses nothing of a column, or None for text, and the values. A missing one is None."""
    cells, distinct = table.columns[name], table.distinct(name)
    if distinct and all(cell.lower() in TRUTH for cell in distinct):
        return "bool", [TRUTH.get(str(cell).lower()) for cell in cells]
    if distinct and all(map(is_number, distinct)) and not any(map(CODE.match, distinct)):
        values = table.numbers(name)
        if len(values) == len(distinct):
            are_whole = all(isinstance(value, int) for value in values.values())
            return "int64" if are_whole else "float64", [values.get(cell or "") for cell in cells]
    words = [cell for cell in distinct[:10_000] if not is_number(cell)]
    if unread := _unread_content(table, name):
        table.messages.append(f"The column {name} is kept as text. {unread}")
    elif 0 < 2 * len(words) <= len(distinct[:10_000]):
        table.messages.append(f"The column {name} is kept as text, since {words[0]!r} is no number.")
    return None, [cell or None for cell in cells]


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
