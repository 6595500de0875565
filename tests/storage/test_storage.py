"""What every store promises, and how remote ones behave when the network does not."""

import errno
import json
import multiprocessing
import os
import pickle
import random
import secrets
import subprocess
import sys
import threading
import time
import traceback
import tracemalloc
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path

import fsspec
import pytest
from fsspec.implementations.memory import MemoryFileSystem
from servers import HttpServer, impatient

from shardrec.errors import DamageError, MissingExtraError, MissingFileError, StorageError, UsageError
from shardrec.storage import DANGLING, Cache, lease, local, open_store, retry, s3
from shardrec.threads import stop_when

DATA = random.Random(0).randbytes(1_000_000)
FILES = {"data": DATA, "empty": b"", "sub/a b+%41é.txt": b"abc"}
forks = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")


@pytest.fixture(autouse=True)
def _short_pauses(monkeypatch):
    impatient(monkeypatch)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("files")
    (root / "sub").mkdir()
    for name, data in FILES.items():
        (root / name).write_bytes(data)
    return root


@pytest.fixture
def web(folder):
    with HttpServer(folder) as server:
        yield server


@pytest.fixture
def make(request, folder, tmp_path, monkeypatch):
    """Makes a store of some kind that holds FILES, or an empty one."""

    def make(kind, full=True):
        if kind == "http":
            return open_store(request.getfixturevalue("web").url)
        if kind == "cached":
            return open_store(make("s3", full), cache=Cache(tmp_path / "cache", 1e7))
        if kind.startswith("s3"):
            server = request.getfixturevalue("bucket")
            # Options that signed links cannot honour send every read through botocore.
            extra = {"requester_pays": True} if kind == "s3-botocore" else {}
            return open_store(server.folder(folder if full else None), server.options | extra)
        if kind == "memory":
            url = f"memory://{secrets.token_hex(4)}"
            for name, data in FILES.items() if full else ():
                fsspec.filesystem("memory").pipe_file(f"{url}/{name}", data)
            return open_store(url)
        if kind == "local-seeking":
            monkeypatch.delattr(os, "pread", raising=False)
            monkeypatch.delattr(os, "preadv", raising=False)
        return open_store(folder if full else tmp_path / "new")

    return make


@pytest.fixture(params=["local", "local-seeking", "memory", "http", "s3", "s3-botocore", "cached"])
def store(request, make):
    return make(request.param)


@pytest.fixture(params=["local", "memory", "s3"])
def target(request, make):
    return make(request.param, full=False)


@pytest.fixture(params=["http", "s3", "s3-botocore"])
def served(request, make):
    return make(request.param), request.getfixturevalue("web" if request.param == "http" else "bucket")


def put(store, name, data):
    with store.create(name) as file:
        file.write(data)


def python(code, *arguments, **options):
    return subprocess.Popen([sys.executable, "-c", code, *arguments], text=True, stdout=subprocess.PIPE, **options)


def test_reads_give_the_files_bytes(store):
    buffer = bytearray(70_000)
    store.read_into("data", 930_000, memoryview(buffer))
    assert buffer == DATA[930_000:]
    assert store.read("data", 5, 10) == DATA[5:15]
    assert store.read("data", 5, 0) == b""
    assert store.child("sub").read("a b+%41é.txt", 1, 2) == b"bc"
    assert {name: store.read_file(name) for name in FILES} == FILES
    assert [store.size(name) for name in FILES] == [len(data) for data in FILES.values()]


def test_ranges_may_overlap_and_come_in_any_order(store):
    offsets, sizes = [900_000, 0, 10, 10, 500_000, 5, 77], [100_000, 20, 5, 5, 1, 100, 0]
    assert store.read_ranges("data", offsets, sizes) == [DATA[o : o + s] for o, s in zip(offsets, sizes)]
    assert store.read_ranges("data", [], []) == []


def test_threads_do_not_disturb_each_other(store):
    offsets = range(0, 900_000, 23_000)
    with ThreadPoolExecutor(16) as pool:
        pieces = list(pool.map(lambda offset: store.read("data", offset, 50_000), offsets))
    assert pieces == [DATA[offset : offset + 50_000] for offset in offsets]


@pytest.mark.parametrize("name, offset", [("data", 999_995), ("data", 1_000_000), ("empty", 0)])
def test_reading_past_the_end_says_the_file_is_cut(store, name, offset):
    with pytest.raises(DamageError, match=f"{name}: the file is cut short"):
        store.read(name, offset, 10)


