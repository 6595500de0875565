"""Coverage-guided fuzzing of shardrec's own parsers. It needs atheris, and is not part of the test suite.

    python tests/fuzz/parsers.py WORK_FOLDER -max_total_time=180

An input is one byte that picks a file, an index column or a value, and then that thing's new content. It must read,
or raise a shardrec error. Every checksum is 0 here, so that no change is stopped by one. Compiled loops get bounds
checks. A failing input is saved in WORK_FOLDER; give its path after the folder to run it again.
"""

import dataclasses
import io
import os
import sys
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import atheris
import fastcrc
import numpy as np
import PIL.Image
import zstandard

WORK = Path(sys.argv[1]).resolve()
os.environ.update(NUMBA_BOUNDSCHECK="1", NUMBA_CACHE_DIR=str(WORK / "numba"))
sys.path.insert(0, str(Path(__file__).parents[1] / "support"))
fastcrc.crc32.iscsi = lambda data, previous=0: 0
LOOPS = [f"shardrec.pixels.{name}" for name in ("codecs.tile_loops", "run_loops", "resample", "lines")]

with atheris.instrument_imports(include=["shardrec"], exclude=LOOPS):
    from specimens import Memory

    import shardrec
    from shardrec.dataset import view_of
    from shardrec.format.frames import FileId, frame_start
    from shardrec.format.manifest import MANIFEST, Manifest
    from shardrec.format.table import CELL, Cell, Encoding
    from shardrec.index.values import DatasetFile, ShardValue
    from shardrec.integrity.recovery import repair
    from shardrec.integrity.suspect import Suspect
    from shardrec.integrity.verification import verify
    from shardrec.pixels.codecs import tiles
    from shardrec.pixels.window import Window

SIZE = 9, 11
MOST_PIXELS = 1 << 20  # Larger images may be valid, and only slow.
# Even these tiny images get several tiles, and are read by their tile tables.
tiles._DETAILED_TILE, tiles._FLAT_TILE, tiles.TINY = (4, 6), (5, 8), 16
shardrec.index.values.SMALL_VALUE = 0


