"""Keras in one process. These tests run on the back end of this process, and the last runs them on the other two."""

import contextlib
import itertools
import os
import subprocess
import sys

import keras
import numpy as np
import pytest
from builders import written
from framework_data import PATIENCE, numbered
from keras_models import (
    CLASSES,
    LABELLED,
    LOGITS,
    Killer,
    Recorder,
    classifier,
    exact,
    mean_iou,
    painted_dataset,
    planned,
    scored_dataset,
    segmenter,
)

import shardrec as sr
import shardrec.keras
from shardrec.transforms import RandomCrop, RandomFlip, RandomScale

pytestmark = pytest.mark.filterwarnings("ignore:`shuffle=True` was passed", "error:You are passing weight")
ON_TENSORFLOW = keras.config.backend() == "tensorflow"


@pytest.fixture(scope="module")
def thirteen(tmp_path_factory):
    return numbered(tmp_path_factory.mktemp("thirteen"), 13)


@pytest.fixture(scope="module")
def scored(tmp_path_factory):
    return scored_dataset(tmp_path_factory.mktemp("scored"))


@pytest.fixture(scope="module")
def painted(tmp_path_factory):
    return painted_dataset(tmp_path_factory.mktemp("painted"), 7)


def crops(ds, **options):
    return sr.keras.dataset(ds, 4, x="image", y="number", shuffle=True, transform=RandomCrop(4, 4), **options)


def as_numpy(batch):
    return keras.tree.map_structure(np.asarray, batch)


class Killed(Exception):
    pass


def kill():
    raise Killed


def test_each_epoch_of_each_fit_has_the_loaders_next_order_despite_peeks(thirteen):
    model, data = Recorder(13), crops(thirteen)
    next(iter(data))
    model.fit(data, epochs=2, verbose=0)
    model.fit(data, verbose=0)
    assert len(data) == 4
    assert model.seen() == planned(thirteen, 4, 3)


def test_steps_per_execution_and_steps_per_epoch_keep_to_the_plan(thirteen):
    model = Recorder(13, steps_per_execution=2)
    model.fit(crops(thirteen, tail="pad"), epochs=4, steps_per_epoch=2, verbose=0)
    assert model.seen() == planned(thirteen, 4, 2, tail="pad")


def test_a_restart_with_backup_and_restore_carries_on_with_the_right_epoch(thirteen, tmp_path):
    backup = keras.callbacks.BackupAndRestore
    with pytest.raises(Killed):
        Recorder(13).fit(crops(thirteen), epochs=4, verbose=0, callbacks=[backup(tmp_path), Killer(2, 2, kill)])
    model = Recorder(13)
    history = model.fit(crops(thirteen), epochs=4, verbose=0, callbacks=[backup(tmp_path)])
    assert history.epoch == [2, 3]
    assert model.seen() == planned(thirteen, 4, 4)


def test_a_backup_in_mid_epoch_is_refused_before_any_training(thirteen, tmp_path):
    model, backup = Recorder(13), keras.callbacks.BackupAndRestore(tmp_path, save_freq=3)
    with pytest.raises(Exception, match=r"(?s)BackupAndRestore would go back.*shardrec\.keras\.Checkpoint"):
        model.fit(crops(thirteen), verbose=0, callbacks=[backup])
    assert model.seen() == []


def test_on_several_ranks_keras_may_stop_early_and_a_loop_may_not(thirteen):
    ds, ranks = thirteen[[*range(13)] * 8], {"rank": 0, "world_size": 2}  # An epoch has 13 steps.
    model, data = Recorder(13), crops(ds, **ranks)
    for _ in range(2):
        model.fit(data, steps_per_epoch=10, verbose=0)
    expected = planned(ds, 4, 2, **ranks)
    assert model.seen() == expected[:10] + expected[13:23]
    list(itertools.islice(data, 10))
    with pytest.raises(Exception, match=r"(?s)stopped in mid-epoch.*steps_per_epoch"):
        list(data)


