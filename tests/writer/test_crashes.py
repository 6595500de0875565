"""However a change is stopped, the dataset is the old one or the new one."""

import errno
import os
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from functools import partial

import numpy as np
import PIL.Image
import pytest
from click.testing import CliRunner
from specimens import ADDED, Memory, check, contents, flip, hurt, write

import shardrec
from shardrec.cli import cli
from shardrec.dataset import view_of
from shardrec.storage import local

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and limits")


@contextmanager
def before_each_step(hook):
    """Call `hook()` before every write, sync, rename and deletion. Syncs are skipped, to save time."""

    def hooked(function):
        return lambda *arguments: (hook(), function(*arguments))[1]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(local, "BufferedWriter", lambda file: file)
        patch.setattr(local._Output, "write", hooked(local._Output.write))
        patch.setattr(os, "fsync", hooked(lambda descriptor: None))
        patch.setattr(os, "replace", hooked(os.replace))
        patch.setattr(os, "unlink", hooked(os.unlink))
        yield


def stopped_at_each_step(folder, change, how):
    """Yield `folder` as `change` leaves it, for each step at which it can fail or be killed."""
    start, states = snapshot(folder), []
    with before_each_step(lambda: states.append(snapshot(folder))):
        change()
    assert len(states) > 10
    for step, state in enumerate(states):
        restore(folder, state if how == "kill" else start)
        if how != "kill":
            left, errors = iter(range(step, -(10**6), -1)), []

            def fail(left=left, errors=errors):
                # A disk that is full stays full; any other failure passes.
                if (count := next(left)) == 0 or (count < 0 and how == "full disk"):
                    errors.append(count)
                    raise KeyboardInterrupt if how == "interrupt" else OSError(errno.ENOSPC, "No space left on device")

            with before_each_step(fail), suppress(shardrec.StorageError, KeyboardInterrupt):
                change()
            assert errors
        with before_each_step(lambda: None):
            yield folder


def snapshot(folder):
    state = {}
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):  # Another thread may be renaming it.
                state[folder / parent / name] = (folder / parent / name).read_bytes()
    return state


def restore(folder, state):
    shutil.rmtree(folder)
    folder.mkdir()
    for path, data in state.items():
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(data)


def holds(folder):
    """The samples and fields of the dataset there, which must be whole; None if there is none."""
    try:
        dataset = shardrec.open(folder)
    except shardrec.MissingFileError:
        return None
    found = [int(key[1:]) for key in dataset.keys()], list(dataset.schema)  # noqa: SIM118
    check(folder, *found)
    return found


def unused(folder):
    used = {"manifest.json"}
    for index in view_of(shardrec.open(folder)).catalog.indexes:
        used |= {index.file.name, *(shard.name for shard in index.shards)}
    return contents(folder).keys() - used


HOWS = ["kill", "failure", "full disk", "interrupt"]
TEXT = {"text": str}  # These tests are about files, so they spend no time on pixels.
CHANGES = {
    "create": ([3, 5], TEXT, ([3, 5], ["text"])),
    "append": ([3, 5], TEXT, ([0, 1, 3, 5], ["text"])),
    "add": ([0, 1], ADDED, ([0, 1], ["text", *ADDED])),
    "overwrite": ([3, 5], ADDED, ([3, 5], list(ADDED))),
}


@pytest.mark.parametrize("how", HOWS)
@pytest.mark.parametrize("mode", CHANGES)
def test_writer_stopped_at_any_step(tmp_path, mode, how):
    numbers, schema, new = CHANGES[mode]
    old, seen = None if mode == "create" else holds(write(tmp_path, [0, 1], TEXT, shard_bytes=1)), []
    change = partial(write, tmp_path, numbers, schema, mode=mode, shard_bytes=1)
    for folder in stopped_at_each_step(tmp_path, change, how):
        seen.append(holds(folder))
        assert seen[-1] in (old, new)
        if seen[-1] is not None and how == "kill":
            check_rebuilding(folder, [old, new] if seen[-1] == new else [old])
        if seen[-1] == old:
            change()
        else:
            write(folder, [], shardrec.open(folder).schema, mode="append")
        assert holds(folder) == new
        assert not unused(folder)
    assert old in seen and new in seen


def update(folder):
    with shardrec.Writer(folder, {"score": float}, mode="update", remove_fields="text", shard_bytes=1) as writer:
        writer.remove("k1")
        for number in (2, 0):
            writer.write({"score": number / 4}, key=f"k{number}")


def merging_append(folder):
    write(folder, [7], TEXT, mode="append")


