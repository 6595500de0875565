"""Recovering what is whole, and saying what is not."""

import json
import shutil

import pytest
from builders import written
from click.testing import CliRunner
from servers import S3Server
from specimens import ADDED, SCHEMA, Memory, check, contents, flip, hurt, index_of, places, write, write_history

import shardrec
from shardrec.cli import cli
from shardrec.dataset import view_of
from shardrec.storage import open_store
from shardrec.writer import shard as shard_writer
from shardrec.writer.commit import Commit

ALL = SCHEMA | ADDED


@pytest.fixture(scope="module")
def pristine(tmp_path_factory):
    return write_history(tmp_path_factory.mktemp("pristine"))


@pytest.fixture
def folder(pristine, tmp_path):
    return shutil.copytree(pristine, tmp_path / "train")


def without(*lost):
    return [number for number in range(12) if number not in lost]


def run(*arguments):
    return CliRunner().invoke(cli, ["repair", *map(str, arguments)])


def forget_all_but_shards(folder):
    for file in [*folder.glob("*.index"), folder / "manifest.json"]:
        file.unlink()


def numbers_in(folder, name):
    return sorted({int(key[1:]) for (key, _), place in places(folder).items() if place[0] == name})


def repaired(folder, *lost):
    """Repair loses just these samples, changes no file, and has nothing to do the second time."""
    before, report = contents(folder), shardrec.repair(folder)
    assert sorted(problem.key for problem in report.lost) == sorted(f"k{number}" for number in lost)
    assert (report.status, report.samples, report.lost_unnamed) == ("repaired", 12 - len(lost), 0)
    check(folder, without(*lost), ALL)
    after = contents(folder)
    assert all(after[name] == data for name, data in before.items() if name != "manifest.json")
    assert shardrec.repair(folder).status == "healthy"
    assert contents(folder) == after
    return report


def test_healthy_dataset_is_not_touched(folder):
    before = {file: file.stat().st_mtime_ns for file in [folder, *folder.iterdir()]}
    result = run(folder)
    assert result.exit_code == 0
    assert "healthy" in result.stdout
    assert {file: file.stat().st_mtime_ns for file in [folder, *folder.iterdir()]} == before


def test_lost_manifest_comes_back_byte_for_byte(folder, pristine):
    (folder / "manifest.json").unlink()
    assert run(folder).exit_code == 0
    assert contents(folder) == contents(pristine)


def test_damaged_manifest_is_kept_beside_the_new_one(folder):
    flip(folder / "manifest.json", 200)
    damaged = (folder / "manifest.json").read_bytes()
    assert [(folder / name).read_bytes() for name in repaired(folder).kept] == [damaged]


def test_shards_alone_give_back_every_commit_and_the_metadata(folder):
    write(folder, [12], ALL, mode="append", metadata={"licence": "CC0"})
    forget_all_but_shards(folder)
    assert shardrec.repair(folder).complete
    check(folder, range(13), ALL)
    assert shardrec.open(folder).metadata == {"licence": "CC0"}


@pytest.mark.parametrize("part", range(4))
def test_lost_index_is_rebuilt_without_copying_a_shard(folder, part):
    before = places(folder)
    index_of(folder, part).unlink()
    assert repaired(folder).complete
    assert places(folder) == before


@pytest.mark.parametrize(("number", "field"), [(0, "image"), (6, "text"), (4, "depth"), (11, "mask")])
def test_only_shards_that_held_a_lost_sample_are_copied(folder, number, field):
    before, shard = places(folder), hurt(folder, f"k{number}", field)
    (lost,) = repaired(folder, number).lost
    assert (lost.file, lost.field) == (str(shard), field)
    touched = {place[0] for (key, _), place in before.items() if key == f"k{number}"}
    assert all(place == before[spot] for spot, place in places(folder).items() if before[spot][0] not in touched)
    assert [note["key"] for note in shardrec.open(folder).notes.skipped] == [f"k{number}"]


def test_any_one_file_may_go_missing(pristine):
    files = contents(pristine)
    for name in files:
        store, lost = Memory({other: files[other] for other in files if other != name}), numbers_in(pristine, name)
        assert [problem.key for problem in shardrec.repair(store).lost] == [f"k{number}" for number in lost]
        check(store, without(*lost), ALL)


