"""The committed datasets stay readable, and docs/format.md is enough to read them."""

import hashlib
import json
import shutil
from collections import Counter
from pathlib import Path

import minimal_jpeg
import minimal_reader
import numpy as np
import pytest
from golden.make import DATASETS, TWINS, blurred, condensed, describe, history, lose_sample_2, make

import shardrec

GOLDEN = Path(__file__).parents[1] / "golden"
READERS = {"shardrec": shardrec.open, "minimal": minimal_reader.read, "minimal-from-shards": minimal_reader.rebuild}
each_dataset = pytest.mark.parametrize("name", DATASETS)


@pytest.fixture(scope="module")
def fresh(tmp_path_factory):
    root = tmp_path_factory.mktemp("fresh")
    make(root)
    return root


def expected(name, root=GOLDEN):
    return json.loads((root / f"{name}.json").read_text("utf-8"))


def check(samples, name, root=GOLDEN):
    samples = list(samples)
    described = condensed([{field: describe(value) for field, value in sample.items()} for sample in samples])
    for sample, got, wanted in zip(samples, described, expected(name, root)):
        for field, value in wanted.items():
            if isinstance(value, dict) and "means" in value:
                assert blurred(sample[field]) == value | {"means": pytest.approx(value["means"], abs=2)}, sample["key"]
                got[field] = value
        # As text, so that 1, 1.0 and True differ.
        assert json.dumps(got, sort_keys=True) == json.dumps(wanted, sort_keys=True)
    assert len(described) == len(expected(name, root))


def fields(name):
    return minimal_reader.manifest(GOLDEN / name)["schema"]


def cells():
    """Yields every committed cell's field, and its entries from `height` on."""
    for name in DATASETS:
        for _, _, columns in minimal_reader.indexes(GOLDEN / name):
            for field in fields(name):
                for cell in minimal_reader.CELL.iter_unpack(columns.get(f"{field['name']}/cells", b"")):
                    yield field, *cell[3:]


@each_dataset
@pytest.mark.parametrize("reader", READERS)
def test_committed_datasets_read_as_their_inputs(reader, name):
    check(READERS[reader](GOLDEN / name), name)


@each_dataset
@pytest.mark.parametrize("reader", READERS)
def test_fresh_datasets_read_as_their_inputs(fresh, reader, name):
    """The inputs are made anew too, since another Pillow may choose other palettes or write other JPEG files."""
    check(READERS[reader](fresh / name), name, fresh)


@pytest.mark.parametrize("reader", READERS)
def test_a_repair_of_several_parts_reads_without_the_lost_sample(reader, tmp_path):
    wanted = lose_sample_2(tmp_path, history(tmp_path))
    samples = READERS[reader](tmp_path)
    assert [{field: describe(value) for field, value in sample.items()} for sample in samples] == wanted


@each_dataset
def test_committed_datasets_verify(name):
    assert shardrec.verify(GOLDEN / name, deep=True).ok


@each_dataset
def test_committed_shards_are_enough_for_repair(name, tmp_path):
    folder = shutil.copytree(GOLDEN / name, tmp_path / name, ignore=shutil.ignore_patterns("*.index", "*.json"))
    shardrec.repair(folder)
    check(shardrec.open(folder), name)
    check(minimal_reader.read(folder), name)


@pytest.mark.parametrize("name", ["annotations", "history", "repaired"])
def test_keys_are_found_even_when_their_checksums_agree(name):
    assert len({minimal_reader.crc(key.encode()) for key in TWINS}) == 1
    ds = shardrec.open(GOLDEN / name)
    for row, sample in enumerate(expected(name)):
        assert minimal_reader.find(GOLDEN / name, sample["key"]) == row
        assert ds[sample["key"]]["key"] == sample["key"]
    assert minimal_reader.find(GOLDEN / name, "missing") is None


def test_jpeg_tiles_give_their_files_back(fresh):
    for folder in GOLDEN / "jpeg_tiles", fresh / "jpeg_tiles":
        ds, [(_, _, columns)], [shard] = shardrec.open(folder), minimal_reader.indexes(folder), folder.glob("*.srec")
        for row, cell in enumerate(minimal_reader.CELL.iter_unpack(columns["image/cells"])):
            assert cell[8] == 8
            data = minimal_reader.checked(shard.read_bytes(), *cell[:3])
            for file in ds.encoded(row, "image"), minimal_jpeg.original(data, *minimal_reader.stored_shape(cell)):
                assert hashlib.sha256(file).hexdigest() == ds[row]["file"]


