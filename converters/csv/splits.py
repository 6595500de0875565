"""The split and the image of each row of a table."""

from collections import Counter, defaultdict
from collections.abc import Collection
from typing import NamedTuple

from shardrec import InputError
from shardrec.conversion import File, LayoutError

from ..common.images import ImageIndex
from ..common.naming import is_bare
from ..common.splits import split_in, split_of_list, splits_of
from .table import Cells, Table

SPLIT_HEADINGS = "split", "subset", "set", "partition", "dataset", "usage", "phase"
_FASTAI_SPLITS = {"true": "valid", "1": "valid", "false": "train", "0": "train"}  # By the cell of `is_valid`.


class Group(NamedTuple):
    """The rows of one image in one split."""

    split: str
    image: File | None
    rows: list[int]


def group_rows(table: Table, images: ImageIndex, split_heading: str | None) -> list[Group]:
    """Remove the column of splits from the table, if it has one, and find each row's image."""
    cells = _take_splits(table, split_heading)
    file_splits = {file.name: split_of_list(file) for file in table.names_in}
    table.states_splits = bool(cells) or all(file_splits.values())
    by_text = defaultdict(list)
    for row, (file, cell, path) in enumerate(zip(table.files, cells or [None] * len(table.paths), table.paths)):
        by_text[file.name, cell, path or row].append(row)
        if cell == "":
            table.fault(row, "the row has no split.")

    finder = _ImageFinder(images)
    groups: dict[tuple[str, str | int], Group] = {}
    for (file_name, cell, path), rows in by_text.items():
        row, split, image = rows[0], cell or file_splits[file_name] or "train", None
        try:
            image = finder.find(table.paths[row], table.files[row], None if cell else file_splits[file_name])
        except InputError as error:
            table.faults.setdefault(row, error.at(file=table.files[row], line=table.lines[row]).with_traceback(None))
        group = groups.setdefault((split, image.name if image else path), Group(split, image, rows))
        if group.rows is not rows:  # The image's path has been spelled in another way, or in another file.
            if image and table.files[group.rows[0]] is not table.files[row]:
                raise _listed_twice(table, row, group.rows[0])
            group.rows[:] = sorted(group.rows + rows)
    if len(table.names_in) > 1:
        _refuse_unjoined_files(table, groups.values())
    return list(groups.values())


class _ImageFinder:
    """Seeks a bare name in its split's folders, if there are any, so that train.csv's 1.jpg is never test/1.jpg."""

    def __init__(self, images: ImageIndex) -> None:
        self._images, self._folder_splits = images, splits_of(file.folder for file in images.files)
        self._splits = set(filter(None, self._folder_splits.values()))

    def find(self, path: str, table_file: File, split: str | None) -> File:
        if not path:
            raise InputError("the row names no image.")
        if split in self._splits and is_bare(path) and (namesakes := self._images.named_like(path)):
            own = [file for file in namesakes if self._folder_splits[file.folder] == split]
            if not own:
                raise InputError(f"the image {path} is missing from the folders of {split}.")
            if len(own) == 1:
                return own[0]
        if image := self._images.find(path, table_file.folder):
            return image
        raise InputError(f"the image {path} is missing.")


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


def _refuse_unjoined_files(table: Table, groups: Collection[Group]) -> None:
    """Raise if most of a split's images are in a file with other columns. The two files are then no splits."""
    first_rows: dict[File, int] = {}
    sizes, shared = Counter(group.split for group in groups), Counter[str]()
    for split, image, (row, *_) in groups:
        first = first_rows.setdefault(image, row) if image else row
        shared[split] += table.names_in[table.files[first]] != table.names_in[table.files[row]]
        if 2 * shared[split] > sizes[split]:
            raise _listed_twice(table, row, first)


def _listed_twice(table: Table, row: int, first: int) -> LayoutError:
    hint = "Files are not joined by image. Join them into one first, or give only one of them as a SOURCE."
    return table.unclear(row, f"{table.files[first]} lists this image too.", hint)
