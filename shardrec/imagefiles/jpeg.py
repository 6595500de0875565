"""JPEG: one strict libjpeg-turbo decode, and a slower path that tells odd files from broken ones."""

import io
import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import simplejpeg

from shardrec.errors import InputError
from shardrec.imagefiles import pillow
from shardrec.imagefiles.decoded import Decoded, lossy_ids, take
from shardrec.imagefiles.directories import exif_orientation
from shardrec.limits import check_image_shape

SIGNATURE = rb"\xff\xd8\xff"

_SCAN, _END, _EXIF = 0xDA, 0xD9, 0xE1
_FRAMES = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_PROGRESSIVE, _ARITHMETIC = {0xC2, 0xCA}, {0xC9, 0xCA, 0xCB}
_METADATA = {*range(0xE1, 0xEE), 0xEF, 0xFE}  # JFIF and Adobe segments are not among them: they give the colour space
_MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd8\xff]")
_COLOURSPACES = {1: "GRAY", 3: "RGB", 4: "CMYK"}
_DAMAGE = re.compile("bad Huffman|bad arithmetic|instead of RST|Inconsistent progression")
_LEFTOVER = re.compile(r"(\d+) extraneous bytes before marker (0x..)")
_MAX_STRAY = 32
# Bytes that decode as some pixels or other, after whichever restart marker comes next.
_FILLER = b"".join(bytes(range(37, 255, 3)) * 4 + bytes([0xFF, 0xD0 + n]) for n in range(8))


@dataclass(frozen=True)
class _Frame:
    marker: int
    bits: int
    height: int
    width: int
    channels: int
    orientation: int


