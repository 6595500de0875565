"""NVIDIA DALI on the CPU. Its readers map their files into memory, and its batches stay in its own buffers."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.jobs import Batch, Job, Store
from benchmarks.timing import CORES
from benchmarks.workspace import files


def _write_npy(folder: Path, job: Job) -> None:
    for number, id in enumerate(job.corpus.ids()):
        np.save(folder / f"{number}.id.npy", [id])
        for name in job.corpus.fields:
            np.save(folder / f"{number}.{name}.npy", np.atleast_3d(job.corpus.pixels(id, name)))


NPY = Store("npy", _write_npy)


def from_tars(folder: Path, job: Job) -> Any:
    def graph(fn: Any, types: Any) -> list[Any]:
        names, tars = job.corpus.fields, list(map(str, files(folder)))
        kinds = [types.INT64] + [types.UINT8] * len(names)
        id, *fields = fn.readers.webdataset(paths=tars, ext=["id", *names], dtypes=kinds, **_shuffling(job))
        window = _window(fn, job)
        return [id, *(_pixels(fn, types, job, name, data, window) for name, data in zip(names, fields))]

    return _batches(graph, job)


def from_npy(folder: Path, job: Job) -> Any:
    """Only a crop's own bytes are read. Readers that have one seed keep in step."""

    def graph(fn: Any, types: Any) -> list[Any]:
        def reader(name: str, **region: Any) -> Any:
            return fn.readers.numpy(file_root=str(folder), file_filter=f"*.{name}.npy", **_shuffling(job), **region)

        region = {}
        if job.crop:
            slack = np.array(job.raw_shapes["image"][:2], np.float32) - job.crop
            corner = fn.cast(_draws(fn, job, 2) * slack, dtype=types.INT32)
            region = {"roi_start": corner, "roi_shape": [job.crop, job.crop], "roi_axes": [0, 1]}
        return [reader("id"), *(reader(name, **region) for name in job.corpus.fields)]

    return _batches(graph, job)


def _shuffling(job: Job) -> dict[str, Any]:
    return {"random_shuffle": True, "initial_fill": job.shuffle_buffer, "seed": 1}


def _draws(fn: Any, job: Job, count: int) -> Any:
    return fn.random.uniform(range=[0, 1], shape=[count]) * (0.0 if job.pinned else 1.0)


def _window(fn: Any, job: Job) -> dict[str, Any]:
    """The arguments of a crop and, with a scale, whether to flip."""
    if not job.crop:
        return {}
    draws, side = _draws(fn, job, 4), float(job.crop)
    window = {"crop_pos_y": draws[1], "crop_pos_x": draws[2]}
    if job.scale:
        side = job.crop / (job.scale[0] + draws[0] * (job.scale[1] - job.scale[0]))
        window["flip"] = draws[3] < 0.5
    return window | {"crop_h": side, "crop_w": side}


def _pixels(fn: Any, types: Any, job: Job, name: str, data: Any, window: dict[str, Any]) -> Any:
    crop = {key: value for key, value in window.items() if key != "flip"}
    colours = types.RGB if name == "image" else types.GRAY
    if job.resized_crop:
        pixels = fn.decoders.image_random_crop(data, output_type=colours, adjust_orientation=False)
        pixels = fn.resize(pixels, size=[job.crop] * 2, interp_type=types.INTERP_LINEAR, antialias=True)
        return fn.flip(pixels, horizontal=fn.random.coin_flip())
    if job.raw:
        pixels = fn.reshape(data, shape=(*job.raw_shapes[name], 1)[:3], layout="HWC")
        pixels = fn.crop(pixels, **crop) if crop else pixels
    else:
        decoder = fn.decoders.image_crop if crop else fn.decoders.image
        pixels = decoder(data, output_type=colours, adjust_orientation=False, **crop)
    if job.resize or job.scale:
        method = types.INTERP_LINEAR if name == "image" else types.INTERP_NN
        pixels = fn.resize(pixels, size=[job.resize or job.crop] * 2, interp_type=method, antialias=name == "image")
    return fn.flip(pixels, horizontal=fn.cast(window["flip"], dtype=types.INT32)) if job.scale else pixels


@contextmanager
def _batches(graph: Callable[[Any, Any], list[Any]], job: Job) -> Iterator[Iterator[Batch]]:
    from nvidia.dali import Pipeline, fn, types

    pipeline = Pipeline(job.batch_size, CORES, device_id=None)
    with pipeline:
        id, *fields = graph(fn, types)
        masks = [fn.squeeze(mask, axes=[2]) for mask in fields[1:]]
        pipeline.set_outputs(fn.squeeze(id, axes=[0]), fields[0], *masks)
    pipeline.build()

    def batch() -> Batch:
        id, *fields = pipeline.run()
        return {"id": id.as_array(), **dict(zip(job.corpus.fields, fields))}

    yield iter(batch, None)
