"""CSV files with a row per image, or a row per box. Give them and the images' folder, or a folder that holds all.

A row per image has a label, several, or a column of 0 and 1 for each class. A row per box has xmin, ymin, xmax and
ymax, or x, y, width and height. Splits come from a column or from the files' names. Other columns are kept.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice

from shardrec import InputError
from shardrec.conversion import File, Item, LayoutError, Listing, Source, Split, option

from ..common.boxes import FORMATS, in_pixels
from ..common.images import ImageIndex, image_field, images_of
from ..common.naming import fields_in_use, name_items
from ..common.reporting import some
from ..common.splits import joined_train, overlap, split_in, split_of_list
from .boxes import BoxColumn, take_boxes
from .fields import Column, Group, columns_of_images, columns_with_boxes
from .header import Header, find_header, plain
from .labels import take_labels
from .splits import SPLIT_HEADINGS, group_rows
from .table import Table

_MOST_TRIED = 32


@dataclass(frozen=True)
class Options:
    image_column: str | None = option(None, "The column that names images.")
    label_column: tuple[str, ...] = option((), "The column of labels. Repeat it for columns of 0 and 1.")
    label_separator: str | None = option(None, "What separates the labels in a cell: a character, space or none.")
    split_column: str | None = option(None, "The column that names splits.")
    skip_column: tuple[str, ...] = option((), "A column to leave out. May be repeated.")
    box_format: str | None = option(None, "What a box's four numbers are. Needed for a box in one cell.", (*FORMATS,))
    decimal: str | None = option(None, "The decimal mark. By default, told from the numbers.", ("point", "comma"))


def recognises(source: Source) -> bool:
    files = _candidates(source)[:_MOST_TRIED]
    return bool(files and _naming_images({file: find_header(file, None) for file in files}, ImageIndex(source)))


def describe(source: Source, options: Options) -> Listing:
    images, candidates = ImageIndex(source), _candidates(source)
    if not candidates:
        raise InputError("there is no CSV file here.", file=source.label)
    files = source.given() or _choose(candidates, images, options.image_column)
    table = Table(files, options.image_column, options.decimal)
    if unread := [file.inner for file in candidates if file not in table.names_in]:
        table.messages.append(f"Not read: {some(unread)}. To choose, give the CSV files as SOURCE.")
    for heading in options.skip_column:
        del table.columns[table.named(heading)]

    by_split = group_rows(table, images, options.split_column)
    if not any(table.images):
        error = table.faults[0]
        error.hint = error.hint or "None of the images was found: give their folder as another SOURCE."
        raise error
    groups = [rows for split in by_split.values() for rows in split.values()]
    boxes = take_boxes(table, options.box_format)
    labels = take_labels(table, options.label_column, options.label_separator, boxed=bool(boxes))
    columns = columns_with_boxes(table, groups, boxes, labels) if boxes else columns_of_images(table, groups, labels)

    items = _items(table, groups, columns, boxes)
    splits = {name: Split({}, list(islice(items, len(split)))) for name, split in by_split.items()}
    found = {name: images_of(split) for name, split in splits.items()}
    fields = {"image": image_field(list(chain(*found.values())))} | {name: each.field for name, each in columns.items()}
    for split in splits.values():
        name_items(split.items)
        whole = [item.values for item in split.items if not item.error]
        split.schema = fields_in_use(fields, Counter(chain.from_iterable(whole)), len(whole))
    doubts = [] if table.states_splits else joined_train(found)
    return Listing(splits, table.messages + overlap(found.values()) + doubts)


def _items(table: Table, groups: list[Group], columns: dict[str, Column], boxes: BoxColumn | None) -> Iterator[Item]:
    """An item for each group of rows. Its key is the first row's path, which serves if the image is missing."""
    for number, rows in enumerate(groups):
        first = rows[0]
        values = {"image": table.images[first]}
        for name, column in columns.items():
            if (value := column.values[number]) is not None:
                values[name] = value
        item = Item(table.paths[first] or f"row {first + 1}", values, file=table.files[first], line=table.lines[first])
        if table.faults:
            item.error = next(filter(None, map(table.faults.get, rows)), None)
        if boxes and "boxes" in values:
            item.declared = boxes.sizes[first]
            item.annotate = partial(in_pixels, columns["boxes"].values[number]) if boxes.are_fractions else None
        yield item


def _candidates(source: Source) -> list[File]:
    tables = [file for file in source.files if file.suffix in (".csv", ".tsv")]
    return source.given() or [file for file in tables if "submission" not in file.stem.lower()]


def _naming_images(headers: dict[File, Header | None], images: ImageIndex) -> dict[File, Header]:
    return {
        file: header for file, header in headers.items() if header and any(map(images.has_namesake, header.examples))
    }


def _choose(files: list[File], images: ImageIndex, image_heading: str | None) -> list[File]:
    """The files that name images, or only those among them that are named after splits."""
    headers = {file: find_header(file, image_heading) for file in files}
    useful = _naming_images(headers, images)
    if not any(map(split_of_list, useful)):
        return list(useful) or files
    # A split's file whose images are not here is chosen too, so that it fails and is not passed over.
    chosen = [
        file for file in files if (split_of_list(file) if file in useful else headers[file] and split_in(file.stem))
    ]
    annotated = [file for file, header in useful.items() if _has_annotations(header)]
    if annotated and set(annotated).isdisjoint(chosen):
        cause = (
            f"it only lists images, and their annotations in {some(file.inner for file in annotated)} are not joined."
        )
        raise LayoutError(cause, file=chosen[0], hint="Join the files into one first, or give one of them as a SOURCE.")
    return chosen


def _has_annotations(header: Header) -> bool:
    others = [plain(heading) for column, heading in enumerate(header.headings) if column != header.image_column]
    return any(name and name not in SPLIT_HEADINGS for name in others)
