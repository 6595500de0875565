"""JPEG 2000, in its container or as a bare codestream: through Pillow where that is exact, else imagecodecs."""

import io
import math
import re
import struct

import numpy as np
from PIL.Jpeg2KImagePlugin import Jpeg2KImageFile

from shardrec.errors import InputError, require
from shardrec.imagefiles import pillow
from shardrec.imagefiles.decoded import Decoded, stretched, take
from shardrec.imagefiles.failures import needing_memory
from shardrec.limits import check_image_shape

# The codestream starts either the file, or the body of a box whose header may be short or long.
_BEFORE_CODESTREAM = re.compile(rb"(?:^|jp2c(?:.{8})??)(?=\xff\x4f\xff\x51)", re.DOTALL)
_CODING_STYLE, _TILE_PART, _END = b"\xff\x52", b"\xff\x90", b"\xff\xd9"
_SIZE_FIELDS = struct.Struct(">8x8IH")
_CMYK_BOX = b"colr\1\0\0\0\0\0\x0c"


class _Codestream:
    """What the main header of a file's codestream says."""

    def __init__(self, data: bytes) -> None:
        if not (match := _BEFORE_CODESTREAM.search(data)):
            raise EOFError
        self.start = match.end()
        fields = _SIZE_FIELDS.unpack(take(data, self.start, _SIZE_FIELDS.size))
        right, bottom, left, top, tile_width, tile_height, grid_left, grid_top, channels = fields
        self.shape = bottom - top, right - left, channels
        check_image_shape(*self.shape)
        self.tiles = math.ceil((right - grid_left) / tile_width) * math.ceil((bottom - grid_top) / tile_height)
        # Each channel's format is a sign bit, and its depth less one.
        formats = take(data, self.start + _SIZE_FIELDS.size, 3 * channels)[::3]
        self.depths, self.signed = {(format & 0x7F) + 1 for format in formats}, max(formats) > 0x7F
        position, self.lossy = self.start + 2, False
        while (marker := take(data, position, 2)) != _TILE_PART:
            if marker == _CODING_STYLE:
                self.lossy = take(data, position + 13, 1)[0] == 0  # This wavelet always loses detail.
            position += 2 + int.from_bytes(take(data, position + 2, 2))
        self.tiles_start = position


def measure(data: bytes) -> tuple[int, int, int]:
    return *_Codestream(data).shape[:2], 1


def decode(data: bytes, ids: bool) -> Decoded:
    stream = _Codestream(data)
    boxes, depth, channels = data[: stream.start], max(stream.depths), stream.shape[2]
    data = data[: _end_of_tiles(data, stream.tiles_start, stream.tiles)] + _END
    # Pillow scales all but grey to 8 bits, shifts signed values, and merges a palette's equal colours.
    plain = len(stream.depths) == 1 and not stream.signed and b"pclr" not in boxes
    suits_pillow = plain and (depth <= 16 if channels == 1 else depth == 8 and channels <= 4)
    with needing_memory(math.prod(stream.shape) * 12):
        if suits_pillow:
            pillow.require_support("jpg_2000", "JPEG 2000")
            pixels = pillow.pixels_of(Jpeg2KImageFile(io.BytesIO(data)))
            pixels >>= 8 * pixels.itemsize - depth  # Pillow moves the values to the top bits.
        elif _CMYK_BOX in boxes:
            raise InputError("this kind of CMYK JPEG 2000 file is not read.", hint="Convert it to RGB.")
        else:
            imagecodecs = require("imagecodecs", "codecs", "This kind of JPEG 2000 file")
            pixels = np.atleast_3d(imagecodecs.jpeg2k_decode(data, planar=False))
    if plain and depth < 8 and not ids:
        pixels = stretched(pixels, 2**depth - 1)
    return Decoded(pixels, "jpeg2000", lossy=stream.lossy)


def _end_of_tiles(data: bytes, position: int, tiles: int) -> int:
    """Where the last tile ends. Decoders show a cut file as a blurred or partly black one, so a cut is found here."""
    finished: dict[int, bool] = {}
    while data.startswith(_TILE_PART, position):
        tile, size, part, parts = struct.unpack(">4xHIBB", take(data, position, 12))
        finished[tile] = part + 1 == parts
        # The last part in the file may leave its size unsaid.
        position = position + size if size else data.find(_END, position)
        if not 0 <= position <= len(data):
            raise EOFError
    if len(finished) < tiles or not (all(finished.values()) or data.startswith(_END, position)):
        raise EOFError
    return position
