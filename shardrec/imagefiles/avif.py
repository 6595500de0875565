"""AVIF: 8 bits through Pillow, and 10 or 12 bits, which Pillow would cut to 8, through imagecodecs."""

from __future__ import annotations

import io
import re
from typing import TYPE_CHECKING

import numpy as np

from shardrec.errors import InputError, require
from shardrec.imagefiles import pillow
from shardrec.imagefiles.decoded import Decoded, lossy_ids, several_images, stretched
from shardrec.imagefiles.directories import exif_orientation
from shardrec.imagefiles.failures import needing_memory
from shardrec.limits import check_image_shape

if TYPE_CHECKING:
    from PIL.AvifImagePlugin import AvifImageFile

# The brand is either the file's main one, or among those that a general HEIF file lists after it.
SIGNATURE = rb"....ftyp(?:m[is]f1(?:....){1,6}?)?avi[fs]"

# The third byte of the box that configures the AV1 decoder has a bit for more than 8 bits, and one for 12.
_CONFIGURATION = re.compile(rb"\0\0\0.av1C\x81.(.)", re.DOTALL)
_HIGH_DEPTH, _TWELVE_BITS = 0x40, 0x20
_EXIF_ITEM = re.compile(rb"(infe[\2\3]\0\0.{5,7})Exif", re.DOTALL)


def measure(data: bytes) -> tuple[int, int, int]:
    file = _open(data)
    return file.height, file.width, exif_orientation(file.info.get("exif", b""))


def decode(data: bytes, ids: bool) -> Decoded:
    if ids:
        raise lossy_ids("avif")
    file = _open(data)
    if file.is_animated:
        raise several_images("an animated AVIF")
    flags = max((ord(flags) & (_HIGH_DEPTH | _TWELVE_BITS) for flags in _CONFIGURATION.findall(data)), default=0)
    with needing_memory(file.height * file.width * 16):
        pixels = _decode_deep(data, 12 if flags & _TWELVE_BITS else 10) if flags else pillow.pixels_of(file)
    return Decoded(pixels, "avif", exif_orientation(file.info.get("exif", b"")), lossy=True)


def _open(data: bytes) -> AvifImageFile:
    pillow.require_support("avif", "AVIF")
    from PIL.AvifImagePlugin import AvifImageFile

    # Broken EXIF would fail the file, so it is hidden. AVIF states its rotation elsewhere, and Pillow reports that.
    try:
        file = AvifImageFile(io.BytesIO(_EXIF_ITEM.sub(rb"\1skip", data, count=1)))
    except SyntaxError as error:
        raise InputError(f"the AVIF file is cut short or corrupt: {error}.") from None
    check_image_shape(file.height, file.width, 4)
    return file


def _decode_deep(data: bytes, depth: int) -> np.ndarray:
    imagecodecs = require("imagecodecs", "codecs", f"An AVIF file of {depth} bits")
    samples = np.atleast_3d(imagecodecs.avif_decode(data, numthreads=1))
    # The deep part may have been only a thumbnail or a gain map.
    return stretched(samples, 2**depth - 1) if samples.dtype == np.uint16 else samples
