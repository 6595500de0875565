"""Reading what an update has changed from its index."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from shardrec.errors import DamageError
from shardrec.format.table import CHANGED, CHANGED_COLUMNS, COUNT, ROW, Ragged
from shardrec.index.files import Index


class Change(NamedTuple):
    """One update's new values of one field: the dataset's `rows` get those at its own `places`."""

    file: Index
    rows: np.ndarray
    places: np.ndarray


def items(index: Index, name: str, dtype: np.dtype) -> Ragged:
    return Ragged(index.column(f"{name}/counts", COUNT), index.column(f"{name}/items", dtype))


def changes(index: Index, name: str) -> Change:
    changed = _changed(index)
    places = changed.owners()[changed.items == index.part.fields.index(name)]
    return Change(index, *_latest(_rows(index)[places], places))


def removed_rows(index: Index) -> np.ndarray:
    return _rows(index)[_changed(index).counts < 0]


def with_changes(column: Ragged, changes: Sequence[Change], new: Sequence[Ragged]) -> Ragged:
    """`new` has the whole column of each change's update."""
    values = Ragged.joined([each.take(change.places) for change, each in zip(changes, new)])
    rows, places = _latest(np.concatenate([change.rows for change in changes]), np.arange(len(values)))
    if column.one_each and values.one_each and len(rows):
        column.items[rows] = values.items[places]
        return column
    sources = np.arange(len(column))
    sources[rows] = len(column) + places
    return Ragged.joined([column, values]).take(sources)


def _changed(index: Index) -> Ragged:
    return items(index, CHANGED, CHANGED_COLUMNS[f"{CHANGED}/items"])


def _rows(index: Index) -> np.ndarray:
    rows = index.column("key/rows", ROW)
    if len(rows) and not 0 <= rows.min() <= rows.max() < index.part.start:
        raise index.file.blame(DamageError("an update changes a sample that the dataset does not have."))
    return rows


def _latest(rows: np.ndarray, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row once, with the last of its places."""
    distinct, first_from_end = np.unique(rows[::-1], return_index=True)
    return distinct, places[::-1][first_from_end]
