"""The bound on reading JPEGs: libjpeg-turbo alone, on all cores, with the files already in memory."""

import itertools
from pathlib import Path
from typing import Any

from benchmarks.jobs import Job, Store
from benchmarks.readers.records import decode_jpeg, threaded


def _link(folder: Path, job: Job) -> None:
    for number, id in enumerate(job.corpus.ids()):
        (folder / f"{number}.jpg").symlink_to(job.corpus.sources[id]["image"])


STORE = Store("files", _link)


def feed(folder: Path, job: Job) -> Any:
    contents = [source["image"].read_bytes() for source in job.corpus.sources]

    def batches(number: int) -> Any:
        ids = itertools.cycle(range(len(contents)))
        while batch := list(itertools.islice(ids, job.batch_size)):
            yield {"id": batch, "image": [decode_jpeg(contents[id]) for id in batch]}

    return threaded(batches)
