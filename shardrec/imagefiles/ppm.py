"""Netpbm's PBM, PGM and PPM. Pillow cuts 16-bit colour to 8 bits and rescales ids, so NumPy reads them."""

import re
from itertools import islice

import numpy as np

from shardrec.imagefiles.decoded import Decoded, several_images, stretched, take
from shardrec.limits import check_image_shape

_NUMBER = rb"(?:\s|#[^\r\n]*+)++(\d{1,10})"
_HEADER = re.compile(rb"P(?:[14]" + _NUMBER * 2 + rb"|[2356]" + _NUMBER * 3 + rb")\s")
_COMMENT = re.compile(rb"#[^\r\n]*")


def measure(data: bytes) -> tuple[int, int, int]:
    (height, width, _), _, _ = _header(data)
    return height, width, 1


def decode(data: bytes, ids: bool) -> Decoded:
    (height, width, channels), white, start = _header(data)
    kind, count, dtype = data[1:2], height * width * channels, np.dtype(">u2" if white > 255 else "u1")
    if kind in b"123":
        values = _from_text(_COMMENT.sub(b"", data[start:]), count, digits=kind == b"1")
    else:
        size = height * ((width + 7) // 8) if kind == b"4" else count * dtype.itemsize
        values = np.frombuffer(take(data, start, size), dtype)
        if _HEADER.match(data, start + size):
            raise several_images("a sequence of PPM images")
        if kind == b"4":
            values = np.unpackbits(values.reshape(height, -1), axis=1, count=width)
    if values.max() > white:
        raise ValueError(f"it holds a value above its stated maximum of {white}")
    pixels = values.astype(dtype.newbyteorder("=")).reshape(height, width, channels)
    if kind in b"14":
        pixels ^= 1  # In a bitmap, 1 is black.
    return Decoded(pixels if ids else stretched(pixels, white), "ppm")


def _header(data: bytes) -> tuple[tuple[int, int, int], int, int]:
    """The shape, the value of white, and where the pixels start."""
    match = _HEADER.match(data)
    if not match:
        raise ValueError("its header is cut short or not valid")
    width, height, *maximum = (int(number) for number in match.groups() if number)
    white = maximum[0] if maximum else 1
    shape = height, width, 3 if data[1] in b"36" else 1
    check_image_shape(*shape)
    if not 0 < white < 2**16:
        raise ValueError(f"it states a maximum value of {white}")
    return shape, white, match.end()


def _from_text(text: bytes, count: int, digits: bool) -> np.ndarray:
    words = re.finditer(rb"\S" if digits else rb"\S+", text)
    values = np.fromiter((int(word[0]) for word in islice(words, count)), np.uint16)
    if len(values) < count:
        raise EOFError
    return values
