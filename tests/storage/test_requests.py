"""What remote stores ask for, and how they behave when the network does not."""

import json
import multiprocessing
import subprocess
import threading
import time
from concurrent.futures import CancelledError, ThreadPoolExecutor

import pytest
from fsspec.implementations.memory import MemoryFileSystem
from servers import HttpServer
from stores import CLOUDS, DATA, SERVED, forks, put, python, server_of

from shardrec.errors import DamageError, StorageError
from shardrec.storage import open_store, retry
from shardrec.threads import stop_when


@pytest.mark.parametrize("served", ["http", "s3", "s3-botocore"], indirect=True)
def test_a_read_is_one_request(served):
    store, server = served
    store.read("data", 100, 1000)
    store.read_file("empty")
    store.size("data")
    # A URL that is signed for GET does not allow HEAD.
    over_http = store.url.startswith("http")
    assert [request.method for request in server.requests] == ["GET", "GET", "GET" if over_http else "HEAD"]
    assert server.bytes_sent == (1001 if over_http else 1000)


def test_neighbouring_ranges_are_joined_and_distant_ones_fetched_together(served):
    store, server = served
    server.delay = 0.2
    store.read_ranges("data", [0, 1000, 400_000, 401_000, 900_000], [10] * 5)
    ranges = sorted(request.headers["range"] for request in server.requests)
    assert ranges == ["bytes=0-1009", "bytes=400000-401009", "bytes=900000-900009"]
    assert server.most_waiting == 3


def test_every_read_in_flight_has_a_connection_and_can_be_stopped(served):
    store, server = served
    server.inject("hang")
    stop = threading.Event()
    with ThreadPoolExecutor(store.parallel_reads(1), initializer=stop_when, initargs=(stop,)) as pool:
        reads = [pool.submit(store.read, "data", number, 1) for number in range(store.parallel_reads(1))]
        deadline = time.monotonic() + 10
        while len(server.requests) < store.parallel_reads(1) and time.monotonic() < deadline:
            time.sleep(0.01)
        waiting = len(server.requests)
        stop.set()
    assert waiting == store.parallel_reads(1)
    assert all(isinstance(read.exception(), CancelledError) for read in reads)


@pytest.mark.parametrize("fault", ["503", "429", "500", "drop", "cut", "short", "shifted", "ignore-range"])
def test_passing_fault_is_survived(served, fault):
    store, server = served
    server.inject(fault, times=2, path="data?alt" if store.url.startswith("gs") else "")
    assert store.read("data", 1000, 200_000) == DATA[1000:201_000]
    # When gcsfs has got too little, Google's metadata API is asked whether the file is that short.
    assert len([request for request in server.requests if not request.path.startswith("/storage/v1/")]) == 3


@pytest.mark.parametrize("fault", ["503", "drop", "cut"])
def test_passing_fault_is_survived_by_whole_reads_and_sizes(served, fault):
    store, server = served
    server.inject(fault, times=2)
    assert store.read_file("data") == DATA
    server.inject(fault, times=2)
    assert store.size("data") == len(DATA)


@pytest.mark.parametrize("fault", ["hang", "stall"])
def test_silence_times_out(folder, monkeypatch, fault):
    monkeypatch.setattr(retry, "TIMEOUT", 0.1)
    monkeypatch.setattr(retry, "ATTEMPTS", 3)
    with HttpServer(folder) as server:
        store = open_store(server.url)
        server.inject(fault, times=4)
        with pytest.raises(StorageError, match="data: gave up after 3 attempts: the request timed out"):
            store.read("data", 0, 1000)
        assert store.read_file("data") == DATA


def test_silent_bucket_times_out(bucket, folder, monkeypatch):
    monkeypatch.setattr(retry, "TIMEOUT", 0.3)
    store = open_store(bucket.folder(folder), bucket.options | {"key": "a-new-connection"})
    for request, expected in [(lambda: store.read("data", 0, 9), DATA[:9]), (store.names, ["data", "empty", "sub"])]:
        bucket.inject("hang", times=1)
        assert request() == expected


@pytest.mark.parametrize("fault, words", [("503", "Unavailable"), ("cut", ""), ("shifted", "different range")])
def test_lasting_fault_is_named_after_a_bounded_number_of_attempts(served, monkeypatch, fault, words):
    monkeypatch.setattr(retry, "ATTEMPTS", 3)
    store, server = served
    server.inject(fault)
    with pytest.raises(StorageError, match=f"/data: gave up after 3 attempts: .*{words}"):
        store.read("data", 10, 1000)
    # Azure's client asks three times for a body that breaks off, and has no setting for that.
    assert len(server.requests) == (9 if fault == "cut" and store.url.startswith("abfs") else 3)


@pytest.mark.parametrize("offset", [0, 10])
def test_server_that_ignores_range_is_refused(served, offset):
    store, server = served
    server.inject("ignore-range")
    with pytest.raises(StorageError, match="ignores Range"):
        store.read("data", offset, 1000)
    if not store.url.startswith("abfs"):  # Azure's client refuses such a reply even if it is all that was asked for.
        assert store.read("sub/a b+%41é.txt", 0, 3) == b"abc"


@pytest.mark.parametrize("kind", SERVED)
def test_denial_is_not_retried(make, request, kind):
    store, server = make(kind), server_of(kind, request)
    server.inject("403")
    with pytest.raises(StorageError, match="access is denied"):
        store.read("data", 0, 10)
    assert len([request for request in server.requests if "X-Amz-Signature" not in request.query]) == 1
    assert len(server.requests) <= 2


