"""The disk cache, over a server that counts."""

import errno
import multiprocessing
import random
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from servers import HttpServer, impatient
from specimens import check_sample, write

import shardrec
from shardrec.errors import DamageError, StorageError, UsageError
from shardrec.storage import Cache, cache, cache_folder, open_store

BLOCK, SAMPLE, SAMPLES = 200_000, 70_000, 43
DATA = random.Random(0).randbytes(SAMPLE * SAMPLES)


@pytest.fixture
def server(tmp_path, monkeypatch):
    impatient(monkeypatch)
    monkeypatch.setattr(cache, "BLOCK", BLOCK)
    for name in "ab":
        (tmp_path / name).mkdir()
        (tmp_path / name / "shard").write_bytes(DATA)
    with HttpServer(tmp_path) as server:
        yield server


@pytest.fixture
def cached(server, tmp_path):
    return lambda limit=1e7, name="a": open_store(f"{server.url}/{name}", cache=Cache(tmp_path / "cache", limit))


def entries(tmp_path):
    return sorted((tmp_path / "cache").glob("*/entries/*"))


def used(tmp_path):
    return sum(path.stat().st_size for path in (tmp_path / "cache").rglob("*") if path.is_file())


def epoch(store, seed):
    """Reads a small head and a random part of each sample, in random order."""
    rng = random.Random(seed)
    starts = rng.sample(range(0, len(DATA), SAMPLE), SAMPLES)
    ranges = [(start, start + rng.randrange(SAMPLE - 10_000)) for start in starts]

    def read(offsets):
        assert store.read_ranges("shard", offsets, (100, 10_000)) == [
            DATA[offsets[0] :][:100],
            DATA[offsets[1] :][:10_000],
        ]

    assert store.size("shard") == len(DATA)
    with ThreadPoolExecutor(16) as pool:
        list(pool.map(read, ranges))


def test_second_epoch_costs_no_requests_though_its_ranges_differ(server, cached):
    epoch(cached(), 0)
    assert server.bytes_sent <= len(DATA) + 1
    server.reset()
    epoch(cached(), 1)
    assert cached().read("shard", 0, len(DATA)) == DATA
    assert server.requests == []


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.parametrize("limit", [1e7, 1.5e6])
def test_processes_share_one_copy_and_one_limit(server, cached, tmp_path, limit):
    server.delay = 0.01
    ranks = [multiprocessing.get_context("fork").Process(target=epoch, args=(cached(limit), n)) for n in range(3)]
    for rank in ranks:
        rank.start()
    for rank in ranks:
        rank.join()
    assert [rank.exitcode for rank in ranks] == [0, 0, 0]
    assert 1e6 < used(tmp_path) <= limit
    blocks = {f"bytes={start}-{start + BLOCK - 1}" for start in range(0, len(DATA), BLOCK)}
    fetched = [request.headers["range"] for request in server.requests if request.headers["range"] in blocks]
    assert len(fetched) == len(set(fetched)) >= 5


def test_dataset_over_the_limit_stays_within_it_and_still_gains(server, cached, tmp_path):
    epoch(open_store(f"{server.url}/a"), 1)
    uncached = len(server.requests), server.bytes_sent
    epoch(cached(1.7e6), 0)
    kept = entries(tmp_path)
    server.reset()
    epoch(cached(1.7e6), 1)
    assert len(server.requests) < 0.65 * uncached[0]
    assert server.bytes_sent < 0.65 * uncached[1]
    assert entries(tmp_path) == kept
    assert used(tmp_path) <= 1.7e6


def test_earlier_dataset_makes_way_for_a_later_one(server, cached, tmp_path):
    (tmp_path / "cache").mkdir()
    (tmp_path / "cache" / "notes").write_text("mine")
    epoch(cached(4e6, "a"), 0)
    epoch(cached(4e6, "b"), 0)
    server.reset()
    epoch(cached(4e6, "b"), 1)
    assert server.requests == []
    assert used(tmp_path) <= 4e6
    assert (tmp_path / "cache" / "notes").read_text() == "mine"


