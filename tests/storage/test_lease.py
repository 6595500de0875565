"""One writer at a time, in a store that has no locks."""

import asyncio
import json
import pickle
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from stores import DATA, put, python

from shardrec.errors import StorageError
from shardrec.storage import lease, local, open_store, retry


def test_writers_that_start_together_never_both_hold_the_lock(make):
    store, barrier = make("s3", full=False), threading.Barrier(4)

    def contend(_):
        barrier.wait()
        try:
            with pickle.loads(pickle.dumps(store)).lock():
                barrier.wait()
                return 1
        except StorageError:
            barrier.wait()
            return 0

    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(contend, range(4))) <= 1
    with store.lock():
        assert store.walk() == {}


def test_killed_writers_lock_is_free_at_once_on_its_machine(make, bucket):
    store = make("s3", full=False)
    code = """if True:
        import json, sys
        from shardrec.storage import open_store
        with open_store(sys.argv[1], json.loads(sys.argv[2])).lock():
            print("held", flush=True)
            sys.stdin.read()
    """
    with python(code, store.url, json.dumps(bucket.options), stdin=subprocess.PIPE) as writer:
        assert writer.stdout.readline() == "held\n"
        with pytest.raises(StorageError, match=f"process {writer.pid}"), store.lock():
            pass
        writer.kill()
    with store.lock():
        put(store, "file", b"1")
    assert store.child(local.LOCK).names() == []


def test_writer_whose_claim_lapsed_and_was_taken_cannot_publish(make, monkeypatch):
    sleeper = make("memory", full=False)
    other, now = pickle.loads(pickle.dumps(sleeper)), time.time
    with sleeper.lock():
        monkeypatch.setattr(time, "time", lambda: now() + lease.LEASE + 1)
        with other.lock():
            put(other, "manifest", b"other")
        for attempt in (lambda: put(sleeper, "manifest", b"sleeper"), lambda: sleeper.delete("manifest")):
            with pytest.raises(StorageError, match="took over"):
                attempt()
    assert other.read_file("manifest") == b"other"


def test_living_writer_renews_its_claim(make, monkeypatch):
    monkeypatch.setattr(lease, "LEASE", 0.6)
    store = make("memory", full=False)
    with store.lock():
        time.sleep(0.7)
        with pytest.raises(StorageError, match="another writer"), open_store(store.url).lock():
            pass
        put(store, "file", b"1")


@pytest.mark.parametrize("held_up", ["manifest", "renewal"])
def test_writer_that_was_replaced_during_an_outage_does_not_publish_afterwards(make, gcs, monkeypatch, held_up):
    async def sleep(seconds):
        await asyncio.to_thread(take_over)

    def take_over():
        monkeypatch.setattr(time, "time", lambda: now() + 2 * lease.LEASE)
        with other.lock():
            put(other, "manifest", b"other")

    first, now = make("gcs", full=False), time.time
    other = pickle.loads(pickle.dumps(first))
    monkeypatch.setattr(retry, "sleep", sleep)
    with first.lock():
        if held_up == "renewal":
            monkeypatch.setattr(time, "time", lambda: now() + 0.6 * lease.LEASE)
        gcs.inject("503", times=1, method="POST")
        with pytest.raises(StorageError, match="took over"):
            put(first, "manifest", b"first")
    assert other.read_file("manifest") == b"other"


def test_nothing_is_deleted_while_an_interrupted_upload_may_still_arrive(make, monkeypatch):
    def interrupt(work):
        work.close()
        raise KeyboardInterrupt

    store = make("memory")
    with store.lock():
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr("shardrec.storage.network.run", interrupt)
            put(store, "manifest", b"1")
        with pytest.raises(StorageError, match="interrupted"):
            store.delete("data")
    assert store.read_file("data") == DATA
