"""shardrec, with its default settings."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import repeat
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

from benchmarks.jobs import Batch, Job, Store

_EPOCH = 2975  # Cityscapes' training set. A smaller corpus is read several times an epoch, as a view.


def write(folder: Path, job: Job, arrays: list[dict[str, np.ndarray]] | None = None) -> None:
    """From the corpus's files, or from `arrays`, which holds their pixels."""
    import shardrec

    corpus, codec = job.corpus, "raw" if job.raw else "auto"
    schema = {"image": shardrec.Image(corpus.channels, corpus.dtype, codec=codec), "id": shardrec.Array("int64", ())}
    schema |= {"mask": shardrec.Mask(ignore=255, codec=codec)} if corpus.masks else {}
    with shardrec.Writer(folder, schema, exif="ignore") as writer:
        if arrays:
            for id in corpus.ids():
                writer.write({"id": id, **arrays[id]})
        else:
            writer.write_many({"id": id, **corpus.sources[id]} for id in corpus.ids())


STORE = Store("shardrec", write)


@contextmanager
def loader(folder: Path | str, job: Job, storage_options: Any = None, **more: Any) -> Iterator[Iterator[Batch]]:
    import shardrec

    with endless(shardrec.Loader(lengthened(folder, storage_options), **options(job), **more)) as batches:
        yield batches


@contextmanager
def first_epoch(folder: Path, job: Job) -> Iterator[Iterator[Batch]]:
    """Tiny images as they are read before they are kept in memory, or when there are too many for that."""
    with mock.patch("shardrec.dataset.tiny._MOST_KEPT", 0), loader(folder, job) as batches:
        yield batches


@contextmanager
def torch_loader(folder: Path, job: Job) -> Iterator[Iterator[Batch]]:
    import shardrec.torch

    with endless(shardrec.torch.loader(lengthened(folder), **options(job))) as batches:
        yield batches


@contextmanager
def tf_batches(folder: Path, job: Job) -> Iterator[Iterator[Batch]]:
    import shardrec.tf

    yield iter(shardrec.tf.dataset(lengthened(folder), repeat=True, **options(job)))


@contextmanager
def tf_samples(folder: Path, job: Job) -> Iterator[Iterator[Batch]]:
    import shardrec.tf

    yield iter(shardrec.tf.dataset(lengthened(folder), shuffle=True, transform=_transforms(job)).repeat())


def verify(folder: Path | str) -> Any:
    import shardrec

    if problems := (result := shardrec.verify(folder)).problems:
        raise RuntimeError(f"verify found damage: {problems}")
    return result


def options(job: Job, tail: str = "drop") -> dict[str, Any]:
    """A Loader's."""
    stacking = {"batch_size": job.batch_size, "tail": tail, "collate": "pad" if job.stacked else "list"}
    return {"shuffle": True, "transform": _transforms(job), **stacking}


def _transforms(job: Job) -> list[Any]:
    from shardrec.transforms import RandomCrop, RandomFlip, RandomResizedCrop, RandomScale, Resize

    def kind(transform: Any) -> Any:
        def apply(self: Any, geometry: Any, draws: np.ndarray) -> Any:
            return transform.apply(self, geometry, 0 * draws)

        return type("Pinned", (transform,), {"apply": apply}) if job.pinned else transform

    if job.resize:
        return [Resize(job.resize, job.resize)]
    if job.resized_crop:
        return [kind(RandomResizedCrop)(job.crop, job.crop), kind(RandomFlip)()]
    crop = [kind(RandomCrop)(job.crop, job.crop)] if job.crop else []
    return [kind(RandomScale)(*job.scale), *crop, kind(RandomFlip)()] if job.scale else crop


def lengthened(folder: Path | str, storage_options: Any = None) -> Any:
    import shardrec

    ds = shardrec.open(folder, storage_options=storage_options)
    return ds if len(ds) >= _EPOCH else ds[np.arange(_EPOCH) % len(ds)]


def endless(loader: Any) -> Any:
    return closing(batch for epoch in repeat(loader) for batch in epoch)
