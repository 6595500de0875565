import itertools
import pickle
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest
import torch
from builders import photo, written
from framework_data import (
    EVERY_TYPE,
    PATIENCE,
    damaged,
    error_without,
    every_type,
    fail_on_n5,
    numbered,
    our_threads,
)
from torch.utils.data import DataLoader

import shardrec as sr
import shardrec.torch
from shardrec.transforms import RandomCrop, RandomFlip, RandomScale

AUGMENT = [RandomScale(0.5, 2), RandomCrop(16, 24), RandomFlip()]


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    return written(tmp_path_factory.mktemp("mixed"), EVERY_TYPE, map(every_type, range(7)))


@pytest.fixture(scope="module")
def many(tmp_path_factory):
    return numbered(tmp_path_factory.mktemp("many"), 200)


def assert_same(value, expected):
    if isinstance(expected, np.ndarray):
        np.testing.assert_array_equal(value.numpy(), expected, strict=True)
    elif isinstance(expected, list):
        for pair in zip(value, expected, strict=True):
            assert_same(*pair)
    else:
        assert value == expected


def assert_same_epoch(batches, loader):
    for batch, expected in zip(batches, loader, strict=True):
        assert batch.keys() == expected.keys()
        for name in batch:
            assert_same(batch[name], expected[name])


def flip(sample, rng):
    return sample | {"image": sample["image"][:, ::-1], "ones": np.broadcast_to(1, (2, 2))}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "options",
    [{}, {"shuffle": True, "transform": AUGMENT, "tail": "pad"}, {"collate": "list"}, {"collate": "list", "map": flip}],
)
def test_batches_equal_numpys_for_every_field_type(mixed, options):
    assert_same_epoch(sr.torch.loader(mixed, 3, pin_memory=True, **options), sr.Loader(mixed, 3, **options))


def test_tensors_are_the_memory_that_was_decoded_into(mixed, monkeypatch):
    decoded, convert = {}, sr.torch.TorchLoader._convert
    monkeypatch.setattr(sr.torch.TorchLoader, "_convert", lambda self, b: decoded.update(b) or convert(self, b))
    (batch,) = sr.torch.loader(mixed, 7)
    for name in "image", "mask", "masks", "boxes":
        assert batch[name].data_ptr() == decoded[name].ctypes.data
    assert batch["image"].permute(0, 3, 1, 2).is_contiguous(memory_format=torch.channels_last)


@pytest.mark.parametrize("collate", ["pad", "list"])
def test_detection_targets_are_unpadded_without_crowds_and_count_from_one(mixed, collate):
    (batch,) = sr.torch.loader(mixed, 8, tail="pad", collate=collate)
    images, targets = sr.torch.detection_targets(batch)
    for i in range(7):
        stored = every_type(i)
        assert_same(images[i], stored["image"].transpose(2, 0, 1) / np.float32(255))
        assert targets[i]["image_id"] == i
        for name in "boxes", "labels", "masks", "keypoints":
            assert_same(targets[i][name], stored[name][~stored["iscrowd"]] + np.uint8(name == "labels"))
    assert images[7].numel() > 0
    assert (targets[7]["image_id"], targets[7]["boxes"].shape, targets[7]["labels"].shape) == (-1, (0, 4), (0,))


def test_detection_targets_tell_no_objects_from_not_annotated(tmp_path):
    boxes = [[[0, 0, 2, 2], [1, 1, 1, 3]], [], None]
    samples = ({"image": np.full((4, 4), 65535, np.uint16), "boxes": rows, "image_id": "a"} for rows in boxes)
    ds = written(tmp_path, {"image": sr.Image(1, "uint16"), "boxes": sr.Boxes(optional=True), "image_id": str}, samples)
    images, (some, empty, unknown) = sr.torch.detection_targets(next(iter(sr.torch.loader(ds, 3))))
    assert (images[0] == 1).all()
    assert (some["boxes"].tolist(), some["labels"].tolist()) == ([[0, 0, 2, 2]], [1])
    assert empty["boxes"].shape == (0, 4)
    assert unknown == {"image_id": "a"}


def test_detection_targets_keep_ground_truth_at_full_size(mixed):
    _, targets = sr.torch.detection_targets(sr.torch.loader(mixed, 4, transform=AUGMENT, full_size=["boxes"])[0, 0])
    assert_same(targets[1]["masks"], every_type(1)["masks"])


@pytest.fixture(scope="module")
def crowded(tmp_path_factory):
    """Each image has one person and one crowd."""
    schema = {"image": sr.Image(3), "boxes": sr.Boxes(), "labels": sr.Labels(), "image_id": int}
    objects = {"boxes": [[0, 0, 5, 5], [1, 1, 6, 6]], "labels": [0, 1], "iscrowd": [False, True]}
    samples = ({"image": photo(9 + i, 14 - i), "image_id": 397133 + i, **objects} for i in range(2))
    return written(tmp_path_factory.mktemp("crowded"), schema | {"iscrowd": sr.Array("bool", of="boxes")}, samples)


