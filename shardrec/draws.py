"""Random numbers as a pure function of (seed, epoch, stream, ordinal), the same on any thread and any NumPy.

All arithmetic is modulo 2**64, so any integer is a seed. `mix` is the output function of SplitMix64:

    mix(z): z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9; z = (z ^ z >> 27) * 0x94D049BB133111EB; return z ^ z >> 31

    key  = mix(mix(seed + GAMMA) + epoch * GAMMA)               GAMMA  = 0x9E3779B97F4A7C15
    bits = mix(key + stream * STRIDE + (ordinal + 1) * GAMMA)  STRIDE = 0xD1B54A32D192ED03

Streams 0 to 15 order samples; those from 16 up belong to transforms.
"""

from functools import lru_cache
from typing import Any

import numpy as np

_MASK = 2**64 - 1
_GAMMA = 0x9E3779B97F4A7C15
_STRIDE = 0xD1B54A32D192ED03
_BLOCK = 2**14
_ROUNDS = 8


def bits(seed: int, epoch: int, stream: int | np.ndarray, ordinals: np.ndarray) -> np.ndarray:
    """64 random bits for each ordinal. An array of streams broadcasts against the ordinals."""
    key = _mix((_mix((int(seed) + _GAMMA) & _MASK) + int(epoch) * _GAMMA) & _MASK)
    # Unlike the operators, these functions wrap round without a warning on scalars too.
    state = np.add(_times(ordinals, _GAMMA), np.add(_times(stream, _STRIDE), np.uint64((key + _GAMMA) & _MASK)))
    state = np.asarray(state)
    _mix(state.reshape(-1) if state.ndim == 0 else state)
    return state


def uniform(seed: int, epoch: int, stream: int | np.ndarray, ordinals: np.ndarray) -> np.ndarray:
    """The top 53 of `bits`, as a fraction in [0, 1)."""
    return (bits(seed, epoch, stream, ordinals) >> 11) * 2.0**-53


def permutation(size: int, seed: int, epoch: int, stream: int, start: int = 0, stop: int | None = None) -> np.ndarray:
    """Entries `start` to `stop` of a random order of range(size), in time and memory that follow `stop - start`.

    Up to 2**14 entries, the order is the one that sorts their `bits`, which never tie. Beyond, see `_feistel`.
    """
    stop = size if stop is None else min(stop, size)
    order = np.empty(max(stop - start, 0), np.int64)
    for first in range(start - start % _BLOCK, stop, _BLOCK):
        piece = _block(int(size), seed, epoch, stream, first)[max(start - first, 0) : stop - first]
        offset = max(first - start, 0)
        order[offset : offset + len(piece)] = piece
    return order


def _times(values: int | np.ndarray, factor: int) -> Any:
    return np.multiply(values, np.uint64(factor), dtype=np.uint64, casting="unsafe")


def _mix(z: Any) -> Any:
    """Mix a Python integer, or a uint64 array in place."""
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        z ^= z >> shift
        z *= factor
        if isinstance(z, int):
            z &= _MASK
    z ^= z >> 31
    return z


@lru_cache(maxsize=8)
def _block(size: int, seed: int, epoch: int, stream: int, first: int) -> np.ndarray:
    if size <= _BLOCK:
        return np.argsort(bits(seed, epoch, stream, np.arange(size)))
    width = (size - 1).bit_length()
    tables = bits(seed, epoch, stream, np.arange(_ROUNDS << (width + 1) // 2)).view(np.int64).reshape(_ROUNDS, -1)
    order = _feistel(np.arange(first, min(first + _BLOCK, size)), tables, width)
    # Following each stray value along its cycle until it is in range keeps the map one to one.
    strays = np.flatnonzero(order >= size)
    while len(strays):
        order[strays] = _feistel(order[strays], tables, width)
        strays = strays[order[strays] >= size]
    return order


def _feistel(values: np.ndarray, tables: np.ndarray, width: int) -> np.ndarray:
    """A bijection of `width`-bit integers: each half in turn, high first, is XORed with a table's entry for the other.

    Only Feistel networks with narrow halves are measurably uneven, and those sizes are sorted instead.
    """
    half = width // 2
    low_mask, high_mask = (1 << half) - 1, (1 << width - half) - 1
    high, low = values >> half, values & low_mask
    for for_high, for_low in zip(tables[::2], tables[1::2]):
        high ^= for_high.take(low) & high_mask
        low ^= for_low.take(high) & low_mask
    return high << half | low
