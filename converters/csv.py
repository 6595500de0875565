"""CSV files with a row per image, or a row per box. Give them and the images' folder, or a folder that holds all.

A row per image has a label, several, or a column of 0 and 1 for each class. A row per box has xmin, ymin, xmax and
ymax, or x, y, width and height. Splits come from a column or from the files' names. Other columns are kept.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any

import numpy as np

from shardrec import Array, Boxes, Field, InputError, Label, Labels, Text, UsageError
from shardrec.conversion import File, Item, Listing, Sizes, Source, Split, option

from . import csv_table
from .csv_columns import Classes, Columns
from .csv_images import Images
from .images import image_field
from .naming import class_order, keys_of, some, split_in, split_of_list

_TAKEN = "key", "index", "valid", "source_mapping", "source_size", "image", "label", "labels", "boxes"
_DTYPES = {bool: "bool", int: "int64", float: "float64"}
_FRACTION = 1.01  # Labelling tools overshoot the edge a little.

Rows = dict[str, dict[str, list[int]]]  # By split and by the image's name.


@dataclass(frozen=True)
class Options:
    image_column: str | None = option(None, "The column that names images.")
    label_column: tuple[str, ...] = option((), "The column of labels. Repeat it for columns of 0 and 1.")
    label_separator: str | None = option(None, "What parts several labels in a cell: a character, space or none.")
    split_column: str | None = option(None, "The column that names splits.")
    decimal: str | None = option(None, "The decimal mark. By default, told from the numbers.", ("point", "comma"))

    def __post_init__(self) -> None:
        if isinstance(self.label_column, str):
            object.__setattr__(self, "label_column", (self.label_column,))
        if self.decimal not in (None, "point", "comma"):
            raise UsageError(f"decimal must be 'point' or 'comma', not {self.decimal!r}.")


@dataclass(frozen=True)
class _Column:
    """A field, and what each row says of it."""

    field: Field
    values: Sequence[Any]
    gather: str = "same"  # An image's rows hold the "same" value, one for "each" box, or labels to "join".


def recognises(source: Source) -> bool:
    files = _candidates(source)
    return bool(files and _naming_images(files[:32], Images(source), None))


def describe(source: Source, options: Options) -> Listing:
    images, listing = Images(source), Listing({})
    tables = [csv_table.read(file, options.image_column) for file in _chosen(source, images, options, listing)]
    columns = Columns(tables, options.decimal)
    rows, files = _group(tables, columns, columns.splits(options.split_column), images)
    if not files:
        first = next(iter(columns.faults.values()), InputError("there are no rows.", file=tables[0].file))
        cause = f"none of its images was found: {first.cause}\nGive the images' folder as another SOURCE."
        raise InputError(cause, file=first.file, line=first.line) if columns.faults else first
    groups = [group for split in rows.values() for group in split.values()]
    boxes, how = columns.boxes() or (None, "")
    sizes = columns.sizes() if boxes else None
    classes = columns.classes(options.label_column, options.label_separator, bool(boxes))
    fields = _box_fields(boxes, classes, columns, groups) if boxes else _image_fields(classes, columns, groups)
    fractions = _are_fractions(boxes or [])
    listing.messages += [f"Boxes are {how}, in {'fractions of the image' if fractions else 'pixels'}."] if boxes else []
    listing.messages += _describe_classes(classes)

    image = image_field(list(files.values()))
    places = [(table.file, line) for table in tables for line in table.lines]
    for name, split in rows.items():
        found = [files[path] for path in split if path in files]
        keys = dict(zip((file.name for file in found), keys_of(found)))
        items = []
        for path, group in split.items():
            file, line = places[group[0]]
            item = Item(keys.get(path, path), {"image": files.get(path)}, file=file, line=line)
            item.declared = sizes[group[0]] if sizes else None
            _fill(item, group, fields, columns, boxes)
            if places[group[-1]][0] is not file:
                item.error = columns.error(group[-1], f"{file} lists this image too.", "Give only one of the two.")
            if fractions and item.values.get("boxes") is not None:
                item.annotate = partial(_scaled, item.values["boxes"])
            items.append(item)
        listing.splits[name] = Split({"image": image} | _schema(fields, items), items)
    if shared := sum(count > 1 for count in Counter(path for split in rows.values() for path in split).values()):
        listing.messages.append(f"Images that are in more than one split: {shared:,}.")
    return listing


def _candidates(source: Source) -> list[File]:
    given = [root.given for root in source.roots if root.given]
    found = (file for file in source.files if file.name[-4:].lower() in (".csv", ".tsv"))
    return given or [file for file in found if "submission" not in file.stem.lower()]


def _naming_images(files: list[File], images: Images, column: str | None) -> list[File]:
    return [file for file in files if (head := csv_table.peek(file, column)) and images.may_hold(head.examples)]


def _chosen(source: Source, images: Images, options: Options, listing: Listing) -> list[File]:
    """The files given; or else those that name images, and only the splits' where there are such."""
    files = _candidates(source)
    if not files:
        raise InputError("there is no CSV file here.", file=source.label)
    if any(root.given for root in source.roots):
        return files
    useful = set(_naming_images(files, images, options.image_column) or files)
    chosen = useful
    if any(map(split_of_list, useful)):
        # A split's file whose images are not here must fail, not be passed over.
        listed = (file for file in files if split_in(file.stem) and csv_table.peek(file, options.image_column))
        chosen = {*filter(split_of_list, useful), *listed}
    if unread := [file.inner for file in files if file not in chosen]:
        listing.messages.append(f"Not read: {some(unread)}. To choose, give the CSV files as SOURCE.")
    return [file for file in files if file in chosen]


