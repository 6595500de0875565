"""Taking a JPEG file apart into tiles and a remainder, and putting it together again.

The remainder is the file without the whole bytes of its scans. So it has the metadata, the tables, each scan's last
bits with their padding, and whatever else lies between the segments or after them.
"""

import math
import struct
from itertools import pairwise

import numpy as np

from shardrec.buffers import scratch
from shardrec.errors import DamageError
from shardrec.format.packing import crc
from shardrec.format.zstd import compress, decompress
from shardrec.pixels.codecs.jpeg_tiles.layout import Sampling, scale_of
from shardrec.pixels.codecs.jpeg_tiles.packing import pack_tiles
from shardrec.pixels.codecs.jpeg_tiles.scan_reader import read_scan
from shardrec.pixels.codecs.jpeg_tiles.scan_writer import SPARE_BYTES, write_scan
from shardrec.pixels.codecs.jpeg_tiles.scans import Structure, structure
from shardrec.pixels.codecs.jpeg_tiles.unpacking import PADDING, unpack_tiles

_SIZES = struct.Struct("<III")  # The file's size and CRC, and the size of its remainder.


def take_apart(data: bytes, file: Structure, most_bytes: int) -> list[bytes] | None:
    """The stored remainder and then each tile, or None if a scan is cut short or the tiles pass `most_bytes`."""
    coefficients = _coefficients(file)
    coefficients.fill(0)
    kept, end = [], 0
    for scan, start, stop in zip(file.scans, file.starts, [*file.starts[1:], len(data)]):
        size = read_scan(np.frombuffer(data, np.uint8)[start:stop], scan, coefficients, file.shape)
        if size < 0:
            return None
        kept.append(data[end:start])
        end = start + size
    remainder = np.frombuffer(b"".join([*kept, data[end:]]), np.uint8)

    scale, (across, down, _) = scale_of(file.sampling), file.shape
    packed, bounds = scratch("packed", most_bytes), np.zeros(across * down + 1, np.int64)
    coded_size = file.height + -file.height % file.unit[0], file.width + -file.width % file.unit[1]
    if not pack_tiles(coefficients.reshape(file.shape), scale.starts, scale.blocks, *coded_size, packed, bounds):
        return None
    tiles, ends = packed[: bounds[-1]].tobytes(), bounds.tolist()
    sizes = _SIZES.pack(len(data), crc(data), len(remainder))
    return [sizes + compress(remainder, "thorough"), *(tiles[start:stop] for start, stop in pairwise(ends))]


def put_together(pieces: np.ndarray, bounds: np.ndarray, sampling: Sampling, size: tuple[int, int]) -> bytes:
    """The file, from the remainder and all tiles of an image of this `size`. `bounds` has where each of those ends."""
    if not _SIZES.size <= bounds[0] <= len(pieces):
        raise _mismatch()
    file_size, file_crc, remainder_size = _SIZES.unpack_from(pieces.data)
    remainder = decompress(pieces[_SIZES.size : bounds[0]].tobytes(), remainder_size).tobytes()
    file = structure(remainder)
    if not file or (file.sampling, (file.height, file.width)) != (sampling, size):
        raise _mismatch()

    scale, coefficients = scale_of(sampling), _coefficients(file)
    padded = np.concatenate([pieces, np.zeros(PADDING, np.uint8)])
    if not unpack_tiles(padded, bounds, scale.starts, scale.blocks, scale.end, coefficients):
        raise _mismatch()
    out, used = scratch("packed", file_size + SPARE_BYTES), 0
    parts: list[bytes | memoryview] = []
    for scan, previous, start in zip(file.scans, [0, *file.starts], file.starts):
        coded_size = write_scan(scan, coefficients, file.shape, out[used:])
        if coded_size < 0:
            raise _mismatch()
        parts += [remainder[previous:start], out.data[used : used + coded_size]]
        used += coded_size
    data = b"".join([*parts, remainder[file.starts[-1] :]])
    if (len(data), crc(data)) != (file_size, file_crc):
        raise _mismatch()
    return data


def _coefficients(file: Structure) -> np.ndarray:
    return scratch("coefficients", 2 * math.prod(file.shape)).view(np.int16)


def _mismatch() -> DamageError:
    return DamageError("a JPEG's tiles do not add up to its file.")
