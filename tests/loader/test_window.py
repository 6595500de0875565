"""`shuffle_window`: an order that can be read in blocks, and reading it that way."""

import numpy as np
import pytest
from builders import assert_same, photo, regions, written
from hypothesis import given
from hypothesis import strategies as st
from servers import HttpServer
from specimens import contents, hurt

import shardrec
from shardrec.dataset import view_of
from shardrec.loader.plan import Plan
from shardrec.transforms import RandomCrop

COUNT, WINDOW = 4001, 2100


def global_batches(plan, epoch=0):
    steps = [[plan.step(epoch, step, rank) for rank in range(plan.world_size)] for step in range(len(plan))]
    return [np.concatenate([own.positions[own.valid] for own in step]) for step in steps]


@given(st.integers(1, 700), st.integers(1, 4), st.integers(12, 900), st.sampled_from(["short", "pad"]), st.booleans())
def test_each_sample_comes_once_in_an_order_that_ignores_the_ranks(size, each, window, tail, bucketed):
    shapes = np.random.default_rng(size).integers(1, 9, (size, 2))
    options = {"shuffle": True, "shuffle_window": window, "tail": tail, "buckets": 3 if bucketed else None}
    one, three = (Plan(size, each * 3 // ranks, ranks, shapes=shapes, **options) for ranks in (1, 3))
    order = np.concatenate(global_batches(one))
    assert sorted(order) == list(range(size)) and len(one) == len(three)
    assert np.concatenate(global_batches(three)).tolist() == order.tolist()


def test_batches_of_data_stored_by_class_are_as_mixed_as_random_ones():
    plan = Plan(100_003, 64, shuffle=True, shuffle_window=10_000, tail="drop")
    first, second = (np.stack(global_batches(plan, epoch)) for epoch in (0, 1))
    classes = first // 1000
    by_chance = 100 * (1 - 0.99**64)
    assert np.mean([len(set(batch)) for batch in classes]) > 0.98 * by_chance
    assert min(len(set(batch)) for batch in classes) > 0.7 * by_chance
    assert np.bincount(classes[:140].ravel()).min() > 40  # About 90 of each class are in the first window.
    assert abs(np.corrcoef(first.ravel(), second.ravel())[0, 1]) < 0.1
    assert len(set(first.ravel()) ^ set(second.ravel())) > 35  # Each epoch drops others.


def test_nearly_every_batch_is_of_one_bucket():
    shapes = np.column_stack([np.full(50_000, 100), np.random.default_rng(0).choice([50, 100, 150, 200], 50_000)])
    plan = Plan(50_000, 16, 2, shuffle=True, shuffle_window=10_000, buckets=4, shapes=shapes)
    mixed = [len(set(shapes[batch, 1])) > 1 for batch in global_batches(plan)]
    assert sum(mixed) <= 5 * 3 + 1  # The leftovers of four buckets fill three batches at most in each of five windows.


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path, rng = tmp_path_factory.mktemp("window"), np.random.default_rng(0)
    pictures = [{"image": photo(4, 4 + width), "mask": regions(4, 4 + width)} for width in range(3)]
    samples = (pictures[rng.integers(3)] | {"blob": rng.bytes(3000), "empty": b""} for _ in range(COUNT))
    schema = {"image": shardrec.Image(), "mask": shardrec.Mask(ignore=255), "empty": bytes, "blob": bytes}
    written(path, schema, samples, shard_bytes=4 << 20)
    return path


def loader(ds, batch_size=64, **options):
    return shardrec.Loader(ds, batch_size, **{"shuffle": True, "shuffle_window": WINDOW, **options})


def nothing_is_held(ds):
    return not any(shard.held for index in view_of(ds).catalog.indexes for shard in index.shards)


@pytest.mark.parametrize("options", [{}, {"buckets": 3}, {"shuffle": False, "batch_size": 32}])
def test_four_ranks_fetch_about_one_copy_in_few_requests(folder, monkeypatch, options):
    monkeypatch.setattr("shardrec.storage.remote.RemoteStore.gap", 10_000)  # As small beside a sample as with photos.
    local, seen = shardrec.open(folder), []
    with HttpServer(folder) as server:
        ds = shardrec.open(server.url)
        for rank in range(4):
            for batch in loader(ds, **{"batch_size": 16, **options}, rank=rank, world_size=4):
                seen += batch["index"].tolist()
                assert batch["blob"][0] == local[int(batch["index"][0])]["blob"]
    assert sorted(seen) == list(range(COUNT)) and nothing_is_held(ds)
    assert server.bytes_sent < 1.2 * sum(map(len, contents(folder).values()))
    assert len(server.requests) < COUNT / (10 if "buckets" in options else 20)


def test_batches_equal_those_read_singly_and_resume_on_other_ranks(folder):
    ds, crop = shardrec.open(folder), RandomCrop(3, max_class_share=0.9)
    whole = loader(ds, transform=crop)
    batches = iter(whole)
    for step in range(40):
        assert_same(next(batches), whole[0, step])
    halves = [loader(ds, 32, transform=crop, rank=rank, world_size=2) for rank in range(2)]
    for half in halves:
        half.load_state_dict(whole.state_dict())
    for batch, first, second in zip(batches, *halves, strict=True):
        np.testing.assert_array_equal(batch["image"], np.concatenate([first["image"], second["image"]]))
    with pytest.raises(shardrec.UsageError, match="shuffle_window was 2100"):
        loader(ds, transform=crop, shuffle_window=None).load_state_dict(whole.state_dict())


def test_memory_is_one_window_and_is_freed_when_a_loop_is_left(folder):
    ds, most = shardrec.open(folder).select("blob"), 0
    shards = view_of(ds).catalog.indexes[0].shards
    for _ in loader(ds, 16, shuffle_window=800, threads=1):
        most = max(most, sum(len(shard.held) for shard in shards))
    assert 400 < most < 1.2 * 800
    next(iter(loader(ds)))
    assert nothing_is_held(ds)


def test_tf_data_reads_in_blocks_in_each_epoch(folder):
    tf = pytest.importorskip("shardrec.tf")
    with HttpServer(folder) as server:
        data = tf.dataset(shardrec.open(server.url), batch_size=64, shuffle=True, shuffle_window=WINDOW)
        orders = [np.concatenate([batch["index"] for batch in data]) for _ in range(2)]
    expected = loader(shardrec.open(folder).select())
    assert [order.tolist() for order in orders] == [[i for batch in expected for i in batch["index"]] for _ in range(2)]
    assert len(server.requests) < 2 * COUNT / 10


def test_damaged_sample_in_a_block_is_named_or_filled(tmp_path):
    ds = written(tmp_path, {"text": str}, [{"text": f"text {number}"} for number in range(100)])
    hurt(tmp_path, "42", "text")
    with pytest.raises(shardrec.DamageError, match="sample '42'"):
        list(loader(ds, 10))
    filled = loader(ds, 10, on_damage="fill")
    assert sum(batch["valid"].sum() for batch in filled) == 99 and list(filled.damaged) == ["42"]


@pytest.mark.parametrize(
    "options, words",
    [({"weights": [1] * COUNT}, "weights"), ({"max_pixels": 999}, "max_pixels"), ({"shuffle_window": 8}, "one step")],
)
def test_options_that_cannot_be_read_in_blocks_are_refused(folder, options, words):
    with pytest.raises(shardrec.UsageError, match=words):
        loader(shardrec.open(folder), **options)


def test_window_larger_than_the_machines_memory_is_refused(folder, monkeypatch):
    monkeypatch.setattr("os.sysconf", lambda name: 1000, raising=False)
    with pytest.raises(shardrec.UsageError, match="smaller window"):
        loader(shardrec.open(folder))
