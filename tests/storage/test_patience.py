"""How long a run waits for a server, on a clock that only the waiting moves."""

import asyncio
import json
import logging
import os
import pickle
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import CancelledError, ThreadPoolExecutor

import pytest
from stores import CLOUDS, DATA, SERVED, python, server_of

from shardrec.errors import StorageError
from shardrec.storage import open_store, retry
from shardrec.threads import stop_when


class Clock:
    def __init__(self):
        self.now, self.on_sleep = 0.0, lambda: None

    async def sleep(self, seconds):
        self.now += seconds
        self.on_sleep()
        await asyncio.sleep(0)


@pytest.fixture
def clock(monkeypatch):
    """Restores the default patience, and gives every origin a fresh history."""
    clock = Clock()
    monkeypatch.delenv("SHARDREC_RETRY_SECONDS")
    monkeypatch.setattr(retry, "PAUSE", 0.1)
    monkeypatch.setattr(retry, "monotonic", lambda: clock.now)
    monkeypatch.setattr(retry, "sleep", clock.sleep)
    monkeypatch.setattr("shardrec.storage.remote._retriers", {})
    return clock


def warnings_in(caplog):
    return [text for name, level, text in caplog.record_tuples if (name, level) == ("shardrec", logging.WARNING)]


@pytest.mark.parametrize("fault", ["503", "drop"])
def test_ten_minutes_of_failure_are_ridden_out_and_reported(clock, served, caplog, fault):
    store, server = served
    server.inject(fault)
    clock.on_sleep = lambda: clock.now >= 600 and server.rules.clear()
    assert store.read("data", 5, 10) == DATA[5:15]
    assert clock.now >= 600
    assert 10 <= len(warnings_in(caplog)) <= 21
    assert all(line.startswith(f"{store.url}/data: ") and "Trying again in" in line for line in warnings_in(caplog))


@pytest.mark.parametrize("setting, seconds", [("", 600), ("40", 40), ("3600", 3600)])
def test_patience_ends(clock, web, monkeypatch, setting, seconds):
    monkeypatch.setenv("SHARDREC_RETRY_SECONDS", setting)
    web.inject("503")
    with pytest.raises(StorageError, match="data: gave up after"):
        open_store(web.url).read("data", 0, 1)
    assert seconds <= clock.now < seconds + 30


def test_many_threads_share_one_warning_without_credentials(clock, web, caplog, monkeypatch):
    async def sleep(seconds):
        await everyone.wait()
        web.rules.clear()
        clock.now = 20

    everyone = asyncio.Barrier(64)
    monkeypatch.setattr(retry, "sleep", sleep)
    monkeypatch.setattr(retry, "PAUSE", 4)
    store = open_store(web.url.replace("://", "://a:hunter2@") + "?token=hunter3")
    web.inject("429")
    with ThreadPoolExecutor(64) as pool:
        assert b"".join(pool.map(lambda offset: store.read("data", offset, 1), range(64))) == DATA[:64]
    (line,) = warnings_in(caplog)
    assert "429 Too Many Requests" in line and "hunter" not in line


STATED = [
    {"Retry-After": "120"},
    {"Retry-After": "Mon, 01 Jan 2024 00:02:00 GMT", "Date": "Mon, 01 Jan 2024 00:00:00 GMT"},
    {"RateLimit": '"api";r=0;t=120'},
]


@pytest.mark.parametrize("headers", STATED)
@pytest.mark.parametrize("kind", SERVED)
def test_stated_wait_is_obeyed_from_the_first_request(clock, make, request, caplog, kind, headers):
    store, server = make(kind), server_of(kind, request)
    server.inject("429", times=1, headers=headers)
    assert store.read("data", 5, 10) == DATA[5:15]
    assert clock.now == 120
    assert ["Trying again in 120 s" in line for line in warnings_in(caplog)] == [True]


def test_stated_wait_holds_back_other_requests_too(clock, web):
    store = open_store(web.url)
    web.inject("429", times=1, headers={"Retry-After": "120"})
    with pytest.raises(StorageError, match="asks to wait 120 s"):
        try:
            raise KeyboardInterrupt  # After this, a request gets one attempt.
        except KeyboardInterrupt:
            store.size("data")
    assert (clock.now, store.read("data", 0, 1), clock.now) == (0, DATA[:1], 120)


def test_wait_of_more_than_an_hour_is_reported_at_once(clock, web):
    web.inject("429", headers={"Retry-After": "86400"})
    with pytest.raises(StorageError, match="asks to wait 86,400 s"):
        open_store(web.url).read("data", 0, 1)
    assert (clock.now, len(web.requests)) == (0, 1)


@pytest.mark.parametrize("kind", ["http", *CLOUDS])
def test_host_that_never_answered_fails_within_seconds(clock, request, kind):
    server = server_of(kind, request)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        nowhere = f"http://127.0.0.1:{closed.getsockname()[1]}"
        url, options = (nowhere, {}) if kind == "http" else (server.folder(), server.options)
        store = open_store(url, {name: value.replace(server.url, nowhere) for name, value in options.items()})
        with pytest.raises(StorageError, match="gave up after 5 attempts"):
            store.read_file("manifest.json")
    assert clock.now < 3


def test_worker_is_as_patient_as_its_parent(clock, web, monkeypatch):
    store = open_store(web.url)
    store.size("data")
    pickled = pickle.dumps(store)
    monkeypatch.setattr("shardrec.storage.remote._retriers", {})
    web.inject("drop", times=20)
    assert pickle.loads(pickled).read("data", 0, 1) == DATA[:1]


def test_stopped_thread_does_not_sit_out_a_wait(web, caplog):
    web.inject("429", headers={"Retry-After": "3000"})
    stop = threading.Event()
    with ThreadPoolExecutor(1, initializer=stop_when, initargs=(stop,)) as pool:
        read = pool.submit(open_store(web.url, {"headers": {"X-Test": "stop"}}).read, "data", 0, 1)
        while not warnings_in(caplog) and not read.done():
            time.sleep(0.01)
        stop.set()
    assert isinstance(read.exception(), CancelledError)


@pytest.mark.skipif(sys.platform == "win32", reason="sends a signal")
def test_ctrl_c_ends_a_writer_that_is_waiting(bucket):
    code = """if True:
        import json, signal, sys, shardrec
        signal.signal(signal.SIGINT, signal.default_int_handler)
        with shardrec.Writer(sys.argv[1], {"n": int}, storage_options=json.loads(sys.argv[2])) as writer:
            writer.write({"n": 1})
            print("ready", flush=True)
            sys.stdin.readline()
    """
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE, "env": os.environ | {"SHARDREC_RETRY_SECONDS": ""}}
    with python(code, bucket.folder(), json.dumps(bucket.options), **pipes) as writer:
        try:
            assert writer.stdout.readline() == "ready\n"
            bucket.inject("503", headers={"Retry-After": "3000"})
            print(file=writer.stdin, flush=True)
            assert "Trying again in 3000 s" in writer.stderr.readline()
            writer.send_signal(signal.SIGINT)
            assert writer.wait(120) == -signal.SIGINT
        finally:
            writer.kill()
