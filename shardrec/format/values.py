"""What a field or a codec may ask of a value that lies in a shard."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from shardrec.format.table import Cell, Stored


class Span(NamedTuple):
    """Bytes `start` up to `stop` of a value, with the CRC of the value up to each of those two places."""

    start: int
    stop: int
    crc_before: int
    crc_after: int


class StoredValue(Protocol):
    """One field of one sample. Offsets count from its first byte, and a failed checksum raises `DamageError`."""

    cell: Cell
    # A view that remaps classes sets these.
    kept: np.ndarray | None  # For a value with a row for each object: whether the view shows each.
    relabels: tuple[Callable[[np.ndarray], None], ...]  # For a mask: each in turn changes its ids in place.

    def read(self) -> bytes:
        """All of it."""

    def read_tail(self, size: int) -> bytes:
        """The last `size` bytes, which end in the CRC (a u32) of all that comes before them."""

    def read_spans(self, spans: Sequence[Span]) -> np.ndarray:
        """These spans end to end, valid until this thread next reads spans. They must be in order."""

    def expect_all(self) -> None:
        """Say that every span will be read, in case the value is cheaper to fetch in one piece."""


class Unwritten:
    """A `StoredValue` that is still in memory."""

    kept: np.ndarray | None = None
    relabels: tuple[Callable[[np.ndarray], None], ...] = ()

    def __init__(self, stored: Stored) -> None:
        self.cell, self._payload = stored.cell, stored.payload

    def read(self) -> bytes:
        return self._payload

    def read_tail(self, size: int) -> bytes:
        return self._payload[-size:]

    def read_spans(self, spans: Sequence[Span]) -> np.ndarray:
        return np.frombuffer(bytearray().join(self._payload[span.start : span.stop] for span in spans), np.uint8)

    def expect_all(self) -> None:
        pass
