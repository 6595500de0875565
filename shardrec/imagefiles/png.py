"""PNG at every depth, with its checksums verified.

Pillow gets only the compressed rows, under a header chosen so that it hands back the stored samples unchanged.
"""

import io
import struct
import zlib
from collections.abc import Collection, Iterator
from functools import cache
from typing import NamedTuple

import numpy as np
from fastcrc import crc32

from shardrec.imagefiles import pillow
from shardrec.imagefiles.decoded import Decoded, coloured, several_images, stretched, take
from shardrec.imagefiles.directories import exif_orientation
from shardrec.limits import check_image_shape

_MAGIC = b"\x89PNG\r\n\x1a\n"
_GREY, _RGB, _PALETTE, _GREY_ALPHA, _RGBA = 0, 2, 3, 4, 6
_CHANNELS = {_GREY: 1, _RGB: 3, _PALETTE: 1, _GREY_ALPHA: 2, _RGBA: 4}
_DEPTHS = {_GREY: (1, 2, 4, 8, 16), _RGB: (8, 16), _PALETTE: (1, 2, 4, 8), _GREY_ALPHA: (8, 16), _RGBA: (8, 16)}
_CHUNK_START = struct.Struct(">I4s")
_WRITTEN_CHUNK_SIZE = 2**20
_UP_FILTER = 2
_BLANK = 0xA5
_MAX_DEFLATE_RATIO = 1032
# Each pass of an interlaced file holds the pixels at these rows and columns.
_INTERLACED = (
    np.s_[0::8, 0::8], np.s_[0::8, 4::8], np.s_[4::8, 0::4], np.s_[0::4, 2::4], np.s_[2::4, 0::2], np.s_[0::2, 1::2],
    np.s_[1::2, :],
)  # fmt: skip


