"""Which rows of a catalog a view shows, and in what order."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from shardrec.errors import NotFoundError, UsageError
from shardrec.format.packing import crc


class Selection:
    """Rows as a range wherever possible, since that takes no memory."""

    def __init__(self, rows: range | np.ndarray) -> None:
        self._rows = rows
        self._sorted: np.ndarray | None = None

    @classmethod
    def join(cls, pieces: Sequence[tuple[int, "Selection"]]) -> "Selection":
        """Selections end to end, each shifted by its number."""
        end = 0
        for shift, piece in pieces:
            if not isinstance(piece._rows, range) or piece._rows != range(end - shift, end - shift + len(piece)):
                return cls(np.concatenate([piece.array() + shift for shift, piece in pieces]))
            end += len(piece)
        return cls(range(end))

    def __len__(self) -> int:
        return len(self._rows)

    @property
    def indexer(self) -> slice | np.ndarray:
        """What picks these rows from a column."""
        rows = self._rows
        return slice(rows.start, rows.stop, rows.step) if isinstance(rows, range) and rows.step > 0 else self.array()

    def array(self) -> np.ndarray:
        rows = self._rows
        return np.arange(rows.start, rows.stop, rows.step) if isinstance(rows, range) else rows

    def row(self, position: int) -> int:
        if not -len(self) <= position < len(self):
            raise NotFoundError(f"there is no sample {position}: the dataset has {len(self):,}.")
        return int(self._rows[position])

    def rows(self, positions: np.ndarray) -> np.ndarray:
        """For positions known to be in range."""
        rows = self._rows
        return rows.start + positions * rows.step if isinstance(rows, range) else rows[positions]

    def take(self, where: Any) -> "Selection":
        if isinstance(where, slice):
            return Selection(self._rows[where])
        positions = np.asarray(where)
        if positions.dtype == bool and positions.shape == (len(self),):
            return Selection(self.rows(np.flatnonzero(np.ma.filled(where, False))))
        if positions.ndim != 1 or (positions.dtype.kind not in "iu" and len(positions)):
            raise UsageError(f"a view needs a slice, a list of positions or keys, or {len(self):,} booleans.")
        if len(positions):
            self.row(int(positions.min())), self.row(int(positions.max()))
        return Selection(self.rows(positions.astype(np.int64) % max(len(self), 1)))

    def holds(self, row: int) -> bool:
        if isinstance(self._rows, range):
            return row in self._rows
        if self._sorted is None:
            self._sorted = np.sort(self._rows)
        place = self._sorted.searchsorted(row)
        return bool(place < len(self) and self._sorted[place] == row)

    def fingerprint(self) -> int:
        return crc(repr(self._rows).encode() if isinstance(self._rows, range) else self._rows.tobytes())


class Keys(Sequence[str]):
    """A dataset's keys, which become strings only as they are asked for."""

    def __init__(
        self, texts: Callable[[np.ndarray], list[str]], selection: Selection, holds: Callable[[object], bool]
    ) -> None:
        self._texts, self._selection, self._holds = texts, selection, holds

    def __len__(self) -> int:
        return len(self._selection)

    def __getitem__(self, where: Any) -> Any:
        if isinstance(where, int | np.integer):
            return self[[where]][0]
        return self._texts(self._selection.take(where).array())

    def __iter__(self) -> Iterator[str]:
        for start in range(0, len(self), 4096):
            yield from self[start : start + 4096]

    def __contains__(self, key: object) -> bool:
        return self._holds(key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Keys | list | tuple) and len(self) == len(other) and list(self) == list(other)

    def __repr__(self) -> str:
        return repr(self[:20])[:-1] + (f", ... {len(self):,} in all]" if len(self) > 20 else "]")
