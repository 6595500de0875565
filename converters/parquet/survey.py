"""What must be known of every row before the first is converted, such as whether any lacks a value.

A file's footer settles most of that. Only the columns for which it does not are read, and no image in a struct is.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from .columns import Column
from .reading import Row, Table

_MOST_CLASSES = 1 << 16


@dataclass
class Facts:
    """About one column's values."""

    missing: int = 0  # Rows without one.
    has_gaps: bool = False  # Whether a list holds None.
    fits_no_classes: bool = False  # Whether what looks like labels has numbers below 0, or too many different texts.
    differs_from_boxes: bool = False  # Whether a list is longer or shorter than its row's list of boxes.
    texts: set[str] = field(default_factory=set)  # All of them, if they are the names of classes.
    largest: float = 0  # Of the numbers, if they are boxes.
    all_whole: bool = True

    def update(self, other: "Facts") -> None:
        self.missing += other.missing
        self.has_gaps |= other.has_gaps
        self.differs_from_boxes |= other.differs_from_boxes
        self.fits_no_classes |= other.fits_no_classes
        self.add_texts(other.texts)
        self.largest = max(self.largest, other.largest)
        self.all_whole &= other.all_whole

    def add_texts(self, texts: Iterable[str]) -> None:
        if not self.fits_no_classes:
            self.texts.update(texts)
            self.fits_no_classes = len(self.texts) > _MOST_CLASSES


@dataclass
class Survey:
    """What one table holds."""

    facts: dict[Column, Facts] = field(default_factory=lambda: defaultdict(Facts))
    paths: dict[int, dict[Column, str]] = field(default_factory=dict)  # By row, of pictures that may not be embedded.
    sizes: dict[int, tuple[int, int]] = field(default_factory=dict)  # By row, the (height, width) beside its boxes.


@dataclass(frozen=True)
class Surveyor:
    columns: Sequence[Column]
    pictures: Collection[Column]
    boxes: Column | None

    def survey(self, table: Table) -> Survey:
        survey, first_row = Survey(), 0
        leaves = {column: table.leaves(column.path) for column in self.columns}
        for group in range(table.footer.num_row_groups):
            footer, to_read = table.footer.row_group(group), []
            for column in self.columns:
                missing = self._missing(column, [footer.column(leaf) for leaf in leaves[column]], footer.num_rows)
                if missing is None:
                    to_read.append(column)
                else:
                    survey.facts[column].missing += missing
            if to_read and footer.num_rows:
                wanted = {leaf for column in to_read for leaf in _light_leaves(table, column)}
                rows = (row for batch in table.batches([group], wanted) for row in batch)
                for number, row in enumerate(rows, first_row):
                    self._look_at(row, number, to_read, survey)
            first_row += footer.num_rows
        return survey

    def may_be_of_objects(self, column: Column) -> bool:
        """Whether a column is a list that lies beside the boxes, or is the boxes."""
        return self.boxes is not None and bool(column.sides) and column.path[:-1] == self.boxes.path[:-1]

    def _missing(self, column: Column, parts: list[Any], rows: int) -> int | None:
        """How many of a row group's values are missing, or None if its rows have to be read."""
        if not parts:
            return rows
        is_size = self.boxes and column.name in ("height", "width")
        has_names = column.is_text and (column.holds_labels or column in self.pictures)
        if self.may_be_of_objects(column) or is_size or has_names:
            return None
        if column.is_opaque and column not in self.pictures:
            return 0  # Its field is optional in any case.
        part = next((part for part in parts if part.path_in_schema.endswith(".bytes")), parts[0])
        if not (stats := part.statistics) or not stats.has_null_count:
            return None
        if column.holds_labels and stats.null_count < rows and not (stats.has_min_max and stats.min >= 0):
            is_unlabelled = column.is_class_label and not column.sides and stats.min == stats.max == -1
            return rows if is_unlabelled else None
        # An empty list counts as null too, and so does the `bytes` of an image that has only a path.
        return None if stats.null_count and (column.sides or column.is_file) else stats.null_count

    def _look_at(self, row: Row, number: int, columns: list[Column], survey: Survey) -> None:
        boxes = self.boxes and self.boxes.value(row)
        if boxes and all(type(row.get(side)) is int for side in ("height", "width")):
            survey.sizes[number] = row["height"], row["width"]
        for column in columns:
            facts, value = survey.facts[column], column.value(row)
            if value is None:
                facts.missing += 1
            elif column in self.pictures:
                if path := value if column.is_text else column.is_file and value.get("path"):
                    survey.paths.setdefault(number, {})[column] = path
            else:
                members = list(_flat(value, len(column.sides)))
                facts.has_gaps |= None in members
                facts.differs_from_boxes |= self.may_be_of_objects(column) and len(value) != len(boxes or ())
                if column.holds_labels and column.is_text:
                    facts.add_texts(filter(None, members))
                elif column.holds_labels:
                    facts.fits_no_classes |= min(filter(None, members), default=0) < 0
                if column is self.boxes:
                    facts.largest = max([facts.largest, *filter(None, members)])
                    facts.all_whole &= not any(number % 1 for number in filter(None, members))


def _light_leaves(table: Table, column: Column) -> list[int]:
    """A file's path is enough to tell whether there is one."""
    return (column.is_file and not column.sides and table.leaves((*column.path, "path"))) or table.leaves(column.path)


def _flat(value: Any, depth: int) -> Iterator[Any]:
    if not depth or value is None:
        yield value
    elif depth == 1:
        yield from value
    else:
        for member in value:
            yield from _flat(member, depth - 1)
