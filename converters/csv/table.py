"""The header and the rows of a CSV file that names images, whatever its separator and whatever stands above them."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice

from shardrec import InputError
from shardrec.conversion import File

from ..common.images import SUFFIXES

_SEPARATORS = ",;\t|"
_HEAD_SIZE, _HEAD_ROWS = 1 << 18, 50
_IMAGE_SUFFIXES = tuple(SUFFIXES)
_IMAGE_COLUMN = re.compile(r"(image|img|file)?(file)?(name|path|id)?|fname")

Rows = list[tuple[int, list[str]]]  # Each with its line.


def field_name(heading: str) -> str:
    """In lower case, with underscores between words."""
    return "_".join(re.findall(r"[^\W_]+", unicodedata.normalize("NFC", heading).lower()))


def role(heading: str) -> str:
    """What `X Min`, `x_min` and `xmin` have in common."""
    return field_name(heading).replace("_", "")


@dataclass(frozen=True)
class Header:
    separator: str
    headings: list[str]
    image: int  # The column that names images.
    line: int  # Where it ends; rows follow.
    examples: list[str]  # The first images.


@dataclass
class Table:
    file: File
    separator: str
    paths: list[str] = field(default_factory=list)
    lines: list[int] = field(default_factory=list)
    columns: dict[str, Sequence[str]] = field(default_factory=dict)  # By heading, without the images' own.
    faults: dict[int, str] = field(default_factory=dict)  # By row.


def peek(file: File, image_column: str | None) -> Header | None:
    """The header, from the start of the file alone."""
    text = file.read_range(0, _HEAD_SIZE).decode("utf-8-sig", "replace")
    return _header(text, image_column)


def read_table(file: File, image_column: str | None) -> Table:
    text = file.text()
    header = _header(text[:_HEAD_SIZE], image_column)
    if not text.strip():
        raise InputError("the file is empty.", file=file)
    if not header:
        wanted = f"no column is headed {image_column!r}" if image_column else "no column names images"
        raise InputError(f"{wanted}.\nSay which does with --image-column.", file=file)
    if not header.headings:
        raise InputError("there is no header row.\nAdd one, such as filename,xmin,ymin,xmax,ymax,class.", file=file)
    table, width = Table(file, header.separator), len(header.headings)
    rows: list[list[str]] = []
    for line, row in _rows(text, header.separator, file):
        if line <= header.line or row == header.headings:  # Files that were joined repeat their header.
            continue
        if len(row) != width:
            if any(row[width:]):
                table.faults[len(rows)] = f"the row has {len(row)} cells, and the header has {width}."
            row = (row + [""] * width)[:width]
        rows.append(row)
        table.lines.append(line)
    taken = set()
    for number, heading in enumerate(header.headings):
        cells = [row[number] for row in rows]
        if number == header.image:
            table.paths = cells
        elif name := field_name(heading):
            if name in taken:
                raise InputError(f"two columns are headed {heading!r}.", file=file, line=header.line)
            taken.add(name)
            table.columns[heading] = cells
        elif any(cells) and (number or not all(map(str.isdigit, cells))):  # Not the row numbers that pandas writes.
            table.faults |= {
                row: f"the cell {cell!r} is under no heading." for row, cell in enumerate(cells) if cell and number
            }
            table.columns |= {} if number else {"column 1": cells}
    return table


def _rows(text: str, separator: str, file: File | None = None) -> Iterator[tuple[int, list[str]]]:
    """The rows that are not blank, each with its first line. Faults end them, or raise if `file` is given."""
    reader = csv.reader(io.StringIO(text, None), delimiter=separator, skipinitialspace=True, strict=bool(file))
    line = 1
    try:
        for row in reader:
            if any(row := [cell.strip() for cell in row]):
                yield line, row
            line = reader.line_num + 1
    except csv.Error as error:
        if file:
            raise InputError(
                f"this is not valid CSV: {error}.", file=file, line=line, hint="Check its quotes."
            ) from None


def _header(text: str, image_column: str | None) -> Header | None:
    """The reading that is surest of its column of images, and then the one with most columns."""
    found = [
        ranked
        for separator in _SEPARATORS
        if (ranked := _header_in(list(islice(_rows(text, separator), _HEAD_ROWS)), separator, image_column))
    ]
    return max(found, key=lambda ranked: (ranked[0], len(ranked[1].headings)))[1] if found else None


def _header_in(rows: Rows, separator: str, image_column: str | None) -> tuple[int, Header] | None:
    """How sure the header is, and the header: the row with the given heading, or above the first image's name."""

    def header(position: int, columns: Iterable[int]) -> Header:
        line, headings = rows[position]
        column = max(columns, key=lambda column: _likelihood(headings[column]))
        examples = [row[column] for _, row in rows[position + 1 :] if len(row) > column and row[column]]
        return Header(separator, headings, column, line, examples)

    for position, (line, row) in enumerate(rows):
        if image_column:
            if columns := [column for column, cell in enumerate(row) if role(cell) == role(image_column)]:
                return 1, header(position, columns)
        elif columns := [column for column, cell in enumerate(row) if cell.lower().endswith(_IMAGE_SUFFIXES)]:
            if (above := _heading_row(rows[:position], columns[0], len(row))) is not None:
                whole = not any(other in row[columns[0]] for other in _SEPARATORS)
                return 1 + whole, header(above, (column for column in columns if column < len(rows[above][1])))
            if not position or len(row) > 1:  # Only an image and its label need no header.
                headings = ["image", "label"][: len(row)] if columns == [0] and len(row) <= 2 else []
                return int(len(row) > 1), Header(separator, headings, 0, line - 1, [row[columns[0]]])
    for position, (_, row) in enumerate([] if image_column else rows):  # Names without their suffixes.
        if any(map(_likelihood, row)):
            return 0, header(position, range(len(row)))
    return None


def _heading_row(rows: Rows, column: int, width: int) -> int | None:
    """Which of the rows above the first image heads it. A row of units, or a broken one, may stand between."""
    fitting = [n for n, (_, row) in enumerate(rows) if any(row[column : column + 1]) and (width == 1 or any(row[1:]))]
    return max(reversed(fitting), key=lambda n: _likelihood(rows[n][1][column]), default=None)


def _likelihood(heading: str) -> int:
    """That a column of this heading names images."""
    name = role(heading)
    return 0 if not (name and _IMAGE_COLUMN.fullmatch(name)) else 1 if name in ("id", "name") else 2
