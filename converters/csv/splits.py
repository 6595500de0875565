"""The split and the image of each row of a table."""

from collections import defaultdict
from functools import lru_cache

from shardrec import InputError
from shardrec.conversion import LayoutError

from ..common.images import ImageIndex
from ..common.splits import split_in, split_of_list
from .table import Cells, Table

SPLIT_HEADINGS = "split", "subset", "set", "partition", "dataset", "usage", "phase"
_FASTAI_SPLITS = {"true": "valid", "1": "valid", "false": "train", "0": "train"}  # By the cell of `is_valid`.


Groups = dict[str, dict[str, list[int]]]  # The rows by split and by the name of their image.


def group_rows(table: Table, images: ImageIndex, split_heading: str | None) -> Groups:
    """Remove the column of splits from the table, if it has one, and find each row's image."""
    cells = _take_splits(table, split_heading)
    places = {file.name: (file.folder, split_of_list(file)) for file in table.names_in}
    table.states_splits = bool(cells) or all(split for _, split in places.values())
    find = lru_cache(1)(images.find)  # The rows of an image are usually together.
    groups: Groups = defaultdict(lambda: defaultdict(list))
    for row, (path, file, cell) in enumerate(zip(table.paths, table.files, cells or [None] * len(table.paths))):
        (folder, file_split), image = places[file.name], None
        if cell == "":
            table.fault(row, "the row has no split.")
        try:
            if not (image := find(path, folder, None if cell else file_split) if path else None):
                raise InputError(f"the image {path} is missing." if path else "the row names no image.")
        except InputError as error:
            table.faults.setdefault(row, error.at(file=file, line=table.lines[row]).with_traceback(None))
        table.images.append(image)
        group = groups[cell or file_split or "train"][image.name if image else path or f"row {row + 1}"]
        group.append(row)
        if image and table.files[group[0]] is not file:
            raise _listed_twice(table, row, group[0])
    if len(table.names_in) > 1:
        _refuse_unjoined_files(table, groups)
    return groups


def _take_splits(table: Table, heading: str | None) -> Cells | None:
    name = table.named(heading) if heading else table.find("split")
    if not name and "is_valid" in table.columns:
        return [cell and _FASTAI_SPLITS.get(cell.lower(), "") for cell in table.columns.pop("is_valid")]
    candidates = list(filter(None, map(table.find, SPLIT_HEADINGS)))
    name = name or next((each for each in candidates if any(map(split_in, table.distinct(each)))), None)
    if not name:
        table.messages += [f"If the column {each} names splits, give --split-column {each}." for each in candidates]
        return None
    cells = table.columns.pop(name)
    splits = {cell: cell.lower() if cell and split_in(cell) else cell for cell in set(cells)}
    return [splits[cell] for cell in cells]


def _refuse_unjoined_files(table: Table, groups: Groups) -> None:
    """Raise if most of a split's images are in a file with other columns. The two files are then no splits."""
    first_rows: dict[str, int] = {}
    columns = {file.name: names for file, names in table.names_in.items()}
    for split in groups.values():
        shared = 0
        for name, rows in split.items():
            first = first_rows.setdefault(name, rows[0]) if table.images[rows[0]] else rows[0]
            shared += columns[table.files[first].name] != columns[table.files[rows[0]].name]
            if 2 * shared > len(split):
                raise _listed_twice(table, rows[0], first)


def _listed_twice(table: Table, row: int, first: int) -> LayoutError:
    hint = "Files are not joined by image. Join them into one first, or give only one of them as a SOURCE."
    return table.unclear(row, f"{table.files[first]} lists this image too.", hint)