def test_missing_file_is_named(store):
    for read in (store.size, store.read_file, lambda name: store.read(name, 0, 1)):
        with pytest.raises(MissingFileError) as caught:
            read("absent")
        assert caught.value.file == store.url + ("/" if "://" in store.url else os.sep) + "absent"


def test_pickled_store_reads_the_same(store):
    assert pickle.loads(pickle.dumps(store.child("sub"))).read("a b+%41é.txt", 0, 3) == b"abc"


def test_listings_show_changes_made_by_others(target):
    other = pickle.loads(pickle.dumps(target))
    assert target.names() == []
    put(other, "b", b"12")
    put(other, "a/c/d", b"345")
    assert target.names() == ["a", "b"]
    before = target.walk()
    assert {name: entry.size for name, entry in before.items()} == {"a/c/d": 3, "b": 2}
    assert list(target.child("a").walk()) == ["c/d"]
    time.sleep(0.02)  # File times are coarse.
    put(other, "b", b"6789")
    assert (target.size("b"), target.read_file("b")) == (4, b"6789")
    assert target.walk()["b"].stamp != before["b"].stamp
    other.delete("b")
    other.delete("b")
    assert target.names() == ["a"]


@pytest.mark.parametrize("size", [0, 1000, s3.PART + 1000])
def test_file_appears_whole_or_not_at_all(target, size):
    data = (DATA * 9)[:size]
    put(target, "file", b"old")
    with pytest.raises(KeyboardInterrupt), target.create("file") as file:
        file.write(data)
        raise KeyboardInterrupt
    assert target.names() == ["file"]
    with target.create("file") as file:
        file.write(memoryview(data))
        assert file.tell() == size
        assert target.read_file("file") == b"old"
    assert target.read_file("file") == data
    assert target.names() == ["file"]


def test_second_writer_is_refused_until_the_first_is_done(target):
    other = pickle.loads(pickle.dumps(target))
    with target.lock():
        with pytest.raises(StorageError, match="another writer"), other.lock():
            pass
        put(target, "first", b"1")
    with other.lock():
        put(other, "second", b"2")
    assert {"first", "second"} <= set(target.names())


def test_local_store_keeps_few_files_open(tmp_path, monkeypatch):
    monkeypatch.setattr(local, "_descriptor_budget", lambda: 4)
    store = open_store(tmp_path)
    for number in range(20):
        put(store, str(number), bytes([number]))
    assert [store.read(str(number), 0, 1)[0] for number in range(20)] == list(range(20))
    assert len(local._open_files) <= 4


@pytest.mark.skipif(sys.platform == "win32", reason="making links needs a privilege")
def test_link_that_leads_nowhere_is_listed_and_named_when_read(tmp_path):
    links = {"a.jpg": "gone.jpg", "cats": "../gone", "loop": "loop"}
    for name, target in links.items():
        (tmp_path / name).symlink_to(target)
    store = open_store(tmp_path)
    assert store.walk() == dict.fromkeys(links, DANGLING)
    for name, target in links.items():
        for read in (store.read_file, store.size, lambda name: store.read(name, 0, 0)):
            with pytest.raises(MissingFileError, match=f"{name}: this is a link to {target}, which is not there"):
                read(name)


def test_paths_in_messages_use_one_separator(tmp_path):
    store = open_store(f"{tmp_path}/a/").child("b")
    assert store.path("c/d.jpg") == str(tmp_path / "a" / "b" / "c" / "d.jpg")


def test_closed_store_holds_no_file_and_can_read_again(folder):
    store = open_store(folder)
    for _ in range(2):
        assert store.read("data", 0, 9) == DATA[:9]
        (file,) = [file.raw for (owner, _), file in local._open_files.items() if owner is store._owner]
        store.close()
        assert file.closed


@pytest.mark.parametrize("number", [errno.EINVAL, errno.ENOTSUP, errno.ENOSYS, errno.EBADF, errno.EACCES, errno.EIO])
def test_sync_that_is_not_offered_does_not_fail_a_write_but_one_that_fails_does(tmp_path, monkeypatch, number):
    def fail(*arguments):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(os, "fsync", fail)
    if hasattr(os, "posix_fadvise"):
        monkeypatch.setattr(os, "posix_fadvise", fail)
    with pytest.raises(StorageError, match="output error") if number == errno.EIO else nullcontext():
        put(open_store(tmp_path), "file", DATA * 5)
    assert [file.stat().st_size for file in tmp_path.iterdir()] == ([] if number == errno.EIO else [5 * len(DATA)])


