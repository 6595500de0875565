"""The `export` function. Each kind of export is the `write` function of the module of its name."""

import importlib
import inspect
import os

from shardrec import dataset as datasets
from shardrec.errors import UsageError
from shardrec.exports.job import Export, ExportJob, staged
from shardrec.storage import Location

KINDS = "tfrecord", "coco", "files"


def export(
    kind: str,
    dataset: datasets.Dataset | Location,
    out: str | os.PathLike[str],
    *,
    threads: int | None = None,
    progress: bool | None = None,
    **options: object,
) -> Export:
    """Write a dataset or a view to the new local folder `out`, which appears only when it is whole.

    "tfrecord" takes `name` and `shard_bytes`, and "coco" takes `name`. By default a terminal shows `progress`.
    """
    if kind not in KINDS:
        raise UsageError(f"there is no export {kind!r}. There are: {', '.join(KINDS)}.")
    write = importlib.import_module(f"shardrec.exports.{kind}").write
    if unknown := options.keys() - list(inspect.signature(write).parameters)[1:]:
        raise UsageError(f"exporting as {kind} has no option {min(unknown)!r}.")
    ds = dataset if isinstance(dataset, datasets.Dataset) else datasets.open(dataset)
    with staged(out) as folder, ExportJob(ds, folder, threads, progress) as job:
        messages = write(job, **options)
    return Export(os.fspath(out), len(ds), sum(job.file_sizes), messages)
