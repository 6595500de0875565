"""Whole training recipes, beside the peers."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from benchmarks import timing
from benchmarks.cases import BEST_PEER, Case, Contender, Rounds, Target
from benchmarks.corpora import Corpus
from benchmarks.groups.costs import held_share
from benchmarks.jobs import Batch, Store
from benchmarks.readers import READERS, turboloader
from benchmarks.recipes import DETECTRON_SIDES, RecipeJob, dali, opencv, ours, tfrecord, torchvision
from benchmarks.workspace import Workspace

_GIL = "microseconds a sample"
_SIDES = {"bisenet": {512}, "mmsegmentation": {512}, "yolo": {640}, "retinaface": {640}}
_SIDES["detectron2"] = {*DETECTRON_SIDES, 1333}


def cases(work: Workspace, corpora: dict[str, Corpus]) -> Iterator[Case]:
    def job(corpus: str, batch_size: int, recipe: str, *objects: str) -> RecipeJob:
        return RecipeJob(corpora[corpus], batch_size, recipe=recipe, objects=objects)

    jittered = job("imagenet", 32, "imagenet_with_jitter")
    for name, own, factor in [
        ("bisenet", job("cityscapes", 8, "bisenet"), 10),
        ("mmsegmentation", job("cityscapes", 8, "mmsegmentation"), 10),
        ("imagenet", job("imagenet", 32, "imagenet"), 2),
        ("imagenet-jitter", jittered, 2.5),
        ("detectron2-boxes", job("coco", 8, "detectron2", "boxes", "labels"), 2),
        ("detectron2-masks", job("coco", 8, "detectron2", "boxes", "labels", "masks"), 2),
        ("yolo", job("coco", 8, "yolo", "boxes", "labels"), 2),
        ("retinaface", job("wider", 8, "retinaface", "boxes"), 2),
        ("dino", job("imagenet", 32, "dino"), 2),
    ]:
        title = f"`{own.recipe}` of examples/recipes.py on {own.corpus.name}, in batches of {own.batch_size}."
        targets = [Target("Loader", ">=", factor, BEST_PEER)]
        yield Case(f"recipes/{name}", title, list(_contenders(own)), targets, own.corpus.data, "OpenCV")
    jobs = {"ImageNet": jittered, "Cityscapes": job("cityscapes", 8, "bisenet")}
    yield Case(
        "recipes/gil",
        "Time holding the GIL, by py-spy, in the ImageNet recipe with jitter and in BiSeNet's, on one thread.",
        [Contender(name, partial(_gil, own), packages=["py-spy"]) for name, own in jobs.items()],
        [Target(name, "<", 30, figure=_GIL) for name in jobs],
        ["imagenet", "cityscapes"],
    )
    counts = [count for count in (1, 2, 4, 8, 16, 32) if count <= timing.CORES]
    for name, own in jobs.items():
        feeds = {f"{count} threads": partial(ours.feed, threads=count) for count in counts}
        yield Case(
            f"recipes/threads-{name.lower()}",
            f"The same {name} recipe on more and more threads.",
            [Contender(label, partial(_measure, _our_store(own), feed, own)) for label, feed in feeds.items()],
            data=own.corpus.data,
            baseline="1 threads",
        )


def _contenders(job: RecipeJob) -> Iterator[Contender]:
    def contender(name: str, store: Store, feed: Callable[..., Any], *packages: str) -> Contender:
        return Contender(name, partial(_measure, store, feed, job), "", packages, name not in ("Loader", "tf.data"))

    files, own = Store("nothing", _write_nothing), _our_store(job)
    yield contender("Loader", own, ours.feed)
    if job.recipe != "detectron2":  # Its batches are lists.
        yield contender("tf.data", own, ours.tf_feed, "tensorflow")
    yield contender("OpenCV", files, opencv.feed, "opencv-python-headless", *[] if job.corpus.jpeg else ["imagecodecs"])
    if job.recipe in torchvision.RECIPES:
        yield contender("torchvision", files, torchvision.feed, "torchvision")
    if job.recipe in dali.RECIPES and "masks" not in job.objects:
        yield contender("DALI", READERS["DALI"].store, dali.feed, "nvidia-dali-cuda120")
    if job.recipe in tfrecord.RECIPES:
        yield contender("TFRecord", READERS["TFRecord"].store, tfrecord.feed, "tensorflow")
    if job.recipe.startswith("imagenet"):
        yield contender("TurboLoader", turboloader.STORE, turboloader.normalised, "turboloader")


def _write_nothing(folder: Any, job: Any) -> None:
    """For the peers that read the source files."""


def _our_store(job: RecipeJob) -> Store:
    return ours.OBJECTS if job.objects else READERS["Loader"].store


def _measure(store: Store, feed: Callable[..., Any], job: RecipeJob, seconds: float) -> Rounds:
    for source in job.corpus.sources:
        for path in source.values():
            path.read_bytes()  # This brings it into the page cache.
    with feed(store.of(job), job) as batches:
        _check(next(batches), job)
        yield from timing.streaming(batches, job.batch_size, seconds)


def _check(batch: Batch, job: RecipeJob) -> None:
    """The draws differ between contenders, so only types, sizes and the range of the values can be compared."""
    images = [np.asarray(image) for image in batch["image_0" if "image_0" in batch else "image"]]
    if len(images) != job.batch_size:
        raise ValueError(f"a batch has {len(images)} samples, not {job.batch_size}")
    for image in images:
        if image.dtype != np.float32 or not set(image.shape) & _SIDES.get(job.recipe, {224}) or abs(image).max() > 2.7:
            raise ValueError(f"an image is {image.dtype} {image.shape}, from {image.min()} to {image.max()}")


def _gil(job: RecipeJob, seconds: float) -> Rounds:
    with ours.feed(_our_store(job).of(job), job, threads=1) as batches:
        next(batches)
        while True:
            taken: list[float] = []
            share = held_share(lambda taken=taken: taken.append(timing.duration(partial(next, batches))), 4 * seconds)
            yield {_GIL: 1e6 * share * np.mean(taken) / job.batch_size}
