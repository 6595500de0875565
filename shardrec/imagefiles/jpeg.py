"""JPEG: one strict decode by libjpeg-turbo, and a slower path that tells odd files from broken ones."""

import io
import re
from bisect import bisect_left
from contextlib import suppress

import numpy as np
import simplejpeg

from shardrec.errors import InputError
from shardrec.imagefiles import pillow
from shardrec.imagefiles.decoded import Decoded, lossy_ids, take
from shardrec.imagefiles.directories import exif_orientation
from shardrec.imagefiles.failures import explained, is_machine_failure
from shardrec.imagefiles.jpeg_markers import FrameHeader, Marker, Process, frame_header, segments
from shardrec.limits import check_image_shape

_START, _END = b"\xff\xd8", b"\xff\xd9"
_COLOURSPACES = {1: "GRAY", 3: "RGB", 4: "CMYK"}
# JFIF and Adobe segments give the colour space. The other application segments have no effect on the pixels.
_METADATA = {*range(0xE0, 0xF0), Marker.COMMENT} - {Marker.JFIF, Marker.ADOBE}
_ANY_MARKER = re.compile(rb"\xff+[^\x00\xff]")

# These patterns match libjpeg's messages.
_CUT = re.compile("premature end", re.IGNORECASE)
_DAMAGE = re.compile("bad Huffman|bad arithmetic|instead of RST|Inconsistent progression")
_UNUSED = re.compile(r"(\d+) extraneous bytes")
_FEW_BYTES = 32
_LEAST_VISIBLE_STEP = 8
# These bytes decode as some pixels or other, after whichever restart marker comes next.
_ARBITRARY_PIXELS = b"".join(bytes(range(37, 255, 3)) * 4 + bytes([0xFF, 0xD0 + n]) for n in range(8))


