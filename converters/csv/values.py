"""From the cells of a column to numbers, truth values or text."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

from shardrec import InputError

MISSING = frozenset(["", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "None"])
_TRUTH = {"true": True, "false": False}
_GROUPS = r"[1-9]\d{{0,2}}(?:[{}'\u2019 \xa0\u202f]\d{{3}})+"
_NUMBER = {
    mark: re.compile(
        rf"[-+\u2212]?(?:(?:{_GROUPS.format(other)}|\d+)(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+]?\d+)?", re.A
    )
    for mark, other in (".,", ",.")
}
_PLAIN = {mark: str.maketrans(f"{mark}\u2212", ".-", f"{other}'\u2019 \xa0\u202f") for mark, other in (".,", ",.")}
_CODE = re.compile(r"[-+]?(0\d|\d{19,}$)")  # Leading zeros, or more digits than int64 holds.


class AmbiguousNumberError(InputError):
    def __init__(self, cell: str) -> None:
        advice = "Give --decimal comma or --decimal point."
        super().__init__(f"the mark in {cell!r} may be for decimals or for thousands.\n{advice}")
        self.cell = cell


def numbers(cells: Iterable[str], decimal: str | None) -> dict[str, int | float]:
    """The value of each cell that is a number. All have the same decimal mark: the one that more of them fit.

    `decimal` is "point", "comma", "either", or None for a point unless there are commas.
    """
    distinct = dict.fromkeys(cells)
    whole = {cell: int(cell) for cell in distinct if cell.isdecimal() and len(cell) < 19}
    rest = [cell for cell in distinct if cell not in whole]
    either = decimal == "either" or (not decimal and any("," in cell for cell in rest))
    marks = ".," if either else "," if decimal == "comma" else "."
    fits = {mark: list(filter(_NUMBER[mark].fullmatch, rest)) for mark in marks}
    mark = max(fits, key=lambda mark: len(fits[mark]))
    if either and fits["."] == fits[","] and (cell := next((c for c in fits["."] if "," in c or "." in c), None)):
        raise AmbiguousNumberError(cell)
    plain = {cell: cell.translate(_PLAIN[mark]) for cell in fits[mark]}
    return whole | {
        cell: int(text) if text.lstrip("+-").isdecimal() and len(text) < 19 else float(text)
        for cell, text in plain.items()
    }


@lru_cache(64)
def flag(cell: str | None) -> bool | None:
    """0 or 1, however it is spelled, with a blank for 0. None for anything else."""
    try:
        return {0.0: False, 1.0: True}.get(float((cell or "0").replace(",", ".")))
    except ValueError:
        return _TRUTH.get(str(cell).lower())


def are_flags(cells: Iterable[str | None]) -> bool:
    """Whether a column holds 0 and 1 and no other number. A few cells of rubbish are faults of their rows."""
    counts = Counter(filter(None, cells))
    others = [cell for cell in counts if flag(cell) is None]
    return 2 * sum(counts[cell] for cell in others) < counts.total() and not any(map(_is_number, others))


def _is_number(cell: str) -> bool:
    return any(pattern.fullmatch(cell) for pattern in _NUMBER.values())


def spoiler(texts: Sequence[str | None]) -> str | None:
    """A cell that is no number, in a column where most are."""
    cells = [cell for cell in texts[:10_000] if cell and cell not in MISSING]
    others = [cell for cell in cells if not _is_number(cell)]
    return others[0] if 0 < 2 * len(others) < len(cells) else None


def typed(cells: Sequence[str], decimal: str | None) -> tuple[type, list[Any]]:
    """The simplest of bool, int, float and str that loses nothing, and the values. A missing one is None."""
    distinct = [cell for cell in dict.fromkeys(cells) if cell not in MISSING]
    if distinct and all(cell.lower() in _TRUTH for cell in distinct):
        return bool, [_TRUTH.get(cell.lower()) for cell in cells]
    numeric = any(all(map(pattern.fullmatch, distinct)) for pattern in _NUMBER.values())
    if distinct and numeric and not any(map(_CODE.match, distinct)):
        values = numbers(distinct, decimal)
        if len(values) == len(distinct):
            return int if all(type(n) is int for n in values.values()) else float, list(map(values.get, cells))
    return str, [cell or None for cell in cells]
