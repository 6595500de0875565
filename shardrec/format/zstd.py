"""zstd compression. This is the only module that uses `zstandard.backend_cffi`, which is not public API.

The public classes take the GIL again after every frame, and a crop has dozens of frames. They also cannot switch
match finding off. tests/format/test_zstd.py fails if the names used here change.
"""

from collections.abc import Iterable, Iterator
from types import SimpleNamespace
from typing import Any

import numpy as np
import zstandard
from zstandard.backend_cffi import ffi, lib

from shardrec.buffers import allocate, scratch, this_thread
from shardrec.errors import DamageError, DecodeError, InputError, ShardrecError

BEST_RATIO = 2**15  # A zstd block is at least 4 bytes, and holds at most 128 KiB.
_EFFORTS = {
    "fast": {lib.ZSTD_c_compressionLevel: 1},
    "thorough": {lib.ZSTD_c_compressionLevel: 3},
    # This effort uses Huffman coding alone, by making the search for matches step past the whole block. In the
    # residuals of photographs, matches occur only by chance, make frames larger, and add half to the decoding time.
    "entropy": {
        lib.ZSTD_c_strategy: lib.ZSTD_fast,
        lib.ZSTD_c_hashLog: 6,
        lib.ZSTD_c_targetLength: 2**17,
        lib.ZSTD_c_experimentalParam5: 1,  # ZSTD_c_literalCompressionMode, which a large step would switch off.
    },
}


def _compressor(effort: str) -> Any:
    """This thread's own context. One that is shared between threads returns wrong bytes."""
    kept = this_thread.kept
    if effort not in kept:
        kept[effort] = ffi.gc(lib.ZSTD_createCCtx(), lib.ZSTD_freeCCtx)
        for parameter, value in _EFFORTS[effort].items():
            lib.ZSTD_CCtx_setParameter(kept[effort], parameter, value)
    return kept[effort]


def _decompressor() -> Any:
    kept = this_thread.kept
    if "decompressor" not in kept:
        kept["decompressor"] = ffi.gc(lib.ZSTD_createDCtx(), lib.ZSTD_freeDCtx)
    return kept["decompressor"]


def compress(data: np.ndarray, effort: str = "fast") -> bytes:
    """Compress a contiguous array into one zstd frame."""
    out = scratch("frame", data.nbytes + (data.nbytes >> 8) + 128)  # ZSTD_compressBound is no more than this.
    size = lib.ZSTD_compress2(_compressor(effort), ffi.from_buffer(out), len(out), ffi.from_buffer(data), data.nbytes)
    if size > len(out):
        raise ShardrecError(f"zstd failed: {_cause(size)}.")
    return out[:size].tobytes()


def decompress_into(frames: bytes | memoryview | np.ndarray, out: np.ndarray) -> None:
    """Decompress a run of frames that fill the contiguous `out` exactly."""
    source = ffi.from_buffer(frames)
    size = lib.ZSTD_decompressDCtx(_decompressor(), ffi.from_buffer(out), out.nbytes, source, len(source))
    if size != out.nbytes:
        raise DamageError(f"compressed data is invalid: {_cause(size)}.")


def decompress(frames: bytes, size: int) -> np.ndarray:
    if not 0 <= size <= len(frames) * BEST_RATIO:
        raise DamageError(f"{len(frames):,} compressed bytes claim to hold {size:,}.")
    try:
        out = allocate((size,))
    except InputError as error:  # A parser would report this kind of error as damage.
        raise DecodeError(error.cause) from None
    decompress_into(frames, out)
    return out


def decompress_pieces(chunks: Iterable[bytes], size: int, piece_bytes: int) -> Iterator[np.ndarray]:
    """`size` bytes in pieces, from one frame that comes in `chunks`."""
    remaining = iter(chunks)
    source: Any = SimpleNamespace(read=lambda _: next(remaining, b""))
    try:
        with zstandard.ZstdDecompressor().stream_reader(source, closefd=False) as stream:
            for start in range(0, size, piece_bytes):
                piece = np.empty(min(piece_bytes, size - start), np.uint8)
                if stream.readinto(piece) != len(piece):
                    raise DamageError("compressed data is invalid: it has the wrong length.")
                yield piece
    except zstandard.ZstdError as error:
        raise DamageError(f"compressed data is invalid: {error}.") from None


def _cause(result: int) -> str:
    return ffi.string(lib.ZSTD_getErrorName(result)).decode() if lib.ZSTD_isError(result) else "it has the wrong length"
