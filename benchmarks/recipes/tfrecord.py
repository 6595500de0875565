"""tf.data on TFRecord, for the recipes without objects or views. It has no class share here."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from benchmarks import recipes
from benchmarks.jobs import Batch
from benchmarks.readers import tfrecord
from benchmarks.recipes import RecipeJob

RECIPES = {"imagenet", "imagenet_with_jitter", "bisenet", "mmsegmentation"}


@contextmanager
def feed(folder: Path, job: RecipeJob) -> Iterator[Iterator[Batch]]:
    import tensorflow as tf

    def sample(example: Any) -> Batch:
        if job.corpus.jpeg:
            found = tfrecord.sample(tf, replace(job, crop=224, resized_crop=True), example)
        else:
            found = _segmentation_crop(tf, job, tfrecord.sample(tf, job, example))
        image = tf.cast(found["image"], tf.float32) / 255
        if job.recipe in recipes.JITTER:
            brightness, contrast, saturation, hue = recipes.JITTER[job.recipe]
            image *= tf.random.uniform([], 1 - brightness, 1 + brightness)
            image = tf.image.random_contrast(image, 1 - contrast, 1 + contrast)
            image = tf.image.random_saturation(image, 1 - saturation, 1 + saturation)
            image = tf.clip_by_value(tf.image.random_hue(image, hue) if hue else image, 0, 1)
        return {**found, "image": (image - recipes.MEAN) / recipes.STD}

    data = tfrecord.examples(tf, folder, job).map(sample, tf.data.AUTOTUNE, deterministic=False)
    yield iter(data.batch(job.batch_size, drop_remainder=True).prefetch(tf.data.AUTOTUNE))


def _segmentation_crop(tf: Any, job: RecipeJob, sample: Batch) -> Batch:
    size, both = recipes.SEGMENTATION_CROP, tf.concat([sample["image"], sample["mask"][..., None]], -1)
    sides = tf.cast(size / tf.random.uniform([], *recipes.SEGMENTATION_SCALES[job.recipe]), tf.int32)
    both = tf.image.random_crop(both, tf.concat([tf.minimum(sides, tf.shape(both)[:2]), [4]], 0))
    both = tf.image.random_flip_left_right(tf.ensure_shape(both, [None, None, 4]))
    return {"image": tf.image.resize(both[..., :3], size), "mask": tf.image.resize(both[..., 3:], size, "nearest")}
