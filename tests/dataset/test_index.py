"""The index at scale: many commits, many threads and many samples."""

import threading
from collections import Counter

import numpy as np
import pytest
from builders import assert_same, photo, regions, written
from hypothesis import given
from hypothesis import strategies as st
from specimens import Memory, contents, flip, index_of

import shardrec
from shardrec.index.columns import NarrowColumn, PackedKeys, fill
from shardrec.transforms import RandomCrop


class Counting(Memory):
    """A store whose reads wait, and are counted by file."""

    def __init__(self, files=()):
        super().__init__(files)
        self.reads, self._lock = Counter(), threading.Lock()

    def parallel_reads(self, value_bytes):
        return 16

    def read(self, name, offset, size):
        with self._lock:
            self.reads[name] += 1
        return super().read(name, offset, size)

    def index_reads(self):
        return [count for name, count in self.reads.items() if not name.endswith(".srec")]


def append(store, number):
    with shardrec.Writer(store, {"text": str, "label": int}, mode="append") as writer:
        writer.write({"text": f"text {number}", "label": number})


def test_appends_merge_their_indexes_and_older_readers_go_on():
    store, opened, most_reads = Counting(), {}, 0
    for number in range(150):
        store.reads.clear()
        append(store, number)
        most_reads = max(most_reads, sum(store.index_reads()))
        if number in (5, 20, 70):
            opened[number] = shardrec.open(store)
    assert most_reads <= 16
    store.reads.clear()
    ds = shardrec.open(store)
    assert list(ds) == [{"key": str(number), "text": f"text {number}", "label": number} for number in range(150)]
    assert store.index_reads() == [1] * (2 + 2 + 6)  # 150 is two times 64, two times 8, and 6.
    assert ds["77"]["label"] == 77
    for number, older in opened.items():
        assert older.column("text") == [f"text {each}" for each in range(number + 1)]
    written(store, {"text": str}, [{"text": "new"}], mode="overwrite")
    assert len(store.files) == 3


def test_threads_load_each_column_once(tmp_path):
    rng = np.random.default_rng(0)
    samples = [{"key": rng.bytes(100).hex(), "text": "", "boxes": np.zeros((0, 4))} for _ in range(2000)]
    written(tmp_path, {"text": str, "boxes": shardrec.Boxes()}, samples)
    counts = []
    for threads in (1, 16):
        store = Counting(contents(tmp_path))
        ds, barrier = shardrec.open(store), threading.Barrier(threads)
        readers = [threading.Thread(target=lambda ds=ds, go=barrier.wait: (go(), ds[7])) for _ in range(threads)]
        for action in threading.Thread.start, threading.Thread.join:
            list(map(action, readers))
        counts.append(store.index_reads())
    assert counts[0] == counts[1] and counts[0][0] > 1


@given(st.lists(st.lists(st.integers(-(2**63), 2**63 - 1) | st.integers(-2, 300), max_size=4), min_size=1), st.data())
def test_narrow_column_holds_any_integers(pieces, data):
    expected = np.array([value for piece in pieces for value in piece] + [7], np.int64)
    column = fill(NarrowColumn(expected.dtype, len(expected)), [np.array(piece, np.int64) for piece in [*pieces, [7]]])
    rows = np.array([data.draw(st.integers(0, len(expected) - 1))])
    column[rows] = expected[rows] = np.array([data.draw(st.integers(-(2**63), 2**63 - 1))])
    assert (column[:].dtype, column[:].tolist()) == (np.int64, expected.tolist())


@pytest.mark.parametrize("count, piece", [(1, 5), (128, 1), (129, 10**6), (700, 333)])
def test_packed_keys_are_the_keys(count, piece):
    keys = [f"猫/{number}\0" * (number % 3 + 1) for number in range(count)]
    text = np.frombuffer("".join(keys).encode(), np.uint8)
    packed = PackedKeys(np.array([len(key.encode()) for key in keys]), np.split(text, range(piece, len(text), piece)))
    rows = np.random.default_rng(0).integers(count, size=300)
    assert packed.texts(rows) == [keys[row] for row in rows]


@pytest.fixture
def varied(tmp_path):
    schema = {"image": shardrec.Image(), "mask": shardrec.Mask(ignore=255, optional=True), "boxes": shardrec.Boxes()}
    schema |= {"labels": shardrec.Labels(), "label": shardrec.Label(), "flag": bool}

    def sample(n):
        pixels = {"image": photo(20 + n % 7, 250 + n % 9), "mask": regions(20 + n % 7, 250 + n % 9) if n % 4 else None}
        return pixels | {"boxes": [[1, 1, 9, 9]] * (n % 3), "labels": [n] * (n % 3), "label": n**3, "flag": n % 2 == 0}

    written(tmp_path, schema, map(sample, range(50)), shard_bytes=30_000)
    written(tmp_path, schema, map(sample, range(50, 60)), mode="append")
    return tmp_path


def as_if_large(monkeypatch):
    monkeypatch.setattr("shardrec.index.columns.LARGE", 0)
    monkeypatch.setattr("shardrec.index.files._CHUNK", 50)
    monkeypatch.setattr("shardrec.format.table._PIECE_BYTES", 100)
    monkeypatch.setattr("shardrec.dataset.view._PIECE_ROWS", 7)


def test_large_dataset_reads_as_a_small_one_does(varied, monkeypatch):
    def read():
        ds = shardrec.open(varied)
        both = shardrec.concat([ds[::2], ds.remap("labels", {4: None}), ds.split(0.3)[1]])
        loader = shardrec.Loader(both, 8, shuffle=True, buckets=2, transform=RandomCrop(16, 255))
        facts = {"shapes": ds.shapes("image"), "labels": ds.column("labels").items, "tiles": ds.tiles(128).keys()[:]}
        return [*ds, ds["57"], *loader, facts | {"counts": ds.class_counts("mask").totals()}]

    expected = read()
    as_if_large(monkeypatch)
    for found, wanted in zip(read(), expected, strict=True):
        assert_same(found, wanted)
        assert [getattr(each, "dtype", None) for each in found.values()] == [
            getattr(each, "dtype", None) for each in wanted.values()
        ]


def test_damage_to_a_large_column_is_found(varied, monkeypatch):
    _, offset, size, _ = (
        shardrec.dataset.view_of(shardrec.open(varied)).catalog.indexes[0].directory.columns["image/cells"]
    )
    flip(index_of(varied), offset + size - 1)
    as_if_large(monkeypatch)
    with pytest.raises(shardrec.DamageError, match=r"\.index: checksum mismatch"):
        shardrec.open(varied)[0]