@pytest.mark.parametrize("how", HOWS)
@pytest.mark.parametrize("change", [update, merging_append, shardrec.compact])
def test_update_merge_or_compaction_stopped_at_any_step(tmp_path, change, how):
    for number in range(7 if change is merging_append else 3):
        write(tmp_path, [number], TEXT, mode="append")
    old, seen = holds(tmp_path), []
    new = {update: ([0, 2], ["score"]), merging_append: (list(range(8)), ["text"])}.get(change, old)
    for folder in stopped_at_each_step(tmp_path, partial(change, tmp_path), how):
        seen.append(holds(folder))
        assert seen[-1] in (old, new)
        if how == "kill":
            check_rebuilding(folder, [old, new] if seen[-1] == new else [old])
        if seen[-1] == old:
            change(folder)
        assert holds(folder) == new
    assert old in seen and new in seen


def check_rebuilding(folder, allowed):
    """Had the manifest been lost as well, a repair would still give one whole dataset."""
    store = Memory({name: data for name, data in contents(folder).items() if name != "manifest.json"})
    with suppress(shardrec.MissingFileError):
        assert shardrec.repair(store).complete
    assert holds(store) in allowed


@pytest.mark.parametrize("how", HOWS)
def test_repair_stopped_at_any_step(tmp_path, how):
    write(tmp_path, range(3), TEXT, shard_bytes=10)
    write(tmp_path, range(3), ADDED, mode="add")
    hurt(tmp_path, "k1", "text")
    flip(tmp_path / "manifest.json", 3)
    originals = contents(tmp_path)
    for folder in stopped_at_each_step(tmp_path, partial(shardrec.repair, tmp_path), how):
        if (folder / "manifest.json").read_bytes() == originals["manifest.json"]:
            assert [lost.key for lost in shardrec.repair(folder).lost] == ["k1"]
        write(folder, [3], TEXT | ADDED, mode="append")
        check(folder, [0, 2, 3], TEXT | ADDED)
        assert set(originals.values()) <= set(contents(folder).values())


def cityscapes(folder, frames, size):
    for split, count in frames.items():
        for number in range(count):
            rng = np.random.default_rng([number, len(split)])
            files = {"leftImg8bit": rng.integers(0, 256, (*size, 3), np.uint8)}
            files["gtFine_labelIds"] = rng.integers(0, 34, size, np.uint8)
            for kind, pixels in files.items():
                path = folder / kind.partition("_")[0] / split / "ulm" / f"ulm_{number:06d}_000019_{kind}.png"
                path.parent.mkdir(parents=True, exist_ok=True)
                PIL.Image.fromarray(pixels).save(path, compress_level=1)
    return folder


def result(out):
    """All of a conversion that does not depend on when it ran."""
    found = {}
    for split in sorted(out.iterdir()):
        dataset = shardrec.open(split)
        assert shardrec.verify(split).ok and not unused(split)
        samples = [{name: np.asarray(value).tobytes() for name, value in sample.items()} for sample in dataset]
        found[split.name] = samples, dataset.metadata, dataset.notes, dataset.stored_bytes
    return found


@pytest.mark.parametrize("how", ["kill", "failure"])
def test_conversion_stopped_at_any_step(tmp_path, how):
    source, out = cityscapes(tmp_path / "source", {"train": 2, "val": 1}, (6, 8)), tmp_path / "out"
    shardrec.convert("cityscapes", source, tmp_path / "whole", shard_bytes=1)
    whole, change = result(tmp_path / "whole"), partial(shardrec.convert, "cityscapes", source, out, shard_bytes=1)
    for _ in stopped_at_each_step(out, change, how):
        for split in out.glob("*/manifest.json"):
            assert len(shardrec.open(split.parent)) == len(whole[split.parent.name][0])
        change()
        for marker in out.glob("*/*.pending"):  # Left by a stop after publishing, until the next writer comes.
            assert marker.stem in (marker.parent / "manifest.json").read_text()
            marker.unlink()
        assert result(out) == whole


# The command line, in a process that meets its fate as it finishes its fifth shard.
_DOOMED = """
import os, resource, signal, sys
from shardrec.cli import main

def watch(event, arguments):
    if event == "os.rename" and str(arguments[1]).endswith("-00004.srec"):
        if fate == "full disk":
            resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
        else:
            os.kill(os.getpid(), getattr(signal, fate))

fate = sys.argv[1]
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.addaudithook(watch)
main(sys.argv[2:])
"""


