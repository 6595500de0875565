"""What every store promises."""

import errno
import os
import pickle
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path

import pytest
from stores import DATA, FILES, put, python

from shardrec.errors import DamageError, MissingExtraError, MissingFileError, StorageError, UsageError
from shardrec.storage import DANGLING, local, open_store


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


@pytest.mark.parametrize("size", [0, 1000, 17_000_000])
def test_file_appears_whole_or_not_at_all(target, size):
    data = (DATA * 17)[:size]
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


def test_file_url_is_a_local_folder(tmp_path):
    put(open_store((tmp_path / "a b").as_uri()), "file", b"1")
    assert (tmp_path / "a b" / "file").read_bytes() == b"1"


def test_importing_loads_no_network_library():
    code = "import sys, shardrec.storage; print(sys.modules.keys() & {'fsspec', 'aiohttp', 'asyncio', 'tenacity'})"
    assert python(code).communicate()[0] == "set()\n"


@pytest.mark.parametrize(
    "scheme, module, extra",
    [
        ("s3", "s3fs", "s3"),
        ("gs", "gcsfs", "gcs"),
        ("https", "aiohttp", "http"),
        ("az", "adlfs", "azure"),
        ("hf", "huggingface_hub", "hf"),
    ],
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
        "abfs://container:hunter2@account.dfs.core.windows.net/a",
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
