"""TurboLoader's fused path, from one tar. It gives only float32, which is turned to bytes just for the check."""

import tarfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.jobs import Batch, Job, Store
from benchmarks.timing import CORES


def _write(folder: Path, job: Job) -> None:
    with tarfile.open(folder / "images.tar", "w", format=tarfile.USTAR_FORMAT, dereference=True) as tar:
        for number, id in enumerate(job.corpus.ids()):
            tar.add(job.corpus.sources[id]["image"], f"{number:06}.jpg")


STORE = Store("turboloader", _write)


@contextmanager
def feed(folder: Path, job: Job, channels_first: bool, normalise: bool = False) -> Iterator[Iterator[Batch]]:
    import turboloader

    loader = turboloader.DataLoader(
        str(folder / "images.tar"),
        batch_size=job.batch_size,
        num_workers=CORES,
        shuffle=True,
        drop_last=True,
        image_size=job.resize or job.crop,
        output_format="pytorch" if channels_first else "numpy",
        transform=turboloader.ImageNetNormalize() if normalise else None,
        antialias=True,
        train_aug=job.resized_crop,
    )
    ids = np.array(list(job.corpus.ids()))

    def as_bytes(image: Any) -> np.ndarray:
        return np.rint(255 * (np.moveaxis(image, 0, -1) if channels_first else image)).astype(np.uint8)

    def batches() -> Any:
        for epoch in count():
            loader.set_epoch(epoch)
            for images, about in loader:
                yield {"id": ids[about["indices"]], "image": images if normalise else map(as_bytes, images)}

    with closing(batches()) as endless:
        yield endless


def normalised(folder: Path, job: Job) -> Any:
    """The ImageNet recipe. Its fused path has no jitter, so that is left out, which is in its favour."""
    return feed(folder, replace(job, crop=224, resized_crop=True), channels_first=True, normalise=True)