def test_added_fields_stay_aligned_when_nothing_counts_a_missing_shard(folder):
    name = places(folder)["k2", "image"][0]
    lost = numbers_in(folder, name)
    (folder / name).unlink()
    forget_all_but_shards(folder)
    repaired(folder, *lost)  # The added fields' shards still have the keys.


@pytest.fixture
def blocks(tmp_path, monkeypatch):
    """One shard of three blocks of two samples."""
    monkeypatch.setattr(shard_writer, "_BLOCK_ROWS", 2)
    folder = write(tmp_path / "blocks", range(6))
    return folder, next(folder.glob("*.srec")), places(folder)


def test_index_stands_in_for_a_damaged_block_header(blocks):
    folder, shard, where = blocks
    flip(shard, where["k2", "image"][1] - 1)
    assert shardrec.repair(folder).complete
    check(folder, range(6))


def test_scanning_finds_the_blocks_after_a_damaged_header(blocks):
    folder, shard, where = blocks
    flip(shard, where["k1", "text"][2] + 5)
    index_of(folder).unlink()
    result = run(folder)
    assert result.exit_code == 3
    assert "2 samples whose keys no file has" in result.stdout
    check(folder, [0, 1, 4, 5])


def test_damaged_index_still_names_the_lost(blocks):
    folder, shard, where = blocks
    flip(shard, where["k2", "image"][1] - 1)
    flip(index_of(folder), view_of(shardrec.open(folder)).catalog.indexes[0].directory.columns["mask/cells"][1])
    assert [lost.key for lost in shardrec.repair(folder).lost] == ["k2", "k3"]
    check(folder, [0, 1, 4, 5])


def test_blocks_are_found_after_bytes_went_missing(blocks):
    folder, shard, where = blocks
    data, start = shard.read_bytes(), where["k1", "image"][1]
    shard.write_bytes(data[:start] + data[start + 10 :])
    assert [lost.key for lost in shardrec.repair(folder).lost] == ["k1"]
    check(folder, [0, 2, 3, 4, 5])


def test_cut_shard_alone_says_that_the_count_is_unknown(blocks):
    folder, shard, where = blocks
    shard.write_bytes(shard.read_bytes()[: where["k3", "mask"][1]])
    forget_all_but_shards(folder)
    result = run(folder, "--json")
    assert result.exit_code == 3
    report = json.loads(result.stdout)
    assert ([lost["key"] for lost in report["lost"]], report["exact"]) == (["k3"], False)
    check(folder, range(3))


def test_shard_stored_as_a_value_is_not_taken_for_samples(blocks, tmp_path):
    written(tmp_path / "outer", {"data": bytes}, [{"data": blocks[1].read_bytes()}] * 4)
    name, start, _ = places(tmp_path / "outer")["0", "data"]
    flip(tmp_path / "outer" / name, start - 1)
    index_of(tmp_path / "outer").unlink()
    assert shardrec.repair(tmp_path / "outer").lost_unnamed == 2
    assert list(shardrec.open(tmp_path / "outer").keys()) == ["2", "3"]


def test_absent_and_empty_values_survive(tmp_path):
    samples = [{"text": text, "n": n} for text, n in [("hurt", 0), (None, 1), ("", None), ("last", 3)]]
    written(tmp_path, {"text": shardrec.Text(optional=True), "n": shardrec.Label(optional=True)}, samples)
    hurt(tmp_path, "0", "text")
    shardrec.repair(tmp_path)
    assert [{"text": sample["text"], "n": sample["n"]} for sample in shardrec.open(tmp_path)] == samples[1:]


def test_repaired_dataset_can_grow_be_hurt_again_and_be_rebuilt_from_shards(folder):
    hurt(folder, "k1", "image")
    shardrec.repair(folder)
    write(folder, [12, 13], ALL, mode="append")
    hurt(folder, "k7", "depth")
    assert [lost.key for lost in shardrec.repair(folder).lost] == ["k7"]
    forget_all_but_shards(folder)
    assert shardrec.repair(folder).complete
    check(folder, [*without(1, 7), 12, 13], ALL)


