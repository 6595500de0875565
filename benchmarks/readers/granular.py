"""Granular, through its own loader of processes and shared memory, or with a reader on each thread."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.jobs import Batch, Job, Store
from benchmarks.readers.records import collate, decode, records, threaded
from benchmarks.timing import CORES

_CACHED_BYTES = 64 << 20  # A smaller column is kept in memory, which spares a system call for each value.


def _write(folder: Path, job: Job) -> None:
    import granular

    with granular.DatasetWriter(folder, dict.fromkeys(["id", *job.corpus.fields], "bytes"), None) as writer:
        for record in records(job):
            writer.append(record, flush=False)


STORE = Store("granular", _write)


@contextmanager
def on_processes(folder: Path, job: Job) -> Iterator[Iterator[Batch]]:
    import granular

    source = partial(_sample, _reader(folder), job, _order(job, 0))
    with closing(granular.Loader(source, job.batch_size, prefetch=2 * CORES, workers=CORES, recycle_after=2)) as loader:
        yield iter(loader)


def on_threads(folder: Path, job: Job) -> Any:
    reader = _reader(folder)

    def batches(number: int) -> Iterator[Batch]:
        samples = map(partial(_sample, reader.copy(), job, _order(job, number)), itertools.count())
        while True:
            yield collate(job, list(itertools.islice(samples, job.batch_size)))

    return threaded(batches)


def getter(folder: Path, job: Job) -> Callable[[int], Batch]:
    return partial(_sample, _reader(folder), job, range(job.corpus.length))


def _reader(folder: Path) -> Any:
    import granular

    small = [path.stem for path in folder.glob("*.bag") if path.stat().st_size < _CACHED_BYTES]
    return granular.DatasetReader(folder, None, cache_keys=small)


def _order(job: Job, seed: int) -> list[int]:
    """One shuffle for all epochs, which costs less than `granular.sources.Epochs`."""
    return np.random.default_rng(seed).permutation(job.corpus.length).tolist()


def _sample(reader: Any, job: Job, order: Any, step: int) -> Batch:
    return decode(job, reader[order[step % len(order)]])
