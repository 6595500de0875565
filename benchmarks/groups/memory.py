"""How much memory reading takes."""

import time
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from itertools import islice
from pathlib import Path
from unittest import mock

import numpy as np
import psutil
from PIL import Image

from benchmarks import pictures
from benchmarks.cases import MEMORY, Case, Contender, Rounds, Target
from benchmarks.corpora import Corpus
from benchmarks.groups.remote import served
from benchmarks.jobs import Job
from benchmarks.readers import ours
from benchmarks.workspace import Workspace

_GROWTH = "epoch 10 / epoch 2"


def cases(work: Workspace, corpora: dict[str, Corpus]) -> Iterator[Case]:
    frames = Job(corpora["cityscapes"], 8)
    yield Case(
        "memory/epochs",
        "The highest resident size in each of ten epochs of whole Cityscapes frames. Each epoch pauses once, "
        "so that the Loader gets as far ahead as it may.",
        [Contender(f"prefetch={depth}", partial(_epochs, frames, depth)) for depth in (2, 8)],
        [Target("prefetch=2", "<=", 1.05, figure=_GROWTH)],
        frames.corpus.data,
        once=True,
    )
    contenders = [
        Contender(f"{way}, {cores} cores", partial(_photographs, work, way, cores), packages=packages)
        for way, packages in {"Loader": [], "iteration": [], "Loader over HTTP": ["aiohttp"]}.items()
        for cores in (2, 64)
    ]
    yield Case(
        "memory/12-megapixel",
        "Generated 3000x4000 JPEGs at batch_size=1, read with pauses so that read-ahead fills. "
        "The process is told that it has this many cores.",
        contenders,
        [Target(contender.name, "<", 700, figure=MEMORY) for contender in contenders],
        once=True,
    )


def _epochs(job: Job, prefetch: int, seconds: float) -> Rounds:
    import shardrec

    loader = shardrec.Loader(shardrec.open(ours.STORE.of(job)), prefetch=prefetch, **ours.options(job))
    process, peaks = psutil.Process(), [0.0] * 10
    for epoch in range(10):
        for step, batch in enumerate(loader):
            time.sleep(seconds / 3 if step == 1 else 0)
            peaks[epoch] = max(peaks[epoch], process.memory_info().rss / 1e6)
            size = sum(batch[name].nbytes for name in job.corpus.fields) / 1e6
    yield {"a batch, MB": size, **{f"epoch {n}, MB": peaks[n - 1] for n in (1, 2, 5, 10)}, _GROWTH: peaks[9] / peaks[1]}


def _photographs(work: Workspace, way: str, cores: int, seconds: float) -> Rounds:
    import shardrec

    folder = work.prepared("shardrec/12-megapixel", _write_photographs, work.size(4000, 64))
    with ExitStack() as stack:
        stack.enter_context(mock.patch("os.sched_getaffinity", return_value=range(cores)))
        stack.enter_context(mock.patch("os.cpu_count", return_value=cores))
        stack.enter_context(mock.patch("shardrec.cpus.cpu_quota", return_value=cores))
        ds = shardrec.open(f"{stack.enter_context(served(folder))}/{folder.name}" if "HTTP" in way else folder)
        ds = ds[np.arange(400) % len(ds)]
        for step, _ in enumerate(islice(ds if way == "iteration" else shardrec.Loader(ds, shuffle=True), 60)):
            time.sleep(seconds if step % 20 == 1 else 0)
    yield {}


def _write_photographs(folder: Path, width: int) -> None:
    import shardrec

    file = folder / "photograph.jpg"
    Image.fromarray(pictures.aerial(np.random.default_rng(0), width)[: width * 3 // 4]).save(file, quality=95)
    with shardrec.Writer(folder, {"image": shardrec.Image()}, mode="overwrite") as writer:
        writer.write_many([{"image": file}] * 8)
