"""CSV files with a row per image, or a row per box. Give them and the images' folder, or a folder that holds all.

A row per image has a label, several, or a column of 0 and 1 for each class. A row per box has xmin, ymin, xmax and
ymax, or x, y, width and height. Splits come from a column or from the files' names. Other columns are kept.
"""

from collections import defaultdict
from dataclasses import dataclass
from functools import lru_cache

from shardrec import InputError, UsageError
from shardrec.conversion import File, Listing, Source, Split, option

from ..common.images import image_field
from ..common.naming import keys_of
from ..common.splits import overlap, split_in, split_of_list
from ..common.text import some
from .columns import Columns
from .fields import Fields
from .images import Images
from .table import Table, peek, read_table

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


def recognises(source: Source) -> bool:
    files = _candidates(source)
    return bool(files and _naming_images(files[:32], Images(source), None))


def describe(source: Source, options: Options) -> Listing:
    images, listing = Images(source), Listing({})
    tables = [read_table(file, options.image_column) for file in _chosen(source, images, options, listing)]
    columns = Columns(tables, options.decimal)
    rows, files = _group(tables, columns, columns.splits(options.split_column), images)
    if not (files or columns.faults):
        raise InputError("there are no rows below the header.", file=tables[0].file)
    if not files:
        first = columns.faults[min(columns.faults)]
        cause = f"{first.cause}\nNone of the images was found: give their folder as another SOURCE."
        raise InputError(cause, file=first.file, line=first.line)
    groups = [group for split in rows.values() for group in split.values()]
    fields = Fields(columns, groups, options.label_column, options.label_separator)
    image = image_field(list(files.values()))
    for name, split in rows.items():
        found = [files[path] for path in split if path in files]
        keys = dict(zip((file.name for file in found), keys_of(found)))
        items = [fields.item(keys.get(path, path), files.get(path), group) for path, group in split.items()]
        listing.splits[name] = Split({"image": image} | fields.schema(items), items)
    listing.messages += columns.messages + overlap(rows.values())
    return listing


def _candidates(source: Source) -> list[File]:
    found = (file for file in source.files if file.suffix in (".csv", ".tsv"))
    return source.given() or [file for file in found if "submission" not in file.stem.lower()]


def _naming_images(files: list[File], images: Images, column: str | None) -> list[File]:
    return [file for file in files if (head := peek(file, column)) and images.may_hold(head.examples)]


def _chosen(source: Source, images: Images, options: Options, listing: Listing) -> list[File]:
    """The files given; or else those that name images, and only the splits' where there are such."""
    files = _candidates(source)
    if not files:
        raise InputError("there is no CSV file here.", file=source.label)
    if source.given():
        return files
    useful = set(_naming_images(files, images, options.image_column) or files)
    chosen = useful
    if any(map(split_of_list, useful)):
        # A split's file whose images are not here must fail, not be passed over.
        listed = (file for file in files if split_in(file.stem) and peek(file, options.image_column))
        chosen = {*filter(split_of_list, useful), *listed}
    if unread := [file.inner for file in files if file not in chosen]:
        listing.messages.append(f"Not read: {some(unread)}. To choose, give the CSV files as SOURCE.")
    return [file for file in files if file in chosen]


def _group(
    tables: list[Table], columns: Columns, splits: list[str | None] | None, images: Images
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
