"""ArrayRecord through Grain: one uncompressed record to a group, whose fields are sliced out without a copy."""

from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.jobs import Batch, Job, Store
from benchmarks.readers.records import collate, decode, records
from benchmarks.timing import CORES


def _write(folder: Path, job: Job) -> None:
    from array_record.python.array_record_module import ArrayRecordWriter

    with closing(ArrayRecordWriter(str(folder / "records"), "group_size:1,uncompressed")) as writer:
        for record in records(job):
            size = len(record["image"]).to_bytes(8, "little")
            writer.write(record["id"] + size + record["image"] + record.get("mask", b""))


STORE = Store("arrayrecord", _write)


def on_threads(folder: Path, job: Job) -> closing[Any]:
    import grain

    return closing(iter(_batches(folder, job).to_iter_dataset(grain.ReadOptions(CORES, 2 * CORES))))


def on_processes(folder: Path, job: Job) -> closing[Any]:
    import grain
    from absl import flags

    flags.FLAGS.mark_as_parsed()
    batches = _batches(folder, job).to_iter_dataset(grain.ReadOptions(0, 0))
    return closing(iter(batches.mp_prefetch(grain.MultiprocessingOptions(CORES, per_worker_buffer_size=2))))


def getter(folder: Path, job: Job) -> Callable[[int], Batch]:
    return _samples(folder, job).__getitem__


def _samples(folder: Path, job: Job) -> Any:
    import grain

    source = grain.sources.ArrayRecordDataSource(str(folder / "records"))
    return grain.MapDataset.source(source).map(partial(_decode, job))


def _batches(folder: Path, job: Job) -> Any:
    # Grain's shuffle is slow on far fewer than 2**16 records, which only a benchmark would have.
    epoch = _samples(folder, job).repeat(max(2**16 // job.corpus.length, 1))
    return epoch.shuffle(0).repeat().batch(job.batch_size, batch_fn=partial(collate, job))


def _decode(job: Job, data: bytes) -> Batch:
    view = memoryview(data)
    end = 16 + int.from_bytes(view[8:16], "little")
    return decode(job, {"id": view[:8], "image": view[16:end], "mask": view[end:]})