def test_a_checkpoint_resumes_at_its_very_step_however_often_it_is_killed(thirteen, tmp_path):
    def run(folder, *callbacks):
        model, data = Recorder(13), crops(thirteen)
        checkpoint = sr.keras.Checkpoint(tmp_path / folder, model, data, every=1)
        starts.append(len(model.seen()))
        model.fit(data, epochs=3, initial_epoch=checkpoint.epoch, verbose=0, callbacks=[checkpoint, *callbacks])
        return model

    starts = []
    for epoch, step in (1, 2), (2, 0):
        with pytest.raises(Killed):
            run("killed", Killer(epoch, step, kill))
    resumed, whole = run("killed"), run("whole")
    assert starts == [0, 6, 8, 0]
    assert resumed.seen() == planned(thirteen, 4, 3)
    np.testing.assert_equal(resumed.get_weights(), whole.get_weights())
    assert sorted(os.listdir(tmp_path / "killed")) == ["state.json", "step-12.weights.h5"]

    model, data = Recorder(13), crops(thirteen)
    with pytest.raises(sr.UsageError, match=r"initial_epoch=checkpoint\.epoch"):
        model.fit(data, epochs=4, verbose=0, callbacks=[sr.keras.Checkpoint(tmp_path / "whole", model, data)])
    with pytest.raises(sr.UsageError, match="seed"):
        sr.keras.Checkpoint(tmp_path / "whole", model, crops(thirteen, seed=1))
    with pytest.raises(sr.UsageError, match=r"shardrec\.keras\.dataset"):
        sr.keras.Checkpoint(tmp_path / "whole", model, sr.Loader(thirteen))


@pytest.mark.parametrize("tail", ["short", "pad"])
def test_evaluate_and_predict_are_exact_despite_filler_and_missing_targets(scored, tail):
    model = classifier(metrics=["accuracy"])
    assert model.evaluate(sr.keras.dataset(scored, 4, x="logits", y="label", tail=tail), verbose=0) == exact()
    assert model.evaluate(sr.keras.dataset(scored, 4, x="logits", y="rare", tail=tail), verbose=0) == exact(LABELLED)
    np.testing.assert_allclose(model.predict(sr.keras.dataset(scored, 4, x="logits", tail=tail), verbose=0), LOGITS)


def test_a_perfect_classifier_scores_1_with_shuffled_filler(scored):
    model = classifier(metrics=["accuracy"], weighted_metrics=["sparse_categorical_accuracy"])
    data = sr.keras.dataset(scored, 4, x="logits", y="best", tail="pad", shuffle=True)
    assert model.evaluate(data, verbose=0)[1:] == [1.0, 1.0]


def test_shuffled_filler_keeps_shapes_static_and_adds_nothing_to_training(scored):
    model = classifier(weighted_metrics=["accuracy"])
    data = sr.keras.dataset(scored, 4, x="logits", y="rare", tail="pad", shuffle=True)
    assert {tuple(tuple(part.shape) for part in batch) for batch in data} == {((4, 3), (4,), (4,))}
    history = model.fit(data, verbose=0).history
    # Keras divides a loss by the number of rows, whatever their weights.
    assert [history["loss"][0] * 8 / 5, history["accuracy"][0]] == exact(LABELLED)


def test_a_rank_with_only_filler_gets_a_real_sample_of_weight_0(scored):
    data = sr.keras.dataset(scored[:1], 1, x="logits", y="label", shuffle=True, rank=1, world_size=2)
    np.testing.assert_equal([as_numpy(batch) for batch in data], [(LOGITS[:1], CLASSES[:1], [0])])


