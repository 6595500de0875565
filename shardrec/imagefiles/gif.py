"""GIF files of one frame.

Pillow gets only the frame's compressed indices. Given the whole file it would drop a grey palette, apply its own size
limit, and follow its global LOADING_STRATEGY.
"""

import io
import struct
from collections.abc import Iterator

import numpy as np
from PIL.GifImagePlugin import GifImageFile

from shardrec.imagefiles import pillow
from shardrec.imagefiles.decoded import Decoded, coloured, several_images, take
from shardrec.limits import check_image_shape

_EXTENSION, _IMAGE, _TRAILER, _CONTROL = 0x21, 0x2C, 0x3B, 0xF9
_HAS_PALETTE, _INTERLACED = 0x80, 0x40
# A file starts with the first of these, and an image with the second. Each has a size, and flags for a palette.
_SCREEN, _DESCRIPTOR = struct.Struct("<6sHHBxx"), struct.Struct("<BHHHHB")


def measure(data: bytes) -> tuple[int, int, int]:
    start, _ = next(_images(data))
    _, screen_width, screen_height, _ = _SCREEN.unpack_from(data)
    _, left, top, width, height, _ = _DESCRIPTOR.unpack_from(data, start)
    canvas = max(screen_height, top + height), max(screen_width, left + width)
    check_image_shape(*canvas, 4)
    return *canvas, 1


def decode(data: bytes, ids: bool) -> Decoded:
    images = _images(data)
    start, transparent = next(images)
    if next(images, None):
        raise several_images("an animated GIF")
    indices = np.full((*measure(data)[:2], 1), transparent or 0, np.uint8)
    _, left, top, width, height, flags = _DESCRIPTOR.unpack_from(data, start)
    own_palette = _palette(data, start, _DESCRIPTOR)
    bare = _SCREEN.pack(data[:6], width, height, 0) + _DESCRIPTOR.pack(_IMAGE, 0, 0, width, height, flags & _INTERLACED)
    bare += data[start + _DESCRIPTOR.size + own_palette.size :]
    drawn = pillow.samples_of(pillow.load(GifImageFile(io.BytesIO(bare)), bare))
    indices[top : top + height, left : left + width] = drawn
    palette = own_palette if len(own_palette) else _palette(data, 0, _SCREEN)
    if ids or not len(palette):
        return Decoded(indices, "gif", palette=palette if len(palette) else None)
    alpha = b"" if transparent is None else b"\xff" * transparent + b"\0"
    return Decoded(coloured(indices, palette, alpha), "gif")


def _images(data: bytes) -> Iterator[tuple[int, int | None]]:
    """Where each image starts, and its transparent index. Raises EOFError if there is no image.

    The file need not end properly: if a cut took any pixels, decoding them finds it.
    """
    position, transparent, found = _SCREEN.size + _palette(data, 0, _SCREEN).size, None, False
    while position + _DESCRIPTOR.size < len(data) and data[position] != _TRAILER:
        if data[position] == _EXTENSION:
            if data[position + 1] == _CONTROL:
                flags, _, index = struct.unpack_from("<BHB", data, position + 3)
                transparent = index if flags & 1 else None
            position = _after_blocks(data, position + 2)
        elif data[position] == _IMAGE:
            found = True
            yield position, transparent
            position += _DESCRIPTOR.size + _palette(data, position, _DESCRIPTOR).size
            position = _after_blocks(data, position + 1)
        else:
            position += 1
    if not found:
        raise EOFError


def _palette(data: bytes, start: int, header: struct.Struct) -> np.ndarray:
    """The (N, 3) colours that follow the header at `start`. N may be 0."""
    flags = header.unpack(take(data, start, header.size))[-1]
    entries = 2 << (flags & 7) if flags & _HAS_PALETTE else 0
    return np.frombuffer(take(data, start + header.size, 3 * entries), np.uint8).reshape(entries, 3)


def _after_blocks(data: bytes, position: int) -> int:
    while position < len(data) and data[position]:
        position += 1 + data[position]
    return position + 1