def test_importing_installs_no_hook():
    code = """if True:
        import atexit, os, sys, threading

        def note(*arguments, **options):
            if (caller := sys._getframe(1).f_globals["__name__"]).startswith("shardrec"):
                print(caller)

        atexit.register = sys.addaudithook = note
        if hasattr(os, "register_at_fork"):
            os.register_at_fork = note
        import shardrec.integrity.recovery, shardrec.storage.cache, shardrec.storage.network, shardrec.writer
        print("filelock" in sys.modules, threading.active_count())
    """
    assert python(code).communicate()[0] == "False 1\n"


def test_extra_s3_arguments_go_with_the_requests_that_take_them(bucket):
    extra = {"s3_additional_kwargs": {"StorageClass": "STANDARD_IA"}, "requester_pays": True}
    store = open_store(bucket.folder(), bucket.options | extra)
    put(store, "file", b"123")
    assert store.read("file", 1, 2) == b"23"
    sent = [(r.method, r.headers.get("x-amz-storage-class"), r.headers["x-amz-request-payer"]) for r in bucket.requests]
    assert sent == [("PUT", "STANDARD_IA", "requester"), ("GET", None, "requester")]


def test_file_url_is_a_local_folder(tmp_path):
    put(open_store((tmp_path / "a b").as_uri()), "file", b"1")
    assert (tmp_path / "a b" / "file").read_bytes() == b"1"


def test_importing_loads_no_network_library():
    code = "import sys, shardrec.storage; print(sys.modules.keys() & {'fsspec', 'aiohttp', 'asyncio'})"
    assert python(code).communicate()[0] == "set()\n"


@pytest.mark.parametrize(
    "scheme, module, extra", [("s3", "s3fs", "s3"), ("gs", "gcsfs", "gcs"), ("https", "aiohttp", "http")]
)
def test_missing_driver_names_its_extra(monkeypatch, scheme, module, extra):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(MissingExtraError, match=f"^[^\n]*'{extra}' extra.$"):
        open_store(f"{scheme}://127.0.0.1/folder")


@pytest.mark.parametrize(
    "url",
    [
        "unheard-of://user:hunter2@127.0.0.1/a",
        Path("s3://user:hunter2@bucket/a"),
        "s3://user:hunter2/x@bucket/a",
        "s3://bucket/a?token=hunter2",
    ],
)
def test_url_that_cannot_work_is_refused_without_being_echoed(url):
    with pytest.raises(UsageError) as caught:
        open_store(url)
    assert "hunter2" not in str(caught.value)


def test_http_is_for_reading_only(web):
    store = open_store(web.url)
    for attempt in (store.names, store.walk, lambda: put(store, "a", b""), lambda: store.lock().__enter__()):
        with pytest.raises(StorageError, match="HTTP"):
            attempt()
    assert web.requests == []


def test_a_read_is_one_get(served):
    store, server = served
    store.read("data", 100, 1000)
    store.read_file("empty")
    store.size("data")
    assert [request.method for request in server.requests] == ["GET"] * 3
    assert server.bytes_sent == 1001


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
    server.inject(fault, times=2)
    assert store.read("data", 1000, 200_000) == DATA[1000:201_000]
    assert len(server.requests) == 3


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
    assert len(server.requests) == 3


@pytest.mark.parametrize("offset", [0, 10])
def test_server_that_ignores_range_is_refused(served, offset):
    store, server = served
    server.inject("ignore-range")
    with pytest.raises(StorageError, match="ignores Range"):
        store.read("data", offset, 1000)
    assert store.read("sub/a b+%41é.txt", 0, 3) == b"abc"


def test_denial_is_not_retried(served):
    store, server = served
    server.inject("403")
    with pytest.raises(StorageError, match="access is denied"):
        store.read("data", 0, 10)
    assert len([request for request in server.requests if "X-Amz-Signature" not in request.query]) == 1
    assert len(server.requests) <= 2


def test_bucket_that_refuses_signed_links_is_read_without_them(bucket, folder):
    store = open_store(bucket.folder(folder), bucket.options | {"key": "no-links"})
    bucket.inject("403", path="X-Amz-Signature")
    assert [store.read("data", offset, 9) for offset in (0, 9)] == [DATA[:9], DATA[9:18]]
    assert ["X-Amz-Signature" in request.query for request in bucket.requests] == [True, False, False]