def without(name):
    return lambda sample, rng: {other: value for other, value in sample.items() if other != name}


@pytest.mark.parametrize("make", [sr.Loader, sr.torch.loader])
@pytest.mark.parametrize("name", ["iscrowd", "image_id"])
def test_detection_targets_refuse_a_batch_that_has_lost_its_crowds_or_ids(crowded, make, name):
    selected = crowded.select(*(other for other in crowded.schema if other != name))
    for batch in make(selected, 2)[0, 0], next(iter(make(crowded, 2, map=without(name)))):
        for copy in batch, type(batch)(dict(batch)), pickle.loads(pickle.dumps(batch)):  # As trainers and workers copy.
            with pytest.raises(sr.UsageError, match=rf"'{name}'(?s:.*)select"):
                sr.torch.detection_targets(copy)


def test_detection_targets_take_images_with_their_channels_first(crowded):
    def transposed(sample, rng):
        return sample | {"image": sample["image"].transpose(2, 0, 1)}

    batches = [sr.torch.loader(crowded, 2, map=transposed, collate=collate)[0, 0] for collate in ("pad", "list")]
    permuted = sr.torch.loader(crowded, 2)[0, 0]
    for batch in *batches, permuted | {"image": permuted["image"].permute(0, 3, 1, 2)}:
        images, targets = sr.torch.detection_targets(batch)
        for i in range(2):
            assert_same(images[i], photo(9 + i, 14 - i).transpose(2, 0, 1) / np.float32(255))
            assert (targets[i]["image_id"], targets[i]["labels"].tolist()) == (397133 + i, [1])


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_a_stock_dataloader_makes_the_same_batches_in_worker_processes(mixed, start):
    options = {"shuffle": True, "transform": AUGMENT, "tail": "pad"}
    loader, expected = sr.Loader(mixed, 3, **options), sr.Loader(mixed, 3, **options)
    workers = {"num_workers": 1, "multiprocessing_context": start, "persistent_workers": True, "timeout": PATIENCE}
    stock = DataLoader(loader, batch_size=None, sampler=loader.sampler(), **workers)
    assert len(stock) == 3
    for _ in range(2):
        assert_same_epoch(stock, expected)


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_a_stock_dataloader_reads_a_dataset_in_the_planned_order(many, start):
    plan = sr.Loader(many, 16, shuffle=True, rank=1, world_size=2)
    workers = {"num_workers": 2 if start == "fork" else 1, "multiprocessing_context": start, "timeout": PATIENCE}
    batches = list(DataLoader(many, batch_sampler=plan.batch_sampler(), **workers))
    for batch, expected in zip(batches, (plan[0, step] for step in range(len(plan))), strict=True):
        for name in "key", "image", "number":
            assert_same(batch[name], expected[name])


