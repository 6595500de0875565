import json
import pickle
from itertools import chain, islice, product

import numpy as np
import pytest
from builders import assert_same
from golden.make_loader_states import CASES, GOLDEN, keys, loaders
from hypothesis import assume, given
from plans import PLANS, of_mixed_sizes, order

from shardrec import Loader, UsageError
from shardrec.transforms import RandomCrop, RandomFlip, RandomScale

AUGMENT = [RandomScale(0.7, 1.5), RandomCrop(24, 24), RandomFlip()]


@pytest.fixture(scope="module")
def ds(tmp_path_factory):
    return of_mixed_sizes(tmp_path_factory.mktemp("ds"))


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


def test_resume_on_more_ranks_gives_the_same_pixels_and_skips_reading(ds):
    one = Loader(ds, 6, shuffle=True, transform=AUGMENT)
    batches = iter(one)
    next(batches), next(batches)
    state, expected = one.state_dict(), [image for batch in batches for image in batch["image"]]
    read = []
    options = {"shuffle": True, "transform": AUGMENT, "map": lambda sample, rng: read.append(1) or sample}
    ranks = [Loader(ds, 2, rank=rank, world_size=3, **options) for rank in range(3)]
    for loader in ranks:
        loader.load_state_dict(state)
    got = [image for step in zip(*ranks) for batch in step for image in batch["image"][batch["valid"]]]
    assert np.array_equal(got, expected)
    assert len(read) == 23 - 12


@pytest.mark.parametrize(
    "change",
    [
        {"seed": 1},
        {"batch_size": 5},
        {"tail": "drop"},
        {"transform": RandomFlip()},
        {"buckets": 2},
        {"shuffle": True},
        {"max_pixels": 9999},
        {"weights": [1] * 23},
    ],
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


def test_a_state_after_a_peek_skips_nothing(ds):
    loader = Loader(ds, 4, shuffle=True)
    for _ in range(2):
        before = loader.state_dict()
        next(iter(loader))
        assert loader.state_dict() == before
        resumed = Loader(ds, 4, shuffle=True)
        resumed.load_state_dict(before)
        next(iter(resumed))
        assert order(resumed) == order(loader)


def test_a_state_under_a_pixel_budget_covers_the_padding(ds):
    def make(**options):
        return Loader(ds, 16, max_pixels=20_000, **options)

    state = make(pad_to=(64, 64)).state_dict()
    for options in {}, {"pad_to": (64, 90)}, {"pad_to": (64, 64), "pad_multiple": 48}:
        with pytest.raises(UsageError, match=r"pad_to|max_pixels"):
            make(**options).load_state_dict(state)
    make(pad_to=(64, 64)).load_state_dict(state)
    Loader(ds, 4, buckets=2, pad_to=(64, 64)).load_state_dict(Loader(ds, 4, buckets=2).state_dict())


@pytest.mark.parametrize("change", [{"step": 7}, {"step": -1}, {"epoch": None}, {"step": 5, "last_size": 0}])
def test_a_state_that_names_no_step_is_refused(ds, change):
    loader = Loader(ds, 4)
    for state in loader.state_dict() | change, {"model": 1}, None:
        with pytest.raises(UsageError, match=r"state|whole number"):
            loader.load_state_dict(state)


@pytest.mark.parametrize("size", [13, 14, 15, 17])
@pytest.mark.parametrize("tail", ["short", "pad"])
def test_any_number_of_ranks_carries_on_from_any_step_of_any_other(ds, size, tail):
    def ranks(count, state=None):
        options = {"shuffle": True, "tail": tail, "world_size": count}
        made = [Loader(ds[:size].select("label"), 6 // count, rank=rank, **options) for rank in range(count)]
        for loader in made if state else ():
            loader.load_state_dict(state)
        return made

    whole, second_epoch = (keys(ranks(1)[0].steps(2)[first : first + 3]) for first in (0, 3))
    for first, second in product([1, 2, 3, 6], repeat=2):
        before, seen = ranks(first), []
        for batches in islice(zip(*before), 2):
            seen += keys(batches)
            # A job that is stopped again at once saves the state that it loaded.
            after = ranks(second, ranks(3, before[0].state_dict())[0].state_dict())
            assert seen + keys(chain(*zip(*after, strict=True))) == whole
            assert keys(chain(*zip(*after))) == second_epoch


@pytest.mark.parametrize("name", CASES)
def test_a_state_of_the_first_release_carries_on_through_its_epoch(name):
    steps = json.loads((GOLDEN / "loader_states.json").read_text())[name]
    *_, global_batch_size, usual_world_size, options = CASES[name]
    world_sizes = [usual_world_size] if "max_pixels" in options else {1, 2, usual_world_size, global_batch_size}
    for world_size, done in product(world_sizes, range(1, len(steps) + 1)):
        ranks = loaders(name, world_size)
        for loader in ranks:
            loader.load_state_dict(steps[done - 1]["state"])
            loader.set_epoch(1)
        assert keys(chain(*zip(*ranks, strict=True))) == [key for step in steps[done:] for key in step["keys"]]
