"""Working on a dataset without rewriting it: updates, frames, other classes and tiles."""

import shutil
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks import timing
from benchmarks.cases import RATE, SECONDS, Case, Contender, Rounds, Target
from benchmarks.corpora import Corpus
from benchmarks.groups.scale import key_of, many
from benchmarks.jobs import Job
from benchmarks.readers import ours
from benchmarks.workspace import Workspace, stored_bytes

_WRITTEN = "kB written"


def cases(work: Workspace, corpora: dict[str, Corpus]) -> Iterator[Case]:
    count = work.size(10**6, 300)
    yield Case(
        "editing/million",
        f"Among {count:,} samples, from opening on: one new label, a new field for a tenth of them, and `to_pandas`.",
        [
            Contender("one label", partial(_update, work, count, 1), fresh=True),
            Contender("a tenth", partial(_update, work, count, count // 10), fresh=True),
            Contender("to_pandas", partial(_frame, work, count), packages=["pandas"], fresh=True),
        ],
        [
            *(Target(name, "<", 2, figure=SECONDS) for name in ("one label", "to_pandas")),
            Target("one label", "<", 1000, figure=_WRITTEN),
        ],
    )
    views: dict[str, Callable[[Path], Any]] = {"plain": ours.lengthened, "updated": _updated, "remapped": _remapped}
    for name, crop in {"frames": None, "crops": 400}.items():
        job = Job(corpora["cityscapes"], 8, crop=crop and work.size(crop, 16))
        yield Case(
            f"editing/{name}",
            f"Shuffled Cityscapes {name}: as written, after updates to every third mask, and with all ids remapped.",
            [Contender(view, partial(_read, job, make)) for view, make in views.items()],
            [Target(view, ">=", 0.9, "plain") for view in ("updated", "remapped")],
            job.corpus.data,
            baseline="plain",
        )
    yield Case(
        "editing/tiles",
        "Tiles of 512x512 with an overlap of 64, from 6000x6000 images, and those put back together.",
        [
            Contender(name, partial(_tiles, Job(corpora["huge"], 8), name == "stitched"))
            for name in ("read", "stitched")
        ],
    )


def _update(work: Workspace, count: int, changes: int, seconds: float) -> Rounds:
    import shardrec

    def update() -> None:
        schema = {"score": shardrec.Array("float64", optional=True)} if changes > 1 else None
        with shardrec.Writer(folder, schema, mode="update") as writer:
            for number in range(count - changes, count):
                writer.write({"score": number / count} if changes > 1 else {"label": 7}, key=key_of(number))

    with work.scratch() as folder:
        before = stored_bytes(shutil.copytree(many(work, count), folder))
        elapsed, manifest = timing.duration(update), (folder / "manifest.json").stat().st_size
        written = stored_bytes(folder) - before + manifest
    yield {SECONDS: elapsed, _WRITTEN: written / 1000}


def _frame(work: Workspace, count: int, seconds: float) -> Rounds:
    import shardrec

    folder = many(work, count)
    yield {SECONDS: timing.duration(lambda: shardrec.open(folder).to_pandas())}


def _updated(folder: Path) -> Any:
    import shardrec

    ds = shardrec.open(folder).select("mask")
    for start in range(0, 30, 3):
        with shardrec.Writer(folder, mode="update") as writer:
            writer.write_many(sample | {"mask": sample["mask"] + 1, "id": start} for sample in ds[start::30])
    return ours.lengthened(folder)


def _remapped(folder: Path) -> Any:
    return ours.lengthened(folder).remap("mask", {id: id // 2 if id % 5 else None for id in range(34)})


def _read(job: Job, view: Callable[[Path], Any], seconds: float) -> Rounds:
    import shardrec

    with job.corpus.work.scratch() as folder:
        ds = view(shutil.copytree(ours.STORE.of(job), folder))
        with ours.endless(shardrec.Loader(ds, **ours.options(job))) as batches:
            yield from timing.streaming(batches, job.batch_size, seconds)


def _tiles(job: Job, stitched: bool, seconds: float) -> Rounds:
    import shardrec

    tiles = shardrec.open(ours.STORE.of(job)).tiles(512, overlap=64)

    def one_pass() -> int:
        images = (image for batch in shardrec.Loader(tiles, job.batch_size) for image in batch["image"])
        deque(tiles.stitch(images) if stitched else images, maxlen=0)
        return len(tiles)

    return ({RATE: rate} for rate in timing.passes(one_pass, seconds))
