import gc
import itertools
import json
import time

import keras
import numpy as np
import pytest
import tensorflow as tf
from builders import written
from framework_data import EVERY_TYPE, damaged, error_without, every_type, fail_on_n5, numbered
from keras_models import classifier, exact, painted_dataset, scored_dataset, segmenter

import shardrec as sr
import shardrec.tf
from shardrec.transforms import RandomCrop, RandomFlip, RandomScale

# This must come before TensorFlow first runs anything.
tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
)
AUGMENT = [RandomScale(0.5, 2), RandomCrop(16, 24), RandomFlip()]


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    return written(tmp_path_factory.mktemp("mixed"), EVERY_TYPE, map(every_type, range(7)))


@pytest.fixture(scope="module")
def thirteen(tmp_path_factory):
    return numbered(tmp_path_factory.mktemp("thirteen"), 13)


@pytest.fixture(scope="module")
def strategy():
    return tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])


def assert_same(name, tensor, expected):
    if name == "meta":
        assert [json.loads(text) for text in tensor] == expected
    elif isinstance(expected, list):
        assert tensor.tolist() == [value.encode() if isinstance(value, str) else value or b"" for value in expected]
    else:
        np.testing.assert_array_equal(tensor, expected, strict=True, err_msg=name)


def numbers(data, count=None):
    return [element["number"].tolist() for element in itertools.islice(data.as_numpy_iterator(), count)]


def shapes(data):
    return {name: tuple(spec.shape) for name, spec in data.element_spec.items()}


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"shuffle": True, "seed": 5, "transform": AUGMENT, "tail": "pad", "max_objects": 3},
        {"buckets": 2, "shuffle": True, "pad_multiple": 8, "rank": 1, "world_size": 2},
        {"transform": AUGMENT, "full_size": ["mask"], "threads": 32},
        {"map": lambda sample, rng: sample | {"image": sample["image"][:, ::-1] / 255, "noise": rng.random(3)}},
    ],
)
def test_batches_equal_numpys_for_every_field_type(mixed, options):
    data, loader = sr.tf.dataset(mixed, 3, **options), sr.Loader(mixed, 3, **options)
    assert data.cardinality() == len(loader)
    for _ in range(2):
        for batch, expected in zip(data.as_numpy_iterator(), loader, strict=True):
            assert batch.keys() == expected.keys()
            for name in batch:
                assert_same(name, batch[name], expected[name])


def test_single_samples_come_at_their_own_shapes(mixed):
    data = sr.tf.dataset(mixed)
    assert data.cardinality() == 7
    assert shapes(data)["image"] == (None, None, 3)
    for sample, source in zip(data.as_numpy_iterator(), map(every_type, range(7)), strict=True):
        assert sample["depth_present"] == (source["depth"] is not None)
        assert (sample["key"].decode(), sample["blob"]) == (source["key"], source["blob"])
        for name, value in source.items():
            if isinstance(value, np.ndarray):
                np.testing.assert_array_equal(sample[name], value, strict=True, err_msg=name)


@pytest.mark.parametrize("transform", [None, [RandomScale(0.5, 2), RandomFlip()]])
def test_single_samples_that_cross_in_runs_equal_batches_of_one(mixed, transform):
    ds = mixed.select(*(name for name, field in mixed.schema.items() if not field.optional))[[*range(7)] * 3]
    loader = sr.Loader(ds, 1, shuffle=True, transform=transform)
    data = sr.tf.dataset(ds, shuffle=True, transform=transform, repeat=True, start_step=3)
    for sample, batch in zip(data.as_numpy_iterator(), [*loader, *loader][3:]):
        assert sample.keys() == batch.keys()
        for name in batch:
            assert_same(name, np.array([sample[name]], object if isinstance(batch[name], list) else None), batch[name])


@pytest.mark.parametrize("options", [{}, {"tail": "drop"}, {"rank": 1, "world_size": 2}], ids=str)
def test_batches_of_tiny_images_that_cross_in_stacks_equal_the_loaders(thirteen, options):
    ds, options = (
        thirteen[[*range(13)] * 21],
        options | {"shuffle": True, "transform": [RandomCrop(4, 10), RandomFlip()]},
    )
    loader = sr.Loader(ds, 4, **options)
    run = [*loader, *loader]
    for start in 1, len(loader) - 1:
        data = sr.tf.dataset(ds, 4, repeat=True, start_step=start, **options)
        for batch, expected in zip(data.as_numpy_iterator(), run[start:]):
            for name in expected:
                assert_same(name, batch[name], expected[name])


