import json
import pickle
from itertools import islice

import numpy as np
import pytest
from builders import assert_same, photo, regions, written
from hypothesis import assume, given
from hypothesis import strategies as st

import shardrec
from shardrec import Boxes, Image, Label, Labels, Loader, Mask, UsageError
from shardrec.transforms import RandomCrop, RandomFlip, RandomScale

SCHEMA = {
    "image": Image(),
    "mask": Mask(ignore=255),
    "boxes": Boxes(),
    "labels": Labels(),
    "label": Label(),
    "note": str,
}


AUGMENT = [RandomScale(0.7, 1.5), RandomCrop(24, 24), RandomFlip()]


def sample(i):
    size = 20 + i * 7 % 30, 20 + i * 11 % 40
    objects = {"boxes": np.float32([[1, 2, 15, 18]] * (i % 4)).reshape(-1, 4), "labels": np.full(i % 4, i)}
    return {
        "key": f"s{i}",
        "image": photo(*size, seed=i),
        "mask": regions(*size, seed=i),
        **objects,
        "label": i,
        "note": f"n{i}",
    }


@pytest.fixture(scope="module")
def ds(tmp_path_factory):
    return written(tmp_path_factory.mktemp("ds"), SCHEMA, map(sample, range(23)), shard_bytes=20_000)


def order(loader):
    return [i for batch in loader for i in batch["index"].tolist()]


PLANS = st.fixed_dictionaries(
    {
        "batch_size": st.integers(1, 6),
        "world_size": st.integers(1, 4),
        "shuffle": st.booleans(),
        "tail": st.sampled_from(["short", "pad", "drop"]),
        "buckets": st.sampled_from([None, 2, 4]),
    }
)


@given(options=PLANS)
def test_resume_from_every_step(ds, options):
    assume(options["batch_size"] * options["world_size"] <= 23)

    def make():
        return Loader(ds.select("label"), rank=0, transform=AUGMENT, **options)

    original = make()
    run, states = [], [original.state_dict()]
    for _ in range(2):
        for batch in original:
            run.append(batch)
            states.append(json.loads(json.dumps(original.state_dict())))
    for done, state in enumerate(states[:-1]):
        resumed = make()
        resumed.load_state_dict(state)
        rest = list(resumed)
        assert len(rest) == len(resumed) - done % len(resumed)
        for got, expected in zip(rest, run[done:]):
            assert_same(got, expected)


def test_resume_on_more_ranks_gives_the_same_pixels_and_skips_reading(ds, monkeypatch):
    one = Loader(ds, 6, shuffle=True, transform=AUGMENT)
    batches = iter(one)
    next(batches), next(batches)
    state, expected = one.state_dict(), [image for batch in batches for image in batch["image"]]
    read, real = [], shardrec.dataset.reader.Reader.sample
    monkeypatch.setattr(shardrec.dataset.reader.Reader, "sample", lambda *a: read.append(a[1]) or real(*a))
    ranks = [Loader(ds, 2, shuffle=True, transform=AUGMENT, rank=rank, world_size=3) for rank in range(3)]
    for loader in ranks:
        loader.load_state_dict(state)
    got = [image for step in zip(*ranks) for batch in step for image in batch["image"][batch["valid"]]]
    assert np.array_equal(got, expected)
    assert len(read) == 23 - 12


@pytest.mark.parametrize(
    "change", [{"seed": 1}, {"batch_size": 5}, {"tail": "drop"}, {"transform": RandomFlip()}, {"buckets": 2}]
)
def test_state_of_another_loader_is_refused(ds, change):
    state = Loader(ds, 4).state_dict()
    with pytest.raises(UsageError, match=next(iter(change))):
        Loader(ds, **{"batch_size": 4} | change).load_state_dict(state)
    with pytest.raises(UsageError, match="dataset"):
        Loader(ds[::-1], 4).load_state_dict(state)


def test_set_epoch_keeps_a_loaded_state_of_that_epoch(ds):
    first = Loader(ds, 4, shuffle=True)
    first.set_epoch(3)
    whole = order(first)
    list(islice(first, 2))
    second = pickle.loads(pickle.dumps(Loader(ds, 4, shuffle=True)))
    second.load_state_dict(first.state_dict())
    second.set_epoch(3)
    assert (order(second), order(second)) == (whole[8:], whole)


def test_state_from_the_end_of_a_set_epoch_leaves_one_empty_pass(ds):
    first, second = (Loader(ds.select("label"), 4, transform=RandomScale(low, 2)) for low in (1, np.float32(1)))
    first.set_epoch(0), second.set_epoch(0)
    list(first)
    second.load_state_dict(first.state_dict())
    assert [len(list(second)) for _ in range(2)] == [0, 6]
