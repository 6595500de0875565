"""Whatever happens to a dataset's bytes, reading gives the right data or a shardrec error."""

import sys
from contextlib import suppress

import numpy as np
import pytest
import zstandard
from fastcrc import crc32
from specimens import (
    Memory,
    check,
    check_sample,
    contents,
    expected,
    flip,
    forge_index,
    forge_manifest,
    hurt,
    index_of,
    places,
    write,
)

import shardrec
from shardrec.dataset import view_of
from shardrec.errors import DecodeError
from shardrec.format.table import CELL, Encoding, Stored
from shardrec.writer import CopyingWriter

COUNT = 3
REPAIR_STRIDE = 17


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    folder = write(tmp_path_factory.mktemp("small"), range(COUNT))
    cells = view_of(shardrec.open(folder)).catalog.cells("image")
    assert cells["tile_width"][0] < cells["width"][0] and cells["encoding"][1] == Encoding.JPEG
    return contents(folder), places(folder)


def read_every_way(store):
    """Returns the numbers of the samples that could be read whole."""
    whole = []
    with suppress(shardrec.ShardrecError):
        dataset = shardrec.open(store)
        assert len(dataset) == COUNT
        for number in range(COUNT):
            with suppress(shardrec.ShardrecError):
                check_sample(dataset[f"k{number}"], number)
                whole.append(number)
        with suppress(shardrec.ShardrecError):
            region = dataset.read(0, region=(120, 250, 10, 10))
            assert all(np.array_equal(region[name], expected(0)[name][120:, 250:]) for name in ("image", "mask"))
        batch = shardrec.Loader(dataset, batch_size=COUNT, collate="list")[0, 0]
        for number in range(COUNT):
            check_sample({name: batch[name][number] for name in ("key", *dataset.schema)}, number)
    return whole


def changed_bit(data, offset):
    return data[:offset] + bytes([data[offset] ^ 1 << offset % 8]) + data[offset + 1 :]


def cut(data, offset):
    return data[:offset]


@pytest.mark.parametrize("suffix", [".json", ".index", ".srec"])
@pytest.mark.parametrize("harm", [changed_bit, cut])
def test_harm_at_every_byte(small, suffix, harm, monkeypatch):
    # Tiles are read by their table, as they are for large images.
    monkeypatch.setattr("shardrec.index.values.SMALL_VALUE", 0)
    files, where = small
    assert read_every_way(Memory(files)) == list(range(COUNT))
    (name,) = (name for name in files if name.endswith(suffix))
    for offset in range(len(files[name])):
        store = Memory(files | {name: harm(files[name], offset)})
        hit = [
            spot
            for spot, (file, start, stop) in where.items()
            if file == name and offset < stop and (harm is cut or start <= offset)
        ]
        survivors = [number for number in range(COUNT) if f"k{number}" not in dict(hit)]
        whole, problems = read_every_way(store), shardrec.verify(store, threads=1).problems
        assert whole == survivors if hit and harm is changed_bit else set(whole) <= set(survivors), offset
        assert {problem.file for problem in problems} == {f"memory/{name}"}, offset
        assert [(problem.key, problem.field) for problem in problems if problem.key] == hit, offset
        if offset % REPAIR_STRIDE == 0 and survivors:
            assert [lost.key for lost in shardrec.repair(store, threads=1).lost] == list(dict(hit)), offset
            check(store, survivors)


@pytest.mark.skipif(sys.platform == "win32", reason="a file that is open cannot be replaced")
@pytest.mark.parametrize("field", ["image", "mask", "text", "index"])
@pytest.mark.parametrize("small_value", [0, 1 << 20])
def test_open_dataset_reads_a_file_that_was_copied_again(tmp_path, monkeypatch, field, small_value):
    monkeypatch.setattr("shardrec.index.values.SMALL_VALUE", small_value)
    files = contents(write(tmp_path, range(3)))
    if field == "index":
        columns = view_of(shardrec.open(tmp_path)).catalog.indexes[0].directory.columns
        flip(file := index_of(tmp_path), columns["mask/cells"][1])
    else:
        file = hurt(tmp_path, "k2", field)
    unaware, warned = shardrec.open(tmp_path), shardrec.open(tmp_path)
    check_sample(unaware.select("text")[0], 0)
    with pytest.raises(shardrec.DamageError, match="Copy this file again"):
        warned[2]
    (tmp_path / "copy").write_bytes(files[file.name])
    (tmp_path / "copy").replace(file)
    check_sample(unaware[2], 2)
    check_sample(warned[2], 2)