def test_single_samples_of_one_shape_keep_the_loaders_order_and_crops(mixed):
    ds, options = mixed.select("image", "mask"), {"shuffle": True, "transform": AUGMENT}
    data = sr.tf.dataset(ds, **options)
    assert shapes(data)["mask"] == (16, 24)
    for sample, batch in zip(data.as_numpy_iterator(), sr.Loader(ds, 1, **options), strict=True):
        np.testing.assert_array_equal(sample["image"], batch["image"][0])


def test_shapes_are_static_where_the_index_proves_them(mixed, thirteen):
    free = shapes(sr.tf.dataset(mixed, 3))
    assert (free["image"], free["boxes"], free["image_shape"]) == ((None, None, None, 3), (None, None, 4), (None, 3))
    fixed = shapes(sr.tf.dataset(mixed, 3, transform=AUGMENT, tail="drop", max_objects=5))
    assert (fixed["image"], fixed["masks"], fixed["labels"]) == ((3, 16, 24, 3), (3, 5, 16, 24), (3, 5))
    assert shapes(sr.tf.dataset(mixed, 7, pad_to=(48, 64)))["mask"] == (7, 48, 64)
    assert shapes(sr.tf.dataset(thirteen, 4))["image"] == (None, 8, 8, 3)


def test_a_cast_in_map_keeps_the_static_shape(mixed):
    def scaled(sample, rng):
        return sample | {"image": sample["image"].astype(np.float32) / 255}

    data = sr.tf.dataset(mixed, 3, x="image", transform=AUGMENT, tail="drop", map=scaled)
    assert data.element_spec == tf.TensorSpec((3, 16, 24, 3), tf.float32)


def test_map_may_change_layouts_and_add_entries(mixed):
    def channels_first(sample, rng):
        return {"image": sample["image"].transpose(2, 0, 1), "old_shape": np.ones(sample["label"] + 1), "ids": [1, 2]}

    for i, sample in enumerate(sr.tf.dataset(mixed, map=channels_first).as_numpy_iterator()):
        np.testing.assert_array_equal(sample["image"], every_type(i)["image"].transpose(2, 0, 1))
        assert (len(sample["old_shape"]), json.loads(sample["ids"])) == (i % 3 + 1, [1, 2])


def test_map_cannot_lose_values_by_changing_a_type(thirteen):
    data = sr.tf.dataset(thirteen, 1, map=lambda sample, rng: {"half": sample["number"] / 2 or 0})
    with pytest.raises(tf.errors.OpError, match=r"field 'half': int64 cannot hold the value 0\.5"):
        list(data)


@pytest.mark.parametrize("batch_size", [4, None])
def test_start_step_carries_on_an_endless_run(thirteen, batch_size):
    loader = sr.Loader(thirteen, batch_size or 1, shuffle=True)
    run = [batch["number"].tolist() for _ in range(4) for batch in loader]
    run = run if batch_size else [number for (number,) in run]
    for start in 0, 3, len(loader), len(loader) + 2:
        data = sr.tf.dataset(thirteen, batch_size, shuffle=True, repeat=True, start_step=start)
        assert data.cardinality() == tf.data.INFINITE_CARDINALITY
        assert numbers(data, len(run) - start) == numbers(data, len(run) - start) == run[start:]


def orders(ds, batch_size, epochs, **options):
    """The loader's numbers at each step of each epoch."""
    loader = sr.Loader(ds, batch_size or 1, shuffle=True, **options)
    found = [[batch["number"].tolist() for batch in loader] for _ in range(epochs)]
    return found if batch_size else [[number for (number,) in epoch] for epoch in found]


@pytest.mark.parametrize("batch_size", [2, None])
def test_a_peek_leaves_the_epoch_and_a_longer_pass_uses_it_up(thirteen, batch_size):
    data, expected = sr.tf.dataset(thirteen, batch_size, shuffle=True), orders(thirteen, batch_size, 4)
    spare = iter(data)
    assert numbers(data, 1) == numbers(data.take(1)) == expected[0][:1]
    assert numbers(data, 2) == expected[0][:2]
    assert numbers(data.repeat(2)) == expected[1] + expected[2]
    assert next(spare)["number"].numpy().tolist() == expected[3][0]


