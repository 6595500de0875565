"""Windows bitmaps."""

from __future__ import annotations

import io
from typing import TYPE_CHECKING

import numpy as np

from shardrec.imagefiles import pillow
from shardrec.imagefiles.decoded import Decoded, coloured, take
from shardrec.limits import check_image_shape

if TYPE_CHECKING:
    from PIL.BmpImagePlugin import BmpImageFile

SIGNATURE = rb"BM.{12}[\x0c\x28\x34\x38\x40\x6c\x7c]\0\0\0"

_OS2_HEADER = 12
_INDEX_LAYOUTS = {1: "P;1", 4: "P;4", 8: "P"}


def measure(data: bytes) -> tuple[int, int, int]:
    file = _open(data)
    return file.height, file.width, 1


def decode(data: bytes, ids: bool) -> Decoded:
    file = _open(data)
    ((decoder, _, offset, arguments),) = file.tile
    assert isinstance(arguments, tuple)
    header = data[14]
    bits = data[24 if header == _OS2_HEADER else 28]
    if decoder == "raw":
        take(data, offset, (file.height - 1) * arguments[1] + (file.width * bits + 7) // 8)
    if bits > 8:
        return Decoded(pillow.pixels_of(pillow.load(file, data)), "bmp")
    # Pillow takes the depth of a grey file from its palette, which is wrong when the palette is short.
    mode, colours = file.mode, bytes(file.palette.palette) if file.palette else b""
    indices = np.zeros((file.height, file.width, 1), np.uint8)
    if decoder == "raw":
        pillow.decode_into(indices, "P", memoryview(data)[offset:], "raw", _INDEX_LAYOUTS[bits], *arguments[1:])
    else:
        file._mode = "P"
        indices[..., 0] = np.asarray(file)
    if mode == "L" or (ids and mode == "1"):
        return Decoded(indices, "bmp")
    if mode == "1":
        return Decoded(np.minimum(indices, 1) * np.uint8(255), "bmp")
    palette = np.frombuffer(colours, np.uint8).reshape(-1, 3 if header == _OS2_HEADER else 4)
    if ids:
        return Decoded(indices, "bmp", palette=palette[:, 2::-1])
    return Decoded(coloured(indices, palette[:, 2::-1]), "bmp")


def _open(data: bytes) -> BmpImageFile:
    from PIL.BmpImagePlugin import BmpImageFile

    take(data, 14, data[14])
    file = BmpImageFile(io.BytesIO(data))
    check_image_shape(file.height, file.width, 3)
    return file