def test_datasets_read_together_do_not_evict_each_other(server, cached, tmp_path):
    stores = cached(4e6, "a"), cached(4e6, "b")
    for store in stores:
        epoch(store, 0)
    kept = entries(tmp_path)
    for store in stores:
        store._disk._no_room = (0, 0)
        epoch(store, 1)
    assert entries(tmp_path) == kept


def test_long_idle_files_of_the_same_folder_make_way(server, cached, tmp_path, monkeypatch):
    (tmp_path / "a" / "replaced").write_bytes(DATA)
    cached(4e6).read("replaced", 0, len(DATA))
    now = time.time
    monkeypatch.setattr(time, "time", lambda: now() + 86_400)
    epoch(cached(4e6), 0)
    server.reset()
    epoch(cached(4e6), 1)
    assert server.requests == []


def test_lower_limit_takes_effect(cached, tmp_path):
    epoch(cached(), 0)
    epoch(cached(1e6, "b"), 0)
    assert used(tmp_path) <= 1e6


@pytest.mark.parametrize(
    "spoil",
    [
        lambda data, other: data[: len(data) // 2],
        lambda data, other: bytes(len(data)),
        lambda data, other: data if len(data) < 99 else data[:99] + bytes(b ^ 1 for b in data[99:]),
        lambda data, other: other,
    ],
    ids=["cut", "unwritten", "flipped", "swapped"],
)
def test_damaged_entries_are_fetched_again(server, tmp_path, spoil):
    write(tmp_path / "data", range(4))

    def read_all():
        dataset = shardrec.open(f"{server.url}/data", cache=Cache(tmp_path / "cache", 1e7))
        for number in range(4):
            check_sample(dataset[f"k{number}"], number)

    read_all()
    contents = [path.read_bytes() for path in entries(tmp_path)]
    for path, data, other in zip(entries(tmp_path), contents, contents[1:] + contents[:1]):
        path.write_bytes(spoil(data, other))
    next((tmp_path / "cache").glob("*/tally")).write_bytes(b"\xff")
    read_all()
    server.reset()
    read_all()
    assert [request.path for request in server.requests] == ["/data/manifest.json"]


def test_wrong_reply_can_be_forgotten(server, cached):
    server.inject("flip", times=1, skip=1)
    assert cached().read("shard", 0, BLOCK) != DATA[:BLOCK]
    cached().forget("shard")
    assert cached().read("shard", 0, BLOCK) == DATA[:BLOCK]


def test_failed_fetch_is_not_kept(server, cached):
    store = cached()
    server.inject("cut", skip=1)
    with pytest.raises(StorageError, match="gave up"):
        store.read("shard", 0, 10)
    server.reset()
    assert store.read("shard", BLOCK - 10, 10) == DATA[BLOCK - 10 : BLOCK]


def test_cut_file_reads_once_it_is_copied_again(cached, tmp_path):
    (tmp_path / "a" / "shard").write_bytes(DATA[:1000])
    with pytest.raises(DamageError, match="cut short"):
        cached().read("shard", 900, 200)
    assert cached().size("shard") == 1000
    (tmp_path / "a" / "shard").write_bytes(DATA)
    assert cached().read("shard", 900, 200) == DATA[900:1100]
    assert cached().size("shard") == len(DATA)


def test_whole_files_are_never_cached(cached, tmp_path):
    store = cached()
    for content in (b"old", b"new"):
        (tmp_path / "a" / "manifest").write_bytes(content)
        assert store.read_file("manifest") == content


def test_full_disk_only_stops_the_caching(server, cached, tmp_path, monkeypatch):
    def fail(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(cache_folder.CacheFolder, "_write", fail)
    epoch(cached(), 0)
    assert entries(tmp_path) == []
    assert server.bytes_sent < len(DATA)


def test_unusable_folder_is_named(cached, tmp_path):
    (tmp_path / "cache").write_text("a file")
    with pytest.raises(StorageError, match="shardrec-cache: the cache cannot be written"):
        cached().read("shard", 0, 1)


@pytest.mark.parametrize("folder, limit", [("a", 0), ("a", "50GB"), ("a", float("nan")), (None, 1), ("s3://b/c", 1)])
def test_bad_options_are_refused(folder, limit):
    with pytest.raises(UsageError):
        Cache(folder, limit)
