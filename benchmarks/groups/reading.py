"""Training input, beside the peers."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import cycle
from typing import Any

import numpy as np

from benchmarks import timing
from benchmarks.cases import BEST_PEER, Case, Contender, Rounds, Target
from benchmarks.corpora import Corpus
from benchmarks.jobs import Job, Store, check
from benchmarks.readers import OURS, PEERS, READERS, arrayrecord, contenders, granular, ours
from benchmarks.workspace import Workspace


def cases(work: Workspace, corpora: dict[str, Corpus]) -> Iterator[Case]:
    yield from _cityscapes(Job(corpora["cityscapes"], 8))
    yield from _buckets(corpora)
    digits = Job(corpora["digits"], 256)
    yield Case(
        "tiny/28x28",
        "28x28 grey images in shuffled batches of 256. The peers store raw pixels, which is fastest for them.",
        contenders(digits, *OURS, "Loader, first epoch") + contenders(replace(digits, raw=True), *PEERS),
        [Target("tf.data", ">=", 4, "TFRecord"), Target("Loader", ">=", 2, BEST_PEER)],
        baseline="TFRecord",
    )


def race(name: str, title: str, job: Job, targets: Sequence[Target], *names: str) -> Case:
    title += f", in batches of {job.batch_size}."
    return Case(name, title, contenders(job, *names, *PEERS), targets, job.corpus.data, "TFRecord")


def _cityscapes(frames: Job) -> Iterator[Case]:
    crops, torch = replace(frames, crop=400), Target("torch", ">=", 0.9, "Loader")
    targets = [Target("tf.data", ">=", 6, "TFRecord"), Target("tf.data", "<=", 1.03, "TFRecord", "stored MB"), torch]
    yield race("cityscapes/whole", "Whole frames with masks", frames, targets, *OURS)
    yield race(
        "cityscapes/crop", "Random 400x400 crops", crops, [Target("tf.data", ">=", 30, "TFRecord"), torch], *OURS
    )
    title, job = "A random scale of 0.75 to 2, a 400x400 crop and a flip", replace(crops, scale=(0.75, 2.0))
    yield race("cityscapes/augment", title, job, [Target("tf.data", ">=", 10, "TFRecord"), torch], *OURS)
    for name, title, job in ("whole", "Whole frames", frames), ("crop", "Random 400x400 crops", crops):
        targets = [Target(ours, ">=", 2, BEST_PEER) for ours in ("Loader", "tf.data")]
        job = replace(job, raw=True)
        yield race(f"cityscapes/raw-{name}", f"{title} from raw pixels", job, targets, "Loader", "tf.data")
    yield Case(
        "cityscapes/one-frame",
        "One random frame with its mask at a time: `ds[i]`. TFRecord, WebDataset and DALI cannot do this.",
        [Contender("shardrec", partial(_random_access, ours.STORE, _getter, frames))]
        + [
            Contender(name, partial(_random_access, peer.STORE, peer.getter, frames), "", READERS[name].packages, True)
            for name, peer in {"Grain": arrayrecord, "Granular": granular}.items()
        ],
        [Target("shardrec", ">=", 5, BEST_PEER)],
        frames.corpus.data,
        baseline="Granular",
    )


def _buckets(corpora: dict[str, Corpus]) -> Iterator[Case]:
    yield Case(
        "jpeg/buckets",
        "Padding in shuffled batches of 8 COCO images.",
        [Contender(name, partial(_padding, corpora["coco"], n)) for name, n in {"none": None, "8 buckets": 8}.items()],
        [Target("8 buckets", "<=", 0.5, "none", "padded Mpx")],
        corpora["coco"].data,
        once=True,
    )


def _getter(folder: Any, job: Job) -> Callable[[int], Any]:
    import shardrec

    return shardrec.open(folder).__getitem__


def _random_access(store: Store, getter: Callable[[Any, Job], Any], job: Job, seconds: float) -> Rounds:
    order = np.random.default_rng(0).permutation(job.corpus.length).tolist()
    samples = map(getter(store.of(job), job), cycle(order))
    yield from timing.streaming(samples, check(next(samples), job), seconds)


def _padding(corpus: Corpus, buckets: int | None, seconds: float) -> Rounds:
    import shardrec

    ds, total = shardrec.open(ours.STORE.of(Job(corpus, 8))), 0
    for batch in shardrec.Loader(ds, 8, shuffle=True, buckets=buckets):
        total += batch["image"][..., 0].size
    padded = total - int(ds.shapes("image")[:, :2].prod(axis=1).sum())
    yield {"padded Mpx": padded / 1e6, "% of the batches": 100 * padded / total}
