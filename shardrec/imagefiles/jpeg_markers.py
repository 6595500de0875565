"""The structure of a JPEG file: its marker segments and its frame header. Nothing here decodes pixels."""

import re
import struct
from collections.abc import Iterator
from enum import Enum, IntEnum
from typing import NamedTuple


class Marker(IntEnum):
    """The byte after 0xFF that names a segment. The markers of frame headers are in `FRAME_MARKERS`."""

    HUFFMAN_TABLES = 0xC4
    END = 0xD9
    SCAN = 0xDA
    QUANTISATION_TABLES = 0xDB
    NUMBER_OF_LINES = 0xDC
    RESTART_INTERVAL = 0xDD
    JFIF = 0xE0
    EXIF = 0xE1
    ADOBE = 0xEE
    COMMENT = 0xFE


class Process(Enum):
    """How a file codes its pixels. Baseline files are sequential."""

    SEQUENTIAL = "sequential"
    PROGRESSIVE = "progressive"
    LOSSLESS = "lossless"
    HIERARCHICAL = "hierarchical"


FRAME_MARKERS = {
    **dict.fromkeys([0xC0, 0xC1, 0xC9], Process.SEQUENTIAL),
    **dict.fromkeys([0xC2, 0xCA], Process.PROGRESSIVE),
    **dict.fromkeys([0xC3, 0xCB], Process.LOSSLESS),
    **dict.fromkeys([0xC5, 0xC6, 0xC7, 0xCD, 0xCE, 0xCF], Process.HIERARCHICAL),
}
_FIRST_ARITHMETIC_MARKER = 0xC9
_FRAME_FIELDS = struct.Struct(">BHHB")
# The pattern passes over escaped and padding 0xFF bytes, and over the markers that have no body, such as restarts.
_SEGMENT_START = re.compile(rb"\xff[^\x00\x01\xd0-\xd8\xff]")


class Segment(NamedTuple):
    """`data[start:end]` is the marker, the two bytes of the length, and the body. `end` may lie past a cut."""

    marker: int
    start: int
    end: int

    def body(self, data: bytes | memoryview) -> bytes:
        return bytes(data[self.start + 4 : self.end])


class Component(NamedTuple):
    id: int
    horizontal: int  # The sampling factor across: 2 for the brightness of a 4:2:0 file, and 1 for its colours.
    vertical: int
    quantisation_table: int


class FrameHeader(NamedTuple):
    """What a file's first frame header says. No value is checked, so a side or a sampling factor may be 0."""

    process: Process
    arithmetic: bool  # False means Huffman coding.
    precision: int  # The bits in a sample.
    height: int
    width: int
    components: tuple[Component, ...]


def segments(data: bytes | memoryview) -> Iterator[Segment]:
    """The segments that libjpeg would find, up to and including the end marker if the file has one.

    The coded pixels of a scan lie between its segment and the next. Bytes in any other gap are stray.
    """
    end = 2
    while match := _SEGMENT_START.search(data, end):
        start = match.start()
        marker = data[start + 1]
        if marker == Marker.END:
            yield Segment(marker, start, start + 2)
            return
        end = start + 2 + max(2, int.from_bytes(data[start + 2 : start + 4]))
        yield Segment(marker, start, end)


def frame_header(data: bytes | memoryview) -> FrameHeader:
    """Read the first frame header. Raises EOFError if the file ends before it, and ValueError if it is not valid."""
    for segment in segments(data):
        if segment.end > len(data):
            break
        if segment.marker in FRAME_MARKERS:
            return _parsed(segment.marker, segment.body(data))
        if segment.marker == Marker.SCAN:
            raise ValueError("it has no frame header")
    raise EOFError


def _parsed(marker: int, body: bytes) -> FrameHeader:
    fields, table = body[: _FRAME_FIELDS.size], body[_FRAME_FIELDS.size :]
    if not table or len(table) != 3 * fields[-1]:
        raise ValueError("its frame header has the wrong length")
    precision, height, width, _ = _FRAME_FIELDS.unpack(fields)
    components = tuple(
        Component(id, factors >> 4, factors & 15, quantisation_table)
        for id, factors, quantisation_table in struct.iter_unpack("BBB", table)
    )
    return FrameHeader(FRAME_MARKERS[marker], marker >= _FIRST_ARITHMETIC_MARKER, precision, height, width, components)
