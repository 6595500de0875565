"""TFRecord through tf.data: shards read in parallel, a parallel map in any order, and prefetching."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.jobs import Batch, Job, Store
from benchmarks.readers.records import REDUCTIONS, records
from benchmarks.timing import CORES
from benchmarks.workspace import files


def _write(folder: Path, job: Job) -> None:
    import tensorflow as tf

    for shard in range(CORES):
        with tf.io.TFRecordWriter(str(folder / f"{shard}.tfrecord")) as writer:
            for record in records(job, shard, CORES):
                features: Any = {name: {"bytes_list": {"value": [record[name]]}} for name in job.corpus.fields}
                features["id"] = {"int64_list": {"value": [int.from_bytes(record["id"], "little")]}}
                writer.write(tf.train.Example(features={"feature": features}).SerializeToString())


STORE = Store(f"tfrecord-{CORES}", _write)


@contextmanager
def by_sample(folder: Path, job: Job, autotune: bool) -> Iterator[Iterator[Batch]]:
    """Images of different shapes come singly, since tf.data could batch them only by copying."""
    import tensorflow as tf

    calls = tf.data.AUTOTUNE if autotune else CORES
    data = examples(tf, folder, job).map(partial(sample, tf, job), calls, deterministic=False)
    data = data.batch(job.batch_size, drop_remainder=True) if job.stacked else data
    yield iter(data.prefetch(tf.data.AUTOTUNE))


@contextmanager
def by_batch(folder: Path, job: Job, cache: bool = False) -> Iterator[Iterator[Batch]]:
    import tensorflow as tf

    def parse(examples: Any) -> Batch:
        batch = tf.io.parse_example(examples, _features(tf, job))
        return batch | {name: _raw(tf, batch[name], (-1, *shape)) for name, shape in job.raw_shapes.items()}

    data = examples(tf, folder, job, cache).batch(job.batch_size, drop_remainder=True)
    yield iter(data.map(parse, tf.data.AUTOTUNE, deterministic=False).prefetch(tf.data.AUTOTUNE))


def examples(tf: Any, folder: Path, job: Job, cache: bool = False) -> Any:
    # For tiny records, handing each from a reading thread costs more than reading it.
    readers = CORES if job.batch_size < 100 else None
    data = tf.data.TFRecordDataset(list(map(str, files(folder))), num_parallel_reads=readers)
    return (data.cache() if cache else data).repeat().shuffle(job.shuffle_buffer)


def _features(tf: Any, job: Job) -> dict[str, Any]:
    kinds = {"id": tf.int64} | dict.fromkeys(job.corpus.fields, tf.string)
    return {name: tf.io.FixedLenFeature([], kind) for name, kind in kinds.items()}


def _raw(tf: Any, data: Any, shape: tuple[int, ...]) -> Any:
    return tf.reshape(tf.io.decode_raw(data, tf.uint8), shape)


def sample(tf: Any, job: Job, example: Any) -> Batch:
    record = tf.io.parse_single_example(example, _features(tf, job))
    if job.corpus.jpeg:
        return record | {"image": _jpeg(tf, job, record["image"])}
    if job.raw:
        sample = {name: _raw(tf, record[name], shape) for name, shape in job.raw_shapes.items()}
    else:
        sample = {"image": tf.io.decode_png(record["image"], job.corpus.channels, job.corpus.dtype)}
        sample |= {"mask": tf.io.decode_png(record["mask"], 1)[..., 0]} if job.corpus.masks else {}
    return record | (_cropped(tf, job, sample) if job.crop else sample)


def _jpeg(tf: Any, job: Job, data: Any) -> Any:
    if job.resized_crop:
        whole, options = tf.zeros([1, 0, 4]), {"area_range": (0.08, 1), "max_attempts": 10, "min_object_covered": 0}
        corner, size, _ = tf.image.sample_distorted_bounding_box(
            tf.io.extract_jpeg_shape(data), whole, use_image_if_no_bounding_boxes=True, **options
        )
        part = tf.io.decode_and_crop_jpeg(data, tf.concat([corner[:2], size[:2]], 0), 3)
        return tf.image.random_flip_left_right(_resized(tf, part, job.crop))
    if job.crop:
        top, left, side, _ = _window(tf, job, tf.io.extract_jpeg_shape(data))
        return tf.io.decode_and_crop_jpeg(data, [top, left, side, side], 3)
    if job.resize:
        shortest = tf.reduce_min(tf.io.extract_jpeg_shape(data)[:2])
        choice = tf.reduce_sum(tf.cast(shortest >= [by * job.resize for by in REDUCTIONS[1:]], tf.int32))
        image = tf.switch_case(choice, [partial(tf.io.decode_jpeg, data, 3, ratio=by) for by in REDUCTIONS])
        return _resized(tf, image, job.resize)
    return tf.io.decode_jpeg(data, 3)


def _window(tf: Any, job: Job, shape: Any) -> tuple[Any, Any, Any, Any]:
    """Top, left, side and whether to flip."""
    scale, y, x, flip = tf.unstack(tf.zeros(4) if job.pinned else tf.random.uniform([4]))
    side = job.crop
    if job.scale:
        side = tf.cast(tf.round(job.crop / (job.scale[0] + scale * (job.scale[1] - job.scale[0]))), tf.int32)
    top, left = (tf.cast(draw * tf.cast(shape[i] - side + 1, tf.float32), tf.int32) for i, draw in enumerate((y, x)))
    return top, left, side, flip < 0.5


def _cropped(tf: Any, job: Job, sample: dict[str, Any]) -> dict[str, Any]:
    top, left, side, flip = _window(tf, job, tf.shape(sample["image"]))
    sample = {name: pixels[top : top + side, left : left + side] for name, pixels in sample.items()}
    if not job.scale:
        return sample
    mask = tf.image.resize(sample["mask"][..., None], (job.crop, job.crop), "nearest")[..., 0]
    sample = {"image": _resized(tf, sample["image"], job.crop), "mask": mask}
    return tf.cond(flip, lambda: {name: tf.reverse(pixels, [1]) for name, pixels in sample.items()}, lambda: sample)


def _resized(tf: Any, image: Any, side: int | None) -> Any:
    return tf.cast(tf.image.resize(image, (side, side), antialias=True) + 0.5, tf.uint8)
