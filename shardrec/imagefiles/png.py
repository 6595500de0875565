"""PNG at every depth, with its checksums verified, decoded by Pillow's C code straight into an array."""

import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from fastcrc import crc32

from shardrec.imagefiles import pillow
from shardrec.imagefiles.decoded import Decoded, coloured, several_images, stretched, take
from shardrec.imagefiles.directories import exif_orientation
from shardrec.limits import check_image_shape

MAGIC = b"\x89PNG\r\n\x1a\n"
SIGNATURE = rb"\x89PNG\r\n\x1a\n"
CHANNELS = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}  # by colour type

_PALETTE = 3
_DEPTHS = {0: (1, 2, 4, 8, 16), 2: (8, 16), 3: (1, 2, 4, 8), 4: (8, 16), 6: (8, 16)}
_CHUNK = struct.Struct(">I4s")
_MAX_DEFLATE_RATIO = 1032
_UNWRITTEN = 0xA5
# The top, left, row step and column step of each pass.
_INTERLACED = (0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2), (1, 0, 2, 1)
# Filters depend only on the bits in a pixel, so any of Pillow's layouts of that size carries the bytes unchanged.
# It has none of 48 or 64 bits: for those, one pass gives the high bytes and another the low ones.
_LAYOUTS = {
    1: ("P", "P;1"),
    2: ("P", "P;2"),
    4: ("P", "P;4"),
    8: ("P", "P"),
    16: ("I;16", "I;16"),
    24: ("RGBX", "RGB"),
    32: ("RGBA", "RGBA"),
    48: ("RGB", "RGB;16B"),
    64: ("RGBA", "RGBA;16B"),
}


@dataclass(frozen=True)
class _Header:
    width: int
    height: int
    depth: int
    colour: int
    interlaced: bool

    @property
    def pixel_bits(self) -> int:
        return self.depth * CHANNELS[self.colour]

    @property
    def inflated_size(self) -> int:
        passes = _INTERLACED if self.interlaced else [(0, 0, 1, 1)]
        sizes = [(len(range(y, self.height, dy)), len(range(x, self.width, dx))) for y, x, dy, dx in passes]
        return sum(rows * (1 + (columns * self.pixel_bits + 7) // 8) for rows, columns in sizes if columns)


def measure(data: bytes) -> tuple[int, int, int]:
    header = _header(data)
    exif = next((body for kind, body in _chunks(data, verify=False) if kind == b"eXIf"), b"")
    return header.height, header.width, exif_orientation(exif)


def decode(data: bytes, ids: bool) -> Decoded:
    header = _header(data)
    chunks: dict[bytes, list[memoryview]] = {}
    for kind, body in _chunks(data, verify=True):
        chunks.setdefault(kind, []).append(body)
    if b"acTL" in chunks and b"fdAT" in chunks:
        raise several_images("an animated PNG")
    pixels = _samples(header, b"".join(chunks.get(b"IDAT", [])))
    palette = None
    if header.colour == _PALETTE and b"PLTE" in chunks:
        palette = np.frombuffer(chunks[b"PLTE"][0], np.uint8).reshape(-1, 3)[:256]
    if header.colour == _PALETTE and not ids:
        if palette is None:
            raise ValueError("its palette is missing")
        pixels = coloured(pixels, palette, b"".join(chunks.get(b"tRNS", [])))
    elif header.depth < 8 and not ids:
        pixels = stretched(pixels, 2**header.depth - 1)
    return Decoded(pixels, "png", exif_orientation(chunks.get(b"eXIf", [b""])[0]), palette=palette if ids else None)


def _header(data: bytes) -> _Header:
    kind, width, height, depth, colour, methods, interlace = struct.unpack(">4sIIBBHB", take(data, 12, 17))
    if kind != b"IHDR" or depth not in _DEPTHS.get(colour, ()) or methods or interlace > 1:
        raise ValueError("its header is not valid")
    check_image_shape(height, width, CHANNELS[colour])
    return _Header(width, height, depth, colour, bool(interlace))


def _chunks(data: bytes, verify: bool) -> Iterator[tuple[bytes, memoryview]]:
    """The whole chunks before the end marker. If a cut took any pixels, decoding them finds it."""
    view, start = memoryview(data), len(MAGIC)
    while start + _CHUNK.size <= len(data):
        size, kind = _CHUNK.unpack_from(data, start)
        end = start + _CHUNK.size + size
        if kind == b"IEND" or end + 4 > len(data):
            return
        if verify and crc32.iso_hdlc(view[start + 4 : end]) != int.from_bytes(view[end : end + 4]):
            raise ValueError(f"checksum mismatch in its {kind.decode('latin-1')} chunk at byte {start:,}")
        yield kind, view[end - size : end]
        start = end + 4


def _samples(header: _Header, stream: bytes) -> np.ndarray:
    if header.inflated_size > len(stream) * _MAX_DEFLATE_RATIO:
        raise EOFError
    mode, layout = _LAYOUTS[header.pixel_bits]
    samples = _unfiltered(header, stream, mode, layout)
    if header.pixel_bits > 32:
        samples = np.stack([samples, _unfiltered(header, stream, mode, layout.replace("16B", "16L"))], axis=-1)
    return samples.reshape(header.height, header.width, -1).view(">u2" if header.depth == 16 else "u1")


def _unfiltered(header: _Header, stream: bytes, mode: str, layout: str) -> np.ndarray:
    samples = np.empty((header.height, header.width, {"P": 1, "I;16": 2, "RGB": 3}.get(mode, 4)), np.uint8)
    samples[-1] = _UNWRITTEN
    pillow.decode_into(samples, mode, stream, "zip", layout, header.interlaced)
    # Pillow stops without a word when the stream ends between two rows.
    if (header.interlaced or (samples[-1] == _UNWRITTEN).all()) and not _inflates_to(stream, header.inflated_size):
        raise EOFError
    return pillow.without_fourth(samples) if mode == "RGBX" else samples


def _inflates_to(stream: bytes, size: int) -> bool:
    inflater, step = zlib.decompressobj(), 2**14
    for start in range(0, len(stream), step):
        size -= len(inflater.decompress(stream[start : start + step]))
        if size <= 0 or inflater.eof:
            break
    return size <= 0
