"""GIF files of one frame.

Pillow gets only the frame's compressed indices. Given the whole file it would drop a grey palette, apply its own size
limit, and follow its global LOADING_STRATEGY.
"""

import io
import struct
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from shardrec.imagefiles import pillow
from shardrec.imagefiles.decoded import Decoded, coloured, several_images, take
from shardrec.limits import check_image_shape

SIGNATURE = rb"GIF8[79]a"

_EXTENSION, _IMAGE, _TRAILER, _CONTROL = 0x21, 0x2C, 0x3B, 0xF9
_HAS_PALETTE, _INTERLACED = 0x80, 0x40
_SCREEN = struct.Struct("<6sHHBxx")
_DESCRIPTOR = struct.Struct("<BHHHHB")


class _GifImage(NamedTuple):
    canvas: tuple[int, int]
    place: tuple[slice, slice]
    palette: np.ndarray
    transparent: int | None
    bare_header: bytes  # This starts a file that has no palette and that the image fills.
    start: int  # The compressed indices start here.


def measure(data: bytes) -> tuple[int, int, int]:
    return *next(_images(data)).canvas, 1


def decode(data: bytes, ids: bool) -> Decoded:
    from PIL.GifImagePlugin import GifImageFile

    images = _images(data)
    image = next(images)
    if next(images, None):
        raise several_images("an animated GIF")
    bare = image.bare_header + data[image.start :]
    indices = np.full((*image.canvas, 1), image.transparent or 0, np.uint8)
    indices[image.place] = pillow.samples_of(pillow.load(GifImageFile(io.BytesIO(bare)), bare))
    if not len(image.palette):
        return Decoded(indices, "gif")
    if ids:
        return Decoded(indices, "gif", palette=image.palette)
    alpha = b"" if image.transparent is None else b"\xff" * image.transparent + b"\0"
    return Decoded(coloured(indices, image.palette, alpha), "gif")


def _images(data: bytes) -> Iterator[_GifImage]:
    """One image or more. The file need not end properly: if a cut took any pixels, decoding them finds it."""
    magic, screen_width, screen_height, flags = _SCREEN.unpack(take(data, 0, _SCREEN.size))
    shared = _palette(data, _SCREEN.size, flags)
    position, transparent, found = _SCREEN.size + shared.size, None, False
    while position + _DESCRIPTOR.size < len(data) and data[position] != _TRAILER:
        if data[position] == _EXTENSION:
            if data[position + 1] == _CONTROL:
                flags, _, index = struct.unpack_from("<BHB", data, position + 3)
                transparent = index if flags & 1 else None
            position = _after_blocks(data, position + 2)
        elif data[position] == _IMAGE:
            _, left, top, width, height, flags = _DESCRIPTOR.unpack_from(data, position)
            own = _palette(data, position + _DESCRIPTOR.size, flags)
            canvas = max(screen_height, top + height), max(screen_width, left + width)
            check_image_shape(*canvas, 4)
            place = slice(top, top + height), slice(left, left + width)
            header = _SCREEN.pack(magic, width, height, 0)
            header += _DESCRIPTOR.pack(_IMAGE, 0, 0, width, height, flags & _INTERLACED)
            start, found = position + _DESCRIPTOR.size + own.size, True
            yield _GifImage(canvas, place, own if len(own) else shared, transparent, header, start)
            position = _after_blocks(data, start + 1)
        else:
            position += 1
    if not found:
        raise EOFError


def _palette(data: bytes, start: int, flags: int) -> np.ndarray:
    entries = 2 << (flags & 7) if flags & _HAS_PALETTE else 0
    return np.frombuffer(take(data, start, 3 * entries), np.uint8).reshape(entries, 3)


def _after_blocks(data: bytes, position: int) -> int:
    while position < len(data) and data[position]:
        position += 1 + data[position]
    return position + 1
