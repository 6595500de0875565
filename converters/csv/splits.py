"""The split and the image of each row of a table."""

from collections import defaultdict
from functools import lru_cache

from shardrec import InputError
from shardrec.conversion import File, LayoutError

from ..common.splits import split_in, split_of_list
from .images import Images
from .table import Cells, Table

SPLIT_HEADINGS = "split", "subset", "set", "partition", "dataset", "usage", "phase"
_FASTAI_SPLITS = {"true": "valid", "1": "valid", "false": "train", "0": "train"}  # By the cell of `is_valid`.

Groups = dict[str, dict[File | str, list[int]]]  # The rows by split and by image. A missing image has its cell's text.


def group_rows(table: Table, images: Images, split_heading: str | None) -> Groups:
    """Remove the column of splits from the table, if it has one, and find each row's image."""
    splits = _take_splits(table, split_heading) or [None] * len(table.paths)
    file_splits = {file: split_of_list(file) for file in table.names_in}
    find = lru_cache(1)(images.find)  # The rows of an image are usually together.
    groups: Groups = defaultdict(lambda: defaultdict(list))
    for row, (path, file, split) in enumerate(zip(table.paths, table.files, splits)):
        image: File | str = path or f"row {row + 1}"
        if split == "":
            table.fault(row, "the row has no split.")
        try:
            image = find(path, file.folder, file_splits[file] if split is None else None)
        except InputError as error:
            table.faults.setdefault(row, error.at(file=file, line=table.lines[row]).with_traceback(None))
        group = groups[split or file_splits[file] or "train"][image]
        group.append(row)
        if isinstance(image, File) and table.files[group[0]] is not file:
            raise _listed_twice(table, row, group[0])
    _refuse_unjoined_files(table, groups)
    return groups


def _take_splits(table: Table, heading: str | None) -> Cells | None:
    name = table.named(heading) if heading else table.find("split")
    if not name and "is_valid" in table.columns:
        return [cell and _FASTAI_SPLITS.get(cell.lower(), "") for cell in table.columns.pop("is_valid")]
    candidates = list(filter(None, map(table.find, SPLIT_HEADINGS)))
    name = name or next((each for each in candidates if any(map(_names_split, set(table.columns[each])))), None)
    if not name:
        table.messages += [f"If the column {each} names splits, give --split-column {each}." for each in candidates]
        return None
    cells = table.columns.pop(name)
    splits = {cell: cell.lower() if cell and _names_split(cell) else cell for cell in set(cells)}
    return [splits[cell] for cell in cells]


def _names_split(cell: str | None) -> bool:
    return bool(cell and split_in(cell))


def _refuse_unjoined_files(table: Table, groups: Groups) -> None:
    """Raise if most of a file's images are in a file with other columns. The two are then no splits."""
    first_rows: dict[File, int] = {}
    for split in groups.values():
        shared = []
        for image, (row, *_) in split.items():
            first = first_rows.setdefault(image, row) if isinstance(image, File) else row
            if table.names_in[table.files[first]] != table.names_in[table.files[row]]:
                shared.append((row, first))
        if 2 * len(shared) > len(split):
            raise _listed_twice(table, *shared[0])


def _listed_twice(table: Table, row: int, first: int) -> LayoutError:
    hint = "Files are not joined by image. Join them into one first, or give only one of them as a SOURCE."
    return table.unclear(row, f"{table.files[first]} lists this image too.", hint)
