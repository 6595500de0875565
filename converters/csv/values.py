"""From the cells of a column to numbers, truth values or text."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache

from shardrec import InputError

Value = bool | int | float | str | None

MISSING = frozenset(["", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "None"])
_TRUTH = {"true": True, "false": False}
_MINUS = "\u2212"
_GROUP_MARKS = "'\u2019 \xa0\u202f"  # These stand between thousands, as does the point or comma that is not decimal.
_MOST_DIGITS = 18  # int64 holds any number of this length.
_CODE = re.compile(rf"[-+]?(0\d|\d{{{_MOST_DIGITS + 1},}}$)")  # As a number, it would lose leading zeros or digits.


def _number_pattern(decimal: str, thousands: str) -> re.Pattern[str]:
    whole = rf"(?:[1-9]\d{{0,2}}(?:[{thousands}{_GROUP_MARKS}]\d{{3}})+|\d+)"
    unsigned = rf"(?:{whole}(?:[{decimal}]\d*)?|[{decimal}]\d+)"
    return re.compile(rf"[-+{_MINUS}]?{unsigned}(?:[eE][-+]?\d+)?", re.ASCII)


# Both tables are by decimal mark.
_NUMBER = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}
_TO_PYTHON = {
    ".": str.maketrans(_MINUS, "-", "," + _GROUP_MARKS),
    ",": str.maketrans(_MINUS + ",", "-.", "." + _GROUP_MARKS),
}


class AmbiguousNumberError(InputError):
    def __init__(self, cell: str) -> None:
        super().__init__(f"the mark in {cell!r} may be for decimals or for thousands.")
        self.cell = cell


def numbers(cells: Iterable[str], decimal: str | None) -> dict[str, int | float]:
    """The value of each cell that is a number.

    `decimal` is "point", "comma", or "either" for the mark that more cells fit. None means "either" if a cell has a
    comma, and otherwise "point".
    """
    distinct = dict.fromkeys(cells)
    values: dict[str, int | float] = {cell: int(cell) for cell in distinct if _is_whole(cell)}
    rest = [cell for cell in distinct if cell not in values]
    mark = "," if decimal == "comma" else "."
    if decimal == "either" or (not decimal and any("," in cell for cell in rest)):
        mark = _decimal_mark(rest)
    for cell in filter(_NUMBER[mark].fullmatch, rest):
        text = cell.translate(_TO_PYTHON[mark])
        values[cell] = int(text) if _is_whole(text.lstrip("+-")) else float(text)
    return values


def _is_whole(text: str) -> bool:
    return text.isdecimal() and len(text) <= _MOST_DIGITS


def _decimal_mark(cells: list[str]) -> str:
    marked = [cell for cell in cells if "." in cell or "," in cell]
    with_point, with_comma = (list(filter(_NUMBER[mark].fullmatch, marked)) for mark in ".,")
    if with_point and with_point == with_comma:
        raise AmbiguousNumberError(with_point[0])
    return "," if len(with_comma) > len(with_point) else "."


def _is_number(cell: str) -> bool:
    return any(pattern.fullmatch(cell) for pattern in _NUMBER.values())


@lru_cache(64)
def flag(cell: str | None) -> bool | None:
    """The truth of a cell that spells 0 or 1, where a blank is 0. It is None for anything else."""
    try:
        return {0.0: False, 1.0: True}.get(float((cell or "0").replace(",", ".")))
    except ValueError:
        return _TRUTH.get(str(cell).lower())


def are_flags(cells: Iterable[str | None]) -> bool:
    """Whether most of a column is 0 and 1, and it holds no other number."""
    counts = Counter(filter(None, cells))
    others = [cell for cell in counts if flag(cell) is None]
    return 2 * sum(counts[cell] for cell in others) < counts.total() and not any(map(_is_number, others))


def text_among_numbers(column: Sequence[str | None]) -> str | None:
    """A cell that is no number, if most cells at the start of the column are numbers."""
    cells = [cell for cell in column[:10_000] if cell and cell not in MISSING]
    others = [cell for cell in cells if not _is_number(cell)]
    return others[0] if 0 < 2 * len(others) < len(cells) else None


def typed(column: Sequence[str | None], decimal: str | None) -> tuple[type, list[Value]]:
    """The simplest of bool, int, float and str that loses nothing, and the values. A missing one is None."""
    cells = [cell or "" for cell in column]
    distinct = [cell for cell in dict.fromkeys(cells) if cell not in MISSING]
    if distinct and all(cell.lower() in _TRUTH for cell in distinct):
        return bool, [_TRUTH.get(cell.lower()) for cell in cells]
    if distinct and all(map(_is_number, distinct)) and not any(map(_CODE.match, distinct)):
        values = numbers(distinct, decimal)
        if len(values) == len(distinct):
            kind = int if all(isinstance(value, int) for value in values.values()) else float
            return kind, [values.get(cell) for cell in cells]
    return str, [cell or None for cell in cells]