def decode_turbo(data: bytes | memoryview, channels: int, reduce: int = 1, out: np.ndarray | None = None) -> np.ndarray:
    """Decode a `turbo` JPEG to (ceil(H / reduce), ceil(W / reduce), channels), into the C-contiguous `out` if given.

    `reduce` is 1, 2, 4 or 8, and above 1 needs both sides to be 16 or more.
    """
    try:
        height = width = 0
        if reduce > 1:
            height, width, _, _ = simplejpeg.decode_jpeg_header(data, strict=False)
            height, width = -(-height // reduce), -(-width // reduce)
        pixels = simplejpeg.decode_jpeg(
            data, _COLOURSPACES[channels], min_height=height, min_width=width, buffer=out, strict=False
        )
    except (ValueError, KeyError, MemoryError) as error:
        raise InputError(f"the JPEG file cannot be decoded: {error}.") from None
    if out is not None and out.shape != pixels.shape:
        raise InputError(f"the JPEG file decodes to {pixels.shape}, not to the expected {out.shape}.")
    return pixels if out is None else out


def measure(data: bytes) -> tuple[int, int, int]:
    frame = _frame(data)
    return frame.height, frame.width, frame.orientation


def decode(data: bytes, ids: bool) -> Decoded:
    if ids:
        raise lossy_ids("jpeg")
    frame = _frame(data)
    if frame.bits != 8 or frame.channels not in _COLOURSPACES:
        raise InputError(
            f"a JPEG file with {frame.channels} channels of {frame.bits} bits is not read.", hint="Save it as TIFF."
        )
    # Huffman coding spends at least a bit on each block of 8x8 pixels.
    if frame.marker not in _ARITHMETIC and frame.height * frame.width > len(data) * 8 * 64:
        raise EOFError
    if frame.channels != 4:
        try:
            pixels = simplejpeg.decode_jpeg(data, _COLOURSPACES[frame.channels])
            return Decoded(pixels, "jpeg", frame.orientation, lossy=True, turbo=True)
        except (ValueError, KeyError):
            pass
    pixels = _decode_odd(_essentials(data, frame), frame)
    return Decoded(pixels, "jpeg", frame.orientation, lossy=True, turbo=frame.channels != 4 and _agrees(data, pixels))


def _segments(data: bytes) -> Iterator[tuple[int, int, int]]:
    """Each segment's marker, start and end, up to the end marker. Stray bytes and coded pixels lie between them."""
    end = 2
    while match := _MARKER.search(data, end):
        start = match.start()
        marker = data[start + 1]
        end = start + 2 + (0 if marker == _END else int.from_bytes(data[start + 2 : start + 4]))
        yield marker, start, end
        if marker == _END:
            return


def _frame(data: bytes) -> _Frame:
    fields, exif = None, b""
    for marker, start, end in _segments(data):
        if marker in _FRAMES and not fields:
            fields = marker, *struct.unpack(">BHHB", take(data, start + 4, 6))
        elif marker == _EXIF and not exif and data.startswith(b"Exif\0\0", start + 4):
            exif = data[start + 4 : end]
        elif marker == _SCAN:
            if not fields:
                raise ValueError("it has no frame header")
            marker, bits, height, width, channels = fields
            check_image_shape(height, width, channels)
            return _Frame(marker, bits, height, width, channels, exif_orientation(exif) if exif else 1)
    raise EOFError


def _essentials(data: bytes, frame: _Frame) -> bytes:
    """The file without its metadata, the stray bytes between its segments, and its end marker."""
    segments = list(_segments(data))
    ends = [start for _, start, _ in segments[1:]] + [len(data)]
    scans = [data[start + 4 : end] for marker, start, end in segments if marker == _SCAN]
    if segments[-1][0] != _END and not _all_scans_present(scans, frame):
        raise EOFError
    return data[:2] + b"".join(
        data[start : following if marker == _SCAN else end]
        for (marker, start, end), following in zip(segments, ends)
        if marker != _END and marker not in _METADATA
    )


def _all_scans_present(scans: list[bytes], frame: _Frame) -> bool:
    """Whether these scan headers bring every coefficient of every channel to its last bit."""
    finished: set[tuple[int, int]] = set()
    for scan in scans:
        count = take(scan, 0, 1)[0]
        first, last, bits = take(scan, 1 + 2 * count, 3) if frame.marker in _PROGRESSIVE else (0, 63, 0)
        if bits & 15 == 0:
            finished.update((channel, k) for channel in scan[1 : 1 + 2 * count : 2] for k in range(first, last + 1))
    return len(finished) >= 64 * frame.channels


def _decode_odd(body: bytes, frame: _Frame) -> np.ndarray:
    """Decode with Pillow, which forgives everything, once it is clear that there is no damage to forgive."""
    try:
        # Every coded bit is read at any scale, so the smallest will do.
        simplejpeg.decode_jpeg(body + b"\xff\xd9", _COLOURSPACES[frame.channels], min_height=1, min_width=1)
    except (ValueError, KeyError) as error:
        if "premature end" in str(error).lower():
            raise InputError("the JPEG file is cut short or corrupt: its data ends before its pixels do.") from None
        if _DAMAGE.search(str(error)):
            raise
        if _leftover_is_damage(body, str(error)):
            raise ValueError("part of its data is lost or changed, so its pixels end before its data does") from None
        # The strict decoder stopped at something else, which may hide a cut. Only a cut file reads on into filler.
        pixels = _decode_leniently(body)
        if not np.array_equal(pixels, _decode_leniently(body + _FILLER)):
            raise EOFError from None
        return pixels
    return _decode_leniently(body)


def _leftover_is_damage(body: bytes, complaint: str) -> bool:
    """Whether bytes that the decoder did not need are more than padding or a few stray ones.

    Damage makes a decoder lose step and often finish early, which leaves coded pixels unread.
    """
    match = _LEFTOVER.search(complaint)
    if not match:
        return False
    count = int(match[1])
    if int(match[2], 16) != _END:
        return count > _MAX_STRAY
    zeros_read_as_pixels = len(body) - len(body.rstrip(b"\0")) - count
    return zeros_read_as_pixels > _MAX_STRAY or len(set(body[-count:])) > _MAX_STRAY


def _decode_leniently(body: bytes) -> np.ndarray:
    from PIL.JpegImagePlugin import JpegImageFile

    data = body + b"\xff\xd9"
    return pillow.pixels_of(pillow.load(JpegImageFile(io.BytesIO(data)), data))


def _agrees(data: bytes, pixels: np.ndarray) -> bool:
    try:
        return np.array_equal(decode_turbo(data, pixels.shape[2]), pixels)
    except InputError:
        return False
