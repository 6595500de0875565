"""What the peers share: their records, and the decoding that the Python ones leave to their users."""

import io
import queue
import random
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

import numpy as np

from benchmarks.jobs import Batch, Job, resized_crop_box
from benchmarks.timing import CORES

REDUCTIONS = 1, 2, 4, 8  # The scales at which libjpeg-turbo decodes with SIMD.
Resize = Callable[[np.ndarray, int, bool], np.ndarray]  # It takes pixels, a side, and whether to flip.


def records(job: Job, shard: int = 0, shards: int = 1) -> Iterator[dict[str, bytes]]:
    """Each field as the bytes of its source file, or of its pixels."""
    corpus = job.corpus

    @cache
    def record(id: int) -> dict[str, bytes]:
        paths = corpus.sources[id].items()
        values = {name: corpus.pixels(id, name).tobytes() if job.raw else path.read_bytes() for name, path in paths}
        return {"id": id.to_bytes(8, "little"), **values}

    return map(record, list(corpus.ids())[shard::shards])


def decode(job: Job, record: Mapping[str, Any], resize: Resize | None = None) -> dict[str, Any]:
    """With the fastest libraries that were found: libjpeg-turbo at reduced scale, imagecodecs and cykooz.resizer."""
    id, resize = int.from_bytes(record["id"], "little"), resize or _resized
    if job.crop and job.resized_crop:
        return {"id": id, "image": _resized_crop(record["image"], job, job.crop, resize)}
    sample = {name: _pixels(job, name, record[name]) for name in job.corpus.fields}
    if job.resize:
        sample = {name: resize(pixels, job.resize, False) for name, pixels in sample.items()}
    elif job.crop:
        sample = _cropped(sample, job, job.crop)
    return {"id": id, **sample}


def collate(job: Job, samples: Sequence[Mapping[str, Any]]) -> Batch:
    join = np.array if job.stacked else list
    return {name: join([sample[name] for sample in samples]) for name in samples[0]}


@contextmanager
def threaded(batches: Callable[[int], Iterator[Batch]]) -> Iterator[Iterator[Batch]]:
    """The batches of `batches(number)` for each core, each on a thread, in the order in which they are ready."""
    ready: queue.Queue[Any] = queue.Queue(2 * CORES)
    stop = threading.Event()

    def produce(number: int) -> None:
        try:
            for batch in batches(number):
                ready.put(batch)
                if stop.is_set():
                    break
        except Exception as error:
            ready.put(error)

    def take() -> Batch:
        if isinstance(batch := ready.get(), Exception):
            raise batch
        return batch

    threads = [threading.Thread(target=produce, args=[number], daemon=True) for number in range(CORES)]
    for thread in threads:
        thread.start()
    try:
        yield iter(take, None)
    finally:
        stop.set()
        while any(thread.is_alive() for thread in threads):
            with suppress(queue.Empty):
                ready.get(timeout=0.01)


def _pixels(job: Job, name: str, data: Any) -> np.ndarray:
    if job.raw:
        return np.frombuffer(data, np.uint8).reshape(job.raw_shapes[name])
    if job.corpus.jpeg:
        return decode_jpeg(data, job.resize)
    import imagecodecs

    pixels = imagecodecs.png_decode(data)
    return np.atleast_3d(pixels) if name == "image" else pixels


def decode_jpeg(data: Any, at_least: int | None = None) -> np.ndarray:
    import simplejpeg

    try:
        if not at_least:
            return simplejpeg.decode_jpeg(data, strict=False)
        height, width, *_ = simplejpeg.decode_jpeg_header(data, strict=False)
        by = max(by for by in REDUCTIONS if by == 1 or min(height, width) >= by * at_least)
        return simplejpeg.decode_jpeg(data, min_height=-(-height // by), min_width=-(-width // by), strict=False)
    except ValueError:  # Rare kinds of subsampling.
        from PIL import Image

        return np.asarray(Image.open(io.BytesIO(data)).convert("RGB"))


def _cropped(sample: dict[str, np.ndarray], job: Job, size: int) -> dict[str, np.ndarray]:
    """Only the window is resized, never the whole image."""
    scale, y, x, flip = (0 if job.pinned else random.random() for _ in range(4))
    side = round(size / np.interp(scale, (0, 1), job.scale)) if job.scale else size
    height, width = sample["image"].shape[:2]
    top, left = int(y * (height - side + 1)), int(x * (width - side + 1))
    sample = {name: pixels[top : top + side, left : left + side] for name, pixels in sample.items()}
    if job.scale:
        sample = {name: _resized(pixels, size, flip < 0.5) for name, pixels in sample.items()}
    return sample


def _resized_crop(data: Any, job: Job, side: int, resize: Resize) -> np.ndarray:
    import simplejpeg

    draw = (lambda: 0.0) if job.pinned else random.random
    height, width, *_ = simplejpeg.decode_jpeg_header(data, strict=False)
    top, left, rows, columns = resized_crop_box(height, width, draw)
    pixels = decode_jpeg(data, side * min(height, width) // min(rows, columns))
    by = round(height / len(pixels))
    return resize(pixels[top // by : (top + rows) // by, left // by : (left + columns) // by], side, draw() < 0.5)


def _resized(pixels: np.ndarray, side: int, flip: bool) -> np.ndarray:
    """RGB is antialiased. A mask takes the nearest value."""
    from cykooz_resizer import FilterType, ImageData, PixelType, ResizeAlg, ResizeOptions, Resizer

    mask = pixels.ndim == 2
    kind, method = (
        (PixelType.U8, ResizeAlg.nearest()) if mask else (PixelType.U8x3, ResizeAlg.convolution(FilterType.bilinear))
    )
    source, result = ImageData(pixels.shape[1], pixels.shape[0], kind, pixels.tobytes()), ImageData(side, side, kind)
    _resizer(Resizer, threading.get_ident()).resize(source, result, ResizeOptions(method, use_alpha=False))
    return np.frombuffer(result.get_buffer(), np.uint8).reshape(side, side, *pixels.shape[2:])[:, :: -1 if flip else 1]


@cache
def _resizer(kind: Any, thread: int) -> Any:
    """One for each thread, since it keeps its buffers."""
    return kind()