def _group(
    tables: list[csv_table.Table], columns: Columns, splits: list[str | None] | None, images: Images
) -> tuple[Rows, dict[str, File]]:
    """The rows of each image, and the images that were found."""
    rows: Rows = defaultdict(lambda: defaultdict(list))
    files: dict[str, File] = {}
    start = 0
    for table in tables:
        own, near = split_of_list(table.file), table.file.folder
        find = lru_cache(1)(images.find)  # An image's rows are usually together.
        for row, path in enumerate(table.paths, start):
            split, name = splits[row] if splits else None, path or f"row {row + 1}"
            if split == "":
                columns.fault(row, "the row has no split.")
            try:
                if not path:
                    raise InputError("the row names no image.")
                file = find(path, near, own if split is None else None)
                name, files[file.name] = file.name, file
            except InputError as error:
                columns.fault(row, error.cause, error.hint)
            rows[split or own or "train"][name].append(row)
        start += len(table.paths)
    return rows, files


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


def _fill(item: Item, group: list[int], fields: dict[str, _Column], columns: Columns, boxes: list[Any] | None) -> None:
    if columns.faults and (row := next((row for row in group if row in columns.faults), None)) is not None:
        item.error = columns.faults[row]
        return
    for name, column in fields.items():
        values, value = column.values, None
        if column.gather == "same":
            value = values[group[0]]
            for row in group[1:]:
                if values[row] != value:
                    item.error = columns.error(row, f"line {item.line} has the same image, with another {name}.")
        elif column.gather == "each" and boxes and boxes[group[0]] is not None:
            value = [values[row] for row in group if boxes[row]]
        elif column.gather == "join" and any(values[row] is not None for row in group):
            value = list(dict.fromkeys(label for row in group for label in values[row] or ()))
        if value is not None:
            item.values[name] = value


def _schema(fields: dict[str, _Column], items: list[Item]) -> dict[str, Field]:
    """A split has the fields that any of its samples has."""
    whole = [item.values for item in items if not item.error]
    counts = {name: sum(name in values for values in whole) for name in fields}
    return {name: replace(fields[name].field, optional=count < len(whole)) for name, count in counts.items() if count}


def _are_fractions(boxes: list[Any]) -> bool:
    return all(max(box) <= _FRACTION for box in boxes if box) and any(n % 1 for box in boxes if box for n in box)


def _scaled(boxes: list[Any], sizes: Sizes) -> dict[str, Any]:
    return {"boxes": np.reshape(boxes, (-1, 4)) * np.tile(sizes.source[::-1], 2)}


def _describe_classes(classes: Classes | None) -> list[str]:
    if not classes:
        return ["No column was taken for labels. Name one with --label-column."]
    return [f"Classes ({len(classes.names):,}), from {classes.origin}: {some(classes.names)}."]
