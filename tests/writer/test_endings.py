"""A writer that is dropped, left open at exit or inherited by a child ends cleanly, and its queue stays small."""

import gc
import json
import os
import subprocess
import sys
import threading

import numpy as np
import pytest
from specimens import check, contents, write

import shardrec
from shardrec.storage import open_store
from shardrec.writer import queue, writer
from shardrec.writer.encoder import Encoder

TEXT = {"text": str}


def run(script, *arguments):
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", script, *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


@pytest.mark.parametrize("in_cycle", [False, True])
def test_dropped_writer_leaves_the_folder_as_it_was_and_unlocked(tmp_path, in_cycle):
    before = contents(write(tmp_path, [0], TEXT))
    holder = [shardrec.Writer(tmp_path, mode="append", shard_bytes=1000, threads=1)]
    holder[0].write_many({"text": "a" * 300} for _ in range(10))
    assert any(name.endswith(".tmp") for name in os.listdir(tmp_path))
    if in_cycle:
        holder.append(holder)
    del holder
    gc.collect()
    assert contents(tmp_path) == before
    check(write(tmp_path, [1], TEXT, mode="append"), [0, 1], TEXT)


_LEFT_OPEN = """
import json, sys, shardrec
path, options = sys.argv[1], json.loads(sys.argv[2])
writer = shardrec.Writer(path, mode="append", shard_bytes=1000, threads=1, storage_options=options)
for _ in range(10):
    writer.write({"text": "a" * 300})
"""


def test_writer_left_open_at_exit_cleans_up_quietly(tmp_path):
    before = contents(write(tmp_path, [0], TEXT))
    run(_LEFT_OPEN, tmp_path, "null")
    assert contents(tmp_path) == before


def test_writer_left_open_at_exit_cleans_up_its_bucket(tmp_path, bucket):
    url = bucket.folder(write(tmp_path, [0], TEXT))
    store = open_store(url, bucket.options)
    before = store.walk()
    run(_LEFT_OPEN, url, json.dumps(bucket.options))
    assert store.walk() == before


_FORKING = """
import os, sys, shardrec
path, ending = sys.argv[1:]
parent = os.getpid()
with shardrec.Writer(path, {"text": str}, shard_bytes=1000, threads=1) as writer:
    for number in range(10):
        writer.write({"text": str(number) * 300})
    if os.fork():
        assert os.wait()[1] == 0
        try:
            shardrec.Writer(path, {"text": str})
        except shardrec.StorageError as error:
            print(error.cause)
        writer.write({"text": "last"})
    elif ending == "exit":
        sys.exit()
    elif ending == "use":
        for attempt in (lambda: writer.write({"text": "child"}), writer.close):
            try:
                attempt()
            except shardrec.UsageError as error:
                print(error.cause, flush=True)
if os.getpid() == parent:
    print([sample["text"] for sample in shardrec.open(path)] == [str(n) * 300 for n in range(10)] + ["last"])
    print(shardrec.verify(path).ok)
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize(("ending", "scheme"), [("exit", ""), ("leave", ""), ("use", ""), ("exit", "memory:/")])
def test_forked_child_neither_publishes_nor_deletes_nor_unlocks(tmp_path, ending, scheme):
    *refusals, locked, same, verified = run(_FORKING, f"{scheme}{tmp_path}", ending).splitlines()
    assert refusals == ["this writer belongs to the process that opened it."] * (2 if ending == "use" else 0)
    assert locked.startswith("another writer")
    assert same == verified == "True"


@pytest.mark.parametrize("many", [False, True])
def test_samples_waiting_for_compression_are_bounded_in_bytes(tmp_path, monkeypatch, many):
    image, started, finished, most = np.zeros((200, 200, 3), np.uint8), [], [], []
    for module in (queue, writer):
        monkeypatch.setattr(module, "QUEUE_BYTES", 3 * image.nbytes)
    encode, add = Encoder.encode, queue.ShardWriter.add
    monkeypatch.setattr(queue.ShardWriter, "add", lambda *arguments: (finished.append(1), add(*arguments)))
    monkeypatch.setattr(Encoder, "encode", lambda *arguments: (threading.Event().wait(0.002), encode(*arguments))[1])

    def samples():
        for _ in range(20):
            most.append(len(started) - len(finished))
            started.append(1)
            yield {"image": image}

    with shardrec.Writer(tmp_path, {"image": shardrec.Image(codec="raw")}, threads=64) as out:
        if many:
            out.write_many(samples())
        else:
            for sample in samples():
                out.write(sample)
    assert max(most) <= (6 if many else 3)
    assert len(shardrec.open(tmp_path)) == 20


def test_writer_shows_only_its_documented_names(tmp_path):
    with shardrec.Writer(tmp_path, TEXT) as out:
        assert [name for name in dir(out) if not name.startswith("_")] == ["close", "remove", "write", "write_many"]