def seed_dataset():
    ramp = np.add.outer(np.arange(SIZE[0]) ** 2, np.arange(SIZE[1]) * 7).astype(np.uint8)
    colour = np.stack([ramp, ramp // 2, ramp + 9], axis=-1)
    PIL.Image.fromarray(colour).save(jpeg := io.BytesIO(), "JPEG", optimize=True)
    fields = {
        "image": (shardrec.Image(), colour),
        "deep": (shardrec.Image(dtype="uint16"), ramp.astype(np.uint16) * 200),
        "real": (shardrec.Image(dtype="float32"), ramp.astype(np.float32)),
        "raw": (shardrec.Image(4, codec="raw"), ramp),
        "jpeg": (shardrec.Image(), jpeg.getvalue()),
        "mask": (shardrec.Mask(ignore=255), ramp // 64),
        "boxes": (shardrec.Boxes(), [[0, 0, 5, 5]] * 3),
        "labels": (shardrec.Labels(["a", "b"]), [0, 1, 1]),
        "masks": (shardrec.InstanceMasks(), [[[1, 1, 8, 2, 4, 7]], ramp > 60, {"size": SIZE, "counts": [40, 9, 50]}]),
        "points": (shardrec.Keypoints(list("abcdef"), [(0, 1)]), np.ones((3, 6, 3))),
        "array": (shardrec.Array("int16", (None, 2)), [[1, 2], [3, 4]]),
        "label": (shardrec.Label(["a", "b"]), 1),
        "text": (str, "é"),
        "json": (dict, {"a": [1, 2.5, None, {"b": b"c"}]}),
    }
    with shardrec.Writer(store := Memory(), {name: field for name, (field, _) in fields.items()}) as writer:
        writer.write_many({name: value for name, (_, value) in fields.items()} for _ in range(2))
    return store.files


@contextmanager
def may_refuse():
    try:
        yield
    except shardrec.ShardrecError as error:
        assert "index is out of bounds" not in str(error)  # A compiled loop's, reported as damage.


def use(files, mend=False):
    store = Memory(files)
    with may_refuse():
        dataset = shardrec.open(store)
        for name, field in dataset.schema.items():
            cells = view_of(dataset).catalog.cells(name) if field.in_shard else np.zeros(0, CELL)
            if (cells["height"].astype(float) * cells["width"] * np.maximum(cells["channels"], 1) > MOST_PIXELS).any():
                return
        for read in (
            lambda: (dataset[0], dataset["1"]),
            lambda: dataset.read(1, (2, 3, 5, 6)),
            lambda: dataset.class_counts("labels"),
            lambda: shardrec.Loader(dataset, batch_size=2)[0, 0],
        ):
            with may_refuse():
                read()
    if mend:
        with may_refuse():
            repair(store, threads=1)
            store.files["repaired"] = b""
        assert "repaired" not in store.files or verify(store, threads=1).ok


def with_index(data):
    manifest = Manifest.unpack(FILES[MANIFEST])
    parts = (manifest.parts[0]._replace(index_bytes=len(data)),)
    return FILES | {INDEX: data, MANIFEST: dataclasses.replace(manifest, parts=parts).pack()}


def use_column(name, data):
    frame, packed = Suspect(Memory(FILES), id := FileId.parse(INDEX)).frame(), zstandard.compress(data)
    payload = FILES[INDEX][frame.payload :]
    frame.meta["columns"][name] = [len(data) // LAYOUT[name].itemsize, len(payload), len(packed), 0]
    use(with_index(id.preamble + frame_start(id, frame.meta, len(payload + packed)) + payload + packed))


def use_value(name, data):
    id, payload = FileId.parse(SHARD), data[CELL.itemsize :]
    cell = Cell._make(np.frombuffer(data[: CELL.itemsize].ljust(CELL.itemsize, b"\0"), CELL).item(0))
    cell = cell._replace(offset=len(id.preamble), size=len(payload), crc=0)
    if max(cell.height, 1) * max(cell.width, 1) * max(cell.channels, 1) > MOST_PIXELS:
        return
    cell = cell._replace(encoding=cell.encoding % len(Encoding) or 1, orientation=cell.orientation % 9)
    file = DatasetFile(Memory({SHARD: id.preamble + payload}), id, cell.offset + cell.size)
    for window in (None, Window.crop(3, 5, 4, 4), Window.resize(SIZE, (4, 20))):
        with may_refuse():
            DATASET.schema[name].read(ShardValue(file, cell), window)


def targets():
    """What can be replaced: pairs of a function that takes the new content, and the valid content."""
    yield lambda data: use(FILES | {MANIFEST: data}, mend=True), FILES[MANIFEST]
    yield lambda data: use(with_index(data), mend=True), FILES[INDEX]
    yield lambda data: use(FILES | {SHARD: data}, mend=True), FILES[SHARD]
    yield lambda data: use({SHARD: data}, mend=True), FILES[SHARD]
    catalog = view_of(DATASET).catalog
    for name, dtype in LAYOUT.items():
        yield partial(use_column, name), catalog.indexes[0].column(name, dtype).tobytes()
    for name, field in DATASET.schema.items():
        if field.in_shard:
            content = catalog.cells(name)[:1].tobytes() + catalog.value(name, 0).read()
            yield partial(use_value, name), content


# Commit ids are random, so the dataset is saved for later runs.
if not (saved := WORK / "dataset").exists():
    saved.mkdir(parents=True)
    for name, data in seed_dataset().items():
        (saved / name).write_bytes(data)
FILES = {file.name: file.read_bytes() for file in saved.iterdir()}
SHARD, INDEX = (next(name for name in FILES if name.endswith(suffix)) for suffix in (".srec", ".index"))
DATASET = shardrec.open(Memory(FILES))
LAYOUT = DATASET.schema.column_types()
TARGETS = list(targets())


def run(data):
    if data:
        TARGETS[data[0] % len(TARGETS)][0](data[1:])


if __name__ == "__main__":
    (corpus := WORK / "corpus").mkdir(exist_ok=True)
    for number, (target, content) in enumerate(TARGETS):
        target(content)  # This also compiles the loops, outside the time limit.
        (corpus / f"seed-{number}").write_bytes(bytes([number]) + content)
    inputs = [] if any(not argument.startswith("-") for argument in sys.argv[2:]) else [str(corpus)]
    atheris.Setup([sys.argv[0], "-timeout=30", f"-artifact_prefix={WORK}/", *sys.argv[2:], *inputs], run)
    atheris.Fuzz()
