"""Decoding no more of a JPEG than a window needs."""

import numpy as np

from shardrec import imagefiles
from shardrec.buffers import scratch
from shardrec.format.table import Cell
from shardrec.pixels.codecs.jpeg_crop import cut
from shardrec.pixels.window import Window


def decode_whole(data: bytes, cell: Cell, window: Window, out: np.ndarray) -> bool:
    """Decode straight into `out`, if the window is the image as it is stored."""
    if cell.orientation != 1 or out.shape[1] != cell.width or out.shape[2] not in (3, cell.channels):
        return False
    if window != Window.crop(0, 0, cell.height, cell.width):
        return False
    imagefiles.decode_turbo(data, out.shape[2], 1, out[: cell.height])
    return True


def decode_part(data: bytes, cell: Cell, window: Window, channels: int) -> tuple[np.ndarray, tuple[int, int], int]:
    """Pixels in scratch memory, not yet turned upright; the corner that they start at; and how reduced they are."""
    reduce, corner = _reduction(cell, window), (0, 0)
    size = (cell.width, cell.height) if cell.orientation > 4 else (cell.height, cell.width)
    if cell.orientation == 1:
        # Colour is interpolated between blocks, and the filter reaches further at a reduced scale.
        margin = max(16, 4 * reduce)
        (top, bottom), (left, right) = window.y.needed(), window.x.needed()
        region = (
            max(top - margin, 0),
            min(bottom + margin, size[0]),
            max(left - margin, 0),
            min(right + margin, size[1]),
        )
        data, corner, size = cut(data, size, region) or (data, corner, size)
    height, width = (-(-side // reduce) for side in size)
    out = scratch("pixels", height * width * channels).reshape(height, width, channels)
    return imagefiles.decode_turbo(data, channels, reduce, out), corner, reduce


def _reduction(cell: Cell, window: Window) -> int:
    """How many times smaller a JPEG can be decoded and still have more pixels than the output."""
    step = min(abs(window.y.step), abs(window.x.step))
    reduce = 8 if step >= 8 else 4 if step >= 4 else 2 if step >= 2 else 1
    # A partial block at the far edge would shift a turned image.
    uneven = cell.orientation != 1 and (cell.height % reduce or cell.width % reduce)
    return 1 if uneven or min(cell.height, cell.width) < 16 else reduce
