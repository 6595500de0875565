"""Conversion on executors, and on a Dask scheduler with worker processes."""

import multiprocessing
import os
import re
import shutil
import signal
import socket
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial

import distributed
import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

import shardrec as sr
from shardrec.cli import cli
from shardrec.conversion import execution
from shardrec.writer.shard import ShardWriter

SHARD_BYTES = 4000
FRAMES = 30


def frame(i):
    rng, size = np.random.default_rng(i), (20 + i % 7, 30 - i % 5)
    return rng.integers(0, 256, (*size, 3), np.uint8), rng.integers(0, 34, size, np.uint8)


def key(i):
    return f"town_{i:06}_000019"


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("source")
    for i in range(FRAMES):
        for kind, pixels in zip(("leftImg8bit", "gtFine_labelIds"), frame(i)):
            Image.fromarray(pixels).save(folder / f"{key(i)}_{kind}.png")
    return folder


@pytest.fixture
def broken(source, tmp_path):
    folder = shutil.copytree(source, tmp_path / "broken")
    os.truncate(folder / f"{key(7)}_leftImg8bit.png", 500)
    return folder


@pytest.fixture(scope="module")
def local(source, tmp_path_factory):
    out = tmp_path_factory.mktemp("local")
    convert(source, out)
    return out


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            local_directory=str(tmp_path_factory.mktemp("dask")),
        ) as cluster,
        distributed.Client(cluster, set_as_default=False, timeout=300) as client,
    ):
        yield client


def convert(source, out, **options):
    return sr.convert("cityscapes", source, out, shard_bytes=SHARD_BYTES, **options)


def files(out):
    return sorted(re.sub("^[0-9a-f]{16}", "", path.name) for path in (out / "train").iterdir())


def assert_as_local(out, local):
    ds = sr.open(out / "train")
    assert list(ds.keys()) == list(map(key, range(FRAMES)))
    for i, (sample, expected) in enumerate(zip(ds, sr.open(local / "train"))):
        np.testing.assert_equal((sample["image"], sample["label_ids"]), frame(i))
        np.testing.assert_equal(sample, expected)
    assert files(out) == files(local)
    assert sum(name.endswith(".srec") for name in files(out)) >= 10


def die_in_shard(number, evidence):
    """Make the first process that writes this shard kill itself, with the file half done."""
    finish = ShardWriter.finish

    def finish_or_die(self, notes):
        if self._id.name.endswith(f"-{number:05}.srec") and not evidence.exists():
            evidence.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return finish(self, notes)

    ShardWriter.finish = finish_or_die


def test_the_command_converts_on_a_scheduler_and_writes_no_shard_itself(client, source, local, tmp_path, monkeypatch):
    monkeypatch.setattr(ShardWriter, "add", None)
    monkeypatch.chdir(tmp_path)  # The workers are in another folder.
    options = "--shard-bytes", str(SHARD_BYTES), "--scheduler", client.scheduler.address
    result = CliRunner().invoke(cli, ["convert", "cityscapes", os.path.relpath(source), "out", *options])
    assert result.exit_code == 0, result.output
    assert_as_local(tmp_path / "out", local)


def test_a_broken_file_on_a_worker_is_named_or_left_out(client, broken, tmp_path):
    with pytest.raises(sr.InputError, match=f"{key(7)}_leftImg8bit.png"):
        convert(broken, tmp_path / "out", executor=client)
    assert not (tmp_path / "out/train/manifest.json").exists()
    report = convert(broken, tmp_path / "other", executor=client, on_error="skip")
    assert [note["key"] for note in report.skipped] == [key(7)]
    assert len(sr.open(tmp_path / "other/train")) == FRAMES - 1


def test_a_killed_dask_worker_loses_nothing(client, source, local, tmp_path):
    client.run(die_in_shard, 5, tmp_path / "killed")
    convert(source, tmp_path / "out", executor=client)
    assert (tmp_path / "killed").exists()
    assert_as_local(tmp_path / "out", local)


def test_any_executor_gives_what_a_local_run_does(source, local, tmp_path):
    with ThreadPoolExecutor(3) as pool:
        convert(source, tmp_path, executor=pool)
        assert pool.submit(abs, -1).result() == 1  # It is still the caller's.
    assert_as_local(tmp_path, local)


def test_after_a_process_pool_breaks_the_same_call_carries_on(source, local, tmp_path):
    spawn, doom = multiprocessing.get_context("spawn"), partial(die_in_shard, 5, tmp_path / "killed")
    with (
        ProcessPoolExecutor(1, spawn, doom) as pool,
        pytest.raises(sr.ShardrecError, match=r"srec: .*BrokenProcessPool"),
    ):
        convert(source, tmp_path / "out", executor=pool)
    assert convert(source, tmp_path / "out").splits["train"].status == "resumed"
    assert_as_local(tmp_path / "out", local)


def test_an_output_that_the_workers_do_not_share_is_not_published(source, tmp_path):
    class Elsewhere(ThreadPoolExecutor):
        def submit(self, run, task):
            def run_and_hide():
                summary = run(task)
                task.store.delete(task.file.name)
                return summary

            return super().submit(run_and_hide)

    with Elsewhere(2) as pool, pytest.raises(sr.StorageError, match="workers and this machine share"):
        convert(source, tmp_path, executor=pool)
    assert not any(name.endswith((".tmp", ".json")) for name in files(tmp_path))


def test_an_address_without_a_scheduler_is_named(source, tmp_path, monkeypatch):
    monkeypatch.setattr(execution, "_CONNECT_SECONDS", 0.2)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        with pytest.raises(sr.ShardrecError, match=f"no Dask scheduler answers at {address}"):
            convert(source, tmp_path, executor=address)


def test_what_is_no_executor_is_refused(source, tmp_path):
    with pytest.raises(sr.UsageError, match="a Dask client or an address, not int"):
        convert(source, tmp_path, executor=4)


def test_a_missing_dask_is_one_line_naming_the_extra(source, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    result = CliRunner().invoke(
        cli, ["convert", "cityscapes", str(source), str(tmp_path), "--scheduler", "127.0.0.1:1"]
    )
    assert result.exit_code == 1
    assert (
        result.stderr
        == "shardrec: Converting on a cluster needs distributed: install shardrec with its 'dask' extra.\n"
    )
