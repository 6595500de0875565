"""Models whose results are known beforehand, and datasets for them. They work on each of Keras's back ends."""

import keras
import numpy as np
import pytest
from builders import regions, written

import shardrec as sr

LOGITS = np.random.default_rng(0).normal(size=(9, 3)).astype(np.float32)
CLASSES = np.array([0, 2, 1, 1, 0, 2, 2, 1, 0])
LABELLED = np.array([0, 0, 1, 1, 0, 1, 1, 0, 1], bool)


def scored_dataset(path):
    """Its inputs are logits, so that a model need only pass them on. "best" is the class that they predict."""
    schema = {"logits": sr.Array("float32", (3,)), "label": sr.Label(), "best": sr.Label()}
    samples = (
        {"logits": logits, "label": label, "best": logits.argmax(), "rare": label if has_label else None}
        for logits, label, has_label in zip(LOGITS, CLASSES, LABELLED)
    )
    return written(path, schema | {"rare": sr.Label(optional=True)}, samples)


def exact(rows=slice(None)):
    """The loss and the accuracy of `classifier` on these rows of `scored_dataset`."""
    logits, classes = LOGITS[rows], CLASSES[rows]
    losses = np.log(np.exp(logits).sum(axis=1)) - logits[np.arange(len(classes)), classes]
    return pytest.approx([losses.mean(), (logits.argmax(axis=1) == classes).mean()], rel=1e-5)


def classifier(**metrics):
    model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(3, kernel_initializer="identity")])
    model.compile(keras.optimizers.SGD(0.0), keras.losses.SparseCategoricalCrossentropy(from_logits=True), **metrics)
    return model


def painted_dataset(path, count):
    """Images of three sizes, in which each class lights one channel. The top two rows of each mask are ignored."""

    def sample(number):
        mask = regions(12 + 4 * (number % 3), 20 - 4 * (number % 3), classes=3, seed=number).copy()
        image = 255 * np.eye(3, dtype=np.uint8)[mask]
        mask[:2] = 255
        return {"image": image, "mask": mask}

    return written(path, {"image": sr.Image(3), "mask": sr.Mask(list("abc"), ignore=255)}, map(sample, range(count)))


def segmenter(**metrics):
    """It is right about every labelled pixel of `painted_dataset`."""
    layers = [keras.layers.Rescaling(1 / 255), keras.layers.Dense(3, kernel_initializer="identity")]
    model = keras.Sequential([keras.Input((None, None, 3)), *layers])
    model.compile(loss=keras.losses.SparseCategoricalCrossentropy(from_logits=True, ignore_class=255), **metrics)
    return model


def mean_iou(name="iou"):
    return keras.metrics.MeanIoU(3, name=name, ignore_class=255, sparse_y_pred=False)


class Recorder(keras.Model):
    """A regression on `numbered` images. It keeps the numbers that it trains on in a weight, so backups hold them."""

    def __init__(self, count, **options):
        super().__init__()
        self.dense = keras.layers.Dense(1, kernel_initializer="zeros")
        # For each step, how often it had each number.
        self.record = self.add_weight(shape=(40, count), initializer="zeros", trainable=False)
        self.steps = self.add_weight(shape=(), dtype="int32", initializer="zeros", trainable=False)
        self(np.zeros((1, 4, 4, 3), np.uint8))
        self.compile(keras.optimizers.Adam(0.01), "mae", **options)

    def call(self, images):
        return self.dense(keras.ops.mean(keras.ops.cast(images, "float32"), axis=(1, 2)))

    def compute_loss(self, x, y, y_pred, sample_weight=None, training=True):
        if training:
            rows, count = self.record.shape
            weights = 1 if sample_weight is None else sample_weight[:, None]
            seen = keras.ops.sum(keras.ops.one_hot(y, count) * weights, axis=0)
            self.record.assign_add(keras.ops.outer(keras.ops.one_hot(self.steps, rows), seen))
            self.steps.assign_add(1)
        return super().compute_loss(x, y, y_pred, sample_weight, training)

    def seen(self):
        """The sorted numbers of each step so far."""
        record = keras.ops.convert_to_numpy(self.record)[: int(self.steps.numpy())].astype(int)
        return [np.arange(len(counts)).repeat(counts).tolist() for counts in record]


def planned(ds, batch_size, epochs, **options):
    """What `Recorder.seen` should be, from a loader."""
    loader = sr.Loader(ds, batch_size, shuffle=True, **options)
    return [sorted(batch["number"][batch["valid"]].tolist()) for _ in range(epochs) for batch in loader]


class Killer(keras.callbacks.Callback):
    """Calls `kill` before the step of this epoch."""

    def __init__(self, epoch, step, kill):
        super().__init__()
        self._where, self._kill = (epoch, step), kill

    def on_epoch_begin(self, epoch, logs=None):
        self._epoch = epoch

    def on_train_batch_begin(self, batch, logs=None):
        if (self._epoch, batch) == self._where:
            self._kill()
