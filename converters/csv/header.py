"""Finding the header of a CSV file that names images, whatever its separator and whatever stands above it."""

import csv
import io
import re
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

from shardrec import InputError
from shardrec.conversion import IMAGE_SUFFIXES, File

_SEPARATORS = ",;\t|"
_HEAD_BYTES, _HEAD_ROWS = 1 << 18, 50
_IMAGE_SUFFIXES = tuple(IMAGE_SUFFIXES)
_IMAGE_HEADING = re.compile(r"(image|img|file)?(file)?(name|path|id)?|fname")

Row = tuple[int, tuple[str, ...]]  # The number of its first line, and its cells.


@dataclass(frozen=True)
class Header:
    separator: str
    headings: tuple[str, ...]  # Empty where the file needs a header and has none.
    image_column: int
    line: int  # The rows start below this line.
    examples: list[str]  # The first cells of the images' column.
    certainty: int  # Ranks the readings that different separators give.


def field_name(heading: str) -> str:
    """The heading in lower case, with underscores between its words."""
    return "_".join(re.findall(r"[^\W_]+", unicodedata.normalize("NFC", heading).lower()))


def plain(heading: str) -> str:
    """The heading's letters and digits in lower case, so that `X Min` and `x_min` are both `xmin`."""
    return field_name(heading).replace("_", "")


def names_image(cell: str) -> bool:
    return cell.lower().endswith(_IMAGE_SUFFIXES)


def read_rows(text: str, separator: str, strict: bool = True) -> Iterator[Row]:
    """The rows that are not blank, with their cells stripped."""
    reader = csv.reader(io.StringIO(text, None), delimiter=separator, skipinitialspace=True, strict=strict)
    line = 1
    try:
        for row in reader:
            cells = tuple(map(str.strip, row))
            if any(cells):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        cause = f"this is not valid CSV: {error}."
        if "field limit" in cause:
            cause = f"a cell is over the limit of {csv.field_size_limit():,} characters, or a quote is never closed."
        raise InputError(cause, line=line, hint="Check the row's quotes.") from None


def find_header(file: File, image_heading: str | None) -> Header | None:
    """The header, found from the start of the file alone. It is None if no column names images."""
    text = file.read_range(0, _HEAD_BYTES).decode("utf-8-sig", "replace")
    headers = []
    for separator in _SEPARATORS:
        rows: list[Row] = []
        with suppress(InputError):  # Reading the whole file reports it, if this is the right separator.
            rows.extend(islice(read_rows(text, separator, strict=False), _HEAD_ROWS))
        if image_heading:
            headers.append(_first_with(rows, separator, lambda cell: plain(cell) == plain(image_heading)))
        else:
            headers.append(_above_first_image(rows, separator) or _first_with(rows, separator, _image_rank))
    return max(filter(None, headers), key=lambda header: (header.certainty, len(header.headings)), default=None)


def _first_with(rows: list[Row], separator: str, is_heading: Callable[[str], object]) -> Header | None:
    """The first row that has a heading for the images. This serves files that name images without their suffixes."""
    for position, (_, cells) in enumerate(rows):
        if columns := [column for column, cell in enumerate(cells) if is_heading(cell)]:
            return _header_at(rows, position, separator, columns, certainty=0)
    return None


def _above_first_image(rows: list[Row], separator: str) -> Header | None:
    for position, (line, cells) in enumerate(rows):
        columns = [column for column, cell in enumerate(cells) if names_image(cell)]
        if not columns:
            continue
        name, several_cells = cells[columns[0]], len(cells) > 1
        above = _heading_row(rows[:position], columns[0], several_cells)
        if above is not None:
            headed = [column for column in columns if column < len(rows[above][1])]
            holds_separator = any(other in name for other in _SEPARATORS)
            return _header_at(rows, above, separator, headed, certainty=1 if holds_separator else 2)
        if position == 0 or several_cells:
            needs_no_header = columns == [0] and len(cells) <= 2
            headings = ("image", "label")[: len(cells)] if needs_no_header else ()
            return Header(separator, headings, 0, line - 1, [name], certainty=int(several_cells))
    return None


def _heading_row(rows: list[Row], column: int, several_cells: bool) -> int | None:
    """Which of the rows above the first image's name is the header. Titles and a row of units may be among them."""
    ranked = [
        (_image_rank(cells[column]), position)
        for position, (_, cells) in enumerate(rows)
        if column < len(cells) and cells[column] and (any(cells[1:]) or not several_cells)
    ]
    return max(ranked)[1] if ranked else None


def _header_at(rows: list[Row], position: int, separator: str, columns: list[int], certainty: int) -> Header:
    """The header in one row. Of `columns`, the one with the most usual heading names the images."""
    line, headings = rows[position]
    column = max(columns, key=lambda column: _image_rank(headings[column]))
    examples = [cells[column] for _, cells in rows[position + 1 :] if column < len(cells) and cells[column]]
    return Header(separator, headings, column, line, examples, certainty)


def _image_rank(heading: str) -> int:
    """How usual a heading is for the images' column: 2 for `filename` or `image_id`, 1 for `id` or `name`, or 0."""
    name = plain(heading)
    if name in ("id", "name"):
        return 1
    return 2 if name and _IMAGE_HEADING.fullmatch(name) else 0
