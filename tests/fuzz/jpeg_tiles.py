"""Fuzzing of the loops that read JPEG scans, decode tiles and rebuild files. It needs atheris, and is run by hand.

    python tests/fuzz/jpeg_tiles.py WORK_FOLDER -max_total_time=1800

An input is one byte that picks a target, one that picks a seed file, and then the content. It must be read, be left to
another codec, or raise a shardrec error. Every checksum is 0 here, so that no change is stopped by one. Compiled loops
get bounds checks, but their branches do not guide the search, so the seeds have every kind of file. A failing input is
saved in WORK_FOLDER; give its path after the folder to run it again.
"""

import os
import struct
import sys
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import atheris
import fastcrc
import numpy as np
import zstandard

WORK = Path(sys.argv[1]).resolve()
os.environ.update(NUMBA_BOUNDSCHECK="1", NUMBA_CACHE_DIR=str(WORK / "numba"))
sys.path.insert(0, str(Path(__file__).parents[1] / "support"))
fastcrc.crc32.iscsi = lambda data, previous=0: 0

# Numba cannot compile instrumented code, and the modules of loops are imported later.
with atheris.instrument_imports(include=["shardrec"], exclude=["shardrec.pixels.lines"]):
    from jpegs import every_kind
    from specimens import Memory

    import shardrec
    from shardrec.format.frames import FileId
    from shardrec.format.table import CELL, Cell, Encoding
    from shardrec.index.values import DatasetFile, ShardValue
    from shardrec.pixels.codecs import CODEC_OF
    from shardrec.pixels.codecs.jpeg_tiles.scans import structure
    from shardrec.pixels.codecs.tile_table import with_table
    from shardrec.pixels.window import Window

from shardrec.pixels.codecs.jpeg_tiles.original import take_apart  # noqa: E402

MOST_PIXELS = 1 << 18  # Larger images may be valid, and only slow.
SHAPE = struct.Struct("<HHBB")  # A cell's height, width, channels and orientation.
SHARD = FileId.parse("0123456789abcdef-00000.srec")


def read(payload, height, width, channels, orientation=1):
    """Read a value whole, in parts, at each reduced scale, and as a file."""
    if not 0 < height * width <= MOST_PIXELS:
        return
    shard = DatasetFile(Memory({SHARD.name: SHARD.preamble + payload}), SHARD, len(SHARD.preamble + payload))
    layout = height, width, channels, 64, 64, Encoding.JPEG_TILES, orientation
    value = ShardValue(shard, Cell(len(SHARD.preamble), len(payload), 0, *layout))
    top, left, reduce = len(payload) % height, len(payload) * 7 % width, 2 << len(payload) % 3
    windows = [
        None,
        Window.crop(top, left, (height - top + 1) // 2, (width - left + 1) // 2),
        Window.resize((height, width), (max(height // reduce, 1), max(width // reduce, 1))),
    ]
    for window in windows:
        with suppress(shardrec.ShardrecError):
            shardrec.Image(3 if len(payload) % 2 else None).render(value, window, 0)
    for window in windows[1:]:
        axes, cells = np.array([[[axis.line for axis in window]]], float), np.array([value.cell], CELL)
        cutouts = CODEC_OF[Encoding.JPEG_TILES].decode_cutouts(cells, lambda number: payload, axes)
        cutouts.draw(axes[:, 0], np.empty((1, *window.size, 3), np.uint8))
    with suppress(shardrec.ShardrecError):
        CODEC_OF[Encoding.JPEG_TILES].original(value)


def read_pieces(file, pieces):
    read(value_of(file, pieces), file.height, file.width, file.sampling.components)


def value_of(file, pieces):
    return with_table(pieces, file.steps + bytes(file.sampling[1:]))


def use_file(seed, data):
    """Unlike the writer, this does not let libjpeg-turbo refuse the file first."""
    file = structure(data)
    if file and file.height * file.width <= MOST_PIXELS and (pieces := take_apart(data, file, 4 * len(data))):
        read_pieces(file, pieces)


def use_remainder(seed, data):
    file, (stored, *tiles) = seed
    read_pieces(file, [stored[:8] + struct.pack("<I", len(data)) + zstandard.compress(data), *tiles])


def use_tiles(seed, data):
    file, (remainder, *tiles) = seed
    ends = np.cumsum([0, *map(len, tiles[:-1])]).tolist()
    read_pieces(file, [remainder, *(data[start:stop] for start, stop in pairwise([*ends, None]))])


def use_value(seed, data):
    if len(data) >= SHAPE.size:
        height, width, channels, orientation = SHAPE.unpack_from(data)
        read(data[SHAPE.size :], height, width, channels, orientation % 8 + 1)


FILES = list(every_kind(70, 75).values())
SEEDS = [(structure(data), take_apart(data, structure(data), 4 * len(data))) for data in FILES]
TARGETS = use_file, use_remainder, use_tiles, use_value


def valid_inputs():
    for number, (data, (file, pieces)) in enumerate(zip(FILES, SEEDS)):
        value = SHAPE.pack(file.height, file.width, file.sampling.components, 0) + value_of(file, pieces)
        for target, content in enumerate([data, zstandard.decompress(pieces[0][12:]), b"".join(pieces[1:]), value]):
            yield bytes([target, number]) + content


def run(data):
    if len(data) >= 2:
        TARGETS[data[0] % len(TARGETS)](SEEDS[data[1] % len(SEEDS)], data[2:])


def mutate(data, most_bytes, seed):
    """libFuzzer keeps only inputs that reach new Python code, so half of all inputs start afresh from a valid one."""
    rng = np.random.default_rng(seed)
    if seed % 2:
        return atheris.Mutate(data, most_bytes)
    changed = np.frombuffer(VALID[rng.integers(len(VALID))], np.uint8).copy()
    start, count = rng.integers(2, len(changed)), 1 << rng.integers(10)
    places = rng.integers(start, min(start + 4 * count, len(changed)), count)
    changed[places] = rng.integers(256, size=count) if rng.random() < 0.7 else rng.choice([0, 0x7F, 0xFE, 0xFF])
    return changed[:most_bytes].tobytes()


VALID = list(valid_inputs())

if __name__ == "__main__":
    (corpus := WORK / "corpus").mkdir(parents=True, exist_ok=True)
    for number, content in enumerate(VALID):
        run(content)  # This also compiles the loops, outside the time limit.
        (corpus / f"seed-{number}").write_bytes(content)
    inputs = [] if any(not argument.startswith("-") for argument in sys.argv[2:]) else [str(corpus)]
    options = "-timeout=30", "-len_control=0", f"-artifact_prefix={WORK}/"
    atheris.Setup([sys.argv[0], *options, *sys.argv[2:], *inputs], run, custom_mutator=mutate)
    atheris.Fuzz()
