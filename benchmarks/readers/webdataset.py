"""WebDataset, batched where it is read: in PyTorch's worker processes, or on threads."""

import io
import itertools
import tarfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.jobs import Batch, Job, Store
from benchmarks.readers.records import collate, decode, records, threaded
from benchmarks.timing import CORES
from benchmarks.workspace import files


def _write(folder: Path, job: Job) -> None:
    for shard in range(CORES):
        # The plainest kind of header is the quickest to parse.
        with tarfile.open(folder / f"{shard}.tar", "w", format=tarfile.USTAR_FORMAT) as tar:
            for number, record in enumerate(records(job, shard, CORES)):
                for name, data in record.items():
                    member = tarfile.TarInfo(f"{shard}-{number}.{name}")
                    member.size = len(data)
                    tar.addfile(member, io.BytesIO(data))


STORE = Store(f"webdataset-{CORES}", _write)


@contextmanager
def on_processes(folder: Path, job: Job) -> Iterator[Iterator[Batch]]:
    import webdataset

    yield iter(webdataset.WebLoader(_batches(files(folder), job), batch_size=None, num_workers=CORES))


def on_threads(folder: Path, job: Job) -> Any:
    return threaded(lambda number: iter(_batches(files(folder)[number : number + 1], job)))


def _batches(shards: list[Path], job: Job) -> Any:
    import webdataset

    return webdataset.DataPipeline(
        webdataset.SimpleShardList(list(map(str, shards))),
        webdataset.split_by_worker,
        lambda own: itertools.cycle(list(own)),
        webdataset.tarfile_to_samples(),
        webdataset.shuffle(job.shuffle_buffer, job.shuffle_buffer),
        partial(map, partial(decode, job)),
        webdataset.batched(job.batch_size, partial(collate, job)),
    )
