"""Small datasets with known contents, and ways to hurt them."""

import functools
import io
import json
from contextlib import contextmanager, nullcontext

import numpy as np
import PIL.Image
from builders import written
from fastcrc import crc32

import shardrec
from shardrec.dataset import view_of
from shardrec.format.frames import FileId, frame_start, read_frame
from shardrec.storage import Store

SCHEMA = {"image": shardrec.Image(), "mask": shardrec.Mask(ignore=255), "boxes": shardrec.Boxes(), "text": str}
ADDED = {"depth": shardrec.Array("int32", (None,)), "score": float}


@functools.cache
def _pixels(number):
    """Odd samples are JPEG files. Even ones are arrays of several tiles."""
    y, x = np.indices((12, 16) if number % 2 else (130, 260))
    pixels = np.stack([y + number, x, y * 0 + 7 * number], axis=-1).astype(np.uint8)
    mask = (y // 100 + x // 150 + number).astype(np.uint8)
    if number % 2 == 0:
        return pixels, pixels, mask
    PIL.Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", optimize=True)
    return file.getvalue(), np.asarray(PIL.Image.open(file)), mask


def expected(number):
    _, image, mask = _pixels(number)
    boxes = np.float32([[1, 2, 5 + i, 9] for i in range(number % 3)]).reshape(-1, 4)
    depth = np.arange(number, number + 5, dtype=np.int32)
    return {"image": image, "mask": mask, "boxes": boxes, "text": f"text {number}", "depth": depth, "score": number / 4}


def write(path, numbers, schema=SCHEMA, **options):
    def sample(number):
        values = expected(number) | {"image": _pixels(number)[0]}
        return {"key": f"k{number}"} | {name: values[name] for name in schema}

    written(path, schema, map(sample, numbers), threads=1, **options)
    return path


def write_history(path):
    """Samples 0 to 11, in four commits of several shards each: create, append, add, append."""
    write(path, range(5), shard_bytes=500)
    write(path, range(5, 9), mode="append", shard_bytes=500)
    write(path, range(9), ADDED, mode="add", shard_bytes=60)
    return write(path, range(9, 12), SCHEMA | ADDED, mode="append", shard_bytes=500)


def check_sample(sample, number):
    assert sample["key"] == f"k{number}"
    wanted = expected(number)
    for name in sample.keys() - {"key"}:
        assert np.array_equal(sample[name], wanted[name]), (number, name)


def check(path, numbers, fields=SCHEMA):
    """The dataset holds just these samples, each under its key, and has no damage."""
    dataset = shardrec.open(path)
    assert list(dataset.keys()) == [f"k{number}" for number in numbers]
    assert list(dataset.schema) == list(fields)
    for number in numbers:
        check_sample(dataset[f"k{number}"], number)
    assert shardrec.verify(path, deep=True).problems == []


def places(path):
    """Where each value lies: {(key, field): (file, start, stop)}."""
    dataset = shardrec.open(path)
    catalog, names = view_of(dataset).catalog, [name for name, field in dataset.schema.items() if field.in_shard]
    rows = {key: view_of(dataset).row_of(key) for key in dataset.keys()}  # noqa: SIM118
    values = {(key, name): catalog.value(name, row) for key, row in rows.items() for name in names}
    return {at: (v.shard.name, v.cell.offset, v.cell.offset + v.cell.size) for at, v in values.items() if v}


def flip(file, offset):
    data = bytearray(file.read_bytes())
    data[offset] ^= 1
    file.write_bytes(data)


def hurt(folder, key, field):
    name, start, _ = places(folder)[key, field]
    flip(folder / name, start)
    return folder / name


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir() if not file.name.startswith(".")}


def index_of(folder, part=0):
    return folder / f"{view_of(shardrec.open(folder)).catalog.indexes[part].part.commit}.index"


def forge_index(folder, change):
    """Rewrite the first index through `change(meta, payload)`, which returns the payload. Checksums stay valid."""
    file = index_of(folder)
    id, data = FileId.parse(file.name), file.read_bytes()
    frame = read_frame(id, lambda offset, size: data[offset : offset + size], len(id.preamble), len(data))
    payload = change(frame.meta, data[frame.payload :])
    file.write_bytes(id.preamble + frame_start(id, frame.meta, len(payload)) + payload)
    forge_manifest(folder, lambda content: content["parts"][0].update(index_bytes=file.stat().st_size))


def forge_manifest(folder, change):
    content = json.loads((folder / "manifest.json").read_bytes())
    del content["shardrec_crc32c"]
    change(content)
    rest = json.dumps(content)[1:].encode()
    (folder / "manifest.json").write_bytes(b'{"shardrec_crc32c": "%08x",\n' % crc32.iscsi(rest) + rest)


class Memory(Store):
    """A folder as a dict, for tests that go through thousands."""

    url = "memory"

    def __init__(self, files=()):
        self.files = dict(files)

    def child(self, name):
        return Memory()

    def read(self, name, offset, size):
        if offset + size > self.size(name):
            raise self.cut_short(name, offset + size)
        return self.files[name][offset : offset + size]

    def read_file(self, name):
        if name not in self.files:
            raise shardrec.MissingFileError("no such file.", file=self.path(name))
        return self.files[name]

    def size(self, name):
        return len(self.read_file(name))

    def names(self):
        return sorted(self.files)

    def walk(self):
        raise NotImplementedError

    @contextmanager
    def create(self, name):
        yield (file := io.BytesIO())
        self.files[name] = file.getvalue()

    def delete(self, name):
        self.files.pop(name, None)

    def lock(self):
        return nullcontext()
