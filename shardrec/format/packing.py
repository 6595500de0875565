"""The three encodings that everything else is built from: CRC-32C, zstd and msgpack."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import msgpack
import numpy as np
import zstandard
from fastcrc import crc32

from shardrec.errors import DamageError, InputError, UsageError
from shardrec.memory import allocate

# crc(data, previous) continues a checksum, so crc(b, crc(a)) == crc(a + b).
crc: Any = crc32.iscsi

_BEST_RATIO = 2**15  # A zstd block is at least 4 bytes, and holds at most 128 KiB.
_SETTINGS: dict[str, dict[str, int]] = {
    "fast": {"compression_level": 1},
    "thorough": {"compression_level": 3},
    # Residuals of photographs have no repeats: looking for them makes frames larger and slower to read.
    "entropy": {"strategy": zstandard.STRATEGY_FAST, "min_match": 7, "hash_log": 6, "window_log": 17},
}


class _Contexts(threading.local):
    """A zstd context that two threads share returns wrong bytes."""

    def __init__(self) -> None:
        self.decompressor = zstandard.ZstdDecompressor()
        self.compressors = {
            name: zstandard.ZstdCompressor(compression_params=zstandard.ZstdCompressionParameters(**setting))
            for name, setting in _SETTINGS.items()
        }


_contexts = _Contexts()


def deflate(data: Any, effort: str = "fast") -> bytes:
    """One zstd frame."""
    return _contexts.compressors[effort].compress(data)


def inflate_into(frames: Any, out: np.ndarray) -> None:
    """Decompress a run of zstd frames that fill `out` exactly."""
    try:
        reader = _contexts.decompressor.stream_reader(frames, read_size=len(frames) or 1, read_across_frames=True)
        if (out.nbytes and reader.readinto(out) != out.nbytes) or reader.read(1):
            raise DamageError("compressed data has the wrong length.")
    except zstandard.ZstdError as error:
        raise DamageError(f"compressed data is invalid: {error}.") from None


def inflate(frames: bytes, size: int) -> np.ndarray:
    if not 0 <= size <= len(frames) * _BEST_RATIO:
        raise DamageError(f"{len(frames):,} compressed bytes claim to hold {size:,}.")
    out = allocate((size,))
    inflate_into(frames, out)
    return out


def pack(value: object) -> bytes:
    return msgpack.packb(value)


def unpack(data: Any) -> Any:
    with parsing("metadata"):
        return msgpack.unpackb(data, strict_map_key=False)


@contextmanager
def parsing(what: str) -> Iterator[None]:
    """Report stored structure that is not what the format says as damage, whichever way it trips the parser."""
    try:
        yield
    except (InputError, UsageError) as error:
        raise DamageError(f"invalid {what}: {error.cause}") from None
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError) as error:
        raise DamageError(f"invalid {what}: {type(error).__name__}: {error}.") from None


def natural(value: object) -> int:
    """For use inside `parsing`."""
    if type(value) is not int or not 0 <= value < 2**62:
        raise ValueError(f"{value!r} is not a count")
    return value
