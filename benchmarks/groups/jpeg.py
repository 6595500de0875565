"""Training input from JPEG files, beside the peers and beside libjpeg-turbo alone."""

import os
import subprocess
import sys
from collections.abc import Iterator
from functools import partial

from benchmarks import timing
from benchmarks.cases import BEST_PEER, SECONDS, Case, Contender, Rounds, Target
from benchmarks.corpora import Corpus
from benchmarks.groups.reading import race
from benchmarks.jobs import Job
from benchmarks.readers import contenders, ours
from benchmarks.workspace import Workspace

_BARE = "libjpeg-turbo"
_FIRST_BATCH = """
import sys, shardrec
from shardrec.transforms import RandomFlip, RandomResizedCrop
transform = [RandomResizedCrop(224, 224), RandomFlip()]
next(iter(shardrec.Loader(shardrec.open(sys.argv[1]), 32, shuffle=True, transform=transform)))
"""


def cases(work: Workspace, corpora: dict[str, Corpus]) -> Iterator[Case]:
    small = Target("Loader", "<=", 1.08, _BARE, "stored MB")
    for name, title, factor, names in [
        ("imagenet", "ImageNet", 2.2, ("Loader", "tf.data-single")),
        ("coco", "COCO", 2.2, ("Loader", "tf.data-single")),
        ("wider", "WIDER FACE", 1.8, ("Loader",)),
        ("bccd", "BCCD", 1.8, ("Loader",)),
    ]:
        job = Job(corpora[name], 32, stacked=False)
        targets = [*(Target(own, ">=", factor, _BARE) for own in names), small]
        title += " at true shape, in batches of 32 (singly in tf.data), against only decoding it from memory."
        yield Case(f"jpeg/{name}-bare", title, contenders(job, *names, _BARE), targets, job.corpus.data, _BARE)

    job = Job(corpora["coco"], 32, stacked=False)
    yield race("jpeg/coco-peers", "COCO at true shape", job, [Target("Loader", ">=", 1, BEST_PEER)], "Loader", "torch")
    job, targets = Job(corpora["coco"], 32, resize=224), [Target("tf.data", ">=", 1.7, "TFRecord")]
    yield race("jpeg/coco-224", "COCO resized to 224x224, antialiased", job, targets, "Loader", "tf.data")
    augmented, large = Job(corpora["imagenet"], 32, crop=224, resized_crop=True), "JPEGs of a megapixel or more"
    for name, title, job, factor in [
        ("imagenet-augment", "ImageNet with RandomResizedCrop(224) and a flip", augmented, 2.5),
        ("large-224", f"{large}, resized to 224x224, antialiased", Job(corpora["large"], 32, resize=224), 2.5),
        ("large-crop", f"Random 224x224 crops of {large}", Job(corpora["large"], 32, crop=224), 5),
    ]:
        targets = [Target("Loader", ">=", factor, BEST_PEER), Target("Loader", "<=", 1.08, "OpenCV", "stored MB")]
        yield race(f"jpeg/{name}", title, job, targets, "Loader", "tf.data")
    yield Case(
        "jpeg/cold-cache",
        "From starting Python to the first augmented batch of ImageNet, with nothing in Numba's cache.",
        [Contender("Loader", partial(_cold_start, work, augmented))],
        [Target("Loader", "<", 10, figure=SECONDS)],
        augmented.corpus.data,
        once=True,
    )


def _cold_start(work: Workspace, job: Job, seconds: float) -> Rounds:
    command = [sys.executable, "-c", _FIRST_BATCH, ours.STORE.of(job)]
    with work.scratch() as cache:
        environment = os.environ | {"NUMBA_CACHE_DIR": str(cache)}
        taken = timing.duration(lambda: subprocess.run(command, env=environment, check=True, capture_output=True))
    yield {SECONDS: taken}
