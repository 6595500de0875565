"""How long people wait for something to start, however many samples there are. Each round is a new process."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import timing
from benchmarks.cases import MEMORY, SECONDS, Case, Contender, Rounds, Target
from benchmarks.corpora import Corpus
from benchmarks.workspace import Workspace, warm

_OPEN, _STARTED = "open, ms", "batch and key, s"


def cases(work: Workspace, corpora: dict[str, Corpus]) -> Iterator[Case]:
    counts = {"a million": work.size(10**6, 300), "ten million": work.size(10**7, 600)}
    yield Case(
        "scale/start",
        "Opening, the first shuffled batch of 256, and then a first look-up by key. The images are 4x4, in about "
        "as many shards as photographs would fill.",
        [Contender(name, partial(_start, work, count), fresh=True) for name, count in counts.items()],
        [
            Target("a million", "<", bound, figure=figure)
            for figure, bound in {_OPEN: 50, _STARTED: 1, MEMORY: 150}.items()
        ]
        + [Target("ten million", "<", 400, figure=MEMORY)],
    )
    count = work.size(100_000, 30)
    dataset = partial(work.prepared, f"shardrec/annotated-{count}", _write_annotated, count)
    yield Case(
        "scale/viewing",
        f"{count:,} small images with masks and boxes. `info` and the report are whole commands; "
        "the card is timed from after `import shardrec`.",
        [
            Contender("info", partial(_command, work, dataset, ["-m", "shardrec", "info", "{dataset}"])),
            Contender("card", partial(_card, dataset), fresh=True),
            Contender(
                "report", partial(_command, work, dataset, ["-m", "shardrec", "show", "{dataset}", "-o", "a.html"])
            ),
        ],
        [Target(name, "<", bound, figure=SECONDS) for name, bound in {"info": 0.5, "card": 0.5, "report": 10}.items()],
    )
    yield Case(
        "scale/import",
        "Starting Python and importing.",
        [Contender(name, partial(_command, work, None, ["-c", f"import {name}"])) for name in ("shardrec", "numpy")],
        [Target("shardrec", "<", 0.3, figure=SECONDS)],
    )


def key_of(number: int) -> str:
    return f"n{number % 1000:08}_{number}"


def many(work: Workspace, count: int) -> Path:
    return warm(work.prepared(f"shardrec/many-{count}", _write_many, count))


def _write_many(folder: Path, count: int) -> None:
    import shardrec
    from shardrec.writer import CopyingWriter
    from shardrec.writer.encoder import Encoder

    rng = np.random.default_rng(0)
    schema = shardrec.Schema({"image": shardrec.Image(3), "label": shardrec.Label([f"n{n}" for n in range(1000)])})
    samples = [{"image": rng.integers(256, size=(4, 4, 3), dtype=np.uint8), "label": n} for n in range(1000)]
    encoder = Encoder(schema)
    records = [encoder.encode(encoder.check(*encoder.open(sample))[0]) for sample in samples]
    with CopyingWriter(folder, schema, shard_bytes=256 << 10) as writer:
        for number in range(count):
            writer.write_stored(key_of(number), records[number % 1000])


def _start(work: Workspace, count: int, seconds: float) -> Rounds:
    import shardrec

    folder, start = many(work, count), time.perf_counter()
    ds = shardrec.open(folder)
    opening = time.perf_counter() - start
    batch = timing.duration(lambda: next(iter(shardrec.Loader(ds, 256, shuffle=True))))
    key = timing.duration(lambda: ds[key_of(count * 2 // 3)])
    yield {_OPEN: 1000 * opening, "first batch, s": batch, "key, s": key, _STARTED: batch + key}


def _write_annotated(folder: Path, count: int) -> None:
    """No two images are the same, and there are about as many objects and classes as in COCO."""
    import shardrec

    rng, names = np.random.default_rng(0), [f"class {number}" for number in range(80)]
    pixels = {"image": shardrec.Image(3), "mask": shardrec.Mask(names, ignore=255)}
    with shardrec.Writer(folder, pixels | {"boxes": shardrec.Boxes(), "labels": shardrec.Labels(names)}) as writer:
        for _ in range(count):
            size, objects = rng.integers(24, 48, 2), rng.poisson(7)
            image, mask = rng.integers(256, size=(*size, 3), dtype=np.uint8), np.full(size, 255, np.uint8)
            corners, labels = rng.integers(12, size=(objects, 2)), rng.integers(80, size=objects)
            boxes = np.hstack([corners, corners + rng.integers(1, 12, (objects, 2))])
            for (left, top, right, bottom), label in zip(boxes, labels):
                mask[top:bottom, left:right] = label
            writer.write({"image": image, "mask": mask, "boxes": boxes, "labels": labels})


def _card(dataset: Callable[[], Path], seconds: float) -> Rounds:
    import shardrec

    folder = warm(dataset())
    yield {SECONDS: timing.duration(lambda: shardrec.open(folder)._repr_html_())}


def _command(work: Workspace, dataset: Callable[[], Path] | None, arguments: list[str], seconds: float) -> Rounds:
    """Runs Python with these arguments, in an empty folder."""
    path = dataset and warm(dataset())
    command = [sys.executable, *(argument.format(dataset=path) for argument in arguments)]
    with work.scratch() as folder:
        folder.mkdir(parents=True)
        while True:
            start = time.perf_counter()
            with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL) as process:
                _, status, usage = os.wait4(process.pid, 0)
            if status:
                raise RuntimeError(f"{' '.join(command)} failed")
            yield {SECONDS: time.perf_counter() - start, MEMORY: usage.ru_maxrss * 1024 / 1e6}
