"""Streaming with `shuffle_window`: its speed, what it fetches and how well it mixes; and datasets of many commits."""

import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import mean, median

import numpy as np

from benchmarks import timing
from benchmarks.cases import BEST_PEER, RATE, SECONDS, Case, Contender, Rounds, Target
from benchmarks.corpora import Corpus
from benchmarks.groups.remote import counts, served
from benchmarks.jobs import Job, Store, check
from benchmarks.readers import ours, streamers
from benchmarks.readers.streamers import WINDOW, Epoch, Served, shardrec_epoch
from benchmarks.timing import CORES
from benchmarks.workspace import Workspace, stored_bytes

_PER_REQUEST, _COPIES = "samples / request", "bytes / the dataset's"


def cases(work: Workspace, corpora: dict[str, Corpus]) -> Iterator[Case]:
    corpus = replace(corpora["imagenet"], length=work.size(16_000, 128))
    job = Job(corpus, work.size(64, 8), crop=224, resized_crop=True)
    own: dict[str, tuple[Epoch, list[str]]] = {
        "local": (partial(shardrec_epoch, over="folder", window=None), []),
        "HTTP": (partial(shardrec_epoch, over="http"), ["aiohttp"]),
        "S3": (partial(shardrec_epoch, over="s3"), ["s3fs"]),
        "S3, no window": (partial(shardrec_epoch, over="s3", window=None), ["s3fs"]),
    }
    contenders = [
        Contender(name, partial(_first_epochs, ours.STORE, epoch, job), packages=needs)
        for name, (epoch, needs) in own.items()
    ]
    for name, (store, epoch, needs) in streamers.PEERS.items():
        for workers in [CORES] if name == "WebDataset" else [CORES, 2 * CORES]:  # It has a shard for each core.
            measure = partial(_first_epochs, store, partial(epoch, workers=workers), job)
            contenders.append(Contender(name, measure, f"{workers} workers", [*needs, "cykooz.resizer"], peer=True))
    yield Case(
        "streaming/jpeg",
        f"The first epoch of {corpus.length:,} ImageNet JPEGs, from opening on, with RandomResizedCrop(224) and a "
        f"window of {WINDOW:,}. The server adds 30 ms to each request, and shares the cores.",
        contenders,
        [Target(name, ">=", *bound) for name in ("HTTP", "S3") for bound in [(0.9, "local"), (2, BEST_PEER)]],
        corpus.data,
        baseline="local",
    )
    yield Case(
        "streaming/ranks",
        "What four ranks fetch together in that epoch, each with its own copy of the index.",
        [
            Contender(name, partial(_fetched, replace(job, batch_size=job.batch_size // 4), buckets), "", ["aiohttp"])
            for name, buckets in {"plain": None, "8 buckets": 8}.items()
        ],
        [Target("plain", ">=", 20, figure=_PER_REQUEST), Target("plain", "<=", 1.2, figure=_COPIES)],
        corpus.data,
        once=True,
    )
    count = work.size(100_000, 1000)
    orders = {
        "global shuffle": {"shuffle": True},
        **{f"window of {window:,}": {"shuffle": True, "shuffle_window": window} for window in (20_000, WINDOW)},
        "stored order": {},
    }
    yield Case(
        "streaming/accuracy",
        f"A two-layer classifier after three epochs of {count:,} generated 8x8 images, stored by their 100 classes. "
        "The figures are percent right on other images, over three seeds.",
        [Contender(name, partial(_accuracy, work, count, options)) for name, options in orders.items()],
        once=True,
    )
    yield Case(
        "streaming/commits",
        "Appending ten small samples a thousand times to a folder, and then the first batch from the server.",
        [Contender("HTTP", partial(_commits, work, work.size(1000, 20)), packages=["aiohttp"])],
        [Target("HTTP", "<", 3, figure=SECONDS)],
        once=True,
    )


def _first_epochs(store: Store, epoch: Epoch, job: Job, seconds: float) -> Rounds:
    folder = store.of(job)
    with served(folder.parent) as endpoint:
        while True:
            with job.corpus.work.scratch() as cache:
                cache.mkdir(parents=True)
                start, count, first = time.perf_counter(), 0, None
                for batch in epoch(Served(folder, endpoint, cache), job):
                    count, first = count + len(batch["id"]), first or batch
                elapsed = time.perf_counter() - start
            if check(first or {}, job) and count != job.corpus.length:
                raise ValueError(f"an epoch had {count} samples, not {job.corpus.length}")
            yield {RATE: count / elapsed}


def _fetched(job: Job, buckets: int | None, seconds: float) -> Rounds:
    folder, job = ours.STORE.of(job), replace(job, crop=None, resized_crop=False, stacked=False)
    with served(folder.parent) as endpoint:
        source = Served(folder, endpoint, Path())
        loaders = (shardrec_epoch(source, job, "http", buckets=buckets, rank=rank, world_size=4) for rank in range(4))
        samples = sum(len(batch["id"]) for loader in loaders for batch in loader)
        requests, size = counts(endpoint)
    yield {_PER_REQUEST: samples / requests, _COPIES: size / stored_bytes(folder)}


def _classes(count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Images in class order. Each class has three patterns, under enough noise that some images are ambiguous."""
    patterns, rng = np.random.default_rng(0).normal(128, 14, (100, 3, 8, 8, 1)), np.random.default_rng(seed)
    labels = np.arange(count) * 100 // count
    images = patterns[labels, rng.integers(3, size=count)] + rng.normal(0, 26, (count, 8, 8, 1))
    return images.clip(0, 255).astype(np.uint8), labels


def _write_classes(folder: Path, count: int) -> None:
    import shardrec

    with shardrec.Writer(folder, {"image": shardrec.Image(), "label": shardrec.Label()}) as writer:
        for image, label in zip(*_classes(count, seed=1)):
            writer.write({"image": image, "label": label})


def _accuracy(work: Workspace, count: int, options: dict[str, int], seconds: float) -> Rounds:
    import shardrec

    def inputs(images: np.ndarray) -> np.ndarray:
        return images.reshape(len(images), -1) / np.float32(30) - 4.27

    ds = shardrec.open(work.prepared(f"shardrec/classes-{count}", _write_classes, count))
    (images, labels), scores = _classes(count // 2, seed=2), []
    for seed in range(3):
        rng, batches = np.random.default_rng(seed), shardrec.Loader(ds, 64, seed=seed, **options).steps(3)
        first, second = (rng.normal(0, rows**-0.5, (rows, n)).astype(np.float32) for rows, n in [(64, 256), (256, 100)])
        for step, batch in enumerate(batches):
            hidden = np.maximum((x := inputs(batch["image"])) @ first, 0)
            odds = np.exp((logits := hidden @ second) - logits.max(axis=1, keepdims=True))
            error = odds / odds.sum(axis=1, keepdims=True)
            error[np.arange(len(x)), batch["label"]] -= 1
            error *= 0.2 * (1 - step / len(batches)) / len(x)
            first -= x.T @ (error @ second.T * (hidden > 0))
            second -= hidden.T @ error
        scores.append(100 * float(np.mean((np.maximum(inputs(images) @ first, 0) @ second).argmax(axis=1) == labels)))
    yield {"mean": mean(scores), "spread": max(scores) - min(scores)}


def _commits(work: Workspace, count: int, seconds: float) -> Rounds:
    import shardrec

    def append() -> None:
        with shardrec.Writer(folder, {"image": shardrec.Image(), "label": int}, mode="append") as writer:
            writer.write_many({"image": np.full((64, 64, 3), label, np.uint8), "label": label} for label in range(10))

    with work.scratch() as folder:
        times = [1000 * timing.duration(append) for _ in range(count)]
        with served(folder) as url:
            start = time.perf_counter()
            next(iter(shardrec.Loader(shardrec.open(f"{url}/{folder.name}"), 32, shuffle=True)))
            elapsed, (requests, _) = time.perf_counter() - start, counts(url)
    appends = {"early append, ms": median(times[: count // 10]), "late append, ms": median(times[-count // 10 :])}
    yield {SECONDS: elapsed, "requests": requests, **appends, "all appends, s": sum(times) / 1000}
