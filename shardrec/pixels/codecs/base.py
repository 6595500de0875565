"""What every codec can do."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import ClassVar

import numpy as np

from shardrec.format.table import Cell, Encoding, Stored
from shardrec.format.values import StoredValue
from shardrec.pixels.drawing import Cutouts
from shardrec.pixels.picture import Picture
from shardrec.pixels.window import Window


class Codec(ABC):
    """One way to store pixels. Wherever `ids` is true, the pixels are labels, and must never be blended."""

    encodings: ClassVar[Mapping[Encoding, str]]  # Those that it writes, each with its name for people.
    reads_regions: ClassVar[bool] = False  # Whether a window needs only some of a value's bytes.

    @abstractmethod
    def encode(self, picture: Picture, choice: str, ids: bool) -> Stored | None:
        """The picture as it is stored, or None to leave it to a later codec. `choice` is the field's `codec=`."""

    @abstractmethod
    def decode(self, value: StoredValue, window: Window, out: np.ndarray, ids: bool) -> None:
        """Draw the window's pixels into the contiguous (H, W, C) `out`, and leave the rest of it alone.

        The window shows at least one pixel, lies inside the stored image, and fits `out`. Nothing else in the cell
        or the bytes can be trusted. `out` may have other channels than the cell: `drawing.draw` converts them.
        """

    def decode_many(self, cells: np.ndarray, read: Callable[[], bytes], dtype: np.dtype) -> np.ndarray | None:
        """(N, H, W, C): whole images in one call, from their bytes end to end. None unless that is quicker."""
        return None

    def decode_cutouts(self, cells: np.ndarray, read: Callable[[int], bytes], axes: np.ndarray) -> Cutouts | None:
        """The parts of several images that their windows need, as RGB in one call. None unless that is quicker.

        `axes` is (N, views, 2, 8), and `read(number)` gives a value or no bytes. Any image may be left out.
        """
        return None

    def original(self, value: StoredValue) -> bytes | None:
        """The file that was written, if it was kept."""
        return None

    def original_is_plain(self, cell: Cell, original: bytes) -> bool:
        """Whether every decoder gives the pixels that `decode` does for this file."""
        return False
