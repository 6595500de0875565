"""What people write by hand: files read on threads, decoded by simplejpeg, and resized by OpenCV.

Its bilinear resizing is not antialiased, which is in its favour. Decoding at a reduced scale hides most of that.
"""

import random
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.jobs import Batch, Job
from benchmarks.readers.records import collate, decode, threaded


def suits(job: Job) -> bool:
    """COCO's images are too small for a reduced scale, so resized they alias too much to pass the check."""
    return job.corpus.jpeg and not (job.resize and job.corpus.name == "coco")


def feed(folder: Path, job: Job) -> Any:
    import cv2

    cv2.setNumThreads(0)
    files = [(id.to_bytes(8, "little"), folder / f"{number}.jpg") for number, id in enumerate(job.corpus.ids())]

    def resized(pixels: np.ndarray, side: int, flip: bool = False) -> np.ndarray:
        result = cv2.resize(pixels, (side, side))
        return cv2.flip(result, 1) if flip else result

    def batches(number: int) -> Iterator[Batch]:
        while True:
            records = ({"id": id, "image": path.read_bytes()} for id, path in random.choices(files, k=job.batch_size))
            yield collate(job, [decode(job, record, resized) for record in records])

    return threaded(batches)
