"""PFM and Middlebury's .flo, in which depth, disparity and flow are handed round. Both are a header and bare floats."""

import re
import struct

import numpy as np

from shardrec.imagefiles.decoded import Decoded, take
from shardrec.imagefiles.failures import explained
from shardrec.limits import check_image_shape

FLO_TAG = b"PIEH"
FLO_UNKNOWN = 1e9  # A component of this size or more marks a pixel without flow.
_PFM_HEADER = re.compile(rb"P([fF])\s+(\d{1,10})\s+(\d{1,10})\s+(\S{1,32})\s")


def decode(data: bytes) -> Decoded | None:
    """The file's values, or None if it has another format."""
    if data.startswith(FLO_TAG):
        with explained("FLO file"):
            width, height = struct.unpack("<II", take(data, 4, 8))
            return Decoded(_values(data, 12, "<f4", (height, width, 2)), "flo")
    if header := _PFM_HEADER.match(data):
        with explained("PFM file"):
            kind, width, height, scale = header.groups()
            shape = int(height), int(width), 3 if kind == b"F" else 1
            # The scale's sign gives the byte order. As in the datasets' own readers, its size is not applied.
            from_bottom = _values(data, header.end(), "<f4" if float(scale) < 0 else ">f4", shape)
            return Decoded(from_bottom[::-1].copy(), "pfm")
    return None


def encode_flo(flow: np.ndarray) -> bytes:
    """(H, W, 2) vectors, with NaN where they are unknown."""
    height, width, _ = flow.shape
    marked = np.nan_to_num(flow, nan=10 * FLO_UNKNOWN)
    return FLO_TAG + struct.pack("<II", width, height) + marked.astype("<f4").tobytes()


def _values(data: bytes, start: int, dtype: str, shape: tuple[int, int, int]) -> np.ndarray:
    check_image_shape(*shape)
    size = 4 * shape[0] * shape[1] * shape[2]
    if len(data) > start + size:
        raise ValueError("it is longer than its header says")
    return np.frombuffer(take(data, start, size), dtype).astype(np.float32).reshape(shape)