def through_a_stock_dataloader(loader, kind, **options):
    options["multiprocessing_context"] = "fork" if options["num_workers"] else None
    if kind == "sampler":
        return DataLoader(loader, batch_size=None, sampler=loader.sampler(), **options)
    return DataLoader(loader.dataset, batch_sampler=loader.batch_sampler(), **options)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("sampler", {"num_workers": 0}),
        ("sampler", {"num_workers": 2, "prefetch_factor": 3}),  # The workers draw a whole epoch at once.
        ("batch_sampler", {"num_workers": 1, "persistent_workers": True}),
    ],
)
def test_epochs_and_states_follow_what_a_stock_dataloader_delivers(many, kind, options):
    def make():
        return sr.Loader(many[:18], 4, shuffle=True)

    loader, expected = make(), [batch["key"] for batch in make().steps(3)]
    stock = through_a_stock_dataloader(loader, kind, **options)
    next(iter(stock))
    for number, batch in enumerate(itertools.chain(stock, stock)):
        state = loader.state_dict()
        assert (batch["key"], state["epoch"], state["step"]) == (expected[number], number // 5, number % 5 + 1)
    assert (number, loader.epoch) == (9, 2)

    loader.load_state_dict(state | {"step": 4})
    assert [batch["key"] for batch in itertools.chain(stock, stock)] == expected[9:]
    loader.load_state_dict(state)
    loader.set_epoch(1)
    assert [len(list(stock)) for _ in range(2)] == [0, 5]


def test_a_stock_dataloader_resumes_between_the_last_two_steps_of_other_ranks(many):
    two = sr.Loader(many[:9], 4, rank=0, world_size=2)
    state = next(two.state_dict() for _ in two)
    for kind in "sampler", "batch_sampler":
        one = sr.Loader(many[:9], 8)
        one.load_state_dict(state)
        stock = pickle.loads(pickle.dumps(through_a_stock_dataloader(one, kind, num_workers=0)))
        assert [batch["number"].tolist() for batch in stock] == [[5, 6, 7, 8]]


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")  # From its half-built iterator.
def test_delivery_out_of_order_is_refused(many):
    with pytest.raises(sr.UsageError, match="in_order=False"):
        iter(through_a_stock_dataloader(sr.Loader(many, 4), "sampler", num_workers=1, in_order=False))


def test_map_batch_applies_however_a_batch_is_taken(many):
    loader = sr.torch.loader(many[:4], 2, map_batch=lambda batch: batch["number"].tolist())
    assert list(loader) == list(loader.steps(1)) == [loader[0, 0], loader.steps()[1]] == [[0, 1], [2, 3]]


def test_gather_in_one_process_drops_filler_and_needs_a_row_for_each_sample(many):
    (batch,) = sr.torch.loader(many[:3], 4, tail="pad")
    numbers, keys = sr.torch.gather(batch, batch["number"], batch["key"])
    assert (numbers.tolist(), keys) == ([0, 1, 2], ["n0", "n1", "n2"])
    for wrong in batch["number"].sum(), batch["key"][:3], batch:
        with pytest.raises(sr.UsageError, match="a row for each"):
            sr.torch.gather(batch, wrong)


ENDINGS = """
import gc, os, sys
import shardrec, shardrec.torch
from torch.utils.data import DataLoader

loader = shardrec.torch.loader(shardrec.open(sys.argv[1]), 2, threads=2, map=lambda sample, rng: sample)
for _ in range(100):
    cycle = [iter(loader)]
    cycle.append(cycle)
    next(cycle[0])
del cycle
gc.collect()

stock = DataLoader(loader, batch_size=None, sampler=loader.sampler(), num_workers=1, multiprocessing_context="fork")
held = [iter(loader), iter(loader.steps()), iter(stock)]
for batches in held:
    next(batches)
if not os.fork():
    try:
        list(held[0])
    except shardrec.UsageError:
        os._exit(0 if len(list(loader)) == 100 else 1)
    os._exit(2)
print(os.wait()[1], len(list(held[0])))
raise KeyError("the end")
"""


def test_collection_fork_and_an_exception_end_cleanly_with_iterators_alive(many):
    ended = subprocess.run([sys.executable, "-c", ENDINGS, many.path], capture_output=True, text=True, timeout=PATIENCE)
    assert (ended.returncode, ended.stdout, ended.stderr.splitlines()[-1]) == (1, "0 99\n", "KeyError: 'the end'")


def test_failures_reach_the_caller_with_their_key_and_leave_no_thread(many, tmp_path):
    with pytest.raises(sr.MapError, match=r"sample 'n5'.*out of luck"):
        list(sr.torch.loader(many, 2, map=fail_on_n5))
    with pytest.raises(sr.DamageError, match=r"\.srec, sample 'n5', field 'text'"):
        list(sr.torch.loader(damaged(tmp_path), 2))
    assert not our_threads()


def test_damage_in_a_stock_dataloaders_worker_keeps_its_type_and_key(tmp_path):
    with pytest.raises(sr.DamageError, match="sample 'n5', field 'text'"):
        list(DataLoader(damaged(tmp_path), 2, num_workers=1, multiprocessing_context="fork", timeout=PATIENCE))


def test_break_stops_reading_and_leaves_no_thread(many):
    read = []
    for _ in sr.torch.loader(many, 2, threads=2, map=lambda sample, rng: read.append(1) or sample):
        assert our_threads()
        break
    assert not our_threads()
    assert len(read) < 20


def test_ctrl_c_stops_reading_and_leaves_no_thread(many):
    read = []

    def interrupt(sample, rng):
        read.append(1)
        if sample["key"] == "n30":
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        return sample

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job inherits it ignored.
    try:
        with pytest.raises(KeyboardInterrupt):
            list(sr.torch.loader(many, 2, threads=2, map=interrupt))
    finally:
        signal.signal(signal.SIGINT, previous)
    assert not our_threads()
    assert len(read) < 50


def test_a_missing_torch_is_one_line_naming_the_extra():
    expected = "shardrec.torch needs torch: install shardrec with its 'torch' extra.\n"
    assert error_without("torch", "shardrec.torch") == expected


def test_a_ranks_steps_refuse_a_distributed_sampler(tmp_path):
    ds = written(tmp_path, {"n": int}, [{"n": n} for n in range(8)])
    with pytest.raises(sr.UsageError, match="would divide them again"):
        torch.utils.data.DistributedSampler(sr.Loader(ds, 2, rank=0, world_size=2).steps(1), 2, 0)
    assert len(torch.utils.data.DistributedSampler(sr.Loader(ds, 2).steps(1), 2, 0)) == 2