def test_any_driver_is_retried_and_its_replies_checked(make, monkeypatch):
    store = make("memory")

    def spoil(method, *faults):
        real, waiting = getattr(MemoryFileSystem, method), list(faults)

        def spoiled(*arguments, **options):
            result = real(*arguments, **options)
            return waiting.pop(0)(result) if waiting else result

        monkeypatch.setattr(MemoryFileSystem, method, spoiled)

    def drop(result):
        raise ConnectionResetError

    spoil("cat_file", drop, lambda data: data[:-1], lambda data: DATA)
    assert store.read("data", 5, 100) == DATA[5:105]
    spoil("put_file", drop)
    spoil("mv", drop)
    put(store, "new", b"123")
    assert store.read_file("new") == b"123"
    assert store.names() == ["data", "empty", "new", "sub"]


def _read_in_child(store, results):
    results.put(store.read("data", 3, 20_000))


@pytest.mark.parametrize("method", [pytest.param("fork", marks=forks), "spawn"])
@pytest.mark.parametrize("kind", ["http", "cached", "gcs", "azure", "hub"])
def test_child_process_reads_after_its_parent_has(make, kind, method):
    store, context = make(kind), multiprocessing.get_context(method)
    store.read("sub/a b+%41é.txt", 0, 1)
    results = context.Queue()
    child = context.Process(target=_read_in_child, args=(store, results), daemon=True)
    child.start()
    assert results.get(timeout=60) == DATA[3:20_003]
    child.join()
    assert store.read_file("data") == DATA


@forks
@pytest.mark.parametrize("kind", ["http", *CLOUDS])
def test_forked_child_exits_quietly_and_leaves_its_parents_connections_working(request, kind, folder):
    code = """if True:
        import json, os, sys
        from shardrec.storage import open_store, retry
        retry.ATTEMPTS = 1
        store = open_store(sys.argv[1], json.loads(sys.argv[2]))
        read = lambda: print(len(store.read("data", 0, 9)), len(store.read_file("data")), flush=True)
        read()
        if os.fork():
            os.wait()
        read()
    """
    server = server_of(kind, request)
    url, options = (server.url, {}) if kind == "http" else (server.folder(folder), server.options)
    with python(code, url, json.dumps(options), stderr=subprocess.PIPE) as process:
        try:
            output, errors = process.communicate(timeout=120)
        finally:
            process.kill()
    assert output == "9 1000000\n" * 3
    assert [line for line in errors.splitlines() if "fork" not in line] == []


@pytest.mark.parametrize("kind", ["http", "s3", "s3-botocore", "gcs", "azure", "hub"])
def test_server_that_ignores_range_is_not_read_to_the_end(make, request, kind):
    store, server = make(kind), server_of(kind, request)
    # Only half of the file comes, so a client that waited for the rest would time out.
    serve = server.serve

    def stall_whole_file(request, connection):
        if request.method == "GET" and request.headers.pop("range", None):
            request.fault = "stall"
        serve(request, connection)

    request.getfixturevalue("monkeypatch").setattr(server, "serve", stall_whole_file)
    with pytest.raises(StorageError, match="ignores Range"):
        store.read("data", 10, 1000)


@pytest.mark.parametrize("fault", ["hang", "stall"])
def test_silence_times_out_on_a_connection_that_has_worked(web, monkeypatch, fault):
    store = open_store(web.url)
    assert store.read("data", 0, 9) + store.read("data", 9, 9) == DATA[:18]
    monkeypatch.setattr(retry, "TIMEOUT", 0.3)
    web.inject(fault, times=1)
    assert store.read("data", 5, 1000) == DATA[5:1005]


@pytest.mark.parametrize("style", ["kept open", "closed", "chunked"])
def test_later_reads_of_a_file_do_without_the_event_loop(web, monkeypatch, style):
    def reply(request):
        status, headers, body = plain_reply(request)
        if style == "chunked":
            body = b"%x\r\n%b\r\n0\r\n\r\n" % (body.size, body.read())
            return status, headers | {"transfer-encoding": "chunked", "content-length": None}, body
        return status, headers | ({"connection": "close"} if style == "closed" else {}), body

    plain_reply, store = web.reply, open_store(web.url + "?a=%2f", {"headers": {"X-Team": "7"}})
    monkeypatch.setattr(web, "reply", reply)
    store.read("data", 0, 1)
    monkeypatch.setattr("shardrec.storage.web.HttpClient.fetch", None)
    for offset, size in [(1, 10), (5, 900_000), (999_999, 1)]:
        assert store.read("data", offset, size) == DATA[offset:][:size]
    assert {(request.target, request.headers["x-team"]) for request in web.requests} == {("/data?a=%2f", "7")}
    assert style == "closed" or len(web.connections) == 2


@pytest.mark.parametrize("offset", [999_995, 1_000_000])
def test_reading_past_the_end_says_the_file_is_cut_on_a_later_read_too(served, offset):
    with pytest.raises(DamageError, match="cut short"):
        served[0].read("data", offset, 10)


def test_empty_range_at_the_end_says_the_file_is_cut(web):
    web.inject("206", headers={"content-range": "bytes 50-49/50"})
    with pytest.raises(DamageError, match="cut short"):
        open_store(web.url).read("data", 50, 10)