def test_a_rank_that_peeks_through_a_prefetch_stays_in_the_others_epoch(thirteen):
    ranks = [sr.tf.dataset(thirteen, 1, shuffle=True, rank=rank, world_size=2).prefetch(2) for rank in range(2)]
    for _ in range(2):
        assert len(numbers(ranks[0], 2)) == 2
        seen = [batch["index"][0] for data in ranks for batch in data.as_numpy_iterator()]
        assert sorted(seen) == [-1, *range(13)]


def test_a_rank_that_has_stopped_early_after_more_than_a_peek_is_refused(thirteen):
    data = sr.tf.dataset(thirteen[[*range(13)] * 2], 1, shuffle=True, rank=0, world_size=2)
    for _ in data:
        next(iter(data))
    numbers(data, 9)  # As far as a peek through .prefetch(8) can read.
    with pytest.raises(tf.errors.OpError, match=r"(?s)stopped in mid-epoch.*repeat=True.*prefetch"):
        numbers(data)


def test_a_ranks_share_cannot_be_sharded_again(thirteen):
    data = sr.tf.dataset(thirteen, 2, rank=0, world_size=2)
    with pytest.raises(sr.UsageError, match="one rank's share already"):
        data.shard(2, 0)
    assert len(numbers(data.rebatch(1))) == 7


