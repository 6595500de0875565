"""Append, add, overwrite and save, and readers and writers side by side."""

import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from specimens import ADDED, SCHEMA, check, check_sample, contents, expected, hurt, write, write_history

import shardrec
from shardrec.fields import Raster

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs fork and POSIX limits")


@pytest.fixture
def folder(tmp_path):
    return write(tmp_path / "train", range(4), shard_bytes=1)


def test_appends_and_added_fields_read_as_one_dataset(tmp_path):
    check(write_history(tmp_path), range(12), SCHEMA | ADDED)


@pytest.mark.parametrize(("mode", "numbers", "schema"), [("append", [4], SCHEMA), ("add", range(4), ADDED)])
def test_no_file_but_the_manifest_is_rewritten(folder, mode, numbers, schema):
    before = contents(folder)
    after = contents(write(folder, numbers, schema, mode=mode))
    assert [name for name in before if after[name] != before[name]] == ["manifest.json"]


def test_reader_is_undisturbed_by_append_and_add(folder):
    started, untouched = iter(shardrec.open(folder)), shardrec.open(folder)
    check_sample(next(started), 0)
    with shardrec.Writer(folder, mode="append", shard_bytes=1) as writer:
        writer.write({name: expected(4)[name] for name in SCHEMA}, key="k4")
        assert len(shardrec.open(folder)) == 4
    write(folder, range(5), ADDED, mode="add")
    for number, sample in enumerate(started, 1):
        check_sample(sample, number)
    assert [(sample["key"], len(sample)) for sample in untouched] == [(f"k{number}", 5) for number in range(4)]


def test_reader_of_an_overwritten_dataset_never_sees_the_new_samples(folder):
    old = shardrec.open(folder)
    write(folder, range(10, 14), mode="overwrite", shard_bytes=1)
    with pytest.raises(shardrec.MissingFileError):
        old[0]


@pytest.mark.parametrize("state", ["open", "closed", "collected"])
def test_reader_in_this_process_never_blocks_an_overwrite(folder, state):
    old, dataset = set(contents(folder)) - {"manifest.json"}, shardrec.open(folder)
    check_sample(dataset[0], 0)
    if state == "closed":
        dataset.close()
    elif state == "collected":
        del dataset
    for numbers in ([7], [8]):
        check(write(folder, numbers, mode="overwrite"), numbers)
        assert not old & set(contents(folder))


@pytest.mark.parametrize("mode", ["create", "append", "add", "overwrite"])
def test_second_writer_is_refused_and_the_first_goes_on(folder, mode):
    with shardrec.Writer(folder, mode="append") as writer:
        with pytest.raises(shardrec.StorageError, match="another writer"):
            shardrec.Writer(folder, ADDED if mode == "add" else SCHEMA, mode=mode)
        writer.write({name: expected(4)[name] for name in SCHEMA}, key="k4")
    check(folder, range(5))


def test_second_writer_in_another_process_is_refused(folder):
    script = "import sys, shardrec; shardrec.Writer(sys.argv[1], mode='append')"
    with shardrec.Writer(folder, mode="append"):
        other = subprocess.run([sys.executable, "-c", script, folder], capture_output=True, text=True)
    assert "another writer" in other.stderr


@pytest.mark.parametrize("mode", ["append", "overwrite"])
def test_exception_in_the_block_leaves_the_folder_as_it_was(folder, mode):
    before = contents(folder)
    with pytest.raises(ZeroDivisionError), shardrec.Writer(folder, SCHEMA, mode=mode, shard_bytes=1) as writer:
        writer.write_many({name: expected(1)[name] for name in SCHEMA} for _ in range(40))
        check(folder, range(4))
        raise ZeroDivisionError
    assert contents(folder) == before


def test_overwrite_deletes_the_old_dataset_and_nothing_else(folder):
    old = set(contents(folder)) - {"manifest.json"}
    mine = ["notes.txt", "mine.srec", "a.index", "manifest.json.bak", "0123456789abcdef_notes.tmp", f"{min(old)}.bak"]
    for name in mine:
        (folder / name).write_text("mine")
    write(folder / "inner", [7])
    check(write(folder, [9], ADDED, mode="overwrite"), [9], ADDED)
    assert all((folder / name).read_text() == "mine" for name in mine)
    assert not any((folder / name).exists() for name in old)
    check(folder / "inner", [7])


@pytest.mark.parametrize("mode", ["create", "overwrite", "append"])
def test_another_programs_manifest_is_never_replaced(tmp_path, mode):
    (tmp_path / "manifest.json").write_text('{"name": "my app"}')
    with pytest.raises(shardrec.ShardrecError):
        write(tmp_path, [0], mode=mode)
    assert contents(tmp_path) == {"manifest.json": b'{"name": "my app"}'}


@pytest.mark.parametrize("mode", ["create", "append"])
def test_shards_without_a_manifest_are_not_written_over(folder, mode):
    (folder / "manifest.json").unlink()
    with pytest.raises(shardrec.UsageError, match="shardrec repair"):
        write(folder, [9], mode=mode)


@pytest.mark.parametrize("value", [2**64, "\ud800", float("nan"), b"bytes"], ids=ascii)
def test_metadata_that_cannot_be_stored_is_refused_before_any_sample(tmp_path, value):
    with pytest.raises(shardrec.UsageError, match="metadata"):
        shardrec.Writer(tmp_path, SCHEMA, metadata={"value": value})


