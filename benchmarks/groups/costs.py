"""What reading costs besides decoding: the GIL and checksums."""

import ctypes
import os
import re
import subprocess
import sys
import sysconfig
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any
from unittest import mock

from benchmarks import timing
from benchmarks.cases import Case, Contender, Rounds, Target
from benchmarks.corpora import Corpus
from benchmarks.jobs import Job, read
from benchmarks.readers import ours
from benchmarks.workspace import Workspace

_HELD, _CHECKSUMS = "% holding the GIL", "% in checksums"
_PR_SET_PTRACER, _SAMPLES_A_SECOND = 0x59616D61, 500


def cases(work: Workspace, corpora: dict[str, Corpus]) -> Iterator[Case]:
    frames = Job(corpora["cityscapes"], 8)
    crops, data = replace(frames, crop=400), frames.corpus.data
    threads = {f"threads={n}": partial(ours.loader, threads=n) for n in sorted({1, 2, timing.CORES})}
    yield Case(
        "threads/crop",
        "A Loader on random 400x400 crops of Cityscapes.",
        [Contender(name, partial(read, ours.STORE, feed, crops)) for name, feed in threads.items()],
        [Target("threads=2", ">=", 1.7, "threads=1")],
        data,
        baseline="threads=1",
    )
    jobs = {"whole": frames, "crop": crops, "augment": replace(crops, scale=(0.75, 2.0))}
    yield Case(
        "threads/gil",
        "The share of py-spy's samples in which the GIL is held, while a Loader reads Cityscapes on one thread.",
        [Contender(name, partial(_gil, job), packages=["py-spy"]) for name, job in jobs.items()],
        [Target("crop", "<", 10, figure=_HELD)],
        data,
    )
    jobs = {"whole": frames, "crop": crops, "raw-crop": replace(crops, raw=True), "28x28": Job(corpora["digits"], 256)}
    yield Case(
        "checksums/share",
        "Time inside CRC calls, against the time to make a batch on one thread. All but 28x28 are of Cityscapes.",
        [Contender(name, partial(_checksums, job)) for name, job in jobs.items()],
        [Target(name, "<", 10, figure=_CHECKSUMS) for name in jobs],
        data,
    )
    yield Case(
        "checksums/verify",
        "`verify` on Cityscapes, from the page cache.",
        [Contender("verify", partial(_verify, frames))],
        [Target("verify", ">=", 2, figure="GB/s")],
        data,
    )


def held_share(step: Callable[[], object], seconds: float) -> float:
    """The share of time in which any thread of this process holds the GIL, while `step` is called over and over."""
    whole_seconds, pid = max(round(seconds), 1), os.getpid()
    ctypes.CDLL(None).prctl(_PR_SET_PTRACER, pid, 0, 0, 0)  # Lets this process's own children look into it.
    command = [f"{sysconfig.get_path('scripts')}/py-spy", "record", "--gil", "--idle", "--nonblocking"]
    command += [f"--pid={pid}", f"--rate={_SAMPLES_A_SECOND}", f"--duration={whole_seconds}"]
    with subprocess.Popen(
        [*command, "--format=raw", f"--output={os.devnull}"], stdout=subprocess.PIPE, text=True
    ) as spy:
        while spy.poll() is None:
            step()
        said = spy.communicate()[0]
    if not (counts := re.search(r"Samples: (\d+) Errors: (\d+)", said)):
        raise RuntimeError(f"py-spy failed: {said}")
    # An error is a stack that changed while it was being read, so its thread was running Python.
    return sum(map(int, counts.groups())) / (_SAMPLES_A_SECOND * whole_seconds)


def _gil(job: Job, seconds: float) -> Rounds:
    with ours.loader(ours.STORE.of(job), job, threads=1) as batches:
        next(batches)
        while True:
            yield {_HELD: 100 * held_share(partial(next, batches), seconds)}


def _checksums(job: Job, seconds: float) -> Rounds:
    """Batches are made in turn plainly, and with a clock round every CRC call."""
    import shardrec
    from shardrec.format.packing import crc

    def clocked(*arguments: Any) -> int:
        start = time.perf_counter()
        value = crc(*arguments)
        inside.append(time.perf_counter() - start)
        return value

    mock.patch("shardrec.dataset.tiny._MOST_KEPT", 0).start()  # Images that are kept in memory cost no checks.
    loader, epochs = shardrec.Loader(shardrec.open(ours.STORE.of(job)), **ours.options(job)), count()
    loader[0, 0]
    users = [m for name, m in list(sys.modules.items()) if name.startswith("shardrec") and vars(m).get("crc") is crc]
    while True:
        inside: list[float] = []
        plain, batches = 0.0, 0
        while not batches or plain < seconds / 4:
            plain += timing.duration(partial(loader.__getitem__, (next(epochs), 0)))
            with ExitStack() as stack:
                for module in users:
                    stack.enter_context(mock.patch.object(module, "crc", clocked))
                loader[next(epochs), 0]
            batches += 1
        if not inside:
            raise RuntimeError("reading no longer calls `crc`, so its checksums cannot be timed this way")
        yield {_CHECKSUMS: 100 * sum(inside) / plain, "calls a sample": len(inside) / batches / job.batch_size}


def _verify(job: Job, seconds: float) -> Rounds:
    folder = ours.STORE.of(job)
    for rate in timing.passes(lambda: ours.verify(folder).bytes, seconds):
        yield {"GB/s": rate / 1e9}