def test_regions_of_committed_tiles_equal_the_whole():
    ds = shardrec.open(GOLDEN / "tiles")
    for row, sample in enumerate(minimal_reader.read(GOLDEN / "tiles")):
        field = sample["key"].split("/")[0]
        height, width = sample[field].shape[:2]
        top, left = height // 2, width // 2
        part = ds.read(row, region=(top, left, height - top, width - left))
        np.testing.assert_array_equal(part[field], sample[field][top:, left:])


@pytest.mark.parametrize("field", ["mask8", "signed16"])
def test_histograms_count_the_pixels(field):
    [(_, _, columns)] = minimal_reader.indexes(GOLDEN / "tiles")
    histograms = minimal_reader.ragged(columns, field, "<i4,<u4")
    for sample, histogram in zip(minimal_reader.read(GOLDEN / "tiles"), histograms, strict=True):
        if sample[field] is None:
            assert histogram is None
        else:
            assert histogram.tolist() == sorted(Counter(sample[field].ravel().tolist()).items())


def test_the_minimal_reader_notices_a_changed_bit_anywhere(tmp_path):
    folder = shutil.copytree(GOLDEN / "history", tmp_path / "history")
    for file in folder.iterdir():
        data = file.read_bytes()
        for at in range(0, len(data), 23):
            file.write_bytes(data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :])
            with pytest.raises(ValueError, match=r"^bad "):
                minimal_reader.read(folder)
        file.write_bytes(data)


def test_goldens_hold_every_field_type_dtype_and_codec():
    held = [field for name in DATASETS for field in fields(name)]
    types = {n for n, v in vars(shardrec).items() if isinstance(v, type) and issubclass(v, shardrec.Field)}
    assert {field["type"] for field in held} == types - {"Field"}
    for kind, dtypes in ("Image", {"uint8", "uint16", "float32"}), ("Mask", {"uint8", "uint16", "int16", "int32"}):
        assert {field["dtype"] for field in held if field["type"] == kind} == dtypes
        assert {field["codec"] for field in held if field["type"] == kind} == {"auto", "keep", "raw"}


def test_goldens_hold_every_encoding_orientation_and_kind_of_tile():
    assert {encoding for *_, encoding, _ in cells()} == set(range(9))
    assert {orientation for *_, encoding, orientation in cells() if encoding == 3} == set(range(1, 9))
    tiled = {
        (encoding, field.get("dtype"), channels)
        for field, height, width, channels, tile_height, tile_width, encoding, _ in cells()
        if 0 < tile_height < height and 0 < tile_width < width
    }
    assert tiled >= {(4, "uint8", 1), (5, "uint8", 1), (5, "uint16", 1), (6, "uint16", 3), (6, "float32", 1)}
    assert tiled >= {(6, "uint8", channels) for channels in range(1, 6)}
    conversions = {(channels, field.get("channels")) for field, _, _, channels, *_ in cells()}
    assert conversions >= {(stored, read) for stored in range(1, 5) for read in range(1, 5)}


def test_only_datasets_that_use_a_feature_list_it(fresh):
    features = {name: minimal_reader.manifest(fresh / name)["features"] for name in DATASETS}
    assert {name: listed for name, listed in features.items() if listed} == {
        "extensions": ["avif-jpeg2000", "json-of"],
        "jpeg_tiles": ["jpeg-tiles"],
        "updates": ["updates"],
    }


def test_goldens_hold_several_blocks_shards_and_parts_and_borrowed_shards():
    [shard] = (GOLDEN / "blocks").glob("*.srec")
    assert [frame["kind"] for frame, _ in minimal_reader.frames(shard)] == ["origin", "block", "block", "end"]
    parts = minimal_reader.manifest(GOLDEN / "history")["parts"]
    assert [(part["start"], len(part["fields"])) for part in parts] == [(0, 2), (6, 2), (0, 1), (8, 3)]
    assert parts[0]["shards"] > 1
    _, index, _ = next(minimal_reader.indexes(GOLDEN / "repaired"))
    assert len(set(index["origin"]["holders"])) == 2


def test_goldens_are_small_and_hold_no_lock_files():
    files = [file for name in DATASETS for file in [GOLDEN / f"{name}.json", *(GOLDEN / name).iterdir()]]
    assert {file.suffix for file in files} == {".json", ".index", ".merged", ".srec"}
    assert sum(file.stat().st_size for file in files) < 240_000