def test_borrowed_shards_are_found_when_a_repair_has_lost_all_its_own_files(folder):
    hurt(folder, "k1", "image")
    shardrec.repair(folder)
    for file in list(folder.glob(index_of(folder).stem + "*")):
        file.unlink()
    repaired(folder, 1)


def test_kept_files_are_not_needed_afterwards(folder):
    hurt(folder, "k1", "image")
    for name in shardrec.repair(folder).kept:
        (folder / name).unlink()
    check(folder, without(1), ALL)


def test_originals_outlive_later_commits_and_never_come_back(folder):
    shard = hurt(folder, "k3", "image")
    damaged, kept = shard.read_bytes(), shardrec.repair(folder).kept
    write(folder, [12], ALL, mode="append")
    for _ in range(2):
        write(folder, [20, 21], mode="overwrite")
    assert shard.read_bytes() == damaged
    assert {file.name for file in folder.glob("*.srec")} == {places(folder)["k20", "image"][0]} | {
        name for name in kept if name.endswith(".srec")
    }
    forget_all_but_shards(folder)
    shardrec.repair(folder)
    check(folder, [20, 21])


@pytest.mark.parametrize("mode", ["append", "overwrite"])
def test_commit_that_was_never_published_does_not_come_back(folder, monkeypatch, mode):
    with monkeypatch.context() as patch:
        patch.setattr(Commit, "publish", lambda *_: None)
        patch.setattr(Commit, "close", lambda self: self._lock.close())
        write(folder, [20, 21], ALL, mode=mode)
    (folder / "manifest.json").unlink()
    repaired(folder)


def test_shards_borrowed_from_a_commit_with_a_stale_marker_are_not_tidied_away(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Commit, "close", lambda self: self._lock.close())
        write(tmp_path, range(4), shard_bytes=1)
    hurt(tmp_path, "k1", "image")
    shardrec.repair(tmp_path)
    write(tmp_path, [4], mode="append")
    check(tmp_path, [0, 2, 3, 4])


def test_commit_that_vanished_is_counted_as_lost(folder):
    for file in [*folder.glob(index_of(folder, 1).stem + "*"), folder / "manifest.json"]:
        file.unlink()
    repaired(folder, 5, 6, 7, 8)
    write(folder, [12], ALL, mode="append")
    forget_all_but_shards(folder)
    shardrec.repair(folder)
    check(folder, [*without(5, 6, 7, 8), 12], ALL)


def test_nothing_is_published_if_no_sample_is_whole(tmp_path):
    hurt(write(tmp_path, [0]), "k0", "image")
    before = contents(tmp_path)
    with pytest.raises(shardrec.DamageError, match="no sample is whole"):
        shardrec.repair(tmp_path)
    assert contents(tmp_path) == before


def test_files_of_two_datasets_are_not_mixed(folder, tmp_path):
    shutil.copytree(write(tmp_path / "other", [20]), folder, dirs_exist_ok=True)
    (folder / "manifest.json").unlink()
    with pytest.raises(shardrec.DamageError, match="several datasets"):
        shardrec.repair(folder)


def test_dry_run_lists_the_loss_and_writes_nothing(folder):
    hurt(folder, "k3", "mask")
    before, result = contents(folder), run(folder, "--dry-run")
    assert result.exit_code == 3
    assert "sample 'k3', field 'mask'" in result.stdout
    assert contents(folder) == before


def test_repair_is_refused_while_a_writer_is_open(folder):
    hurt(folder, "k3", "mask")
    with open_store(folder).lock(), pytest.raises(shardrec.StorageError, match="another writer"):
        shardrec.repair(folder)


def test_wrong_path_is_not_created(tmp_path):
    assert run(tmp_path / "typo").exit_code == 1
    assert not (tmp_path / "typo").exists()


def test_in_a_bucket(tmp_path):
    hurt(write(tmp_path, range(3)), "k1", "image")
    (tmp_path / "manifest.json").unlink()
    with S3Server() as server:
        store = open_store(server.folder(tmp_path), server.options)
        assert [lost.key for lost in shardrec.repair(store).lost] == ["k1"]
        check(store, [0, 2])
