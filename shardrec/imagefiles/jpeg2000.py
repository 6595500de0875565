"""JPEG 2000, in its container or as a bare codestream: through Pillow where that is exact, else imagecodecs."""

import io
import math
import struct
from typing import NamedTuple

import numpy as np

from shardrec.errors import InputError, require
from shardrec.imagefiles import pillow
from shardrec.imagefiles.decoded import Decoded, stretched, take
from shardrec.imagefiles.failures import needing_memory
from shardrec.limits import check_image_shape

SIGNATURE = rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51"

_CODESTREAM_START, _CODESTREAM_END = b"\xff\x4f\xff\x51", b"\xff\xd9"
_CODING_STYLE, _TILE_PART = 0xFF52, 0xFF90
_SIZE_FIELDS = struct.Struct(">8x8IH")
_CMYK_BOX = b"colr\1\0\0\0\0\0\x0c"


class _Codestream(NamedTuple):
    start: int
    shape: tuple[int, int, int]
    depths: set[int]
    signed: bool
    tiles: int


def measure(data: bytes) -> tuple[int, int, int]:
    return *_codestream(data).shape[:2], 1


def decode(data: bytes, ids: bool) -> Decoded:
    stream = _codestream(data)
    lossy, tiles_start = _main_header(data, stream.start)
    boxes, depth, channels = data[: stream.start], max(stream.depths), stream.shape[2]
    data = data[: _end_of_tiles(data, tiles_start, stream.tiles)] + _CODESTREAM_END
    # Pillow scales all but grey to 8 bits, shifts signed values, and merges a palette's equal colours.
    plain = len(stream.depths) == 1 and not stream.signed and b"pclr" not in boxes
    suits_pillow = plain and (depth <= 16 if channels == 1 else depth == 8 and channels <= 4)
    with needing_memory(math.prod(stream.shape) * 12):
        if suits_pillow:
            pixels = _read_with_pillow(data, depth)
        elif _CMYK_BOX in boxes:
            raise InputError("this kind of CMYK JPEG 2000 file is not read.", hint="Convert it to RGB.")
        else:
            imagecodecs = require("imagecodecs", "codecs", "This kind of JPEG 2000 file")
            pixels = np.atleast_3d(imagecodecs.jpeg2k_decode(data, planar=False))
    if plain and depth < 8 and not ids:
        pixels = stretched(pixels, 2**depth - 1)
    return Decoded(pixels, "jpeg2000", lossy=lossy)


def _read_with_pillow(data: bytes, depth: int) -> np.ndarray:
    pillow.require_support("jpg_2000", "JPEG 2000")
    from PIL.Jpeg2KImagePlugin import Jpeg2KImageFile

    file = Jpeg2KImageFile(io.BytesIO(data))
    pixels = pillow.pixels_of(file)
    return pixels >> (8 * pixels.itemsize - depth)  # Pillow moves the values to the top bits.


def _codestream(data: bytes) -> _Codestream:
    start = 0
    while take(data, start, 4) != _CODESTREAM_START:
        size, kind = struct.unpack(">I4s", take(data, start, 8))
        box_header = 16 if size == 1 else 8
        if size == 1:
            size = int.from_bytes(take(data, start + 8, 8))
        if kind != b"jp2c" and size < box_header:
            raise ValueError("it has no codestream")
        start += box_header if kind == b"jp2c" else size
    fields = _SIZE_FIELDS.unpack(take(data, start, _SIZE_FIELDS.size))
    right, bottom, left, top, tile_width, tile_height, grid_left, grid_top, channels = fields
    shape = bottom - top, right - left, channels
    check_image_shape(*shape)
    formats = take(data, start + _SIZE_FIELDS.size, 3 * channels)[::3]  # Each is a sign bit and the depth less one.
    tiles = math.ceil((right - grid_left) / tile_width) * math.ceil((bottom - grid_top) / tile_height)
    return _Codestream(start, shape, {(format & 0x7F) + 1 for format in formats}, max(formats) > 0x7F, tiles)


def _main_header(data: bytes, start: int) -> tuple[bool, int]:
    """Whether the file uses the wavelet that always loses detail, and where its first tile starts."""
    position, irreversible = start + 2, False
    while True:
        marker, size = struct.unpack(">HH", take(data, position, 4))
        if marker == _TILE_PART:
            return irreversible, position
        if marker == _CODING_STYLE:
            irreversible = take(data, position + 13, 1)[0] == 0
        position += 2 + size


def _end_of_tiles(data: bytes, position: int, tiles: int) -> int:
    """Where the last tile ends. Decoders show a cut file as a blurred or partly black one, so a cut is found here."""
    finished: dict[int, bool] = {}
    while data.startswith(_TILE_PART.to_bytes(2), position):
        tile, size, part, parts = struct.unpack(">4xHIBB", take(data, position, 12))
        finished[tile] = part + 1 == parts
        # The last part in the file may leave its size unsaid.
        position = position + size if size else data.find(_CODESTREAM_END, position)
        if not 0 <= position <= len(data):
            raise EOFError
    if len(finished) < tiles or not (all(finished.values()) or data.startswith(_CODESTREAM_END, position)):
        raise EOFError
    return position
