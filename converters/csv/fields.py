"""From the columns of CSV files to fields, and from an image's rows to its sample."""

import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from shardrec import Array, Boxes, Field, Label, Labels, Text
from shardrec.conversion import File, Item, Sizes

from ..common.naming import RESERVED, class_order
from ..common.text import some
from .columns import Classes, Columns

_TAKEN = *RESERVED, "image", "label", "labels", "boxes"
_DTYPES = {bool: "bool", int: "int64", float: "float64"}
_FRACTION = 1.01  # Labelling tools overshoot the edge a little.


@dataclass(frozen=True)
class _Column:
    """A field, and what each row says of it."""

    field: Field
    values: Sequence[Any]
    gather: str = "same"  # An image's rows hold the "same" value, one for "each" box, or labels to "join".


class Fields:
    """`groups` are the rows of each sample."""

    def __init__(self, columns: Columns, groups: list[list[int]], labels: Sequence[str], separator: str | None) -> None:
        self._columns = columns
        self._boxes, how = columns.boxes() or ([], "")
        self._sizes = columns.sizes() if self._boxes else None
        self._fractions = _are_fractions(self._boxes)
        classes = columns.classes(labels, separator, bool(self._boxes))
        columns.messages += _describe_classes(classes)
        if self._boxes:
            columns.messages.append(f"Boxes are {how}, in {'fractions of the image' if self._fractions else 'pixels'}.")
            self._fields = _box_fields(self._boxes, classes, columns, groups)
        else:
            self._fields = _image_fields(classes, columns, groups)

    def item(self, key: str, image: File | None, group: list[int]) -> Item:
        columns, (file, line) = self._columns, self._columns.place(group[0])
        item = Item(
            key, {"image": image}, declared=self._sizes[group[0]] if self._sizes else None, file=file, line=line
        )
        if columns.faults and (faults := [columns.faults[row] for row in group if row in columns.faults]):
            item.error = faults[0]
        elif len(group) > 1 and columns.place(group[-1])[0] is not file:
            item.error = columns.error(group[-1], f"{file} lists this image too.", "Give only one of the two.")
        else:
            self._fill(item, group)
        if self._fractions and "boxes" in item.values:
            item.annotate = partial(_scaled, item.values["boxes"])
        return item

    def _fill(self, item: Item, group: list[int]) -> None:
        for name, column in self._fields.items():
            values, value = column.values, None
            if column.gather == "same":
                value = values[group[0]]
                for row in group[1:]:
                    if values[row] != value:
                        cause = f"line {item.line} has the same image, with another {name}."
                        item.error = item.error or self._columns.error(row, cause)
            elif column.gather == "each" and self._boxes[group[0]] is not None:
                value = [values[row] for row in group if self._boxes[row]]
            elif column.gather == "join" and any(values[row] is not None for row in group):
                value = list(dict.fromkeys(label for row in group for label in values[row] or ()))
            if value is not None:
                item.values[name] = value

    def schema(self, items: list[Item]) -> dict[str, Field]:
        """A split has the fields that any of its samples has."""
        whole = [item.values for item in items if not item.error]
        counts = {name: sum(name in values for values in whole) for name in self._fields}
        return {name: replace(self._fields[name].field, optional=n < len(whole)) for name, n in counts.items() if n}


def _image_fields(classes: Classes | None, columns: Columns, groups: list[list[int]]) -> dict[str, _Column]:
    fields = {}
    if classes and (classes.several or not _constant(classes.rows, groups)):
        fields["labels"] = _Column(Labels(classes.names, ids=classes.ids, of=None), classes.rows, "join")
    elif classes:
        fields["label"] = _Column(Label(classes.names, ids=classes.ids), [row and row[0] for row in classes.rows])
    for name, kind, values in columns.rest():
        fields[_free(name, fields)] = _Column(Text() if kind is str else Array(_DTYPES[kind]), values)
    return fields


def _box_fields(
    boxes: list[Any], classes: Classes | None, columns: Columns, groups: list[list[int]]
) -> dict[str, _Column]:
    fields = {"boxes": _Column(Boxes(), boxes, "each")}
    if classes:
        for row, (box, labels) in enumerate(zip(boxes, classes.rows)):
            if box and not labels:
                columns.fault(row, "the box has no class.")
        labels_field = Labels(classes.names, ids=classes.ids)
        fields["labels"] = _Column(labels_field, [row and row[0] for row in classes.rows], "each")
    for name, kind, values in columns.rest():
        of_image = kind is str or any(not box and value is not None for box, value in zip(boxes, values))
        if of_image and _constant(values, groups):
            column = _Column(Text() if kind is str else Array(_DTYPES[kind]), values)
        elif kind is str:
            texts = [value or "" for value in values]
            column = _Column(Labels(class_order(texts)), texts, "each")
        elif any(box and value is None for box, value in zip(boxes, values)):
            column = _Column(Array("float64", of="boxes"), [np.nan if n is None else float(n) for n in values], "each")
        else:
            column = _Column(Array(_DTYPES[kind], of="boxes"), values, "each")
        fields[_free(name, fields)] = column
    return fields


def _constant(values: Sequence[Any], groups: list[list[int]]) -> bool:
    return all(values[row] == values[group[0]] for group in groups if len(group) > 1 for row in group)


def _free(name: str, fields: dict[str, _Column]) -> str:
    """A field name that neither a batch nor another column uses."""
    while name in _TAKEN or name in fields or name.endswith(("_shape", "_present")):
        name += "_csv"
    return name


def _are_fractions(boxes: list[Any]) -> bool:
    return all(max(box) <= _FRACTION for box in boxes if box) and any(n % 1 for box in boxes if box for n in box)


def _scaled(boxes: list[Any], sizes: Sizes) -> dict[str, Any]:
    return {"boxes": np.reshape(boxes, (-1, 4)) * np.tile(sizes.source[::-1], 2)}


def _describe_classes(classes: Classes | None) -> list[str]:
    if not classes:
        return ["No column was taken for labels. Name one with --label-column."]
    spellings = defaultdict(list)
    for name in classes.names:
        spellings[unicodedata.normalize("NFKC", name).casefold().rstrip(".")].append(name)
    alike = [" and ".join(map(repr, names)) for names in spellings.values() if len(names) > 1]
    summary = f"Classes ({len(classes.names):,}), from {classes.origin}: {some(classes.names)}."
    return [summary, *([f"Spelled nearly alike, and kept as different classes: {some(alike)}."] if alike else [])]