def decode_turbo(data: bytes | memoryview, channels: int, reduce: int = 1, out: np.ndarray | None = None) -> np.ndarray:
    """Decode a `turbo` JPEG to (ceil(H / reduce), ceil(W / reduce), channels), into the C-contiguous `out` if given.

    `reduce` is 1, 2, 4 or 8. Whatever the file holds, nothing outside `out` is written.
    """
    with explained("JPEG file"):
        frame = _supported_frame(data)
        shape = -(-frame.height // reduce), -(-frame.width // reduce), channels
        if out is None:
            out = np.empty(shape, np.uint8)
        elif out.shape != shape:
            raise InputError(f"the JPEG file decodes to {shape}, not to the expected {out.shape}.")
        # A lossless file ignores the scale, and would overrun `out`; nor can it change its colour space.
        # simplejpeg finds the scale from the size, and under 8 pixels several scales give the same size.
        if frame.process is Process.LOSSLESS or (reduce > 1 and max(frame.height, frame.width) < 8):
            out[:] = _decode_then_reduce(data, frame, channels, reduce)
        else:
            _decode_into(data, out)
        return out


def measure(data: bytes) -> tuple[int, int, int]:
    frame = _supported_frame(data)
    return frame.height, frame.width, _orientation(data)


def decode(data: bytes, ids: bool) -> Decoded:
    if ids:
        raise lossy_ids("jpeg")
    frame = _supported_frame(data)
    channels = len(frame.components)
    # Huffman coding spends at least a bit on each block of 8x8 pixels.
    if not frame.arithmetic and frame.height * frame.width > len(data) * 8 * 64:
        raise EOFError
    ordinary = channels != 4 and frame.process is not Process.LOSSLESS
    if ordinary:
        with suppress(ValueError):
            pixels = simplejpeg.decode_jpeg(data, _COLOURSPACES[channels])
            return Decoded(pixels, "jpeg", _orientation(data), lossy=True, turbo=True)
    pixels = _decode_odd(_essentials(data, frame), frame)
    return Decoded(pixels, "jpeg", _orientation(data), lossy=True, turbo=ordinary and _turbo_agrees(data, pixels))


def _supported_frame(data: bytes | memoryview) -> FrameHeader:
    frame = frame_header(data)
    channels = len(frame.components)
    if frame.precision != 8 or channels not in _COLOURSPACES:
        kind = f"{channels} channels of {frame.precision} bits"
    elif frame.process is Process.HIERARCHICAL:
        kind = "hierarchical coding"
    elif not frame.height:
        kind = "its height after its pixels (in a DNL segment)"
    else:
        check_image_shape(frame.height, frame.width, channels)
        return frame
    raise InputError(f"a JPEG file with {kind} is not read.", hint="Save it as PNG or TIFF.")


def _orientation(data: bytes) -> int:
    for segment in segments(data):
        if segment.marker == Marker.SCAN:
            break
        if segment.marker == Marker.EXIF and (body := segment.body(data)).startswith(b"Exif\0\0"):
            return exif_orientation(body)
    return 1


def _decode_into(data: bytes | memoryview, out: np.ndarray) -> None:
    """Decode at the scale that gives the size of `out`, forgiving what libjpeg only warns about."""
    height, width, channels = out.shape
    # libjpeg-turbo reports a fatal error as a warning if a warning came first. Only the unwritten last row shows it.
    for unwritten in b"\xa5", b"\x5a":
        out[-1] = ord(unwritten)
        simplejpeg.decode_jpeg(
            data, _COLOURSPACES[channels], min_height=height, min_width=width, buffer=out, strict=False
        )
        if out[-1].tobytes().lstrip(unwritten):
            return
    raise ValueError("the decoder stopped before the last row")


def _decode_then_reduce(data: bytes | memoryview, frame: FrameHeader, channels: int, reduce: int) -> np.ndarray:
    from PIL import Image

    whole = np.empty((frame.height, frame.width, min(len(frame.components), 3)), np.uint8)
    _decode_into(data, whole)
    image = Image.fromarray(whole if whole.shape[2] > 1 else whole[..., 0])
    return np.atleast_3d(np.asarray(image.reduce(reduce).convert("L" if channels == 1 else "RGB")))


def _turbo_agrees(data: bytes, pixels: np.ndarray) -> bool:
    try:
        return np.array_equal(decode_turbo(data, pixels.shape[2]), pixels)
    except InputError:
        return False


def _essentials(data: bytes, frame: FrameHeader) -> bytes:
    """The file up to the end of its last scan, without metadata or stray bytes between its segments."""
    found = list(segments(data))
    ends = [segment.start for segment in found[1:]] + [len(data)]
    missing = {(component.id, index) for component in frame.components for index in range(64)}
    kept = [_START]
    for segment, following in zip(found, ends):
        if segment.marker == Marker.END:
            return b"".join(kept)
        if segment.marker == Marker.SCAN:
            coded_pixels = data[segment.end : following].partition(_START)[0].rstrip(b"\xff")
            kept += data[segment.start : segment.end], coded_pixels
            missing -= _finished_coefficients(segment.body(data), frame)
            # An arithmetic decoder invents what follows a cut, so only the end marker shows such a file to be whole.
            if not missing and not frame.arithmetic:
                return b"".join(kept)
        elif segment.marker not in _METADATA:
            kept.append(data[segment.start : segment.end])
    raise EOFError


def _finished_coefficients(scan_header: bytes, frame: FrameHeader) -> set[tuple[int, int]]:
    """The (component, coefficient) pairs whose last bit this scan holds."""
    count = take(scan_header, 0, 1)[0]
    components = take(scan_header, 1, 2 * count)[::2]
    first, last, bits = take(scan_header, 1 + 2 * count, 3) if frame.process is Process.PROGRESSIVE else (0, 63, 0)
    lowest_bit = bits & 15
    return set() if lowest_bit else {(id, index) for id in components for index in range(first, last + 1)}


def _decode_odd(body: bytes, frame: FrameHeader) -> np.ndarray:
    """Decode with Pillow, which forgives everything, once it is clear that there is no damage to forgive."""
    complaint = _complaint(body, frame)
    if _CUT.search(complaint):
        raise InputError("the JPEG file is cut short or corrupt: its data ends before its pixels do.")
    if _DAMAGE.search(complaint):
        raise ValueError(complaint)
    if (unused := _UNUSED.search(complaint)) and _finished_too_early(body, frame, int(unused[1])):
        raise ValueError("part of its data is lost or changed, so its pixels end before its data does")
    pixels = _decode_leniently(body)
    # The first complaint may hide a cut. Only a cut file reads on into bytes that are added to it.
    if complaint and not frame.arithmetic and not np.array_equal(pixels, _decode_leniently(body + _ARBITRARY_PIXELS)):
        raise EOFError
    return pixels


def _complaint(body: bytes, frame: FrameHeader) -> str:
    """The first thing that libjpeg-turbo objects to in a file without its end marker, or an empty string."""
    # Every coded bit is read at any scale, so the smallest will do. A lossless file must never be given a scale.
    least = 0 if frame.process is Process.LOSSLESS else 1
    try:
        simplejpeg.decode_jpeg(body + _END, _COLOURSPACES[len(frame.components)], min_height=least, min_width=least)
    except ValueError as error:
        if is_machine_failure(error):
            raise
        return str(error)
    return ""


def _finished_too_early(body: bytes, frame: FrameHeader, unused: int) -> bool:
    """Whether damage made the decoder lose step, and so leave `unused` bytes before a marker.

    JPEG has no checksum, so this looks for things that no encoder writes, and cannot find all damage.
    """
    markers = [match.start() for match in _ANY_MARKER.finditer(body + _END)]
    index = bisect_left(markers[:-1], True, key=lambda at: bool(_UNUSED.search(_complaint(body[:at], frame))))
    body = body[: markers[index]]
    zeros_read_as_pixels = len(body) - len(body.rstrip(b"\0")) - unused
    if zeros_read_as_pixels > _FEW_BYTES:
        return True
    is_padding = len(set(body[-unused:])) <= _FEW_BYTES
    if not is_padding and _repeats_itself(body[:-unused], unused):
        return True
    if is_padding or not _shows_every_bit(body, frame):
        return False
    # The count leaves out the few bytes that the decoder had read ahead, so the last byte that it needs is sought.
    scan_start = list(segments(body))[-1].end
    lengths = range(max(len(body) - 2 * unused, markers[index - 1] + 2, scan_start), len(body))
    too_short = bisect_left(lengths, True, key=lambda length: not _CUT.search(_complaint(body[:length], frame)))
    return too_short > 0 and not _ends_in_padding(body[: lengths.start + too_short], frame)


def _repeats_itself(used: bytes, unused: int) -> bool:
    """Whether a run of coded pixels came twice, as in a bad transfer, which leaves about as many bytes `unused`."""
    scan_start = list(segments(used))[-1].end
    for start in range(scan_start, len(used), max(unused // 4, _FEW_BYTES)):
        run = used[start : start + _FEW_BYTES]
        is_varied = len(set(run)) > _FEW_BYTES // 2  # Flat areas repeat a few codes by themselves.
        if is_varied and used.find(run, start + _FEW_BYTES, start + 2 * unused + 8 * _FEW_BYTES) >= 0:
            return True
    return False


def _shows_every_bit(body: bytes, frame: FrameHeader) -> bool:
    """Whether changing a scan's last bits is sure to change the pixels, which `_ends_in_padding` relies on."""
    last_steps = [body[segment.end - 1] for segment in segments(body) if segment.marker == Marker.QUANTISATION_TABLES]
    coarse = min(last_steps, default=0) >= _LEAST_VISIBLE_STEP
    return coarse and frame.process is Process.SEQUENTIAL and not frame.arithmetic


def _ends_in_padding(body: bytes, frame: FrameHeader) -> bool:
    """Whether the bits of the last byte that no pixel needs are all ones, or all zeros, as encoders leave them."""
    last = body[-1]
    if last in (0, 255):
        return True
    complaint, pixels = _complaint(body, frame), _decode_leniently(body)
    lowest_zero, lowest_one = ~last & (last + 1), last & -last
    for bit in lowest_zero, lowest_one:
        changed = body[:-1] + bytes([last ^ bit]).replace(b"\xff", b"\xff\0")
        if _complaint(changed, frame) != complaint or not np.array_equal(_decode_leniently(changed), pixels):
            return True
    return False


def _decode_leniently(body: bytes) -> np.ndarray:
    from PIL.JpegImagePlugin import JpegImageFile

    data = body + _END
    frame = frame_header(data)
    with pillow.allowing(frame.height * frame.width):
        file = JpegImageFile(io.BytesIO(data))
    return pillow.pixels_of(pillow.load(file, data))