def test_a_rank_that_runs_out_of_samples_gives_no_nan(scored):
    data = sr.keras.dataset(scored, 1, x="logits", y="label", rank=1, world_size=2)
    loss, accuracy = classifier(weighted_metrics=["accuracy"]).evaluate(data, verbose=0)
    assert np.isfinite(loss)
    assert accuracy == (LOGITS.argmax(axis=1) == CLASSES)[1::2].mean()
    model = keras.Sequential([keras.Input((3,)), keras.layers.BatchNormalization(), keras.layers.Softmax()])
    model.compile("sgd", "sparse_categorical_crossentropy")
    with pytest.raises(Exception, match="last batch is empty") if ON_TENSORFLOW else contextlib.nullcontext():
        model.fit(data, verbose=0)
    assert np.isfinite(model.get_weights()).all()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"tail": "pad", "shuffle": True, "pad_to": (24, 24)},
        {"transform": [RandomScale(1, 1), RandomCrop(16, 16), RandomFlip()], "tail": "drop"},
    ],
    ids=["padding", "filler", "mirrored padding"],
)
def test_a_perfect_segmenter_scores_1_despite_padding_and_ignored_pixels(painted, options):
    model = segmenter(metrics=[mean_iou("unweighted_iou")], weighted_metrics=["accuracy", mean_iou()])
    loss, *scores = model.evaluate(sr.keras.dataset(painted, 3, x="image", y="mask", **options), verbose=0)
    assert scores == [1.0] * 3
    assert np.isfinite(loss)


def test_weights_are_1_at_just_the_labelled_pixels(painted):
    ((_, _, weights),) = sr.keras.dataset(painted, 7, x="image", y="mask")
    expected = np.zeros((7, 20, 20))
    for plane, (height, width) in zip(expected, painted.shapes("mask")):
        plane[2:height, :width] = 1
    np.testing.assert_array_equal(weights, expected)
    assert len(next(iter(sr.keras.dataset(painted, 7, x="image", y="mask", sample_weight=False)))) == 2


def test_of_several_outputs_only_a_masks_unweighted_accuracy_is_refused(painted):
    def evaluate(**metrics):
        image = keras.Input((None, None, 3))
        model = keras.Model(image, {"classes": segmenter()(image), "copy": keras.layers.Identity()(image)})
        model.compile(loss={"copy": lambda y, y_pred: keras.ops.mean(y_pred, axis=-1)}, **metrics)
        data = sr.keras.dataset(painted, 7, x="image", y={"classes": "mask", "copy": "image"})
        return model.evaluate(data, return_dict=True, verbose=0)

    scores = evaluate(metrics={"copy": "accuracy"}, weighted_metrics={"classes": "accuracy"})
    assert scores["classes_accuracy"] == 1.0
    with pytest.raises(Exception, match="would count padding"):
        evaluate(metrics={"classes": ("accuracy",)})


@pytest.mark.parametrize("metric", ["accuracy", keras.metrics.SparseCategoricalAccuracy])
def test_an_accuracy_that_would_count_ignored_pixels_is_refused(painted, metric):
    model = segmenter(metrics=[metric if isinstance(metric, str) else metric()])
    with pytest.raises(Exception, match=r"(?s)would count padding and ignored pixels.*weighted_metrics="):
        model.evaluate(sr.keras.dataset(painted, 3, x="image", y="mask"), verbose=0)


def test_an_iou_is_refused_if_padding_holds_a_class(painted):
    data = sr.keras.dataset(painted, 3, x="image", y="mask", pad_multiple=16, fill={"mask": 1})
    with pytest.raises(Exception, match="would count padding and ignored pixels as mistakes in 'MeanIoU'"):
        segmenter(metrics=[mean_iou()]).evaluate(data, verbose=0)
    assert segmenter(weighted_metrics=[mean_iou()]).evaluate(data, return_dict=True, verbose=0)["iou"] == 1.0


def test_a_loader_is_refused_with_the_right_way_named(scored):
    with pytest.raises(ValueError, match=r"shardrec\.keras\.dataset"):
        classifier().fit(sr.Loader(scored, 2), verbose=0)


def test_sampling_weights_stay_with_their_samples_when_others_lack_a_target(scored):
    data = sr.keras.dataset(scored, 5, x="logits", y="rare", shuffle=True, weights=np.arange(9) == 6)
    np.testing.assert_array_equal(next(iter(data))[0], LOGITS[[6] * 5])


