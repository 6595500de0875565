import pickle
import sys
from dataclasses import fields
from itertools import islice
from types import SimpleNamespace

import numpy as np
import pytest
from builders import assert_same
from hypothesis import assume, given
from hypothesis import strategies as st
from plans import PLANS, of_mixed_sizes, order

import shardrec
from shardrec import Loader, UsageError
from shardrec.transforms import RandomCrop, RandomScale


@pytest.fixture(scope="module")
def ds(tmp_path_factory):
    return of_mixed_sizes(tmp_path_factory.mktemp("ds"))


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


def test_on_several_ranks_a_pass_after_an_unfinished_one_is_refused_unless_the_epoch_is_set(ds):
    loader = Loader(ds, 2, shuffle=True, rank=0, world_size=2)
    epochs = [order(loader.steps(3)[first : first + 6]) for first in (0, 6, 12)]
    for step, _ in enumerate(islice(loader, 6)):  # It never asks for a seventh.
        next(iter(loader))
        assert loader.epoch == (step == 5)
    assert order(islice(loader, 2)) == epochs[1][:4]
    assert loader.epoch == 1
    with pytest.raises(UsageError, match=r"(?s)stopped in mid-epoch.*set_epoch.*loader\.steps\(\)"):
        order(loader)
    loader.load_state_dict(loader.state_dict() | {"step": 2})
    assert order(loader) == epochs[1][4:]
    for epoch in range(3):
        loader.set_epoch(epoch)
        assert order(islice(loader, 2)) == epochs[epoch][:4]


def test_a_long_peek_on_one_of_several_ranks_keeps_a_loaded_state_of_the_set_epoch(ds):
    loader = Loader(ds, 2, shuffle=True, rank=0, world_size=2)
    loader.load_state_dict(loader.state_dict() | {"step": 2})
    loader.set_epoch(0)
    list(islice(loader, 2))
    assert order(loader) == order(loader.steps(1)[2:])


def test_ranks_in_the_stored_order_may_stop_early(ds):
    loader = Loader(ds, 2, rank=1, world_size=2)
    assert [order(islice(loader, 2)) for _ in range(2)] == [[2, 3, 6, 7]] * 2


def test_a_pixel_budget_bounds_every_padded_batch(ds):
    batches = list(Loader(ds, 16, max_pixels=12_000, pad_multiple=8, shuffle=True, transform=RandomScale(0.5, 1.2)))
    assert max(batch["image"][..., 0].size for batch in batches) <= 12_000
    assert sorted(order(batches)) == list(range(23))


def test_weights_mix_datasets(ds):
    mixed = shardrec.concat([ds[:20], ds[20:]]).select("label")
    drawn = np.array(order(Loader(mixed, 10, weights=[1 / 20] * 20 + [1 / 3] * 3, epoch_size=120)))
    assert ((drawn < 20).sum(), (drawn >= 20).sum()) == (60, 60)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("WORLD_SIZE", "2"),
        ("SLURM_STEP_NUM_TASKS", "8"),
        ("OMPI_COMM_WORLD_SIZE", "4"),
        ("TF_CONFIG", '{"cluster": {"chief": ["127.0.0.1:1"], "worker": ["127.0.0.1:2"]}}'),
    ],
)
def test_one_of_several_processes_never_assumes_it_is_alone(ds, monkeypatch, name, value):
    early = Loader(ds)
    monkeypatch.setenv(name, value)
    for use in lambda: Loader(ds), lambda: list(early):
        with pytest.raises(UsageError, match=f"{name}.* shows several processes"):
            use()
    assert (len(Loader(ds, rank=1, world_size=2)), len(Loader(ds, world_size=1))) == (12, 23)


@pytest.mark.parametrize("options", [{"rank": 0}, {"rank": 2, "world_size": 2}, {"rank": "0", "world_size": "2"}])
def test_a_rank_must_be_one_of_the_world(ds, options):
    with pytest.raises(UsageError, match="rank"):
        Loader(ds, **options)


def test_a_process_group_that_starts_later_gives_the_rank_unless_a_state_was_loaded(ds, monkeypatch):
    early, alone, resumed = Loader(ds, 4), Loader(ds, 4, world_size=1), Loader(ds, 4)
    resumed.load_state_dict(early.state_dict() | {"step": 2})
    answers = {"is_available": True, "is_initialized": True, "get_rank": 1, "get_world_size": 2}
    group = SimpleNamespace(**{name: lambda answer=answer: answer for name, answer in answers.items()})
    monkeypatch.setitem(sys.modules, "torch.distributed", group)
    assert order(early) == [4, 5, 6, 7, 12, 13, 14, 15, 20, 21, 22]
    assert (early.rank, early.world_size, len(alone)) == (1, 2, 6)
    with pytest.raises(UsageError, match="before the process group"):
        len(resumed)


def test_nine_samples_on_two_ranks_need_no_filler(ds):
    labels = [[batch["label"].tolist() for batch in Loader(ds[:9], 4, rank=rank, world_size=2)] for rank in range(2)]
    assert labels == [[[0, 1, 2], [5, 6]], [[3, 4], [7, 8]]]


def test_a_peek_at_an_epoch_of_one_step_does_not_use_it_up(ds):
    loader = Loader(ds, 23)
    next(iter(loader))
    assert loader.epoch == 0
    list(loader)
    assert loader.epoch == 1


def test_steps_are_the_batches_of_consecutive_epochs_in_any_order(ds):
    loader = Loader(ds, 5, shuffle=True, transform=RandomCrop(9, 9), rank=1, world_size=2)
    steps, endless = pickle.loads(pickle.dumps(loader.steps(2))), loader.steps()
    from_steps = [steps[number] for number in range(6)[::-1]][::-1], list(steps), list(endless[:6])
    assert loader.epoch == loader.state_dict()["step"] == 0
    expected = [*loader, *loader]
    for batches in from_steps:
        for batch, wanted in zip(batches, expected, strict=True):
            assert_same(batch, wanted)
    assert_same(steps[-1], expected[5])
    assert_same(next(iter(endless[3 * 10**9 + 2 :])), loader[10**9, 2])
    assert (len(endless), len(Loader(ds[:0]).steps()), repr(steps)) == (sys.maxsize, 0, repr(loader.steps(2)))
    with pytest.raises(IndexError, match="no step 6"):
        steps[6]


def test_a_batch_sampler_refuses_to_leave_a_rank_without_samples(ds):
    with pytest.raises(UsageError, match="empty batch"):
        Loader(ds, 1, rank=0, world_size=2).batch_sampler()


def test_options_cannot_change_after_building(ds):
    with pytest.raises(UsageError, match="shuffle is fixed"):
        Loader(ds).shuffle = True


def test_a_loader_shows_only_its_options_and_documented_names(ds):
    shown = {name for name in dir(Loader(ds)) if not name.startswith("_")} - {option.name for option in fields(Loader)}
    assert shown == {
        "batch_sampler",
        "damaged",
        "epoch",
        "load_state_dict",
        "sampler",
        "set_epoch",
        "state_dict",
        "steps",
    }
