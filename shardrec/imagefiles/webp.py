"""WebP, lossy and lossless."""

import struct
from collections.abc import Iterator

import numpy as np

from shardrec.imagefiles import pillow
from shardrec.imagefiles.decoded import Decoded, several_images, take
from shardrec.imagefiles.directories import exif_orientation
from shardrec.limits import check_image_shape

SIGNATURE = rb"RIFF....WEBP"


def measure(data: bytes) -> tuple[int, int, int]:
    kind = take(data, 12, 4)
    if kind == b"VP8X":
        width, height = (int.from_bytes(take(data, start, 3), "little") + 1 for start in (24, 27))
    elif kind == b"VP8L":
        bits = int.from_bytes(take(data, 21, 4), "little")
        width, height = (bits & 0x3FFF) + 1, (bits >> 14 & 0x3FFF) + 1
    else:
        width, height = (side & 0x3FFF for side in struct.unpack("<HH", take(data, 26, 4)))
    check_image_shape(height, width, 4)
    return height, width, exif_orientation(next((body for name, body in _chunks(data) if name == b"EXIF"), b""))


def decode(data: bytes, ids: bool) -> Decoded:
    # WebPImageFile wraps this same decoder, but applies Pillow's size limit and copies the pixels three more times.
    from PIL._webp import WebPAnimDecoder

    height, width, orientation = measure(data)
    if _end(data) > len(data):
        raise EOFError
    kinds = [kind for kind, _ in _chunks(data)]
    if kinds.count(b"ANMF") > 1:
        raise several_images("an animated WebP")
    decoder = WebPAnimDecoder(data)
    pixels = np.frombuffer(decoder.get_next()[0], np.uint8).reshape(height, width, 4)
    if decoder.get_info()[-1] != "RGBA":
        pixels = pillow.without_fourth(pixels)
    return Decoded(pixels, "webp", orientation, lossy=b"VP8 " in kinds)


def _end(data: bytes) -> int:
    return 8 + int.from_bytes(data[4:8], "little")


def _chunks(data: bytes) -> Iterator[tuple[bytes, memoryview]]:
    """Every chunk, those inside a frame included."""
    start, end = 12, min(_end(data), len(data))
    while start + 8 <= end:
        kind, size = struct.unpack_from("<4sI", data, start)
        yield kind, memoryview(data)[start + 8 : start + 8 + size]
        start += 8 + (16 if kind == b"ANMF" else size + size % 2)
