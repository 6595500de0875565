"""A reading job, which every contender does alike, and the check that it did."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from PIL import Image

from benchmarks import timing
from benchmarks.cases import RATE, Rounds
from benchmarks.corpora import Corpus
from benchmarks.workspace import stored_bytes, warm

Batch: TypeAlias = Mapping[str, Any]
# Mean differences in levels. JPEG decoders round differently, and a reduced-scale decode is another low-pass filter.
_JPEG_TOLERANCE, _RESAMPLING_TOLERANCE = 2.5, 3.0


@dataclass(frozen=True)
class Job:
    """Endless shuffled batches of `id`, `image` and, if there is one, `mask`.

    crop: the side of a random square. With `scale`, it is cut from the image scaled at random, and flipped at random.
    resized_crop: the crop is torchvision's RandomResizedCrop to that side, and is flipped at random.
    resize: the side that the whole image is resized to, antialiased.
    raw: pixels are stored uncompressed.
    stacked: a batch is one array. Otherwise its images keep their own shapes.
    pinned: every random draw of the geometry is 0, so that the output can be checked.
    """

    corpus: Corpus
    batch_size: int
    crop: int | None = None
    scale: tuple[float, float] | None = None
    resized_crop: bool = False
    resize: int | None = None
    raw: bool = False
    stacked: bool = True
    pinned: bool = False

    @cached_property
    def raw_shapes(self) -> dict[str, tuple[int, ...]]:
        """Peers are told the one shape that raw pixels have."""
        return {name: self.corpus.pixels(0, name).shape for name in self.corpus.fields} if self.raw else {}

    @property
    def shuffle_buffer(self) -> int:
        """For peers that cannot seek. It is far smaller than training needs, which is in their favour."""
        return 4 * self.batch_size


@dataclass(frozen=True)
class Store:
    """A format. `write(folder, job)` depends only on the job's corpus and on `raw`."""

    name: str
    write: Callable[[Any, Job], object]

    def of(self, job: Job) -> Any:
        """The job's records in this format, in the page cache."""
        name = f"{self.name}/{job.corpus.name}-{job.corpus.length}{'-raw' if job.raw else ''}"
        return warm(job.corpus.work.prepared(name, self.write, job))


Feed: TypeAlias = Callable[[Any, Job], AbstractContextManager[Iterator[Batch]]]


def read(store: Store, feed: Feed, job: Job, seconds: float, *, can_pin: bool = True) -> Rounds:
    """Check what `feed(folder, job)` gives, then time it. Of crops that cannot be pinned, only the shape is checked."""
    folder = store.of(job)
    if job.crop and can_pin:
        with feed(folder, pinned := replace(job, pinned=True)) as batches:
            check(next(batches), pinned)
    with feed(folder, job) as batches:
        size, stored = check(next(batches), job), stored_bytes(folder) / 1e6
        for figures in timing.streaming(batches, size, seconds):
            yield {RATE: figures[RATE], "stored MB": stored}


def resized_crop_box(
    height: int, width: int, draw: Callable[[], float], scale: tuple[float, float] = (0.08, 1.0)
) -> tuple[int, int, int, int]:
    """The top, left, height and width that torchvision's RandomResizedCrop takes, for uniform numbers from `draw`."""
    for _ in range(10):
        area, ratio = height * width * (scale[0] + (scale[1] - scale[0]) * draw()), (4 / 3) ** (2 * draw() - 1)
        rows, columns = round(math.sqrt(area / ratio)), round(math.sqrt(area * ratio))
        if 0 < rows <= height and 0 < columns <= width:
            return int(draw() * (height - rows + 1)), int(draw() * (width - columns + 1)), rows, columns
    rows, columns = min(height, round(width * 4 / 3)), min(width, round(height * 4 / 3))
    return (height - rows) // 2, (width - columns) // 2, rows, columns


def check(batch: Batch, job: Job) -> int:
    """Compare a batch, or a single sample, with Pillow. Returns how many samples it holds."""
    ids = np.asarray(batch["id"])
    if ids.ndim and len(ids) != job.batch_size:
        raise ValueError(f"a batch has {len(ids)} samples, not {job.batch_size}")
    for name in job.corpus.fields:
        values = batch[name] if ids.ndim else [batch[name]]
        errors = [_error(np.asarray(value), job, id, name) for id, value in zip(ids.ravel().tolist()[:8], values)]
        if (job.pinned or not job.crop) and np.mean(errors) > _tolerance(job, name):
            raise ValueError(f"{name} differs from Pillow's by {np.mean(errors):.3g} on average")
    return ids.size


def _error(found: np.ndarray, job: Job, id: int, name: str) -> float:
    expected = _expected(job, id, name)
    if (found.shape, found.dtype) != (expected.shape, expected.dtype):
        raise ValueError(f"{name} is {found.dtype} {found.shape}, not {expected.dtype} {expected.shape}")
    # In strips, so that checking adds little to the peak memory.
    strips = [(found[top : top + 64], expected[top : top + 64]) for top in range(0, len(found), 64)]
    return (
        sum((a != b if name == "mask" else np.maximum(a, b) - np.minimum(a, b)).sum() for a, b in strips) / found.size
    )


def _expected(job: Job, id: int, name: str) -> np.ndarray:
    pixels = job.corpus.pixels(id, name)
    method = Image.Resampling.NEAREST if name == "mask" else Image.Resampling.BILINEAR
    if job.resize:
        return np.asarray(Image.fromarray(pixels).resize((job.resize, job.resize), method))
    if job.crop and job.resized_crop:
        top, left, height, width = resized_crop_box(*pixels.shape[:2], lambda: 0)
        part = Image.fromarray(pixels[top : top + height, left : left + width])
        return np.asarray(part.resize((job.crop, job.crop), method))[:, ::-1]
    if job.crop and job.scale:
        side = job.crop / job.scale[0]
        return np.asarray(Image.fromarray(pixels).resize((job.crop, job.crop), method, (0, 0, side, side)))[:, ::-1]
    return pixels[: job.crop, : job.crop]


def _tolerance(job: Job, name: str) -> float:
    if job.scale or job.resize or job.resized_crop:
        return 0.02 if name == "mask" else _RESAMPLING_TOLERANCE
    return _JPEG_TOLERANCE if job.corpus.jpeg else 0
