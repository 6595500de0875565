import gc
import itertools
import json
import signal
import subprocess
import sys
import threading

import keras
import numpy as np
import pytest
import tensorflow as tf
from framework_data import (
    EVERY_TYPE,
    PATIENCE,
    damaged,
    error_without,
    every_type,
    fail_on_n5,
    numbered,
    write,
)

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
    return write(tmp_path_factory.mktemp("mixed"), EVERY_TYPE, map(every_type, range(7)))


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
    for sample, written in zip(data.as_numpy_iterator(), map(every_type, range(7)), strict=True):
        assert sample["depth_present"] == (written["depth"] is not None)
        assert (sample["key"].decode(), sample["blob"]) == (written["key"], written["blob"])
        for name, value in written.items():
            if isinstance(value, np.ndarray):
                np.testing.assert_array_equal(sample[name], value, strict=True, err_msg=name)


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


def test_only_iterators_that_are_read_take_an_epoch(thirteen):
    data, loader = sr.tf.dataset(thirteen, 13, shuffle=True), sr.Loader(thirteen, 13, shuffle=True)
    spare = iter(data)
    assert numbers(data.repeat(3)) == [loader[epoch, 0]["number"].tolist() for epoch in range(3)]
    assert next(spare)["number"].numpy().tolist() == loader[3, 0]["number"].tolist()


def test_an_iterator_outlives_its_dataset(thirteen):
    iterator = iter(sr.tf.dataset(thirteen, 1, x="number"))
    gc.collect()
    assert [int(number[0]) for number in iterator] == list(range(13))


def test_an_endless_iterator_can_be_checkpointed(thirteen, tmp_path):
    data = sr.tf.dataset(thirteen, 2, x="number", shuffle=True, repeat=True)
    first, second = iter(data), iter(data)
    next(first)
    tf.train.Checkpoint(iterator=second).restore(tf.train.Checkpoint(iterator=first).save(tmp_path / "state"))
    for _ in range(10):
        np.testing.assert_array_equal(next(second), next(first))


def test_fit_sees_every_sample_in_a_new_order_each_epoch(thirteen):
    seen = []

    class Recorder(keras.Sequential):
        def train_step(self, data):
            tf.numpy_function(lambda values: seen.extend(values.tolist()), [data[1]], [])
            return super().train_step(data)

    model = Recorder([keras.layers.Flatten(), keras.layers.Dense(1)])
    model.compile("adam", "mae")
    model.fit(sr.tf.dataset(thirteen, 4, x="image", y="number", shuffle=True), epochs=3, shuffle=False, verbose=0)
    epochs = np.reshape(seen, (3, 13))
    assert (np.sort(epochs) == np.arange(13)).all()
    assert len(np.unique(epochs, axis=0)) == 3


LOGITS = np.random.default_rng(0).normal(size=(9, 3)).astype(np.float32)
CLASSES = np.array([0, 2, 1, 1, 0, 2, 2, 1, 0])
LABELLED = np.array([0, 0, 1, 1, 0, 1, 1, 0, 1], bool)


@pytest.fixture(scope="module")
def scored(tmp_path_factory):
    """Its inputs are logits, so that a model need only pass them on."""
    schema = {"logits": sr.Array("float32", (3,)), "label": sr.Label(), "rare": sr.Label(optional=True)}
    samples = ({"logits": x, "label": y, "rare": y if has else None} for x, y, has in zip(LOGITS, CLASSES, LABELLED))
    return write(tmp_path_factory.mktemp("scored"), schema, samples)


def exact(rows=slice(None)):
    logits, classes = LOGITS[rows], CLASSES[rows]
    losses = np.log(np.exp(logits).sum(axis=1)) - logits[np.arange(len(classes)), classes]
    return pytest.approx([losses.mean(), (logits.argmax(axis=1) == classes).mean()], rel=1e-5)


def classifier(**metrics):
    model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(3, kernel_initializer="identity")])
    model.compile(keras.optimizers.SGD(0.0), keras.losses.SparseCategoricalCrossentropy(from_logits=True), **metrics)
    return model


@pytest.mark.parametrize("tail", ["short", "pad"])
def test_evaluate_and_predict_are_exact_despite_filler_and_missing_targets(scored, tail):
    model = classifier(metrics=["accuracy"])
    assert model.evaluate(sr.tf.dataset(scored, 4, x="logits", y="label", tail=tail), verbose=0) == exact()
    assert model.evaluate(sr.tf.dataset(scored, 2, x="logits", y="rare", tail=tail), verbose=0) == exact(LABELLED)
    np.testing.assert_allclose(model.predict(sr.tf.dataset(scored, 4, x="logits", tail=tail), verbose=0), LOGITS)


def test_shuffled_filler_keeps_shapes_static_and_adds_nothing_to_training(scored):
    model = classifier(weighted_metrics=["accuracy"])
    data = sr.tf.dataset(scored, 4, x="logits", y="rare", tail="pad", shuffle=True)
    assert [tuple(spec.shape) for spec in data.element_spec] == [(4, 3), (4,), (4,)]
    history = model.fit(data, shuffle=False, verbose=0).history
    # Keras divides a loss by the number of rows, whatever their weights.
    assert [history["loss"][0] * 8 / 5, history["accuracy"][0]] == exact(LABELLED)


def test_sampling_weights_stay_with_their_samples_when_others_lack_a_target(scored):
    data = sr.tf.dataset(scored, 5, x="logits", y="rare", shuffle=True, weights=np.arange(9) == 6)
    np.testing.assert_array_equal(next(iter(data))[0], LOGITS[[6] * 5])


