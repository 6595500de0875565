"""Every operation on every kind of image, from a warm and a cold cache."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from benchmarks import timing
from benchmarks.cases import RATE, Case, Contender, Rounds
from benchmarks.corpora import Corpus
from benchmarks.jobs import Job
from benchmarks.readers import contenders, ours
from benchmarks.workspace import Workspace, evict, remove, stored_bytes, warm

Pass: TypeAlias = Callable[[], int]  # Returns how many samples it did.

_KINDS = {  # What each corpus is, and its batch size.
    "digits": ("Tiny images: 28x28 grey", 256),
    "kodak": ("Lossless photographs: Kodak, 768x512", 8),
    "imagenet": ("JPEG photographs: ImageNet", 32),
    "graphics": ("Flat graphics: 1024x1024", 8),
    "16-bit": ("16-bit grey: 1024x1024", 8),
    "huge": ("Very large images: 6000x6000 RGB", 1),
}
_REGION, _RANDOM_READS = 400, 128


def cases(work: Workspace, corpora: dict[str, Corpus]) -> Iterator[Case]:
    jobs = {name: Job(corpora[name], size, stacked=name == "digits") for name, (_, size) in _KINDS.items()}
    for name, job in jobs.items():
        title = (
            f"{_KINDS[name][0]}. Samples are written from {'files' if job.corpus.jpeg else 'arrays'}, batched by "
            f"{job.batch_size}, and exported as TFRecord. A region is half as high and wide, at most {_REGION} a side."
        )
        readers = [
            Contender(operation, partial(_warm_and_cold, prepare, job), packages=packages)
            for operation, (prepare, *packages) in _OPERATIONS.items()
        ]
        yield Case(f"content/{name}", title, [Contender("write", partial(_write, job)), *readers], data=job.corpus.data)
    for name in "kodak", "graphics", "16-bit":
        title = f"{_KINDS[name][0]}, shuffled and at true shape. The peers hold PNGs."
        racers = contenders(jobs[name], "Loader", "tf.data-single", "TFRecord", "Granular")
        yield Case(f"lossless/{name}", title, racers, data=jobs[name].corpus.data, baseline="TFRecord")


def _write(job: Job, seconds: float) -> Rounds:
    corpus = replace(job.corpus, length=min(job.corpus.length, 2 * len(job.corpus.sources)))
    arrays = None if corpus.jpeg else [{"image": corpus.pixels(id)} for id in range(len(corpus.sources))]
    source_bytes = sum(corpus.sources[id]["image"].stat().st_size for id in corpus.ids())

    def write() -> int:
        ours.write(folder, replace(job, corpus=corpus), arrays)
        return corpus.length

    with corpus.work.scratch() as folder:
        for rate in timing.passes(write, seconds / 2, partial(remove, folder)):
            yield {RATE: rate, f"size / {'JPEG' if corpus.jpeg else 'PNG'}": stored_bytes(folder) / source_bytes}


def _warm_and_cold(prepare: Callable[[Any, Job, Path], Pass], job: Job, seconds: float) -> Rounds:
    """The dataset stays open, so it is the shards that are cold, and not the index."""
    import shardrec

    folder = ours.STORE.of(job)

    def before(set_cache: Callable[[Path], object]) -> None:
        remove(out)
        set_cache(folder)

    with job.corpus.work.scratch() as out:
        work = prepare(shardrec.open(folder), job, out)
        warm_rates = timing.passes(work, seconds / 4, partial(remove, out))
        cold_rates = timing.passes(work, seconds / 4, partial(before, evict))
        while True:
            before(warm)
            yield {RATE: next(warm_rates), f"cold {RATE}": next(cold_rates)}


def _at_random(ds: Any, read: Callable[[int], object]) -> Pass:
    rng, count = np.random.default_rng(0), min(len(ds), _RANDOM_READS)

    def work() -> int:
        for position in rng.choice(len(ds), count, replace=False).tolist():
            read(position)
        return count

    return work


def _items(ds: Any, job: Job, out: Path) -> Pass:
    return _at_random(ds, ds.__getitem__)


def _regions(ds: Any, job: Job, out: Path) -> Pass:
    shapes = ds.shapes("image")[:, :2]
    sizes = np.minimum(shapes // 2, _REGION)
    regions = np.hstack([np.random.default_rng(0).integers(shapes - sizes + 1), sizes])
    return _at_random(ds, lambda position: ds.read(position, region=regions[position].tolist()))


def _epoch(ds: Any, iterable: Iterable[object]) -> Pass:
    def work() -> int:
        for _ in iterable:
            pass
        return len(ds)

    return work


def _iteration(ds: Any, job: Job, out: Path) -> Pass:
    return _epoch(ds, ds)


def _loader(ds: Any, job: Job, out: Path) -> Pass:
    import shardrec

    return _epoch(ds, shardrec.Loader(ds, **ours.options(job, tail="short")))


def _torch(ds: Any, job: Job, out: Path) -> Pass:
    import shardrec.torch

    return _epoch(ds, shardrec.torch.loader(ds, **ours.options(job, tail="short")))


def _tf(ds: Any, job: Job, out: Path) -> Pass:
    import shardrec.tf

    return _epoch(ds, shardrec.tf.dataset(ds, job.batch_size if job.stacked else None, shuffle=True))


def _verify(ds: Any, job: Job, out: Path) -> Pass:
    return lambda: ours.verify(ds.path).samples


def _export(ds: Any, job: Job, out: Path) -> Pass:
    import shardrec

    return lambda: shardrec.export("tfrecord", ds[: len(job.corpus.sources)], out, progress=False).samples


_OPERATIONS: dict[str, Any] = {  # How to prepare a pass, and the packages that it needs.
    "ds[i]": [_items],
    "region": [_regions],
    "iteration": [_iteration],
    "Loader": [_loader],
    "tf.data": [_tf, "tensorflow"],
    "torch": [_torch, "torch"],
    "verify": [_verify],
    "export": [_export],
}