def test_each_of_several_targets_has_its_own_weights(scored):
    ((x, y, weights),) = sr.keras.dataset(scored, 9, x={"input": "logits"}, y={"a": "label", "b": "rare"})
    np.testing.assert_array_equal(x["input"], LOGITS)
    np.testing.assert_array_equal([y["a"], y["b"]], [CLASSES, CLASSES * LABELLED])
    np.testing.assert_array_equal([weights["a"], weights["b"]], [np.ones(9), LABELLED])


@pytest.fixture(scope="module")
def measured(tmp_path_factory):
    """Each known value is 3, in images of two sizes whose top two rows are missing."""

    def sample(size):
        depth = np.full(size, 3.0)
        depth[:2] = np.nan
        return {"depth": depth, "steps": np.nan_to_num(depth), "flow": np.dstack([depth, depth])}

    schema = {"depth": sr.Depth(), "steps": sr.Depth("uint16"), "flow": sr.Flow()}
    return written(tmp_path_factory.mktemp("measured"), schema, map(sample, [(6, 8), (8, 5), (6, 8)]))


def regressor(channels, **metrics):
    """It predicts 1 everywhere, unless an input is NaN."""
    layer = keras.layers.Dense(channels, kernel_initializer="zeros", bias_initializer="ones")
    model = keras.Sequential([keras.Input((None, None, 2)), layer])
    model.compile(optimizer="sgd", loss=keras.losses.MeanSquaredError("mean_with_sample_weight"), **metrics)
    return model


@pytest.mark.parametrize(("target", "channels"), [("depth", 1), ("steps", 1), ("flow", 2)])
def test_missing_and_padded_measurements_do_not_count(measured, target, channels):
    model, data = regressor(channels, weighted_metrics=["mae"]), sr.keras.dataset(measured, 2, x="flow", y=target)
    assert model.evaluate(data, verbose=0) == pytest.approx([4, 2])
    assert 0 < model.fit(data, epochs=2, verbose=0).history["loss"][1] < 4


@pytest.mark.parametrize("options", [{}, {"channels_first": True}, {"map": lambda sample, rng: sample}])
def test_weights_of_measurements_are_1_at_each_known_pixel(measured, options):
    data = sr.keras.dataset(measured, 2, x="steps", y=["depth", "flow"], **options)
    _, targets, weights = as_numpy(next(iter(data)))
    known = np.zeros((2, 8, 8))
    known[0, 2:6] = known[1, 2:, :5] = 1
    np.testing.assert_array_equal(weights, [known, known])
    np.testing.assert_array_equal(targets[0], 3 * known[..., None])


def test_what_would_count_missing_measurements_is_refused(measured):
    with pytest.raises(Exception, match="would count padding and missing values in 'mae'"):
        regressor(1, metrics=["mae"]).evaluate(sr.keras.dataset(measured, 2, x="flow", y="depth"), verbose=0)
    with pytest.raises(sr.UsageError, match="padding of 0 would count"):
        sr.keras.dataset(measured, 2, x="depth", y="flow", fill={"flow": 0})


@pytest.mark.skipif(ON_TENSORFLOW, reason="there the dataset is tf.data's")
def test_text_and_keras_own_workers_are_refused(thirteen):
    with pytest.raises(sr.UsageError, match="takes only numbers"):
        sr.keras.dataset(thirteen, 2, x="key")
    with pytest.raises(sr.UsageError, match="threads="):
        crops(thirteen).workers = 2


WITHOUT_TENSORFLOW = "import sys, pytest; sys.modules['tensorflow'] = None; sys.exit(pytest.main(sys.argv[1:]))"


@pytest.mark.skipif(not ON_TENSORFLOW, reason="this is that run")
@pytest.mark.parametrize("backend", ["jax", "torch"])
def test_all_of_this_holds_on_the_other_back_ends_without_tensorflow(backend):
    command = [sys.executable, "-c", WITHOUT_TENSORFLOW, "-q", "-p", "no:cacheprovider", __file__]
    environment = os.environ | {"KERAS_BACKEND": backend}
    result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=PATIENCE)
    assert result.returncode == 0, result.stdout
