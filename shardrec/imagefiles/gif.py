"""GIF files of one frame."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from shardrec.imagefiles import pillow
from shardrec.imagefiles.decoded import Decoded, coloured, several_images, take
from shardrec.limits import check_image_shape

SIGNATURE = rb"GIF8[79]a"

_EXTENSION, _IMAGE, _TRAILER, _CONTROL = 0x21, 0x2C, 0x3B, 0xF9


@dataclass(frozen=True)
class _Frame:
    canvas: tuple[int, int]
    window: tuple[slice, slice]
    interlaced: bool
    palette: memoryview
    transparent: int | None
    start: int


def measure(data: bytes) -> tuple[int, int, int]:
    return *next(_frames(data)).canvas, 1


def decode(data: bytes, ids: bool) -> Decoded:
    frames = _frames(data)
    frame = next(frames)
    if next(frames, None):
        raise several_images("an animated GIF")
    indices = np.zeros((*frame.canvas, 1), np.uint8)
    drawn = np.zeros(indices[frame.window].shape, np.uint8)
    pillow.decode_into(drawn, "P", memoryview(data)[frame.start + 1 :], "gif", data[frame.start], frame.interlaced, -1)
    if frame.transparent:
        indices[:] = frame.transparent
    indices[frame.window] = drawn
    if ids or not frame.palette:
        return Decoded(
            indices, "gif", palette=np.frombuffer(frame.palette, np.uint8).reshape(-1, 3) if frame.palette else None
        )
    alpha = b"" if frame.transparent is None else b"\xff" * frame.transparent + b"\0"
    return Decoded(coloured(indices, np.frombuffer(frame.palette, np.uint8).reshape(-1, 3), alpha), "gif")


def _frames(data: bytes) -> Iterator[_Frame]:
    """One frame or more."""
    screen_width, screen_height, flags = struct.unpack("<HHB", take(data, 6, 5))
    shared = _palette(data, 13, flags)
    position, transparent, found = 13 + len(shared), None, False
    while position < len(data) and data[position] != _TRAILER:
        if data[position] == _EXTENSION:
            if take(data, position + 1, 1)[0] == _CONTROL:
                flags, _, index = struct.unpack("<BHB", take(data, position + 3, 4))
                transparent = index if flags & 1 else None
            position = _after_blocks(data, position + 2)
        elif data[position] == _IMAGE:
            left, top, width, height, flags = struct.unpack("<HHHHB", take(data, position + 1, 9))
            own = _palette(data, position + 10, flags)
            canvas = max(screen_height, top + height), max(screen_width, left + width)
            check_image_shape(*canvas, 4)
            window = slice(top, top + height), slice(left, left + width)
            start, found = position + 10 + len(own), True
            yield _Frame(canvas, window, bool(flags & 0x40), own or shared, transparent, start)
            position = _after_blocks(data, start + 1)
        else:
            position += 1
    if not found:
        raise EOFError


def _palette(data: bytes, start: int, flags: int) -> memoryview:
    return take(data, start, 6 << (flags & 7) if flags & 0x80 else 0)


def _after_blocks(data: bytes, position: int) -> int:
    while size := take(data, position, 1)[0]:
        position += 1 + size
    return position + 1
