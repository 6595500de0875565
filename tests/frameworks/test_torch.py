import signal
import threading

import numpy as np
import pytest
import torch
from framework_data import (
    EVERY_TYPE,
    PATIENCE,
    damaged,
    error_without,
    every_type,
    fail_on_n5,
    numbered,
    our_threads,
    write,
)
from torch.utils.data import DataLoader

import shardrec as sr
import shardrec.torch
from shardrec.transforms import RandomCrop, RandomFlip, RandomScale

AUGMENT = [RandomScale(0.5, 2), RandomCrop(16, 24), RandomFlip()]


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    return write(tmp_path_factory.mktemp("mixed"), EVERY_TYPE, map(every_type, range(7)))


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
        written = every_type(i)
        assert_same(images[i], written["image"].transpose(2, 0, 1) / np.float32(255))
        assert targets[i]["image_id"] == i
        for name in "boxes", "labels", "masks", "keypoints":
            assert_same(targets[i][name], written[name][~written["iscrowd"]] + np.uint8(name == "labels"))
    assert images[7].numel() > 0
    assert (targets[7]["image_id"], targets[7]["boxes"].shape, targets[7]["labels"].shape) == (-1, (0, 4), (0,))


def test_detection_targets_tell_no_objects_from_not_annotated(tmp_path):
    boxes = [[[0, 0, 2, 2], [1, 1, 1, 3]], [], None]
    samples = ({"image": np.full((4, 4), 65535, np.uint16), "boxes": rows, "image_id": "a"} for rows in boxes)
    ds = write(tmp_path, {"image": sr.Image(1, "uint16"), "boxes": sr.Boxes(optional=True), "image_id": str}, samples)
    images, (some, empty, unknown) = sr.torch.detection_targets(next(iter(sr.torch.loader(ds, 3))))
    assert (images[0] == 1).all()
    assert (some["boxes"].tolist(), some["labels"].tolist()) == ([[0, 0, 2, 2]], [1])
    assert empty["boxes"].shape == (0, 4)
    assert unknown == {"image_id": "a"}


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