def test_one_of_several_processes_never_assumes_it_is_alone(thirteen, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(sr.UsageError, match="several processes"):
        sr.tf.dataset(thirteen, 2)


def test_an_iterator_outlives_its_dataset(thirteen):
    iterator = iter(sr.tf.dataset(thirteen, 1, x="number"))
    gc.collect()
    assert [int(number[0]) for number in iterator] == list(range(13))


@pytest.mark.parametrize(
    ("batch_size", "options"), [(4, {}), (4, {"tail": "drop"}), (None, {}), (4, {"repeat": True})], ids=str
)
def test_a_restored_iterator_carries_on_into_the_following_epochs(thirteen, tmp_path, batch_size, options):
    def new_iterator():
        data = sr.tf.dataset(thirteen, batch_size, x="number", shuffle=True, **options)
        return iter(data if options.get("repeat") else data.repeat())

    def read(iterator, count):
        return [next(iterator).numpy().tolist() for _ in range(count)]

    expected = orders(thirteen, batch_size, 4, tail=options.get("tail", "short"))
    length, run = len(expected[0]), list(itertools.chain(*expected))
    first, saved = new_iterator(), {}
    for done in range(1, 2 * length + 1):
        assert read(first, 1) == [run[done - 1]]
        if done in (1, length + 2, 2 * length):
            saved[done] = tf.train.Checkpoint(iterator=first).save(tmp_path / str(done))
    for done, path in saved.items():
        for iterator in new_iterator(), first:  # As in a new process, and going back in the same one.
            tf.train.Checkpoint(iterator=iterator).restore(path).assert_consumed()
            assert read(iterator, length + 2) == run[done : done + length + 2]


def test_the_iterator_of_one_epoch_restores_and_the_next_takes_the_next_epoch(thirteen, tmp_path):
    before, after = (sr.tf.dataset(thirteen, 4, shuffle=True) for _ in range(2))
    numbers(before)
    next(iterator := iter(before))
    path = tf.train.Checkpoint(iterator=iterator).save(tmp_path / "state")
    tf.train.Checkpoint(iterator=(restored := iter(after))).restore(path)
    expected = orders(thirteen, 4, 3)
    assert [batch["number"].numpy().tolist() for batch in restored] == expected[1][1:]
    assert numbers(after) == expected[2]


@pytest.mark.parametrize("is_read", [True, False], ids=["exhausted", "unread"])
def test_an_iterator_that_is_saved_between_epochs_restores_the_epoch(thirteen, tmp_path, is_read):
    before, after = (sr.tf.dataset(thirteen, 4, shuffle=True).map(dict).prefetch(1) for _ in range(2))
    checkpoint = tf.train.Checkpoint(iterator=(saved := iter(before)))
    for data in (), before, saved if is_read else before:  # An asynchronous save is traced the second time.
        list(data)
        path = checkpoint.save(str(tmp_path / "state"), tf.train.CheckpointOptions(enable_async=not is_read))
    checkpoint.sync()
    for data in after, before:
        tf.train.Checkpoint(iterator=(restored := iter(data))).restore(path).assert_consumed()
        rest = [batch["number"].numpy().tolist() for batch in restored]
        assert [*rest, *numbers(data)][:4] == orders(thirteen, 4, 3)[2]
        assert len(rest) == (0 if is_read else 4)


def test_read_ahead_is_bounded_in_bytes_by_the_largest_samples(tmp_path, monkeypatch):
    sides = [8] * 4 + [600] * 20
    samples = ({"image": np.zeros((side, side, 3), np.uint8)} for side in sides)
    ds, read = written(tmp_path, {"image": sr.Image(3)}, samples), []
    monkeypatch.setattr("shardrec.tf.pipeline.cores", lambda: 64)
    monkeypatch.setattr("shardrec.tf.pipeline.READ_AHEAD_BYTES", 3 * 600 * 600 * 3)
    data = sr.tf.dataset(ds, 1, threads=64, map=lambda sample, rng: read.append(sample["key"]) or sample)
    read.clear()
    next(iterator := iter(data))
    time.sleep(0.5)  # Without a bound, that is time enough to read them all.
    assert len(read) <= 1 + 3
    assert len(list(iterator)) == 23


def test_an_endless_run_under_backup_and_restore_starts_at_the_restored_epoch(thirteen, tmp_path):
    model = keras.Sequential([keras.Input((8, 8, 3)), keras.layers.Flatten(), keras.layers.Dense(1)])
    model.compile("sgd", "mae")
    for stop in 2, 3:  # As the run of another process would, the second begins with a new dataset.
        seen = []
        data = sr.tf.dataset(thirteen, 4, x="image", y="number", shuffle=True, repeat=True)
        record = tf.autograph.experimental.do_not_convert(
            lambda x, y, seen=seen: (x, tf.numpy_function(lambda y: seen.append(y.tolist()) or y, [y], y.dtype) + 0 * y)
        )
        backup = keras.callbacks.BackupAndRestore(tmp_path, delete_checkpoint=False)
        data = data.map(record, synchronous=True).map(lambda x, y: (x, tf.reshape(y, [-1])), synchronous=True)
        model.fit(data, epochs=stop, steps_per_epoch=3, shuffle=False, verbose=0, callbacks=[backup])
    assert seen[-3:] == list(itertools.chain(*orders(thirteen, 4, 3)))[6:9]


@pytest.fixture(scope="module")
def scored(tmp_path_factory):
    return scored_dataset(tmp_path_factory.mktemp("scored"))


def test_masks_come_in_pairs_and_keras_is_given_weights_or_refused(tmp_path):
    painted = painted_dataset(tmp_path, 7)
    data, model = sr.tf.dataset(painted, 3, x="image", y="mask"), segmenter(weighted_metrics=["accuracy"])
    assert [len(element) for element in data] == [2] * 3
    assert model.evaluate(data, verbose=0)[1] == 1.0
    with pytest.raises(tf.errors.OpError, match=r"(?s)would count padding.*sample_weight=True"):
        model.evaluate(data.prefetch(1), verbose=0)
    weighted = sr.tf.dataset(painted, 3, x="image", y="mask", sample_weight=True)
    assert model.evaluate(weighted.prefetch(1), verbose=0)[1] == 1.0


def test_x_and_y_read_no_other_field(tmp_path):
    assert [x.tolist() for x in sr.tf.dataset(damaged(tmp_path), 8, x="number").as_numpy_iterator()] == [[*range(8)]]


def test_input_fn_gives_each_local_replica_its_ranks_batches(thirteen, strategy):
    data = strategy.distribute_datasets_from_function(sr.tf.input_fn(thirteen, 4, shuffle=True))
    loaders = [sr.Loader(thirteen, 2, shuffle=True, rank=rank, world_size=2) for rank in range(2)]
    for _ in range(2):
        steps = [[part.numpy().tolist() for part in strategy.experimental_local_results(b["index"])] for b in data]
        assert steps == [[batch["index"].tolist() for batch in step] for step in zip(*loaders)]
        assert sorted(index for step in steps for part in step for index in part) == list(range(13))


def test_keras_is_exact_on_replicas_that_run_out_unevenly(scored, strategy):
    with strategy.scope():
        model = classifier(metrics=["accuracy"])
    data = strategy.distribute_datasets_from_function(sr.tf.input_fn(scored, 4, x="logits", y="label"))
    assert model.evaluate(data, verbose=0) == exact()
    data = strategy.distribute_datasets_from_function(sr.tf.input_fn(scored, 2, x="logits", y="label"))
    assert model.evaluate(data, verbose=0) == exact()  # The last step has nothing for the second replica.
    assert model.evaluate(sr.tf.dataset(scored, 4, x="logits", y="label"), verbose=0) == exact()


def test_filler_on_a_replica_leaves_batch_normalisation_finite(scored, strategy):
    with strategy.scope():
        model = keras.Sequential([keras.Input((3,)), keras.layers.BatchNormalization(), keras.layers.Softmax()])
        model.compile("sgd", "sparse_categorical_crossentropy")
    data = strategy.distribute_datasets_from_function(sr.tf.input_fn(scored, 2, x="logits", y="label", shuffle=True))
    model.fit(data, epochs=2, shuffle=False, verbose=0)
    assert model.optimizer.iterations.numpy() == 10
    assert np.isfinite(model.get_weights()).all()


def test_a_failure_in_map_reaches_fit_with_its_key(thirteen):
    model = keras.Sequential([keras.layers.Flatten(), keras.layers.Dense(1)])
    model.compile("sgd", "mae")
    with pytest.raises(tf.errors.OpError, match=r"sample 'n5'.*StopIteration: out of luck"):
        model.fit(sr.tf.dataset(thirteen, 2, x="image", y="number", map=fail_on_n5), shuffle=False, verbose=0)


def test_damage_reaches_the_caller_with_its_key_or_becomes_filler(tmp_path):
    ds = damaged(tmp_path)
    with pytest.raises(tf.errors.OpError, match=r"\.srec, sample 'n5', field 'text'"):
        list(sr.tf.dataset(ds, 2))
    data = sr.tf.dataset(ds, 4, x="text", y="number", on_damage="fill")
    assert [y.tolist() for _, y in data.as_numpy_iterator()] == [[0, 1, 2, 3], [4, 6, 7]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"y": "number"}, "y needs x"),
        ({"x": "image", "y": "label"}, "no field 'label'. The dataset has: image, number"),
        ({"collate": "list"}, "give no batch_size"),
        ({"start_step": 3}, "needs repeat=True"),
    ],
)
def test_options_that_cannot_work_are_refused(thirteen, options, message):
    with pytest.raises(sr.UsageError, match=message):
        sr.tf.dataset(thirteen, 2, **options)