def test_append_refuses_a_taken_key_and_other_classes(tmp_path):
    with shardrec.Writer(tmp_path, {"label": shardrec.Label(["cat", "dog"])}) as writer:
        writer.write({"label": "cat"}, key="a")
    with pytest.raises(shardrec.UsageError, match="class tables"):
        shardrec.Writer(tmp_path, {"label": shardrec.Label(["dog", "cat"])}, mode="append")
    with shardrec.Writer(tmp_path, mode="append") as writer:
        with pytest.raises(shardrec.InputError, match="another sample has this key"):
            writer.write({"label": "dog"}, key="a")
        writer.write({"label": "dog"}, key="b")
    assert shardrec.open(tmp_path).column("label").tolist() == [0, 1]


@pytest.mark.parametrize("numbers", [[0, 1, 2], [0, 2, 1, 3], [0, 1, 1], [0, 1, 2, 3, 4]])
def test_added_field_must_cover_each_sample_once_in_order(folder, numbers):
    with pytest.raises(shardrec.InputError):
        write(folder, numbers, ADDED, mode="add")
    check(folder, range(4))


def test_optional_added_field_may_skip_samples_and_must_fit_the_image(folder):
    with shardrec.Writer(folder, {"guess": shardrec.Mask(optional=True)}, mode="add") as writer:
        with pytest.raises(shardrec.InputError, match="its image is 12x16"):
            writer.write({"guess": expected(2)["mask"]}, key="k1")
        writer.write({"guess": expected(2)["mask"]}, key="k2")
    guesses = [sample["guess"] for sample in shardrec.open(folder)]
    assert [guess is None for guess in guesses] == [True, True, False, True]
    assert np.array_equal(guesses[2], expected(2)["mask"])


def test_save_copies_a_view_without_decoding(tmp_path, monkeypatch):
    dataset = shardrec.open(write_history(tmp_path / "all"))
    with monkeypatch.context() as patch:
        patch.delattr(Raster, "draw")
        dataset[[10, 3, 6]].select("image", "boxes", "score").save(tmp_path / "some")
    check(tmp_path / "some", [10, 3, 6], ["image", "boxes", "score"])


def test_view_can_be_saved_over_its_own_dataset(folder):
    shardrec.open(folder)[1:3].save(folder, mode="overwrite")
    check(folder, [1, 2])


def test_save_does_not_pass_damage_on(folder, tmp_path):
    hurt(folder, "k2", "mask")
    with pytest.raises(shardrec.DamageError, match="sample 'k2', field 'mask'"):
        shardrec.open(folder).save(tmp_path / "copy")
    assert contents(tmp_path / "copy") == {}


_FEW_DESCRIPTORS = """
import resource, sys, shardrec
resource.setrlimit(resource.RLIMIT_NOFILE, (48, 48))
with shardrec.Writer(sys.argv[1], {"text": str}, shard_bytes=1) as writer:
    writer.write_many({"text": str(number)} for number in range(150))
dataset = shardrec.open(sys.argv[1])
assert shardrec.dataset.view_of(dataset).shard_count == 150
for batch in shardrec.Loader(dataset, batch_size=10, shuffle=True, threads=4):
    assert batch["text"] == batch["key"]
assert [sample["text"] for sample in dataset] == list(map(str, range(150)))
assert shardrec.verify(sys.argv[1], threads=4).ok
"""


@posix
def test_more_shards_than_descriptors(tmp_path):
    subprocess.run([sys.executable, "-c", _FEW_DESCRIPTORS, tmp_path], check=True)


def read_at_random(dataset, seed, reads):
    for number in np.random.default_rng(seed).integers(0, len(dataset), reads).tolist():
        check_sample(dataset[f"k{number}"], number)
        assert np.array_equal(dataset.read(number, (3, 4, 5, 6))["image"], expected(number)["image"][3:8, 4:10])
    return reads


def test_32_threads_share_one_dataset_from_its_first_read(tmp_path):
    dataset, start = shardrec.open(write_history(tmp_path)), threading.Barrier(32)
    with ThreadPoolExecutor(32) as pool:
        assert sum(pool.map(lambda seed: (start.wait(), read_at_random(dataset, seed, 20))[1], range(32))) == 640


_FORKS = """
import os, signal, sys, threading, shardrec
from test_commits import read_at_random
dataset, stop = shardrec.open(sys.argv[1]), threading.Event()
read_at_random(dataset, 0, 8)

def keep_reading():
    while not stop.is_set():
        read_at_random(shardrec.open(sys.argv[1]), 1, 2)
        read_at_random(dataset, 2, 2)

threads = [threading.Thread(target=keep_reading, daemon=True) for _ in range(3)]
[thread.start() for thread in threads]
half_read = iter(dataset)
next(half_read)
for seed in range(8):
    if not (child := os.fork()):
        signal.alarm(120)
        read_at_random(dataset, seed, 8)
        os._exit(len(list(dataset)))
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 4
assert len(list(half_read)) == 3 and all(thread.is_alive() for thread in threads)
stop.set()
[thread.join() for thread in threads]
"""


@posix
def test_fork_while_other_threads_read(folder):
    subprocess.run(
        [sys.executable, "-c", _FORKS, folder],
        check=True,
        cwd=os.path.dirname(__file__),
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
    )
