"""Our calls into zstandard's CFFI back end, which is not public API, against its public classes."""

import numpy as np
import pytest
import zstandard

from shardrec.errors import DamageError
from shardrec.format import zstd

REPEATING = np.tile(np.random.default_rng(0).integers(0, 16, 1000, np.uint8), 50)
CHANGED = "zstandard's CFFI back end has changed: update shardrec/format/zstd.py"


def test_private_names_are_still_there():
    names = ["createCCtx", "freeCCtx", "createDCtx", "freeDCtx", "CCtx_setParameter", "compress2", "decompressDCtx"]
    missing = [name for name in [*names, "isError", "getErrorName"] if not hasattr(zstd.lib, f"ZSTD_{name}")]
    assert missing == [], CHANGED


def test_entropy_effort_finds_no_matches_and_still_codes_the_literals():
    # Each byte holds four bits. With matches, the repeats would leave about a hundredth.
    assert 0.45 < len(zstd.compress(REPEATING, "entropy")) / REPEATING.size < 0.55, CHANGED


@pytest.mark.parametrize("effort", ["fast", "thorough", "entropy"])
def test_frames_are_those_of_the_public_classes(effort):
    assert zstandard.decompress(zstd.compress(REPEATING, effort)) == REPEATING.tobytes(), CHANGED
    frames = zstandard.compress(REPEATING.tobytes()) * 2
    assert zstd.decompress(frames, 2 * REPEATING.size).tobytes() == REPEATING.tobytes() * 2, CHANGED


@pytest.mark.parametrize(("cut", "size"), [(1, 50_000), (0, 49_999), (0, 50_001)])
def test_frame_that_is_cut_or_of_another_length_is_damage(cut, size):
    frame = zstandard.compress(REPEATING.tobytes())
    with pytest.raises(DamageError, match="compressed data is invalid"):
        zstd.decompress(frame[: len(frame) - cut], size)
