"""Reading over a network, from a server on this machine that delays every reply."""

import http.client
import json
import subprocess
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

from benchmarks.cases import Case, Contender, Rounds, Target
from benchmarks.corpora import Corpus
from benchmarks.jobs import Batch, Feed, Job, read
from benchmarks.readers import ours
from benchmarks.readers.streamers import s3_options
from benchmarks.worker import REPOSITORY
from benchmarks.workspace import Workspace

_DELAY, _SHARE = 0.03, "bytes / a frame's"


def cases(work: Workspace, corpora: dict[str, Corpus]) -> Iterator[Case]:
    job = Job(corpora["coco"], 32, stacked=False)
    feeds: list[tuple[str, Feed, list[str]]] = [
        ("local", ours.loader, []),
        ("HTTP", _over_http, ["aiohttp"]),
        ("S3", _over_s3, ["s3fs"]),
    ]
    yield Case(
        "remote/jpeg",
        f"Shuffled COCO JPEGs, with {_DELAY * 1000:.0f} ms added to each request. The server shares the cores. "
        "For S3 the client is the real one, and the same file server answers its signed requests.",
        [Contender(name, partial(read, ours.STORE, feed, job), packages=needs) for name, feed, needs in feeds],
        [Target(name, ">=", 0.7, "local") for name in ("HTTP", "S3")],
        job.corpus.data,
        baseline="local",
    )
    yield Case(
        "remote/crop",
        "What an epoch of random 400x400 crops of Cityscapes fetches for each sample, the index included.",
        [Contender("HTTP", partial(_fetched, Job(corpora["cityscapes"], 8, crop=400)), packages=["aiohttp"])],
        [Target("HTTP", "<", 0.5, figure=_SHARE)],
        corpora["cityscapes"].data,
        once=True,
    )


@contextmanager
def served(folder: Path) -> Iterator[str]:
    """The URL of a server, in its own process, that has `folder` under its name."""
    command = [sys.executable, str(REPOSITORY / "tests/support/servers.py"), str(folder.parent), str(_DELAY)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:
        assert server.stdout
        if not (url := server.stdout.readline().strip()):
            raise RuntimeError("the server did not start")
        yield url


def counts(url: str) -> tuple[int, int]:
    """How many requests a server has had, and how many bytes it has sent."""
    with closing(http.client.HTTPConnection(url.removeprefix("http://"))) as server:
        server.request("GET", "/.counts")
        found = json.load(server.getresponse())
    return found["requests"], found["bytes"]


@contextmanager
def _over_http(folder: Path, job: Job) -> Iterator[Iterator[Batch]]:
    with served(folder) as url, ours.loader(f"{url}/{folder.name}", job) as batches:
        yield batches


@contextmanager
def _over_s3(folder: Path, job: Job) -> Iterator[Iterator[Batch]]:
    """An S3 emulator would take more of the cores than the reader does."""
    bucket = f"s3://{folder.parent.name}/{folder.name}"
    with served(folder.parent) as url, ours.loader(bucket, job, s3_options(url)) as batches:
        yield batches


def _fetched(job: Job, seconds: float) -> Rounds:
    import shardrec

    folder = ours.STORE.of(job)
    with served(folder) as url:
        ds = shardrec.open(f"{url}/{folder.name}")
        samples = sum(len(batch["id"]) for batch in shardrec.Loader(ds, **ours.options(job)))
        requests, all_bytes = counts(url)
    size = all_bytes / samples
    yield {"requests": requests / samples, "kB": size / 1e3, _SHARE: size / (ds.stored_bytes / len(ds))}
