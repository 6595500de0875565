"""JPEG files, kept as they are."""

from typing import ClassVar

import numpy as np

from shardrec import imagefiles
from shardrec.buffers import scratch
from shardrec.errors import DamageError
from shardrec.format.table import Cell, Encoding, Stored
from shardrec.format.values import StoredValue
from shardrec.pixels import lines
from shardrec.pixels.codecs.files import FileCodec, never_damage
from shardrec.pixels.drawing import draw
from shardrec.pixels.picture import Picture
from shardrec.pixels.window import Window


class JpegCodec(FileCodec):
    encodings: ClassVar = {Encoding.JPEG: "JPEG"}

    def encode(self, picture: Picture, choice: str, ids: bool) -> Stored | None:
        return super().encode(picture, choice, ids) if picture.turbo else None

    def decode(self, value: StoredValue, window: Window, out: np.ndarray, ids: bool) -> None:
        cell, data = value.cell, value.read()
        channels = decoded_channels(cell, out, ids)
        is_whole = cell.orientation == 1 and window == Window.crop(0, 0, cell.height, cell.width)
        with never_damage():
            if is_whole and out.shape[1:] == (cell.width, channels):
                imagefiles.decode_turbo(data, channels, 1, out[: cell.height])
            else:
                _decode_and_draw(data, cell, window, channels, out)

    def original_is_plain(self, cell: Cell, original: bytes) -> bool:
        with never_damage():
            _, _, own_orientation = imagefiles.measure(original)
        return cell.orientation == own_orientation == 1

    def _encoding(self, data: bytes) -> Encoding:
        return Encoding.JPEG


def _decode_and_draw(data: bytes, cell: Cell, window: Window, channels: int, out: np.ndarray) -> None:
    reduce = reduction(cell, window)
    height, width = (-(-side // reduce) for side in stored_size(cell))
    pixels = scratch("pixels", height * width * channels).reshape(height, width, channels)
    imagefiles.decode_turbo(data, channels, reduce, pixels)
    draw(imagefiles.upright(pixels, cell.orientation), window, out, ids=False, reduce=reduce)


def stored_size(cell: Cell) -> tuple[int, int]:
    """The height and width before the image is turned upright."""
    return (cell.width, cell.height) if cell.orientation > 4 else (cell.height, cell.width)


def decoded_channels(cell: Cell, out: np.ndarray, ids: bool) -> int:
    """How many channels to decode for `out`. The decoder itself turns grey into RGB."""
    if ids or out.dtype != np.uint8 or cell.channels not in (1, 3):
        raise DamageError("the index says that this value is a JPEG, which cannot hold it.")
    return 3 if out.shape[2] == 3 else cell.channels


def reduction(cell: Cell, window: Window) -> int:
    reduce = lines.reduction(window.y.line, window.x.line, cell.height, cell.width)
    # A partial block at the far edge would shift a turned image.
    return 1 if cell.orientation != 1 and (cell.height % reduce or cell.width % reduce) else reduce
