"""AVIF: 8 bits through Pillow, and 10 or 12 bits, which Pillow would cut to 8, through imagecodecs."""

import io
import re

import numpy as np
from PIL.AvifImagePlugin import AvifImageFile

from shardrec.errors import InputError, require
from shardrec.imagefiles import pillow
from shardrec.imagefiles.decoded import Decoded, several_images, stretched
from shardrec.imagefiles.directories import exif_orientation
from shardrec.imagefiles.failures import needing_memory
from shardrec.limits import check_image_shape

# The third byte of the box that configures the AV1 decoder has a bit for more than 8 bits, and one for 12.
_CONFIGURATION = re.compile(rb"\0\0\0.av1C\x81.(.)", re.DOTALL)
_HIGH_DEPTH, _TWELVE_BITS = 0x40, 0x20
_EXIF_ITEM = re.compile(rb"(infe[\2\3]\0\0.{5,7})Exif", re.DOTALL)


def measure(data: bytes) -> tuple[int, int, int]:
    file = _open(data)
    return file.height, file.width, exif_orientation(file.info.get("exif", b""))


def decode(data: bytes, ids: bool) -> Decoded:
    file = _open(data)
    if file.is_animated:
        raise several_images("an animated AVIF")
    flags = max((ord(flags) & (_HIGH_DEPTH | _TWELVE_BITS) for flags in _CONFIGURATION.findall(data)), default=0)
    depth = 12 if flags & _TWELVE_BITS else 10 if flags else 8
    with needing_memory(file.height * file.width * 16):
        if depth == 8:
            with pillow.allowing(file.height * file.width):
                pixels = pillow.samples_of(file)
        else:
            imagecodecs = require("imagecodecs", "codecs", f"An AVIF file of {depth} bits")
            pixels = np.atleast_3d(imagecodecs.avif_decode(data, numthreads=1))
    if pixels.dtype == np.uint16:  # It is uint8 after all if only a thumbnail or a gain map is deep.
        pixels = stretched(pixels, 2**depth - 1)
    return Decoded(pixels, "avif", exif_orientation(file.info.get("exif", b"")), lossy=True)


def _open(data: bytes) -> AvifImageFile:
    pillow.require_support("avif", "AVIF")
    # Broken EXIF would fail the file, so it is hidden. AVIF states its rotation elsewhere, and Pillow reports that.
    try:
        file = AvifImageFile(io.BytesIO(_EXIF_ITEM.sub(rb"\1skip", data, count=1)))
    except SyntaxError as error:
        raise InputError(f"the AVIF file is cut short or corrupt: {error}.") from None
    check_image_shape(file.height, file.width, 4)
    return file