@pytest.fixture(scope="module")
def frames(tmp_path_factory):
    source = cityscapes(tmp_path_factory.mktemp("source"), {"train": 24}, (96, 128))
    whole = tmp_path_factory.mktemp("whole")
    assert convert(source, whole).exit_code == 0
    return source, result(whole)


def command(source, out, *options):
    return ["convert", "cityscapes", str(source), str(out), "--shard-bytes", "1", *options]


def convert(*arguments):
    return CliRunner().invoke(cli, command(*arguments))


def convert_until(fate, source, out):
    arguments = [sys.executable, "-c", _DOOMED, fate, *command(source, out)]
    return subprocess.run(arguments, capture_output=True, text=True, timeout=300)


@posix
@pytest.mark.parametrize(
    ("fate", "status", "message"), [("SIGKILL", -9, ""), ("SIGINT", 130, "interrupted"), ("full disk", 1, "too large")]
)
def test_same_command_carries_on_from_the_finished_shards(frames, tmp_path, fate, status, message):
    source, whole = frames
    stopped = convert_until(fate, source, tmp_path)
    assert stopped.returncode == status
    assert message in stopped.stderr and "Traceback" not in stopped.stderr
    for attempt in (shardrec.open, shardrec.repair):
        with pytest.raises(shardrec.MissingFileError, match="has not finished"):
            attempt(tmp_path / "train")
    finished = {shard: shard.stat().st_mtime_ns for shard in tmp_path.glob("train/*.srec")}
    assert 0 < len(finished) < 24
    assert "resumed" in convert(source, tmp_path).stdout
    assert {shard: shard.stat().st_mtime_ns for shard in finished} == finished
    assert result(tmp_path) == whole


@pytest.fixture
def interrupted(tmp_path):
    """A source, and its conversion with every shard written but nothing published."""
    source, out = cityscapes(tmp_path / "source", {"train": 3}, (6, 8)), tmp_path / "out"

    def fail():
        if any(out.glob("train/*.index")):
            raise OSError(errno.ENOSPC, "No space left on device")

    with before_each_step(fail):
        assert "No space left" in convert(source, out).stderr
    return source, out


def test_changed_source_starts_again(interrupted):
    source, out = interrupted
    PIL.Image.new("RGB", (8, 6), (1, 2, 3)).save(min(source.rglob("*_leftImg8bit.png")))
    assert "started again" in convert(source, out).stdout
    assert (shardrec.open(out / "train")[0]["image"] == (1, 2, 3)).all()
    assert not unused(out / "train")


def test_changed_option_starts_again(interrupted):
    source, out = interrupted
    assert "started again" in convert(source, out, "--max-side", "4").stdout
    assert shardrec.open(out / "train").shapes("image").tolist() == [[3, 4, 3]] * 3


@pytest.mark.parametrize("harm", ["cut", "value", "marker"])
def test_files_damaged_between_two_runs_are_written_again(interrupted, tmp_path, harm):
    source, out = interrupted
    shard, marker = min(out.glob("train/*.srec")), next(out.glob("train/*.pending"))
    if harm == "cut":
        shard.write_bytes(shard.read_bytes()[:-1])
    elif harm == "value":
        flip(shard, shard.read_bytes().rindex(b"SRFR") - 1)
    else:
        marker.write_bytes(marker.read_bytes().replace(b'"start": 0', b'"start": 1'))
    assert convert(source, out).exit_code == convert(source, tmp_path / "whole").exit_code == 0
    assert result(out) == result(tmp_path / "whole")


def test_finished_conversion_says_so_and_other_options_are_refused(interrupted):
    source, out = interrupted
    convert(source, out)
    before, again, other = snapshot(out), convert(source, out), convert(source, out, "--codec", "raw")
    assert (again.exit_code, other.exit_code) == (0, 1)
    assert "already done" in again.stdout and "--overwrite" in other.stderr
    assert snapshot(out) == before


_KILLED_WRITER = """
import os, signal, sys, shardrec
writer = shardrec.Writer(sys.argv[1], mode="append", shard_bytes=1, threads=1)
for number in range(10):
    writer.write({"text": "never published"})
os.kill(os.getpid(), signal.SIGKILL)
"""


@posix
def test_killed_writer_leaves_the_old_dataset_and_no_lock(tmp_path):
    write(tmp_path, [0], TEXT)
    assert subprocess.run([sys.executable, "-c", _KILLED_WRITER, tmp_path]).returncode == -signal.SIGKILL
    assert unused(tmp_path)
    check(write(tmp_path, [1], TEXT, mode="append"), [0, 1], TEXT)
    assert not unused(tmp_path)
