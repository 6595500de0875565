"""Finding damage, and saying where it is."""

import json

import numpy as np
import pytest
from builders import written
from click.testing import CliRunner
from servers import HttpServer
from specimens import Memory, check, contents, flip, forge_index, hurt, index_of, places, write, write_history

import shardrec
from shardrec.cli import cli
from shardrec.errors import DecodeError, InputError, MissingExtraError
from shardrec.format import zstd
from shardrec.format.table import Encoding, Stored
from shardrec.writer import CopyingWriter


@pytest.fixture
def folder(tmp_path):
    return write_history(tmp_path / "train")


def run(*arguments):
    return CliRunner().invoke(cli, ["verify", *map(str, arguments)])


def named(report):
    return [(problem.file, problem.key, problem.field) for problem in report.problems]


@pytest.mark.parametrize("deep", [False, True])
def test_healthy_dataset_passes_and_is_left_alone(folder, deep):
    before = contents(folder)
    report = shardrec.verify(folder, deep)
    assert (report.ok, report.samples) == (True, 12)
    assert report.bytes == sum(len(data) for name, data in before.items() if name != "manifest.json")
    assert contents(folder) == before


def test_each_damaged_shard_sample_and_field_is_named(folder):
    spots = [("k0", "image"), ("k0", "text"), ("k6", "mask"), ("k3", "depth")]
    wanted = [(str(hurt(folder, *spot)), *spot) for spot in spots]
    assert named(shardrec.verify(folder)) == wanted
    assert not shardrec.verify(folder)


def test_missing_shard_names_all_its_values(folder):
    where = places(folder)
    (folder / (name := where["k5", "image"][0])).unlink()
    inside = [(str(folder / name), *spot) for spot, place in where.items() if place[0] == name]
    assert named(shardrec.verify(folder)) == [(str(folder / name), None, None), *inside]


def test_values_are_still_checked_without_manifest_and_index(folder):
    index, shard = index_of(folder), hurt(folder, "k2", "mask")
    index.unlink()
    (folder / "manifest.json").unlink()
    wanted = [(str(folder / "manifest.json"), None, None), (str(index), None, None), (str(shard), "k2", "mask")]
    assert named(shardrec.verify(folder)) == wanted


def test_bytes_added_to_any_file_are_damage(folder):
    files = contents(folder)
    for name, data in files.items():
        assert named(shardrec.verify(Memory(files | {name: data + b"\0"}))) == [(f"memory/{name}", None, None)]


def test_swapped_shards_are_damage(folder):
    first, second = sorted(folder.glob(index_of(folder).stem + "-*"))[:2]
    swapped = contents(folder) | {first.name: second.read_bytes(), second.name: first.read_bytes()}
    assert {p.file for p in shardrec.verify(Memory(swapped)).problems} == {f"memory/{f.name}" for f in (first, second)}


def test_index_with_valid_checksums_must_agree_with_its_shards(folder):
    def shift(meta, payload):
        meta["columns"]["image/cells"] = meta["columns"]["mask/cells"]
        return payload

    forge_index(folder, shift)
    assert {problem.file for problem in shardrec.verify(folder).problems} == {str(index_of(folder))}


def test_values_larger_than_the_buffer_are_checked_to_their_last_byte(tmp_path):
    sizes = [3, 2_500_000, 0, 700_000, 700_000, 1 << 20, 5]
    written(tmp_path, {"data": bytes}, [{"data": np.random.default_rng(size).bytes(size)} for size in sizes])
    assert shardrec.verify(tmp_path).ok
    for name, start, stop in places(tmp_path).values():
        if stop > start:
            flip(tmp_path / name, stop - 1)
    assert [problem.key for problem in shardrec.verify(tmp_path).problems] == ["0", "1", "3", "4", "5", "6"]