def test_each_of_several_targets_has_its_own_weights(scored):
    data = sr.tf.dataset(scored, 9, x={"input": "logits"}, y={"a": "label", "b": "rare"})
    ((x, y, weights),) = data.as_numpy_iterator()
    np.testing.assert_array_equal(x["input"], LOGITS)
    np.testing.assert_array_equal([y["a"], y["b"]], [CLASSES, CLASSES * LABELLED])
    np.testing.assert_array_equal([weights["a"], weights["b"]], [np.ones(9), LABELLED])


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.filterwarnings("ignore:You are passing weight as `float`")
def test_mean_iou_is_exact_despite_padding_and_filler(mixed, shuffle):
    model = keras.Sequential([keras.Input((None, None, 3)), keras.layers.Rescaling(1 / 255)])
    model.compile(
        loss=keras.losses.SparseCategoricalCrossentropy(from_logits=True, ignore_class=255),
        weighted_metrics=[keras.metrics.MeanIoU(3, ignore_class=255, sparse_y_pred=False)],
    )
    loss, iou = model.evaluate(sr.tf.dataset(mixed, 3, x="image", y="mask", tail="pad", shuffle=shuffle), verbose=0)
    truth = np.concatenate([every_type(i)["mask"].ravel() for i in range(7)])
    guess = np.concatenate([every_type(i)["image"].argmax(axis=2).ravel() for i in range(7)])
    ious = [((truth == c) & (guess == c)).sum() / ((truth == c) | (guess == c)).sum() for c in range(3)]
    assert iou == pytest.approx(np.mean(ious))
    assert np.isfinite(loss)


def test_x_and_y_read_no_other_field(tmp_path):
    assert [x.tolist() for x in sr.tf.dataset(damaged(tmp_path), 8, x="number").as_numpy_iterator()] == [[*range(8)]]


def test_input_fn_gives_each_local_replica_its_ranks_batches(thirteen, strategy):
    data = strategy.distribute_datasets_from_function(sr.tf.input_fn(thirteen, 4, shuffle=True))
    loaders = [sr.Loader(thirteen, 2, shuffle=True, rank=rank, world_size=2) for rank in range(2)]
    for _ in range(2):
        steps = [[part.numpy().tolist() for part in strategy.experimental_local_results(b["index"])] for b in data]
        assert steps == [[batch["index"].tolist() for batch in step] for step in zip(*loaders)]
        assert sorted(index for step in steps for part in step for index in part) == [-1, *range(13)]


def test_keras_is_exact_on_replicas_that_run_out_unevenly(scored, strategy):
    with strategy.scope():
        model = classifier(metrics=["accuracy"])
    data = strategy.distribute_datasets_from_function(sr.tf.input_fn(scored, 4, x="logits", y="label"))
    assert model.evaluate(data, verbose=0) == exact()
    assert model.evaluate(sr.tf.dataset(scored, 4, x="logits", y="label"), verbose=0) == exact()


def test_filler_on_a_replica_leaves_batch_normalisation_finite(scored, strategy):
    with strategy.scope():
        model = keras.Sequential([keras.Input((3,)), keras.layers.BatchNormalization(), keras.layers.Softmax()])
        model.compile("sgd", "sparse_categorical_crossentropy")
    data = strategy.distribute_datasets_from_function(sr.tf.input_fn(scored, 4, x="logits", y="label", shuffle=True))
    model.fit(data, epochs=2, shuffle=False, verbose=0)
    assert model.optimizer.iterations.numpy() == 6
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


COLLECTING = """
import gc, sys, threading, time
import shardrec, shardrec.tf

abandoned, collected = threading.Event(), threading.Event()

def collect(sample, rng):
    if sample["key"] == "n1":
        abandoned.wait()
        gc.collect()
        collected.set()
    return sample

iterator = iter(shardrec.tf.dataset(shardrec.open(sys.argv[1]), 1, map=collect))
next(iterator)
cycle = [iterator]
cycle.append(cycle)
gc.disable()
del iterator, cycle
abandoned.set()
print(collected.wait(20), flush=True)
gc.collect()
"""


def test_collecting_an_abandoned_iterator_inside_its_own_call_does_not_deadlock(thirteen):
    result = subprocess.run([sys.executable, "-c", COLLECTING, thirteen.path], capture_output=True, timeout=120)
    assert (result.returncode, result.stdout.strip()) == (0, b"True")


LEAVING = """
import signal, sys, time
import shardrec, shardrec.tf

def slowly(sample, rng):
    read.append(sample["key"])
    time.sleep(0.02)
    return sample

def assert_stopped():
    count = len(read)
    time.sleep(0.3)
    assert len(read) == count and len(sys._current_frames()) == 1

signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job inherits it ignored.
read = []
data = shardrec.tf.dataset(shardrec.open(sys.argv[1]), 2, repeat=True, map=slowly, prefetch=1000)
for batch in data:
    break
assert_stopped()
try:
    for batch in data:
        print("ready", flush=True)
        time.sleep(600)  # A training step. TensorFlow itself can lose a signal that arrives inside next().
except KeyboardInterrupt:
    print("interrupted")
assert_stopped()
unfinished = iter(data)
next(unfinished)
"""


def test_break_ctrl_c_and_exit_end_an_endless_run_and_its_threads(thirteen):
    process = subprocess.Popen([sys.executable, "-c", LEAVING, thirteen.path], stdout=subprocess.PIPE, text=True)
    watchdog = threading.Timer(PATIENCE, process.kill)
    watchdog.start()
    with process:
        first = process.stdout.readline()
        process.send_signal(signal.SIGINT)
        rest = process.stdout.read()
    watchdog.cancel()
    assert (first, rest, process.returncode) == ("ready\n", "interrupted\n", 0)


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
