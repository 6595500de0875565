"""A plain JAX loop, and Grain, over a loader's batches. test_keras_distributed.py runs the loop in two processes."""

import grain
import jax
import numpy as np
import pytest
from builders import assert_same, written
from framework_data import EVERY_TYPE, every_type, numbered

import shardrec as sr
from shardrec.transforms import RandomCrop


@pytest.fixture(scope="module")
def thirteen(tmp_path_factory):
    return numbered(tmp_path_factory.mktemp("thirteen"), 13)


def crops(ds, **options):
    return sr.Loader(ds, 2, shuffle=True, transform=RandomCrop(4, 4), **options)


def epochs_of(loader, count):
    return [batch for _ in range(count) for batch in loader]


def test_a_batch_goes_to_the_device_without_its_text(tmp_path):
    batch = next(iter(sr.Loader(written(tmp_path, EVERY_TYPE, map(every_type, range(3))), 3)))
    placed = jax.device_put(batch)
    assert batch.keys() - placed.keys() == {"key", "caption", "blob", "meta"}
    assert all(isinstance(values, jax.Array) for values in placed.values())
    np.testing.assert_array_equal(placed["image"], batch["image"])
    assert jax.tree.map(np.copy, batch)["key"] == batch["key"]


def test_other_keys_neither_compile_a_step_again_nor_come_back_from_it(thirteen):
    traces = []
    step = jax.jit(lambda batch: traces.append(1) or batch)
    for batch in crops(thirteen, tail="pad"):
        result = step(batch)
        assert "key" not in result
        np.testing.assert_array_equal(result["number"], batch["number"])
    assert len(traces) == 1


def test_a_loop_resumes_from_its_step_number(thirteen):
    for batch, expected in zip(crops(thirteen).steps(epochs=3)[9:], epochs_of(crops(thirteen), 3)[9:], strict=True):
        assert_same(batch, expected)


def test_grain_gives_each_rank_equal_steps_and_each_sample_once_an_epoch(thirteen):
    ranks = [grain.MapDataset.source(crops(thirteen, rank=rank, world_size=2).steps(epochs=2)) for rank in range(2)]
    steps = [[*first["number"], *second["number"]] for first, second in zip(*ranks, strict=True)]
    epochs = np.concatenate(steps[:4]).tolist(), np.concatenate(steps[4:]).tolist()
    assert sorted(epochs[0]) == sorted(epochs[1]) == list(range(13))
    assert epochs[0] != epochs[1]


@pytest.mark.parametrize("processes", [0, 1])
def test_grains_state_resumes_in_mid_epoch(thirteen, processes):
    def new_iterator():
        data = grain.MapDataset.source(crops(thirteen).steps(epochs=2)).to_iter_dataset()
        return iter(data.mp_prefetch(grain.MultiprocessingOptions(processes)))

    first, resumed, expected = new_iterator(), new_iterator(), epochs_of(crops(thirteen), 2)
    for step in range(9):
        assert_same(next(first), expected[step])
    resumed.set_state(first.get_state())
    first.close()
    for batch, wanted in zip(resumed, expected[9:], strict=True):
        assert_same(batch, wanted)


@pytest.mark.parametrize("step", [0, 1])
def test_the_loader_itself_as_grains_source_is_refused_with_the_right_way_named(thirteen, step):
    with pytest.raises(sr.UsageError, match=r"steps\("):
        grain.MapDataset.source(crops(thirteen))[step]