def test_credentials_in_an_http_url_are_sent_with_each_request(web):
    store = open_store(web.url.replace("://", "://user:p%40ss@") + "/?sig=a%2Fb&x=1", {"headers": {"X-Team": "7"}})
    assert store.child("sub").read("a b+%41é.txt", 0, 1) == b"a"
    assert store.size("data") == len(DATA)
    sent = {(r.query, r.headers["authorization"], r.headers["x-team"]) for r in web.requests}
    assert sent == {("sig=a%2Fb&x=1", "Basic dXNlcjpwQHNz", "7")}


def test_redirect_is_followed_with_its_range(web):
    web.redirects["/moved"] = "/data"
    assert open_store(web.url).read("moved", 7, 9) == DATA[7:16]


@pytest.mark.parametrize("fault", ["403", "404", "503", "drop", "cut", "ignore-range", "loop"])
@pytest.mark.parametrize("scheme", ["http", "s3"])
def test_credentials_reach_no_message(web, bucket, folder, monkeypatch, scheme, fault):
    monkeypatch.setattr(retry, "ATTEMPTS", 2)
    if scheme == "http":
        server, url, options = web, web.url + "?token=hunter2", None
    else:
        server, url, options = bucket, bucket.folder(folder), {"endpoint_url": bucket.url}
    store = open_store(url.replace("://", "://hunter3:hunter4@"), options)
    web.redirects["/data"] = "/data?token=hunter2"
    if fault != "loop" or scheme == "s3":
        web.redirects.clear()
        server.inject("400" if fault == "loop" else fault)
    with pytest.raises(StorageError) as caught:
        store.read("data", 5, 100)
    error = caught.value
    assert error.__cause__ is error.__context__ is None
    assert "hunter" not in str([traceback.format_exception(error), vars(error), store, store.child("a").url])
    assert "hunter" in str(server.requests[0])


def _read_in_child(store, results):
    results.put(store.read("data", 3, 20_000))


@pytest.mark.parametrize("method", [pytest.param("fork", marks=forks), "spawn"])
@pytest.mark.parametrize("kind", ["http", "cached"])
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
def test_forked_child_exits_quietly_and_leaves_its_parents_connections_working(bucket, folder):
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
    process = python(code, bucket.folder(folder), json.dumps(bucket.options), stderr=subprocess.PIPE)
    output, errors = process.communicate()
    assert output == "9 1000000\n" * 3
    assert [line for line in errors.splitlines() if "fork" not in line] == []


@pytest.mark.parametrize(
    "fault, method, path",
    [
        ("503", "POST", "uploads"),
        ("503", "PUT", "partNumber=1"),
        ("drop", "PUT", "partNumber=2"),
        ("lost-reply", "POST", "uploadId"),
    ],
)
def test_upload_survives_a_fault_at_each_step(make, bucket, fault, method, path):
    store = make("s3", full=False)
    bucket.inject(fault, times=1, method=method, path=path)
    put(store, "file", DATA * 9)
    assert any(request.fault for request in bucket.requests)
    assert store.read_file("file") == DATA * 9


def test_failed_upload_leaves_no_parts(make, bucket):
    store = make("s3", full=False)
    bucket.inject("403", path="partNumber=2")
    with pytest.raises(StorageError, match="file: access is denied"):
        put(store, "file", DATA * 9)
    assert store.names() == []
    prefix = store.url.rpartition("/")[2] + "/"
    assert "Uploads" not in bucket.client.list_multipart_uploads(Bucket=bucket.bucket, Prefix=prefix)


def test_upload_holds_only_a_few_parts(make, monkeypatch):
    async def call(self, method, Body=b"", **arguments):
        sent.append(len(Body))
        return {"UploadId": "1", "ETag": "1"}

    store, sent = make("s3", full=False), []
    monkeypatch.setattr(s3.S3Driver, "call", call)
    tracemalloc.start()
    with store.create("file") as file:
        for _ in range(300):
            file.write(DATA)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert sum(sent) == 300 * len(DATA)
    assert peak < 8 * s3.PART


def test_long_listing_is_followed_across_pages(make, monkeypatch):
    monkeypatch.setenv("MOTO_S3_DEFAULT_MAX_KEYS", "2")
    assert make("s3").walk().keys() == FILES.keys()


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
