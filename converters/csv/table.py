"""Reading CSV files into one table of text, which remembers the file and the line of each row."""

import re
from collections.abc import Sequence

from shardrec import InputError, UsageError
from shardrec.conversion import File, LayoutError, located

from ..common.reporting import some
from .header import Header, field_name, find_header, plain, read_rows
from .values import MISSING, numbers

Cells = list[str | None]  # One column. A cell is None in the rows of a file that lacks the column.


class Table:
    """The rows of all the files. A step that explains a column removes it from `columns`."""

    def __init__(self, files: Sequence[File], image_heading: str | None, decimal: str | None) -> None:
        self._decimal = decimal
        self.states_splits = False  # Whether a column or the name of each file says which split the rows are in.
        self.paths: list[str] = []  # The cells of the images' column.
        self.images: list[File | None] = []  # The files that `group_rows` finds for those cells.
        self.files: list[File] = []
        self.lines: list[int] = []
        self.columns: dict[str, Cells] = {}  # By field name.
        self.headings: dict[str, str] = {}  # As they are written, by field name.
        self.names_in: dict[File, set[str]] = {}  # The columns that each file has.
        self.faults: dict[int, InputError] = {}  # By row.
        self.messages: list[str] = []
        for file in files:
            with located(file=file):
                self._read(file, image_heading)
        if not self.paths:
            raise InputError("there are no rows below the header.", file=files[0])
        for cells in self.columns.values():
            cells += [None] * (len(self.paths) - len(cells))

    def _read(self, file: File, image_heading: str | None) -> None:
        text, header = file.text(), find_header(file, image_heading)
        if not text.strip():
            raise InputError("the file is empty.")
        if not header:
            cause = f"no column is headed {image_heading!r}." if image_heading else "no column names images."
            raise InputError(cause, hint="Say which does with --image-column.")
        if not header.headings:
            raise InputError("there is no header row.", hint="Add one, such as filename,xmin,ymin,xmax,ymax,class.")
        if header.separator == ";":  # The locales that separate with semicolons write a thousand as 1.000.
            self._decimal = self._decimal or "either"
        start, width = len(self.paths), len(header.headings)
        rows: list[tuple[str, ...]] = []
        for line, cells in read_rows(text, header.separator):
            if line <= header.line or cells == header.headings:  # Files that were joined repeat their header.
                continue
            self.files.append(file)
            self.lines.append(line)
            if len(cells) > width and any(cells[width:]):
                self.fault(start + len(rows), f"the row has {len(cells)} cells, and the header has {width}.")
            rows.append(cells + ("",) * (width - len(cells)))
        self.paths += [cells[header.image_column] for cells in rows]
        self._add_columns(file, header, rows, start)

    def _add_columns(self, file: File, header: Header, rows: list[tuple[str, ...]], start: int) -> None:
        own = self.names_in[file] = set()
        for number, heading in enumerate(header.headings):
            cells, name = [row[number] for row in rows], field_name(heading)
            if number == header.image_column:
                continue
            if not name and number > 0:
                for row, cell in enumerate(cells, start):
                    if cell:
                        self.fault(row, f"the cell {cell!r} is under no heading.")
                continue
            if not name and (not any(cells) or all(map(str.isdigit, cells))):
                continue  # pandas writes its row numbers under no heading.
            name = name or "column_1"
            if name in own:
                raise InputError(f"two columns are headed {heading!r}.", line=header.line)
            own.add(name)
            self.headings.setdefault(name, heading or name)
            column = self.columns.setdefault(name, [])
            column += [None] * (start - len(column)) + cells

    def distinct(self, name: str) -> list[str]:
        """The different cells of a column, without those that stand for no value."""
        return [cell for cell in dict.fromkeys(self.columns[name]) if cell and cell not in MISSING]

    def numbers(self, *names: str) -> dict[str, int | float]:
        """The value of each cell of these columns that is a number. The decimal mark is the one that more cells fit."""
        cells = [cell for name in names for cell in self.distinct(name)]
        if self._decimal != "either" and (self._decimal or "," not in "".join(cells)):
            return numbers(cells, self._decimal or "point")
        point, comma = numbers(cells, "point"), numbers(cells, "comma")
        if point.keys() == comma.keys() and (
            cell := next((each for each in point if point[each] != comma[each]), None)
        ):
            row = min(self.columns[name].index(cell) for name in names if cell in self.columns[name])
            cause = f"the mark in {cell!r} may be for decimals or for thousands."
            raise self.unclear(row, cause, "Give --decimal comma or --decimal point.")
        return max(point, comma, key=len)

    def find(self, pattern: str) -> str | None:
        """The first column whose heading, as `plain` gives it, matches."""
        return next((name for name in self.columns if re.fullmatch(pattern, plain(name))), None)

    def named(self, heading: str) -> str:
        """The column that an option names."""
        if name := self.find(re.escape(plain(heading))):
            return name
        there = some((self.headings[name] for name in self.columns), 40)
        raise UsageError(f"there is no column {heading!r}. There are: {there}.")

    def fault(self, row: int, cause: str) -> None:
        """Mark a row as broken, which breaks only the sample of its image."""
        self.faults.setdefault(row, InputError(cause, file=self.files[row], line=self.lines[row]))

    def unclear(self, row: int, cause: str, hint: str) -> LayoutError:
        """The error for a row which shows that the table cannot be read as it is."""
        return LayoutError(cause, file=self.files[row], line=self.lines[row], hint=hint)
