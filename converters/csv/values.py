"""The numbers and truth values that cells spell."""

import re
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache

MISSING = frozenset(["", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "None"])
TRUTH = {"true": True, "false": False}
_MINUS = "\u2212"
_GROUP_MARKS = "'\u2019 \xa0\u202f"  # These stand between thousands, as does the point or comma that is not decimal.
_MOST_DIGITS = 18  # int64 holds any number of this length.
CODE = re.compile(rf"[-+]?(0\d|\d{{{_MOST_DIGITS + 1},}}$)")  # As a number, it would lose leading zeros or digits.


def _number_pattern(decimal: str, thousands: str) -> re.Pattern[str]:
    whole = rf"(?:[1-9]\d{{0,2}}(?:[{thousands}{_GROUP_MARKS}]\d{{3}})+|\d+)"
    unsigned = rf"(?:{whole}(?:[{decimal}]\d*)?|[{decimal}]\d+)"
    return re.compile(rf"[-+{_MINUS}]?{unsigned}(?:[eE][-+]?\d+)?", re.ASCII)


# Both tables are by decimal mark.
_NUMBER = {"point": _number_pattern(".", ","), "comma": _number_pattern(",", ".")}
_TO_PYTHON = {
    "point": str.maketrans(_MINUS, "-", "," + _GROUP_MARKS),
    "comma": str.maketrans(_MINUS + ",", "-.", "." + _GROUP_MARKS),
}


def numbers(cells: Iterable[str], decimal: str) -> dict[str, int | float]:
    """The value of each cell that is a number. `decimal` is "point" or "comma"."""
    values: dict[str, int | float] = {}
    for cell in filter(_NUMBER[decimal].fullmatch, cells):
        text = cell.translate(_TO_PYTHON[decimal])
        digits = text.lstrip("+-")
        values[cell] = int(text) if digits.isdecimal() and len(digits) <= _MOST_DIGITS else float(text)
    return values


def is_number(cell: str) -> bool:
    return any(pattern.fullmatch(cell) for pattern in _NUMBER.values())


@lru_cache(64)
def flag(cell: str | None) -> bool | None:
    """The truth of a cell that spells 0 or 1, where a blank is 0. It is None for anything else."""
    try:
        return {0.0: False, 1.0: True}.get(float((cell or "0").replace(",", ".")))
    except ValueError:
        return TRUTH.get(str(cell).lower())


def are_flags(cells: Iterable[str | None]) -> bool:
    """Whether most of a column is 0 and 1, and it holds no other number."""
    counts = Counter(filter(None, cells))
    others = [cell for cell in counts if flag(cell) is None]
    return 2 * sum(counts[cell] for cell in others) < counts.total() and not any(map(is_number, others))
