"""WebP, lossy and lossless."""

import io
import struct
from collections.abc import Iterator

from PIL.WebPImagePlugin import WebPImageFile

from shardrec.imagefiles import pillow
from shardrec.imagefiles.decoded import Decoded, several_images, take
from shardrec.imagefiles.directories import exif_orientation
from shardrec.imagefiles.failures import needing_memory
from shardrec.limits import check_image_shape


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
    height, width, orientation = measure(data)
    if _end(data) > len(data):
        raise EOFError
    kinds = [kind for kind, _ in _chunks(data)]
    if kinds.count(b"ANMF") > 1:
        raise several_images("an animated WebP")
    pillow.require_support("webp", "WebP")
    with needing_memory(height * width * 16):
        with pillow.allowing(height * width):
            file = WebPImageFile(io.BytesIO(data))
        try:
            pixels = pillow.samples_of(file)
        except EOFError as error:  # Pillow raises this for any failure, but the file is known not to be cut.
            raise ValueError(error) from None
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
