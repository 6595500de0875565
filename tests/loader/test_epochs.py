from itertools import islice

import numpy as np
import pytest
from builders import photo, regions, written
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


@given(size=st.integers(1, 23), options=PLANS)
def test_ranks_take_equal_steps_and_every_sample_once(ds, size, options):
    together = options["batch_size"] * options["world_size"]
    assume(options["tail"] != "drop" or size >= together)
    loaders = [Loader(ds[:size].select("label"), rank=rank, **options) for rank in range(options["world_size"])]
    batches = [list(loader) for loader in loaders]
    steps = size // together if options["tail"] == "drop" else -(-size // together)
    assert {len(own) for own in batches} == {len(loader) for loader in loaders} == {steps}
    seen = [label for own in batches for batch in own for label in batch["label"][batch["valid"]].tolist()]
    assert len(seen) == len(set(seen)) == min(size, steps * together)


def test_a_pass_advances_the_epoch_and_a_peek_does_not(ds):
    reference = Loader(ds, 4, shuffle=True)
    epochs = [order(reference) for _ in range(3)]
    assert len(set(map(tuple, epochs))) == 3
    loader = Loader(ds, 4, shuffle=True)
    next(iter(loader))
    assert order(loader) == epochs[0]
    list(islice(loader, 2))
    assert order(loader) == epochs[2]
    loader.set_epoch(1)
    assert order(loader) == order(loader) == epochs[1]


def test_a_pixel_budget_bounds_every_padded_batch(ds):
    batches = list(Loader(ds, 16, max_pixels=12_000, pad_multiple=8, shuffle=True, transform=RandomScale(0.5, 1.2)))
    assert max(batch["mask"].size for batch in batches) <= 12_000
    assert sorted(order(batches)) == list(range(23))


def test_weights_mix_datasets(ds):
    mixed = shardrec.concat([ds[:20], ds[20:]]).select("label")
    drawn = np.array(order(Loader(mixed, 10, weights=[1 / 20] * 20 + [1 / 3] * 3, epoch_size=120)))
    assert ((drawn < 20).sum(), (drawn >= 20).sum()) == (60, 60)


def test_several_processes_must_know_their_rank(ds, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(UsageError, match="WORLD_SIZE=2"):
        Loader(ds, 4)
    assert len(Loader(ds, 4, rank=1, world_size=2)) == 3


def test_options_cannot_change_after_building(ds):
    with pytest.raises(UsageError, match="shuffle is fixed"):
        Loader(ds).shuffle = True