def with_column(name, length, data):
    def change(meta, payload):
        meta["columns"][name] = [length, len(payload), len(data), crc32.iscsi(data)]
        return payload + data

    return change


@pytest.mark.parametrize(
    "claim",
    [
        {"height": 2**32 - 1, "width": 2**32 - 1},
        {"height": 26_000, "width": 26_000},
        {"height": 26_000, "width": 26_000, "tile_height": 26_000, "tile_width": 26_000},
        {"size": 2**32 - 1},
        {"offset": 2**64 - 1},
        {"tile_height": 1, "tile_width": 1},
        {"channels": 2**16 - 1},
    ],
    ids=str,
)
@pytest.mark.parametrize("row", [0, 1], ids=["tiles", "jpeg"])
def test_cell_with_a_huge_claim_and_valid_checksums_is_refused(tmp_path, claim, row):
    if row and claim.keys() == {"tile_height", "tile_width"}:
        claim = {"encoding": Encoding.RAW_TILES, **claim}
    cells = np.array(view_of(shardrec.open(write(tmp_path, range(2)))).catalog.cells("image"), CELL)
    for name, value in claim.items():
        cells[name][row] = value
    forge_index(tmp_path, with_column("image/cells", 2, zstandard.compress(cells.tobytes())))
    # A file that decodes to another size may be a library's doing, so only the comparison with the shard shows damage.
    with pytest.raises(DecodeError if row and claim.get("height") == 26_000 else shardrec.DamageError):
        shardrec.open(tmp_path).select("image")[row]
    assert not shardrec.verify(tmp_path).ok
    assert shardrec.repair(tmp_path).complete
    check(tmp_path, range(2))


def test_column_with_a_huge_length_is_refused(tmp_path):
    forge_index(write(tmp_path, range(2)), with_column("key/items", 2**50, zstandard.compress(b"k0k1")))
    with pytest.raises(shardrec.DamageError, match="claim to hold"):
        shardrec.open(tmp_path)[0]


@pytest.mark.parametrize("index_bytes", [1000, 2**50])
def test_manifest_with_a_huge_number_of_samples_is_refused(tmp_path, index_bytes):
    def inflate(content):
        content["rows"] = content["parts"][0]["rows"] = 2**40
        content["parts"][0]["index_bytes"] = index_bytes

    forge_manifest(write(tmp_path, range(2)), inflate)
    for use in (lambda ds: ds[0], list, lambda ds: next(iter(shardrec.Loader(ds, batch_size=2, shuffle=True)))):
        with pytest.raises(shardrec.DamageError):
            use(shardrec.open(tmp_path))
    assert not shardrec.verify(tmp_path).ok


def test_manifest_with_a_huge_number_of_shards_is_refused(tmp_path):
    forge_manifest(write(tmp_path, range(2)), lambda content: content["parts"][0].update(shards=2**50))
    next(tmp_path.glob("*.index")).unlink()
    assert "files that are not there" in shardrec.verify(tmp_path).problems[0].cause


@pytest.mark.parametrize(
    ("field", "payload"),
    [
        (shardrec.Json(), b"\xdd\xff\xff\xff\xff"),
        (shardrec.Json(), b"\x91" * 100_000),
        (shardrec.Array("uint8", (None, None)), b"\xff" * 8),
    ],
    ids=["list", "nesting", "array"],
)
def test_value_with_a_huge_claim_is_refused(tmp_path, field, payload):
    with CopyingWriter(tmp_path, {"value": field}) as writer:
        writer.write_stored("a", {"value": Stored.of(payload)})
    with pytest.raises(shardrec.DamageError, match="sample 'a', field 'value'"):
        shardrec.open(tmp_path)[0]


@pytest.mark.parametrize("name", ["../other/{}", "/{}", "{}/..", "{}\n"])
def test_neither_manifest_nor_index_can_name_a_file_outside(tmp_path, name):
    name = name.format(next(write(tmp_path / "other", range(2)).glob("*.index")).stem)

    def borrow(meta, payload):
        meta["origin"]["holders"] = [name]
        return payload

    forge_manifest(write(tmp_path / "a", range(2)), lambda content: content["parts"][0].update(commit=name))
    forge_index(write(tmp_path / "b", range(2)), borrow)
    for folder in "ab":
        with pytest.raises(shardrec.DamageError, match="is not a commit"):
            shardrec.open(tmp_path / folder)[0]
