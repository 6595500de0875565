"""Converting source datasets."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks import sources, timing
from benchmarks.cases import MEMORY, RATE, SECONDS, Case, Contender, Rounds, Target
from benchmarks.corpora import Corpus
from benchmarks.jobs import Job
from benchmarks.readers import contenders, turbojpeg
from benchmarks.workspace import Workspace, remove, stored_bytes, warm

_SIZE = "size / source"


def cases(work: Workspace, corpora: dict[str, Corpus]) -> Iterator[Case]:
    def converter(name: str, kind: str, source: Callable[[], Path], count: int, **options: Any) -> Contender:
        return Contender(name, partial(_convert, work, kind, source, count, options))

    def frames(corpus: Corpus) -> Contender:
        source = partial(work.prepared, f"sources/cityscapes-{corpus.length}", sources.cityscapes, corpus)
        return converter(f"{corpus.length} frames", "cityscapes", source, corpus.length)

    corpus = corpora["cityscapes"]
    few, many = frames(replace(corpus, length=corpus.length // 5)), frames(corpus)
    yield Case(
        "convert/cityscapes",
        "Cityscapes with its label and instance ids, from folders of PNGs.",
        [few, many],
        [
            Target(many.name, ">=", 15),
            Target(many.name, "<=", 1.03, None, _SIZE),
            Target(many.name, "<", 1000, None, MEMORY),
        ],
        corpus.data,
    )
    job = Job(corpora["imagenet"], 32, stacked=False)
    yield Case(
        "convert/jpeg",
        "A folder of ImageNet JPEGs, against only decoding them on all cores.",
        [
            converter("convert", "folder", partial(turbojpeg.STORE.of, job), job.corpus.length),
            *contenders(job, "libjpeg-turbo"),
        ],
        [Target("convert", ">=", 400), Target("convert", "<=", 1.08, None, _SIZE)],
        job.corpus.data,
        baseline="libjpeg-turbo",
    )
    count = work.size(2000, 10)
    for name, member in {"folder": "images", "tar.gz": "images.tar.gz"}.items():
        few, many = (
            converter(f"{n:,} samples", "folder", partial(_classes, work, n, member), n) for n in (count, 10 * count)
        )
        target = Target(many.name, "<=", 12, few.name, SECONDS)
        yield Case(f"convert/tenfold-{name}", f"128x128 JPEGs in classes, from a {name}.", [few, many], [target])
    images, objects = work.size(118_287, 20), work.size(860_001, 150)
    source = partial(work.prepared, "sources/coco", sources.coco, images, objects)
    yield Case(
        "convert/coco-listing",
        f"A dry run on generated annotations as large as COCO train2017's: {images:,} images and {objects:,} objects.",
        [converter("dry run", "coco", source, images, dry_run=True)],
        [Target("dry run", "<", 30, figure=SECONDS), Target("dry run", "<", 3000, figure=MEMORY)],
        once=True,
    )


def _classes(work: Workspace, count: int, member: str) -> Path:
    return work.prepared(f"sources/classes-{count}", sources.class_folders, count) / member


def _convert(work: Workspace, kind: str, make: Callable[[], Path], count: int, options: Any, seconds: float) -> Rounds:
    from shardrec import convert

    def run() -> int:
        report = convert(kind, source, out, progress=False, **options)
        if (done := sum(split.samples for split in report.splits.values())) != count:
            raise RuntimeError(f"{done} samples were converted, not {count}")
        return count

    source = warm(make())
    with work.scratch() as out:
        for rate in timing.passes(run, seconds, partial(remove, out)):
            size = {_SIZE: stored_bytes(out) / stored_bytes(source)} if out.exists() else {}
            yield {RATE: rate, SECONDS: count / rate, **size}