@pytest.mark.parametrize(("encoding", "status"), [(Encoding.ZSTD_TILES, 1), (Encoding.FILE, 3), (Encoding.JPEG, 3)])
def test_deep_tells_an_impossible_structure_from_a_file_that_a_library_refuses(tmp_path, encoding, status):
    shape = {"height": 2, "width": 2, "channels": 3}
    shape |= {"tile_height": 2, "tile_width": 2} if encoding == Encoding.ZSTD_TILES else {}
    with CopyingWriter(tmp_path, {"image": shardrec.Image()}) as writer:
        writer.write({"image": np.zeros((2, 2, 3), np.uint8)}, key="good")
        writer.write_stored("bad", {"image": Stored.of(b"no image", encoding, **shape)})
    assert run(tmp_path).exit_code == 0
    result = run(tmp_path, "--deep")
    assert result.exit_code == status
    assert "sample 'bad', field 'image'" in result.stdout
    assert [lost.key for lost in shardrec.repair(tmp_path, deep=True).lost] == (["bad"] if status == 1 else [])


@pytest.mark.parametrize("kind", [DecodeError, MissingExtraError, InputError, MemoryError])
def test_value_that_this_machine_cannot_decode_is_no_damage_and_is_never_dropped(tmp_path, monkeypatch, kind):
    def fail(*arguments):
        raise kind("this machine cannot.")

    folder = write(tmp_path / "train", range(3))
    with monkeypatch.context() as patch:
        patch.setattr(shardrec.Image, "read", fail)
        report, result = shardrec.verify(folder, deep=True), run(folder, "--deep")
        assert (report.ok, report.problems) == (False, [])
        assert [(problem.key, problem.field) for problem in report.undecoded] == [(f"k{n}", "image") for n in range(3)]
        assert result.exit_code == 3
        assert "no damage" in result.stdout and "repair" not in result.output
        assert shardrec.repair(folder, deep=True).status == "healthy"
        hurt(folder, "k1", "text")
        assert [lost.key for lost in shardrec.repair(folder, deep=True).lost] == ["k1"]
    check(folder, [0, 2])


def test_lack_of_memory_for_a_column_stops_a_repair(folder, monkeypatch):
    allocate, before = zstd.allocate, contents(folder)
    monkeypatch.setattr(zstd, "allocate", lambda shape: allocate((2**60,)))
    with pytest.raises(DecodeError, match="no memory"):
        shardrec.repair(folder)
    assert contents(folder) == before


def test_parent_folder_verifies_each_split_even_one_without_manifest(folder, tmp_path):
    write(tmp_path / "val", range(2))
    (tmp_path / "notes.txt").write_text("mine")
    result = run(tmp_path)
    assert result.exit_code == 0
    assert "14 samples" in result.stdout
    (tmp_path / "val" / "manifest.json").unlink()
    result = run(tmp_path)
    assert result.exit_code == 1
    assert f"{tmp_path / 'val' / 'manifest.json'}: the file is missing" in result.stdout
    assert f"shardrec repair {tmp_path / 'val'}" in result.stderr
    assert str(folder) not in result.stderr


def test_json_report(folder):
    shard = hurt(folder, "k1", "image")
    result = run(folder, "--json")
    assert result.exit_code == 1
    report = json.loads(result.stdout)
    assert (report["ok"], report["samples"], report["datasets"]) == (False, 12, [str(folder)])
    cause = f"checksum mismatch at byte {places(folder)['k1', 'image'][1]:,}."
    assert report["problems"] == [{"file": str(shard), "key": "k1", "field": "image", "cause": cause}]


@pytest.mark.parametrize("verb", ["verify", "repair"])
def test_keys_cannot_drive_the_terminal(tmp_path, verb):
    written(tmp_path, {"text": str}, [{"text": "words", "key": key} for key in ("a\x1b[2J\nb", "c")])
    hurt(tmp_path, "a\x1b[2J\nb", "text")
    assert r"a\x1b[2J\nb" in CliRunner().invoke(cli, [verb, str(tmp_path)], color=True).stdout


def test_folder_without_a_dataset_is_an_error(tmp_path):
    result = run(tmp_path)
    assert result.exit_code == 1
    assert "there is no dataset here" in result.stderr


def test_over_http_without_listings(folder):
    with HttpServer(folder) as server:
        assert shardrec.verify(server.url, deep=True).ok
        shard, index = hurt(folder, "k4", "image"), index_of(folder, 1)
        index.unlink()
        wanted = [(f"{server.url}/{shard.name}", "k4", "image"), (f"{server.url}/{index.name}", None, None)]
        assert named(shardrec.verify(server.url)) == wanted
        flip(folder / "manifest.json", 50)
        assert named(shardrec.verify(server.url)) == [(f"{server.url}/manifest.json", None, None)]
