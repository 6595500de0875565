"""The boxes in a table, and the image sizes that are declared beside them."""

import re
from dataclasses import dataclass
from itertools import chain
from typing import Any

from shardrec import InputError, UsageError

from ..common.boxes import are_fractions, corners_of, format_message
from .table import Table
from .values import MISSING, numbers

BOX_HEADING = r".*(?:box|boxes|rect|coords|coordinates)"  # A column with a whole box in each cell.

_STARTS = "xmin|minx|x1|left|x", "ymin|miny|y1|top|y"
_CENTRES = "xc|cx|xcent(?:er|re)|cent(?:er|re)x", "yc|cy|ycent(?:er|re)|cent(?:er|re)y"
_SIDES = "b?box(?:w|width)|w", "b?box(?:h|height)|h"
# `width` and `height` come last, because beside a whole box they are the image's.
_HEADINGS = [
    ("xyxy", ("x0", "y0", "x1", "y1")),
    ("xyxy", (*_STARTS, "xmax|maxx|x2|right", "ymax|maxy|y2|bottom")),
    ("cxcywh", (*_CENTRES, *_SIDES)),
    ("xywh", (*_STARTS, *_SIDES)),
    ("cxcywh", (*_CENTRES, "width", "height")),
    ("xywh", (*_STARTS, "width", "height")),
]
_COORDINATE = re.compile(r"[^\s,;\[\]()]+")

Box = tuple[float, ...]  # Two corners, or () in a row that says that its image has no objects.


@dataclass(frozen=True)
class BoxColumn:
    rows: list[Box | None]  # None where the row is broken, or its file has no boxes.
    sizes: list[tuple[int, int] | None]  # The (height, width) that each row declares for its image.
    are_fractions: bool


def take_boxes(table: Table, given_format: str | None) -> BoxColumn | None:
    """Remove the columns of boxes from the table, if it has any."""
    names, format = _four_columns(table)
    if names:
        values = table.numbers(*names)
        texts = list(zip(*map(table.columns.pop, names)))
    elif not given_format:
        return None
    elif name := table.find(BOX_HEADING):
        names = [name]
        texts = [(None,) if cell is None else tuple(_COORDINATE.findall(cell)) for cell in table.columns.pop(name)]
        values = numbers(set(filter(None, chain(*texts))), "point")
    else:
        raise UsageError("--box-format needs four columns such as x, y, w and h, or one headed like bbox.")
    if not given_format:
        _refuse_rotation(table)
    format = given_format or format
    boxes = [_box(table, row, cells, values, format) for row, cells in enumerate(texts)]
    whole = [box for box in boxes if box]
    fractions = are_fractions(max(chain(*whole), default=0), not any(n % 1 for box in whole for n in box))
    table.messages.append(format_message(names, format, fractions))
    return BoxColumn(boxes, _take_sizes(table), fractions)


def _four_columns(table: Table) -> tuple[list[str], str]:
    """The columns of a box, and the format that their headings mean."""
    # Three or more numbered points are a polygon or landmarks, and their first two are no corners.
    points = [name for number in range(4) if (name := table.find(f"x{number}"))]
    for format, patterns in _HEADINGS:
        names = [name for pattern in patterns if (name := table.find(f"(?:b?box)?(?:{pattern})"))]
        if len(names) == 4 and not (len(points) > 2 and names[0] in points):
            return names, format
    return [], ""


def _refuse_rotation(table: Table) -> None:
    name = table.find("(?:b?box)?(?:angle|rotation|theta)")
    for row, cell in enumerate(table.columns[name] if name else ()):
        if cell and re.fullmatch(r"[-+]?[\d.,]+", cell) and cell.strip("-+0.,"):
            cause = f"the column {name} may turn the boxes, and turned boxes are not read."
            raise table.unclear(row, cause, "If the boxes are upright as they are written, give --box-format.")


def _box(table: Table, row: int, cells: tuple[str | None, ...], values: dict[Any, float], format: str) -> Box | None:
    coordinates: tuple[Any, ...] = tuple(map(values.get, cells))
    try:
        if len(cells) == 4 and None not in coordinates:
            return corners_of(coordinates, format)
        if MISSING.issuperset(cells):
            return ()
        if any(cells):
            raise InputError(f"the box {list(cells)!s:.80} is not four numbers.")
    except InputError as error:
        table.fault(row, error.cause)
    return None


def _take_sizes(table: Table) -> list[tuple[int, int] | None]:
    height, width = (table.find(f"(?:image|img)?(?:{side})") for side in ("height|h", "width|w"))
    if not (height and width):
        return [None] * len(table.paths)
    values = table.numbers(height, width)
    sides: dict[str | None, int] = {cell: int(value) for cell, value in values.items() if abs(value) < 2**31}
    pairs = zip(table.columns.pop(height), table.columns.pop(width))
    return [(sides[h], sides[w]) if h in sides and w in sides else None for h, w in pairs]
