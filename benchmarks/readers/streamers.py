"""One shuffled epoch from a server, for libraries that stream. Each starts with an empty cache.

The Python ones decode with the fastest libraries that were found, in PyTorch's worker processes.
"""

import os
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.jobs import Batch, Job, Store
from benchmarks.readers import ours, webdataset
from benchmarks.readers.records import collate, decode, records
from benchmarks.workspace import files

WINDOW = 4096
_SHARD_BYTES = 64 << 20  # What both MosaicML and LitData recommend.


class Served(NamedTuple):
    """A folder on a server that also answers as S3 does, with the folder's parent as the bucket."""

    folder: Path
    endpoint: str
    cache: Path  # An empty folder.

    @property
    def http(self) -> str:
        return f"{self.endpoint}/{self.folder.parent.name}/{self.folder.name}"

    @property
    def s3(self) -> str:
        return f"s3://{self.folder.parent.name}/{self.folder.name}"

    def set_environment(self) -> None:
        """Point every S3 client of this process at the server."""
        os.environ.update(AWS_ACCESS_KEY_ID="dummy", AWS_SECRET_ACCESS_KEY="dummy", AWS_DEFAULT_REGION="us-east-1")
        os.environ.update(AWS_ENDPOINT_URL=self.endpoint, S3_ENDPOINT_URL=self.endpoint, AWS_ALLOW_HTTP="true")


Epoch = Callable[[Served, Job], Iterable[Batch]]


def s3_options(endpoint: str) -> dict[str, Any]:
    return {"endpoint_url": endpoint, "key": "dummy", "secret": "dummy", "client_kwargs": {"region_name": "us-east-1"}}


def shardrec_epoch(served: Served, job: Job, over: str, window: int | None = WINDOW, **more: Any) -> Iterable[Batch]:
    import shardrec

    ds = shardrec.open(getattr(served, over), storage_options=s3_options(served.endpoint) if over == "s3" else None)
    return shardrec.Loader(ds, **ours.options(job, "short"), shuffle_window=window, **more)


def _decoded(job: Job, samples: list[Any]) -> Batch:
    return collate(job, [decode(job, sample) for sample in samples])


def _write_mds(folder: Path, job: Job) -> None:
    from streaming import MDSWriter

    with MDSWriter(out=str(folder), columns={"id": "bytes", "image": "bytes"}, size_limit=_SHARD_BYTES) as writer:
        for record in records(job):
            writer.write(record)


def mosaic_epoch(served: Served, job: Job, workers: int) -> Iterable[Batch]:
    from streaming import StreamingDataset
    from torch.utils.data import DataLoader

    served.set_environment()
    options = {"shuffle": True, "shuffle_block_size": WINDOW, "batch_size": job.batch_size}
    ds = StreamingDataset(remote=served.s3, local=str(served.cache), **options)
    ds.streams[0]._downloader.clean_up()  # Otherwise the forked workers share one connection, and can hang.
    return DataLoader(ds, job.batch_size, num_workers=workers, collate_fn=partial(_decoded, job))


def _write_chunks(folder: Path, job: Job) -> None:
    from litdata.streaming import Cache

    cache = Cache(str(folder), chunk_bytes=_SHARD_BYTES)
    for number, record in enumerate(records(job)):
        cache[number] = record
    cache.done()
    cache.merge()


def litdata_epoch(served: Served, job: Job, workers: int) -> Iterable[Batch]:
    from litdata import StreamingDataLoader, StreamingDataset
    from litdata.streaming import downloader

    downloader._OBSTORE_CLIENT_OPTIONS["allow_http"] = True  # It has no option for a server without TLS.
    served.set_environment()
    options = {"endpoint_url": served.endpoint}
    ds = StreamingDataset(served.s3, cache_dir=str(served.cache), shuffle=True, storage_options=options)
    return StreamingDataLoader(ds, batch_size=job.batch_size, num_workers=workers, collate_fn=partial(_decoded, job))


def webdataset_epoch(served: Served, job: Job, workers: int) -> Iterable[Batch]:
    import webdataset as wds

    batches = wds.DataPipeline(
        wds.SimpleShardList([f"{served.http}/{shard.name}" for shard in files(served.folder)]),
        wds.split_by_worker,
        wds.tarfile_to_samples(),
        wds.shuffle(WINDOW // workers, job.shuffle_buffer),
        wds.batched(job.batch_size, partial(_decoded, job)),
    )
    return wds.WebLoader(batches, batch_size=None, num_workers=workers)


PEERS: dict[str, tuple[Store, Callable[..., Iterable[Batch]], list[str]]] = {
    "MosaicML streaming": (Store("mds", _write_mds), mosaic_epoch, ["mosaicml-streaming"]),
    "LitData": (Store("litdata", _write_chunks), litdata_epoch, ["litdata"]),
    "WebDataset": (webdataset.STORE, webdataset_epoch, ["webdataset"]),
}