class _Header(NamedTuple):
    width: int
    height: int
    depth: int
    colour: int
    interlaced: bool = False

    @property
    def inflated_size(self) -> int:
        """The bytes of the rows before compression, if not interlaced. Each row starts with the name of its filter."""
        return self.height * (1 + (self.width * self.depth * _CHANNELS[self.colour] + 7) // 8)

    def file_start(self) -> bytes:
        return _MAGIC + _chunk(b"IHDR", struct.pack(">IIBB3x", self.width, self.height, self.depth, self.colour))


def measure(data: bytes) -> tuple[int, int, int]:
    header = _header(data)
    exif = next((body for kind, body in _chunks(data) if kind == b"eXIf"), b"")
    return header.height, header.width, exif_orientation(exif)


def decode(data: bytes, ids: bool) -> Decoded:
    header = _header(data)
    needed = {b"IHDR", b"IDAT", b"PLTE", b"tRNS"} if header.colour == _PALETTE else {b"IHDR", b"IDAT"}
    chunks: dict[bytes, list[memoryview]] = {}
    for kind, body in _chunks(data, verified=needed):
        chunks.setdefault(kind, []).append(body)
    if b"acTL" in chunks and b"fdAT" in chunks:
        raise several_images("an animated PNG")
    pixels = _samples(header, b"".join(chunks.get(b"IDAT", [])))
    orientation = exif_orientation(chunks.get(b"eXIf", [b""])[0])
    palette = None
    if header.colour == _PALETTE and b"PLTE" in chunks:
        colours = chunks[b"PLTE"][0]
        palette = np.frombuffer(colours, np.uint8, len(colours) // 3 * 3).reshape(-1, 3)[:256]
    if ids:
        return Decoded(pixels, "png", orientation, palette=palette)
    if header.colour == _PALETTE:
        if palette is None:
            raise ValueError("its palette is missing")
        pixels = coloured(pixels, palette, b"".join(chunks.get(b"tRNS", [])))
    elif header.depth < 8:
        pixels = stretched(pixels, 2**header.depth - 1)
    return Decoded(pixels, "png", orientation)


def encode_16_bit(pixels: np.ndarray) -> bytes:
    """A file of (H, W, 1 to 4) uint16 pixels. Pillow writes that depth only in grey."""
    height, width, channels = pixels.shape
    samples = pixels.astype(">u2").reshape(height, -1).view(np.uint8)
    rows = np.insert(samples, 0, _UP_FILTER, axis=1)
    rows[1:, 1:] -= samples[:-1]
    compressor = zlib.compressobj(strategy=zlib.Z_RLE)
    stream = compressor.compress(rows.data) + compressor.flush()
    pieces = (stream[start : start + _WRITTEN_CHUNK_SIZE] for start in range(0, len(stream), _WRITTEN_CHUNK_SIZE))
    header = _Header(width, height, 16, (_GREY, _GREY_ALPHA, _RGB, _RGBA)[channels - 1])
    return b"".join([header.file_start(), *(_chunk(b"IDAT", piece) for piece in pieces), _chunk(b"IEND", b"")])


def _chunk(kind: bytes, body: bytes) -> bytes:
    return _CHUNK_START.pack(len(body), kind) + body + crc32.iso_hdlc(kind + body).to_bytes(4)


def _header(data: bytes) -> _Header:
    kind, width, height, depth, colour, methods, interlace = struct.unpack(">4sIIBBHB", take(data, 12, 17))
    if kind != b"IHDR" or depth not in _DEPTHS.get(colour, ()) or methods or interlace > 1:
        raise ValueError("its header is not valid")
    check_image_shape(height, width, _CHANNELS[colour])
    return _Header(width, height, depth, colour, bool(interlace))


def _chunks(data: bytes, verified: Collection[bytes] = ()) -> Iterator[tuple[bytes, memoryview]]:
    """The kind and body of each whole chunk. If a cut or a broken chunk hides any pixels, decoding them finds it."""
    view, start = memoryview(data), len(_MAGIC)
    while start + _CHUNK_START.size <= len(data):
        size, kind = _CHUNK_START.unpack_from(data, start)
        end = start + _CHUNK_START.size + size
        if kind == b"IEND" or end + 4 > len(data):
            return
        if kind in verified and crc32.iso_hdlc(view[start + 4 : end]) != int.from_bytes(view[end : end + 4]):
            raise ValueError(f"checksum mismatch in its {kind.decode()} chunk at byte {start:,}")
        if kind.isalpha():
            yield kind, view[end - size : end]
        start = end + 4


def _samples(header: _Header, stream: bytes) -> np.ndarray:
    if header.inflated_size > len(stream) * _MAX_DEFLATE_RATIO:
        raise EOFError
    if header.interlaced or (header.depth == 16 and header.colour != _GREY):
        return _samples_in_pieces(header, stream)
    return _unfiltered(header, stream)


def _samples_in_pieces(header: _Header, stream: bytes) -> np.ndarray:
    """Decode each pass as an image of its own, and each byte of 16-bit samples, which Pillow would cut to 8 bits.

    A filter combines a byte only with the same byte of other pixels, so the high and the low bytes are independent.
    """
    sample_size = 2 if header.depth == 16 else 1
    samples = np.empty((header.height, header.width, _CHANNELS[header.colour], sample_size), np.uint8)
    passes = [samples[place] for place in _INTERLACED if samples[place].size] if header.interlaced else [samples]
    parts = [header._replace(height=out.shape[0], width=out.shape[1]) for out in passes]
    inflated = io.BytesIO(_inflated(stream, sum(part.inflated_size for part in parts)))
    for out, part in zip(passes, parts):
        rows = np.frombuffer(inflated.read(part.inflated_size), np.uint8).reshape(part.height, -1)
        for byte in range(sample_size):
            narrow_rows = np.hstack([rows[:, :1], rows[:, 1 + byte :: sample_size]])
            narrow = part._replace(depth=min(part.depth, 8))
            out[..., byte] = _unfiltered(narrow, zlib.compress(narrow_rows.data, level=0))
    return samples.view(f">u{sample_size}")[..., 0]


def _unfiltered(header: _Header, stream: bytes) -> np.ndarray:
    from PIL import Image

    mode, decoder, arguments = _pillow_decoder(header.depth, header.colour)
    image = Image.new(mode, (header.width, header.height), _BLANK)
    image.frombytes(stream, decoder, arguments)
    samples = pillow.samples_of(image)
    # Pillow stops without a word if the stream ends between two rows, which leaves the last row as it was.
    if samples[-1, 0, 0] == samples[-1, -1, 0] == _BLANK:
        _inflated(stream, header.inflated_size)
    return samples


@cache
def _pillow_decoder(depth: int, colour: int) -> tuple[str, str, object]:
    """The mode, the decoder and the decoder's arguments with which Pillow reads this kind of pixel."""
    from PIL.PngImagePlugin import PngImageFile

    header = _Header(1, 1, depth, _PALETTE if depth < 8 else colour)  # Pillow scales shallow grey, but not indices.
    file = PngImageFile(io.BytesIO(header.file_start() + _chunk(b"IDAT", b"")))
    ((decoder, _, _, arguments),) = file.tile
    return file.mode, decoder, arguments


def _inflated(stream: bytes, size: int) -> bytes:
    inflated = zlib.decompressobj().decompress(stream, size)
    if len(inflated) < size:
        raise EOFError
    return inflated