def test_a_global_batch_must_divide_among_replicas(thirteen, strategy):
    with pytest.raises(sr.UsageError, match="5 cannot be shared by 2"):
        strategy.distribute_datasets_from_function(sr.tf.input_fn(thirteen, 5))


def test_a_missing_tensorflow_is_one_line_naming_the_extra():
    expected = "shardrec.tf needs tensorflow: install shardrec with its 'tf' extra.\n"
    assert error_without("tensorflow", "shardrec.tf") == expected


def test_whole_recipes_have_static_shapes_and_the_loaders_values(tmp_path):
    ds, t = written(tmp_path, EVERY_TYPE, map(every_type, range(4))).select("image", "mask", "boxes"), sr.transforms
    views = t.MultiView(t.Mosaic(12), [t.RandomCrop(6, max_class_share=0.9), t.EachImage(np.flipud)])
    transform = [views, t.ColorJitter(0.4), t.Normalize(0.5, 0.2, "float16")]
    options = {"shuffle": True, "tail": "drop", "transform": transform, "channels_first": True}
    data = sr.tf.dataset(ds, 2, **options)
    assert data.element_spec["image_0"] == tf.TensorSpec((2, 3, 12, 12), tf.float16)
    assert data.element_spec["mask_1"].shape == (2, 6, 6)
    for found, expected in zip(data.as_numpy_iterator(), sr.Loader(ds, 2, **options), strict=True):
        assert found.keys() == expected.keys()
        for name in expected.keys() - {"key"}:
            np.testing.assert_array_equal(found[name], expected[name], name)
    _, masks = next(iter(sr.tf.dataset(ds, 2, x="image_1", y="mask_1", **options)))
    np.testing.assert_array_equal(masks, sr.Loader(ds, 2, **options)[0, 0]["mask_1"])
